"""What an app asks an Ollama to fill its menu of models."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping

from ...core.errors import bad_request
from ...core.jsonio import Json, object_in, text_in, without_none
from ...core.steps import Steps, immediately
from ..base import ModelInfo, PathParts, ResourceEndpoint, ResourceRequest
from .endpoints import OllamaEndpoint

_VERSION = "0.24.0"  # apps turn features on by it
_MODIFIED_AT = "1970-01-01T00:00:00Z"
_FAMILY = "dragoman"
_DETAILS: Json = {
    "parent_model": "",
    "format": "",
    "family": _FAMILY,
    "families": [_FAMILY],
    "parameter_size": "",
    "quantization_level": "",
}


def _entry(model: ModelInfo) -> Json:
    digest = hashlib.sha256(model.name.encode()).hexdigest()
    named = {"name": model.name, "model": model.name}
    return named | {"modified_at": _MODIFIED_AT, "size": 0, "digest": digest, "details": _DETAILS}


class _Page(OllamaEndpoint, ResourceEndpoint):
    """Without any route, the Ollama that the app called answers."""

    @abstractmethod
    def page(self, models: list[ModelInfo]) -> Json: ...

    def answer(self, request: ResourceRequest) -> Steps[Json | None]:
        models = request.catalog.models() if request.method in ("GET", "HEAD") else None
        return immediately(None if models is None else self.page(models))


class Tags(_Page):
    name = "api/tags"

    def page(self, models: list[ModelInfo]) -> Json:
        return {"models": [*map(_entry, models)]}


class Loaded(_Page):
    name = "api/ps"

    def page(self, models: list[ModelInfo]) -> Json:
        return {"models": []}


class Version(_Page):
    name = "api/version"

    def page(self, models: list[ModelInfo]) -> Json:
        return {"version": _VERSION}


class Heartbeat(_Page):
    """Ollama's own command, and many apps, begin by asking for its front page."""

    name = "api"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        if path != "/":
            return None
        is_for_ollama = headers.get("host", "").endswith(":11434") or headers.get("user-agent", "").startswith("ollama")
        return PathParts() if is_for_ollama else None

    def page(self, models: list[ModelInfo]) -> Json:
        return {"status": "Ollama is running"}


def _routed_name(request: ResourceRequest) -> str | None:
    """The model that the body names. None if the Ollama that the app called is to answer."""
    body = object_in(request.body)
    name = text_in(body.get("model") or body.get("name"))
    if request.direct and not name:
        raise bad_request("model", "is required, in the body of a POST.")
    return name if name and request.catalog.model(name) else None


class Pull(OllamaEndpoint, ResourceEndpoint):
    """Many apps fetch their model when they start. One that has a route is there already."""

    name = "api/pull"

    def answer(self, request: ResourceRequest) -> Steps[Json | None]:
        return immediately({"status": "success"} if _routed_name(request) else None)


class Show(OllamaEndpoint, ResourceEndpoint):
    name = "api/show"

    def answer(self, request: ResourceRequest) -> Steps[Json | None]:
        name = _routed_name(request)
        if name is None:
            return None
        window = yield from request.catalog.window(name)
        info = {"general.architecture": _FAMILY, "general.basename": name, f"{_FAMILY}.context_length": window}
        # An app leaves out what is not listed, while a provider that lacks something says so.
        abilities = ["embedding"] if "embed" in name.lower() else ["completion", "tools", "thinking", "vision"]
        return {
            "modified_at": _MODIFIED_AT,
            "modelfile": "",
            "parameters": "",
            "template": "{{ .System }}{{ .Tools }}{{ .Prompt }}",  # LiteLLM looks for the word "tools" here
            "details": _DETAILS,
            "model_info": without_none(info),
            "capabilities": abilities,
        }
