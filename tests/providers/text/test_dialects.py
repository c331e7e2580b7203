import json
import random
import re
from collections import namedtuple

import jsonschema
import pytest
from dragoman.providers.core.events import CallArguments, CallStart, Finish, Reasoning, Text
from dragoman.providers.core.request import Tool
from dragoman.providers.text.dialects import DIALECTS
from dragoman.providers.text.parsing.base import Dialect
from dragoman.providers.text.parsing.output_format import Circumstances, output_format_of
from dragoman.providers.text.parsing.parameters import MAX_EXPANSION
from dragoman.providers.text.parsing.parser import OutputParser
from dragoman.providers.text.parsing.scanner import MAX_CALL_SIZE
from dragoman.providers.text.templates.messages import Called
from support import fakes
from support.fakes import vllm_on_triton
from support.offline import WEATHER, assistant, random_cuts, result, routed, user
from support.upstream import as_json

TYPES = {"text": "string", "from": "string", "count": "integer", "on": "boolean", "items": "array", "more": "object"}
SAVE = {
    "name": "files.save-as",
    "parameters": {"type": "object", "properties": {k: {"type": t} for k, t in TYPES.items()}},
}
TOOLS = [WEATHER, {"type": "function", "function": SAVE}]
OSLO = ("weather", {"city": "Oslo", "days": 2})
ARGS = '{"city": "Oslo", "days": 2}'
CALL = f'{{"name": "weather", "arguments": {ARGS}}}'
XML = "<tool_name>weather</tool_name>\n<parameters>\n<city>Oslo</city>\n<days>2</days>\n</parameters>"
PAIRS = (("city", "Oslo", "string"), ("days", "2", "number"))


def each_argument(pattern):
    return "".join(pattern.format(key, value, kind, json.dumps(kind == "string")) for key, value, kind in PAIRS)


def wide(text):
    return text.replace("|", "\uff5c").replace("_", "\u2581")


def dsml(section, space=""):
    arguments = each_argument('<@parameter name="{0}" string="{3}">{1}</@parameter>\n')
    call = f'<@{section}>\n<@invoke name="weather">\n{arguments}</@invoke>\n</@{section}>'
    return call.replace("@", f"\uff5cDSML\uff5c{space}")


# What each model writes for one call, after the prompt's end.
WRITTEN = {
    "hermes": f"<tool_call>\n{CALL}\n</tool_call>",
    "gorilla": "<<function>>weather(city='Oslo', days=2)",
    "firefunction-v1": f"<functioncall>{CALL}",
    "firefunction-v2": f" functools[{CALL}]",
    "functionary-v2": f"weather\n<|content|>{ARGS}",
    "functionary-v3": f"weather\n{ARGS}",
    "claude-xml": f"<function_calls>\n<invoke>\n{XML}\n</invoke>\n",
    "llama3": CALL.replace("arguments", "parameters"),
    "mistral": f"[TOOL_CALLS][{CALL}]",
    "qwen3-coder": "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    "ministral": f"[TOOL_CALLS]weather[ARGS]{ARGS}",
    "harmony": f"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{ARGS}",
    "gemma-4": '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>',
    "glm": "<tool_call>weather\n"
    + each_argument("<arg_key>{0}</arg_key>\n<arg_value>{1}</arg_value>\n")
    + "</tool_call>",
    "deepseek-v3": wide(
        f"<|tool_calls_begin|><|tool_call_begin|>function<|tool_sep|>weather\n```json\n{ARGS}\n```"
        "<|tool_call_end|><|tool_calls_end|>"
    ),
    "deepseek-v3.1": wide(
        f"<|tool_calls_begin|><|tool_call_begin|>weather<|tool_sep|>{ARGS}<|tool_call_end|><|tool_calls_end|>"
    ),
    "deepseek-v3.2": dsml("function_calls"),
    "deepseek-v4": dsml("tool_calls"),
    "deepseek-v4.1": dsml("calls", " "),
    "kimi-k2": "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:13<|tool_call_argument_begin|>"
    f"{ARGS}<|tool_call_end|><|tool_calls_section_end|>",
    "kimi-k3": '<|open|>response<|sep|><|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="weather" '
    + 'index="1"<|sep|>'
    + each_argument('<|open|>argument key="{0}" type="{2}"<|sep|>{1}<|close|>argument<|sep|>')
    + "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
    "minimax-m1": f"<tool_calls>\n{CALL}\n</tool_calls>",
    "minimax-m2": '<minimax:tool_call>\n<invoke name="weather">\n'
    + each_argument('<parameter name="{0}">{1}</parameter>\n')
    + "</invoke>\n</minimax:tool_call>",
    "minimax-m3": '<tool_call>\n<invoke name="weather"><city>Oslo</city><days>2</days></invoke>\n</tool_call>'.replace(
        "<", "]<]minimax[>[<"
    ),
    "apertus": f'<|tools_prefix|>[{{"weather": {ARGS}}}]<|tools_suffix|>',
    "apriel": f"<tool_calls>[{CALL}]</tool_calls>",
    "cohere": f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "weather", "parameters": {ARGS}}}]<|END_ACTION|>',
    "command-r": f'Action: ```json\n[\n    {{"tool_name": "weather", "parameters": {ARGS}}}\n]\n```',
    "gigachat-3": f"<|message_sep|>\n\nfunction call<|role_sep|>\n{CALL}",
    "gigachat-3.1": f"<|function_call|>{CALL}",
    "phi-4": f"<|tool_call|>[{CALL}]<|/tool_call|>",
    "granite-3": f"<|tool_call|>[{CALL}]",
    "hunyuan": (
        "<tool_calls>\n<tool_call>weather<tool_sep>\n"
        + each_argument("<arg_key>{0}</arg_key>\n<arg_value>{1}</arg_value>\n")
        + "</tool_call>\n</tool_calls>"
    ).replace(">", ":opensource>"),
    "inkling": f'weather<|content_invoke_tool_json|>{{"name":"weather","args":{ARGS}}}<|end_message|>',
    "lfm2": '<|tool_call_start|>[weather(city="Oslo", days=2)]<|tool_call_end|>',
    "minicpm": '<function name="weather">' + each_argument('<param name="{0}">{1}</param>') + "</function>",
    "muse": ' to=weather<|message|><atem:function_calls>\n<atem:invoke name="weather">\n'
    + each_argument('<atem:parameter name="{0}">{1}</atem:parameter>\n')
    + "</atem:invoke>\n</atem:function_calls>",
    "nemotron-v2": f"<TOOLCALL>[{CALL}]</TOOLCALL>",
    "pythonic": '[weather(city="Oslo", days="2")]',
    "functiongemma": "<start_function_call>call:weather{city:<escape>Oslo<escape>,days:<escape>2<escape>}"
    "<end_function_call>",
    "seed-oss": "<seed:tool_call>\n<function=weather>\n"
    + each_argument("<parameter={0}>{1}</parameter>\n")
    + "</function>\n</seed:tool_call>",
    "solar": f"<|tool_calls|><|tool_call:begin|>a1b2<|tool_call:name|>weather<|tool_call:args|>{ARGS}<|tool_call:end|>",
}
BITS = [
    *"a é😀\"'\\{}[]()<>,:\n",
    "true",
    "5",
    "</tool_call>",
    "<tool_call>",
    "<<function>>",
    ">>>",
    "functools[",
    "[TOOL_CALLS]",
]
BITS += ["<functioncall>", "</invoke>", "<|from|>", "<think>", "</function_calls>", "__import__('os')"]


@pytest.fixture(params=sorted(DIALECTS.built_in))
def name(request):
    return request.param


@pytest.fixture(autouse=True)
def any_turns_will_do(monkeypatch):
    """These tests are about calls, so ChatML stands in for each family's own template."""
    monkeypatch.setattr(Dialect, "rules_out", lambda *_: False)


def model(name, *outputs, finish="stop", **route):
    route = {"template": "chatml"} | route if DIALECTS.find(name).needs_own_template else route
    return routed("triton", "llm", vllm_on_triton(*outputs, finish=finish), tools=name, **route)


def ask(name, output, finish="stop", **options):
    return model(name, output, finish=finish).chat(**{"tools": TOOLS, "stream": True} | options)


Parsed = namedtuple("Parsed", "text reasoning calls finish")


def parse(name, pieces, finish="stop", tools=TOOLS, **circumstances):
    """Without the rest of the proxy, which is many times faster."""
    dialect = DIALECTS.find(name)()
    offered = {each["function"]["name"]: Tool(**each["function"]) for each in tools}
    parser = OutputParser(output_format_of(dialect), offered, Circumstances(**{"start": dialect.lead} | circumstances))
    events = parser.feed([*map(Text, [pieces] if isinstance(pieces, str) else pieces), Finish(finish)])
    text, reasoning = ("".join(event.text for event in events if type(event) is kind) for kind in (Text, Reasoning))
    names = [event.name for event in events if type(event) is CallStart]
    arguments = [json.loads(event.text) for event in events if type(event) is CallArguments]
    return Parsed(text, reasoning, list(zip(names, arguments, strict=True)), events[-1].reason)


def written(name, text, calls):
    dialect = DIALECTS.find(name)()
    called = [Called("call00001", tool, json.dumps(values, ensure_ascii=False), values) for tool, values in calls]
    return dialect.write_answer(text, called).removeprefix(dialect.lead)


def random_call(chance, name):
    def text():
        return "".join(chance.choices(BITS, k=chance.randint(0, 6)))

    key = "a key" if name in ("gemma-4", "functiongemma", "minimax-m3") else text()  # they have no quotes for keys
    values = {"text": text(), "from": text(), "count": chance.randint(-9, 10**20), "on": chance.random() < 0.5}
    values |= {"items": [f"a{text()}", 1.5, None], "more": {key: [True, {"b": f"a{text()}"}]}}
    return SAVE["name"], {key: values[key] for key in chance.sample(sorted(values), chance.randint(0, 6))}


def test_a_call_as_the_model_writes_it(name, stream):
    answer = ask(name, WRITTEN[name], stream=stream)
    assert (answer.calls, answer.text, answer.finish) == ([OSLO], "", "tool_calls")


def test_what_is_rendered_parses_back_for_every_split(name):
    for seed in range(40):
        chance = random.Random(seed)
        text, calls = (
            chance.choice(["", "Let me see."]),
            [random_call(chance, name) for _ in range(chance.randint(1, 3))],
        )
        answer = parse(name, random_cuts(written(name, text, calls), chance))
        assert (answer.calls, answer.text.strip()) == (calls, text), seed


def test_each_call_has_an_id_of_its_own():
    assert len({call_id for call_id, _, _ in ask("hermes", WRITTEN["hermes"] * 3).tool_calls}) == 3


def test_any_output_gives_the_same_result_for_every_split(name):
    """The fuzzer: mangled calls and stray markers never raise."""
    dialect = DIALECTS.find(name)()
    markers = [*dialect.openers, *dialect.closers, *dialect.markup, *sum(dialect.thinking, ("<think>", "</think>"))]
    for seed in range(60):
        chance = random.Random(seed)
        pieces = re.findall(r"\w+|.", written(name, "So", [OSLO, random_call(chance, name)]), re.DOTALL)
        for _ in range(chance.randint(1, 4)):
            at = chance.choice([0, chance.randrange(len(pieces) + 1), chance.randrange(len(pieces) + 1)])
            pieces[at : at + chance.randint(0, 3)] = chance.choices(
                chance.choice([BITS, pieces, markers]), k=chance.randint(0, 2)
            )
        output = "".join(pieces)
        finish = chance.choice(["stop", "length"])
        closer = dialect.thinking[0][1] if dialect.thinking else "</think>"
        forced = dialect.call_start(chance.choice([None, "weather"]))
        odd = [{"start": forced}, {"thinking_closer": closer}, {"lacks_special_tokens": True, "may_be_stopped": True}]
        circumstances = chance.choice([{}, {}, *odd])
        whole = parse(name, output, finish, **circumstances)
        for split in (list(output), random_cuts(output, chance)):
            assert parse(name, split, finish, **circumstances) == whole, (output, circumstances)


def test_prose_streams_at_once_and_a_false_marker_is_released(name):
    pieces = ["Use ", "a < b, ", "functools, ", "[1], {x} and >> too. <"]
    answer = ask(name, [written(name, "", []), *pieces])
    deltas = [each["choices"][0]["delta"].get("content") for each in answer.events if each["choices"]]
    assert (answer.text, answer.finish) == ("".join(pieces), "stop") and deltas[1].strip() == "Use"


def test_a_cut_call_is_never_completed(name):
    output = WRITTEN[name]
    for size in range(1, output.rindex("2") + 2):
        answer = parse(name, output[:size], "length")
        assert (answer.calls, answer.finish) == ([], "length"), output[:size]


def test_a_call_of_an_unknown_tool_comes_back_as_text(name):
    answer = parse(name, WRITTEN[name].replace("weather", "other"))
    assert not answer.calls and "other" in answer.text and "Oslo" in answer.text and answer.finish == "stop"


def test_a_call_drafted_while_thinking_is_no_call(name):
    answer = parse(name, list(f"<think>\n{WRITTEN[name].strip()}</think>\n{WRITTEN[name]}"))
    assert answer.calls == [OSLO] and "Oslo" in answer.reasoning and not answer.text


@pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder", "mistral", "glm", "deepseek-v4", "minimax-m2", "kimi-k2"])
def test_a_call_ends_thinking_that_is_never_closed(dialect):
    output = f"<think>Hm.{WRITTEN[dialect]}"
    assert parse(dialect, list(output)) == ("", "Hm.", [OSLO], "tool_calls")
    assert parse(dialect, output, "length") == ("", output.removeprefix("<think>"), [], "length")


@pytest.mark.parametrize(
    ("dialect", "output"),
    [
        (
            "harmony",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final <|constrain|>x<|message|>Rain.",
        ),
        ("muse", " to=self<|message|>Hm.<|eom|><|start|>assistant to=user<|message|>Rain."),
        ("solar", "<|think|>Hm.<|end|><|begin|>assistant<|content|>Rain.<|end|>"),
        ("inkling", "<|content_thinking|>Hm.<|end_message|><|message_model|><|content_text|>Rain.<|end_message|>"),
        ("cohere", "<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Rain.<|END_RESPONSE|>"),
        ("gemma-4", "<|channel>thought\nHm.<channel|>Rain."),
        ("minimax-m3", "<mm:think>Hm.</mm:think>Rain."),
        ("gemma-4", "<|channel>Ra<|channel>thought\nHm.<channel|>in.<channel|>"),
        ("kimi-k3", "<|open|>think<|sep|>Hm.<|open|>response<|sep|>Rain.<|close|>response<|sep|>"),
        ("harmony", "<|channel|> analysis<|message|> Hm.<|end|><|start|> assistant<|channel|> final<|message|> Rain."),
        ("harmony", "<|channel|>commentary to=assistant<|channel|>analysis<|message|>Hm.<|end|>Rain."),
    ],
)
@pytest.mark.parametrize("tools", [TOOLS, []], ids=["tools", "no-tools"])
def test_a_familys_reasoning_and_answer(dialect, output, tools):
    assert parse(dialect, list(output), tools=tools) == ("Rain.", "Hm.", [], "stop")


def test_tool_choice(name):
    none = model(name, written(name, "Fine.", []))
    assert none.chat(tools=TOOLS, tool_choice="none").text == "Fine." and "weather" not in none.sent["text_input"]
    dialect = DIALECTS.find(name)()
    for choice, tool in (("required", None), ({"type": "function", "function": {"name": "weather"}}, "weather")):
        start = dialect.call_start(tool)
        rest = (dialect.lead + written(name, "", [OSLO])).partition(start)[2] or WRITTEN[name].removeprefix(start)
        completion = {"choices": [{"text": rest, "finish_reason": "stop"}]}
        forced = routed("openai", "llm", as_json(completion), tools=name, template="chatml")  # it enforces no schema
        assert forced.chat(tools=TOOLS, tool_choice=choice).calls == [OSLO]
        assert forced.sent["prompt"].endswith(start)
    assert ask(name, written(name, "", [OSLO, OSLO]), parallel_tool_calls=False).calls == [OSLO]


def enforced_schema(proxy):
    return json.loads(json.loads(proxy.sent["sampling_parameters"])["structured_outputs"])["json"]


@pytest.mark.parametrize("dialect", ["hermes", "mistral", "ministral", "harmony", "kimi-k2", "deepseek-v3", "cohere"])
def test_a_named_call_is_held_to_its_schema(dialect, stream):
    proxy = model(dialect, ARGS)
    named = {"type": "function", "function": {"name": "weather"}}
    assert proxy.chat(tools=TOOLS, tool_choice=named, stream=stream, stop="END").calls == [OSLO]
    assert enforced_schema(proxy) == WEATHER["function"]["parameters"]
    assert model(dialect, ARGS[:-1], finish="length").chat(tools=TOOLS, tool_choice=named).calls == []


@pytest.mark.parametrize("dialect", [name for name in WRITTEN if DIALECTS.find(name).also_reads_json])
def test_a_strict_tool_is_held_to_its_schema_where_arguments_are_tagged(dialect):
    proxy = model(dialect, ARGS, template="chatml")
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
    answer = proxy.chat(tools=[strict], tool_choice="required")
    assert (answer.calls, answer.text, answer.changed) == ([OSLO], "", set())
    assert enforced_schema(proxy) == WEATHER["function"]["parameters"]
    proxy.chat(tools=[WEATHER], tool_choice="required")
    assert "structured_outputs" not in proxy.sent["sampling_parameters"]


@pytest.mark.parametrize("dialect", ["hermes", "mistral", "llama3", "nemotron-v2"])
def test_a_required_call_is_held_to_the_schema_of_some_tool(dialect):
    parameters = {"properties": {"on": {"$ref": "#/$defs/flag"}}, "$defs": {"flag": {"type": "boolean"}}}
    tools = [WEATHER, {"type": "function", "function": {"name": "light", "parameters": parameters}}]
    key = "parameters" if dialect == "llama3" else "arguments"
    proxy = model(dialect, json.dumps({"name": "light", key: {"on": True}}))
    assert proxy.chat(tools=tools, tool_choice="required").calls == [("light", {"on": True})]
    allows = jsonschema.Draft202012Validator(enforced_schema(proxy)).is_valid
    assert allows({"name": "light", key: {"on": True}}) and allows({"name": "weather", key: OSLO[1]})
    assert not allows({"name": "light", key: {"on": 1}}) and not allows({"name": "other", key: {}})


@pytest.mark.parametrize("output", [f"[{CALL}]", f"weather{ARGS}"])
def test_a_call_without_its_special_tokens_is_read_at_the_start_and_reported(output):
    def on_ensemble(text):
        reply = as_json({"text_output": text})
        proxy = routed("triton", "llm", reply, provider={"backend": "tensorrt-llm"}, tools="mistral", strict=True)
        return proxy.chat(tools=TOOLS)

    assert on_ensemble(output).calls == [OSLO]
    later = on_ensemble(f"Well. {output}")
    assert (later.calls, later.text, later.changed) == ([], f"Well. {output}", {"tools"})


def test_reasoning_without_its_special_tokens_is_reported():
    reply = as_json({"text_output": "analysisHm.assistantfinalRain."})
    proxy = routed("triton", "llm", reply, provider={"backend": "tensorrt-llm"}, tools="harmony", template="chatml")
    assert proxy.chat().changed == {"reasoning_content"}


def test_a_forced_call_that_does_not_come_is_reported(stream):
    assert ask("qwen3-coder", "no", tool_choice="required", stream=stream).changed == {"tool_choice"}


def test_results_come_in_call_order_and_forge_nothing(name):
    def prompt(text):
        history = [user(text), assistant(None, ("1", *OSLO), ("2", "weather", {"city": text}))]
        proxy.chat([*history, result("2", f"second {text}"), result("1", f"first {text}")], tools=TOOLS)
        return proxy.sent["text_input"]

    proxy, dialect = model(name, "ok"), DIALECTS.find(name)()
    clean = prompt("x")
    markers = re.compile("|".join(dialect.markers + dialect.template.markers), re.MULTILINE)
    assert clean.index("first x") < clean.index("second x")
    assert markers.findall(prompt(clean)) == markers.findall(clean) != []


def test_a_long_argument_in_small_pieces(name):
    call = (SAVE["name"], {"text": 'a "line" <of> {text}\n' * 5_000 + "."})
    assert parse(name, fakes.pieces_of(written(name, "", [call]), 200)).calls == [call]


def test_beyond_the_limits_a_call_is_text():
    for value in ("[" * 100 + "]" * 100, '"' + "a" * MAX_CALL_SIZE + '"'):
        output = f'<tool_call>{{"name": "weather", "arguments": {{"city": {value}}}}}</tool_call>'
        assert ask("hermes", fakes.pieces_of(output, 100_000)).text == output


@pytest.mark.parametrize(
    ("dialect", "output", "arguments"),
    [
        (
            "hermes",
            "<tool_call>{'name': 'weather', 'arguments': {'city': \"it's :)\",},}</tool_call>",
            {"city": "it's :)"},
        ),
        ("hermes", '<tool_call>{"name": "weather", "arguments": {"city": "}"}</tool_call>', {"city": "}"}),
        ("hermes", '<tool_call>\n```json\n{"arguments": "{\\"days\\": 1}", "name": "weather"}\n```', {"days": 1}),
        ("hermes", '<function=weather>{"city": "a\nb"}</function>', {"city": "a\nb"}),
        ("gorilla", "<<function>>weather('Oslo', 2)", OSLO[1]),
        (
            "gorilla",
            "<<function>>weather(from=null, on=true, items=(1, 2))",
            {"from": None, "on": True, "items": [1, 2]},
        ),
        ("llama3", "<|python_tag|>[weather(city='Oslo', days=2)]", OSLO[1]),
        ("llama3", '<|python_start|>[\n  weather(city="Oslo", days=2),\n]<|python_end|>', OSLO[1]),
        ("qwen3-coder", "<function= 'weather' >\n<parameter= days >\n 2.0 \n</parameter></function>", {"days": 2}),
        ("qwen3-coder", f"<tool_call>\n<function=functions.weather>\n{ARGS}\n</function>", OSLO[1]),
        ("glm", f"<tool_call>{CALL}</tool_call>", OSLO[1]),
        ("glm", "<tool_call>weather</tool_call>", {}),
        ("lfm2", "<|tool_call_start|>[weather(city='l'Aquila (x)', days=2)]", {"city": "l'Aquila (x)", "days": 2}),
        ("glm", "<tool_call>weather<arg_key>days</arg_key><arg_value>2</tool_call>", {"days": 2}),
        ("minimax-m2", "<invoke name=weather><parameter name='days'>2</parameter></invoke>", {"days": 2}),
        ("gemma-4", "<|tool_call>call:weather{city:Oslo Nord, the days:2}", {"city": "Oslo Nord", "the days": 2}),
        ("gemma-4", "<|tool_call>:weather{days:2}<tool_call|>", {"days": 2}),
        ("kimi-k2", "<|tool_call_begin|> weather:0 <|tool_call_argument_begin|><|tool_call_end|>", {}),
        ("harmony", f" to=weather<|channel|>analysis json<|message|>{ARGS}", OSLO[1]),
        ("mistral", f"[TOOL_CALLS]weather[CALL_ID]abc123456[ARGS]{ARGS}", OSLO[1]),
        (
            "claude-xml",
            f"<function_calls><invoke>{XML.replace('Oslo', '007 & <b>')}</invoke>",
            {"city": "007 & <b>", "days": 2},
        ),
    ],
)
def test_slips_and_variants(dialect, output, arguments):
    assert ask(dialect, output).calls == [("weather", arguments)]


def test_python_calls_are_never_evaluated(tmp_path):
    output = f"<<function>>weather(city=open({str(tmp_path / 'x')!r}, 'w'))"
    assert ask("gorilla", output).text == output and not (tmp_path / "x").exists()


def test_tools_without_a_dialect_say_what_to_add():
    assert "tools: hermes" in routed("triton", "llm").chat(tools=TOOLS).error["message"]


def test_legacy_claude_has_its_dialect_by_default(stream):
    proxy = routed("anthropic", "claude-2.1", fakes.legacy_claude(WRITTEN["claude-xml"]))
    assert (
        proxy.chat(tools=TOOLS, stream=stream).calls == [OSLO] and "</function_calls>" in proxy.sent["stop_sequences"]
    )


@pytest.mark.parametrize("second", [" you say where?", "Could you say where?"], ids=["continued", "repeated"])
def test_prefill_asks_again_when_no_call_begins(stream, second):
    listing = as_json({"data": [{"id": "Arch-Function"}]})
    replies = listing, fakes.openai_host("I cannot"), fakes.openai_host(second), fakes.openai_host(WRITTEN["hermes"])
    proxy = routed("openai", "auto", *replies, tools="hermes", prefill=["Could"])
    assert proxy.chat(tools=TOOLS, stream=stream).text == "Could you say where?"
    assert proxy.sent["messages"][-1] == {"role": "assistant", "content": "Could"}
    sent = [proxy.sent[key] for key in ("model", "continue_final_message", "add_generation_prompt")]
    assert sent == ["Arch-Function", True, False]
    assert proxy.chat(tools=TOOLS, stream=stream).calls == [OSLO] and len(proxy.asked) == 4


def test_no_prefill_without_tools_or_after_a_result():
    proxy = routed("openai", "arch", fakes.openai_host("Rain."), tools="hermes", prefill=True)
    after = [user("x"), assistant(None, ("1", *OSLO)), result("1", "rain")]
    assert (proxy.chat().text, proxy.chat(after, tools=TOOLS).text, len(proxy.asked)) == ("Rain.", "Rain.", 2)


def test_where_the_provider_gives_no_reason_an_open_call_counts_as_cut():
    def unexplained(output):
        return routed("triton", "llm", as_json({"text_output": output}), tools="hermes").chat(tools=TOOLS)

    cut, whole = unexplained(WRITTEN["hermes"].partition("}")[0]), unexplained(WRITTEN["hermes"])
    assert (cut.calls, cut.finish, whole.calls, whole.finish) == ([], "length", [OSLO], "tool_calls")


def test_a_call_that_a_stop_string_cuts_is_not_completed():
    assert ask("hermes", WRITTEN["hermes"], stop=', "days"').calls == []


@pytest.mark.parametrize(
    ("dialect", "output", "count"),
    [
        *((name, f"{WRITTEN[name]}}}", 1) for name in list(WRITTEN)[:16] if name != "claude-xml"),
        ("llama3", f"{CALL} ; {CALL}, {CALL}", 3),
        ("llama3", f"[ {CALL}, {CALL} ]", 2),
        ("mistral", f"[TOOL_CALLS] [TOOL_CALLS] {CALL}, {CALL}", 2),
        ("seed-oss", f"<seed:tool_call>\n<function={CALL}</function></seed:tool_call>", 1),
        ("hermes", f"<tool_call><tool_call>{CALL}</function_call></tool_call>", 1),
        ("hermes", f"<tool_call>\n<function=weather>{ARGS}</function>\n</tool_call>", 1),
        ("hermes", f"```json\n{json.dumps(json.loads(CALL), indent=2)}\n```", 1),
        ("hermes", '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}, "days": 2}</tool_call>', 1),
        ("hermes", f"<think>a</think><think>{WRITTEN['hermes']}</think>{WRITTEN['hermes']}<think>{CALL}</think>", 1),
        ("qwen3-coder", "<function=weather>\n<parameter=city>\nOslo\n<parameter=days>\n2\n</function>\n" * 2, 2),
    ],
)
def test_no_markup_is_left_beside_a_call(dialect, output, count):
    for split in ([output], list(output)):
        answer = parse(dialect, split)
        assert (answer.calls, answer.text) == ([OSLO] * count, "")


@pytest.mark.parametrize("dialect", ["hermes", "claude-xml", "qwen3-coder"])
def test_a_closer_that_the_limit_cuts_is_not_text(dialect):
    assert ask(dialect, written(dialect, "", [OSLO])[:-4], "length").text == ""


def test_xml_values_end_at_their_own_closer():
    inner = "<city>a</city>\n<p>"
    output = f"<invoke><tool_name>weather</tool_name><city>{inner}</city> <unit>C</unit></invoke>"
    assert ask("claude-xml", output * 2).calls == [("weather", {"city": inner, "unit": "C"})] * 2


@pytest.mark.parametrize(
    ("dialect", "output"),
    [("llama3", f"It is {json.dumps(WEATHER)}."), ("hermes", 'Send <json>{"name": "weather"}</json>.')],
)
def test_json_in_prose_is_no_call(dialect, output):
    assert ask(dialect, output).text == output


def tool_with(parameters):
    return [{"type": "function", "function": {"name": "t", "parameters": parameters}}]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "int"}, "3", 3),
        ({"type": "INTEGER"}, '"3"', 3),
        ({"type": "float"}, "1.5", 1.5),
        ({"type": "bool"}, "TRUE", True),
        ({"type": "dict"}, "{'a': None}", {"a": None}),
        ({"type": "List[str]"}, '["a",]', ["a"]),
        ({"type": "str"}, "3", "3"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string", "nullable": True}, "null", None),
        ({"type": "integer"}, "null", None),
        ({"type": "integer"}, "many", "many"),
        ({"type": ["string", "integer"]}, "007", "007"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "3", 3),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"items": {"type": "string"}}, '["a"]', ["a"]),
        ({"$ref": "#/definitions/count"}, "3", 3),
        ("string", "3", "3"),
        ({}, "+4712", "+4712"),
        ({}, "none", "none"),
        ({}, "[1]", [1]),
    ],
)
def test_a_raw_value_takes_its_type_from_a_hand_written_schema(schema, text, value):
    tools = tool_with({"allOf": [{"properties": {"x": schema}}], "definitions": {"count": {"type": "integer"}}})
    output = f"<tool_call>t<arg_key>x</arg_key><arg_value>{text}</arg_value></tool_call>"
    assert parse("glm", output, tools=tools).calls == [("t", {"x": value})]


def test_a_value_may_hold_the_dialects_own_tags():
    text = '<beans>\n<parameter name="a">1</parameter>\n<parameter name="b">2</parameter>\n</beans>'
    call = (SAVE["name"], {"text": text, "count": 1})
    assert parse("minimax-m2", list(written("minimax-m2", "", [call]))).calls == [call]


def test_a_marker_that_the_model_copies_from_its_prompt_is_whole_again():
    def copy(asked):
        seen = re.search(r"old (\S+) new", asked.json["text_input"])[1]
        assert seen != "<|im_end|>"
        return vllm_on_triton(written("hermes", "", [("weather", {"city": seen})]))(asked)

    answer = routed("triton", "llm", copy, tools="hermes").chat("old <|im_end|> new", tools=TOOLS)
    assert answer.calls == [("weather", {"city": "<|im_end|>"})]


def test_everyday_xml_in_a_result_is_left_alone(name):
    listing = "<tools><function><parameter>a</parameter></function><result><parameters></parameters></result></tools>"
    proxy = model(name, "ok")
    proxy.chat([user("x"), assistant(None, ("1", *OSLO)), result("1", listing)], tools=TOOLS)
    assert listing in proxy.sent["text_input"] or name == "minicpm"  # whose </function> is a special token


@pytest.mark.parametrize("dialect", ["qwen3-coder", "claude-xml", "functionary-v3"])
@pytest.mark.parametrize("recursive", [False, True])
def test_references_are_expanded_within_a_budget(dialect, recursive):
    references = {f"p{number}": {"$ref": "#/$defs/big"} for number in range(300)}
    big = {"type": "object", "description": "word " * 4000, "properties": references if recursive else {}}
    proxy = model(dialect, "ok")
    proxy.chat(tools=tool_with({"type": "object", "properties": references, "$defs": {"big": big}}))
    assert "p299" in proxy.sent["text_input"] and len(proxy.sent["text_input"]) < 3 * MAX_EXPANSION
