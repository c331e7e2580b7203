"""/v1/completions."""

from collections.abc import Iterable
from typing import Any

import orjson

from ..changes import Changes
from ..errors import bad_request
from ..events import Event, Finish, Text
from ..jsonio import Json, without_none
from ..request import Request
from ..store import CallerStore
from .base import GenerationEndpoint, Translation
from .chat_writer import ChoiceWriter
from .choices_watcher import ChoicesWatcher
from .fields import Body, Count, base_request, stop_list, validate, with_context


class _Completion(Body):
    prompt: str | list[Any]
    max_tokens: Count | None = None
    stop: str | list[str] | None = None
    echo: bool = False
    suffix: str | None = None


_CONSUMED = frozenset(_Completion.model_fields) - set(Body.model_fields)


def parse_completion(body: Json) -> Request:
    completion = validate(_Completion, without_none(body))
    request = base_request(body, completion, _CONSUMED)
    match completion.prompt:
        case str(prompt) | [str(prompt)]:
            request.prompt = prompt
        case _:
            raise bad_request("prompt", "this route takes one text a request, not several and not token ids.")
    if completion.suffix:
        raise bad_request("suffix", "this route cannot fill in the middle of a text.")
    request.max_tokens, request.stop = completion.max_tokens, stop_list(completion.stop)
    return request


class CompletionWriter(ChoiceWriter):
    def __init__(self, body: Json, prompt: str) -> None:
        super().__init__(body, "cmpl-", "text_completion")
        self._echo = prompt if body.get("echo") else ""
        self._text = self.around({"text": "\0"})

    def stream(self, events: Iterable[Event]) -> bytes:
        out = [self.chunk({"text": self._echo})] if self._echo else []
        self._echo = ""
        for event in events:
            if type(event) is Text:
                out.append(orjson.dumps(event.text).join(self._text))
            elif type(event) is Finish:
                out.append(self.last_chunks({"text": ""}, event.reason, event.usage))
        return b"".join(out)

    def whole(self, events: list[Event]) -> Json:
        finish = events[-1]
        assert type(finish) is Finish
        text = self._echo + "".join(event.text for event in events if type(event) is Text)
        return self.document({"text": text}, finish.reason, finish.usage)


class Completions(GenerationEndpoint):
    name = "completions"
    limit_field = "max_tokens"

    def recognises(self, body: Json) -> bool:
        return "prompt" in body and "input" not in body

    def parse(self, body: Json, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        request = parse_completion(body)
        return Translation(request, CompletionWriter(body, request.prompt or ""))

    def passthrough_body(self, body: Json, context: str | None) -> Json:
        if body.get("prompt") is None:
            raise bad_request("prompt", "is required.")
        return with_context(body, "prompt", context)

    def watcher(self, body: Json, store: CallerStore, changes: Changes) -> ChoicesWatcher:
        return ChoicesWatcher()
