"""Learning from a refusal, and whose fault an error is."""

# Refusals are quoted whole, however long.
# ruff: noqa: E501

import pytest
from dragoman.providers.pipeline.recovery import MAX_CALLS
from dragoman.providers.quirks import learnt
from support.fakes import claude, converse, openai_host, thought, use
from support.native_fakes import gemini, message_item, responses_host
from support.offline import WEATHER, Offline, assistant, result, routed, system, user
from support.upstream import as_json

ANSWERS = {"openai": openai_host("ok"), "anthropic": claude("ok"), "bedrock": converse("ok")}
ANSWERS |= {"google": gemini({"text": "ok"}), "responses": responses_host(message_item("ok"))}
MODELS = {"openai": "x", "anthropic": "claude-sonnet-4-5", "bedrock": "acme.model-v1:0"}
MODELS |= {"google": "gemini-3.5-flash", "vertex": "gemini-3.5-flash", "responses": "x"}
ANSWERS["vertex"] = ANSWERS["google"]
LOOP = [user("go"), assistant(None, ("call_1", "weather", {})), result("call_1", "rain")]
LONG_LOOP = [system("Be exact. " * 2000), *LOOP]


def refusal(message, status=400):
    return as_json({"error": {"message": message}}, status)


def refusing(kind, word, message, status=400, model=None, **route):
    """A host that refuses every body in which the word stands."""

    def answer(asked):
        return refusal(message, status) if word.encode() in asked.body else ANSWERS[kind](asked)

    if kind == "responses":
        return routed("openai", "x", answer, provider={"api": "responses"}, **route)
    return routed(kind, model or MODELS[kind], answer, **route)


def with_schema(**keywords):
    parameters = {"type": "object", "properties": {"a": {"type": "string", **keywords}}}
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]}


def pydantic_error(*place):
    return {"detail": [{"type": "extra_forbidden", "loc": ["body", *place], "msg": "Extra inputs are not permitted"}]}


SEED = {"seed": 7}
DEVELOPER = {"messages": [{"role": "developer", "content": "A"}, user("B")]}
NAMED = {"messages": [user("Hi") | {"name": "Ada"}]}
UNSUPPORTED = [
    ("openai", SEED, "seed", "Unknown parameter: 'seed'."),
    ("openai", SEED, "seed", "Unrecognized request argument supplied: seed"),
    ("openai", SEED | {"top_k": 1}, "top_k", "Unrecognized request arguments supplied: seed, top_k"),
    ("openai", SEED, "seed", 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'),
    ("openai", SEED, "seed", "seed: property 'seed' is unsupported"),
    ("openai", SEED, "seed", "Argument not supported on this model: seed"),
    ("openai", SEED, "seed", "Extra inputs are not permitted, field: 'seed', value: 7"),
    ("openai", SEED, "seed", "unknown field `seed`, expected one of `model`, `messages`, `temperature`"),
    ("openai", SEED, "seed", "This model does not support seed."),
    ("openai", {"reasoning_effort": "low"}, "effort", "reasoning_effort is not enabled for this model"),
    ("openai", SEED, "seed", pydantic_error("seed")),
    ("openai", NAMED, "Ada", pydantic_error("messages", 0, "user", "name")),
    ("openai", NAMED, "Ada", "'messages.0' : for 'role:user' the following must be satisfied[('messages.0' : property 'name' is unsupported)]"),
    ("openai", {"max_tokens": 9}, '"max_tokens', "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
    ("openai", {"max_tokens": 32000}, "32000", "max_tokens is too large: 32000. This model supports at most 16384 completion tokens, whereas you provided 32000."),
    ("openai", {"max_tokens": 32000}, "32000", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    ("openai", {"max_tokens": 32000}, "32000", "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model"),
    ("openai", {"temperature": 0.2}, "temperature", "Unsupported value: 'temperature' does not support 0.2 with this model. Only the default (1) value is supported."),
    ("openai", {"stop": "END"}, "END", "Unsupported parameter: 'stop' is not supported with this model."),
    ("openai", {"reasoning_effort": "low"}, "effort", '"qwen3-coder" does not support thinking'),
    ("openai", DEVELOPER, "developer", "messages[0].role: unknown variant `developer`, expected one of `system`, `user`"),
    ("openai", DEVELOPER, "developer", "Invalid role: developer"),
    ("openai", DEVELOPER, "developer", "role 'developer' is not supported"),
    ("openai", {"messages": [user("A"), system("B")]}, '"system"', "System message must be at the beginning."),
    ("openai", {"messages": LOOP}, "call_1", "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."),
    ("openai", {"messages": LOOP}, "call_1", "Jinja Exception: Tool call IDs should be alphanumeric strings with length 9!"),
    ("openai", with_schema(minLength=1), '"minLength":', "Invalid schema for function 'f': 'minLength' is not permitted."),
    ("openai", with_schema(examples=["a"]), '"examples":', "Unknown name \"examples\" at 'tools[0].function_declarations[0].parameters': Cannot find field."),
    ("anthropic", {"top_k": 5}, "top_k", "top_k: Extra inputs are not permitted"),
    ("anthropic", {"temperature": 0.5}, "temperature", "`temperature` is deprecated for this model."),
    ("anthropic", {"max_tokens": 60000}, "60000", "max_tokens: 60000 > 32000, which is the maximum allowed number of output tokens for claude-x-20250514"),
    ("bedrock", {"max_tokens": 9000}, "9000", "The maximum tokens you requested exceeds the model limit of 4096. Try again with a maximum tokens value that is lower than 4096."),
    ("bedrock", {"stop": "END"}, "END", "This model doesn't support the stopSequences field. Remove stopSequences and try again."),
    ("bedrock", {"top_p": 0.5}, "topP", "This model doesn't support the topP field. Remove topP and try again."),
    ("bedrock", {"messages": [system("A"), user("B")]}, "system", "This model doesn't support system messages."),
    ("bedrock", {"tools": [WEATHER], "tool_choice": "required"}, "toolChoice", "This model doesn't support the toolConfig.toolChoice.any field."),
    ("vertex", {"presence_penalty": 1}, "Penalty", "Penalty is not enabled for this model"),
    ("google", SEED, "seed", "Invalid JSON payload received. Unknown name \"seed\" at 'generation_config': Cannot find field."),
    ("google", {"reasoning_effort": "low"}, "thinkingLevel", "Thinking level is not supported for this model."),
    ("google", {"max_tokens": 60000}, "60000", "Unable to submit request because it has a maxOutputTokens value of 60000 but the supported range is from 1 (inclusive) to 8193 (exclusive)."),
    ("google", {"response_format": {"type": "json_object"}}, "MimeType", "JSON mode is not enabled for models/x"),
    ("google", {"messages": [user("A"), assistant("B")]}, '"B"}]}]', "Requests ending with a model turn are not supported."),
    ("responses", {"top_p": 0.5}, "top_p", "Unsupported parameter: 'top_p' is not supported with this model."),
    ("responses", {"reasoning_effort": "low"}, "effort", "Unsupported parameter: 'reasoning.effort' is not supported with this model."),
    ("responses", {"tools": [WEATHER], "tool_choice": "required"}, ':"required"', "Thinking mode does not support this tool_choice"),
    ("responses", {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}}, "json_schema", "'text.format' of type 'json_schema' is not supported with this model."),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "fields", "word", "message"), UNSUPPORTED)
def test_what_is_unsupported_is_mended_reported_and_remembered(kind, fields, word, message, stream):
    proxy = refusing(kind, word, message)
    answer = proxy.chat(stream=stream, **fields)
    assert (answer.text, len(proxy.asked)) == ("ok", 2) and answer.changed
    assert (proxy.chat(stream=stream, **fields).text, len(proxy.asked)) == ("ok", 3)


@pytest.mark.parametrize(("kind", "fields", "word", "message"), UNSUPPORTED)
def test_a_strict_route_mends_nothing(kind, fields, word, message):
    proxy = refusing(kind, word, message, strict=True)
    assert proxy.chat(**fields).status == 400 and len(proxy.asked) <= 1


@pytest.mark.parametrize(
    ("kind", "fields", "word", "message"),
    [
        ("openai", with_schema(pattern="(?=a)"), '"pattern":', "Invalid schema for function 'f': '(?=a)' is not a 'regex'."),
        ("openai", with_schema(pattern="a"), '"pattern":', "JSON schema conversion failed:\nPattern must start with '^' and end with '$'"),
        ("openai", with_schema(format="odd"), '"format":', "Invalid schema for function 'f': 'odd' is not a valid format."),
        ("openai", {"service_tier": "flex"}, "flex", "Unsupported value: 'service_tier' is not supported as 'flex'."),
        ("openai", {"top_k": 1}, "top_k", "top_k is not supported when thinking is enabled"),
        ("openai", {"reasoning_effort": "max"}, "max", "Unsupported value: 'reasoning_effort' does not support 'max' with this model."),
        ("openai", {"seed": 1, "x": "Unknown parameter: 'seed'"}, '"seed"', "Bad x: Unknown parameter: 'seed'"),
        ("anthropic", {"tools": [{"function": WEATHER["function"] | {"strict": True}}]}, "strict", "The compiled grammar is too large."),
        ("openai", {"reasoning_effort": "low"}, "effort", "`reasoning_effort` must be one of `none` or `default`"),
        ("openai", {"reasoning_effort": "xhigh"}, "xhigh", "reasoning_effort: Input should be 'low', 'medium' or 'high'"),
        ("responses", {"reasoning_effort": "max"}, '"max"', "Unsupported value: 'max' is not supported with the 'x' model. Supported values are: 'none', 'low', and 'xhigh'."),
        ("responses", {"user": "u" * 99}, "uuu", "Invalid 'user': string too long. Expected a string with maximum length 64."),
        ("vertex", {"reasoning_effort": "medium"}, "MEDIUM", "Unable to submit request because thinking_level MEDIUM is not supported by this model."),
        ("anthropic", {"tools": [{"function": WEATHER["function"] | {"strict": True}}]}, "strict", "tools.0.custom: Invalid schema: Enum must be a non-empty array"),
        ("openai", {"reasoning_effort": "low"}, "low", "reasoning_effort='low' is not supported for this model. Must be one of (<ReasoningEffort.none: 'none'>, <ReasoningEffort.high: 'high'>)"),
        ("openai", {"max_tokens": 32000}, "32000", "'max_tokens' is too large: 32000. This model's maximum context length is 8192 tokens and your request has 20 input tokens (32000 > 8192 - 20)."),
        ("openai", {"max_tokens": 32000}, "32000", "This model's maximum context length is 8192 tokens. However, you requested 32020 tokens (20 in the messages, 32000 in the completion)."),
        ("anthropic", {}, "32000", "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"),
    ],
)  # fmt: skip
def test_one_requests_own_value_is_mended_but_not_remembered(kind, fields, word, message):
    proxy = refusing(kind, word, message)
    assert [proxy.chat(**fields).text for _ in range(2)] == ["ok", "ok"] and len(proxy.asked) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperature": 9}, "Invalid 'temperature': decimal above maximum value. Expected a value <= 2."),
        ({"reasoning_effort": "lots"}, "`reasoning_effort` must be one of `low`, `medium`, or `high`"),
        (
            {"max_tokens": 4000},
            "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens (5000 in the messages, 4000 in the completion).",
        ),
        (SEED, "Invalid type for 'seed': expected an integer."),
        ({"tools": [WEATHER]}, "Unknown parameter: 'tools'."),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"guided_regex": "a"}, "Unknown parameter: 'guided_regex'."),
        ({}, "Unknown parameter: 'seed'."),
        ({}, "System message must be at the beginning."),
        ({"max_tokens": 9000}, "This model's maximum context length is 8192 tokens. max_tokens must be at most 8000."),
    ],
)
def test_other_refusals_stand_and_nothing_is_sent_again(fields, message):
    proxy = routed("openai", "x", refusal(message))
    answer = proxy.chat(**fields)
    assert (answer.status, answer.error["message"].removesuffix(" (context_length_exceeded)"), len(proxy.asked)) == (
        400,
        message,
        1,
    )


def test_a_property_named_like_a_keyword_teaches_nothing_about_the_keyword():
    message = "Invalid schema for function 'f': In context=('properties', 'title'), 'minLength' is not permitted."
    proxy = refusing("openai", '"minLength":', message)
    assert proxy.chat(**with_schema(minLength=1, title="T")).text == "ok" and b'"title"' in proxy.last.body


def test_refusals_in_turn_are_mended_within_a_bound_and_forgotten_if_the_request_fails():
    fields = {f"field_{number}": 1 for number in range(MAX_CALLS)}
    refusals = [refusal(f"Unknown parameter: '{name}'.") for name in fields]
    proxy = routed("openai", "x", *refusals, ANSWERS["openai"])
    assert list(fields)[-1] in proxy.chat(**fields).error["message"]
    assert len(proxy.asked) == MAX_CALLS
    assert proxy.chat(field_0=1).text == "ok"
    assert "field_0" in proxy.sent

    proxy.play(*refusals[:3], ANSWERS["openai"])
    assert proxy.chat(**fields).changed == {"field_0", "field_1", "field_2"}


def test_a_mend_that_did_not_help_is_not_remembered():
    words = "messages.1.content.0: Invalid `signature` in `thinking` block. Unknown parameter: 'top_k'."
    proxy = routed("anthropic", "claude-haiku-4-5", claude(thought("Hm"), use("weather", {})))
    [[call_id, _, _]] = proxy.chat(tools=[WEATHER]).tool_calls
    proxy.play(refusal(words), refusal(words), claude("ok"))
    history = [user("Hi"), assistant(None, (call_id, "weather", {})), result(call_id, "rain")]
    assert proxy.chat(history, tools=[WEATHER], top_k=1).text == "ok"
    proxy.chat(top_k=1)
    assert proxy.sent["top_k"] == 1


def test_what_is_learnt_is_for_one_model_and_is_bounded_and_expires(monkeypatch):
    def calls_for(model):
        before = len(proxy.asked)
        assert proxy.chat(model=f"up/{model}", seed=1).text == "ok"
        return len(proxy.asked) - before

    monkeypatch.setattr(learnt, "MAX_SCOPES", 2)
    proxy = refusing("openai", "seed", "Unknown parameter: 'seed'.")
    assert [calls_for(model) for model in "aabcba"] == [2, 1, 2, 2, 1, 2]
    monkeypatch.setattr(learnt, "LEARNT_TTL", -1)
    assert [calls_for(model) for model in "dd"] == [2, 2]


@pytest.mark.parametrize("strict", [False, True])
def test_what_the_proxy_added_is_taken_out_again_unreported(strict):
    message = "You invoked an unsupported model or your request did not allow prompt caching."
    aws = refusing("bedrock", "cachePoint", message, 403, "anthropic.claude-next", strict=strict)
    other = refusing("openai", "stream_options", "Unknown parameter: 'stream_options'.", strict=strict)
    for proxy in (aws, other):
        for _ in range(2):
            answer = proxy.post("chat/completions", model="m", messages=LONG_LOOP, tools=[WEATHER], stream=True)
            assert (answer.text, answer.changed) == ("ok", set())
        assert len(proxy.asked) == 3


def test_a_messages_body_that_passes_through_is_mended_too():
    replies = (
        refusal("context_management: Extra inputs are not permitted"),
        as_json({"type": "message", "content": [], "stop_reason": "end_turn"}),
    )
    proxy = routed("anthropic", "claude-haiku-4-5", *replies)
    answer = proxy.post("messages", model="m", messages=[user("Hi")], max_tokens=9, context_management={"edits": [1]})
    assert (answer.status, answer.changed) == (200, {"context_management"}) and "context_management" not in proxy.sent


@pytest.mark.parametrize(
    ("kind", "status", "message", "falls_back"),
    [
        ("anthropic", 400, "Your credit balance is too low to access the Anthropic API.", True),
        ("anthropic", 400, "You have reached your specified API usage limits.", True),
        ("gemini", 400, "API key not valid. Please pass a valid API key.", True),
        ("xai", 400, "Incorrect API key provided: ab***cd.", True),
        ("bedrock", 424, "The system encountered an unexpected error during processing.", True),
        ("anthropic", 400, "Your credit balance is too low: Extra inputs are not permitted", False),
        ("anthropic", 400, "messages.0: bad text 'Your credit balance is too low'", False),
    ],
)
def test_a_providers_own_trouble_moves_on(kind, status, message, falls_back):
    shared = {"base_url": "http://up.invalid", "api_key": "k"}
    first = {"type": kind, **shared} | ({"region": "us-east-1"} if kind == "bedrock" else {})
    routes = [{"model": "m", "to": "first/x", "fallback": ["spare"]}, {"model": "spare", "to": "spare/x"}]
    proxy = Offline({"providers": {"first": first, "spare": {"type": "openai", **shared}}, "routes": routes})
    proxy.play(refusal(message, status), ANSWERS["openai"])
    assert proxy.chat().status == (200 if falls_back else 400)
