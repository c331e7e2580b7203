"""A real llama-server with SmolLM2-135M-Instruct, through four of its interfaces."""

import contextlib
import json

import anthropic
import openai
import pytest
from support.offline import WEATHER, result, user
from support.process import ask, eventually, free_port, serving, started, status_of
from support.servers import installed

pytestmark = pytest.mark.real

QUESTION = "What is the capital of France?"
# The model's own template has no place for tools, so a second server is given this one.
TOOL_TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@contextlib.contextmanager
def llama_server(folder, *arguments):
    """Yields its address."""
    port = free_port()
    argv = [installed("llama/bin/llama-server"), "-m", installed("smollm2.gguf"), "--port", port]
    argv += ["--host", "127.0.0.1", "--alias", "smollm2", "-c", 2048, "-np", 1, "-t", 1, "--offline", "--no-webui"]
    url = f"http://127.0.0.1:{port}"
    with started([*argv, *arguments], folder / "llama.log"):
        eventually(lambda: status_of(f"{url}/health") == 200, 120)
        yield url


def configuration(url):
    own = installed("huggingface/hub/*SmolLM2*/snapshots/*/tokenizer_config.json")
    providers = {kind: {"type": kind, "base_url": url} for kind in ("llamacpp", "anthropic")}
    providers["openai"] = {"type": "openai", "base_url": f"{url}/v1"}
    providers["responses"] = {"type": "openai", "base_url": f"{url}/v1", "api": "responses"}
    routes = [
        {"model": "llamacpp", "to": "llamacpp/auto"},
        {"model": "openai", "to": "openai/auto"},
        {"model": "responses", "to": "responses/smollm2"},
        {"model": "anthropic", "to": "anthropic/smollm2", "quirks": {"like": "claude-haiku-4-5"}},
        {"model": "own-template", "to": "llamacpp/smollm2", "template": str(own), "tokenizer": str(own.parent)},
        {"model": "by-name", "to": "llamacpp/smollm2", "template": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        {"model": "auto", "to": "llamacpp/auto", "tools": "auto"},
        {"model": "chatml", "to": "openai/smollm2", "template": "chatml"},
        {"model": "hermes", "to": "llamacpp/smollm2", "tools": "hermes"},
        {"model": "llama3", "to": "llamacpp/smollm2", "tools": "llama3", "template": "chatml"},
    ]
    return {"providers": providers, "routes": routes}


@contextlib.contextmanager
def proxy_to_llama(folder, *arguments):
    env = {"HF_HOME": str(installed("huggingface"))}
    with llama_server(folder, *arguments) as url, serving(folder, configuration(url), env=env) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with proxy_to_llama(tmp_path_factory.mktemp("llama"), "--embeddings", "--pooling", "mean") as running:
        yield running


@pytest.fixture(scope="module")
def client(proxy):
    return proxy.sdk()


@pytest.fixture(scope="module")
def tool_client(tmp_path_factory):
    """For a server whose template writes calls."""
    folder = tmp_path_factory.mktemp("llama-tools")
    (folder / "tools.jinja").write_text(TOOL_TEMPLATE)
    with proxy_to_llama(folder, "--jinja", "--chat-template-file", folder / "tools.jinja") as running:
        yield running.sdk()


@pytest.fixture(params=["llamacpp", "openai", "anthropic", "own-template", "by-name", "auto", "chatml"])
def model(request):
    return request.param


def test_an_answer(client, model, stream):
    answer = ask(client, model, stream, QUESTION, temperature=0, max_tokens=60)
    assert "Paris" in answer.choices[0].message.content and answer.usage.prompt_tokens > 5


@pytest.mark.parametrize("route", ["own-template", "by-name", "auto"])
def test_our_prompt_has_as_many_tokens_as_the_servers_own(client, route):
    """This model's first token opens every turn, and the server doesn't add it."""
    ours, servers = (ask(client, each, False, QUESTION, max_tokens=1) for each in (route, "llamacpp"))
    assert ours.usage.prompt_tokens == servers.usage.prompt_tokens


def test_the_limit_and_a_stop_string(client, model, stream):
    cut = ask(client, model, stream, QUESTION, temperature=0, max_tokens=2)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 2)
    [stopped] = ask(client, model, stream, QUESTION, temperature=0, max_tokens=60, stop="Paris").choices
    assert stopped.finish_reason == "stop" and "Paris" not in stopped.message.content


def test_too_long_a_prompt_is_a_400(client, model, stream):
    with pytest.raises(openai.BadRequestError, match="context"):
        ask(client, model, stream, "word " * 3000)


def test_responses(client, model):
    with client.responses.stream(model=model, input=QUESTION, temperature=0, max_output_tokens=20) as events:
        *_, last = events
    assert "Paris" in last.response.output_text and last.type == f"response.{last.response.status}"


def test_a_chat_caller_on_the_servers_responses_api(client, stream):
    answer = ask(client, "responses", stream, QUESTION, temperature=0, max_tokens=60)
    assert "Paris" in answer.choices[0].message.content and answer.usage.prompt_tokens > 5
    assert answer.choices[0].finish_reason == "stop"
    with pytest.raises(openai.BadRequestError, match="context"):
        ask(client, "responses", stream, "word " * 3000)


def test_the_limit_and_a_stop_string_on_the_servers_responses_api(client, stream):
    cut = ask(
        client, "responses", stream, QUESTION, temperature=0, max_tokens=16, messages=[user("Tell a long story.")]
    )
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 16)
    [stopped] = ask(client, "responses", stream, QUESTION, temperature=0, max_tokens=60, stop="Paris").choices
    assert stopped.finish_reason == "stop" and "Paris" not in stopped.message.content


def test_an_anthropic_caller_on_the_servers_responses_api(proxy, stream):
    messages = anthropic.Anthropic(base_url=proxy.url, api_key="caller-key", max_retries=0).messages
    history = [user("Hi"), {"role": "assistant", "content": "Hello."}, user(QUESTION)]
    fields = {"model": "responses", "system": "Be brief.", "messages": history, "max_tokens": 60}
    fields["extra_body"] = {"temperature": 0}
    if stream:
        with messages.stream(**fields) as events:
            answer = events.get_final_message()
    else:
        answer = messages.create(**fields)
    assert "Paris" in answer.content[0].text and answer.stop_reason == "end_turn" and answer.usage.output_tokens > 0


def test_auto_reads_a_call_in_the_form_of_the_servers_template(tool_client, stream):
    """The model was not trained to call, so a grammar of the server's makes it write one."""
    output = 'Well.<tool_call>\n{"name": "weather", "arguments": {"city": "Tromsø"}}\n</tool_call>'
    grammar = {"grammar": f"root ::= {json.dumps(output, ensure_ascii=False)}"}
    [choice] = ask(tool_client, "auto", stream, tools=[WEATHER], max_tokens=120, extra_body=grammar).choices
    [call] = choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == ("Well.", "tool_calls")
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Tromsø"})


def test_auto_forces_a_call_and_renders_its_result_as_the_server_does(tool_client, stream):
    fields = {"tools": [WEATHER], "temperature": 0}
    called = ask(tool_client, "auto", stream, "Weather in Paris?", tool_choice="required", max_tokens=120, **fields)
    message = called.choices[0].message
    history = [user("Weather in Paris?"), message.model_dump(), result(message.tool_calls[0].id, "Rain.")]
    ours, servers = (
        ask(tool_client, route, stream, messages=history, max_tokens=1, **fields) for route in ("auto", "llamacpp")
    )
    assert ours.usage.prompt_tokens == servers.usage.prompt_tokens > called.usage.prompt_tokens


@pytest.mark.parametrize("route", ["hermes", "llama3"])
def test_a_forced_call_through_a_dialect(client, route, stream):
    forced = {"type": "function", "function": {"name": "weather"}}
    answer = ask(
        client, route, stream, "Weather in Paris?", tools=[WEATHER], tool_choice=forced, temperature=0, max_tokens=120
    )
    call = answer.choices[0].message.tool_calls[0].function
    assert call.name == "weather" and isinstance(json.loads(call.arguments)["city"], str)


def test_a_required_call_is_held_to_one_of_the_tools(client, stream):
    unit = {"type": "object", "properties": {"unit": {"$ref": "#/$defs/unit"}}, "required": ["unit"]}
    clock = {"name": "clock", "parameters": unit | {"$defs": {"unit": {"enum": ["hours", "minutes"]}}}}
    tools = [{"type": "function", "function": each} for each in (clock, clock | {"name": "timer"})]
    answer = ask(client, "hermes", stream, "Time?", tools=tools, tool_choice="required", temperature=0, max_tokens=120)
    [call] = answer.choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["unit"] in ("hours", "minutes")


@pytest.mark.parametrize("route", ["llamacpp", "openai"])
def test_a_named_tool_choice_holds(tool_client, route):
    tools = [{"type": "function", "function": WEATHER["function"] | {"name": name}} for name in ("weather", "forecast")]
    choice = {"type": "function", "function": {"name": "forecast"}}
    example = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
    messages = [user(f"Repeat exactly:\n{example}")]  # the server lets the model talk before it calls
    reply = tool_client.chat.completions.create(
        model=route, messages=messages, tools=tools, tool_choice=choice, temperature=0, max_tokens=60
    )
    assert reply.choices[0].message.tool_calls[0].function.name == "forecast"


@pytest.mark.parametrize(
    "content", [[{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}], [{"type": "text"}]]
)
def test_a_callers_mistake_is_a_400(client, content):
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(model="llamacpp", messages=[user(content)])


def test_echo_and_token_ids(client):
    echoed = client.completions.create(model="own-template", prompt=[504, 827, 1296], echo=True, max_tokens=1)
    assert echoed.choices[0].text.startswith("The two three") and echoed.usage.prompt_tokens == 3
    with pytest.raises(openai.BadRequestError, match="scores"):
        client.completions.create(model="llamacpp", prompt="The sky", echo=True, logprobs=1, max_tokens=1)


def test_auto_says_so_when_the_servers_template_writes_no_calls(client):
    with pytest.raises(openai.BadRequestError, match=r"found no dialect.*hermes"):
        ask(client, "auto", False, tools=[WEATHER])


def test_tools_that_its_template_would_drop_are_refused(client):
    with pytest.raises(openai.BadRequestError, match="dialect"):
        ask(client, "llamacpp", False, tools=[WEATHER])


@pytest.fixture(scope="module")
def two_slots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama-slots")
    with llama_server(folder, "-np", 2) as url, serving(folder, configuration(url), "--log-format", "json") as running:
        yield running


@pytest.mark.parametrize(
    ("path", "fields", "prompt_tokens", "choices"),
    [
        ("chat/completions", {"messages": [user("Hi")], "n": 2}, 62, 2),
        ("completions", {"prompt": ["One two three four five", "A"]}, 6, 2),
        ("completions", {"prompt": [[504, 827, 1296], [49]], "n": 2}, 4, 4),
        ("completions", {"prompt": [504, 827, 1296]}, 3, 1),
    ],
    ids=["n", "prompts", "token-ids-and-n", "one-prompt-of-token-ids"],
)
def test_every_choice_counts(two_slots, stream, path, fields, prompt_tokens, choices):
    body = {"model": "llamacpp", "max_tokens": 20, "ignore_eos": True, "temperature": 0, "stream": stream} | fields
    body |= {"stream_options": {"include_usage": True}} if stream else {}
    reply = two_slots.http().post(f"/v1/{path}", json=body)
    assert reply.status_code == 200
    logged = two_slots.logged(reply)
    counts = logged["prompt_tokens"], logged["completion_tokens"]
    last = json.loads(reply.text.split("data: ")[-2]) if stream else reply.json()
    assert (last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]) == counts
    if stream or not isinstance(fields.get("prompt", [""])[0], list):
        assert counts == (prompt_tokens, 20 * choices) and "usage_is_estimate" not in logged
    else:
        assert counts[0] >= prompt_tokens and counts[1] > 20 and logged["usage_is_estimate"]
        assert reply.headers["x-dragoman-token-count"] == "estimate"


def test_embeddings(client):
    vectors = client.embeddings.create(model="llamacpp", input=["a", "b"]).data
    assert [len(entry.embedding) for entry in vectors] == [576, 576]
