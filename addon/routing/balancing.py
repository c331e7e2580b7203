"""Chooses among a provider's replicas, and queues a call while all of them are full."""

import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass

from ...providers.core.errors import ApiError
from ...providers.core.reply import Reply
from ...providers.core.steps import Signal, Steps, Wait
from ...providers.core.store import Pin, key_digest
from .routes import Target
from .upstreams import Replica, Upstream

# Without max_calls, a conversation leaves its replica when that has more than twice the least busy one's calls,
# and this many besides.
_SPARE_CALLS = 4


@dataclass(frozen=True, slots=True)
class Affinity:
    """What draws a request to one replica."""

    conversation: bytes = b""  # the same in each of its turns
    continues: bool = False  # its earlier turns may be in that replica's cache
    pin: Pin | None = None  # where the state is that it refers to

    def pin_at(self, upstream: Upstream) -> Pin | None:
        return self.pin if self.pin and self.pin.provider == upstream.name else None

    def pinned_key(self, upstream: Upstream, replica: Replica) -> str | None:
        pin = self.pin_at(upstream)
        if pin is None:
            return None
        return next((key for key in replica.keys.keys if key_digest(key) == pin.key_digest), None)


def _busy(upstream: Upstream, cause: str) -> ApiError:
    message = f"Every address of the provider {upstream.name} is at max_calls, and {cause}."
    return ApiError(503, message, code="provider_busy", headers={"retry-after": "1"})


class Balancer:
    """For one request's attempts at one target. It holds a place at one replica at a time, until `release`."""

    def __init__(self, target: Target, affinity: Affinity, reply: Reply, caller: str) -> None:
        self._upstream = target.route.upstream
        self._model = target.model
        self._affinity = affinity
        self._reply = reply
        self._caller = caller
        self._replicas = self._upstream.replicas
        pin = affinity.pin_at(self._upstream)
        if pin:
            pinned = [replica for replica in self._replicas if replica.address == pin.address]
            self._replicas = pinned or self._replicas
        self._held: Replica | None = None
        self._tried: list[Replica] = []

    def untried(self) -> list[Replica]:
        """Replicas that are left out count only if all are."""
        healthy = [replica for replica in self._replicas if replica.health.takes_calls(self._model)]
        return [replica for replica in healthy or self._replicas if replica not in self._tried]

    def can_leave(self, replica: Replica, has_fallback: bool) -> bool:
        """Whether the request still waits for this replica, and has somewhere else to go."""
        if self._held is not replica or self._reply.started:
            return False
        return has_fallback or bool(self.untried())

    def _ranked(self, replicas: list[Replica]) -> list[Replica]:
        """By rendezvous hashing: every proxy ranks them alike, and a replica that leaves moves only its own calls."""
        conversation = self._affinity.conversation
        if not conversation:
            return random.sample(replicas, len(replicas))
        digest = hashlib.sha256(conversation).digest()
        return sorted(replicas, key=lambda replica: hashlib.sha256(digest + replica.address.encode()).digest())

    def _choose(self) -> Replica | None:
        if len(self._replicas) == 1:
            return self._replicas[0] if self._replicas[0].has_room else None
        ranked = self._ranked(self.untried() or self._replicas)
        with_room = [replica for replica in ranked if replica.has_room]
        if not with_room:
            return None
        least_busy = min(with_room, key=lambda replica: replica.calls)
        home = ranked[0]
        if not self._affinity.continues or not home.has_room:
            return least_busy
        is_overloaded = home.provider.settings.max_calls is None and home.calls > 2 * least_busy.calls + _SPARE_CALLS
        return least_busy if is_overloaded else home

    def take(self) -> Replica | None:
        """None if all are full."""
        replica = self._choose()
        if replica:
            replica.load.calls += 1
            self._upstream.queue.held[self._caller] += 1
            replica.health.call_began(self._model, self._reply)
            self._held = replica
            self._tried.append(replica)
        return replica

    def wait(self) -> Steps[Replica]:
        """Queues for a place. Whoever releases one hands it over, so that no newcomer gets ahead."""
        upstream = self._upstream
        settings = upstream.provider.settings
        if not upstream.queue.has_room_for(self._caller, settings.max_queue):
            raise _busy(upstream, f"its queue is at max_queue ({settings.max_queue})")
        signal = Signal()
        take_place = self._place_taker(signal)
        upstream.queue.add(self._caller, take_place)
        try:
            yield Wait(signal, settings.queue_timeout)
        finally:
            if not signal.is_set:
                upstream.queue.remove(self._caller, take_place)
        if self._held is None:
            raise _busy(upstream, f"none had room within queue_timeout ({settings.queue_timeout:g} seconds)")
        return self._held

    def _place_taker(self, signal: Signal) -> Callable[[], bool]:
        def take_place() -> bool:
            if self.take():
                signal.set()
            return signal.is_set

        return take_place

    def release(self) -> None:
        replica = self._held
        if replica is None:
            return
        self._held = None
        replica.load.calls -= 1
        replica.health.call_ended(self._model, self._reply)
        self._upstream.queue.hand_on(self._caller, lambda: any(each.has_room for each in self._upstream.replicas))
