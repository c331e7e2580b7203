"""How responses lie in the store.

A conversation is cut, from its start, into blocks of whole items. A block's name is a digest of all items up to its
end, so the responses of one conversation share their blocks, however the client sends its history. The entries are:

response   {"response", "last_block", "tail", "new_blocks"}: `tail` has the input's items after the last block.
           For one that a provider keeps, {"provider", "key_digest", "address"}. If it is not sure that the provider
           does, the entry has both sets of fields, and the first is called its copy.
           Those of earlier releases, {"response", "items"}, have the whole conversation in `items`.
block      {"earlier", "items"}: `earlier` names the blocks 1, 2, 4, 8... before it, so that few reads find them all.
shared     Empty. It says that more than one response needs the block of this name, and those before it.
item       The id of the response that has this item, if a provider named it.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from ...core.changes import Changes
from ...core.errors import ApiError
from ...core.jsonio import Json
from ...core.steps import Steps, compute
from ...core.store import ENTRY_OVERHEAD, CallerStore, EntryName, Pin, no_room

_MIN_BLOCK_SIZE = 1024  # bytes; less than this is repeated in the next response, which costs less than an entry
_MAX_RESPONSES_PER_READ = 64


class _Block(NamedTuple):
    name: str
    items: orjson.Fragment  # a list


@dataclass(frozen=True, slots=True)
class PackedInput:
    blocks: list[_Block]
    tail: orjson.Fragment
    size: int


def _json_list(encoded: list[bytes]) -> orjson.Fragment:
    return orjson.Fragment(b"[%b]" % b",".join(encoded))


def pack_input(items: list[Json]) -> PackedInput:
    digest = hashlib.sha256()
    blocks: list[_Block] = []
    tail: list[bytes] = []  # never kept: each of orjson's outputs holds a buffer of several kilobytes
    tail_size = 0
    size = 0
    for item in items:
        encoded = orjson.dumps(item)
        digest.update(encoded)
        tail.append(encoded)
        tail_size += len(encoded)
        if tail_size >= _MIN_BLOCK_SIZE:
            blocks.append(_Block(digest.hexdigest()[:24], _json_list(tail)))
            size += tail_size + ENTRY_OVERHEAD
            tail = []
            tail_size = 0
    return PackedInput(blocks, _json_list(tail), size + tail_size)


def _block_entries(blocks: list[_Block], positions: list[int]) -> dict[EntryName, bytes]:
    entries: dict[EntryName, bytes] = {}
    for position in positions:
        block = blocks[position]
        earlier = [blocks[position - (1 << power)].name for power in range(position.bit_length())]
        entries["block", block.name] = orjson.dumps({"earlier": earlier, "items": block.items})
    return entries


def _item_entries(response_id: str, item_ids: Iterable[str]) -> dict[EntryName, bytes]:
    return {("item", item_id): response_id.encode() for item_id in item_ids}


def _save_response(
    store: CallerStore, response: Json, packed: PackedInput, item_ids: Iterable[str], pin: Pin | None = None
) -> Steps[None]:
    if packed.size > store.store.size:
        raise no_room(packed.size)
    names = [block.name for block in packed.blocks]
    # Renewed, the blocks live as long as the newest response that needs them. Any that were evicted are put back.
    exists = yield from store.renew("block", names)
    missing = [position for position, found in enumerate(exists) if not found]
    last_shared = max((position for position, found in enumerate(exists) if found), default=-1)
    entries = yield from compute(packed.size, lambda: _block_entries(packed.blocks, missing))
    if last_shared >= 0:
        entries["shared", names[last_shared]] = b""
    entry: Json = {
        "response": response,
        "last_block": names[-1] if names else None,
        "tail": packed.tail,
        "new_blocks": names[last_shared + 1 :],
    }
    if pin:
        entry |= pin._asdict()
    entries["response", response["id"]] = orjson.dumps(entry)
    yield from store.put_all(entries | _item_entries(response["id"], item_ids))


def _reporting_failure(saving: Steps[None], changes: Changes) -> Steps[bool]:
    """The answer is worth having even if it cannot be kept."""
    try:
        yield from saving
    except ApiError as error:
        changes.inform("store", f"not stored: {error.message}")
        return False
    return True


def save_response(
    store: CallerStore, response: Json, packed: PackedInput, changes: Changes, item_ids: Iterable[str] = ()
) -> Steps[bool]:
    """Returns whether it was stored. `item_ids` are those of its items that a provider named."""
    return _reporting_failure(_save_response(store, response, packed, item_ids), changes)


def save_pin(store: CallerStore, response_id: str, pin: Pin, item_ids: Iterable[str], changes: Changes) -> Steps[bool]:
    """Note that a provider keeps this response and these items, and that they are this caller's."""

    def save() -> Steps[None]:
        entries = _item_entries(response_id, item_ids)
        entries["response", response_id] = orjson.dumps(pin._asdict())
        yield from store.put_all(entries)

    return _reporting_failure(save(), changes)


def save_copy(
    store: CallerStore, response: Json, packed: PackedInput, item_ids: Iterable[str], pin: Pin
) -> Steps[bool]:
    """Like `save_pin`, but the response and its input are stored too, in case the provider has not kept them."""
    return _reporting_failure(_save_response(store, response, packed, item_ids, pin), Changes())


def save_item_ids(store: CallerStore, response_id: str, item_ids: list[str]) -> Steps[bool]:
    """Note more items of a response that a provider keeps."""

    def save() -> Steps[None]:
        yield from store.renew("response", [response_id])
        if item_ids:
            yield from store.put_all(_item_entries(response_id, item_ids))

    return _reporting_failure(save(), Changes())


def has_content(entry: Json, uses_copies: bool) -> bool:
    """Whether to take the response from this entry, and not leave it to a provider."""
    return "response" in entry and (uses_copies or "provider" not in entry)


def pin_of(entry: Json) -> Pin | None:
    """None if no provider has the response."""
    if "provider" not in entry:
        return None
    return Pin(entry["provider"], entry.get("key_digest", ""), entry.get("address", ""))


def _load(store: CallerStore, kind: str, names: list[str]) -> Steps[dict[str, Json]]:
    """Those of the entries that exist."""
    values = yield from store.get(kind, names)
    found = {name: value for name, value in zip(names, values, strict=True) if value}
    size = sum(map(len, found.values()))
    return (yield from compute(size, lambda: {name: orjson.loads(value) for name, value in found.items()}))


def load_response(store: CallerStore, response_id: str) -> Steps[Json | None]:
    found = yield from _load(store, "response", [response_id])
    return found.get(response_id)


def load_outputs(store: CallerStore, response_ids: list[str], uses_copies: bool) -> Steps[dict[str, Json]]:
    """The output items of these responses, by id. The responses then live as long as if they were new."""
    items: dict[str, Json] = {}
    limit = store.bytes_read + store.store.size
    for start in range(0, len(response_ids), _MAX_RESPONSES_PER_READ):
        entries = yield from _load(store, "response", response_ids[start : start + _MAX_RESPONSES_PER_READ])
        if store.bytes_read > limit:
            raise ApiError(413, "input: it refers to more than store_size.", param="input", code="request_too_large")
        for entry in entries.values():
            if has_content(entry, uses_copies):
                items |= {item["id"]: item for item in entry["response"]["output"] if isinstance(item.get("id"), str)}
    if items:
        yield from store.renew("response", response_ids)
    return items


def find_responses(store: CallerStore, item_ids: list[str]) -> Steps[dict[str, str]]:
    """The response of each of these items that a provider named and this caller has been sent."""
    values = yield from store.get("item", item_ids)
    return {item_id: value.decode() for item_id, value in zip(item_ids, values, strict=True) if value}


def load_input(store: CallerStore, entry: Json) -> Steps[list[Json] | None]:
    """All items that came before the response's output. None if any are gone: it never gives a shorter history."""
    if "items" in entry:
        return entry["items"][: len(entry["items"]) - len(entry["response"]["output"])]
    blocks: dict[str, Json] = {}
    wanted: list[str] = [entry["last_block"]] if entry["last_block"] else []
    while wanted:
        found = yield from _load(store, "block", wanted)
        if len(found) < len(wanted):
            return None
        blocks |= found
        wanted = list({name for block in found.values() for name in block["earlier"] if name not in blocks})
    newest_first: list[list[Json]] = [entry["tail"]]
    name = entry["last_block"]
    while name:
        newest_first.append(blocks[name]["items"])
        name = next(iter(blocks[name]["earlier"]), None)
    return [item for items in reversed(newest_first) for item in items]


def delete_response(store: CallerStore, response_id: str, entry: Json) -> Steps[None]:
    """Its input goes with it, but for what other responses need."""
    blocks: list[str] = entry.get("new_blocks", [])
    marks = yield from store.get("shared", blocks)
    last_shared = max((position for position, mark in enumerate(marks) if mark is not None), default=-1)
    yield from store.delete_all([("response", response_id), *(("block", name) for name in blocks[last_shared + 1 :])])


def delete_copy(store: CallerStore, response_id: str, entry: Json, pin: Pin) -> Steps[None]:
    """Leave only the note that a provider keeps the response."""
    if "response" in entry:
        yield from delete_response(store, response_id, entry)
        yield from save_pin(store, response_id, pin, (), Changes())
