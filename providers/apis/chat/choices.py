"""What chat and text completions share: a reply of one or more choices, then usage and [DONE]."""

import time
from abc import abstractmethod
from dataclasses import replace

from ...core.errors import ApiError, bad_request
from ...core.events import Event, Finish, Usage, new_id
from ...core.jsonio import Json, is_object
from ...core.request import Request
from ..reply_io import DONE, Writer, data_event
from .facts import usage_fields

MAX_CHOICES = 128  # as at OpenAI
TEXT_PLACEHOLDER = "\0"


def check_choice_count(count: int, param: str) -> None:
    if count > MAX_CHOICES:
        raise bad_request(param, f"a translated request may ask for at most {MAX_CHOICES} choices, not {count}.")


def one_request_per_choice(requests: list[Request], n: int) -> list[Request]:
    """`n` of each, in the order of OpenAI's indices."""
    check_choice_count(len(requests) * n, "n")
    if n == 1:
        return requests
    copies: list[Request] = []
    for request in requests:
        for number in range(n):
            options = dict(request.options)
            if number and "seed" in options:  # or every choice would be the same
                options["seed"] ^= number
            copies.append(replace(request, messages=list(request.messages), options=options))
    return copies


class ChoiceWriter(Writer):
    """The choices' events come one choice after another, each ending in `Finish`. The last has the total usage."""

    requires_usage = False

    def __init__(self, body: Json, choice_count: int, id_prefix: str, kind: str) -> None:
        super().__init__()
        options = body.get("stream_options")
        self.wants_usage = not body.get("stream") or (is_object(options) and bool(options.get("include_usage")))
        self._choice_count = choice_count
        self._index = 0  # of the choice being written
        self._envelope: Json = {
            "id": new_id(id_prefix),
            "object": kind,
            "created": int(time.time()),
            "model": body["model"],
        }

    @abstractmethod
    def _whole_choice(self, events: list[Event], finish: Finish) -> Json:
        """A choice's own fields, in a reply that is not streamed."""

    def _choice(self, fields: Json) -> Json:
        return {"index": self._index, "logprobs": None, "finish_reason": None} | fields

    def _chunk(self, choice: Json) -> bytes:
        chunk = self._envelope | {"choices": [self._choice(choice)]}
        if self.wants_usage:
            chunk["usage"] = None
        if "finish_reason" in choice:
            chunk |= self._extra_fields
        return data_event(chunk)

    def _chunk_around_text(self, choice: Json) -> tuple[bytes, bytes]:
        """A chunk's bytes before and after the TEXT_PLACEHOLDER in `choice`. A token then costs one small dump."""
        before, _, after = self._chunk(choice).rpartition(rb'"\u0000"')
        return before, after

    def _end_choice(self, choice: Json, usage: Usage | None) -> bytes:
        chunks = self._chunk(choice)
        self._index += 1
        if self._index < self._choice_count:
            return chunks
        if usage and self.wants_usage:
            chunks += data_event(self._envelope | {"choices": [], "usage": usage_fields(usage)})
        return chunks + DONE

    def whole(self, events: list[Event]) -> Json:
        choices: list[Json] = []
        usage = None
        start = 0
        for at, event in enumerate(events):
            if type(event) is Finish:
                choices.append(self._choice(self._whole_choice(events[start:at], event)))
                self._index += 1
                usage = event.usage
                start = at + 1
        reply = self._envelope | {"choices": choices}
        if usage:
            reply["usage"] = usage_fields(usage)
        return reply | self._extra_fields


def wants_scored_prompt(body: Json) -> bool:
    return body.get("echo") is True and body.get("logprobs") is not None and body["logprobs"] is not False


def cannot_score_prompt() -> ApiError:
    """An evaluation would take the missing scores for zeros, and report chance."""
    needs = "a host that gives them, such as vLLM, and a route with no `template` or `tokenizer`"
    return bad_request("echo", f"with `logprobs`, it asks for scores of the prompt. That takes {needs}.")
