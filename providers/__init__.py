"""The translation between OpenAI's API and other providers'. It does no I/O, and knows nothing of mitmproxy.

The names below are the public ones, for packages that add a provider or a dialect.
"""

from .apis.decoder import Decoder
from .backends.base import Provider
from .backends.batches import Embedded
from .backends.job import Job
from .core.errors import ApiError
from .core.events import Usage
from .core.request import EmbeddingRequest, Request, Tool
from .core.settings import Settings
from .core.steps import Call
from .text.parsing.base import Dialect, Parsed
from .text.parsing.scanner import Malformed, Scanner
from .text.templates.built_in import Turn
from .text.templates.messages import Called, Result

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
