"""What an endpoint supplies if its API also takes requests through a WebSocket. None of it does I/O."""

from abc import ABC, abstractmethod

from ..core.errors import ApiError
from ..core.jsonio import Json


class SocketTurn(ABC):
    """One message of the caller's, and its answer. Every list that it gives has messages for the caller."""

    lane: str  # turns of one lane run one after another

    @abstractmethod
    def request(self) -> bytes | None:
        """The body of the POST that does the same. None if the turn has its `own_answer`."""

    @abstractmethod
    def own_answer(self) -> list[bytes]: ...
    @abstractmethod
    def begin(self, status: int, headers: dict[str, str]) -> None: ...
    @abstractmethod
    def feed(self, data: bytes) -> list[bytes]: ...
    @abstractmethod
    def end(self) -> list[bytes]: ...
    @abstractmethod
    def failure(self, error: ApiError) -> list[bytes]: ...


class SocketSession(ABC):
    """What one socket remembers between its turns."""

    @property
    @abstractmethod
    def size(self) -> int:
        """In bytes."""

    @abstractmethod
    def shrink_to(self, size: int) -> None: ...
    @abstractmethod
    def turn(self, message: Json, max_event_size: int) -> SocketTurn: ...
