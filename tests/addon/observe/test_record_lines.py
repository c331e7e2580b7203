import json
import unicodedata

from dragoman.addon.observe.record_file import as_line

DIRECTION_CONTROLS = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


def is_unsafe(character):
    is_control = unicodedata.category(character) in ("Cc", "Zl", "Zp")
    return is_control or unicodedata.bidirectional(character) in DIRECTION_CONTROLS


def test_a_line_escapes_what_a_terminal_acts_on_and_nothing_else():
    text = "".join(map(chr, range(0x3000)))
    line = as_line({"body": text}).decode()
    assert json.loads(line) == {"body": text}
    assert set(text) - set(line[:-1]) == set(filter(is_unsafe, text))
