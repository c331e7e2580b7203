"""Fits a request to its model, once, so that every quirk holds on every format and an encoder only spells."""

from dataclasses import replace
from typing import NamedTuple

from ..core.changes import Changes
from ..core.errors import bad_request
from ..core.jsonio import Json
from ..core.request import JsonFormat, Message, Request, TextPart, Tool, text_message
from ..wire.json_paths import value_at
from .cache_marks import add_cache_marks, drop_cache_marks
from .capabilities import Capabilities
from .history import History
from .names import safe_name
from .openai_schemas import strict_form
from .options import fit_limit, fit_sampling, fit_temperature
from .reasoning import fit_claudes_reasoning, fit_effort
from .tools import ToolFitter, without_refused_keywords
from .undo import Undo


class Fitted(NamedTuple):
    request: Request
    undo: Undo | None  # for the reply's events
    is_prefix_stable: bool  # the next turn's request will begin as this one does, which a signature needs


def forced_call_wish(tool_name: str | None, changes: Changes) -> str:
    changes.note("tool_choice", "asked for in the prompt, as the model refuses a forced call")
    return f"Reply by calling the tool {tool_name}." if tool_name else "Reply with a tool call."


def turn_thinking_off(fields: Json, thinking_off: str, changes: Changes) -> None:
    """For an OpenAI-compatible host that takes a forced call only from a model that doesn't think."""
    if value_at(fields, "thinking", "type") != thinking_off:
        changes.note("reasoning_effort", "turned off: the model cannot think before a forced call")
    fields.pop("reasoning_effort", None)
    fields["thinking"] = {"type": thinking_off}


class _Fitter:
    def __init__(self, request: Request, capabilities: Capabilities, changes: Changes) -> None:
        self._request = request.copy()
        self._capabilities = capabilities
        self._format = capabilities.format
        self._quirks = capabilities.quirks
        self._changes = changes
        self._tools = ToolFitter(capabilities, changes)
        self._thinking_type = None  # Claude's, as it will be sent
        self._answer_tool: str | None = None  # a call of this tool is really the answer
        self._asks_for_json = False  # in words alone, so the answer may come in a code fence
        self._closing_wish: str | None = None  # for the end of the last turn

    def fit(self, adds_cache_marks: bool) -> Fitted:
        request = self._request
        self._fit_options()
        if request.json_format:
            self._fit_answer(request.json_format)
        if request.prompt is not None:
            return Fitted(request, self._undo(), True)
        allows_prefill = self._allows_prefill()
        if request.tools:
            self._fit_tools()
        history = History(self._capabilities, self._tools, bool(request.tools), self._changes)
        request.messages = history.fit(request.messages, allows_prefill)
        self._fit_cache_marks(history.has_marks, adds_cache_marks)
        self._fit_ends()
        return Fitted(request, self._undo(), self._closing_wish is None)

    def _undo(self) -> Undo | None:
        tools = self._tools
        if tools.callers_names or tools.property_names or self._answer_tool or self._asks_for_json:
            return Undo(tools.callers_names, tools.property_names, self._answer_tool, self._asks_for_json)
        return None

    def _fit_options(self) -> None:
        request = self._request
        quirks = self._quirks
        changes = self._changes
        if quirks.drop_fields:
            changes.drop(request.take(*quirks.drop_fields), "the provider refuses it")
        request.max_tokens = fit_limit(request.max_tokens, request.limit_field, quirks.max_output_tokens, changes)
        request.hides_thinking = request.options.get("reasoning_effort") == "none"
        if self._format.follows_claude and not self._format.is_prompt:
            fit_claudes_reasoning(request, quirks, changes)
            self._thinking_type = value_at(request.claude_thinking, "type")
        else:
            fit_effort(request.options, quirks, changes)
        allowed = "none" if self._thinking_type in ("enabled", "adaptive") else quirks.sampling
        if self._format.follows_claude and allowed != "none":
            fit_temperature(request.options, self._capabilities.scales_temperature, changes)
        if allowed != "both":
            fit_sampling(request.options, allowed, request.options.get("reasoning_effort") != "none", changes)

    def _instruct(self, text: str) -> None:
        """Adds to the system prompt."""
        messages = self._request.messages
        count = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
        earlier = [block for message in messages[:count] for block in message.blocks]
        self._request.messages = [Message("system", [*earlier, TextPart(text)]), *messages[count:]]

    def _fit_answer(self, wanted: JsonFormat) -> None:
        request = self._request
        if self._format.follows_claude:
            if wanted.schema and self._hold_claudes_answer(wanted, wanted.schema):
                return
        elif self._can_hold_answer(wanted):
            self._keep_answer_format(wanted)
            return
        may_be_object = not (self._format.follows_openai and value_at(wanted.schema, "type") == "array")
        request.json_format = JsonFormat() if self._format.has_json_mode and may_be_object else None
        if request.prompt is not None:
            self._changes.lose("response_format", "dropped: the model cannot enforce it")
            return
        self._changes.note("response_format", "asked for in the system prompt, but not enforced")
        self._instruct(wanted.instruction())
        self._asks_for_json = request.json_format is None

    def _can_hold_answer(self, wanted: JsonFormat) -> bool:
        if self._quirks.structured_output and (self._quirks.json_beside_tools or not self._request.tools):
            return True
        return self._format.has_json_mode and not wanted.schema

    def _keep_answer_format(self, wanted: JsonFormat) -> None:
        request = self._request
        quirks = self._quirks
        schema = wanted.schema and without_refused_keywords(wanted.schema, quirks, self._changes, "response_format")
        request.json_format = replace(wanted, schema=schema)
        if not self._format.follows_openai:
            return
        request.json_format.name = safe_name(wanted.name)
        if schema is None and not any("json" in message.text.lower() for message in request.messages):
            self._instruct(wanted.instruction())
        if schema and wanted.strict and quirks.strict_needs_required:
            enforced = strict_form(schema)
            request.json_format.schema = enforced or schema
            request.json_format.strict = enforced is not None
            if enforced is None:
                self._changes.note("response_format", "sent without strict, as the provider cannot enforce this schema")

    def _hold_claudes_answer(self, wanted: JsonFormat, schema: Json) -> bool:
        """Returns whether it can be held to its schema, by the provider or through a forced tool."""
        request = self._request
        enforced = self._tools.enforced(schema, "response_format")
        if enforced is not None:
            request.json_format = replace(wanted, schema=enforced)
            return True
        is_free_for_a_tool = not (request.tools or self._thinking_type or self._format.is_prompt)
        if not (is_free_for_a_tool and self._quirks.forced_tools and schema.get("type") == "object"):
            return False
        self._changes.note("response_format", "asked for through a forced tool, but not enforced")
        self._answer_tool = safe_name(wanted.name)
        request.json_format = None
        request.tools = [Tool(self._answer_tool, "Gives the answer.", schema)]
        request.tool_choice = "required"
        request.forced_tool = self._answer_tool
        return True

    def _allows_prefill(self) -> bool:
        request = self._request
        if request.continues and not self._quirks.prefill:
            raise bad_request("model", "the model cannot continue an answer, which this route's prefill needs.")
        has_set_start = self._thinking_type == "enabled" or request.json_format or request.tool_choice == "required"
        return self._quirks.prefill and not (has_set_start and self._format.follows_claude)

    def _fit_tools(self) -> None:
        request = self._request
        quirks = self._quirks
        if request.tool_choice == "none" and not self._format.has_choice_none:
            request.tools = []
            request.tool_choice = None
        request.tools = self._tools.tools(request.tools)
        request.forced_tool = request.forced_tool and self._tools.name(request.forced_tool)
        if request.forced_tool and not quirks.named_tool_choice:
            request.tools = [tool for tool in request.tools if tool.name == request.forced_tool]
            request.forced_tool = None
        if request.tool_choice != "required" or (quirks.forced_tools and self._thinking_type != "enabled"):
            return
        if quirks.thinking_off and self._format.stops_thinking_for_calls:
            turn_thinking_off(request.options, quirks.thinking_off, self._changes)
            return
        wish = forced_call_wish(request.forced_tool, self._changes)
        request.tool_choice = "auto"
        request.forced_tool = None
        if self._format.follows_claude and not (quirks.results_alone or self._format.is_prompt):
            self._closing_wish = wish  # so that the cached prefix holds
        else:
            self._instruct(wish)

    def _fit_cache_marks(self, history_has_marks: bool, adds_marks: bool) -> None:
        request = self._request
        if history_has_marks or "cache_control" in request.options or any(tool.cache for tool in request.tools):
            drop_cache_marks(request, self._quirks, self._changes)
        elif adds_marks and self._quirks.caching != "none" and self._format.encode:
            add_cache_marks(request, self._quirks)

    def _fit_ends(self) -> None:
        request = self._request
        messages = request.messages
        if self._quirks.claude and request.claude_attribution and self._quirks.system:
            messages.insert(0, text_message("system", request.claude_attribution))
        if self._closing_wish:
            messages.append(text_message("user", self._closing_wish))
        if not messages or messages[-1].role != "assistant":
            return
        self._asks_for_json = False  # the answer's start is the caller's
        if request.is_prefilled and not (request.continues or self._format.continues_answers):
            self._changes.note("messages", "the model may begin a new turn, and not continue the last message")


def fit(request: Request, capabilities: Capabilities, changes: Changes, adds_cache_marks: bool = False) -> Fitted:
    """The request that is given stays as it is, since it may be sent again."""
    return _Fitter(request, capabilities, changes).fit(adds_cache_marks)
