"""google-genai, boto3 and Anthropic's clients for Bedrock and Vertex, through a real proxy."""

import json

import anthropic
import boto3
import botocore.config
import botocore.exceptions
import pytest
from dragoman.providers.apis.converse.frames import KEEP_ALIVE
from dragoman.providers.apis.gemini.write import EVENTS, keep_alive
from google import genai
from google.genai import errors
from support.fakes import as_frames, claude, claude_error, claude_events, frame, thought, use
from support.native_fakes import gemini
from support.process import command, eventually, serving
from support.upstream import Reply, as_events, as_json

KEY = "key-of-ann"
HI = [{"role": "user", "content": [{"text": "Hi"}]}]
VECTORS = as_json({"data": [{"index": 0, "embedding": [1.0, 0.0]}], "usage": {"prompt_tokens": 2}})


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, upstream, private_ca):
    """With TLS, since boto3 sends an API key only that way."""
    folder = tmp_path_factory.mktemp("proxy")
    theirs = {"host": upstream.url, "keep_credentials": True}
    config = {
        "providers": {
            "claude": {"type": "anthropic", "base_url": upstream.url, "api_key": "provider-key"},
            "vectors": {"type": "openai", "base_url": upstream.url},
        },
        "routes": [{"model": "m", "to": "claude/claude-haiku-4-5"}, {"model": "*embed*", "to": "vectors/e"}],
        "client_keys": [{"key": KEY, "name": "ann"}],
        "rules": [{"match": {"model": "theirs"}, "request": theirs}],
        "tls": {"cert_file": private_ca.server, "key_file": private_ca.server},
        "log": {"format": "json"},
    }
    with serving(folder, config, "--record", folder / "calls.jsonl") as running, pytest.MonkeyPatch.context() as patch:
        for name in ("SSL_CERT_FILE", "AWS_CA_BUNDLE"):
            patch.setenv(name, private_ca.ca)
        patch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
        yield running


def url_of(proxy):
    return f"https://127.0.0.1:{proxy.port}"


@pytest.fixture(params=[False, True], ids=["gemini", "vertex"])
def google(proxy, request):
    options = {"base_url": url_of(proxy), "retry_options": {"attempts": 1}, "api_version": "v1"}
    with genai.Client(vertexai=request.param, api_key=KEY, http_options=options) as client:
        yield client


@pytest.fixture(scope="module")
def aws(proxy):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=url_of(proxy), config=config)


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Rain in {city}"


def test_googles_sdk_runs_a_function_and_keeps_the_conversation(google, upstream, stream):
    upstream.play(claude(thought("Hm", "sig-1"), use("weather", {"city": "Oslo"})), claude("It rains."))
    chat = google.chats.create(model="m", config={"tools": [weather], "thinking_config": {"thinking_budget": 1024}})
    for question in ("Oslo?", "Sure?"):
        chunks = list(chat.send_message_stream(question)) if stream else [chat.send_message(question)]
        assert "".join(part.text or "" for chunk in chunks for part in chunk.parts) == "It rains."
    said = [
        [block.get("text") or block["type"] for block in each["content"]] for each in upstream.last.json["messages"]
    ]
    assert said == [["Oslo?"], ["thinking", "tool_use"], ["tool_result"], ["It rains."], ["Sure?"]]
    assert b"Rain in Oslo" in upstream.last.body and KEY not in str(upstream.last.headers)


def test_googles_sdk_counts_and_embeds(google, upstream):
    upstream.play(as_json({"input_tokens": 7}))
    assert google.models.count_tokens(model="m", contents="Hi").total_tokens == 7
    upstream.play(VECTORS)
    for model in ("text-embedding-005", "gemini-embedding-2"):
        assert google.models.embed_content(model=model, contents="Hi").embeddings[0].values == [1, 0]


def test_googles_sdk_lists_models(proxy):
    with genai.Client(vertexai=False, api_key=KEY, http_options={"base_url": url_of(proxy)}) as client:
        assert [model.name for model in client.models.list()] == [client.models.get(model="m").name] == ["models/m"]


def test_googles_sdk_raises_at_a_broken_stream(google, upstream):
    upstream.play(as_events(claude_events("A heron.")[:4]))
    with pytest.raises(errors.ServerError, match="ended before it was complete"):
        list(google.models.generate_content_stream(model="m", contents="Hi"))


def test_a_forwarded_call_to_gemini_is_metered_and_shown(proxy, upstream):
    upstream.play(gemini({"text": "A heron."}))
    body = {"contents": [{"role": "user", "parts": [{"text": "Name a bird."}]}]}
    reply = proxy.http().post(
        f"{url_of(proxy)}/v1beta/models/theirs:streamGenerateContent?alt=sse&key={KEY}", json=body
    )
    assert proxy.logged(reply).items() >= {"asked": "theirs", "caller": "ann", "prompt_tokens": 9}.items()
    record = proxy.folder / "calls.jsonl"
    eventually(lambda: reply.headers["x-dragoman-request-id"] in record.read_text())
    assert "A heron." in command("show", "--new", record).stdout
    assert KEY not in record.read_text() + upstream.last.path


def test_boto3_streams_thinking_and_a_call(aws, upstream):
    upstream.play(claude(thought("Hm", "sig-1"), use("weather", {"city": "Oslo"})))
    tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]}
    events = list(aws.converse_stream(modelId="m", messages=HI, toolConfig=tools)["stream"])
    deltas = [each["contentBlockDelta"]["delta"] for each in events if "contentBlockDelta" in each]
    assert {"reasoningContent": {"signature": "sig-1"}} in deltas
    assert json.loads("".join(each["toolUse"]["input"] for each in deltas if "toolUse" in each)) == {"city": "Oslo"}
    whole = aws.converse(modelId="m", messages=HI, toolConfig=tools)
    assert (whole["stopReason"], whole["usage"]) == ("tool_use", events[-1]["metadata"]["usage"])
    assert whole["ResponseMetadata"]["RequestId"]


def test_boto3_raises_by_the_errors_name(aws, upstream):
    upstream.play(claude_error(400))
    with pytest.raises(aws.exceptions.ValidationException):
        aws.converse(modelId="m", messages=HI)
    upstream.play(as_events([*claude_events("A heron.")[:4], {"type": "error", "error": {"type": "rate_limit_error"}}]))
    with pytest.raises(botocore.exceptions.EventStreamError, match="throttlingException"):
        list(aws.converse_stream(modelId="m", messages=HI)["stream"])


def test_boto3_embeds_with_titans_and_coheres_bodies(aws, upstream):
    upstream.play(VECTORS)
    titan = aws.invoke_model(modelId="amazon.titan-embed-text-v2:0", body=json.dumps({"inputText": "Hi"}))
    assert json.load(titan["body"]).items() >= {"embedding": [1, 0], "inputTextTokenCount": 2}.items()
    cohere = aws.invoke_model(
        modelId="cohere.embed-v4:0", body=json.dumps({"texts": ["Hi"], "input_type": "clustering"})
    )
    assert json.load(cohere["body"])["embeddings"] == [[1, 0]]


def test_the_sdks_read_past_a_keep_alive(proxy, aws, google, upstream):
    upstream.play(as_frames([KEEP_ALIVE, frame("messageStop", {"stopReason": "end_turn"})]))
    assert list(aws.converse_stream(modelId="theirs", messages=HI)["stream"]) == [
        {"messageStop": {"stopReason": "end_turn"}}
    ]
    upstream.play(Reply([keep_alive(EVENTS)], headers={"content-type": EVENTS.content_type}))
    assert [chunk.text for chunk in google.models.generate_content_stream(model="theirs", contents="Hi")] == [""]


def test_anthropics_client_for_bedrock(proxy, upstream):
    upstream.play(claude("A heron."), as_events(claude_events("A heron.")[:4]))
    client = anthropic.AnthropicBedrock(base_url=url_of(proxy), api_key=KEY, aws_region="us-east-1", max_retries=0)
    asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    with client.messages.stream(**asked) as events:
        assert events.get_final_text() == "A heron."
    with pytest.raises((ValueError, anthropic.APIError), match="ended before it was complete"):
        list(client.messages.create(**asked, stream=True))


def test_anthropics_client_for_vertex(proxy, upstream):
    upstream.play(claude("A heron."), as_json({"input_tokens": 7}))
    client = anthropic.AnthropicVertex(base_url=url_of(proxy), access_token=KEY, project_id="p", region="global")
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    with client.messages.stream(**asked, max_tokens=9) as events:
        assert events.get_final_text() == "A heron."
    assert client.messages.count_tokens(**asked).input_tokens == 7
    assert KEY not in repr(upstream.asked)
