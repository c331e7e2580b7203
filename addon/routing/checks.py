"""Finds slips in routes that the schema cannot see."""

from difflib import get_close_matches

from ...providers.core.errors import ApiError
from ...providers.core.registry import suggestion
from ...providers.fitting.capabilities import Format, Wants
from ..config import schema
from ..config.document import Document
from ..config.patterns import is_exact
from .routes import Route, Router, Target

# A host may take any other field too, so only a name that is nearly one of these is questioned.
_REQUEST_FIELDS = """
    best_of dimensions encoding_format frequency_penalty include input_type instructions length_penalty logit_bias
    logprobs max_completion_tokens max_new_tokens max_output_tokens max_prompt_tokens max_tokens max_tool_calls metadata
    min_p min_tokens modalities n output_config parallel_tool_calls presence_penalty prompt_cache_key reasoning
    reasoning_effort reasoning_format repeat_penalty repetition_penalty response_format safety_identifier seed
    service_tier stop stop_sequences store stream_options system temperature text thinking tool_choice tools top_a top_k
    top_logprobs top_p truncate truncation user verbosity
""".split()  # noqa: SIM905
_SIMILARITY = 0.8


def check_fallbacks(routes: list[schema.Route], router: Router, document: Document) -> None:
    names = [route.model for route in routes if is_exact(route.model)]
    for index, route in enumerate(routes):
        for position, name in enumerate(route.fallback):
            if router.find_fallback(name) is None:
                cause = f"no route matches {name!r}; {suggestion(name, names)}"
                raise document.error(("routes", index, "fallback", position), cause)


def _field_meant_by(name: str) -> str | None:
    if name in _REQUEST_FIELDS:
        return None
    close = get_close_matches(name.lower(), _REQUEST_FIELDS, 1, _SIMILARITY)
    if close:
        return close[0]
    return "temperature" if name == "temp" else None


def misspelt_fields(routes: list[schema.Route], document: Document) -> list[str]:
    warnings: list[str] = []
    for index, route in enumerate(routes):
        for key, fields in (("defaults", route.defaults), ("overrides", route.overrides)):
            for name in fields:
                meant = _field_meant_by(name)
                if meant:
                    cause = f"is no known request field; did you mean {meant!r}?"
                    warnings.append(document.describe(("routes", index, key, name), cause))
    return warnings


def _formats_of(route: Route) -> list[Format]:
    """Those that a conversation on this route may be sent in. Nothing is looked up."""
    job = Target(route, route.model or "", "").job(timeout=1, assumptions=[])
    prompting = route.plan.prompting
    formats: list[Format] = []
    for effort in (None, "high"):
        wants = Wants(prompting.needs_prompt, prompting.dialect is not None, tools=bool(effort), effort=effort)
        try:
            next(route.upstream.provider.prepare(job, wants))
        except StopIteration as prepared:
            formats.append(prepared.value.format)
        except ApiError:
            pass  # each request will say what is wrong
    return formats


def unusable_quirks(routes: list[Route], document: Document) -> list[str]:
    warnings: list[str] = []
    for index, route in enumerate(routes):
        formats = _formats_of(route) if route.quirks else []
        for name, value in route.quirks.items():
            if formats and all(each.cannot_use(name, value) for each in formats):
                cause = f"has no effect, as this route's format ({formats[0].name}) cannot use it"
                warnings.append(document.describe(("routes", index, "quirks", name), cause))
    return warnings
