"""/v1/models, in OpenAI's shape."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ..core.jsonio import Json
from ..core.steps import Steps
from .base import BASE_URL_PREFIX, Catalog, ModelInfo, PathParts, ResourceEndpoint, ResourceRequest

_PATH = re.compile(rf"{BASE_URL_PREFIX}/models(?:/(?P<rest>(?!.*:[a-z]+[A-Z]).*))?")  # not `MODEL:someAction`


class Models(ResourceEndpoint):
    name = "models"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        found = _PATH.fullmatch(path)
        return PathParts(rest=found["rest"] or "") if found else None

    def entry(self, model: ModelInfo) -> Json:
        window = {"context_length": model.context_window} if model.context_window else {}
        return {"id": model.name, "object": "model", "created": 0, "owned_by": model.provider, **window}

    def listing(self, entries: list[Json]) -> Json:
        return {"object": "list", "data": entries}

    def _entry_with_window(self, model: ModelInfo, catalog: Catalog) -> Steps[Json]:
        return self.entry(model._replace(context_window=(yield from catalog.window(model.name))))

    def answer(self, request: ResourceRequest) -> Steps[Json | None]:
        catalog = request.catalog
        if request.method != "GET":
            return None
        if request.rest:
            model = catalog.model(unquote(request.rest))
            return model and (yield from self._entry_with_window(model, catalog))
        models = catalog.models()
        if models is None:
            return None
        entries: list[Json] = []
        for model in models:
            entry = yield from self._entry_with_window(model, catalog)
            entries.append(entry)
        return self.listing(entries)
