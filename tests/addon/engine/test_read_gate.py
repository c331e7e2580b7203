"""Our pauses of a socket, and those of the `StreamReader` that mitmproxy reads it through."""

import asyncio
import contextlib
import socket
from types import SimpleNamespace

from dragoman.addon.engine.internals import read_gate_of

LIMIT = 100  # the reader pauses at twice as much


@contextlib.asynccontextmanager
async def connection_with_a_full_reader():
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_connection(sock=ours, limit=LIMIT)
        theirs.sendall(b"x" * 10 * LIMIT)
        await reader.readexactly(1)
        assert not writer.transport.is_reading()
        handler = SimpleNamespace(client="client", transports={"client": SimpleNamespace(reader=reader)})
        with contextlib.closing(writer):
            yield handler, reader, writer.transport


def test_a_reader_that_drains_does_not_undo_our_pause():
    async def scene():
        async with connection_with_a_full_reader() as (handler, reader, transport):
            read_gate_of(handler).pause("us")
            await reader.read(10 * LIMIT)
            assert not transport.is_reading()
            read_gate_of(handler).resume("us")
            assert transport.is_reading()

    asyncio.run(scene())


def test_resuming_does_not_undo_the_readers_pause():
    async def scene():
        async with connection_with_a_full_reader() as (handler, reader, transport):
            read_gate_of(handler).pause("us")
            read_gate_of(handler).resume("us")
            assert not transport.is_reading()
            await reader.read(10 * LIMIT)
            assert transport.is_reading()

    asyncio.run(scene())


def test_streams_that_share_a_socket_each_keep_their_pause():
    async def scene():
        async with connection_with_a_full_reader() as (handler, reader, transport):
            await reader.read(10 * LIMIT)
            read_gate_of(handler).pause(1)
            read_gate_of(handler).pause(3)
            read_gate_of(handler).resume(1)
            assert not transport.is_reading()
            read_gate_of(handler).resume(3)
            assert transport.is_reading()

    asyncio.run(scene())
