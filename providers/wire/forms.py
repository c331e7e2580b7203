"""A multipart form as a body like any other: its text fields are strings, and its files are kept as they came."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json, compact, is_list

_MAX_PARTS = 1000
_BOUNDARY = b"dragoman-5f1c0b7e9a42d863"  # fixed, so that a replay knows the same upload again
_NAME_PARAMETER = re.compile(rb"(?i);\s*name[\s*=]")
_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*"')
_NAME_ESCAPES = str.maketrans({'"': "%22", "\\": "%5C", "\r": "%0D", "\n": "%0A"})


@dataclass(slots=True, repr=False)
class Upload:
    """A part that is not plain text."""

    head: bytearray = field(default_factory=bytearray)  # its header lines
    data: bytearray | memoryview = field(default_factory=bytearray)


def is_form(content_type: str) -> bool:
    return content_type[:19].lower() == "multipart/form-data"


def _invalid(cause: str) -> ApiError:
    return ApiError(400, f"The request's body is not a valid multipart form: {cause}.", code="invalid_form")


class _Parts(list[Upload]):
    """The parser's callbacks."""

    is_complete = False

    def begin(self) -> None:
        if len(self) >= _MAX_PARTS:
            raise ApiError(413, f"The request's form has more than {_MAX_PARTS} parts.", code="request_too_large")
        self.append(Upload())

    def header_name(self, data: bytes, start: int, end: int) -> None:
        self[-1].head += data[start:end] + b": "

    def header_value(self, data: bytes, start: int, end: int) -> None:
        self[-1].head += data[start:end]

    def content(self, data: bytes, start: int, end: int) -> None:
        part = self[-1]
        piece = memoryview(data)[start:end]
        if not part.data:
            part.data = piece  # usually the whole file, which is then not copied
        elif isinstance(part.data, memoryview):
            part.data = bytearray(part.data) + piece
        else:
            part.data += piece

    def end(self) -> None:
        self.is_complete = True

    def read(self, data: bytes, boundary: bytes) -> None:
        callbacks: Any = {
            "on_part_begin": self.begin,
            "on_header_field": self.header_name,
            "on_header_value": self.header_value,
            "on_header_end": lambda: self[-1].head.extend(b"\r\n"),
            "on_part_data": self.content,
            "on_end": self.end,
        }
        try:
            MultipartParser(boundary, callbacks).write(data)
        except FormParserError as error:
            raise _invalid(str(error)) from None
        if not self.is_complete:
            raise _invalid("its closing boundary is missing")


def _field(part: Upload) -> tuple[str, str | Upload]:
    lines = [line.partition(b": ") for line in bytes(part.head).splitlines()]
    headers = {name.lower(): value for name, _, value in lines}
    disposition = headers.get(b"content-disposition", b"")
    _, options = parse_options_header(disposition)
    # Servers differ on which of two names counts, and the proxy must see the model that the server sees.
    names = _NAME_PARAMETER.findall(_QUOTED.sub(b"", disposition))
    if len(headers) < len(lines) or len(names) != 1 or b"name" not in options:
        raise _invalid("each part needs exactly one name")
    name = options[b"name"].decode(errors="replace")
    is_plain = headers.get(b"content-type", b"text/plain").lower().startswith(b"text/plain")
    is_encoded = headers.get(b"content-transfer-encoding", b"8bit").lower() not in (b"7bit", b"8bit", b"binary")
    if b"filename" in options or is_encoded or not is_plain:
        return name, part
    try:
        return name, str(part.data, "utf-8")
    except UnicodeDecodeError:
        return name, part


def load_form(data: bytes, content_type: str) -> Json:
    """A field that is repeated becomes a list. `model` is one text, or else the form is refused with a 400."""
    _, options = parse_options_header(content_type.encode(errors="replace"))
    if not options.get(b"boundary"):
        raise _invalid("its content-type names no boundary")
    parts = _Parts()
    parts.read(data, options[b"boundary"])
    fields: dict[str, list[str | Upload]] = {}
    for name, value in map(_field, parts):
        fields.setdefault(name, []).append(value)
    body: Json = {name: values if len(values) > 1 else values[0] for name, values in fields.items()}
    if not isinstance(body.get("model", ""), str):
        raise bad_request("model", "should be given once, as plain text.")
    return body


def _as_part(name: str, value: Any) -> Upload:
    if isinstance(value, Upload):
        return value
    head = f'Content-Disposition: form-data; name="{name.translate(_NAME_ESCAPES)}"\r\n'
    return Upload(bytearray(head, "utf-8"), bytearray(value if isinstance(value, str) else compact(value), "utf-8"))


def _joined(parts: list[Upload], boundary: bytes) -> bytes:
    pieces = [piece for part in parts for piece in (b"--%b\r\n" % boundary, part.head, b"\r\n", part.data, b"\r\n")]
    return b"".join([*pieces, b"--%b--\r\n" % boundary])


def dump_form(body: Json) -> tuple[bytes, str]:
    """The form, and its content type."""
    parts = [
        _as_part(name, value)
        for name, values in body.items()
        for value in (values if is_list(values) else [values])
        if value is not None
    ]
    boundary = _BOUNDARY
    form = _joined(parts, boundary)
    if form.count(boundary) > len(parts) + 1:  # a part holds it too
        boundary = hashlib.sha256(form).hexdigest().encode()
        form = _joined(parts, boundary)
    return form, f"multipart/form-data; boundary={boundary.decode()}"
