"""/v1/models, in OpenAI's shape."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ..core.jsonio import Json
from ..core.steps import Steps, immediately
from .base import BASE_URL_PREFIX, ModelInfo, PathParts, ResourceEndpoint, ResourceRequest

_PATH = re.compile(rf"{BASE_URL_PREFIX}/models(?:/(?P<rest>(?!.*:[a-z]+[A-Z]).*))?")  # not `MODEL:someAction`


class Models(ResourceEndpoint):
    name = "models"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        found = _PATH.fullmatch(path)
        return PathParts(rest=found["rest"] or "") if found else None

    def entry(self, model: ModelInfo) -> Json:
        return {"id": model.name, "object": "model", "created": 0, "owned_by": model.provider}

    def listing(self, entries: list[Json]) -> Json:
        return {"object": "list", "data": entries}

    def _document(self, request: ResourceRequest) -> Json | None:
        if request.method != "GET":
            return None
        if request.rest:
            model = request.catalog.model(unquote(request.rest))
            return self.entry(model) if model else None
        models = request.catalog.models()
        return None if models is None else self.listing([self.entry(model) for model in models])

    def answer(self, request: ResourceRequest) -> Steps[Json | None]:
        return immediately(self._document(request))
