"""The translation between OpenAI's API and other providers'. It does no I/O, and knows nothing of mitmproxy.

The names below are the public ones, for packages that add a provider, a dialect or a filter.
"""

from .apis.decoder import Decoder
from .backends.base import Provider
from .backends.batches import Embedded
from .backends.job import Job
from .core.errors import ApiError
from .core.events import CallArguments, CallEnd, CallStart, Event, Finish, Reasoning, Text, Usage
from .core.filter import Filter
from .core.request import EmbeddingRequest, MediaPart, Message, Request, TextPart, Thinking, Tool, ToolCall, ToolResult
from .core.settings import Settings
from .core.steps import Call
from .text.parsing.base import Dialect, Parsed
from .text.parsing.scanner import Malformed, Scanner
from .text.templates.built_in import Turn
from .text.templates.messages import Called, Result

__all__ = [
    "ApiError",
    "Call",
    "CallArguments",
    "CallEnd",
    "CallStart",
    "Called",
    "Decoder",
    "Dialect",
    "Embedded",
    "EmbeddingRequest",
    "Event",
    "Filter",
    "Finish",
    "Job",
    "Malformed",
    "MediaPart",
    "Message",
    "Parsed",
    "Provider",
    "Reasoning",
    "Request",
    "Result",
    "Scanner",
    "Settings",
    "Text",
    "TextPart",
    "Thinking",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Turn",
    "Usage",
]
