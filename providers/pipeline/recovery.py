"""The one loop of an attempt: send the request, and if the provider refuses it, change it and send it again."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..apis.base import Asked
from ..apis.passage import Native
from ..backends.base import first_model
from ..core.errors import ApiError
from ..core.steps import Call, HangUp, Reserve, Steps, memory_for
from ..quirks.learnt import Scope
from ..quirks.media import refused_media, unreadable_media
from ..quirks.model import LEARNT
from ..quirks.refusal_wordings import Loss, Mend
from ..quirks.refusals import refuses_thinking
from .attempt import SERVER_RECOGNISED, Attempt, Unchanged, Way
from .operations import OPERATIONS
from .unserved import as_unserved

logger = logging.getLogger("dragoman")

MAX_CALLS = 6  # in one attempt
_NO_THINKING = Loss("reasoning_content", "dropped earlier thinking and its signature", {}, lasts=False)


class Remedy(NamedTuple):
    way: Way
    mends: Sequence[Mend] = ()
    lacks_endpoint: bool = False  # it holds that the provider doesn't speak the caller's API


def _is_our_addition(mend: Mend, asked: Asked) -> bool:
    return mend.is_ours and asked.body.get(mend.field) is None


def _passthrough_remedies(attempt: Attempt, asked: Asked, error: ApiError, native: Native) -> Steps[list[Remedy]]:
    history = yield from asked.endpoint.history_after_refusal(asked.body, error, attempt.store)
    if history is not None:
        return [Remedy(attempt.way._replace(translates=True, history=history))]
    if native.is_guess and error.lacks_endpoint:
        return [Remedy(attempt.way._replace(translates=True), lacks_endpoint=True)]
    return []


def _media_remedies(attempt: Attempt, error: ApiError) -> list[Remedy]:
    way = attempt.way
    kind = refused_media(error) or unreadable_media(error)
    if kind is None or kind in way.drops_media or attempt.plan.keeps_media or attempt.job.changes.strict:
        return []
    return [Remedy(way._replace(translates=True, drops_media=(*way.drops_media, kind)))]


def _remedies(attempt: Attempt, asked: Asked, error: ApiError, refused: Call) -> Steps[list[Remedy]]:
    """The likeliest comes first."""
    job = attempt.job
    way = attempt.way
    if error.code == SERVER_RECOGNISED:
        return [Remedy(way)]
    remedies = (yield from _passthrough_remedies(attempt, asked, error, attempt.native)) if attempt.native else []
    for mends in (yield from job.compute(lambda: attempt.provider.remedies(job, error, refused, asked.body))):
        if job.changes.strict:
            mends = [mend for mend in mends if mend.keeps_meaning or _is_our_addition(mend, asked)]
        if mends:
            remedies.append(Remedy(way._replace(learnt=(*way.learnt, *(mend.quirks for mend in mends))), mends))
    if refuses_thinking(error, is_translated=attempt.native is None):
        # Another host or key made it, or the app changed what came before it. It is lost, but not the request.
        remedies.append(Remedy(way._replace(drops_thinking=True), [_NO_THINKING]))
    return remedies + _media_remedies(attempt, error)


class _Recovery:
    """Made at an attempt's first refusal."""

    def __init__(self, attempt: Attempt, asked: Asked, first_reasons: dict[str, str]) -> None:
        self._attempt = attempt
        self._asked = asked
        self._first_reasons = first_reasons  # the changes that no way of sending made
        self._refused_reasons = first_reasons
        self._last_message = ""
        self._untried = deque[Remedy]()  # for the latest refusal
        self._applied: list[Remedy] = []
        self._helpful: list[Remedy] = []  # after each of these, its refusal did not come again

    def _take_refusal(self, error: ApiError) -> Steps[None]:
        attempt = self._attempt
        refused = attempt.answering_call if error.upstream else None
        if (refused is None and not refused_media(error)) or attempt.reply.started or len(attempt.sent) >= MAX_CALLS:
            raise error
        if error.message == self._last_message:
            self._helpful.pop()
        self._last_message = error.message
        self._refused_reasons = attempt.job.changes.reasons
        if refused:
            self._untried = deque((yield from _remedies(attempt, self._asked, error, refused)))
        else:  # the proxy knows by itself that the model takes none
            self._untried = deque(_media_remedies(attempt, error))
        attempt.refusal = error.with_traceback(None)
        attempt.answering_call = None
        yield HangUp()

    def _is_further_media(self, error: ApiError) -> bool:
        return refused_media(error) not in (None, *self._attempt.way.drops_media)

    def choose_next_way(self, error: ApiError | Unchanged) -> Steps[None]:
        """Raises the error that the caller is to get, if no way is left."""
        attempt = self._attempt
        changes = attempt.job.changes
        if isinstance(error, ApiError) and (error.upstream or attempt.refusal is None or self._is_further_media(error)):
            yield from self._take_refusal(error)
        else:  # the remedy gave nothing that could be sent
            self._applied.pop()
            self._helpful.pop()
        assert attempt.refusal
        if not self._untried:
            changes.go_back_to(self._refused_reasons)
            refusal, attempt.refusal = attempt.refusal, None
            raise refusal
        remedy = self._untried.popleft()
        self._applied.append(remedy)
        self._helpful.append(remedy)
        attempt.way = remedy.way
        changes.go_back_to(self._first_reasons)
        for mend in (mend for each in self._applied for mend in each.mends):
            if not _is_our_addition(mend, self._asked):
                report = changes.omit if isinstance(mend, Loss) else changes.inform
                report(mend.field, f"{mend.action}, after the provider had refused the request")

    def remember(self, scope: Scope) -> None:
        attempt = self._attempt
        learnt = attempt.provider.learnt
        if any(remedy.lacks_endpoint for remedy in self._helpful):
            learnt.endpoints[scope.endpoint] = False
        for mend in (mend for remedy in self._helpful for mend in remedy.mends if mend.lasts):
            logger.info("Learnt that %r of %s needs the quirks %s.", scope.model, attempt.provider_name, mend.quirks)
            learnt.add_quirks(scope, self._asked.body, mend.quirks)


def serve(attempt: Attempt, asked: Asked) -> Steps[None]:
    try:
        if attempt.job.model == "auto" and not attempt.job.model_is_callers:
            attempt.outcome.model = yield from first_model(attempt.provider, attempt.job)
            attempt = replace(attempt, job=replace(attempt.job, model=attempt.outcome.model))
        job = attempt.job
        scope = Scope(job.model, asked.endpoint.name, job.changes.strict)
        history = yield from asked.endpoint.load_history(asked.body, attempt.store)
        attempt.way = Way(history, attempt.provider.learnt.quirks(scope, asked.body))
        first_reasons = dict(job.changes.reasons)
        size = job.size
        if attempt.plan.context:
            job.added_size = len(attempt.plan.context.encode())
        recovery: _Recovery | None = None
        while True:
            yield from _take_way(attempt, size)
            try:
                yield from OPERATIONS[asked.endpoint.operation](attempt, asked)
                break
            except (ApiError, Unchanged) as error:
                recovery = recovery or _Recovery(attempt, asked, first_reasons)
                yield from recovery.choose_next_way(error)
    except ApiError as error:
        if not error.upstream:
            raise error from None
        raise as_unserved(error, attempt, asked.endpoint) or attempt.provider.interpret_error(error) from None
    if recovery:
        recovery.remember(scope)


def _take_way(attempt: Attempt, size: int) -> Steps[None]:
    job = attempt.job
    way = attempt.way
    job.size = size
    attempt.native = None
    attempt.assumed_server = attempt.provider.learnt.server
    if way.learnt or LEARNT in job.quirks:
        job.quirks = job.quirks | {LEARNT: way.learnt}
    if way.history is not None:  # it takes memory and time just as if the caller had sent it
        job.size += attempt.store.bytes_read
        yield Reserve(memory_for(attempt.store.bytes_read))
