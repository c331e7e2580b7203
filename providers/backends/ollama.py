"""Ollama, through its own API. Its copy of OpenAI's cuts a long prompt without a word, and cannot be told not to."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson
from cachetools import LRUCache

from ..apis.decoder import Decoder
from ..apis.ollama.encode import OLLAMA_CHAT, OLLAMA_PROMPT
from ..apis.passage import Native
from ..core.errors import ApiError
from ..core.estimates import TOKENS_PER_MEDIA_PART
from ..core.jsonio import Json, is_list, object_in, objects_in, read_count, text_in
from ..core.overflow import OVERFLOW_CODE, in_openais_words
from ..core.request import EmbeddingRequest, Request
from ..core.settings import Settings
from ..core.steps import Call, HangUp, Head, Steps
from ..fitting.capabilities import Capabilities, Wants
from ..quirks.model import NO_QUIRKS
from ..quirks.refusal_wordings import Mend
from ..wire.json_paths import value_at
from .base import Provider
from .batches import Embedded, embed_in_batches, texts_of
from .job import Job

_PORT = 11434
_HOST_VARIABLE = re.compile(r"(?P<scheme>https?://)?(?P<host>\[[^]]*]|[^:/]*)(?::(?P<port>\d{1,5}))?(?P<path>/.*)?")
_LISTENING_ADDRESSES = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}

_SMALL_REQUEST = 4096  # bytes; that many fit in Ollama's default context, whatever they say
_DEFAULT_CONTEXT = 4096  # tokens, as are the next three
_SMALLEST_CONTEXT = 8192
_USUAL_ANSWER = 4096
_LONGEST_ANSWER = 32768  # a higher limit is an app's way to set none, and room for it would fill the memory
_BYTES_PER_TOKEN = 3  # on the safe side, also for code and for Chinese
_IDLE_TIME = 300  # seconds, after which Ollama unloads a model by default
_MAX_MODELS = 256
_BATCH_SIZE = 64
_NO_CUTS = {"truncate": False, "shift": False}
_OTHER_CONTEXT = Mend("num_ctx", "changed", {}, lasts=False, is_ours=True, keeps_meaning=True)


def _address_in(variable: str) -> str | None:
    """As Ollama's own command reads OLLAMA_HOST."""
    found = _HOST_VARIABLE.fullmatch(variable.strip().strip("\"'"))
    if not found or not found[0] or int(found["port"] or 0) > 65535:
        return None
    host = _LISTENING_ADDRESSES.get(found["host"], found["host"])
    scheme = found["scheme"] or ("https://" if found[0] == "ollama.com" else "")
    port = found["port"] or ("" if scheme else _PORT)
    path = re.sub(r"(/v1|/api)?/*$", "", found["path"] or "", count=1)
    return f"{scheme or 'http://'}{host}{f':{port}' if port else ''}{path}"


class _Description(NamedTuple):
    abilities: frozenset[str] | None = None
    highest_context: int | None = None
    own_context: int = 0  # the Modelfile's

    @property
    def takes_media(self) -> bool:
        return self.abilities is None or not self.abilities.isdisjoint(("vision", "audio"))  # both come as `images`


def _description(shown: Json) -> _Description:
    info = object_in(shown.get("model_info"))
    listed = shown.get("capabilities")
    own_context = re.search(r"^num_ctx +(\d{1,9})$", text_in(shown.get("parameters")), re.MULTILINE)
    return _Description(
        abilities=frozenset(map(str, listed)) if is_list(listed) else None,
        highest_context=read_count(info.get(f"{info.get('general.architecture')}.context_length")),
        own_context=int(own_context[1]) if own_context else 0,
    )


def _is_small(job: Job) -> bool:
    return job.size + job.added_size <= _SMALL_REQUEST


def _filling_in(job: Job) -> Native:
    """No translation fills in the middle of a text, so that goes to Ollama's copy of OpenAI's API."""
    if job.size + job.added_size > _DEFAULT_CONTEXT * _BYTES_PER_TOKEN:
        cause = f"Ollama may cut a prompt with a suffix beyond {_DEFAULT_CONTEXT} tokens, except at /api/generate."
        raise ApiError(400, in_openais_words(cause), param="prompt", code=OVERFLOW_CODE)
    return Native("/v1/completions", NO_QUIRKS)


def _images(body: Json) -> list[str]:
    lists = (message.get("images") for message in (body, *objects_in(body.get("messages"))))
    return [text_in(image) for each in lists if is_list(each) for image in each]


def _tokens_needed(body: Json) -> int:
    """For its prompt and its answer. The body is unchecked."""
    images = _images(body)
    text_size = len(orjson.dumps(body)) - sum(map(len, images))
    limit = read_count(value_at(body, "options", "num_predict"))
    answer = limit or _USUAL_ANSWER * (2 if body.get("think") else 1)
    return text_size // _BYTES_PER_TOKEN + TOKENS_PER_MEDIA_PART * len(images) + min(answer, _LONGEST_ANSWER)


@dataclass(slots=True)
class _Model:
    """Ollama loads a model anew for each size of context, so that only doubles, and stays while the model is in use."""

    description: _Description = _Description()  # noqa: RUF009
    context: int = 0
    used_at: float = 0

    def highest(self, job: Job) -> int | None:
        return min(filter(None, (job.context_window, self.description.highest_context)), default=None)

    def context_for(self, job: Job, tokens: int) -> int:
        size = max(self.context, self.description.own_context) or _SMALLEST_CONTEXT
        while size < tokens:
            size = max(2 ** size.bit_length(), _SMALLEST_CONTEXT)
        size = min(size, self.highest(job) or size)
        self.context = max(self.context, size)
        return size


class OllamaSettings(Settings):
    redundant_path = r"/v1(?:/chat/completions)?|/api(?:/chat)?"


class Ollama(Provider[OllamaSettings]):
    settings_model = OllamaSettings
    default_url = f"http://localhost:{_PORT}"

    def __init__(self, settings: OllamaSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        self._models = LRUCache[str, _Model](_MAX_MODELS)

    def address(self) -> str:
        return self.settings.base_url or _address_in(os.environ.get("OLLAMA_HOST", "")) or super().address()

    def takes_prompt(self, model: str) -> bool:
        return True

    def list_models(self, job: Job) -> Steps[list[str]]:
        listing = yield from job.fetch(self.call("/api/tags"))
        return [entry["name"] for entry in listing["models"]]

    def _describe(self, job: Job) -> Steps[_Description]:
        def ask() -> Steps[_Description]:
            return _description((yield from job.fetch(self.call("/api/show", {"model": job.model}))))

        if job.assumes("the model takes images, and a context of any size"):
            return _Description()
        try:
            return (yield from self.lookups.get(f"the description of {job.model}", ask))
        except ApiError:
            if not job.offline:
                raise
        yield HangUp()  # a record may begin after the question was answered
        return _Description()

    def context_window(self, job: Job) -> Steps[int | None]:
        return (yield from self._describe(job)).highest_context

    def _use(self, job: Job, has_media: bool = False) -> Steps[_Model]:
        now = time.monotonic()
        model = self._models.get(job.model)
        if model is None or now - model.used_at > _IDLE_TIME + job.timeout:  # the last call may have lasted long
            self.lookups.forget(job.model)  # it may have been pulled anew
            model = self._models[job.model] = _Model()
        model.used_at = now
        if has_media or not _is_small(job):
            model.description = yield from self._describe(job)
        return model

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        model = yield from self._use(job, wants.media())
        if wants.prompt:
            return Capabilities(OLLAMA_PROMPT, self._quirks(job, OLLAMA_PROMPT.rows), adds_bos=True)
        quirks = self._quirks(job, OLLAMA_CHAT.rows)
        abilities = model.description.abilities
        if abilities is not None and "thinking" not in abilities:
            quirks = quirks.model_copy(update={"thinking": "none"})
        return Capabilities(OLLAMA_CHAT, quirks, wants_thinking_back=quirks.thinking != "none", model_info=abilities)

    def _model(self, job: Job) -> _Model:
        return self._models.get(job.model) or _Model()

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        body, decoder = job.encode(request)
        options = body.setdefault("options", {})
        wanted = read_count(options.get("num_ctx")) or 0
        options["num_ctx"] = self._model(job).context_for(job, max(_tokens_needed(body), wanted))
        path = "/api/chat" if request.prompt is None else "/api/generate"
        return self.call(path, {"model": job.model} | body | _NO_CUTS), decoder

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        if endpoint == "completions" and body.get("suffix"):
            return _filling_in(job)
        if not endpoint.startswith("api/"):
            return None
        native = Native(f"/{endpoint}", NO_QUIRKS, keeps_state=False)
        if "embed" in endpoint:
            return native
        has_images = bool(_images(body))
        if has_images and not (yield from self._describe(job)).takes_media:
            return None  # Ollama would ignore them, and a translation refuses them
        if value_at(body, "options", "num_ctx") is not None:
            return native
        model = yield from self._use(job, has_images)
        if _is_small(job) and not (model.context or has_images):
            return native
        tokens = yield from job.compute(lambda: _tokens_needed(body) + job.added_size // _BYTES_PER_TOKEN)
        return native._replace(defaults=_NO_CUTS | {"options": {"num_ctx": model.context_for(job, tokens)}})

    def remedies(self, job: Job, error: ApiError, refused: Call, callers_body: Json) -> list[list[Mend]]:
        model = self._model(job)
        sent = read_count(value_at(orjson.loads(refused.body), "options", "num_ctx")) or 0
        if error.code == OVERFLOW_CODE and 0 < sent < (model.highest(job) or 0):  # the estimate was too low
            model.context_for(job, sent + 1)
            return [[_OTHER_CONTEXT]]
        if error.status >= 500 and "memory" in error.message:  # one large request must not fail the small ones
            model.context = 0
            return [[_OTHER_CONTEXT]]
        return super().remedies(job, error, refused, callers_body)

    def interpret_error(self, error: ApiError) -> ApiError:
        if error.status == 404 and re.fullmatch(r"model '.*' not found", error.message):
            error.message += ". Fetch it with `ollama pull`."
        elif "does not support tools" in error.message:
            error.message += ". Give the route a dialect, like `tools: hermes`."
        elif error.status >= 500 and "memory" in error.message:
            error.message += ". A lower `context_window` on the route takes less."
        return super().interpret_error(error)

    def embed(self, job: Job, request: EmbeddingRequest) -> Steps[Embedded]:
        texts = texts_of(request)
        may_cut = request.options.pop("truncate", False) not in (False, "NONE")
        fields: Json = {"model": job.model, "truncate": may_cut}
        if request.dimensions:
            fields["dimensions"] = request.dimensions
        model = yield from self._use(job)
        longest = max(len(text.encode()) for text in texts)
        if longest > _SMALL_REQUEST or model.context:
            fields["options"] = {"num_ctx": model.context_for(job, longest // 2)}  # no refusal of these is mended

        def encode(batch: Sequence[str]) -> Call:
            return self.call("/api/embed", fields | {"input": batch})

        def decode(reply: Json, head: Head) -> Embedded:
            return Embedded(reply["embeddings"], reply.get("prompt_eval_count"))

        batch_size = self.settings.batch_size or _BATCH_SIZE
        return (yield from embed_in_batches(job, self.settings, texts, batch_size, encode, decode))
