"""Rewrites a request for a model that only writes text: tools into words, and turns into a prompt."""

import json
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from ..changes import Changes
from ..dialects import DIALECTS
from ..dialects.base import Called, Dialect, Result, with_system
from ..dialects.hermes import NAME
from ..dialects.literals import read_value
from ..dialects.parser import THINKING, OutputParser
from ..dialects.scanner import Malformed
from ..errors import bad_request
from ..jsonio import Json, is_object, spaced
from ..prompts.escaping import Escaper
from ..prompts.templates import CHATML, TEMPLATES, Template, Turn
from ..request import JsonFormat, MediaPart, Message, Request, Role, Tool, ToolCall, in_call_order, text_message
from .attempt import Attempt

_CHAT_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant"}


@dataclass(slots=True)
class PromptFormat:
    """How a conversation reaches its model."""

    template: Template
    dialect: Dialect | None
    as_prompt: bool  # or as plain chat messages, for the server's own template


@dataclass(slots=True)
class PromptedRequest:
    request: Request
    stops: list[str]  # for the proxy to cut at
    parser: OutputParser | None = None
    trims_answer: bool = False


def prompt_format_for(attempt: Attempt) -> PromptFormat | None:
    """None if the provider takes the conversation as it is."""
    plan, provider = attempt.plan, attempt.provider
    usual_dialect, usual_template = (
        provider.default_dialect(attempt.job.model),
        provider.default_template(attempt.job.model),
    )
    dialect = plan.dialect or (DIALECTS.find(usual_dialect)() if usual_dialect else None)
    as_prompt = bool(plan.template or (dialect and (dialect.needs_prompt or provider.prefers_prompt)))
    as_prompt = as_prompt or not provider.takes_messages(attempt.job.model)
    if as_prompt and not provider.takes_prompt(attempt.job.model):
        raise bad_request(
            "model", f"this route's template or dialect makes a prompt, and {attempt.job.model} takes only messages."
        )
    template = plan.template or TEMPLATES.get(usual_template or "") or (dialect.template if dialect else CHATML)
    return PromptFormat(template, dialect, as_prompt) if as_prompt or dialect else None


def _called(call: ToolCall, number: int, escape: Escaper, changes: Changes) -> Called:
    try:
        values = json.loads(call.arguments or "{}") and read_value(call.arguments)
    except (ValueError, RecursionError, Malformed):
        values = None
    if not is_object(values):
        changes.note("messages", f"the arguments of call {call.id[:64]!r} are no JSON object, and were wrapped in one")
        values = {"arguments": call.arguments}
    text = spaced(values).encode(errors="replace").decode()
    # Nine letters and digits, as Mistral's templates insist.
    return Called(f"call{number:05}", escape.text(call.name), escape.json(text), escape.deep(json.loads(text)))


def _text(message: Message, escape: Escaper, changes: Changes) -> str:
    for part in message.parts:
        if type(part) is MediaPart:
            raise bad_request(
                "messages", f"this route's model reads only text, and a message holds {part.kind} content."
            )
        if part.cache:
            changes.note("cache_control", "dropped: the provider has no such setting")
    if message.name and message.role != "tool":
        changes.note("messages", "dropped the names of speakers")
    return escape.text(message.text)


type _Entry = tuple[Turn, list[Called]] | Result


def _entries(messages: list[Message], escape: Escaper, changes: Changes) -> list[_Entry]:
    entries: list[_Entry] = []
    waiting: list[Called] = []
    count = 0
    for message in in_call_order(messages):
        text = _text(message, escape, changes)
        if message.role == "tool":
            call = waiting.pop(0)
            entries.append(Result(call.id, call.name, text))
            continue
        calls = [_called(call, number, escape, changes) for number, call in enumerate(message.calls, count)]
        count, waiting = count + len(calls), [*calls]
        entries.append((Turn(message.role, text), calls))
    return entries


def _turns(entries: list[_Entry], dialect: Dialect | None) -> list[Turn]:
    turns: list[Turn] = []
    for _, group in groupby(entries, type):
        results: list[Result] = []
        for entry in group:
            if isinstance(entry, Result):
                results.append(entry)
            elif dialect and entry[0].role == "assistant":
                turns.append(Turn("assistant", dialect.write_answer(entry[0].text, entry[1])))
            else:
                turns.append(entry[0])
        if dialect and results:
            turns += dialect.write_results(results)
    return turns


def _for_publisher(entry: _Entry, dialect: Dialect) -> Json:
    if isinstance(entry, Result):
        return {"role": "tool", "content": entry.text, "name": entry.name, "tool_call_id": entry.id}
    turn, calls = entry
    listed = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.name, "arguments": c.json if dialect.arguments_as_text else c.values},
        }
        for c in calls
    ]
    return {"role": turn.role, "content": turn.text} | ({"tool_calls": listed} if listed else {})


def _offered(request: Request, dialect: Dialect | None) -> list[Tool]:
    tools = [] if request.tool_choice == "none" else request.tools
    if dialect is None and (tools or any(message.calls for message in request.messages)):
        cause = "this route's model only writes text. Give the route a dialect, like `tools: hermes`."
        raise bad_request("tools" if tools else "messages", f"tool calls need one: {cause}" if not tools else cause)
    for tool in tools:
        if not NAME.fullmatch(tool.name):
            raise bad_request("tools", f"the name {tool.name[:80]!r} may hold only letters, digits and _ . : / -")
    return [tool for tool in tools if request.forced_tool in (None, tool.name)]


def _answer_start(request: Request, prompt_format: PromptFormat, tools: list[Tool], opener: str) -> str:
    """The part of the answer that the proxy writes for the model."""
    dialect = prompt_format.dialect
    if dialect is None:
        return ""
    if opener or (dialect.lead and not tools):
        return dialect.write_answer(opener, [])
    if request.tool_choice == "required":
        return dialect.call_start(tools[0].name if len(tools) == 1 else None)
    return dialect.lead


def _mend_ends(turns: list[Turn], template: Template, changes: Changes, may_continue: bool) -> str:
    """Returns the caller's own start of the answer, if the model continues one."""
    spoken = [at for at, turn in enumerate(turns) if turn.role != "system"]
    if template.user_first and (not spoken or turns[spoken[0]].role == "assistant"):
        changes.note("messages", "added a user turn at the start")
        turns.insert(spoken[0] if spoken else len(turns), Turn("user", "Begin."))
    return turns.pop().text.strip() if template.continues and may_continue and turns[-1].role == "assistant" else ""


def _render(
    template: Template, dialect: Dialect | None, entries: list[_Entry], tools: list[Tool], turns: list[Turn]
) -> str:
    publisher: Any = template
    if dialect and getattr(template, "with_tools", None):
        messages, variables = dialect.for_publisher([_for_publisher(entry, dialect) for entry in entries], tools)
        return publisher.fill(messages, **variables)
    return template.render(turns)


def _escaped_tools(offered: list[Tool], markers: tuple[str, ...], changes: Changes) -> list[Tool]:
    escape = Escaper(markers)
    tools = [Tool(tool.name, escape.text(tool.description), escape.deep(tool.parameters)) for tool in offered]
    if escape.changed:
        changes.note("tools", "broke up the prompt's own markers in their text")
    if any(tool.cache for tool in offered):
        changes.note("cache_control", "dropped: the provider has no such setting")
    if any(tool.strict for tool in offered):
        changes.note("tools", "dropped strict, which a dialect cannot enforce")
    return tools


def _fit_format(attempt: Attempt, sent: Request, dialect: Dialect | None, offered: list[Tool]) -> None:
    """Leave in `sent.json_format` only what the server is to enforce."""
    if (wanted := sent.json_format) and not attempt.provider.enforces_json(attempt.job):
        attempt.job.changes.note("response_format", "asked for in the system prompt, but not enforced")
        first = sent.messages[0]
        [system, *_] = with_system([Turn(first.role, first.text)], wanted.instruction())
        sent.messages, sent.json_format = (
            [text_message("system", system.text), *sent.messages[first.role == "system" :]],
            None,
        )
    elif wanted and offered:
        attempt.job.changes.note("response_format", "dropped: enforcing it would keep the model from calling tools")
        sent.json_format = None
    if sent.forced_tool and dialect and dialect.json_arguments and attempt.provider.enforces_calls(attempt.job):
        sent.json_format = JsonFormat({"type": "object"} | offered[0].parameters)


def _finished_prompt(attempt: Attempt, prompt_format: PromptFormat, prompt: str, start: str) -> tuple[str, str]:
    """The prompt with the answer's start, and the marker that will end the thinking if the template has opened it."""
    if not (attempt.plan.bos if attempt.plan.bos is not None else not attempt.provider.adds_first_token(attempt.job)):
        prompt = prompt.removeprefix(prompt_format.template.bos)
    closer = next((closer for opener, closer in THINKING.items() if prompt[-40:].rstrip().endswith(opener)), "")
    if start and closer:
        prompt, closer = f"{prompt}\n{closer}\n\n", ""
    space = " " if start and prompt.endswith(":") else ""
    return prompt.removesuffix(prompt_format.dialect.lead if prompt_format.dialect else "") + space + start, closer


def build_prompt(attempt: Attempt, request: Request, prompt_format: PromptFormat, opener: str = "") -> PromptedRequest:
    template, dialect, changes = prompt_format.template, prompt_format.dialect, attempt.job.changes
    offered, markers = _offered(request, dialect), template.markers + (dialect.markers if dialect else ())
    tools, escape = _escaped_tools(offered, markers, changes), Escaper(markers)
    sent = replace(request, options=dict(request.options))
    _fit_format(attempt, sent, dialect, offered)
    entries = _entries(sent.messages, escape, changes)
    if escape.changed:
        changes.note("messages", "broke up the prompt's own markers in their text")
    turns, start = _turns(entries, dialect), _answer_start(request, prompt_format, tools, opener)
    prefill = _mend_ends(turns, template, changes, may_continue=not start) if prompt_format.as_prompt else ""
    if dialect:
        demands = ["You must call a function now."] * (request.tool_choice == "required")
        demands += ["Make at most one call at a time."] * bool(tools and not request.parallel_calls)
        turns = dialect.offer(turns, tools, " ".join(demands))

    start, thinks_until = start or prefill, ""
    stops = [*request.stop, *(template.stops if prompt_format.as_prompt else ())]
    sent.messages, sent.tools, sent.tool_choice, sent.forced_tool = [], [], None, None
    sent.stop = list(dict.fromkeys([*(dialect.stops if dialect and tools else ()), *stops]))
    sent.special_tokens = dialect.special_tokens if dialect else ()
    if prompt_format.as_prompt:
        rendered = _render(template, dialect, entries, tools, turns)
        sent.prompt, thinks_until = _finished_prompt(attempt, prompt_format, rendered, start)
    else:
        sent.messages = [text_message(_CHAT_ROLES.get(turn.role, "user"), turn.text) for turn in turns]
        sent.messages += [text_message("assistant", start)] if start else []
        sent.continues = bool(start)
    parser = OutputParser(dialect, {tool.name: tool for tool in offered}, start, opener, thinks_until)
    parser.may_be_stopped = bool(request.stop) and not (request.forced_tool and sent.json_format)
    return PromptedRequest(
        sent, stops, parser, template.trims_answer and prompt_format.as_prompt and not (opener or prefill)
    )
