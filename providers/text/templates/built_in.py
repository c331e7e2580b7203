"""The built-in chat templates, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

SPECIAL_TOKEN = r"<\|[\w:./▁-]{1,60}\|>"
WIDE_SPECIAL_TOKEN = "<\uff5c[^\uff5c]{1,60}\uff5c>"  # DeepSeek's, with full-width bars


class Turn(NamedTuple):
    role: str
    text: str
    name: str = ""


@dataclass(frozen=True, kw_only=True)
class Template:
    stops: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()  # patterns that would forge a turn
    bos: str = ""
    tokenizer_adds_bos: bool = True  # if the server lets it
    trims_answer: bool = False
    user_first: bool = False  # the first turn that is not the system's must be a user's
    continues: bool = False  # a last assistant message is the start of the answer
    is_code: bool = False  # may take any time, so it runs off the event loop

    def render(self, turns: list[Turn]) -> str:
        """The prompt, ending where the assistant begins to write."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Frame(Template):
    """Text before and after each turn, by role. `*` stands for any other role; without it, `user` does."""

    around: Mapping[str, tuple[str, str]] = field(hash=False)
    opening: str
    trims: bool = False
    alternates: bool = False  # has no system role, and no two turns of one role in a row

    def _kind(self, role: str, is_leading_system: bool) -> str:
        """The key of `around` that applies."""
        if is_leading_system and "first system" in self.around:
            return "first system"
        if role in self.around:
            return role
        return "*" if "*" in self.around else "user"

    def _merges(self, kind: str) -> bool:
        return kind == "first system" or (self.alternates and kind in ("user", "assistant"))

    def render(self, turns: list[Turn]) -> str:
        pieces = [self.bos]
        previous_kind = None
        is_leading_system = True
        for role, text, name in turns:
            if self.trims:
                text = text.strip()
            is_leading_system = is_leading_system and role == "system"
            kind = self._kind(role, is_leading_system)
            if kind == previous_kind and self._merges(kind):
                pieces.insert(-1, f"\n\n{text}")
                continue
            before, after = self.around[kind]
            pieces += (before.replace("{role}", role).replace("{name}", name), text, after)
            previous_kind = kind
        return "".join(pieces) + self.opening


CHATML = Frame(
    around={"*": ("<|im_start|>{role}\n", "<|im_end|>\n")},
    opening="<|im_start|>assistant\n",
    stops=("<|im_end|>",),
    markers=(SPECIAL_TOKEN,),
)
LLAMA3 = Frame(
    bos="<|begin_of_text|>",
    around={"*": ("<|start_header_id|>{role}<|end_header_id|>\n\n", "<|eot_id|>")},
    opening="<|start_header_id|>assistant<|end_header_id|>\n\n",
    stops=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),
    markers=(SPECIAL_TOKEN,),
    trims=True,
)
MISTRAL = Frame(
    bos="<s>",
    around={
        "user": ("[INST]", "[/INST]"),
        "assistant": ("", "</s>"),
        "tools": ("[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
        "tool": ("[TOOL_RESULTS]", "[/TOOL_RESULTS]"),
    },
    opening="",
    stops=("</s>",),
    markers=(
        r"</?s>",
        r"\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_RESULTS|TOOL_CALLS|TOOL_CONTENT|CALL_ID|ARGS)\]",
    ),
    alternates=True,
)
GEMMA = Frame(
    bos="<bos>",
    around={
        "user": ("<start_of_turn>user\n", "<end_of_turn>\n"),
        "assistant": ("<start_of_turn>model\n", "<end_of_turn>\n"),
    },
    opening="<start_of_turn>model\n",
    stops=("<end_of_turn>",),
    markers=(r"<(?:start_of_turn|end_of_turn|bos|eos)>",),
    trims=True,
    alternates=True,
)
CLAUDE_2 = Frame(
    around={"user": ("\n\nHuman: ", ""), "assistant": ("\n\nAssistant: ", "")},
    opening="\n\nAssistant:",
    stops=("\n\nHuman:",),
    markers=(r"^[^\S\n]*(?:Human|Assistant):",),
    trims=True,
    trims_answer=True,
    user_first=True,
    continues=True,
)
CLAUDE_2_1 = replace(CLAUDE_2, around={**CLAUDE_2.around, "first system": ("", "")})

TEMPLATES: dict[str, Template] = {
    "chatml": CHATML,
    "llama3": LLAMA3,
    "mistral": MISTRAL,
    "gemma": GEMMA,
    "claude-2": CLAUDE_2,
    "claude-2.1": CLAUDE_2_1,
}
