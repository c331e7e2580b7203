"""The names that clients give to their own conversations."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..core.jsonio import Json, object_in, text_in

_SESSION_HEADERS = (
    "x-claude-code-session-id",
    "session-id",
    "session_id",
    "x-session-id",
    "x-session-affinity",
    "x-opencode-session",
    "x-conversation-id",
    "conversation_id",
)
_SESSION_IN_USER_ID = re.compile(r'session(?:_|_id": ?")([0-9a-f-]{36})')  # Claude Code's, before it had a header
_MAX_NAME_LENGTH = 500


class Session(NamedTuple):
    name: str
    agent: str  # empty for the main one


def find_session(headers: Mapping[str, str], body: Json) -> Session | None:
    name = ""
    for header in _SESSION_HEADERS:
        if header in headers:
            name = headers[header]
            break
    if not name and "client_metadata" in body:
        name = text_in(object_in(body["client_metadata"]).get("session_id"))
    if not name and "prompt_cache_key" in body:
        name = text_in(body["prompt_cache_key"])
    if not name and "metadata" in body:
        user_id = text_in(object_in(body["metadata"]).get("user_id"))
        found = _SESSION_IN_USER_ID.search(user_id, 0, _MAX_NAME_LENGTH)
        name = found[1] if found else ""
    if not name:
        return None
    codex = object_in(body.get("client_metadata"))
    agent = headers.get("x-claude-code-agent-id", "")
    subagent_kind = headers.get("x-openai-subagent") or text_in(codex.get("x-openai-subagent"))
    if subagent_kind:
        thread = headers.get("thread-id") or text_in(codex.get("thread_id"))
        agent = thread or subagent_kind
    return Session(name[:_MAX_NAME_LENGTH], agent[:_MAX_NAME_LENGTH])


def conversation_id(source: Session | bytes) -> str:
    if isinstance(source, Session):
        source = "\n".join(source).encode(errors="replace")
    return hashlib.blake2b(source, digest_size=4).hexdigest()
