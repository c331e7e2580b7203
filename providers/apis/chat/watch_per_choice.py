"""Works out a reply's usage for a host that counts each choice by itself, as llama-server does."""

from dataclasses import replace
from typing import Any

from ...core.estimates import tokens_in
from ...core.events import Usage
from ...core.jsonio import Json, is_list
from ...wire.payloads import is_prompt_list, openai_usage, read_count
from .watch import ChoicesWatcher


def _output_size(choice: Json) -> int:
    message: Json = choice.get("message") or {}
    texts = [choice.get("text"), message.get("content"), message.get("reasoning_content")]
    texts += [call.get("function", {}).get("arguments") for call in message.get("tool_calls") or ()]
    return sum(len(text) for text in texts if isinstance(text, str))


def _prompt_tokens(prompt: Any) -> int:
    """A prompt is a text, or a list of token ids."""
    if isinstance(prompt, str):
        return tokens_in(len(prompt))
    return len(prompt) if is_list(prompt) else 0


class PerChoiceWatcher(ChoicesWatcher):
    """The caller gets the host's own figures. The totals are for logs, costs and limits."""

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self._prompts: list[Any] = body["prompt"] if is_prompt_list(body.get("prompt")) else []
        self._choices_per_prompt = read_count(body.get("n")) or 1
        self._counted_prompts: set[int] = set()

    def whole(self, reply: Json) -> None:
        """A whole reply has only its first choice's usage."""
        super().whole(reply)
        first = self.usage
        if first is None or len(reply["choices"]) == 1:
            return
        prompt = sum(map(_prompt_tokens, self._prompts))
        completion = tokens_in(sum(map(_output_size, reply["choices"])))
        self.usage = replace(first, prompt=max(first.prompt, prompt), completion=max(first.completion, completion))
        self.usage_is_estimate = True

    def _read_usage(self, chunk: Json) -> None:
        """A stream has each choice's usage. As at OpenAI, a prompt counts once, however many choices it has."""
        usage = openai_usage(chunk["usage"])
        if usage is None:
            return
        choices: list[Json] = chunk.get("choices") or [{}]
        prompt_index = choices[0].get("index", 0) // self._choices_per_prompt
        total = self.usage or Usage(0, 0)
        total.completion += usage.completion
        if prompt_index not in self._counted_prompts:
            self._counted_prompts.add(prompt_index)
            total.prompt += usage.prompt
            if usage.cached is not None:
                total.cached = (total.cached or 0) + usage.cached
        self.usage = total
