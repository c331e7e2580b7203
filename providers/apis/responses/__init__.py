"""OpenAI's Responses API."""

from .endpoints import Responses, ResponsesCompact, ResponsesInputTokens

__all__ = ["Responses", "ResponsesCompact", "ResponsesInputTokens"]
