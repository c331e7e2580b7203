"""Real client libraries, through the real proxy."""

import asyncio

import anthropic
import openai
import pytest
from pydantic import BaseModel
from support import fakes
from support.fakes import claude, thought, use
from support.process import claude_at, serving
from support.upstream import as_json


class Forecast(BaseModel):
    city: str
    degrees: int


FORECAST = Forecast(city="Oslo", degrees=3)
MESSAGES = [{"role": "user", "content": "Hi"}]


def weather(city: str) -> str:
    """The weather in a city."""
    return f"rain in {city}"


@pytest.fixture(scope="module")
def settings(tmp_path_factory, upstream):
    config = claude_at(upstream)
    config["providers"]["gpu"] = {"type": "triton", "base_url": upstream.url, "backend": "vllm"}
    config["providers"]["aws"] = {"type": "bedrock", "base_url": upstream.url, "region": "us-east-1", "api_key": "k"}
    config["routes"].append({"model": "hermes", "to": "gpu/llm", "tools": "hermes"})
    with serving(tmp_path_factory.mktemp("proxy"), config) as proxy:
        yield {"base_url": f"{proxy.url}/v1", "api_key": "caller-key"}


@pytest.fixture(params=["m", "hermes"])
def calling_model(request, upstream):
    """It calls `weather`, and then answers."""
    if request.param == "m":
        upstream.play(claude(thought("Hm."), use("weather", {"city": "Oslo"})), claude("It rains."))
    else:
        call = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
        upstream.play(fakes.vllm_on_triton(call, "It rains."))
    return request.param


def test_the_python_sdks_stream_helpers(settings, upstream):
    client = openai.OpenAI(**settings)
    upstream.play(claude(FORECAST.model_dump_json()))
    with client.chat.completions.stream(model="m", messages=MESSAGES, response_format=Forecast) as events:
        assert events.get_final_completion().choices[0].message.parsed == FORECAST
    with client.responses.stream(model="m", input="Hi", text_format=Forecast) as events:
        assert events.get_final_response().output_parsed == FORECAST
    upstream.play(claude(*(use("Forecast", FORECAST.model_dump(), call_id) for call_id in "ab")))
    with client.chat.completions.stream(
        model="m", messages=MESSAGES, tools=[openai.pydantic_function_tool(Forecast)]
    ) as events:
        calls = events.get_final_completion().choices[0].message.tool_calls
    assert [call.function.parsed_arguments for call in calls] == [FORECAST] * 2


def test_langchain_streams_a_tool_loop(settings, calling_model, upstream):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=calling_model, **settings).bind_tools([tool(weather)])
    first, *others = model.stream("Weather?")
    called = sum(others, first)
    assert model.invoke(["Weather?", called, tool(weather).invoke(called.tool_calls[0])]).content == "It rains."
    assert b"rain in Oslo" in upstream.last.body


@pytest.mark.parametrize("method", ["json_schema", "function_calling", "json_mode"])
def test_langchains_structured_output(settings, upstream, method):
    from langchain_openai import ChatOpenAI

    upstream.play(
        claude(use("Forecast", FORECAST.model_dump()) if method == "function_calling" else FORECAST.model_dump_json())
    )
    assert ChatOpenAI(model="m", **settings).with_structured_output(Forecast, method=method).invoke("Hi") == FORECAST


def test_langchains_embeddings(settings, upstream):
    from langchain_openai import OpenAIEmbeddings

    upstream.play(lambda asked: as_json({"embedding": [len(asked.json["inputText"]), 0.5], "inputTextTokenCount": 1}))
    embeddings = OpenAIEmbeddings(
        model="aws/amazon.titan-embed-text-v2:0", check_embedding_ctx_length=False, **settings
    )
    assert embeddings.embed_documents(["a", "bbb"]) == [[1, 0.5], [3, 0.5]]


@pytest.mark.parametrize("interface", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_pydantic_ai(settings, calling_model, upstream, interface):
    from pydantic_ai import Agent
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        agent = Agent(getattr(models, interface)(calling_model, provider=OpenAIProvider(**settings)), tools=[weather])
        async with agent.run_stream("Weather?") as result:
            return await result.get_output()

    assert asyncio.run(run()) == "It rains." and b"rain in Oslo" in upstream.last.body


def test_openai_agents_finishes_a_streamed_tool_loop(settings, calling_model, upstream):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

    async def run():
        model = OpenAIResponsesModel(calling_model, openai.AsyncOpenAI(**settings))
        agent = Agent("forecaster", instructions="Be brief.", model=model, tools=[function_tool(weather)])
        running = Runner.run_streamed(agent, "Weather?", run_config=RunConfig(tracing_disabled=True))
        kinds = [event.type async for event in running.stream_events()]
        return running.final_output, "raw_response_event" in kinds

    assert asyncio.run(run()) == ("It rains.", True) and b"rain in Oslo" in upstream.last.body


def test_anthropics_sdk_runs_a_tool_loop_on_a_text_model(settings, upstream, stream):
    call = '<think>Hm.</think><tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'
    upstream.play(fakes.vllm_on_triton(call, "It rains."))
    client = anthropic.Anthropic(base_url=settings["base_url"].removesuffix("/v1"), api_key="caller-key", max_retries=0)
    options = {"model": "hermes", "max_tokens": 100, "messages": MESSAGES, "stream": stream}
    last = client.beta.messages.tool_runner(tools=[anthropic.beta_tool(weather)], **options).until_done()
    assert last.content[-1].text == "It rains." and b"rain in Oslo" in upstream.last.body
