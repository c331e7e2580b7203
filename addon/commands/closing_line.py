"""The line that `dragoman run` ends with. It shows at a glance whether the app's calls took the routes."""

from ..observe.tally import Tally

_CHATGPT = "chatgpt.com"


def _calls(count: int) -> str:
    return "1 call" if count == 1 else f"{count} calls"


def _failures(count: int) -> str:
    return f" ({count} failed)" if count else ""


def _counts(tally: Tally) -> str:
    translated = f"{_calls(tally.translated)} translated{_failures(tally.failed)}"
    passed_on = f"{tally.passed_on} passed on{_failures(tally.failed_after_passing)}"
    refused = f", {tally.refused} refused" if tally.refused else ""
    return f"{translated}, {passed_on}{refused}."


def _advice(tally: Tally, intercepted: list[str]) -> str:
    if not tally.other_hosts:
        return (
            f"The app asked for no model at {', '.join(intercepted) or 'any host'}, and tunnelled to no other host. "
            "If it needs a login, sign in with an API key. If it ignores HTTPS_PROXY, give it `dragoman serve` "
            "as its base URL."
        )
    hosts = ", ".join(tally.other_hosts) + (" and others" if tally.has_more_hosts else "")
    if _CHATGPT in tally.other_hosts:
        remedy = f"Calls through a login at {_CHATGPT} cannot be routed: sign in with an API key instead."
    else:
        remedy = "If one of them serves its model, add --intercept HOST. If it uses a login, sign in with an API key."
    return f"No call to a model was seen. The app tunnelled to {hosts}. {remedy}"


def needs_attention(tally: Tally) -> bool:
    return not (tally.saw_model_call or tally.translated)


def closing_line(tally: Tally, intercepted: list[str]) -> str:
    if needs_attention(tally):
        return f"{_counts(tally)} {_advice(tally, intercepted)}"
    return _counts(tally)
