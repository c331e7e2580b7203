"""What a template says that its model writes: a call, an answer, and the reasoning before them."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...core.events import CallArguments, CallStart, Event, Finish, Reasoning, Text
from ...core.jsonio import load_object
from ..parsing.output_format import Circumstances, OutputFormat
from ..parsing.parser import OutputParser
from ..templates import probing
from ..templates.escaping import TOKEN
from ..templates.messages import PromptMessage
from ..templates.probing import Prober

_PIECE = re.compile(rf"{TOKEN.pattern}|\w+|\S")


def _after_question(prompt: str) -> str:
    return prompt.rpartition(probing.QUESTION)[2]


def _beyond(opening: str, rendered: str) -> str:
    """What `rendered` has after the part that it shares with `opening`, white space aside."""
    expected = _PIECE.findall(opening)
    position = 0
    for index, piece in enumerate(_PIECE.finditer(rendered)):
        if index >= len(expected):
            break
        if piece[0] != expected[index]:
            # The opening may hold more than the history does, such as an instruction before the assistant's header.
            return rendered[piece.end() if piece[0] == expected[-1] else position :]
        position = piece.end()
    return rendered[position:]


@dataclass(frozen=True, slots=True)
class Samples:
    """Each runs from where the model begins to write. It is empty if the template has no such thing."""

    opening: str  # the prompt's end, after the question
    call: str  # up to its result
    last_answer: str  # up to the end of the conversation
    earlier_answer: str  # up to the next question
    reasoned: str  # reasoning, and then an answer or a call; this one has the opening too


def take_samples(prober: Prober) -> Samples:
    with_tools = prober.traits.writes_calls
    opening = _after_question(prober.render(probing.ASKING, tools=with_tools))

    def rendered(*messages: PromptMessage, goes_on: bool = True) -> str:
        prompt = prober.render(probing.ASKING, *messages, tools=with_tools, goes_on=goes_on)
        return _after_question(prompt)

    call = rendered(probing.calling(probing.ARGUMENTS)) if with_tools else ""
    reasoned = rendered(replace(probing.ANSWERING, reasoning=probing.THOUGHT), goes_on=False)
    if probing.THOUGHT not in reasoned and with_tools:
        reasoned = rendered(probing.calling(probing.ARGUMENTS, reasoning=probing.THOUGHT))
    earlier_answer = _after_question(prober.render(probing.ASKING, probing.ANSWERING, probing.ASKING_AGAIN))
    return Samples(
        opening=opening,
        call=_beyond(opening, call.partition(probing.RESULT)[0]),
        last_answer=_beyond(opening, rendered(probing.ANSWERING, goes_on=False)),
        earlier_answer=_beyond(opening, earlier_answer.partition(probing.FOLLOW_UP)[0]),
        reasoned=reasoned if probing.THOUGHT in reasoned else "",
    )


class Reading(NamedTuple):
    """The text that a parser leaves on both sides of the probe's call or answer."""

    before: str
    after: str


def _parse(sample: str, samples: Samples, output_format: OutputFormat) -> list[Event]:
    lead = output_format.dialect.lead if output_format.dialect else ""
    circumstances = Circumstances(start=lead if samples.opening.endswith(lead) else "")
    parser = OutputParser(output_format, {probing.TOOL_NAME: probing.TOOL}, circumstances)
    return parser.feed([Text(sample), Finish("stop")])


def _text_of(events: list[Event]) -> str:
    return "".join(event.text for event in events if isinstance(event, Text | Reasoning))


def read_call(samples: Samples, output_format: OutputFormat) -> Reading | None:
    """None unless the call comes back with all its arguments."""
    events = _parse(samples.call, samples, output_format)
    arguments = [load_object(event.text) for event in events if type(event) is CallArguments]
    if arguments != [probing.ARGUMENTS]:
        return None
    start = next(index for index, event in enumerate(events) if type(event) is CallStart)
    return Reading(_text_of(events[:start]), _text_of(events[start:]))


def read_answer(sample: str, samples: Samples, output_format: OutputFormat) -> Reading:
    events = _parse(sample, samples, output_format)
    before, _, after = "".join(event.text for event in events if type(event) is Text).partition(probing.ANSWER)
    return Reading(before, after)
