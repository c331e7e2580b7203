"""The warnings that follow from one call's facts alone. They quote no prompt, so they may stand in the log."""

from collections.abc import Mapping
from itertools import pairwise

from ...providers.core.jsonio import Json
from ...providers.core.loose_json import objects_in
from .trace import AttemptTrace

DROPPED_FIELDS = "These fields were dropped, in whole or in part:"
_MAX_NAMES = 8
_MAX_NAME_LENGTH = 64
# Dropping these changes at most an answer's style. Agents send some with every call.
_HARMLESS_FIELDS = frozenset(
    {
        "cache_control",
        "client_metadata",
        "include",
        "metadata",
        "prompt_cache_key",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "stream_options",
        "user",
        "verbosity",
    }
)
_HARMLESS_REASONS = ("dropped the detail setting of an image",)
_WEB_SEARCH = "tools.web_search"
_ENDINGS = {
    "length": "The output was cut at the token limit.",
    "content_filter": "The output was cut by the provider's content filter.",
}
_FAILURES = {"timeout": "timed out", "unreachable": "could not be reached", "not_sent": "could not take the request"}


def _cause(failed: AttemptTrace) -> str:
    if failed.outcome in _FAILURES:
        return _FAILURES[failed.outcome]
    if failed.error_status == 503:  # also what Anthropic's 529 becomes
        return "was overloaded or unavailable"
    return f"failed with {failed.error_status or 'an error'}"


def _next_attempt(failed: AttemptTrace, following: AttemptTrace) -> str:
    cause = _cause(failed)
    if (failed.provider, failed.model) == (following.provider, following.model):
        return f"The call was retried, after {failed.provider} at {failed.origin.authority} {cause}."
    return f"The call fell back to {following.provider}/{following.model}, after {failed.provider} {cause}."


def _is_loss(reason: str) -> bool:
    parts = [part for part in reason.split("; ") if part not in _HARMLESS_REASONS]
    return any("dropped" in part or "left out" in part for part in parts)


def offers_search_unasked(request: Json) -> bool:
    """Codex offers a search of OpenAI's own index with every call, unless its user asks for a live one."""
    return any(tool.get("external_web_access") is False for tool in objects_in(request.get("tools")))


def _dropped_fields(changed: Mapping[str, str], search_is_unasked: bool) -> list[str]:
    names = [name for name, reason in changed.items() if name not in _HARMLESS_FIELDS and _is_loss(reason)]
    if search_is_unasked and _WEB_SEARCH in names:
        names.remove(_WEB_SEARCH)
    return [name[:_MAX_NAME_LENGTH] for name in names]


def call_warnings(
    history: list[AttemptTrace], finish_reason: str | None, changed: Mapping[str, str], search_is_unasked: bool = False
) -> list[str]:
    warnings: list[str] = []
    if len(history) > 1:
        warnings += dict.fromkeys(_next_attempt(failed, following) for failed, following in pairwise(history))
    if finish_reason in _ENDINGS:
        warnings.append(_ENDINGS[finish_reason])
    if changed and (dropped := _dropped_fields(changed, search_is_unasked)):
        names = ", ".join(dropped[:_MAX_NAMES]) + (" and more" if len(dropped) > _MAX_NAMES else "")
        warnings.append(f"{DROPPED_FIELDS} {names}.")
    return warnings
