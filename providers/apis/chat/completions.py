"""/v1/completions."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import orjson
from pydantic import Field

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.events import Event, Finish, Logprobs, Text
from ...core.jsonio import Json, is_list, without_none
from ...core.store import CallerStore
from ..base import Asked, Translation
from ..fields import Body, Count, Items, base_request, stop_list, validate, with_context
from ..passage import Passage
from ..token_ids import TokenIdsGiven
from .choices import (
    TEXT_PLACEHOLDER,
    ChoiceWriter,
    cannot_score_prompt,
    check_choice_count,
    one_request_per_choice,
    wants_scored_prompt,
)
from .endpoints import ChoicesEndpoint
from .passthrough import is_prompt_list, native_body


class _Completion(Body):
    prompt: str | Annotated[list[Any], Field(min_length=1)]
    max_tokens: Count | None = None
    stop: str | Items[str] | None = None
    echo: bool = False
    suffix: str | None = None


_MAX_ECHO_LENGTH = 4_000_000  # characters that `n` adds to a reply by repeating the prompts
_CONSUMED = frozenset(_Completion.model_fields) - set(Body.model_fields)


class CompletionWriter(ChoiceWriter):
    """`echoes` has, for each choice, the text to put before the model's."""

    def __init__(self, body: Json, echoes: list[str]) -> None:
        super().__init__(body, len(echoes), "cmpl-", "text_completion")
        self._echoes = echoes
        self._around_text: tuple[bytes, bytes] | None = None
        self._text_offset = 0

    def _logprobs(self, entries: list[Json]) -> Json:
        """This endpoint has them as parallel lists."""
        offsets: list[int] = []
        for entry in entries:
            offsets.append(len(self._echoes[self._index]) + self._text_offset)
            self._text_offset += len(entry["token"])
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [{top["token"]: top["logprob"] for top in entry["top_logprobs"]} for entry in entries],
            "text_offset": offsets,
        }

    def stream(self, events: Iterable[Event]) -> bytes:
        out: list[bytes] = []
        for event in events:
            if self._around_text is None:  # a choice begins
                self._around_text = self._chunk_around_text({"text": TEXT_PLACEHOLDER})
                self._text_offset = 0
                if self._echoes[self._index]:
                    out.append(self._chunk({"text": self._echoes[self._index]}))
            if type(event) is Text:
                out.append(orjson.dumps(event.text).join(self._around_text))
            elif type(event) is Logprobs:
                out.append(self._chunk({"text": "", "logprobs": self._logprobs(event.entries)}))
            elif type(event) is Finish:
                out.append(self._end_choice({"text": "", "finish_reason": event.reason}, event.usage))
                self._around_text = None
        return b"".join(out)

    def _whole_choice(self, events: list[Event], finish: Finish) -> Json:
        text = "".join(event.text for event in events if type(event) is Text)
        choice: Json = {"text": self._echoes[self._index] + text, "finish_reason": finish.reason}
        entries = [entry for event in events if type(event) is Logprobs for entry in event.entries]
        if entries:
            self._text_offset = 0
            choice["logprobs"] = self._logprobs(entries)
        return choice


class Completions(ChoicesEndpoint):
    name = "completions"
    limit_field = "max_tokens"

    def recognises(self, body: Json) -> bool:
        return "prompt" in body and "input" not in body

    def parse(self, asked: Asked, history: list[Json] | None, store: CallerStore, changes: Changes) -> Translation:
        body = asked.body
        completion = validate(_Completion, without_none(body))
        prompts = [completion.prompt] if isinstance(completion.prompt, str) else completion.prompt
        if wants_scored_prompt(body):
            raise cannot_score_prompt()
        if not all(isinstance(prompt, str) for prompt in prompts):
            raise TokenIdsGiven(body, prompts if is_prompt_list(prompts) else [prompts])
        check_choice_count(len(prompts), "prompt")
        if completion.suffix:
            raise bad_request("suffix", "this route cannot fill in the middle of a text.")
        if completion.echo and (completion.n - 1) * sum(map(len, prompts)) > _MAX_ECHO_LENGTH:
            raise bad_request("echo", f"a reply may repeat at most {_MAX_ECHO_LENGTH} characters of its prompts.")
        shared = base_request(body, completion, _CONSUMED, takes_n=True)
        shared.max_tokens = completion.max_tokens
        shared.stop = stop_list(completion.stop)

        by_prompt = [replace(shared, prompt=prompt, options=dict(shared.options)) for prompt in prompts]
        requests = one_request_per_choice(by_prompt, completion.n)
        echoes = [(request.prompt or "") if completion.echo else "" for request in requests]
        return Translation(requests[0], CompletionWriter(body, echoes), requests[1:])

    def passthrough_body(self, body: Json, passage: Passage) -> Json:
        context = passage.context
        if body.get("prompt") is None:
            raise bad_request("prompt", "is required.")
        if context and is_list(body["prompt"]):
            prompts = [with_context({"prompt": prompt}, "prompt", context)["prompt"] for prompt in body["prompt"]]
            return native_body(body | {"prompt": prompts}, passage)
        return native_body(with_context(body, "prompt", context), passage)
