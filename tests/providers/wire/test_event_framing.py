"""The server-sent events parser has a short way for whole, plain events. It must agree with the way line by line."""

import random

from dragoman.providers.core.errors import ApiError
from dragoman.providers.wire.framing import ServerSentEvents
from support.offline import random_cuts

PLAIN_EVENTS = [b'data: {"a":1}\n\n', b'event: one\ndata: {"b":2}\n\n', b"event: two.2\ndata: [DONE]\n\n"]
LINES = [
    *(b"data: {}", b"data:{}", b"data:  x", b"data: ", b"data", b"data: " + b"x" * 150, b"\xef\xbb\xbfdata: {}"),
    *(b"event: one", b"event:two", b"event: a b ", b"event: ", b"event: \xc3\xa9"),
    *(b": comment", b"id: 7", b"error: {}", b'{"error":', b"1}", b"", b"", b""),
]


def random_stream(chance):
    line_ends = chance.choice([[b"\n"], [b"\n", b"\n", b"\r\n", b"\r"]])
    parts = []
    for _ in range(chance.randint(1, 12)):
        is_plain = chance.random() < 0.4
        parts.append(chance.choice(PLAIN_EVENTS) if is_plain else chance.choice(LINES) + chance.choice(line_ends))
    return b"".join(parts)


def frames(pieces, feed):
    parser = ServerSentEvents(250)
    found = []
    try:
        for piece in pieces:
            for frame in feed(parser, piece):
                found.append(frame)
        found.extend(parser.end())
    except ApiError as error:
        found.append(error.code)
    return found


def test_the_short_way_agrees_with_the_way_line_by_line():
    chance = random.Random(17)
    seen = set()
    for _ in range(3000):
        stream = random_stream(chance)
        for pieces in ([stream], [*filter(None, random_cuts(stream, chance))]):
            expected = frames(pieces, ServerSentEvents._feed_lines)
            assert frames(pieces, ServerSentEvents.feed) == expected, pieces
            seen.update(expected)
    assert {("one", b'{"b":2}'), ("error", b'{"error":1}'), "upstream_too_large"} <= seen
