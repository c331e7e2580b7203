"""Finds out from a model's template alone how the model writes: its dialect, its reasoning, and the end of its turn.

The template renders a made-up call, and the dialect is the one that reads it back with no text left over.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ...core.jsonio import Json
from ..dialects import DIALECTS
from ..dialects.firefunction import FireFunctionV1, FireFunctionV2
from ..dialects.hermes import Hermes
from ..dialects.llama3 import Pythonic
from ..parsing.base import Dialect
from ..parsing.output_format import USUAL_THINKING, OutputFormat
from ..templates import probing
from ..templates.built_in import SPECIAL_TOKEN, WIDE_SPECIAL_TOKEN
from ..templates.escaping import TOKEN, has_bar, is_everyday_tag
from ..templates.probing import Prober
from ..templates.published import Published
from ..templates.sandbox import ChatTemplate, TimeBudget
from ..templates.sources import TemplateSource
from ..templates.variables import find_controls
from .derived import derived_dialects
from .samples import Samples, read_answer, read_call, take_samples

_THINKING_TAG = re.compile(r"<(?:\w+[:|])?think(?:ing|_fast\w*|:\w+)?>|\[THINK\]")
_PROBE_WORD = re.compile(r"Z[a-z]+")
_CUE = re.compile(rf"(?:#+ ?)?[A-Za-z]+:(?=\s*(?:{_PROBE_WORD.pattern}|\Z))")  # as in "### User:"
_ODD_TOKEN = re.compile(r"[\[\]][~!\w]{2,8}[\[\]]")  # as in MiniMax's [e~[


@dataclass(frozen=True, slots=True)
class Findings:
    template: Published
    output_format: OutputFormat  # its dialect is None if none was named or found
    dialect_name: str
    thinking: dict[str, str]  # the markers that this template is seen to use
    other_dialect: str = ""  # the template's own, if it asks for calls that the named one cannot read


def _known_dialects() -> Iterator[tuple[str, Dialect]]:
    for name in dict.fromkeys((*DIALECTS.built_in, *DIALECTS.names())):
        with suppress(ValueError):  # a broken plug-in is reported to those who name it
            yield name, DIALECTS.find(name)()


def _first_token(text: str) -> str:
    """The token that the text starts with, if any."""
    found = TOKEN.match(text.lstrip()) or _ODD_TOKEN.match(text.lstrip())
    return found[0] if found else ""


def _thinking_markers(source: TemplateSource, samples: Samples) -> dict[str, str]:
    """Tags that the source names, and whatever the template writes around earlier reasoning."""
    markers = {tag: f"{tag[0]}/{tag[1:]}" for tag in _THINKING_TAG.findall(source.default + source.tool_use)}
    before, _, after = samples.reasoned.partition(probing.THOUGHT)
    last_line = before.rstrip().rpartition("\n")[2]
    opener = next((token for token in TOKEN.findall(last_line)[-1:] if last_line.endswith(token)), last_line.strip())
    closer = _first_token(after)
    # Before a call, the next token may be the call's own.
    is_closer = probing.ANSWER in after or "/" in closer or "end" in closer.lower()
    if opener and closer and is_closer:
        markers[opener] = closer
    return markers


def _output_format(dialect: Dialect | None, thinking: dict[str, str]) -> OutputFormat:
    if dialect is None:
        return OutputFormat(None, USUAL_THINKING | thinking)
    return OutputFormat(dialect, USUAL_THINKING | _used_thinking(dialect, thinking), dialect.markup)


def _used_thinking(dialect: Dialect | None, thinking: dict[str, str]) -> dict[str, str]:
    return dict(dialect.thinking) if dialect and dialect.thinking else thinking


def _resemblance(dialect: Dialect, call: str) -> int:
    """How much of the dialect's own start of a call the template writes too."""
    start = "".join(dialect.call_start(probing.TOOL_NAME).split())
    written = "".join(call.split())
    return max(size for size in range(len(start) + 1) if start[:size] in written)


def _bare_call(samples: Samples, thinking: dict[str, str]) -> str:
    """The sample of a call, without empty reasoning before it and the end of the turn after it."""
    call = samples.call.strip()
    for marker in (*thinking, *thinking.values()):
        call = call.removeprefix(marker).lstrip()
    end_of_turn = _first_token(samples.earlier_answer.partition(probing.ANSWER)[2])
    return (call.partition(end_of_turn)[0] if end_of_turn else call).rstrip()


def _dialect_for_call(samples: Samples, thinking: dict[str, str]) -> tuple[str, Dialect] | None:
    bare_call = _bare_call(samples, thinking)
    derived = (("derived", each) for each in derived_dialects(bare_call))
    for candidates in (_known_dialects(), derived):
        fitting: list[tuple[tuple[int, int], str, Dialect]] = []
        for name, dialect in candidates:
            reading = read_call(samples, _output_format(dialect, thinking))
            if reading and not reading.before.strip():
                fitting.append(((-_resemblance(dialect, samples.call), len(reading.after.strip())), name, dialect))
        if fitting:
            _, name, dialect = min(fitting, key=lambda entry: entry[0])
            return name, dialect
    # Templates for this form often leave the quotes or commas out of earlier calls. Their models don't.
    if bare_call.startswith(f"[{probing.TOOL_NAME}(zkey1="):
        return "pythonic", Pythonic()
    return None


def _written_call(dialect: Dialect) -> str:
    return dialect.write_answer("", list(probing.calling(probing.ARGUMENTS).calls)).removeprefix(dialect.lead)


def _dialect_for_offer(prober: Prober) -> tuple[str, Dialect] | None:
    """The one that the template asks for, or whose family lists tools as it does."""
    offer = prober.render(probing.ASKING, tools=True)
    shown = set(TOKEN.findall(offer)) - set(TOKEN.findall(prober.render(probing.ASKING)))

    def distance(entry: tuple[str, Dialect]) -> int:
        return len(shown ^ set(TOKEN.findall(_written_call(entry[1]))))

    def fits(dialect: Dialect) -> bool:
        return bool(shown.intersection(dialect.openers[:1])) or any(each in offer for each in dialect.offer_phrases)

    return min((entry for entry in _known_dialects() if fits(entry[1])), key=distance, default=None)


def _dialect_for_answer(samples: Samples) -> tuple[str, Dialect] | None:
    """A template that writes no calls may still frame its answers as a family does."""
    for name, dialect in _known_dialects():
        frames_answer = dialect.markup and dialect.write_answer(probing.ANSWER, []) in samples.last_answer
        if frames_answer and dialect.write_answer("", []):
            return name, dialect
    return None


def _find_dialect(template: ChatTemplate, budget: TimeBudget) -> tuple[str, Dialect] | None:
    # FireFunction's templates take the tools in ways of their own, and render nothing without them.
    for publisher in (Hermes(), FireFunctionV2(), FireFunctionV1()):
        prober = Prober(template, publisher.for_publisher, budget)
        prober.learn_basics(prefers_text=False)
        samples = take_samples(prober)
        if prober.traits.writes_calls:
            # A template may ask for a marker that it leaves out of earlier calls. The model does as it is asked.
            asked_for = _dialect_for_offer(prober) if samples.call.lstrip().startswith("{") else None
            return asked_for or _dialect_for_call(samples, _thinking_markers(template.source, samples))
        if probing.ANSWER in samples.earlier_answer:
            return _dialect_for_answer(samples) or _dialect_for_offer(prober)
    return None


def _reads_calls_of(dialect: Dialect, native: Dialect, samples: Samples, thinking: dict[str, str]) -> bool:
    """As the template writes them, or as their own dialect does."""
    output_format = _output_format(dialect, thinking)
    readings = (read_call(replace(samples, call=call), output_format) for call in (samples.call, _written_call(native)))
    return any(reading and not reading.before.strip() for reading in readings)


def _answer_wrapper(samples: Samples, output_format: OutputFormat) -> tuple[str, ...]:
    """Tags like <answer> and </answer>, which no dialect accounts for."""
    before, after = read_answer(samples.last_answer, samples, output_format)
    opener = before.strip()
    closer = _first_token(after)
    is_pair = TOKEN.fullmatch(opener) and closer.replace("/", "", 1) == opener
    return (opener, closer) if is_pair else ()


def _stops(template: ChatTemplate, samples: Samples, output_format: OutputFormat) -> tuple[str, ...]:
    """The tokens that follow an answer or a call, but for those that also stand between the messages of one turn."""
    after_last = read_answer(samples.last_answer, samples, output_format).after
    after_earlier = read_answer(samples.earlier_answer, samples, output_format).after
    endings = [_first_token(after_last), _first_token(after_earlier)]
    if not any(endings) and after_earlier.strip():  # older templates open the next turn with plain words
        endings.append(after_earlier.rstrip())
    call = read_call(samples, output_format)
    if call and not is_everyday_tag(_first_token(call.after)):
        endings.append(_first_token(call.after))
    after_thought = samples.reasoned.partition(probing.THOUGHT)[2]
    within_turn = re.split(f"{probing.ANSWER}|{probing.TOOL_NAME}", after_thought)[0]
    stops = (str(template.variables["eos_token"]), *(each for each in endings if each not in within_turn))
    return tuple(dict.fromkeys(filter(None, stops)))


def _numbered_tokens_pattern(token: str) -> str:
    """A tokenizer may have thousands like <SPECIAL_17>. A pattern for each would make every search that much slower."""
    return re.sub(r"\d+", r"\\d{1,9}", re.escape(token))


def _markers(prober: Prober, stops: tuple[str, ...], thinking: dict[str, str]) -> tuple[str, ...]:
    """Patterns for what could forge a turn, a call or a result. The tags in which tools are listed cannot."""
    template = prober.template
    conversation = (probing.ASKING, probing.ANSWERING, probing.ASKING_AGAIN)
    turns = prober.render(probing.SYSTEM, *conversation) or prober.render(*conversation)
    between_turns = turns.partition(probing.QUESTION)[2]
    around_system = re.search(rf"\S*\s*{probing.INSTRUCTION}\s*\S*", turns)
    call_and_result = prober.render(probing.ASKING, probing.calling(probing.ARGUMENTS)).partition(probing.QUESTION)[2]
    in_source = TOKEN.findall(template.source.default + template.source.tool_use)

    tokens = {*TOKEN.findall(between_turns), *_ODD_TOKEN.findall(between_turns)}
    tokens.update(TOKEN.findall(around_system[0] if around_system else ""))
    tokens.update(TOKEN.findall(prober.traits.image_placeholder))
    tokens.update(token for token in TOKEN.findall(call_and_result) if not is_everyday_tag(token))
    tokens.update(token for token in in_source if has_bar(token) or token.startswith(("[", "<<")))
    tokens -= {marker for marker in (*thinking, *thinking.values()) if not has_bar(marker)}
    tokens.update(filter(_first_token, stops))
    tokens.update(str(template.variables[name]) for name in ("bos_token", "eos_token"))

    general = (SPECIAL_TOKEN, WIDE_SPECIAL_TOKEN)

    def needs_pattern(token: str) -> bool:
        return len(token) > 1 and not re.fullmatch("|".join(general), token)

    patterns = {re.escape(token) for token in tokens if needs_pattern(token)}
    patterns.update(_numbered_tokens_pattern(token) for token in template.source.special_tokens if needs_pattern(token))
    # Plain words count only where no token parts the turns.
    cues = [] if TOKEN.search(between_turns) else sorted(set(_CUE.findall(turns)))
    return (*general, *sorted(patterns), *(rf"(?<!\w){re.escape(cue)}" for cue in cues))


def _first_token_of_prompt(prober: Prober) -> str:
    """Empty if the tokenizer's first token merely opens each turn, as SmolLM2's does. No server adds such a one."""
    bos = str(prober.template.variables["bos_token"])
    without_variable = prober.render_question({"bos_token": ""})
    opens_turns = without_variable.startswith(bos) and without_variable.count(bos) > 1
    return "" if opens_turns else bos


def examine(source: TemplateSource, variables: Json, named: tuple[str, Dialect] | None) -> Findings:
    """`named` is the route's own choice of a dialect, with its name. It blocks."""
    template = ChatTemplate(source, variables)
    budget = TimeBudget()
    native_name, native = _find_dialect(template, budget) or ("", None)
    name, dialect = named or (native_name, native)
    publisher = dialect or Hermes()
    prober = Prober(template, publisher.for_publisher, budget)
    prober.learn_basics(publisher.arguments_as_text)
    prober.learn_details()
    samples = take_samples(prober)
    thinking = _used_thinking(dialect, _thinking_markers(source, samples))
    output_format = _output_format(dialect, thinking)
    output_format = replace(output_format, markup=output_format.markup + _answer_wrapper(samples, output_format))
    stops = _stops(template, samples, output_format)
    traits = prober.traits
    differs = dialect and native and name != native_name and not _reads_calls_of(dialect, native, samples, thinking)
    if differs and not traits.lists_tools:  # the dialect asks for its own form, so earlier calls must have it too
        traits = replace(traits, writes_calls=False)
    published = Published(
        chat_template=template,
        traits=traits,
        controls=find_controls(prober, publisher.efforts),
        for_publisher=publisher.for_publisher,
        bos=_first_token_of_prompt(prober),
        tokenizer_adds_bos=source.adds_bos,
        stops=stops,
        markers=_markers(prober, stops, thinking),
    )
    return Findings(published, output_format, name, thinking, native_name if differs and traits.lists_tools else "")
