"""Learns from a refusal: mends the request, tries once more, and remembers what the model does not support."""

import logging
from collections.abc import Callable
from dataclasses import replace

from ..backends.hosted import HostedProvider
from ..errors import ApiError
from ..formats.quirks import LEARNT
from ..job import Job
from ..jsonio import Json, load_object
from ..steps import Call, HangUp, Steps
from .attempt import Attempt
from .refusal_wordings import Mend
from .refusals import mends_for

logger = logging.getLogger("dragoman")

_REFUSAL_STATUSES = (400, 403, 422, 500)


def _with_learnt(attempt: Attempt, overrides: list[Json]) -> Attempt:
    if not overrides:
        return attempt
    return replace(attempt, job=replace(attempt.job, quirks=attempt.job.quirks | {LEARNT: overrides}))


def _never_repeating(attempt: Attempt, refused: Call, refusal: ApiError) -> Attempt:
    """A mend may find nothing to change. The refusal then stands, and no second call is made."""
    authorize = attempt.job.authorize

    def authorize_if_changed(job: Job, call: Call) -> Steps[None]:
        if call.body == refused.body:
            raise refusal
        return authorize(job, call)

    return replace(attempt, job=replace(attempt.job, authorize=authorize_if_changed))


def _usable_mends(error: ApiError, refused: Call, body: Json, is_strict: bool) -> list[Mend]:
    sent = load_object(refused.body)
    if sent is None:
        return []
    mends = mends_for(error, sent, refused.body, body)
    if is_strict:
        return [mend for mend in mends if mend.is_ours and body.get(mend.field) is None]
    return mends


def mend_refusals(attempt: Attempt, endpoint: str, body: Json, serve: Callable[[Attempt], Steps[None]]) -> Steps[None]:
    """Runs `serve`, which sends `body` to the provider in some form."""
    provider = attempt.provider
    if not isinstance(provider, HostedProvider):
        yield from serve(attempt)
        return
    job = attempt.job
    changes = job.changes
    known = [] if changes.strict else provider.learnt_quirks.get(job.model, endpoint)
    try:
        yield from serve(_with_learnt(attempt, known))
        return
    except ApiError as error:
        refused = attempt.outcome.call
        if refused is None or attempt.reply.started or not error.upstream or error.status not in _REFUSAL_STATUSES:
            raise
        refusal = error.with_traceback(None)
    mends = yield from job.compute(lambda: _usable_mends(refusal, refused, body, changes.strict))
    if not mends:
        raise refusal

    yield HangUp()
    reasons_before = dict(changes.reasons)
    for mend in mends:
        if body.get(mend.field) is not None or not mend.is_ours:
            changes.inform(mend.field, f"{mend.action}, after the provider had refused the request")
    mended = _with_learnt(attempt, [*known, *(mend.quirks for mend in mends)])
    try:
        yield from serve(_never_repeating(mended, refused, refusal))
    except ApiError as error:
        if error is refusal or (not error.upstream and attempt.outcome.call is refused):  # nothing was sent
            changes.reasons = reasons_before
            raise refusal from None
        raise
    for mend in mends:
        if mend.lasts and not changes.strict:
            logger.info(
                "Learnt that %s/%s needs the quirks %s.",
                attempt.provider_name,
                job.model,
                mend.quirks,
            )
            provider.learnt_quirks.add(job.model, endpoint, mend.quirks)
