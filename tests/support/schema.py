"""Prints the JSON Schema of mitm.conf, made from the settings' models. `make schema` writes it to the docs."""

import json

from dragoman.addon.config.schema import Config
from dragoman.providers.backends import PROVIDERS
from dragoman.providers.core.settings import listed
from pydantic.json_schema import GenerateJsonSchema, models_json_schema


class _AsWritten(GenerateJsonSchema):
    """Allows one value in place of a list, as the models' validators do."""

    def function_before_schema(self, schema):
        full = super().function_before_schema(schema)
        return {"anyOf": [full, full["items"]]} if schema["function"]["function"] is listed else full

    def field_title_should_be_set(self, schema):
        return False


def config_schema():
    kinds = {}
    for kind, provider in PROVIDERS.built_in.items():
        kinds.setdefault(provider.settings_model, []).append(kind)
    _, shared = models_json_schema([(model, "validation") for model in (Config, *kinds)], schema_generator=_AsWritten)
    definitions = shared["$defs"]
    config = definitions.pop("Config")
    definitions["ClientKey"]["type"] = ["object", "string"]
    by_type = [
        {
            "if": {"properties": {"type": {"enum": names}}, "required": ["type"]},
            "then": {"$ref": f"#/$defs/{model.__name__}"},
        }
        for model, names in kinds.items()
    ]
    provider = {"properties": {"type": {"type": "string", "examples": sorted(PROVIDERS.built_in)}}, "allOf": by_type}
    config["properties"]["providers"]["patternProperties"] = {r"^[\w.-]+$": provider}
    config["properties"]["mitmproxy"]["additionalProperties"] = True
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **config, "$defs": definitions}


if __name__ == "__main__":
    print(json.dumps(config_schema(), indent=1))
