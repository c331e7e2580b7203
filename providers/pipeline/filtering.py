"""Puts an attempt's filters between its caller and its provider."""

from collections import deque

from ..apis.reply_io import Writer
from ..core.errors import ApiError
from ..core.events import Event, Finish, Text, Usage
from ..core.jsonio import Json
from ..core.request import Request, text_message
from ..core.steps import Steps, immediately
from .attempt import Attempt, Filters
from .choices import Choices
from .reading import EventWriter

UNFILTERABLE = "unfilterable"


def unfilterable(what: str) -> ApiError:
    return ApiError(403, f"A filter of this proxy matches the request, and cannot see {what}.", code=UNFILTERABLE)


def filter_requests(filters: Filters, requests: list[Request]) -> Steps[list[Request] | str]:
    """One for each choice, or a filter's answer."""
    filtered: list[Request] = []
    for place, request in enumerate(requests):
        if place and request == requests[place - 1]:
            filtered.append(filtered[-1].copy())
            filtered[-1].messages = list(filtered[-1].messages)
            continue
        result = yield from filters.request(request)
        if isinstance(result, str):
            return result
        filtered.append(result)
    return filtered


def filter_unanswerable(attempt: Attempt, request: Request) -> Steps[Request]:
    """For an operation whose reply is no text. A filter's answer refuses it."""
    result = (yield from attempt.filters.request(request)) if attempt.filters else request
    if isinstance(result, str):
        raise ApiError(403, result, code="refused_by_filter")
    return result


def filter_texts[T: list[str] | list[list[int]]](
    attempt: Attempt, texts: T, options: Json, hints: Json
) -> Steps[T | list[str]]:
    """Filters see each text to embed or rank as a user's message. `options` and `hints` are changed in place."""
    if attempt.filters is None:
        return texts
    messages = [text_message("user", text) for text in texts if isinstance(text, str)]
    if len(messages) < len(texts):
        raise unfilterable("token ids")
    request = yield from filter_unanswerable(attempt, Request(messages, options=options | hints))
    kept_hints = request.take(*hints)
    hints.clear()
    hints |= kept_hints
    options.clear()
    options |= request.options
    filtered = [message.text for message in request.messages if message.role == "user"]
    if len(filtered) != len(texts):
        raise ApiError(500, "A filter has added or removed a text to embed or rank.", code="filter_failed")
    return filtered


class FilteredChoices(Choices):
    def next(self) -> Steps[list[Event]]:
        events = yield from super().next()
        assert self._filters
        return (yield from self._filters.events(events)) if events else events

    def relay(self, write: EventWriter) -> Steps[None]:
        return immediately(None)  # every event must come through `next`


class AnsweredChoices(Choices):
    """A filter's answer, for each choice."""

    def __init__(self, attempt: Attempt, answer: str, count: int, writer: Writer) -> None:
        super().__init__(attempt, [], None, writer)
        self._answers = deque([answer] * count)

    def next(self) -> Steps[list[Event]]:
        self._outcome.usage = Usage(0, 0)
        self._outcome.ended("stop", has_calls=False)
        events: list[Event] = [Text(self._answers.pop()), Finish("stop", Usage(0, 0))]
        self.finished = not self._answers
        return immediately(events)

    def relay(self, write: EventWriter) -> Steps[None]:
        return immediately(None)
