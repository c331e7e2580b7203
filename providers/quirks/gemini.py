"""What each of Google's model families accepts through generateContent."""

from ..core.jsonio import Json
from .model import EFFORTS_TO_HIGH, Rows, Table

_NO_PENALTIES = ["generationConfig.presencePenalty", "generationConfig.frequencyPenalty"]

# A name that no row knows is taken for a model of the newest kind. `adaptive` here means `thinkingLevel`.
_NEWEST: Json = {
    "sampling": "none",
    "thinking": "adaptive",
    "prefill": False,
    "efforts": EFFORTS_TO_HIGH,
    "thinking_field": "thought_signature",
    "drop_fields": _NO_PENALTIES,
}
_TAKES_SAMPLING: Json = {"sampling": "both", "prefill": True, "drop_fields": []}
_BEFORE_3: Json = _TAKES_SAMPLING | {
    "thinking_field": None,
    "media_in_results": [],
    "call_ids": "none",
    "json_beside_tools": False,
}

_GEMINIS: Table = [
    ("", _NEWEST),
    # Google's model pages
    (r"gemini-(1-5|2-0)", _BEFORE_3 | {"thinking": "none", "max_output_tokens": 8192}),
    (r"gemini-(2-5|3)", {"max_output_tokens": 65_536}),
    # Google's page on thinking; pydantic-ai's Google profile
    (r"gemini-2-5", _BEFORE_3 | {"thinking": "budget", "efforts": ["minimal", *EFFORTS_TO_HIGH]}),
    (r"gemini-2-5-flash", {"thinking_off": "disabled"}),
    (r"gemini-3", {"takes_budget": True}),
    (r"gemini-3-pro", {"efforts": ["low", "high"]}),
    (r"gemini-3(-flash|-5|-6|-1-flash-lite)", {"efforts": ["minimal", *EFFORTS_TO_HIGH]}),
    (r"gemini-4-(hydrogen|neon)", {"efforts": [*EFFORTS_TO_HIGH, "xhigh"]}),
    (r"gemma-4", _BEFORE_3 | {"efforts": ["minimal", "high"]}),
    (r"gemma-3", _BEFORE_3 | {"thinking": "none", "system": False, "structured_output": False}),
    # langchain-google#1897: later models ignore sampling, and refuse a last turn of their own
    (r"gemini-3-(pro|flash|1-|5-flash(?!-lite))", _TAKES_SAMPLING),
    # pydantic-ai: the Gemini API refuses penalties, and serves this name with a model that cannot stop thinking
    (r"^google/", {"drop_fields": _NO_PENALTIES}),
    (r"^google/gemini-2-5-flash$", {"thinking_off": None}),
]


GEMINI_ROWS = Rows(_GEMINIS, fixed={"one_system_message": True, "alternating_roles": True, "caching": "none"})
