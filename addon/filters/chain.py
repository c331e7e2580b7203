"""Chooses the filters for a call, and runs them: in order on the request, and in reverse on the reply."""

import logging
import pickle
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

from ...providers.core.changes import Changes
from ...providers.core.errors import ApiError
from ...providers.core.events import Event, Finish
from ...providers.core.filter import Filter
from ...providers.core.jsonio import is_list
from ...providers.core.request import Request, Thinking
from ...providers.core.steps import Steps
from ..incoming import Incoming
from ..rules.matching import match_head, match_model, match_provider
from ..rules.rules import Rule
from .loading import LoadedFilter
from .threads import run_aside

logger = logging.getLogger("dragoman")

_EVENT_TYPES = get_args(Event.__value__)


class Candidates(NamedTuple):
    """The filters whose conditions on the request's head hold, before the rules or after them."""

    filters: list[LoadedFilter]

    def matching(self, models: Sequence[object], providers: list[str]) -> list[LoadedFilter]:
        """With the names that the call's model and its host go by. A model without one may be any."""

        def matches(rule: Rule) -> bool:
            if rule.providers is not None and all(match_provider(rule, name) is None for name in providers):
                return False
            return not models or match_model(rule, models) is not None

        return [each for each in self.filters if matches(each.conditions)]


def candidates(filters: list[LoadedFilter], forms: list[Incoming], caller: str | None) -> Candidates:
    def matches(each: LoadedFilter) -> bool:
        return any(match_head(each.conditions, incoming, caller) is not None for incoming in forms)

    return Candidates(list(filter(matches, filters)))


def _failure(loaded: LoadedFilter, cause: str) -> ApiError:
    return ApiError(500, f"The filter {loaded.name} {cause}, so the request was stopped.", code="filter_failed")


def _ends(events: list[Any]) -> list[bool]:
    """For each `Finish`, whether it is the last event."""
    return [event is events[-1] for event in events if type(event) is Finish]


def _signed_thinking(request: Request) -> list[Thinking]:
    return [block for message in request.messages for block in message.thinking if block.state]


def _update_copies(given: Request, filtered: Request) -> None:
    """Signed thinking has a copy of its text in its state, and that copy is what the provider is sent."""
    texts = {block.text for block in _signed_thinking(given) if block.text}
    for block in _signed_thinking(filtered):
        state = block.state.data if block.state else {}
        state |= {name: block.text for name, value in state.items() if isinstance(value, str) and value in texts}


class FilterChain:
    """For one attempt."""

    def __init__(self, filters: list[LoadedFilter], changes: Changes, may_block: bool) -> None:
        self._filters = filters
        self._changes = changes
        self._may_block = may_block
        self._instances: dict[int, Filter] = {}  # by place
        self.sees_events = any(loaded.sees_events for loaded in filters)

    def _run(self, loaded: LoadedFilter, function: Callable[[Any], Any], argument: Any) -> Steps[Any]:
        timeout = loaded.settings.timeout
        future = yield from run_aside(function, argument, timeout, self._may_block)
        if future is None:
            raise _failure(loaded, f"took longer than its timeout ({timeout:g} seconds)")
        error = RuntimeError("cancelled") if future.cancelled() else future.exception()
        if isinstance(error, ApiError):
            raise error
        if error:  # its message may quote the prompt, so only its place is logged
            place = "".join(traceback.format_tb(error.__traceback__, -1))
            logger.error("The filter %s raised %s:\n%s", loaded.name, type(error).__name__, place.rstrip())
            raise _failure(loaded, f"failed with {type(error).__name__}")
        return future.result()

    def _prepare(self, request: Request) -> Request:
        """Filters change a copy, since a fallback must begin with the caller's own request."""
        for place, loaded in enumerate(self._filters):
            if place not in self._instances:
                self._instances[place] = loaded.kind(**loaded.settings.options)
        return pickle.loads(pickle.dumps(request))  # four times as fast as deepcopy

    def request(self, request: Request) -> Steps[Request | str]:
        filtered: Request = yield from self._run(self._filters[0], self._prepare, request)
        for place, loaded in enumerate(self._filters):
            answer = yield from self._run(loaded, self._instances[place].on_request, filtered)
            if isinstance(answer, str):
                self._changes.inform("model", f"not called: the filter {loaded.name} answered")
                return answer
            if answer is not None:
                raise _failure(loaded, "returned neither a text nor None from on_request")
        if filtered != request:
            _update_copies(request, filtered)
            self._changes.inform("messages", "changed by a filter")
        return filtered

    def events(self, events: list[Event]) -> Steps[list[Event]]:
        for place, loaded in reversed(list(enumerate(self._filters))):
            if not (events and loaded.sees_events):
                continue
            ends = _ends(events)
            result = yield from self._run(loaded, self._instances[place].on_events, events)
            if not (is_list(result) and all(isinstance(event, _EVENT_TYPES) for event in result)):
                raise _failure(loaded, "returned no list of events from on_events")
            if _ends(result) != ends:
                raise _failure(loaded, "added, moved or dropped a Finish")
            events = [event for event in result if getattr(event, "text", None) != ""]
        return events
