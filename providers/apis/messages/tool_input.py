"""The JSON input of a tool call, on its way to the caller."""

import re

from ...core.errors import bad_gateway
from ...core.jsonio import load_object, replace_half_pairs

# Models and hosts write these, but the SDKs' parsers refuse them: a surrogate may lack its other half.
_ODD_VALUE = re.compile(r"\\u[dD]|NaN|-?Infinity")
_START_OF_ODD_VALUE = re.compile(r"(?:\\u?|Na?|-|-?I[finty]{0,6})\Z")
_MAX_START_LENGTH = len("-Infinit")
_STRING_OR_CONSTANT = re.compile(r'(?P<string>"(?:[^"\\]++|\\.?)*+"?)|NaN|-?Infinity')


def _without_odd_values(text: str) -> str:
    text = replace_half_pairs(text.encode()).decode()
    return _STRING_OR_CONSTANT.sub(lambda found: found["string"] or "null", text)


class ToolInput:
    """Passes each piece on as it comes. What follows an odd value waits for the end, where that value is replaced."""

    def __init__(self) -> None:
        self._sent: list[str] = []
        self._held: list[str] = []
        self._holds_the_rest = False

    def feed(self, piece: str) -> str:
        """Returns what can be sent now."""
        self._held.append(piece)
        if self._holds_the_rest:
            return ""
        text = "".join(self._held)
        found = _ODD_VALUE.search(text)
        if found:
            self._holds_the_rest = True
        else:
            found = _START_OF_ODD_VALUE.search(text, max(len(text) - _MAX_START_LENGTH, 0))
        cut = found.start() if found else len(text)
        self._held = [text[cut:]]
        self._sent.append(text[:cut])
        return self._sent[-1]

    def finish(self) -> str:
        """Returns the rest. Raises if the whole is no JSON object."""
        sent = "".join(self._sent)
        whole = sent + "".join(self._held)
        if self._holds_the_rest:
            whole = _without_odd_values(whole)
        # The SDKs would mend JSON that is cut off, and the caller would run the tool on half of its input.
        if load_object(whole) is None:
            raise bad_gateway("The model wrote a tool call whose input is not a JSON object.", "malformed_tool_use")
        return whole[len(sent) :]
