"""Keeps apart the files, vector stores and containers of callers who share one account at a provider."""

import re
from fnmatch import fnmatchcase

from ..core.errors import ApiError
from ..core.steps import Steps
from .attempt import Attempt

_FIELDS = (b'"file_id', b'"container', b'"vector_store_ids"')  # quicker to find than the ids
_FIELD = re.compile(rb'"(?:file_ids?|vector_store_ids|container(?:_id)?)":(?:\{"id":)?("[^"]*+"|\[[^\[\]]*+)')
# OpenAI's, Azure's and Anthropic's. A tool's own argument may have such a field too, with a value like `container_web`.
_ID = re.compile(rb'"((?:file-|assistant-|cfile_|vs_|cntr_)[\w-]{1,200}|(?:file|container)_0\w{16,200})"')
_MAX_IDS = 256


def _ids_in(body: bytes) -> set[str]:
    return {found.decode() for value in _FIELD.findall(body) for found in _ID.findall(value)}


def claim_ids(attempt: Attempt, body: bytes) -> Steps[None]:
    """They are made unseen by the proxy, so each is the first key's that uses it. `body` is compact JSON."""
    if not (attempt.store.caller and any(name in body for name in _FIELDS)):
        return
    shared = attempt.provider.settings.shared_ids
    found = yield from attempt.job.compute(lambda: _ids_in(body))
    names = [name for name in found if not any(fnmatchcase(name, pattern) for pattern in shared)]
    if len(names) > _MAX_IDS:
        raise ApiError(400, f"A request may name at most {_MAX_IDS} files, vector stores and containers.")
    for name in sorted(names):
        if not (yield from attempt.store.claim("resource", name)):
            message = f"No {name!r} is known for this key. To share it, add it to the provider's shared_ids."
            raise ApiError(404, message, code="not_found")
