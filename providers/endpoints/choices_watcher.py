"""Watches an untranslated reply of chat or text completions."""

from ..errors import cut_short
from ..jsonio import Json
from ..payloads import load_payload, openai_usage, raise_if_error_event, raise_if_failed_choice
from .watcher import ReplyWatcher
from .writer import DONE


class ChoicesWatcher(ReplyWatcher):
    def __init__(self, body: Json | None = None) -> None:
        super().__init__()
        self._finished: dict[int, bool] = {}  # by the index of each choice that has begun
        self._saw_done = False

    def whole(self, reply: Json) -> None:
        raise_if_failed_choice(reply["choices"][0])
        self.usage = openai_usage(reply.get("usage"))

    def feed(self, name: str, data: bytes) -> bool:
        raise_if_error_event(name, data)
        if data == b"[DONE]":
            self._saw_done = True
            return True
        if not data:
            return False
        chunk = load_payload(data)
        for choice in chunk.get("choices") or ():
            raise_if_failed_choice(choice)
            index = choice.get("index", 0)
            self._finished[index] = bool(choice.get("finish_reason")) or self._finished.get(index, False)
        if chunk.get("usage"):
            self.usage = openai_usage(chunk["usage"])
        self._pass_on(name, data)
        return False

    def end(self) -> None:
        is_complete = self._saw_done or all(self._finished.values())
        if not (self._finished and is_complete):
            raise cut_short()
        self._output.append(DONE)
