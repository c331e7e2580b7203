"""Reads a provider's refusal for something that can be dropped or restated without changing the request's meaning."""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from ..core.errors import ApiError
from ..core.jsonio import Json, compact_bytes, is_list, is_object, load_object
from ..core.overflow import OVERFLOW_CODE, in_providers_words
from ..core.request import TOKEN_LIMIT_FIELDS
from ..wire.json_paths import objects_at
from .model import EFFORTS, EFFORTS_TO_HIGH
from .refusal_wordings import (
    DEPENDS_ON_REQUEST,
    DROPPABLE_KEYWORDS,
    EFFORT_FIELD,
    ESSENTIAL_FIELDS,
    FIELD_MENDS,
    HIGHEST_LIMIT,
    LIMIT_FIELD,
    MESSAGE_MENDS,
    NO_EFFORT,
    NO_ROOM,
    OTHER_LEVELS,
    PLACE_IN_SCHEMA,
    REFUSED_FIELD,
    REFUSED_LEVEL,
    REFUSED_REGEX,
    REFUSED_SCHEMA,
    REFUSED_STATE,
    UNCOMPILED_SCHEMA,
    UNENFORCED,
    UNSUPPORTED_KEYWORDS,
    Loss,
    Mend,
)

_REFUSAL_STATUSES = (400, 403, 404, 422, 500)
_MIN_LIMIT = 256  # a lower number is no model's highest, and too little room for an answer
_MAX_NAME_LENGTH = 64
_NOT_LETTERS_OR_DIGITS = bytes(set(range(256)) - set((string.ascii_lowercase + string.digits).encode()))
_WORD = re.compile(r"[A-Za-z_$][\w$-]*")
# Where, besides the top of a body, a refused field is looked for.
_CONTAINERS = (
    *("messages", "messages.content", "messages.tool_calls", "system", "input", "tools", "tools.function"),
    *("stream_options", "reasoning", "text", "thinking", "output_config", "additionalModelRequestFields"),
    "generationConfig",
)
_LISTS = (
    *("messages", "messages.content", "messages.tool_calls", "system", "input", "input.content"),
    *("contents", "contents.parts", "tools", "tools.function", "tools.functionDeclarations"),
)
_ESSENTIAL_INNER_FIELDS = frozenset(
    {"role", "content", "type", "text", "id", "call_id", "name", "description", "arguments", "input", "output"}
    | {"function", "parameters", "input_schema", "tool_calls", "tool_call_id", "tool_use_id", "function_call", "format"}
    | {"image", "image_url", "source", "file", "input_audio", "document", "tools", "maxOutputTokens"}
)


class Finding(NamedTuple):
    mend: Mend
    words: str  # those of the refusal that led to it


def _inner_fields(sent: Json) -> dict[str, set[str]]:
    """The names of the fields in each container."""
    return {
        container: {name for each in objects_at(sent, container.split(".")) for name in each}
        for container in _CONTAINERS
    }


def _is_in_its_place(name: str, container: str, sent: Json) -> bool:
    """Entries of a list are of many kinds. A field that one kind lacks may be needed in another."""
    if container == "messages":
        roles = {str(message.get("role")) for message in objects_at(sent, [container]) if name in message}
        return roles == {"user" if name == "name" else "assistant"}
    return not is_list(sent.get(container.partition(".")[0]))


def _is_stray_setting(name: str, sent: Json) -> bool:
    """Whether a setting of the whole request stands in a turn or a tool. The refusal may be of that place."""
    entries = (entry for path in _LISTS for entry in objects_at(sent, path.split(".")))
    return name not in ("strict", "cachePoint") and any(name in entry for entry in entries)


def _field_mend(path: str, sent: Json, inner_fields: dict[str, set[str]]) -> Mend | None:
    """`path` is in the provider's own notation, such as `messages.2.user.name` or `"body","seed"`."""
    words = [word for word in _WORD.findall(path) if word != "body"]
    if not words or len(words[-1]) > _MAX_NAME_LENGTH:
        return None
    name = words[-1]
    known = FIELD_MENDS.get(".".join(words[-2:])) or FIELD_MENDS.get(name)
    if known:
        return known._replace(lasts=False) if _is_stray_setting(name, sent) else known
    if len(words) == 1 and name in sent:
        is_essential = name in ESSENTIAL_FIELDS or name.startswith("guided_")
        return None if is_essential else Loss(name, "dropped", {"drop_fields": [name]})
    containers = [container for container, names in inner_fields.items() if name in names]
    if name in _ESSENTIAL_INNER_FIELDS:  # of these, only a speaker's name can go
        containers = ["messages"] if name == "name" and "messages" in containers else []
    containers = [each for each in containers if each in words[:-1] and is_object(sent.get(each))] or containers
    if not containers:
        return None
    paths = [f"{container}.{name}" for container in containers]
    lasts = all(_is_in_its_place(name, container, sent) for container in containers)
    return Loss(containers[0].partition(".")[0], f"dropped {name}", {"drop_fields": paths}, lasts)


def _refused_fields(message: str, error: ApiError, sent: Json) -> Iterator[Finding]:
    named = {found["field"]: found[0] for pattern in REFUSED_FIELD for found in pattern.finditer(message)}
    if error.param and error.code in ("unsupported_parameter", "unknown_parameter", "unsupported_value"):
        named.setdefault(error.param, message)
    inner_fields = _inner_fields(sent) if named else {}
    for names, words in named.items():
        is_one_path = "'" in names or '"' in names
        for path in [names] if is_one_path else names.split(","):
            mend = _field_mend(path, sent, inner_fields)
            if mend:
                yield Finding(mend, words)


def _refused_keywords(message: str, sent: Json, sent_text: bytes) -> Iterator[Finding]:
    if not REFUSED_SCHEMA.search(message):
        return
    is_about_tools = "tool" in message or "function" in message or "response_format" not in sent
    field = "tools" if is_about_tools else "response_format"
    message = PLACE_IN_SCHEMA.sub("", message)  # a property may be called `format` or `title`
    unsupported = UNSUPPORTED_KEYWORDS.search(message)
    words = unsupported[0] if unsupported else ""
    named = set(_WORD.findall(message))
    if REFUSED_REGEX.search(message):
        named.add("pattern")
    for keyword in sorted(named & DROPPABLE_KEYWORDS):
        if keyword.encode() not in sent_text:
            continue
        # One pattern or format that the host can't compile says nothing about other callers' ones.
        takes_many_values = keyword in ("pattern", "format")
        quote = "['\"`]" if takes_many_values else "(?!\\w)"
        lasts = re.search(re.escape(keyword) + quote, words) is not None
        yield Finding(Mend(field, f"took {keyword} out of a schema", {"drop_keywords": [keyword]}, lasts), words)


def _refused_effort(message: str, error: ApiError) -> Finding | None:
    """Other callers' levels are not refused, so this is never remembered."""
    if not (EFFORT_FIELD.search(f"{error.param} {message}") and REFUSED_LEVEL.search(message)):
        return None
    listed = OTHER_LEVELS.search(message)
    if listed:
        words = _WORD.findall(listed["levels"].lower())
        levels = [level for level in EFFORTS if level in words]
    else:
        words = _WORD.findall(message.lower())
        levels = [level for level in EFFORTS_TO_HIGH if level not in words]
    if set(levels) <= {"none"}:
        return Finding(NO_EFFORT._replace(lasts=False), message)
    return Finding(Mend("reasoning_effort", "sent as the nearest", {"efforts": levels}, lasts=False), message)


def _limit_field(callers_body: Json) -> str | None:
    return next((name for name in TOKEN_LIMIT_FIELDS if callers_body.get(name) is not None), None)


def _refused_limit(message: str, callers_body: Json) -> Iterator[Finding]:
    found = HIGHEST_LIMIT.search(message) if LIMIT_FIELD.search(message) else None
    if found is None:
        return
    highest = int(found["limit"].replace(",", "")) - (1 if found["exclusive"] else 0)
    if highest >= _MIN_LIMIT:
        field = _limit_field(callers_body) or "max_tokens"
        lasts = not re.search(r"input (length|tokens)|prompt|remaining", message)
        yield Finding(
            Mend(field, f"lowered to {highest}", {"max_output_tokens": highest}, lasts, is_ours=True), found[0]
        )


def _lack_of_room(message: str, callers_body: Json) -> list[Mend]:
    """The prompt fits the context, but not beside the token limit.

    A caller's own limit is lowered only if no prompt would fit beside it. Otherwise the caller should compact.
    """
    found = next(filter(None, (pattern.search(message) for pattern in NO_ROOM)), None)
    if found is None:
        return []
    field = _limit_field(callers_body)
    if field and not (type(callers_body[field]) is int and callers_body[field] >= int(found["context"])):
        return []
    room = int(found["context"]) - int(found["prompt"])
    mend = Mend(field or "max_tokens", f"lowered to {room}", {"max_output_tokens": room}, lasts=False, is_ours=True)
    return [mend] if room >= 4 * _MIN_LIMIT else []


def _letters(text: bytes) -> bytes:
    return text.lower().translate(None, _NOT_LETTERS_OR_DIGITS)


def _is_part_of(words: str, wordings: list[str]) -> bool:
    return any(words in wording for wording in wordings)


def _findings(message: str, error: ApiError, sent: Json, sent_text: bytes, callers_body: Json) -> list[Finding]:
    findings: list[Finding] = []
    for pattern, mend in MESSAGE_MENDS:
        found = pattern.search(message)
        if found:
            findings.append(Finding(mend, found[0]))
    other_api = [finding for finding in findings if "api" in finding.mend.quirks]
    if other_api or error.status == 404:
        return other_api
    if error.status == 403:  # Bedrock's answer to a cache point
        return [finding for finding in findings if "caching" in finding.mend.quirks]
    if error.status == 500:  # llama.cpp's answer when a chat template raises an error
        return [finding for finding in findings if finding.mend.field == "messages"]
    findings += _refused_limit(message, callers_body)
    effort = _refused_effort(message, error)
    if effort:
        return [*findings, effort]
    # "adaptive thinking is not supported" does not refuse the field `thinking`.
    known_words = [finding.words for finding in findings]
    named = [each for each in _refused_fields(message, error, sent) if not _is_part_of(each.words, known_words)]
    if not any("structured_output" in finding.mend.quirks for finding in findings):
        named += _refused_keywords(message, sent, sent_text)
    if DEPENDS_ON_REQUEST.search(message):
        named = [Finding(mend._replace(lasts=False), words) for mend, words in named]
    findings += named
    if not findings and UNCOMPILED_SCHEMA.search(message):
        field = "response_format" if "format" in message.partition(":")[0] else "tools"
        findings.append(Finding(UNENFORCED._replace(field=field), message))
    return findings


def refuses_thinking(error: ApiError, is_translated: bool) -> bool:
    """Whether the request might do without its earlier reasoning."""
    words = f"{error.code} {error.message}"
    if error.status not in (400, 404, 422):
        return False
    return bool(REFUSED_STATE.search(words)) or (is_translated and error.status == 400 and "thinking" in words.lower())


def mends_for(error: ApiError, sent_text: bytes, callers_body: Json) -> list[Mend]:
    """`sent_text` is the refused body."""
    sent = load_object(sent_text) if error.status in _REFUSAL_STATUSES else None
    if sent is None:
        return []
    message = in_providers_words(error.message)
    if error.code == OVERFLOW_CODE:
        return _lack_of_room(message, callers_body)
    findings = _findings(message, error, sent, sent_text, callers_body)
    if not findings:
        return []
    # Refusals quote the request, so words that the caller wrote must teach nothing that lasts.
    callers_letters = _letters(compact_bytes(callers_body))
    has_own_marks = b"cachecontrol" in callers_letters or b"promptcachebreakpoint" in callers_letters
    mends: list[Mend] = []
    for mend, words in findings:
        is_quoted = _letters(words.encode()) in callers_letters
        is_callers_mark = has_own_marks and mend.quirks.get("caching") == "none" and error.status != 403
        mends.append(mend._replace(lasts=False) if is_quoted or is_callers_mark else mend)
    return mends
