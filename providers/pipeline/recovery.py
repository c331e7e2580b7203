"""Learns from a refusal: mends the request, tries once more, and remembers what the model does not support."""

import logging
from collections.abc import Callable
from dataclasses import replace

from ..backends.job import Job
from ..core.errors import ApiError
from ..core.jsonio import Json, load_object
from ..core.steps import Call, HangUp, Steps
from ..quirks.learnt import HostedProvider, Scope
from ..quirks.model import LEARNT
from ..quirks.refusal_wordings import USE_CHAT, Mend
from ..quirks.refusals import mends_for
from .attempt import Attempt

logger = logging.getLogger("dragoman")

_REFUSAL_STATUSES = (400, 403, 404, 422, 500)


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
    sent = load_object(refused.body) if error.status in _REFUSAL_STATUSES else None
    if sent is None:
        return []
    mends = mends_for(error, sent, refused.body, body)
    if is_strict:
        return [mend for mend in mends if _undoes_our_addition(mend, body)]
    return mends


def _undoes_our_addition(mend: Mend, body: Json) -> bool:
    return mend.is_ours and body.get(mend.field) is None


def mend_refusals(attempt: Attempt, endpoint: str, body: Json, serve: Callable[[Attempt], Steps[None]]) -> Steps[None]:
    """Runs `serve`, which sends `body` to the provider in some form."""
    provider = attempt.provider
    if not isinstance(provider, HostedProvider):
        yield from serve(attempt)
        return
    job = attempt.job
    changes = job.changes
    scope = Scope(job.model, endpoint, changes.strict)
    known = provider.learnt_quirks.get(scope)
    earlier_reasons = dict(changes.reasons)
    try:
        yield from serve(_with_learnt(attempt, known))
        return
    except ApiError as error:
        refused = attempt.outcome.call
        if refused is None or attempt.reply.started or not error.upstream:
            raise
        refusal = error.with_traceback(None)
    if refusal.lacks_endpoint and provider.is_guess(refused):
        mends = [USE_CHAT]
    else:
        mends = yield from job.compute(lambda: _usable_mends(refusal, refused, body, changes.strict))
    if not mends:
        raise refusal

    yield HangUp()
    refused_reasons = changes.reasons
    changes.reasons = earlier_reasons
    for mend in mends:
        if not _undoes_our_addition(mend, body):
            changes.inform(mend.field, f"{mend.action}, after the provider had refused the request")
    mended = _with_learnt(attempt, [*known, *(mend.quirks for mend in mends)])
    try:
        yield from serve(_never_repeating(mended, refused, refusal))
    except ApiError as error:
        was_sent = error is not refusal and (error.upstream or attempt.outcome.call is not refused)
        if was_sent:
            raise
        changes.reasons = refused_reasons
        raise refusal from None
    for mend in mends:
        if mend.lasts:
            logger.info("Learnt that %r of %s needs the quirks %s.", job.model, attempt.provider_name, mend.quirks)
            provider.learnt_quirks.add(scope, mend.quirks)
