"""llama.cpp's server: its OpenAI endpoints for messages, and /completion for a rendered prompt."""

import time
from urllib.parse import quote

from ..apis.decoder import Decoder
from ..apis.llamacpp.encode import LLAMA_PROMPT
from ..apis.passage import Native
from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json, is_list, read_count
from ..core.request import MediaPart, Request
from ..core.steps import Call, Steps
from ..fitting.capabilities import Capabilities, Wants
from .job import Job
from .openai import OpenAICompatible, OpenAISettings
from .presets import Preset

_TEMPLATE_LIFETIME = 60  # seconds; the server may have been restarted with another model


class LlamaSettings(OpenAISettings):
    redundant_path = "/v1"


class LlamaCpp(OpenAICompatible[LlamaSettings]):
    settings_model = LlamaSettings
    default_url = "http://localhost:8080"
    preset = Preset(None)
    _template_expiry = 0.0

    def _path(self, model: str, endpoint: str) -> str:
        return f"/v1/{endpoint}"

    def media_path(self, job: Job, endpoint: str) -> str:
        if endpoint != "audio/transcriptions":
            raise self.lacks(endpoint)
        return super().media_path(job, endpoint)

    def _properties(self, job: Job) -> Steps[Json]:
        properties = yield from job.fetch(self.call("/props"))
        if properties.get("role") == "router":  # it serves several models
            properties = yield from job.fetch(self.call(f"/props?model={quote(job.model, safe='')}"))
        return properties

    def chat_template(self, job: Job) -> Steps[Json]:
        now = time.monotonic()
        if now > self._template_expiry and not job.offline:
            self._template_expiry = now + _TEMPLATE_LIFETIME
            self.lookups.forget("template")
        properties = yield from self.lookups.get(f"{job.model}'s chat template", lambda: self._properties(job))
        templates = [
            {"name": "default", "template": properties.get("chat_template")},
            {"name": "tool_use", "template": properties.get("chat_template_tool_use")},
        ]
        return {"chat_template": templates} | {key: properties.get(key) for key in ("bos_token", "eos_token")}

    def context_window(self, job: Job) -> Steps[int | None]:
        properties = yield from self._properties(job)
        return read_count(properties["default_generation_settings"]["n_ctx"])  # of one slot

    def _knows_tools(self, job: Job) -> Steps[bool]:
        try:
            properties = yield from self._properties(job)
        except ApiError as error:
            if error.status >= 500:
                raise
            return True  # an older server, which doesn't say
        return properties.get("chat_template_caps", {}).get("supports_tools", True)

    def _require_tools(self, job: Job) -> Steps[None]:
        """The server drops tools without a word when the model's template has no place for them."""
        if job.assumes("the model's own template has a place for tools"):
            return
        if not (yield from self.lookups.get(f"the tools of {job.model}", lambda: self._knows_tools(job))):
            raise bad_request(
                "tools", "this model's template ignores tools. Give the route a dialect, like `tools: hermes`."
            )

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        if wants.prompt or wants.dialect:
            return Capabilities(LLAMA_PROMPT, self._quirks(job, LLAMA_PROMPT.rows), adds_bos=True, enforces_calls=True)
        if wants.tools and wants.tool_choice != "none":
            yield from self._require_tools(job)
        return (yield from super().prepare(job, wants))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        native = yield from super().native(job, endpoint, body)
        if native and body.get("tools") and body.get("tool_choice") != "none":
            yield from self._require_tools(job)
        return native

    def count_tokens(self, job: Job, request: Request) -> Steps[int | None]:
        parts = (part for message in request.messages for part in message.parts)
        if request.images or any(type(part) is MediaPart for part in parts):
            return None  # the server's tokenizer counts only text
        prompt = request.prompt
        if prompt is None:
            call, _ = yield from job.compute(lambda: self.encode(job, request))
            call.path = f"{self.base_path}/apply-template"
            prompt = (yield from job.fetch(call)).get("prompt")
        if not isinstance(prompt, str):
            return None
        reply = yield from job.fetch(
            self.call("/tokenize", {"model": job.model, "content": prompt, "add_special": True})
        )
        tokens = reply.get("tokens")
        return len(tokens) if is_list(tokens) else None

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        if request.prompt is None:
            return super().encode(job, request)
        body, decoder = job.encode(request)
        return self.call("/completion", {"model": job.model} | body), decoder
