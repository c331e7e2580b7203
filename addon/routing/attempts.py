"""Tries a request until it succeeds: other keys, other replicas, retries, then fallbacks.

Nothing is tried again once output has gone to the caller.
"""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Protocol

from ...providers.core.errors import ApiError
from ...providers.core.reply import Reply
from ...providers.core.steps import HangUp, Sleep, Steps
from ...providers.pipeline.attempt import Attempt
from ...providers.pipeline.filtering import UNFILTERABLE
from ...providers.pipeline.unserved import UNSERVED
from ..access.uncountable import PRICE_UNKNOWN
from ..config.schema import FallbackCause
from ..observe.secrets import Masker
from ..rules.caller_side import REFUSED_BY_RULE
from . import ejection, retrying, watchdog
from .balancing import Affinity, Balancer
from .fallback_causes import cause_of
from .routes import Target
from .upstreams import Replica

logger = logging.getLogger("dragoman")


type FallbackReason = FallbackCause | Literal["full", "down"]


class AllReplicasFull(Exception):
    """Raised in place of waiting, where a fallback can take the call."""


class AttemptsReport(Protocol):
    @property
    def masker(self) -> Masker: ...
    def attempt_ended(self, error: ApiError | None) -> None: ...
    def target_left(self, target: Target, reason: FallbackReason) -> None: ...
    def queued[T](self, provider: str, waiting: Steps[T]) -> Steps[T]: ...


class Caller(NamedTuple):
    holder: str  # of its client key, which has a share of a provider's places
    source: str  # tells it from other callers as far as that is possible, also without client keys


class Failure(NamedTuple):
    replica: Replica
    attempt: Attempt
    error: ApiError


def _cannot_take_request(error: ApiError) -> bool:
    """Of a fallback, for which that is not the caller's mistake."""
    if error.upstream:
        return error.code == UNSERVED
    return error.status == 400 or error.code in (REFUSED_BY_RULE, UNFILTERABLE, PRICE_UNKNOWN)


def _moves_on(target: Target, fallback_causes: Sequence[FallbackCause], error: ApiError) -> bool:
    tries_again = target.route.settings.retries > 0 or target.route.upstream.has_replicas
    return cause_of(error) in fallback_causes or (tries_again and retrying.may_pass(error))


@dataclass(slots=True)
class Attempts:
    start: Callable[[Target, Replica, str | None], Attempt]  # makes the attempt for a replica and a key
    serve: Callable[[Target, Attempt], Steps[None]]  # runs it
    affinity: Affinity
    reply: Reply
    report: AttemptsReport
    offline: bool  # no call reaches a provider
    caller: Caller
    _causes: Sequence[FallbackCause] = ()  # for which a fallback would follow the target that is being tried

    def run(self, targets: list[Target]) -> Steps[None]:
        """`targets` is the route's own, followed by its fallbacks."""
        if len(targets) == 1:
            return self._try_target(targets[0], may_wait=True)
        return self._try_targets(targets)

    def _is_pinned(self, target: Target) -> bool:
        return self.affinity.pin_at(target.route.upstream) is not None

    def _seems_up(self, target: Target) -> bool:
        health = target.route.upstream.health
        return health.takes_calls(target.model) and health.takes_calls(self._own_view(target))

    def _own_view(self, target: Target) -> str:
        """The name under which failures are remembered that may be this caller's doing."""
        return f"{target.model}\n{self.caller.source}"

    def _try_targets(self, targets: list[Target]) -> Steps[None]:
        """A target that is full or known to be down is passed over at first, and tried if all others fail."""
        in_turn = sorted(targets, key=lambda target: not self._is_pinned(target))
        full: list[Target] = []
        down: list[Target] = []
        failure: ApiError | None = None
        remarks = ""
        while in_turn or full or down:
            is_first_round = bool(in_turn)
            target = (in_turn or full or down).pop(0)
            causes = target.fallback_on(targets[0])
            may_pass_over = is_first_round and "error" in causes and not self._is_pinned(target)
            if may_pass_over and not self._seems_up(target):
                self.report.target_left(target, "down")
                down.append(target)
                continue
            if failure:
                words = self.report.masker.message(failure.message)
                logger.warning("Falling back to %r after %d: %r", target.asked_as, failure.status, words)
            self._causes = causes if in_turn or full or down else ()
            try:
                return (yield from self._try_and_remember(target, may_wait=not may_pass_over))
            except AllReplicasFull:
                self.report.target_left(target, "full")
                full.append(target)
            except ApiError as error:
                if self.reply.started:
                    raise
                is_fallback = target is not targets[0]
                cause = cause_of(error)
                if is_fallback and _cannot_take_request(error):
                    remarks += f" (The fallback {target.asked_as} cannot take the request: {error.message})"
                elif cause in causes or (error.upstream and is_fallback and (full or down)):
                    failure = error.with_traceback(None)
                    if in_turn:
                        self.report.target_left(target, cause or "error")
                else:
                    raise
        assert failure
        failure.message += remarks
        raise failure

    def _try_and_remember(self, target: Target, may_wait: bool) -> Steps[None]:
        upstream = target.route.upstream
        health = upstream.health
        names = (target.model, self._own_view(target))
        for name in names:
            health.call_began(name, self.reply)
        try:
            yield from self._try_target(target, may_wait)
        except ApiError as error:
            if error.upstream and not retrying.is_outage(error):  # it refused, so it is up
                self._note_success(target)
            elif error.upstream and not self.reply.started:
                self._note_failure(target, error)
            raise
        else:
            self._note_success(target)
        finally:
            for name in names:
                health.call_ended(name, self.reply)

    def _note_success(self, target: Target) -> None:
        upstream = target.route.upstream
        is_back_for_all = upstream.health.succeeded(target.model)
        is_back_for_caller = upstream.health.succeeded(self._own_view(target))
        if is_back_for_all or is_back_for_caller:
            logger.info("%r at %s is back.", target.model, upstream.name)

    def _note_failure(self, target: Target, error: ApiError) -> None:
        """A bad request can cause a 500 or a time-out. So those count for other callers only once several have them."""
        upstream = target.route.upstream
        is_down = error.code == "upstream_unreachable" or error.status == 503
        if upstream.health.failed(target.model, self.reply, caller=None if is_down else self.caller.source):
            logger.warning("%r at %s keeps failing, so fallbacks come first for now.", target.model, upstream.name)
        elif not is_down and upstream.health.failed(self._own_view(target), self.reply):
            logger.warning(
                "%r at %s keeps failing one caller, whose fallbacks come first.", target.model, upstream.name
            )

    def _try_target(self, target: Target, may_wait: bool) -> Steps[None]:
        """Tries once, and again for each of the route's retries."""
        upstream = target.route.upstream
        retries_made = 0
        suspects: list[Failure] = []
        while True:
            if upstream.needs_balancer:
                error = yield from self._try_replicas(target, may_wait, suspects)
            else:
                error = yield from self._try_only_replica(target, upstream.replicas[0])
            if error is None:
                return
            wait = retrying.wait_before_retry(error, retries_made)
            if self.reply.started or wait is None or retries_made >= target.route.settings.retries:
                raise error
            retries_made += 1
            yield Sleep(wait)

    def _try_only_replica(self, target: Target, replica: Replica) -> Steps[ApiError | None]:
        replica.load.calls += 1  # a reload may set max_calls
        try:
            _, error = yield from self._try_keys(target, replica)
        finally:
            replica.load.calls -= 1
        return error

    def _wait_for_place(self, target: Target, balancer: Balancer, may_wait: bool) -> Steps[Replica]:
        """A caller that others have crowded out gets the next place, and so need not go to the fallback."""
        upstream = target.route.upstream
        if not may_wait and not upstream.queue.is_crowded_out(self.caller.holder):
            raise AllReplicasFull
        try:
            return (yield from self.report.queued(upstream.name, balancer.wait()))
        except ApiError as error:
            if may_wait or error.code != "provider_busy":
                raise
        raise AllReplicasFull

    def _try_replicas(self, target: Target, may_wait: bool, suspects: list[Failure]) -> Steps[ApiError | None]:
        """Tries each at most once. Returns the last one's error, if none served the request."""
        balancer = Balancer(target, self.affinity, self.reply, self.caller.holder)
        while True:
            try:
                replica = balancer.take() or (yield from self._wait_for_place(target, balancer, may_wait))
                if not target.route.upstream.has_replicas:
                    _, error = yield from self._try_keys(target, replica)
                    return error
                if not self.offline:
                    yield from watchdog.watch(replica, partial(balancer.can_leave, replica, has_fallback=not may_wait))
                error = yield from self._try_and_judge(target, replica, suspects)
            finally:
                balancer.release()
            if error is None or self.reply.started:
                return error
            if not (retrying.suits_another_replica(error) and balancer.untried()):
                return error

    def _try_and_judge(self, target: Target, replica: Replica, suspects: list[Failure]) -> Steps[ApiError | None]:
        began = time.monotonic()
        try:
            attempt, error = yield from self._try_keys(target, replica)
        except GeneratorExit:
            ejection.note_caller_left(replica, target.model, self.reply, time.monotonic() - began)
            raise
        yield from _judge_replicas(replica, attempt, error, suspects)
        return error

    def _try_keys(self, target: Target, replica: Replica) -> Steps[tuple[Attempt, ApiError | None]]:
        """Returns the last attempt, with the provider's error if it failed. Any other error is raised."""
        pinned_key = self.affinity.pinned_key(target.route.upstream, replica) if self.affinity.pin else None
        tried: set[str] = set()
        while True:
            key = pinned_key or replica.keys.take(target.model)
            attempt = self.start(target, replica, key)
            attempt.moves_on = partial(_moves_on, target, self._causes)
            try:
                yield from self.serve(target, attempt)
            except ApiError as raised:
                self.report.attempt_ended(raised)
                if not raised.upstream:
                    raise
                error = raised.with_traceback(None)
            else:
                self.report.attempt_ended(None)
                return attempt, None
            yield HangUp()
            if error.status == 404:
                replica.provider.lookups.forget(attempt.outcome.model)
            if key is None or not retrying.cool_down_key(replica.keys, key, target.model, error):
                return attempt, error
            tried.add(key)
            if pinned_key or self.reply.started or tried.issuperset(replica.keys.available(target.model)):
                return attempt, error
            logger.warning("A key of %s got %d and cools down; the next is tried.", attempt.provider_name, error.status)


def _judge_replicas(replica: Replica, attempt: Attempt, error: ApiError | None, suspects: list[Failure]) -> Steps[None]:
    """An error may be the request's doing. It counts against a replica only once another has served that request."""
    if error is None:
        ejection.note_success(replica, attempt)
        for suspect in suspects:
            if suspect.replica is not replica:
                yield from ejection.note_failure(*suspect)
    elif ejection.is_surely_down(replica, error):
        yield from ejection.note_failure(replica, attempt, error)
    elif retrying.is_outage(error) or retrying.is_missing(error):
        if attempt.job.model in replica.health.outages:  # a trial has failed
            yield from ejection.note_failure(replica, attempt, error)
        else:
            suspects.append(Failure(replica, attempt, error))
