"""A provider's places, and the calls that wait for one. Callers take turns, so that none can crowd out another."""

from collections import Counter, deque
from collections.abc import Callable

type PlaceTaker = Callable[[], bool]  # takes a place if it can, and says if it did


class Queue:
    """It outlasts a reload, as the calls in it do."""

    def __init__(self) -> None:
        self.held = Counter[str]()  # places, by caller
        self._waiting: dict[str, deque[PlaceTaker]] = {}  # by caller, in the order of their turns

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def is_crowded_out(self, caller: str) -> bool:
        """Whether another caller has more places than this one."""
        return self.held[caller] < max(self.held.values(), default=0)

    def has_room_for(self, caller: str, size: int) -> bool:
        """A queue that others have filled still has the caller's share."""
        own = len(self._waiting.get(caller, ()))
        return len(self) < size or own < size / len(self._waiting.keys() | {caller})

    def add(self, caller: str, take_place: PlaceTaker) -> None:
        self._waiting.setdefault(caller, deque()).append(take_place)

    def remove(self, caller: str, take_place: PlaceTaker) -> None:
        self._waiting[caller].remove(take_place)
        if not self._waiting[caller]:
            del self._waiting[caller]

    def hand_on(self, caller: str, has_room: Callable[[], bool]) -> None:
        """The caller has given up a place. Whoever has the fewest gets it."""
        self.held[caller] -= 1
        if caller in self._waiting:
            self._waiting[caller] = self._waiting.pop(caller)  # it has had its turn
        while self._waiting and has_room() and self._serve_one():
            pass

    def _serve_one(self) -> bool:
        for caller in sorted(self._waiting, key=self.held.__getitem__):
            for take_place in self._waiting[caller]:  # one may be bound to a replica that is still full
                if take_place():
                    self.remove(caller, take_place)
                    return True
        return False
