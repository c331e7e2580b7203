"""Finds where a JSON object or array ends, in text that arrives in pieces."""

import re

_TOKEN = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class JsonScanner:
    """It counts brackets outside strings, and checks nothing else."""

    def __init__(self) -> None:
        self._depth = 0
        self._in_string = False
        self._in_escape = False  # the last piece ended with a backslash

    def find_end(self, piece: str) -> int | None:
        """The position in this piece just after the closing bracket. None if the value goes on."""
        if not piece:
            return None
        start = 1 if self._in_escape else 0
        self._in_escape = False
        for found in _TOKEN.finditer(piece, start):
            token = found[0]
            if token == "\\":
                self._in_escape = True
            elif token == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                continue
            elif token in ("{", "["):
                self._depth += 1
            elif token in ("}", "]"):
                self._depth -= 1
                if self._depth == 0:
                    return found.end()
        return None
