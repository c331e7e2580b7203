"""A model's files, from a folder or from Hugging Face, and its tokenizer. All of it blocks: use it off the loop."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from ..core.errors import ApiError, missing_extra

logger = logging.getLogger("dragoman")

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def _hub() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import huggingface_hub
    except ImportError:
        raise missing_extra("A model from Hugging Face", "tokenizer") from None
    return huggingface_hub


def _http_status(error: Exception) -> int | None:
    response = getattr(error.__cause__ or error, "response", None)
    return getattr(response, "status_code", None)


class ModelFiles:
    """A name that a caller chose is not `trusted`: it can neither point at a folder nor start a download."""

    def __init__(self, name: str, base: Path, trusted: bool = True) -> None:
        self.name = name
        self._trusted = trusted
        self._folder: Path | None = None
        if trusted and (folder := base / Path(name).expanduser()).is_dir():
            self._folder = folder
        elif not HUB_NAME.fullmatch(name):
            raise self._not_found("it is no folder that a route names, and no name on Hugging Face")

    def _not_found(self, cause: str) -> ApiError:
        return ApiError(404, f"The model {self.name!r} cannot be loaded: {cause}.", code="model_not_found")

    def at_hand(self, *files: str) -> Path | None:
        """The first of these files that needs no download."""
        for file in files:
            if self._folder:
                if (self._folder / file).is_file():
                    return self._folder / file
            elif isinstance(cached := _hub().try_to_load_from_cache(self.name, file), str):
                return Path(cached)
        return None

    def _download(self, file: str) -> Path | None:
        is_known_missing = _hub().try_to_load_from_cache(self.name, file) is not None  # the cache remembers a 404
        if is_known_missing:
            return None
        logger.info("Fetching %s of %s from Hugging Face", file, self.name)
        try:
            return Path(_hub().hf_hub_download(self.name, file))  # this draws a progress bar on a terminal
        except Exception as error:
            if _http_status(error) in (401, 403, 404):
                return None
            raise ApiError(502, f"Downloading {file} of {self.name} failed: {error}", upstream=True) from None

    def find(self, file: str) -> Path | None:
        """The file, downloaded if need be. None if the model doesn't have it."""
        path = self.at_hand(file)
        if path or self._folder or not self._trusted:
            return path
        return self._download(file)

    def require(self, *files: str) -> Path:
        """The first of these files that is at hand, or else the first that can be downloaded."""
        if path := self.at_hand(*files):
            return path
        for file in files:
            if path := self.find(file):
                return path
        if not self._trusted:
            raise self._not_found("only a route can start a download")
        raise self._not_found(f"found no {' or '.join(files)}")


class Tokenizer:
    """Overrides the padding and truncation that tokenizer.json may ask for."""

    def __init__(self, path: Path, limit: int | None = None) -> None:
        try:
            import tokenizers
        except ImportError:
            raise missing_extra("A tokenizer", "tokenizer") from None
        library: Any = tokenizers
        try:
            loaded = library.Tokenizer.from_file(str(path))
        except Exception as error:  # it raises nothing narrower
            raise ApiError(500, f"{path.name} is not a tokenizer: {error}") from None
        if hasattr(loaded, "compile"):  # version 1 and later
            loaded.padding = None
            loaded.truncation = library.Truncation(max_length=limit) if limit else None
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            if limit:
                loaded.enable_truncation(limit)
            else:
                loaded.no_truncation()
        self._loaded = loaded

    def ids(self, text: str, special: bool = True) -> list[int]:
        # The batch form, because it lets other threads run.
        [encoding] = self._loaded.encode_batch([text], add_special_tokens=special)
        return list(encoding.ids)

    def text(self, ids: list[int]) -> str:
        """With its special tokens. The library would skip an unknown id without a word."""
        for token in set(ids):
            if not 0 <= token < 2**32 or self._loaded.id_to_token(token) is None:
                raise ValueError(f"{token} is no token of the route's tokenizer")
        return self._loaded.decode(ids, skip_special_tokens=False)
