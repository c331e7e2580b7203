"""A caller's request, as either front hands it over."""

import posixpath
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from ..providers.apis import Match, find_endpoint
from ..providers.core.errors import ApiError
from ..providers.core.jsonio import Json
from ..providers.core.steps import Origin
from ..providers.wire.forms import load_form
from ..providers.wire.request_json import RequestJson, load_request_json
from .compression import TooLarge, decompress, is_encoded
from .config.schema import Config

_ESCAPE = re.compile(r"%([2-7][0-9a-f])", re.IGNORECASE)
_NEEDS_NO_ESCAPE = re.compile(r"[\w.~/:-]", re.ASCII)
_PARAMETERS = re.compile(r";[^/]*")
_IS_IRREGULAR = re.compile(r"[%;]|/[/.]|/$")
_MODEL_IN_PATH = re.compile(r"/models/(.+):\w+$|/model/(.+)/[\w-]+$|/deployments/([^/]+)/")
_NOT_JSON = ("multipart/", "image/", "audio/", "video/", "application/octet-stream")


def _unescaped(found: re.Match[str]) -> str:
    character = chr(int(found[1], 16))
    return character if _NEEDS_NO_ESCAPE.match(character) else found[0]


def normalised(path: str) -> str:
    """As a lenient server reads it: no needless escapes, dot segments, `;` parameters, or extra slashes."""
    if not _IS_IRREGULAR.search(path):
        return path
    plain = _PARAMETERS.sub("", _ESCAPE.sub(_unescaped, path))
    return posixpath.normpath("/" + plain.lstrip("/"))


@dataclass(slots=True)
class Incoming:
    method: str
    origin: Origin  # what the caller asked for
    target: str  # the path and the query
    headers: dict[str, str]  # names in lower case
    direct: bool  # the proxy is the caller's base URL, not its way to another host
    reversed: bool = False  # mitmproxy is a reverse proxy for this host, so it counts as intercepted
    from_loopback: bool = True
    tunnel_keys: tuple[str, ...] = ()  # presented when its tunnel was opened
    is_moved: bool = False  # a rule has given it another host
    trusted: bool = False  # it came from the proxy's own user, not over the network

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> str:
        return self.target.partition("?")[2]

    def endpoint_at_a_host(self) -> Match:
        """What any host might take it for. A host may read the path leniently, and under any prefix."""
        return find_endpoint(normalised(self.path), self.headers, direct=False)

    def endpoint(self) -> Match:
        return find_endpoint(self.path, self.headers, direct=True) if self.direct else self.endpoint_at_a_host()

    def endpoint_for_rules(self) -> Match:
        """The one that is served, or else the one that a later rule or another host may make of it."""
        match = self.endpoint()
        return match if match.endpoint else self.endpoint_at_a_host()

    def models_named(self, body: Json | None) -> list[object]:
        """For a request that no endpoint takes. Its host may go by any of these."""
        in_path = _MODEL_IN_PATH.search(normalised(self.path))
        named: list[object] = [unquote(name) for name in in_path.groups() if name] if in_path else []
        named += [value for name, value in parse_qsl(self.query) if name in ("model", "deployment")]
        return [*named, body["model"]] if body and "model" in body else named

    @property
    def is_upload(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith(_NOT_JSON)

    @property
    def head_size(self) -> int:
        return len(self.target) + len("".join(self.headers)) + len("".join(self.headers.values()))


def too_large(config: Config) -> ApiError:
    message = f"The request is larger than max_request_size ({config.max_request_size} bytes)."
    return ApiError(413, message, code="request_too_large")


def head_too_large(config: Config) -> ApiError:
    return ApiError(431, f"The request's headers are larger than max_header_size ({config.max_header_size} bytes).")


def read_body(
    data: bytes, encoding: str, config: Config, counts_numbers: bool = True, form_type: str = ""
) -> RequestJson:
    """`form_type` is the content type, if the body is to be read as a form."""
    if is_encoded(encoding):
        try:
            data = decompress(data, encoding, config.max_request_size)
        except TooLarge:
            raise too_large(config) from None
        except ValueError as error:
            raise ApiError(400, f"The request's body cannot be decompressed: {error}.") from None
    if form_type:
        return RequestJson(load_form(data, form_type), {})
    return load_request_json(data, config.max_json_depth, config.max_json_values, counts_numbers)


def parse_body(data: bytes, encoding: str, config: Config) -> Json:
    return read_body(data, encoding, config).body
