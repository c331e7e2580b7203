"""Prompts that are given as token ids, as lm-eval sends them."""

from collections.abc import Callable
from typing import Any

from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json, is_list


class TokenIdsGiven(ApiError):
    """A parser raises this. On a route with a tokenizer, the body is parsed again with texts in their place."""

    def __init__(self, body: Json, prompts: list[Any]) -> None:
        super().__init__(400, "prompt: this route takes token ids only if it has a `tokenizer`.", param="prompt")
        self._body = body
        self._prompts = prompts

    def decoded_body(self, decode: Callable[[list[int]], str]) -> Json:
        if not all(is_list(ids) and all(type(each) is int for each in ids) for ids in self._prompts):
            raise bad_request("prompt", "should be a text, token ids, or a list of one of these.")
        try:
            return self._body | {"prompt": [decode(ids) for ids in self._prompts]}
        except (ValueError, OverflowError):
            raise bad_request("prompt", "holds an id that is no token of this route's tokenizer.") from None
