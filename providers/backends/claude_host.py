"""What the hosts of Claude have in common."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from ..core.errors import unintelligible
from ..core.jsonio import Json, compact
from ..core.settings import Settings, lower
from ..fitting.fit import Fitting
from ..quirks.claude import claude_quirks
from ..quirks.learnt import HostedProvider
from ..quirks.model import Quirks
from .job import Job

_TEXT_MODEL = re.compile(r"claude-(v?[12](?!\d)|instant)")
_READS_SYSTEM = re.compile(r"claude-(2\.1|v2:1)")


def token_count(reply: Json, field: str) -> int:
    count = reply.get(field)
    if type(count) is not int:
        raise unintelligible(compact(reply).encode())
    return count


class ClaudeHostSettings(Settings):
    temperature: Annotated[Literal["clamp", "scale"], BeforeValidator(lower)] = "clamp"
    """How OpenAI's range of 0 to 2 becomes 0 to 1: cut off at 1, or halved."""


class ClaudeHost[S: ClaudeHostSettings](HostedProvider[S]):
    """A provider whose oldest models, known by name, take a prompt and no messages."""

    signs_thinking = True

    @property
    def scales_temperature(self) -> bool:
        return self.settings.temperature == "scale"

    def quirks(self, job: Job) -> Quirks:
        return claude_quirks(job.model, job.quirks)

    def fitting(self, job: Job) -> Fitting:
        return Fitting(self.quirks(job), job.changes, self.scales_temperature, job.adds_cache_marks)

    def enforces_json(self, job: Job) -> bool:
        return self.takes_messages(job.model)

    def takes_prompt(self, model: str) -> bool:
        return _TEXT_MODEL.search(model) is not None

    def takes_messages(self, model: str) -> bool:
        return not self.takes_prompt(model)

    def default_template(self, model: str) -> str | None:
        if self.takes_prompt(model):
            return "claude-2.1" if _READS_SYSTEM.search(model) else "claude-2"
        return None

    def default_dialect(self, model: str) -> str | None:
        return "claude-xml" if self.takes_prompt(model) else None
