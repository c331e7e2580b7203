"""The warnings that follow from one call's facts alone. They quote no prompt, so they may stand in the log."""

from itertools import pairwise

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


def call_warnings(history: list[AttemptTrace], finish_reason: str | None, lost: list[str]) -> list[str]:
    warnings: list[str] = []
    if len(history) > 1:
        warnings += dict.fromkeys(_next_attempt(failed, following) for failed, following in pairwise(history))
    if finish_reason in _ENDINGS:
        warnings.append(_ENDINGS[finish_reason])
    if lost and (dropped := [name[:_MAX_NAME_LENGTH] for name in lost if name not in _HARMLESS_FIELDS]):
        names = ", ".join(dropped[:_MAX_NAMES]) + (" and more" if len(dropped) > _MAX_NAMES else "")
        warnings.append(f"{DROPPED_FIELDS} {names}.")
    return warnings
