"""Reads the scores that a host sends."""

import math
from typing import Any

from ...core.errors import error_from_payload
from ...core.jsonio import Json, is_list, read_count
from ...core.ranking import Ranked
from ...wire.json_paths import value_at
from .facts import read_tokens

_SCORE_FIELDS = ("relevance_score", "relevanceScore", "score")


def _score(result: Json) -> float:
    [score, *_] = [result[name] for name in _SCORE_FIELDS if name in result]
    if not math.isfinite(score):
        raise ValueError("not a score")
    return score


def read_scores(reply: Any) -> Ranked:
    """SGLang sends a bare list, and Voyage calls it `data`."""
    if is_list(reply):
        reply = {"results": reply}
    if reply.get("error"):
        raise error_from_payload(reply)
    results: list[Json] = reply["results"] if "results" in reply else reply["data"]
    scores = {result["index"]: _score(result) for result in results}
    return Ranked(scores, read_tokens(reply), read_count(value_at(reply, "meta", "billed_units", "search_units")))
