"""Masks keys and signatures, and makes foreign text safe for a terminal."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from urllib.parse import quote

MASK = "[masked]"
_SECRET_NAME = re.compile(
    r"key|token(?!s|izer|-count)|secret|passw|auth(?!enticate|ority)|signature|cookie|credential|jwt"
)
_AWS_SIGNATURE = re.compile(r"(?<=Signature=)[0-9a-f]{16,}|(?<=Credential=)\w{8,}")
_QUERY_PARAMETER = re.compile(r"([?&])([^=&]{1,80})=[^&]*")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MIN_DISTINCT_LENGTH = 8  # a shorter key, like "test" or "ollama", is also an ordinary word
_MIN_WORD_LENGTH = 4
_TOKEN_FIELD = re.compile(r'("authorization(?:_token)?"\s*:\s*")(?:[^"\\]|\\.)++')  # as of an MCP server
# What people write where a client demands a key and the server wants none.
_PLACEHOLDER = re.compile(
    r"(?:(?:an?|any|anything|api|blank|change|default|dummy|empty|example|fake|here|ignored|irrelevant|key|llama|lm"
    r"|local|localhost|me|no|none|not|nothing|ollama|optional|placeholder|required|sk|something|studio|test|testing"
    r"|token|un|necessary|needed|used|value|vllm|whatever|xxx|your)[-_ ]?){1,6}",
    re.IGNORECASE,
)
_WORD = re.compile(r"(?!.*[^aeiouy]{5})[A-Z]?[a-z]{1,13}")
# Vendors' keys. Each pattern opens with one rare character, which is searched for many times faster than a choice.
_KEY_SHAPES = (
    re.compile(r"-(?:(?<=(csk|xai)-)|(?<=(sk)-)|(?<=(pplx)-)|(?<=(nvapi)-))[\w-]{20,}", re.ASCII),
    re.compile(r"_(?:(?<=(hf)_)|(?<=(gsk|gh[opsu])_)|(?<=(github_pat)_))\w{30,}", re.ASCII),
    re.compile(r"A(?:Iza[\w-]{35}|[KS]IA[A-Z0-9]{16}|BSK[\w+/]{100,}=*)(?![\w+/-])", re.ASCII),
)
# Each of those keys has one of these near its start.
_KEY_MARKS = frozenset(
    {"sk-", "xai-", "plx-", "vapi-", "AIz", "AKIA", "ASIA", "ABSK"}
    | {"hf_", "gsk_", "_pat_", "ghp_", "gho_", "ghs_", "ghu_"}
)
_MARK_LENGTH = 5
_STARTS_A_WORD = re.compile(
    r"(?<![\w+/-])"
    r"|(?<=\\[nrt])|(?<=\\u[\da-fA-F]{4})|(?<=%[\dA-F]{2})"  # after an escape in JSON or in a URL
    r"|(?<=\[m)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=\[K)"  # after a terminal's colour
    r"|(?<=:-)|(?<=\n[+-])|(?<=\\n[+-])",  # as a shell's default, and as a line of a diff
    re.ASCII,
)
# The proxy's own state has thinking and summaries in base64. For Gemini and Bedrock, that is in base64 again.
_PACKED_STATES = (re.compile(r"(dgm1_)([\w-]+=*)", re.ASCII), re.compile(r"(ZGdtMV[A-Za-z\d]+=*)"))
_MAY_BE_ESCAPED = re.compile(r"[^\w.-]", re.ASCII)
_JSON_ESCAPES = (
    str.maketrans({"/": "\\/"}),  # PHP's
    str.maketrans({each: f"\\u{ord(each):04x}" for each in "<>&"}),  # Go's
    str.maketrans({each: f"\\u{ord(each):04x}" for each in "<>&='"}),  # Google's
    str.maketrans({each: f"\\u{ord(each):04X}" for each in "<>&+'"}),  # .NET's
)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12}")
# After a slash there may be a page's title, as in /sk-hynix-semiconductors-2026, or more of a file in base64.
_KEY_IN_A_PATH = re.compile(r"(?<=/)(?:AIza|A[KS]IA|[a-z]+[-_][\w-]{0,200}?[A-Za-z0-9]{20})", re.ASCII)

type Span = tuple[int, int]


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name.lower()) is not None


def printable(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _looks_random(text: str) -> bool:
    """Unlike a name with hyphens, or an example such as sk-xxxx."""
    has_variety = not text.islower() or any(map(str.isdigit, text))
    return has_variety and len(set(text)) > _MIN_DISTINCT_LENGTH and _LONG_RUN.search(text) is not None


def _vendors_keys(text: str) -> Iterator[Span]:
    for shape in _KEY_SHAPES:
        for found in shape.finditer(text):
            start = found.start(found.lastindex or 0)
            stands_apart = _STARTS_A_WORD.match(text, start) or _KEY_IN_A_PATH.match(text, start)
            if stands_apart and _looks_random(found[0]):
                yield start, found.end()


@lru_cache(maxsize=256)
def _cut_marks(marks: frozenset[str]) -> re.Pattern[str]:
    """Finds a JSON value that begins inside one of these."""
    ends = sorted({re.escape(mark[start:]) for mark in marks for start in range(1, len(mark))})
    return re.compile(rf'"(?<=[:\[ ]")(?<!, ")(?:{"|".join(ends)})')


def _spellings_of(secret: str) -> set[str]:
    """As it is, as a URL has it, and as JSON may, also inside other JSON."""
    if not _MAY_BE_ESCAPED.search(secret):
        return {secret}
    in_json = {secret.translate(escapes) for escapes in _JSON_ESCAPES}
    nested = {spelling.replace("\\", "\\\\") for spelling in in_json}
    return {secret, quote(secret, "", errors="replace"), *in_json, *nested}


def _joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap as one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            start, earlier_end = joined.pop()
            end = max(end, earlier_end)
        joined.append((start, end))
    return joined


def masked_pieces(pieces: list[str], spans: list[Span]) -> list[str]:
    """`spans` are places in the pieces put together. A mask stands in the piece where its secret begins."""
    masked: list[str] = []
    ahead = spans[::-1]
    offset = 0
    for piece in pieces:
        kept: list[str] = []
        at = 0
        while ahead and ahead[-1][0] < offset + len(piece):
            start, end = ahead[-1]
            if start >= offset:
                kept += piece[at : start - offset], MASK
            at = end - offset
            if at > len(piece):
                break
            ahead.pop()
        masked.append("".join([*kept, piece[at:]]))
        offset += len(piece)
    return masked


class Masker:
    """`words` may be real keys, but are left alone in prompts and answers."""

    def __init__(self, secrets: Iterable[str], words: Iterable[str] = ()) -> None:
        self._secrets = frozenset(filter(None, secrets))
        self._words = frozenset(words)

    def knowing(self, more: Iterable[str]) -> "Masker":
        """A masker for these secrets too. A proxy without keys takes any word for one, so a word is no secret."""
        new = set(more) - self._secrets
        return Masker(self._secrets | new, self._words.union(filter(_WORD.fullmatch, new))) if new else self

    @cached_property
    def _real_secrets(self) -> list[str]:
        return [secret for secret in self._secrets if not _PLACEHOLDER.fullmatch(secret)]

    def _is_distinct(self, secret: str) -> bool:
        return len(secret) >= _MIN_DISTINCT_LENGTH and secret not in self._words

    @cached_property
    def _spellings(self) -> list[str]:
        """The longest come first."""
        distinct = filter(self._is_distinct, self._real_secrets)
        return sorted({spelling for secret in distinct for spelling in _spellings_of(secret)}, key=len, reverse=True)

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        if '"authorization' in text:
            text = _TOKEN_FIELD.sub(rf"\1{MASK}", text)
        return _AWS_SIGNATURE.sub(MASK, text) if "Signature=" in text else text

    @cached_property
    def _marks(self) -> frozenset[str]:
        """Each ends before a character that JSON may escape."""
        return _KEY_MARKS.union(_MAY_BE_ESCAPED.split(spelling[:_MARK_LENGTH])[0] for spelling in self._spellings)

    def may_find_any(self, events: str) -> bool:
        """False only if no key can be in the texts of these JSON events, however it is cut. Most streams end here."""
        return any(map(events.__contains__, self._marks)) or _cut_marks(self._marks).search(events) is not None

    def spans(self, text: str) -> list[Span]:
        """Where the known secrets are, and whatever has the shape of a vendor's key."""
        known = (spelling for spelling in self._spellings if spelling in text)
        found = [each.span() for spelling in known for each in re.finditer(re.escape(spelling), text)]
        return _joined([*found, *_vendors_keys(text)])

    def _packed_state(self, found: re.Match[str]) -> str:
        *prefix, encoded = found.groups()
        try:
            state = base64.urlsafe_b64decode(encoded + "==")
        except ValueError:
            return found[0]
        masked = self.data(state)
        return found[0] if masked == state else "".join(prefix) + base64.urlsafe_b64encode(masked).decode()

    def content(self, text: str) -> str:
        """What a caller or a model wrote, or a quotation of it. It may hold keys that the proxy was never given."""
        text = self.text(text)
        if spans := _joined(_vendors_keys(text)):
            [text] = masked_pieces([text], spans)
        for pattern in _PACKED_STATES:
            text = pattern.sub(self._packed_state, text)
        return text

    def data(self, data: bytes) -> bytes:
        return self.content(data.decode("latin-1")).encode("latin-1")

    def message(self, text: str) -> str:
        """An error's text, where a short key is masked too if it stands alone."""
        for secret in self._real_secrets:
            if len(secret) >= _MIN_WORD_LENGTH and not self._is_distinct(secret) and secret in text:
                text = re.sub(rf"(?<![\w.-]){re.escape(secret)}(?![\w-])", MASK, text)
        return self.text(text)

    def url(self, url: str) -> str:
        def mask_parameter(found: re.Match[str]) -> str:
            separator, name = found.groups()
            return f"{separator}{name}={MASK}" if is_secret_name(name) else found[0]

        return self.text(_QUERY_PARAMETER.sub(mask_parameter, url))

    def header(self, name: str, value: str) -> str:
        # A browser's WebSocket can send its key only as the name of a protocol.
        is_secret = is_secret_name(name) or value in self._secrets or "insecure-api-key" in value
        return MASK if is_secret else self.text(value)

    def headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {name: self.header(name, value) for name, value in headers.items()}
