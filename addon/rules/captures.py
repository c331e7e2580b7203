"""Text that a rule's match captured. Wherever it is filled in, it stays text and cannot become syntax."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ...providers.core.errors import ApiError
from ...providers.core.jsonio import is_list, is_object
from ..config.patterns import PLACEHOLDER

_SAFE_IN_PATH = "/%:@!$&'()*+,;="
_SAFE_IN_HEADER = "".join(map(chr, range(0x20, 0x7F)))
_LEAVES_FOLDER = re.compile(r"(?:^|/)\.\.?(?:[/;]|$)|[\\\x00-\x1f\x7f]")
_MAX_DECODINGS = 3  # some servers decode a path more than once


class Capture(NamedTuple):
    text: str
    in_path: str
    in_header: str


type Captures = dict[str, Capture]


def from_path(raw: str) -> Capture:
    """It keeps its slashes and its percent-encoding."""
    encoded = quote(raw, safe=_SAFE_IN_PATH, errors="surrogateescape")
    return Capture(unquote(encoded), encoded, encoded)


def from_text(text: str) -> Capture:
    data = text.encode(errors="surrogateescape")  # a header may hold bytes that are no UTF-8
    return Capture(data.decode(errors="replace"), quote(data, safe=""), quote(data, safe=_SAFE_IN_HEADER))


def _fill(template: str, captures: Captures, form: Callable[[Capture], str]) -> str:
    def replacement(placeholder: re.Match[str]) -> str:
        capture = captures.get(placeholder[1])
        return placeholder[0] if capture is None else form(capture)

    return PLACEHOLDER.sub(replacement, template)


def fill_text(template: str, captures: Captures) -> str:
    return _fill(template, captures, lambda capture: capture.text)


def fill_header(template: str, captures: Captures) -> str:
    return _fill(template, captures, lambda capture: capture.in_header).strip()


def fill_query(template: str, captures: Captures) -> str:
    """For a template that is percent-encoded already."""
    return _fill(template, captures, lambda capture: quote(capture.text, safe=""))


def fill_path(template: str, captures: Captures) -> str:
    path = _fill(template, captures, lambda capture: capture.in_path)
    require_plain_path(path)
    return path


def fill_json(template: Any, captures: Captures) -> Any:
    if is_object(template):
        return {key: fill_json(value, captures) for key, value in template.items()}
    if is_list(template):
        return [fill_json(value, captures) for value in template]
    return fill_text(template, captures) if isinstance(template, str) else template


def require_plain_path(path: str) -> None:
    decoded = path
    for _ in range(_MAX_DECODINGS):
        decoded = unquote(decoded)
    if _LEAVES_FOLDER.search(decoded) or decoded.startswith("//") or decoded != unquote(decoded):
        raise ApiError(400, "A rule would put `..` or a control character from this request into a path.")
