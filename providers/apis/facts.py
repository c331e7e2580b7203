"""The base of what reads an API's usage, endings and errors, from a reply that is not translated."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from ..core.errors import ApiError, error_from_payload
from ..core.events import FinishReason
from ..core.jsonio import Json, text_in
from ..core.outcome import Outcome
from ..wire.payloads import SHAPE_ERRORS

logger = logging.getLogger("dragoman")

_MAX_NAME_LENGTH = 200


def known_reason(reason: str, known: Mapping[str, FinishReason]) -> FinishReason:
    if reason not in known:
        logger.warning("The provider's stop reason %r is unknown, so the answer counts as unfinished.", reason[:80])
    return known.get(reason, "length")


def output_fields(*names: str) -> re.Pattern[bytes]:
    return re.compile(rb'"(?:%b)": ?"((?:[^"\\]++|\\.)*+)' % "|".join(names).encode())


class Facts:
    """Fills an outcome. Give `see` a whole reply, or each event of a stream."""

    telling = re.compile(rb'"error"')  # found in each event that is worth parsing; most are only output
    output = output_fields("text")  # finds what the model wrote, in an event that is not parsed

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.has_calls = False

    def read(self, payload: Json) -> None:
        """Raises `ApiError` for a failure that it reports, and `SHAPE_ERRORS` for nonsense."""

    def see(self, payload: Json) -> None:
        """Never raises."""
        try:
            if payload.get("error") or payload.get("type") == "error":
                raise error_from_payload(payload)
            self.read(payload)
        except ApiError as error:
            self.outcome.relayed_error = error.with_traceback(None)
        except SHAPE_ERRORS:
            pass

    def named(self, response_id: Any, model: Any) -> None:
        outcome = self.outcome
        outcome.response_id = outcome.response_id or text_in(response_id)
        outcome.reported_model = outcome.reported_model or text_in(model)[:_MAX_NAME_LENGTH]
