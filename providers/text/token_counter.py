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

    def _load(self) -> Tokenizer:
        path = self._folder / Path(self._name).expanduser()
        if not path.is_file():
            path = ModelFiles(self._name, self._folder).require("tokenizer.json")
        return Tokenizer(path)

    def count(self, text: str) -> int:
        with self._lock:
            if self._tokenizer is None:
                self._tokenizer = self._load()
        return len(self._tokenizer.ids(text, special=False))

    def count_request(self, request: Request) -> int:
        return self.count(request_text(request))
