"""The small languages of mitm.conf: globs, model patterns, path templates and addresses."""

import fnmatch
import ipaddress
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

type Matcher = Callable[[str], object]

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)(\*?)\}", re.ASCII)


def glob(patterns: Iterable[str]) -> Matcher:
    """Only * and ? are special: brackets occur in models' names."""
    either = "|".join(fnmatch.translate(pattern.replace("[", "[[]")) for pattern in patterns)
    return re.compile(either or "(?!)").match


def is_exact(pattern: str) -> bool:
    return not pattern.startswith("~") and "*" not in pattern and "?" not in pattern


def matches_everything(pattern: str) -> bool:
    return bool(re.fullmatch(r"[*?]*\*|~\s*\^?\(?\.[*+]\)?\$?", pattern)) and pattern.count("?") <= 1


def model_matcher(pattern: str) -> Matcher:
    """A regex must match the whole name, unless it has an anchor of its own."""
    if not pattern.startswith("~"):
        return glob([pattern])
    try:
        compiled = re.compile(source := pattern[1:].strip())
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return compiled.search if source.startswith("^") or source.endswith("$") else compiled.fullmatch


def path_pattern(template: str) -> re.Pattern[str]:
    """`{name}` takes one segment and `{name*}` any number. The limits on them keep matching linear."""
    found = PLACEHOLDER.findall(template)
    if not template.startswith("/") or re.search(r"[{}*?#\s]", PLACEHOLDER.sub("", template)):
        raise ValueError("should be a path like /team/{name}/v1/{rest*}, with no query and no bare *")
    if len({name for name, _ in found}) < len(found):
        raise ValueError("each placeholder needs a name of its own")
    if sum(bool(star) for _, star in found) > 1 or any(part.count("{") > 1 for part in template.split("/")):
        raise ValueError("may hold one placeholder in a segment, and one {name*} in all")
    pieces, at = [""], 0
    for match in PLACEHOLDER.finditer(template):
        pieces += (re.escape(template[at : match.start()]), f"(?P<{match[1]}>{'.*' if match[2] else '[^/]+'})")
        at = match.end()
    return re.compile("".join(pieces) + re.escape(template[at:]), re.DOTALL)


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
    try:
        _, host, port = parse_address(f":{text}" if text.strip().isdigit() else text.strip())
    except ValueError:
        host, port = "", None
    if port is None:
        raise ValueError("should be HOST:PORT with a port up to 65535, like 127.0.0.1:8080")
    return {"": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), port


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    return host in ("127.0.0.1", "localhost") or bool((address := ip_address(host)) and address.is_loopback)
