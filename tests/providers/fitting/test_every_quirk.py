"""Every quirk holds on every format, translated or not, or else `check` says that it cannot."""

import json

import pytest
from dragoman.providers.fitting.capabilities import SPECIAL_QUIRKS
from dragoman.providers.quirks.model import Quirks
from support.offline import WEATHER, assistant, result, routed, system, user
from support.upstream import as_json

# The provider's type, its model, its settings, and the route's. Each model takes all that the requests below have.
FORMATS = {
    "messages": ("anthropic", "claude-3-7-sonnet", {}, {}),
    "converse": ("bedrock", "anthropic.claude-3-7-sonnet", {}, {}),
    "gemini": ("google", "gemini-3-pro", {}, {}),
    "chat": ("openai", "x", {"responses": False}, {}),
    "responses": ("openai", "x", {"api": "responses"}, {}),
    "completions": ("vllm", "x", {}, {"template": "chatml", "tools": "hermes"}),
    "triton": ("triton", "x", {}, {"tools": "hermes"}),
    "llama-server": ("llamacpp", "x", {}, {"template": "chatml", "tools": "hermes"}),
}
IMAGE = "iVBORw0KGgoAAAANSUhEUg=="
SCHEMA = {"type": "object", "properties": {"a[0]": {"type": "string", "title": "T"}}, "additionalProperties": False}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}
LOOP = [user("Hi"), assistant(None, ("call_with_a_long_id", "weather", {})), result("call_with_a_long_id", "rain")]
MARKED = [user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])]
JSON_ANSWER = {"type": "json_schema", "json_schema": {"name": "a", "schema": WEATHER["function"]["parameters"]}}


def text_of(sent):
    return json.dumps(sent).replace("\\", "")


def has_no_system_turn(sent):
    told = text_of(sent).replace("<|im_start|>system", '"system"')
    return "Be brief" in told and '"system"' not in told and "systemInstruction" not in told


# A quirk's value, the request that it bears on, and what must be true of the body that is sent.
CASES = {
    "drop_fields": (["temperature"], {"temperature": 0.25}, lambda sent: "0.25" not in text_of(sent)),
    "sampling": ("either", {"temperature": 0.25, "top_p": 0.75}, lambda sent: "0.75" not in text_of(sent)),
    "max_output_tokens": (777, {"max_tokens": 888}, lambda sent: "777" in text_of(sent)),
    "stop_sequences": (False, {"stop": ["HALT"]}, lambda sent: "HALT" not in text_of(sent)),
    "thinking": ("none", {"reasoning_effort": "high"}, lambda sent: "think" not in text_of(sent).lower()),
    "efforts": (["low"], {"reasoning_effort": "high"}, lambda sent: "high" not in text_of(sent).lower()),
    "forced_tools": (False, {"tools": [TOOL], "tool_choice": "required"}, lambda sent: "Reply with" in text_of(sent)),
    "structured_output": (False, {"response_format": JSON_ANSWER}, lambda sent: "answer" in text_of(sent).lower()),
    "json_beside_tools": (
        False,
        {"response_format": JSON_ANSWER, "tools": [TOOL]},
        lambda sent: "Answer with valid JSON" in text_of(sent),
    ),
    "strict_tools": (
        False,
        {"tools": [{"type": "function", "function": TOOL["function"] | {"strict": True}}]},
        lambda sent: '"strict": true' not in text_of(sent) and "VALIDATED" not in text_of(sent),
    ),
    "drop_keywords": (["title"], {"tools": [TOOL]}, lambda sent: '"title"' not in text_of(sent)),
    "rename_properties": ("all", {"tools": [TOOL]}, lambda sent: '"a[0]"' not in text_of(sent)),
    "call_ids": ("nine_characters", {"tools": [TOOL], "messages": LOOP}, lambda sent: "long_id" not in text_of(sent)),
    "prefill": (False, {"messages": [user("Hi"), assistant("Well")]}, lambda sent: "Continue." in text_of(sent)),
    "system": (False, {"messages": [system("Be brief"), user("Hi")]}, has_no_system_turn),
    "one_system_message": (
        True,
        {"messages": [user("Hi"), system("Be brief"), user("Well?")]},
        lambda sent: "<system-reminder>" in text_of(sent),
    ),
    "alternating_roles": (
        True,
        {"messages": [user("Hi"), user("Well?")]},
        lambda sent: text_of(sent).count("user") == 1,
    ),
    "results_alone": (
        True,
        {"tools": [TOOL], "messages": [*LOOP, user("Well?")]},
        lambda sent: "I have the results." in text_of(sent),
    ),
    "caching": ("none", {"messages": MARKED}, lambda sent: "cache" not in text_of(sent)),
}
# These bear on media, which a prompt cannot hold.
PICTURE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}
FILE = {"type": "file", "file": {"file_data": "data:application/pdf;base64,JVBERi0=", "filename": "a.pdf"}}
MEDIA_CASES = {
    "media_in_results": (
        [],
        {"tools": [TOOL], "messages": [*LOOP[:2], result("call_with_a_long_id", [PICTURE])]},
        lambda sent: "(Its image follows.)" in text_of(sent),
    ),
    "files_beside_results": (
        False,
        {"tools": [TOOL], "messages": [*LOOP, user([FILE])]},
        lambda sent: "I have the results." in text_of(sent),
    ),
}
PAIRS = [(name, quirk) for name in FORMATS for quirk in CASES]
PAIRS += [(name, quirk) for name, (*_, route) in FORMATS.items() if not route for quirk in MEDIA_CASES]


def proxy_for(name, quirks):
    kind, model, provider, route = FORMATS[name]
    return routed(kind, model, as_json({"error": "seen"}, 418), provider=provider, quirks=quirks, **route)


@pytest.mark.parametrize(("name", "quirk"), PAIRS)
def test_a_quirk_holds(name, quirk):
    value, fields, holds = (CASES | MEDIA_CASES)[quirk]
    proxy = proxy_for(name, {quirk: value})
    assert proxy.chat(**fields).status == 418
    assert holds(proxy.sent), proxy.sent
    assert proxy.gateway.setup.warnings == []


@pytest.mark.parametrize("name", FORMATS)
def test_fields_are_renamed(name):
    proxy = proxy_for(name, {})
    proxy.chat()
    field = next(name for name in proxy.sent if name != "model")
    proxy = proxy_for(name, {"rename_fields": {field: "renamed"}})
    proxy.chat()
    assert {field, "renamed"} & proxy.sent.keys() == {"renamed"}


def test_no_quirk_is_left_out_of_this_file():
    assert {*CASES, *MEDIA_CASES, *SPECIAL_QUIRKS, "rename_fields", "field_values", "like"} == set(Quirks.model_fields)


@pytest.mark.parametrize(
    ("name", "quirks"),
    [
        ("triton", {"thinking_field": "reasoning_content"}),
        ("gemini", {"caching": "all"}),
        ("messages", {"one_system_message": False}),
        ("converse", {"api": "responses"}),
        ("responses", {"stop_sequences": True}),
        ("chat", {"json_parameter": "guided_decoding"}),
    ],
)
def test_a_quirk_that_its_format_cannot_use_draws_a_warning(name, quirks):
    [warning] = proxy_for(name, quirks).gateway.setup.warnings
    assert f"quirks.{next(iter(quirks))}: has no effect" in warning


@pytest.mark.parametrize(
    ("name", "endpoint", "body"),
    [
        ("messages", "messages", {"max_tokens": 9, "messages": [user("Hi")], "system": "Be brief"}),
        ("responses", "responses", {"input": "Hi", "instructions": "Be brief"}),
    ],
)
def test_a_body_that_would_pass_through_is_translated_only_if_a_quirk_bears_on_it(name, endpoint, body):
    proxy = proxy_for(name, {"system": False})
    proxy.post(endpoint, model="m", **body)
    assert has_no_system_turn(proxy.sent)
    plain = dict(list(body.items())[:-1])
    proxy.post(endpoint, model="m", **plain)
    assert proxy.sent == plain | {"model": FORMATS[name][1]}
