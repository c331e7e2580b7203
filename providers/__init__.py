"""The translation between OpenAI's API and other providers'. It does no I/O, and knows nothing of mitmproxy.

The names below are the public ones, for packages that add a provider or a dialect.
"""

from .backends.base import Embedded, Provider
from .dialects.base import Called, Dialect, Parsed, Result
from .dialects.scanner import Malformed, Scanner
from .errors import ApiError
from .events import Usage
from .formats.decoder import Decoder
from .job import Job
from .prompts.templates import Turn
from .request import EmbeddingRequest, Request, Tool
from .settings import Settings
from .steps import Call

__all__ = [
    "ApiError",
    "Call",
    "Called",
    "Decoder",
    "Dialect",
    "Embedded",
    "EmbeddingRequest",
    "Job",
    "Malformed",
    "Parsed",
    "Provider",
    "Request",
    "Result",
    "Scanner",
    "Settings",
    "Tool",
    "Turn",
    "Usage",
]
