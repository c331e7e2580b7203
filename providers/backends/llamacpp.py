"""llama.cpp's server: its OpenAI endpoints for messages, and /completion for a rendered prompt."""

import time
from urllib.parse import quote

from ..apis.decoder import Decoder
from ..apis.llamacpp.encode import LLAMA_PROMPT
from ..apis.passage import Native
from ..core.errors import ApiError, bad_request
from ..core.jsonio import Json, is_list, object_in, read_count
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

    def _template_abilities(self, job: Job) -> Steps[Json]:
        try:
            properties = yield from self._properties(job)
        except ApiError as error:
            if error.status >= 500:
                raise
            return {}  # an older server, which doesn't say
        return object_in(properties.get("chat_template_caps"))

    def _handles_tools(self, job: Job) -> Steps[bool]:
        """Without a word, the server drops tools that the template doesn't list, and calls that it doesn't write."""
        if job.assumes("the model's own template lists tools and writes calls"):
            return True
        abilities = yield from self.lookups.get(f"the tools of {job.model}", lambda: self._template_abilities(job))
        lists_tools = abilities.get("supports_tools", True)
        writes_calls = abilities.get("supports_tool_calls", lists_tools)
        if not (lists_tools or writes_calls):
            raise bad_request(
                "tools", "this model's template ignores tools. Give the route a dialect, like `tools: hermes`."
            )
        return lists_tools and writes_calls

    def prepare(self, job: Job, wants: Wants) -> Steps[Capabilities]:
        is_routes_choice = wants.prompt or wants.dialect
        offers_tools = wants.tools and wants.tool_choice != "none"
        if is_routes_choice or (offers_tools and not (yield from self._handles_tools(job))):
            quirks = self._quirks(job, LLAMA_PROMPT.rows)
            return Capabilities(
                LLAMA_PROMPT, quirks, adds_bos=True, enforces_calls=True, needs_auto_dialect=not is_routes_choice
            )
        return (yield from super().prepare(job, wants))

    def native(self, job: Job, endpoint: str, body: Json) -> Steps[Native | None]:
        native = yield from super().native(job, endpoint, body)
        offers_tools = body.get("tools") and body.get("tool_choice") != "none"
        if native and offers_tools and not (yield from self._handles_tools(job)):
            return None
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
