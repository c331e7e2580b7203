"""A model's own chat template, with what was learnt about it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json
from ...core.request import Tool
from .built_in import Template
from .messages import PromptMessage
from .sandbox import ChatTemplate, OverBudget, Refused, TimeBudget
from .tool_fields import with_optional_fields
from .traits import ForPublisher, Traits, encode_messages, fit_messages, in_alternation, template_inputs
from .variables import Controls

_COMPLETED = ("tools", "filled in optional fields of their schemas, which the template assumes")
_ALTERNATED = ("messages", "merged or added turns, since the template wants them to alternate")
_FIRST_WORDS = re.compile(r"\w(?:[\w ]{0,38}\w)?")


class _Variant(NamedTuple):
    messages: list[PromptMessage]
    tools: list[Tool]
    changes: tuple[tuple[str, str], ...] = ()  # each field, and the reason


def _lacks_any(prompt: str, texts: Iterable[str]) -> bool:
    """Looks for the first words of each text. They are expected in order, which keeps the search linear."""
    position = 0
    for text in texts:
        words = _FIRST_WORDS.search(text)
        if words is None:
            continue
        position = prompt.find(words[0], position)
        if position < 0:
            return words[0] not in prompt
    return False


def _report_losses(variant: _Variant, prompt: str, traits: Traits, changes: Changes) -> None:
    """What a template shows may depend on the rest of the conversation, so no probe can foresee it all."""
    messages = variant.messages
    if _lacks_any(prompt, (message.text for message in messages if message.role == "system")):
        changes.omit("messages", "the template left out a system message")
    if _lacks_any(prompt, (message.text for message in messages if message.role != "system")):
        changes.omit("messages", "the template left out text of a message")
    if _lacks_any(prompt, (result.text for message in messages for result in message.results)):
        changes.omit("messages", "the template left out a tool's result")
    if traits.reasoning_key and _lacks_any(prompt, (last.reasoning for last in messages[-1:] if last.calls)):
        changes.omit("reasoning_content", "dropped: the template left it out")
    if traits.lists_tools and _lacks_any(prompt, (tool.name for tool in variant.tools)):
        changes.inform("tools", "the template left them out")


def _with_system_closed(prompt: str, traits: Traits, changes: Changes) -> str:
    if traits.unclosed_system is None:
        return prompt
    opener, closer = traits.unclosed_system
    second_turn = prompt.find(opener, prompt.find(opener) + 1)
    if second_turn < 0 or closer.strip() in prompt[:second_turn]:
        return prompt
    changes.inform("messages", "closed the system turn, which the template leaves open")
    return prompt[:second_turn] + closer + prompt[second_turn:]


@dataclass(frozen=True, kw_only=True)
class Published(Template):
    is_code: bool = True
    chat_template: ChatTemplate
    traits: Traits
    controls: Controls
    for_publisher: ForPublisher

    def _variants(self, messages: list[PromptMessage], tools: list[Tool], changes: Changes) -> Iterator[_Variant]:
        """The conversation as it is, and then in stricter forms, for as long as the template refuses it."""
        fitted = fit_messages(messages, self.traits, changes)
        yield _Variant(fitted, tools)
        alternating = fit_messages(in_alternation(fitted), self.traits, changes)
        if alternating != fitted:
            yield _Variant(alternating, tools, (_ALTERNATED,))
        if tools:
            complete_tools = with_optional_fields(tools)
            yield _Variant(fitted, complete_tools, (_COMPLETED,))
            if alternating != fitted:
                yield _Variant(alternating, complete_tools, (_ALTERNATED, _COMPLETED))

    def fill(self, messages: list[PromptMessage], tools: list[Tool], variables: Json, changes: Changes) -> str:
        """The prompt. It blocks."""
        budget = TimeBudget()
        uses_tools = bool(tools) or any(message.calls for message in messages)
        refusal = None
        for variant in self._variants(messages, tools, changes):
            encoded = encode_messages(variant.messages, self.traits)
            encoded, tool_variables = template_inputs(encoded, variant.tools, self.traits, self.for_publisher)
            try:
                prompt = self.chat_template.run(encoded, variables | tool_variables, uses_tools, budget)
            except Refused as error:
                refusal = error
                if isinstance(error, OverBudget):
                    break
                continue
            for name, reason in variant.changes:
                changes.inform(name, reason)
            _report_losses(variant, prompt, self.traits, changes)
            return _with_system_closed(prompt, self.traits, changes)
        raise bad_request("messages", f"the model's chat template refuses this conversation: {refusal}")
