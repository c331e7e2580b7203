"""What the hosts of Claude have in common."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from ..apis.messages.facts import CLAUDE_STATE
from ..apis.messages.text_completions import CLAUDE_TEXT
from ..core.settings import Settings, lower
from ..fitting.capabilities import Capabilities, Format
from .base import Provider
from .job import Job

_TEXT_MODEL = re.compile(r"claude-(v?[12](?!\d)|instant)")
_READS_SYSTEM = re.compile(r"claude-(2\.1|v2:1)")


class ClaudeHostSettings(Settings):
    temperature: Annotated[Literal["clamp", "scale"], BeforeValidator(lower)] = "clamp"
    """How OpenAI's range of 0 to 2 becomes 0 to 1: cut off at 1, or halved."""


class ClaudeHost[S: ClaudeHostSettings](Provider[S]):
    """A provider whose oldest models, known by name, take a prompt and no messages."""

    def _capabilities(self, job: Job, chat_format: Format, state_format: str = CLAUDE_STATE) -> Capabilities:
        scales = self.settings.temperature == "scale"
        if not self.takes_prompt(job.model):
            quirks = self._quirks(job, chat_format.rows)
            return Capabilities(chat_format, quirks, state_format, wants_thinking_back=True, scales_temperature=scales)
        return Capabilities(
            CLAUDE_TEXT,
            self._quirks(job, CLAUDE_TEXT.rows),
            scales_temperature=scales,
            default_template="claude-2.1" if _READS_SYSTEM.search(job.model) else "claude-2",
            default_dialect="claude-xml",
        )

    def takes_prompt(self, model: str) -> bool:
        return _TEXT_MODEL.search(model) is not None

    def takes_messages(self, model: str) -> bool:
        return not self.takes_prompt(model)
