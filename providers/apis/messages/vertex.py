"""Vertex AI's form of this API. The path names the model, and the body has two fields that are headers at Anthropic."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ...core.jsonio import Json, is_list

BODY_FIELDS = ("anthropic_version", "anthropic_beta")
COUNTING_MODEL = "count-tokens"  # stands in the path of a count, whose body names the model
_PATH = re.compile(r"/publishers/anthropic/models/([^/]+):(?:streamRawPredict|rawPredict)$")


def model_in_path(path: str) -> str | None:
    """None for a path that is not Vertex's."""
    found = _PATH.search(unquote(path)) if "awPredict" in path else None
    return found[1] if found else None


def with_betas(headers: Mapping[str, str], body: Json) -> Mapping[str, str]:
    """Both hosts read betas from the header. What cannot stand in one names no beta."""
    given = body.get("anthropic_beta")
    if not is_list(given):
        return headers
    betas = [beta for beta in given if isinstance(beta, str) and re.fullmatch(r"[\w.-]{1,100}", beta, re.ASCII)]
    joined = ",".join(filter(None, (headers.get("anthropic-beta"), *betas[:100])))
    return {**headers, "anthropic-beta": joined} if joined else headers


def body_for_host(body: Json, path: str) -> Json:
    """`path` is the one at the provider."""
    model = model_in_path(path)
    if model is None:
        return {name: value for name, value in body.items() if name not in BODY_FIELDS}
    left_out = ("anthropic_beta",) if model == COUNTING_MODEL else ("anthropic_beta", "model")
    return {name: value for name, value in body.items() if name not in left_out}
