"""Learns a template's traits by rendering made-up conversations, and looking at what comes out."""

import re
from collections.abc import Callable
from dataclasses import replace

from ...core.jsonio import Json, spaced
from ...core.request import Tool
from .escaping import TOKEN
from .messages import Called, PromptMessage, Result
from .sandbox import ChatTemplate, Refused, TimeBudget
from .traits import SYSTEM_MESSAGE, THINKING_PART, ForPublisher, Traits, encode_messages, template_inputs

# Words that no template holds.
INSTRUCTION = "Zinstruction"
REMINDER = "Zreminder"
QUESTION = "Zquestion"
FOLLOW_UP = "Zfollowup"
THOUGHT = "Zthought"
ANSWER = "Zanswer"
RESULT = "Zresult"
TOOL_NAME = "ztool"
ARGUMENTS: Json = {"zkey1": "Zvalue one", "zkey2": "Zvalue two", "zkey3": 7, "zkey4": ["Zitem"]}
_TOOL_DESCRIPTION = "Zdescription"
_PROPERTIES: Json = {
    "zkey1": {"type": "string", "description": "One"},
    "zkey2": {"type": "string", "description": "Two"},
    "zkey3": {"type": "integer", "description": "Three"},
    "zkey4": {"type": "array", "items": {"type": "string"}, "description": "Four"},
}
TOOL = Tool(TOOL_NAME, _TOOL_DESCRIPTION, {"type": "object", "properties": _PROPERTIES, "required": ["zkey1"]})

SYSTEM = PromptMessage("system", INSTRUCTION)
ASKING = PromptMessage("user", QUESTION)
ANSWERING = PromptMessage("assistant", ANSWER)
ASKING_AGAIN = PromptMessage("user", FOLLOW_UP)

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought", "tool_plan", THINKING_PART)
_TOOLS_VARIABLES = ("tools", "xml_tools", "available_tools", SYSTEM_MESSAGE)
_THINKING_ON = {"enable_thinking": True, "thinking": True}
_OTHER_ROLES = ("tool", "tools", "ipython", "functions")
_MAX_PLACEHOLDER_LENGTH = 200
_BETWEEN_TURNS = re.compile(rf"(?P<closer>(?:{TOKEN.pattern})\s*)(?P<opener>{TOKEN.pattern})")
_PRINTED_PART = re.compile(r"""["'](?:text|thinking)["']: ?["']Z""")  # a template that doesn't know parts prints them


def calling(*arguments: Json, text: str = "", reasoning: str = "") -> PromptMessage:
    """One call for each object of arguments, with its result."""
    calls = tuple(Called(f"call{n:05}", TOOL_NAME, spaced(each), each) for n, each in enumerate(arguments))
    results = tuple(Result(call.id, call.name, RESULT) for call in calls)
    return PromptMessage("assistant", text, reasoning, calls, results)


def shows_in_order(prompt: str, *words: str) -> bool:
    position = 0
    for word in words:
        position = prompt.find(word, position)
        if position < 0:
            return False
    return True


class Prober:
    def __init__(self, template: ChatTemplate, for_publisher: ForPublisher, budget: TimeBudget) -> None:
        self.template = template
        self.traits = Traits()  # as far as they are known
        self._for_publisher = for_publisher
        self._budget = budget

    def _run(self, messages: list[Json], with_tools: bool, variables: Json) -> str:
        tools = [TOOL] if with_tools else []
        messages, tool_variables = template_inputs(messages, tools, self.traits, self._for_publisher)
        try:
            return self.template.run(messages, tool_variables | variables, with_tools, self._budget)
        except Refused:
            return ""

    def render(self, *messages: PromptMessage, tools: bool = False, goes_on: bool = True) -> str:
        """Empty if the template refuses the conversation. `goes_on` asks for the start of the next answer."""
        with_tools = tools or any(message.calls for message in messages)
        return self._run(encode_messages(list(messages), self.traits), with_tools, {"add_generation_prompt": goes_on})

    def render_question(self, variables: Json) -> str:
        return self._run(encode_messages([ASKING], self.traits), False, variables)

    def _adopt_first(self, candidates: list[Json], works: Callable[[], bool]) -> bool:
        """Take on the first set of traits with which a probe works."""
        known = self.traits
        for candidate in candidates:
            self.traits = replace(known, **candidate)
            if works():
                return True
        self.traits = known
        return False

    def _shows_turns(self) -> bool:
        prompt = self.render(ASKING, ANSWERING, ASKING_AGAIN)
        return shows_in_order(prompt, QUESTION, ANSWER, FOLLOW_UP) and not _PRINTED_PART.search(prompt)

    def _shows_tools(self) -> bool:
        return TOOL_NAME in self.render(SYSTEM, ASKING, tools=True) + self.render(ASKING, tools=True)

    def _shows_call(self) -> bool:
        written = self.render(ASKING, calling(ARGUMENTS)).rpartition(QUESTION)[2]
        is_garbled = "{'zkey1'" in written or '\\"zkey1' in written  # Python's repr, or JSON encoded twice
        return shows_in_order(written, "Zvalue one", RESULT) and not is_garbled

    def _shows_reasoning(self) -> bool:
        answering = replace(ANSWERING, reasoning=THOUGHT)
        prompts = [self.render(ASKING, answering, goes_on=False)]
        if self.traits.writes_calls:
            call = encode_messages([ASKING, calling(ARGUMENTS, reasoning=THOUGHT)], self.traits)
            prompts.append(self._run(call, True, {}))
            prompts.append(self._run(call, True, _THINKING_ON))  # DeepSeek's show it only then
        return any(THOUGHT in prompt and not _PRINTED_PART.search(prompt) for prompt in prompts)

    def _always_shows(self, messages: list[PromptMessage], *words: str) -> bool:
        """With tools and without, which may be two templates."""
        choices = (False, True) if self.traits.writes_calls else (False,)
        return all(shows_in_order(self.render(*messages, tools=tools), *words) for tools in choices)

    def _image_placeholder(self) -> str:
        text = {"type": "text", "text": QUESTION}
        plain = self._run([{"role": "user", "content": [text]}], False, {})
        pictured = self._run([{"role": "user", "content": [{"type": "image"}, text]}], False, {})
        before, _, after = plain.rpartition(QUESTION)
        placeholder = pictured.removeprefix(before).removesuffix(after).replace(QUESTION, "")
        is_markup = TOKEN.search(placeholder) and " " not in placeholder.strip()
        return placeholder if plain and is_markup and len(placeholder) < _MAX_PLACEHOLDER_LENGTH else ""

    def _unclosed_system(self) -> tuple[str, str] | None:
        """SmolLM3's closes the system turn only after a list of tools."""
        prompt = self.render(SYSTEM, ASKING, ANSWERING, ASKING_AGAIN)
        between = _BETWEEN_TURNS.match(prompt.partition(QUESTION)[2])
        if between is None:
            return None
        closer, opener = between["closer"], between["opener"]
        before, _, after = prompt.partition(QUESTION)[0].partition(INSTRUCTION)
        is_open = opener in before and opener in after and not TOKEN.search(after.partition(opener)[0])
        return (opener, closer) if is_open else None

    def learn_basics(self, prefers_text: bool) -> None:
        """Find a form of messages and of calls that the template takes."""
        forms: list[Json] = [{}, {"null_tools": False}, {"content_as_parts": True}, {"requires_reasoning": True}]
        self._adopt_first(forms, self._shows_turns)
        if not self._adopt_first([{"tools_variable": name} for name in _TOOLS_VARIABLES], self._shows_tools):
            self.traits = replace(self.traits, lists_tools=False)
        forms = [
            {"arguments_as_text": as_text, "null_content": is_null}
            for is_null in (False, True)
            for as_text in (prefers_text, not prefers_text)
        ]
        if not self._adopt_first(forms, self._shows_call):
            self.traits = replace(self.traits, writes_calls=False)
        self._adopt_first([{"reasoning_key": key} for key in _REASONING_KEYS], self._shows_reasoning)
        if self.traits.writes_calls:
            unanswered = replace(calling(ARGUMENTS), results=())
            written = self.render(ASKING, unanswered, goes_on=False).rpartition(QUESTION)[2]
            self.traits = replace(self.traits, name_in_id="call00000" in written and TOOL_NAME not in written)

    def learn_details(self) -> None:
        reminder = PromptMessage("system", REMINDER)
        self.traits = replace(
            self.traits,
            first_system=self._always_shows([SYSTEM, ASKING], INSTRUCTION, QUESTION),
            second_system=self._always_shows([SYSTEM, reminder, ASKING], INSTRUCTION, REMINDER, QUESTION),
            later_system=self._always_shows(
                [SYSTEM, ASKING, ANSWERING, reminder, ASKING_AGAIN], INSTRUCTION, QUESTION, ANSWER, REMINDER, FOLLOW_UP
            ),
            other_roles=frozenset(
                role for role in _OTHER_ROLES if RESULT in self.render(ASKING, ANSWERING, PromptMessage(role, RESULT))
            ),
            image_placeholder=self._image_placeholder(),
            unclosed_system=self._unclosed_system(),
        )
        if not self.traits.writes_calls:
            return
        two_calls = self.render(ASKING, calling(ARGUMENTS, {"zkey1": "Zvalue again"}))
        with_text = self.render(ASKING, calling(ARGUMENTS, text=ANSWER))
        with_both = self.render(ASKING, calling(ARGUMENTS, text=ANSWER, reasoning=THOUGHT))
        self.traits = replace(
            self.traits,
            parallel_calls=shows_in_order(two_calls, "Zvalue one", "Zvalue again") and two_calls.count(RESULT) > 1,
            text_with_calls=shows_in_order(with_text, ANSWER, RESULT) and "Zvalue one" in with_text,
            text_with_reasoning=ANSWER in with_both,
        )
