"""Counts tokens with a route's tokenizer."""

import threading
from pathlib import Path

from ..core.jsonio import spaced
from ..core.request import Request
from .model_files import ModelFiles, Tokenizer


def request_text(request: Request) -> str:
    """A prompt as it is. For messages, this leaves out what the server's template adds."""
    if request.prompt is not None:
        return request.prompt
    texts = [spaced(tool.bare()) for tool in request.tools]
    for message in request.messages:
        texts.append(message.text)
        texts += [call.name + call.arguments for call in message.calls]
    return "\n".join(texts)


class TokenCounter:
    """Loads its tokenizer on first use. Every method blocks."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        self._folder = folder
        self._tokenizer: Tokenizer | None = None
        self._lock = threading.Lock()

    def _loaded(self) -> Tokenizer:
        with self._lock:
            if self._tokenizer is None:
                path = self._folder / Path(self._name).expanduser()
                if not path.is_file():
                    path = ModelFiles(self._name, self._folder).require("tokenizer.json")
                self._tokenizer = Tokenizer(path)
            return self._tokenizer

    def count(self, text: str) -> int:
        return len(self._loaded().ids(text, special=False))

    def decode(self, ids: list[int]) -> str:
        """Without the first token if the tokenizer adds that itself, as the server will. Raises ValueError."""
        tokenizer = self._loaded()
        added = tokenizer.ids("", special=True)[:1]
        return tokenizer.text(ids[1:] if added and ids[:1] == added else ids)

    def count_request(self, request: Request) -> int:
        return self.count(request_text(request))
