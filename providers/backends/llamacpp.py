"""llama.cpp's server: its OpenAI endpoints for messages, and /completion for a rendered prompt."""

from ..errors import ApiError, bad_request
from ..formats.decoder import Decoder
from ..formats.llamacpp import CompletionDecoder, encode_completion
from ..job import Job
from ..request import Request
from ..steps import Call, Steps
from .openai import OpenAICompatible, OpenAISettings
from .presets import Preset


class LlamaSettings(OpenAISettings):
    redundant_path = "/v1"


class LlamaCpp(OpenAICompatible[LlamaSettings]):
    settings_model = LlamaSettings
    default_url = "http://localhost:8080"
    preset = Preset(None)
    prefers_prompt = True
    adds_bos = True
    constrains_calls = True

    def path(self, model: str, endpoint: str) -> str:
        return f"/v1/{endpoint}"

    def _knows_tools(self, job: Job) -> Steps[bool]:
        try:
            properties = yield from job.fetch(self.call("/props"))
        except ApiError as error:
            if error.status >= 500:
                raise
            return True  # an older server, which doesn't say
        return properties.get("chat_template_caps", {}).get("supports_tools", True)

    def prepare(self, job: Job, uses_tools: bool) -> Steps[None]:
        # The server drops tools without a word when the model's template has no place for them.
        if not uses_tools or job.assumes("the model's own template has a place for tools"):
            return
        if not (yield from self.look_up("its template", lambda: self._knows_tools(job))):
            raise bad_request(
                "tools", "this model's template ignores tools. Give the route a dialect, like `tools: hermes`."
            )

    def encode(self, job: Job, request: Request) -> tuple[Call, Decoder]:
        if request.prompt is None:
            return super().encode(job, request)
        return self.call("/completion", {"model": job.model} | encode_completion(request)), CompletionDecoder()
