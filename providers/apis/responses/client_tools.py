"""OpenAI's built-in tools that the client runs. Its own models know them by heart; others get them as functions."""

from typing import NamedTuple

from ...core.jsonio import Json


class ClientTool(NamedTuple):
    description: str
    parameters: Json
    arguments_field: str  # where a call's item has its arguments
    id_prefix: str
    default_arguments: Json  # what the item must have, but the model need not write
    item_fields: Json


def _object(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _texts(description: str) -> Json:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_DIFF = (
    "For create_file, the file's lines, each after a +. For update_file, hunks that each begin with a line @@ and "
    "have no line numbers; in them, a line begins with a space (context), a - (removed) or a + (added)."
)

# By the tool's type. Its items are of the types NAME_call and NAME_call_output, but for tool_search_output.
CLIENT_TOOLS = {
    "tool_search": ClientTool(
        description="Searches for more tools. Those that it finds can be called afterwards.",
        parameters=_object(["query"], query=_text("What the tool should do.")),
        arguments_field="arguments",
        id_prefix="tsc_",
        default_arguments={},
        item_fields={"execution": "client"},
    ),
    "shell": ClientTool(
        description="Runs shell commands on the user's machine, and gives their output.",
        parameters=_object(["commands"], commands=_texts("Run one after another."), timeout_ms={"type": "integer"}),
        arguments_field="action",
        id_prefix="sh_",
        default_arguments={},
        item_fields={},
    ),
    "local_shell": ClientTool(
        description="Runs one program on the user's machine, and gives its output.",
        parameters=_object(
            ["command"],
            command=_texts("The program and its arguments."),
            working_directory={"type": "string"},
            timeout_ms={"type": "integer"},
        ),
        arguments_field="action",
        id_prefix="lsh_",
        default_arguments={"type": "exec", "env": {}},
        item_fields={},
    ),
    "apply_patch": ClientTool(
        description="Creates, changes or deletes one file.",
        parameters=_object(
            ["type", "path"],
            type={"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
            path={"type": "string"},
            diff=_text(_DIFF),
        ),
        arguments_field="operation",
        id_prefix="apc_",
        default_arguments={},
        item_fields={},
    ),
}
