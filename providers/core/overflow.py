"""Recognises each provider's way of saying that the prompt does not fit the model's context."""

import re

OVERFLOW_CODE = "context_length_exceeded"
_OPENAI_WORDS = "This model's maximum context length is"  # aider and others look for these
_QUOTE = " The provider says: "
_CODE_IN_WORDS = f" ({OVERFLOW_CODE})"  # LangChain looks for it in the message

_CODES = (OVERFLOW_CODE, "exceed_context_size_error", "model_context_window_exceeded", "max_prompt_length_exceeded")
_WORDINGS = (
    r"(?:prompt|input) (?:is )?too long",  # Anthropic, Bedrock, Ollama
    r"exceed context limit",  # Anthropic, before Claude 4.5
    r"too many (?:input tokens|total text bytes)",  # Bedrock
    r"input tokens? exceeds? (?:the )?(?:configured |maximum )?(?:limit|length)",  # Bedrock's Nova, OpenAI
    r"maximum (?:context|prompt) length",  # OpenAI, vLLM, Mistral, DeepSeek, OpenRouter, xAI
    r"exceeds? (?:the |this )?(?:model's |available |maximum )?context (?:window|size|length)",  # OpenAI, llama.cpp
    r"context (?:size|length|window) (?:has been |is |was )?exceeded",  # llama.cpp, in mid-stream
    r"larger than the max context size|input .{0,30}is too large to process",  # llama.cpp's embeddings
    r"context window exceeds limit",  # MiniMax
    r"(?:longer|greater) than the (?:maximum model|model's context|context) length",  # vLLM, SGLang, LM Studio
    r"too long to fit into the model|model's context length is only",  # vLLM
    r"input prompt .{0,30} is too long",  # vLLM's first engine
    r"input length .{0,30}exceeds (?:the )?maximum allowed",  # SGLang, NVIDIA
    r"prompt token count of \d+ exceeds",  # GitHub Copilot
    r"maximum supported sequence length",  # SambaNova
    r"context_length_exceeded",  # a gateway that quotes its provider
    r"exceeds maximum (?:input|sequence) length",  # TensorRT-LLM
    r"prompt length .{0,120} should not exceed max_(?:num_tokens|seq_len)",  # TensorRT-LLM's LLM API
    r"input token count.{0,40} exceeds the maximum",  # Gemini
    r"input token count is \d+ but model only supports",  # Gemini on Vertex
    r"reduce the length of the messages",  # Groq, Cerebras
    r"exceeded model token limit",  # Moonshot
    r"range of input length should be",  # Qwen
    r"prompt exceeds max length",  # Z.ai
    r"`inputs` (?:tokens \+ `max_new_tokens` must be|must have less than)",  # Together, Hugging Face
    r"total number of tokens in the prompt cannot exceed",  # Cohere
)
_WORDING = re.compile("|".join(_WORDINGS), re.IGNORECASE)
_LIMIT_NAME = r"context (?:size|length)|(?:model|maximum input|allowed) length|tokens allowed"
_LIMIT = re.compile(rf"> (\d{{3,9}}) maximum|(?:{_LIMIT_NAME})(?: of| is| is only)? \(?(\d{{3,9}})")


def is_overflow(message: str, *names: object) -> bool:
    """`names` are the error's code and type."""
    return any(name in _CODES for name in names) or _WORDING.search(message) is not None


def _with_code(message: str) -> str:
    return message if OVERFLOW_CODE in message else message + _CODE_IN_WORDS


def in_openais_words(message: str) -> str:
    if message.startswith(_OPENAI_WORDS):
        return _with_code(message)
    found = _LIMIT.search(message)
    limit = f"{found[1] or found[2]} tokens" if found else "less than this request needs"
    return _with_code(f"{_OPENAI_WORDS} {limit}.{_QUOTE}{message}")


def in_providers_words(message: str) -> str:
    """Undoes `in_openais_words`."""
    return (message.partition(_QUOTE)[2] or message).removesuffix(_CODE_IN_WORDS)
