"""Rewrites a request for a model that only writes text: tools into words, and turns into a prompt."""

from dataclasses import dataclass, replace

from ..core.changes import Changes
from ..core.errors import bad_request
from ..core.request import JsonFormat, Request, Role, Tool, text_message
from .detection.model_template import no_dialect_found
from .forced_calls import ForcedCall, force_call
from .parsing.output_format import Circumstances
from .parsing.parser import OutputParser
from .parsing.scanner import NAME
from .prompt_format import PromptFormat
from .prompt_messages import MessageReader, as_turns, escaped_tools, with_calls_as_text
from .templates.built_in import Turn
from .templates.escaping import Escaper, has_bar
from .templates.messages import PromptMessage, paragraphs
from .templates.published import Published
from .templates.traits import FIRST_QUESTION

_CHAT_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant"}
_DESCRIBED = "described them in Dragoman's words, since the template has none"
_MAX_OPENER_DISTANCE = 200  # from the end of a prompt


@dataclass(slots=True)
class PromptedRequest:
    request: Request
    stops: list[str]  # for the proxy to cut at
    parser: OutputParser | None = None
    trims_answer: bool = False


def _offered_tools(request: Request, prompt_format: PromptFormat) -> list[Tool]:
    tools = [] if request.tool_choice == "none" else request.tools
    uses_tools = tools or any(message.calls for message in request.messages)
    if uses_tools and prompt_format.conflict:
        raise bad_request("template", f"{prompt_format.conflict}.")
    if uses_tools and prompt_format.dialect is None:
        advice = (
            "this route's model only writes text, so tool calls need a dialect. "
            "Give the route `tools: auto` and the model's own template, or a name like `tools: hermes`"
        )
        cause = no_dialect_found() if prompt_format.is_auto else advice
        raise bad_request("tools" if tools else "messages", f"{cause}.")
    for tool in tools:
        if not NAME.fullmatch(tool.name):
            raise bad_request("tools", f"the name {tool.name[:80]!r} may hold only letters, digits and _ . : / -")
    return [tool for tool in tools if request.forced_tool in (None, tool.name)]


def _with_instruction(messages: list[PromptMessage], instruction: str) -> list[PromptMessage]:
    if messages and messages[0].role == "system":
        return [PromptMessage("system", paragraphs(messages[0].text, instruction)), *messages[1:]]
    return [PromptMessage("system", instruction), *messages]


def _were_all_called(tools: list[Tool], messages: list[PromptMessage]) -> bool:
    called = {call.name for message in messages for call in message.calls}
    return all(tool.name in called for tool in tools)


def _begin_with_user(turns: list[Turn], changes: Changes) -> None:
    first = next((index for index, turn in enumerate(turns) if turn.role != "system"), len(turns))
    if first == len(turns) or turns[first].role == "assistant":
        changes.note("messages", "added a user turn at the start")
        turns.insert(first, Turn("user", FIRST_QUESTION))


def _special_tokens(prompt_format: PromptFormat) -> tuple[str, ...]:
    """The markers of the output that a server would strip."""
    output_format = prompt_format.output_format
    dialect = output_format.dialect
    tokens = list(dialect.special_tokens) if dialect else []
    template = prompt_format.template
    declared = template.chat_template.source.special_tokens if isinstance(template, Published) else frozenset[str]()
    thinking = [*output_format.thinking, *output_format.thinking.values()]
    tokens += (marker for marker in thinking if has_bar(marker) or marker in declared)
    if dialect and declared:
        tokens += (marker for marker in (*dialect.openers, *dialect.closers) if marker in declared)
    return tuple(dict.fromkeys(tokens))


class _PromptBuilder:
    def __init__(self, request: Request, prompt_format: PromptFormat, changes: Changes, opener: str) -> None:
        self._capabilities = prompt_format.capabilities
        self._changes = changes
        self._request = request
        self._format = prompt_format
        self._opener = opener
        self._template = prompt_format.template
        self._dialect = prompt_format.dialect
        self._offered = _offered_tools(request, prompt_format)
        self._forced = self._forced_call()
        self._sent = replace(
            request, messages=[], tools=[], tool_choice=None, forced_tool=None, options=dict(request.options)
        )

    def _forced_call(self) -> ForcedCall | None:
        if not (self._dialect and self._offered and self._request.tool_choice == "required"):
            return None
        quirks = self._capabilities.quirks
        can_enforce = self._capabilities.enforces_calls and quirks.structured_output and quirks.strict_tools
        return force_call(self._dialect, self._offered, can_enforce)

    def _choose_json_format(self) -> None:
        """Leave in the sent request's `json_format` only what the server is to enforce."""
        if self._request.json_format and self._offered:
            self._changes.lose("response_format", "dropped: enforcing it would keep the model from calling tools")
            self._sent.json_format = None
        if self._forced and self._forced.schema:
            self._sent.json_format = JsonFormat(self._forced.schema)
        elif any(tool.strict for tool in self._offered):
            self._changes.lose("tools", "dropped strict, which a dialect cannot enforce")

    def _answer_start(self, prefill: str) -> str:
        """The part of the answer that the proxy writes for the model."""
        dialect = self._format.output_format.dialect
        if dialect is None:
            return prefill
        if self._forced:
            return self._forced.start
        is_held_to_json = self._sent.json_format is not None and self._format.as_prompt
        prose = self._opener or prefill
        if prose or is_held_to_json or (dialect.lead and not self._offered):
            return dialect.write_answer(prose, [])
        return dialect.lead

    def _demands(self) -> str:
        demands: list[str] = []
        if self._request.tool_choice == "required":
            demands.append("You must call a function now.")
        if self._offered and not self._request.parallel_calls:
            demands.append("Make at most one call at a time.")
        return " ".join(demands)

    def _with_tools(self, turns: list[Turn], tools: list[Tool]) -> list[Turn]:
        return self._dialect.offer(turns, tools, self._demands()) if self._dialect else turns

    def _fill(self, template: Published, messages: list[PromptMessage], tools: list[Tool], escaper: Escaper) -> str:
        """The model was trained on its template's forms, so the dialect writes only what has none there."""
        variables = template.controls.take_variables(self._sent.options, escaper, self._changes)
        if self._forced or self._sent.json_format:
            variables = template.controls.without_thinking(variables, self._changes)
        traits = template.traits
        if self._dialect and not (traits.writes_calls or traits.lists_tools):
            turns = self._with_tools(as_turns(messages, self._dialect), tools)
            if tools:
                self._changes.inform("tools", _DESCRIBED)
            return template.fill([PromptMessage(turn.role, turn.text) for turn in turns], [], variables, self._changes)
        if self._dialect and not traits.writes_calls:
            messages = with_calls_as_text(messages, self._dialect, "tool" in traits.other_roles)
        elif tools and not traits.lists_tools:
            if self._format.is_auto and _were_all_called(tools, messages):
                self._changes.inform("tools", "the template never shows them, and the model has called each of them")
            else:
                self._changes.inform("tools", _DESCRIBED)
                offer = self._with_tools([Turn("system", "")], tools)
                messages = _with_instruction(messages, paragraphs(*(turn.text for turn in offer)))
        return template.fill(messages, tools, variables, self._changes)

    def _finish_prompt(self, prompt: str, start: str) -> str:
        """Set the sent request's prompt. Returns the marker that will close the reasoning, if the prompt opens it."""
        keeps_bos = self._format.bos
        if keeps_bos is None:
            keeps_bos = not (self._template.tokenizer_adds_bos and self._capabilities.adds_bos)
        if not keeps_bos:
            prompt = prompt.removeprefix(self._template.bos)
        output_format = self._format.output_format
        ending = prompt[-_MAX_OPENER_DISTANCE:].rstrip()
        closer = next((closer for opener, closer in output_format.thinking.items() if ending.endswith(opener)), "")
        # A server's grammar holds from the first token, so under one the model could never close the reasoning.
        if closer and (start or self._sent.json_format):
            prompt += f"\n{closer}\n\n" if prompt.endswith("\n") else closer
            closer = ""
        if output_format.dialect:
            prompt = prompt.removesuffix(output_format.dialect.lead)
        if output_format.dialect and start:  # without thinking, a template may open the frame of a prose answer
            prompt = prompt.removesuffix(output_format.dialect.write_answer("", []))
        space = " " if start and prompt.endswith(":") else ""
        self._sent.prompt = prompt + space + start
        return closer

    def _lacks_special_tokens(self) -> bool:
        """Whether calls may come without their markers. That is reported, and so is the same for reasoning."""
        if not self._sent.special_tokens or self._capabilities.keeps_special_tokens:
            return False
        cause = "the server strips the special tokens that mark {}; set skip_special_tokens to false there"
        if any(map(has_bar, self._format.output_format.thinking)):
            self._changes.inform("reasoning_content", cause.format("it, so it may come back as text"))
        if self._offered:
            self._changes.inform("tools", cause.format("calls, so some may come back as text"))
        return bool(self._offered)

    def _image_placeholder(self) -> str:
        if isinstance(self._template, Published) and self._capabilities.takes_images:
            return self._template.traits.image_placeholder
        return ""

    def _keeps_reasoning(self) -> bool:
        if not isinstance(self._template, Published):
            return False
        traits = self._template.traits
        return bool(traits.reasoning_key) and (traits.writes_calls or traits.lists_tools or self._dialect is None)

    def _take_prefill(self, messages: list[PromptMessage]) -> str:
        """Remove and return the caller's own start of the answer: a last message that the model is to continue."""
        is_wanted = self._template.continues or self._request.is_prefilled
        if not (is_wanted and self._format.as_prompt and messages):
            return ""
        last = messages[-1]
        if last.role != "assistant" or last.calls:
            return ""
        if self._forced or self._opener or self._sent.json_format:
            self._changes.inform("messages", "the model begins a new turn, since its answer must have a set form")
            return ""
        messages.pop()
        return last.text.strip() if self._template.continues else last.text

    def _write(self, messages: list[PromptMessage], tools: list[Tool], start: str, escaper: Escaper) -> str:
        """Put the conversation into the sent request. Returns what `_finish_prompt` does."""
        template = self._template
        if isinstance(template, Published):
            return self._finish_prompt(self._fill(template, messages, tools, escaper), start)
        turns = as_turns(messages, self._dialect)
        if self._format.as_prompt:
            if template.user_first:
                _begin_with_user(turns, self._changes)
            return self._finish_prompt(template.render(self._with_tools(turns, tools)), start)
        turns = self._with_tools(turns, tools)
        if start:
            turns.append(Turn("assistant", start))
        self._sent.messages = [text_message(_CHAT_ROLES.get(turn.role, "user"), turn.text) for turn in turns]
        self._sent.continues = bool(start)
        return ""

    def build(self) -> PromptedRequest:
        template = self._template
        dialect = self._dialect
        markers = template.markers + (dialect.markers if dialect else ())
        argument_markers = dialect.argument_markers if dialect else ()
        tools = escaped_tools(self._offered, Escaper(markers), self._changes)
        reader = MessageReader(markers, argument_markers, self._image_placeholder(), self._changes)
        messages = reader.read(self._request.messages, self._keeps_reasoning())
        self._choose_json_format()
        prefill = self._take_prefill(messages)
        start = self._answer_start(prefill)
        thinking_closer = self._write(messages, tools, start, reader.escaper)

        stops = [*self._request.stop, *(template.stops if self._format.as_prompt else ())]
        sent = self._sent
        sent.stop = list(dict.fromkeys([*(dialect.stops if dialect and tools else ()), *stops]))
        sent.special_tokens = _special_tokens(self._format)
        sent.expects_calls = bool(tools)
        sent.images = reader.images
        circumstances = Circumstances(
            start=start,
            start_prose=self._opener,
            thinking_closer=thinking_closer,
            implied_brackets=self._forced.open_brackets if self._forced else 0,
            may_be_stopped=bool(self._request.stop),
            lacks_special_tokens=self._lacks_special_tokens(),
            has_escapes=reader.has_escaped,
        )
        parser = OutputParser(self._format.output_format, {tool.name: tool for tool in self._offered}, circumstances)
        trims_answer = template.trims_answer and self._format.as_prompt and not (self._opener or prefill)
        return PromptedRequest(sent, stops, parser, trims_answer)


def build_prompt(request: Request, prompt_format: PromptFormat, changes: Changes, opener: str = "") -> PromptedRequest:
    """`opener` is prose that the answer must begin with."""
    return _PromptBuilder(request, prompt_format, changes, opener).build()
