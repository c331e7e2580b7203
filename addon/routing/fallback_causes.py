"""Which of the causes in a route's `fallback_on` an error is."""

import re
from collections.abc import Callable, Collection

from ...providers.backends.job import Job
from ...providers.core.errors import ApiError
from ...providers.core.overflow import OVERFLOW_CODE
from ...providers.core.steps import Call, Steps
from ...providers.quirks.media import refused_media
from ..config.schema import FallbackCause
from . import retrying

type Authorize = Callable[[Job, Call], Steps[None]]

_LACKING = "unsupported_by_model"
_ABOUT_MEDIA = re.compile(r"\b(?:image|file|audio|media|PDF)s?\b")


def _cannot_be_translated(error: ApiError) -> bool:
    """Whether the proxy itself refuses the request's media or tools for this target."""
    if error.upstream or error.status != 400:
        return False
    return (error.param or "").startswith(("tools", "web_search")) or _ABOUT_MEDIA.search(error.message) is not None


def cause_of(error: ApiError) -> FallbackCause | None:
    if error.code == OVERFLOW_CODE:
        return "overflow"
    if error.code == _LACKING or refused_media(error) or _cannot_be_translated(error):
        return "unsupported"
    return "error" if error.upstream and retrying.suits_a_fallback(error) else None


def refusing_losses(authorize: Authorize, routine_losses: Collection[str]) -> Authorize:
    """Stops a call that has lost media or a hosted tool just before it is sent, since a fallback may take it whole."""

    def checked(job: Job, call: Call) -> Steps[None]:
        if lost := sorted(job.changes.lacking.difference(routine_losses)):
            raise ApiError(400, f"{job.model} lacks what the request needs in {', '.join(lost)}.", code=_LACKING)
        return authorize(job, call)

    return checked
