"""The settings that every provider has. A provider's own settings model extends them."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer"})
_TIME_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_ONE_OR_MORE_TEXTS: dict[str, Any] = {"type": ["string", "array", "null"], "items": {"type": "string"}}


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
        raise ValueError(f"{name!r} is not a header name")
    if name.lower() in FRAMING_HEADERS:
        raise ValueError(f"{name} frames the message, so only the proxy may set it")
    return name.lower()


def _header_value(value: str) -> str:
    value = value.strip()
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        raise ValueError("a header value cannot hold a line break or a control character")
    return value


def _key(value: str) -> str:
    value = value.strip()
    if not re.fullmatch(r"[\x21-\x7e]+", value):
        raise ValueError("a key cannot be empty, or hold spaces or anything but ASCII")
    return value


def _seconds(value: Any) -> Any:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)", str(value).strip().lower())
    return float(found[1]) * _TIME_UNITS[found[2]] if found else value


def beside_config(name: str, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return folder / Path(name).expanduser()


def _existing_file(name: str, info: ValidationInfo) -> str:
    path = beside_config(name, info)
    if not os.path.isfile(path):  # Path.is_file raises at a long text in place of a name
        raise ValueError(f"there is no file {path}; a relative path starts at the configuration file's folder")
    return str(path)


type Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema({"type": ["number", "string"]})]
type HeaderName = Annotated[str, AfterValidator(_header_name)]
type HeaderValue = Annotated[str, AfterValidator(_header_value)]
type Key = Annotated[str, AfterValidator(_key)]
type ExistingFile = Annotated[str, AfterValidator(_existing_file)]


class Section(BaseModel):
    """A part of mitm.conf."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False
    )


class Settings(Section):
    redundant_path: ClassVar[str] = "/v1"  # a pattern for what people leave at the end of base_url

    type: str
    """The kind of host. It may be left out if the provider's name is one."""
    # For a list, one provider is made for each address, so a provider's own settings hold just one.
    base_url: Annotated[str | None, WithJsonSchema(_ONE_OR_MORE_TEXTS)] = None
    """The address, as the vendor's SDK takes it, or a list of replicas."""
    api_key: Annotated[list[Key], BeforeValidator(listed)] = Field([], repr=False)
    """A key, or a pool of them."""
    headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    """Sent with every call."""
    forward_headers: Annotated[list[HeaderName], BeforeValidator(listed)] = []
    """The caller's headers that go along."""
    shared_ids: Annotated[list[str], BeforeValidator(listed)] = []
    """Patterns for the ids of files, vector stores and containers that every client key may use."""
    ca_file: ExistingFile | None = None
    """A private CA to verify this provider with, in place of the public ones."""
    http2: bool | None = None
    """Whether to offer HTTP/2 over TLS. By default it is offered when the caller speaks it."""
    connect_timeout: Seconds | None = None
    """How long connecting and the TLS handshake may last. The default is the route's timeout, or 10s for replicas."""
    max_calls: Annotated[int, Field(ge=1)] | None = None
    """The most calls that one process has at each address. Beyond it, a fallback takes a call, or else it waits."""
    max_queue: Annotated[int, Field(ge=0)] = 256
    """The most calls that wait because of max_calls."""
    queue_timeout: Seconds = 60
    """How long each of those waits."""
    batch_size: Annotated[int, Field(ge=1)] | None = None
    """The most texts to embed or rerank in one call. The default is the provider's limit."""
    concurrency: Annotated[int, Field(ge=1, le=64)] = 4
    """The most such calls under way for one request."""

    @field_validator("base_url")
    @classmethod
    def _tidy_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip()
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should be an address that starts with http:// or https://, like http://localhost:8000")
        if parts.username or parts.query or parts.fragment or not re.fullmatch(r"[\x21-\x7e]*", url):
            raise ValueError("takes a host and a path in ASCII, and no more; credentials go in api_key or headers")
        path = re.sub(f"(?:{cls.redundant_path})$", "", parts.path.rstrip("/"))
        return f"{parts.scheme}://{parts.netloc}{path}"

    @field_validator("ca_file")
    @classmethod
    def _holds_a_certificate(cls, path: str | None) -> str | None:
        if path and b"-----BEGIN CERTIFICATE-----" not in Path(path).read_bytes():
            raise ValueError(f"{path} holds no certificate in PEM form")
        return path
