"""The line that `dragoman run` ends with. It shows at a glance whether the app's calls took the routes."""

from ..observe.tally import Tally


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count} calls"


def _failures(count: int) -> str:
    return f" ({count} failed)" if count else ""


def _counts(tally: Tally) -> str:
    translated = f"{_calls(tally.translated)} translated{_failures(tally.failed)}"
    forwarded = f"{tally.forwarded} forwarded{_failures(tally.failed_after_forwarding)}"
    refused = f", {tally.refused} refused" if tally.refused else ""
    return f"{translated}, {forwarded}{refused}."


def _advice(tally: Tally) -> str:
    if tally.first_refusal:
        return f"The first refusal: {tally.first_refusal}"
    if not tally.other_hosts:
        return (
            "The app asked no host for a model. If it needs a login, sign in with an API key. "
            "If it ignores HTTPS_PROXY, give it `dragoman serve` as its base URL."
        )
    hosts = ", ".join(tally.other_hosts) + (" and others" if tally.has_more_hosts else "")
    remedy = "If one of them serves its model, add --intercept HOST. If it uses a login, sign in with an API key."
    return f"No call to a model was seen. The app tunnelled to {hosts}. {remedy}"


def needs_attention(tally: Tally) -> bool:
    return not (tally.translated or (tally.saw_model_call and tally.forwarded))


def closing_line(tally: Tally) -> str:
    if needs_attention(tally):
        return f"{_counts(tally)} {_advice(tally)}"
    return _counts(tally)
