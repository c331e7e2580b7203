"""The little that changes in a body of /v1/messages on its way to a provider that speaks that API."""

from collections.abc import Callable
from typing import Any

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.jsonio import Json, is_list, is_object
from .parse import ATTRIBUTION_START, PROVIDER_OPTIONS
from .signatures import is_foreign_thinking


def _is_thinking(block: object) -> bool:
    return is_object(block) and block.get("type") in ("thinking", "redacted_thinking")


def _has_block(message: Any, is_wanted: Callable[[object], bool]) -> bool:
    if not is_object(message) or message.get("role") != "assistant":
        return False
    content = message.get("content")
    return is_list(content) and any(map(is_wanted, content))


def _without_blocks(messages: list[Any], is_dropped: Callable[[object], bool]) -> list[Any]:
    kept: list[Any] = []
    for message in messages:
        if not _has_block(message, is_dropped):
            kept.append(message)
            continue
        content = [block for block in message["content"] if not is_dropped(block)]
        if content:
            kept.append(message | {"content": content})
    return kept


def _system_with_context(system: Any, context: str) -> Any:
    if not system:
        return context
    if isinstance(system, str):
        return f"{context}\n\n{system}"
    if not is_list(system):
        raise bad_request("system", "should be a text or a list of blocks.")
    first = system[0]  # Anthropic wants Claude Code's attribution to stay first
    place = 1 if is_object(first) and str(first.get("text")).startswith(ATTRIBUTION_START) else 0
    return [*system[:place], {"type": "text", "text": context}, *system[place:]]


def _options(body: Json) -> Json:
    options = body.get(PROVIDER_OPTIONS)
    return options if is_object(options) else {}


def _effort_fields(body: Json, effort: Any) -> Json:
    """A route's `reasoning_effort` in Anthropic's terms, unless the caller has set an effort."""
    output_config: Json = body["output_config"] if is_object(body.get("output_config")) else {}
    if effort is None or output_config.get("effort"):
        return {}
    return {"output_config": output_config | {"effort": "low" if effort in ("none", "minimal") else effort}}


def native_body(body: Json, context: str | None, drops_thinking: bool = False) -> Json:
    messages = body.get("messages")
    if not is_list(messages):
        raise bad_request("messages", "is required, as a list.")
    sent = {name: value for name, value in body.items() if name not in (PROVIDER_OPTIONS, "max_prompt_tokens")}
    sent["messages"] = _without_blocks(messages, _is_thinking if drops_thinking else is_foreign_thinking)
    sent |= _effort_fields(body, _options(body).get("reasoning_effort"))
    if isinstance(body.get("stop_sequences"), str):  # as a route's `stop` may be
        sent["stop_sequences"] = [body["stop_sequences"]]
    if context:
        sent["system"] = _system_with_context(body.get("system"), context)
    return sent


def report_native_changes(body: Json, changes: Changes) -> None:
    """Say what `native_body` has left out."""
    if any(_has_block(message, is_foreign_thinking) for message in body["messages"]):
        changes.omit("messages.thinking", "dropped thinking that another provider wrote")
    for name in _options(body):
        if name != "reasoning_effort":
            changes.omit(name, "dropped: the provider has no such setting")
    if "max_prompt_tokens" in body:
        changes.omit("max_prompt_tokens", "dropped: it takes a route with a tokenizer")
