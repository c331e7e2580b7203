"""Leaves a failing replica out, and probes it until it can come back."""

import logging
import time
from dataclasses import replace

from ...providers.backends.job import Job
from ...providers.core.errors import ApiError
from ...providers.core.reply import Reply
from ...providers.core.steps import Background, HangUp, Sleep, Steps
from ...providers.pipeline.attempt import Attempt
from .health import Outage
from .upstreams import Replica

logger = logging.getLogger("dragoman")

_DEAD_OR_HUNG = ("upstream_unreachable", "upstream_timeout", "upstream_incomplete")
_PROBE_INTERVAL = 1  # seconds, as are the following
_PROBE_TIMEOUT = 3
_MAX_PROBING = 60  # then a call is tried anyway, in case something in between hides the readiness paths
_PATIENT_CALLER = 30  # one who leaves sooner says nothing about the replica


def is_dead_or_hung(error: ApiError) -> bool:
    return error.code in _DEAD_OR_HUNG


def is_surely_down(replica: Replica, error: ApiError) -> bool:
    """A single request can also cause a time-out or a broken reply."""
    is_frozen = error.code == "upstream_timeout" and replica.frozen_at > replica.served_at
    return error.code == "upstream_unreachable" or is_frozen


def _is_ready(replica: Replica, job: Job, paths: list[str]) -> Steps[bool]:
    try:
        for path in paths:
            call = replica.provider.call(path)
            yield from job.start(call)
            yield from job.head(call)
            yield from job.body(call)
    except ApiError:
        yield HangUp()
        return False
    return True


def _probe(replica: Replica, job: Job, paths: list[str], outage: Outage) -> Steps[None]:
    """Puts off the trial until the replica says that it is ready."""
    end_of_cool_down = outage.next_trial
    outage.next_trial = time.monotonic() + _MAX_PROBING
    while time.monotonic() < outage.next_trial and replica.health.outages.get(job.model) is outage:
        yield Sleep(_PROBE_INTERVAL)
        if (yield from _is_ready(replica, job, paths)):
            outage.next_trial = end_of_cool_down
            return


def note_failure(replica: Replica, attempt: Attempt, error: ApiError) -> Steps[None]:
    job = attempt.job
    outage = replica.health.failed(job.model, attempt.reply, is_conclusive=is_dead_or_hung(error))
    if outage is None:
        return
    name = attempt.provider_name
    cause = error.code if is_dead_or_hung(error) else f"status {error.status}"
    logger.warning("%s of %s is left out for %r (%s).", replica.address, name, job.model, cause)
    paths = replica.provider.readiness_paths(attempt.outcome.model)
    if paths and not job.offline:
        yield Background(_probe(replica, replace(job, timeout=_PROBE_TIMEOUT), paths, outage))


def note_caller_left(replica: Replica, model: str, reply: Reply, seconds_waited: float) -> None:
    """If callers give up before the route's timeout, this is the only sign of a model that hangs in a live server."""
    if not reply.started and seconds_waited >= _PATIENT_CALLER and replica.health.failed(model, reply):
        logger.warning("%s is left out for %r (callers keep giving up on it).", replica.address, model)


def note_success(replica: Replica, attempt: Attempt) -> None:
    replica.served_at = time.monotonic()
    if replica.health.succeeded(attempt.job.model):
        logger.info("%s of %s is back for %r.", replica.address, attempt.provider_name, attempt.job.model)
