"""Turns OpenAI's token ids back into text. LangChain sends those as the input of embeddings."""

import logging
import time
from typing import Any

from ..core.errors import ApiError, bad_request

logger = logging.getLogger("dragoman")

_DEFAULT_ENCODING = "cl100k_base"  # that of OpenAI's embedding models, and LangChain's for any other
_RETRY_AFTER = 60  # seconds before a failed download is tried again
_failed_at: dict[str, float] = {}  # by encoding


class TextRequired(ApiError):
    """The provider takes no token ids."""

    def __init__(self) -> None:
        message = (
            "input: this provider takes text, not OpenAI's token ids, and tiktoken's vocabulary cannot be loaded to "
            "decode them. Put it in TIKTOKEN_CACHE_DIR, or in LangChain set check_embedding_ctx_length=False."
        )
        super().__init__(400, message, param="input")


def _encoding_for(model: str) -> Any:
    import tiktoken

    try:
        name = tiktoken.encoding_name_for_model(model)
    except KeyError:
        name = _DEFAULT_ENCODING
    if name in _failed_at and time.monotonic() - _failed_at[name] < _RETRY_AFTER:
        raise TextRequired
    try:
        return tiktoken.get_encoding(name)  # downloads the vocabulary, unless it is cached
    except (OSError, ValueError) as error:
        logger.warning("tiktoken's vocabulary %s cannot be loaded: %s", name, error)
        _failed_at[name] = time.monotonic()
        raise TextRequired from None


def decode_token_arrays(model: str, arrays: list[Any]) -> list[str]:
    """`model` is the caller's name for it, by which the caller chose its encoding. It blocks."""
    encoding = _encoding_for(model)
    texts: list[str] = []
    for index, ids in enumerate(arrays):
        try:
            texts.append(encoding.decode(ids))
        except (KeyError, OverflowError):
            raise bad_request("input", f"entry {index} holds an id that is no token of {encoding.name}.") from None
    return texts
