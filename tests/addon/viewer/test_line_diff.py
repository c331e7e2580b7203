import random

from dragoman.addon.viewer import line_diff as module
from dragoman.addon.viewer.line_diff import line_diff


def changed(before, after):
    lines = [line for line in line_diff(before, after) if line.sign in "+-"]
    return [(sign, text, [text[start:end] for start, end in spans]) for sign, text, spans in lines]


def test_lines_between_two_changes_are_kept_even_if_they_are_all_alike():
    for middle in ("same\n" * 5000, "".join(f"{number}\n" for number in range(5000))):
        assert changed(f"at 12:01 on day 4\n{middle}a", f"at 12:07 on day 5\n{middle}b") == [
            ("-", "at 12:01 on day 4", ["1", "4"]),
            ("+", "at 12:07 on day 5", ["7", "5"]),
            ("-", "a", ["a"]),
            ("+", "b", ["b"]),
        ]


def test_a_change_of_line_endings_is_seen():
    assert changed("a\n", "a") == [("-", "", [])]
    assert changed("a\r\nb", "a\nb") == [("-", "a\r", ["\r"]), ("+", "a", [""])]


def test_the_lines_give_both_texts_back(monkeypatch):
    monkeypatch.setattr(module, "_CONTEXT_LINES", 100)
    chance = random.Random(1)
    for _ in range(300):
        before, after = ("".join(chance.choices("ab \n", k=chance.randrange(40))) for _ in range(2))
        lines = line_diff(before, after)
        if before != after:
            assert "\n".join(line.text for line in lines if line.sign != "+") == before
            assert "\n".join(line.text for line in lines if line.sign != "-") == after


def test_the_work_is_bounded(monkeypatch):
    """Every other line differs, so that difflib would search what is left once for each of them."""
    searched = []
    search = module.SequenceMatcher.find_longest_match

    def counting(matcher, start, end, *more):
        searched.append(end - start)
        return search(matcher, start, end, *more)

    monkeypatch.setattr(module.SequenceMatcher, "find_longest_match", counting)
    before, after = ("".join(f"line {number}\n{word} {number}\n" for number in range(2000)) for word in ("old", "new"))
    assert len(changed(before, after)) == 4000
    assert sum(searched) < 10 * len(before)
