"""Anthropic's Messages API."""

from .endpoints import AnthropicModels, CountMessageTokens, Messages

__all__ = ["AnthropicModels", "CountMessageTokens", "Messages"]
