"""The base of what watches an untranslated reply. Its bytes pass as they are, but a failure must not."""

from abc import ABC, abstractmethod

from ..core.errors import ApiError
from ..core.events import Usage
from ..core.jsonio import Json
from ..core.pins import Pin
from ..core.steps import Steps, immediately
from .writer import data_event


class ReplyWatcher(ABC):
    """Its methods raise `ApiError` for a failure that the reply reports, and `SHAPE_ERRORS` for nonsense."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.usage_is_estimate = False
        self.output_size = 0  # characters that the model wrote, for an estimate if no usage comes
        self.finish_reason: str | None = None  # in the words of Chat Completions
        self.relayed_error: ApiError | None = None  # the provider's own failure event, which the caller has got
        self.has_unsaved_id = False  # the reply names something that the provider keeps
        self._output: list[bytes] = []

    @abstractmethod
    def whole(self, reply: Json) -> None:
        """Look at a reply that was not streamed."""

    @abstractmethod
    def feed(self, name: str, data: bytes) -> bool:
        """Look at one event, and `_pass_on` what the caller is to get. Returns whether it was the stream's last."""

    @abstractmethod
    def end(self) -> None:
        """The stream is over. Raises if it was cut short."""

    def save_id(self, pin: Pin | None) -> Steps[None]:
        """Store what the reply names, so that its owner can ask for it again. No `pin`: the provider keeps nothing."""
        return immediately(None)

    def failure(self, error: ApiError) -> bytes:
        """The last piece of a stream that broke."""
        return data_event(error.body())

    def _pass_on(self, name: str, data: bytes) -> None:
        if name:
            self._output.append(f"event: {name}\n".encode())
        self._output += (b"data: ", data.replace(b"\n", b"\ndata: "), b"\n\n")

    def take_output(self) -> bytes:
        output = b"".join(self._output)
        self._output.clear()
        return output
