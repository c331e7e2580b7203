"""Calls, conversations and turns as lines for a terminal."""

import textwrap
from collections.abc import Iterator

from ...providers.apis.transcript import Block
from ..observe.secrets import printable
from ..observe.trace import UPGRADE_REQUIRED
from .grouping import Conversation
from .index import Turn
from .summaries import CallSummary

_MAX_ERROR_LENGTH = 200
_MAX_URL_LENGTH = 200
_MAX_ARGUMENTS_LENGTH = 100


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _dollars(amount: float) -> str:
    return f"${amount:.6f}" if 0 < amount < 0.001 else f"${amount:.4f}"


def _tokens(calls: list[CallSummary]) -> str:
    prompt = sum(call.prompt_tokens or 0 for call in calls)
    completion = sum(call.completion_tokens or 0 for call in calls)
    cached = sum(call.cached_tokens or 0 for call in calls)
    text = f"{prompt}+{completion} tokens"
    if cached:
        text += f" ({cached} cached)"
    return f"about {text}" if any(call.usage_is_estimate for call in calls) else text


def _destination(call: CallSummary) -> str:
    if call.status == UPGRADE_REQUIRED:
        return "a WebSocket was declined, so that the app uses HTTP"
    if not call.route:
        model = call.asked or call.model or "-"
        return f"{model} -> {call.provider or 'no provider'}"
    target = f"{call.provider}/{call.model}"
    return target if call.asked in (target, call.model) else f"{call.asked} -> {target}"


def call_lines(call: CallSummary) -> list[str]:
    """Its facts on one line, and then a line for each warning."""
    facts = [f"{call.status} {call.path if call.endpoint == 'other' else call.endpoint}"]
    facts.append(_destination(call))
    facts.append(f"{call.total_ms:.0f} ms")
    if call.prompt_tokens is not None:
        facts.append(_tokens([call]))
    if call.cost is not None:
        facts.append(_dollars(call.cost))
    if call.finish_reason:
        tools = ", ".join(dict.fromkeys(call.tool_calls))
        facts.append(f"{call.finish_reason}: {tools}" if tools else call.finish_reason)
    if call.attempts > 1:
        facts.append(f"{call.attempts} attempts")
    if call.error:
        ending = "..." if len(call.error) > _MAX_ERROR_LENGTH else ""
        facts.append(f"error: {call.error[:_MAX_ERROR_LENGTH]}{ending}")
    return [_one_line("  ".join(facts)), *(_one_line(f"warning: {warning}") for warning in call.warnings)]


def _totals(calls: list[CallSummary]) -> str:
    facts = [_counted(len(calls), "call")]
    counted = [call for call in calls if call.prompt_tokens is not None]
    costs = [call.cost for call in counted if call.cost is not None]
    if counted:
        facts.append(_tokens(counted))
    if costs:
        facts.append(_dollars(sum(costs)) if len(costs) == len(counted) else f"at least {_dollars(sum(costs))}")
    facts.append(f"{sum(call.total_ms for call in calls) / 1000:.1f} s")
    if calls[-1].finish_reason:
        facts.append(f"ended with {calls[-1].finish_reason}")
    if warnings := sum(len(call.warnings) for call in calls):
        facts.append(_counted(warnings, "warning"))
    if errors := sum(1 for call in calls if call.error):
        facts.append(_counted(errors, "error"))
    return _one_line("  ".join(facts))


def listing(calls: list[CallSummary], conversations: dict[str, Conversation]) -> Iterator[str]:
    groups: dict[str | None, list[CallSummary]] = {name: [] for name in conversations}
    for call in calls:
        groups.setdefault(call.conversation, []).append(call)
    for position, (name, members) in enumerate(groups.items()):
        if position:
            yield ""
        if name is None:
            yield "Outside any conversation"
        else:
            kind = "Subagent" if conversations[name].is_subagent else "Conversation"
            yield _one_line(f"{kind} {name}: {conversations[name].title}")
        yield f"      {_totals(members)}"
        for before, call in zip([None, *members], members, strict=False):
            facts, *warnings = call_lines(call)
            if before and call.previous not in (None, before.number):
                facts += f"  branches from call {call.previous}"
            yield f"{call.number:>4}  {_one_line(call.time[:19])}  {facts}"
            yield from (f"        {warning}" for warning in warnings)


def _block(block: Block) -> str:
    text = block.text
    match block.kind:
        case "text":
            label = block.role
        case "thinking":
            label = "thinking"
            text = text or "(not disclosed)"
        case "call":
            label = f"call {block.name} [{block.call_id}]"
        case "result":
            label = f"{'failed result' if block.failed else 'result'} of {block.name or 'a call'} [{block.call_id}]"
        case "image":
            label = "image"
            text = f"{text.partition(',')[0]} ({len(text)} characters)" if text.startswith("data:") else text
            text = text[:_MAX_URL_LENGTH]
        case "other":
            label = block.name or block.role
    return f"  {_one_line(label)}:\n{textwrap.indent(printable(text), '    ')}"


def render_turn(turn: Turn, previous: int | None) -> str:
    lines = ["", turn.departure] if turn.departure else []
    for edit in turn.edits:
        lines += ["", f"== Changed in {edit.place}", *(f"  {sign} {printable(text)}" for sign, text, _ in edit.lines())]
    lines += ["", f"== Added since call {previous}" if previous else "== The conversation's start"]
    for position, block in enumerate(turn.sent):
        if len(turn.calls) > 1 and (call := turn.calls.get(position)):
            lines.append(_one_line(f"  for the earlier call {call.name} {call.text[:_MAX_ARGUMENTS_LENGTH]}"))
        lines.append(_block(block))
    if not turn.sent:
        lines.append("  nothing")
    lines += ["", "== The reply"]
    lines += [_block(block) for block in turn.reply] or ["  nothing"]
    return "\n".join(lines)
