"""The small languages of mitm.conf: globs, model patterns, path templates and addresses."""

import contextlib
import fnmatch
import ipaddress
import logging
import re
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...providers.core.errors import ApiError

logger = logging.getLogger("dragoman")

type Matcher = Callable[[str], re.Match[str] | None]

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)(\*?)\}", re.ASCII)
_MAX_REGEX_SECONDS = 0.05  # of processor time, for one text
_FIRST_TRY = 0.002  # seconds; it saves ordinary matches the reading of the processor's clock
_MATCHES_EVERYTHING = re.compile(r"\??\*+|~\s*\^?\(?\.[*+]\)?\$?")


def glob(patterns: Iterable[str]) -> Matcher:
    """Only * and ? are special: brackets occur in models' names."""
    any_of_them = "|".join(fnmatch.translate(pattern.replace("[", "[[]")) for pattern in patterns)
    return re.compile(any_of_them or "(?!)").match


def matches_address(matches: Matcher, host: str, port: int) -> bool:
    """For patterns of hosts, each with or without a port."""
    host = host.lower().rstrip(".")
    return bool(matches(host) or matches(f"{host}:{port}"))


def is_regex(pattern: str) -> bool:
    return pattern.startswith("~")


def is_exact(pattern: str) -> bool:
    return not is_regex(pattern) and "*" not in pattern and "?" not in pattern


def matches_everything(pattern: str) -> bool:
    return bool(_MATCHES_EVERYTHING.fullmatch(pattern))


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern.removeprefix("~").strip())
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None


def _match_slowly(find: Callable[..., re.Match[str] | None], pattern: str, text: str) -> re.Match[str] | None:
    """The package's time limit runs on while the process is held up, so it gets more until the processor's is used."""
    began = time.thread_time()
    timeout = _MAX_REGEX_SECONDS
    while time.thread_time() - began < _MAX_REGEX_SECONDS:
        with contextlib.suppress(TimeoutError):
            return find(text, timeout=timeout, concurrent=False)
        timeout = min(2 * timeout, 4 * _MAX_REGEX_SECONDS)
    logger.warning("The regular expression %r took too long on a caller's text. Simplify it.", pattern)
    message = "A regular expression in this proxy's configuration takes too long on this request."
    raise ApiError(400, message, code="regex_timeout")


def _regex_matcher(pattern: str) -> Matcher:
    """Callers choose the text, and `re` cannot be stopped once it backtracks. The `regex` package can."""
    import regex  # slow to import

    try:
        compiled: Any = regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    is_anchored = pattern.startswith("^") or pattern.endswith("$")
    find = compiled.search if is_anchored else compiled.fullmatch

    def matches(text: str) -> re.Match[str] | None:
        try:
            return find(text, timeout=_FIRST_TRY, concurrent=False)
        except TimeoutError:
            return _match_slowly(find, pattern, text)

    return matches


def text_matcher(pattern: str) -> Matcher:
    """For a glob or a ~regex. A regex must match the whole text, unless it has an anchor of its own."""
    if not is_regex(pattern):
        return glob([pattern])
    return _regex_matcher(_compile(pattern).pattern)


def group_names(pattern: str) -> list[str]:
    """What a glob or a ~regex captures."""
    return list(_compile(pattern).groupindex) if is_regex(pattern) else []


def placeholder_names(template: str) -> list[str]:
    return [found[1] for found in PLACEHOLDER.finditer(template)]


def path_pattern(template: str) -> re.Pattern[str]:
    """`{name}` takes one segment and `{name*}` any number. The limits on them keep matching linear."""
    names = placeholder_names(template)
    if not template.startswith("/") or re.search(r"[{}*?#\s]", PLACEHOLDER.sub("", template)):
        raise ValueError("should be a ~regex, or a path like /team/{name}/v1/{rest*} with no query and no bare *")
    if len(set(names)) < len(names):
        raise ValueError("each placeholder needs a name of its own")
    if template.count("*") > 1 or any(segment.count("{") > 1 for segment in template.split("/")):
        raise ValueError("may hold one placeholder in a segment, and one {name*} in all")
    regex = ""
    position = 0
    for placeholder in PLACEHOLDER.finditer(template):
        name, star = placeholder.groups()
        regex += re.escape(template[position : placeholder.start()])
        regex += f"(?P<{name}>.*)" if star else f"(?P<{name}>[^/]+)"
        position = placeholder.end()
    return re.compile(regex + re.escape(template[position:]), re.DOTALL)


def path_matcher(pattern: str) -> Matcher:
    return text_matcher(pattern) if is_regex(pattern) else path_pattern(pattern).fullmatch


class Address(NamedTuple):
    scheme: str
    host: str
    port: int | None


def parse_address(text: str) -> Address:
    """`host`, `host:port` or a URL, whose path is left out."""
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        if re.fullmatch(r"[\w*.:%-]*", parts.hostname or "", re.ASCII) and not parts.username:
            return Address(parts.scheme, (parts.hostname or "").rstrip("."), parts.port)
    except ValueError:
        pass
    raise ValueError("should be a host, with a port up to 65535 if it needs one, like example.com:8443")


def parse_listen(text: str) -> tuple[str, int]:
    """A port alone stays on loopback."""
    text = text.strip()
    advice = "should be HOST:PORT or https://HOST:PORT with a port up to 65535, like 127.0.0.1:8080"
    try:
        scheme, host, port = parse_address(f":{text}" if text.isdigit() else text)
    except ValueError:
        raise ValueError(advice) from None
    if port is None or scheme not in ("", "http", "https"):
        raise ValueError(advice)
    if host == "*":
        return "0.0.0.0", port
    return host or "127.0.0.1", port


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    if host in ("127.0.0.1", "localhost"):
        return True
    address = ip_address(host)
    return address is not None and address.is_loopback
