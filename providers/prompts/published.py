"""A model's own chat template, with what was learnt about it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..changes import Changes
from ..errors import bad_request
from ..jsonio import Json
from ..request import Tool
from .messages import PromptMessage
from .probing import ForPublisher
from .sandbox import ChatTemplate, OverBudget, Refused, TimeBudget
from .templates import Template
from .traits import Traits, encode_messages, fit_messages, in_alternation, with_optional_fields
from .variables import Controls


@dataclass(frozen=True, kw_only=True)
class Published(Template):
    is_code: bool = True
    chat_template: ChatTemplate
    traits: Traits
    controls: Controls
    for_publisher: ForPublisher

    def _variants(
        self, messages: list[PromptMessage], tools: list[Tool], changes: Changes
    ) -> Iterator[tuple[list[PromptMessage], list[Tool]]]:
        """The conversation as it is, and then in stricter forms, for as long as the template refuses it."""
        fitted = fit_messages(messages, self.traits, changes)
        yield fitted, tools
        complete_tools = [with_optional_fields(tool) for tool in tools]
        if tools:
            yield fitted, complete_tools
        alternating = fit_messages(in_alternation(fitted), self.traits, changes)
        if alternating != fitted:
            changes.inform("messages", "merged or added turns, since the template wants them to alternate")
            yield alternating, tools
            if tools:
                yield alternating, complete_tools

    def fill(self, messages: list[PromptMessage], tools: list[Tool], variables: Json, changes: Changes) -> str:
        """The prompt. It blocks."""
        budget = TimeBudget()
        uses_tools = bool(tools) or any(message.calls for message in messages)
        no_tools = {"tools": None} if self.traits.null_tools else {}
        refusals: list[Refused] = []
        for variant, variant_tools in self._variants(messages, tools, changes):
            encoded, tool_variables = self.for_publisher(encode_messages(variant, self.traits), variant_tools)
            try:
                return self.chat_template.run(encoded, no_tools | variables | tool_variables, uses_tools, budget)
            except Refused as refusal:
                refusals.append(refusal)
                if isinstance(refusal, OverBudget):
                    break
        raise bad_request("messages", f"the model's chat template refuses this conversation: {refusals[-1]}")
