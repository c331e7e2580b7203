"""What each OpenAI-compatible host accepts. Patterns are matched against `TYPE/MODEL`."""

import re

from .model import EFFORTS_TO_HIGH, Rows, Table

# OpenAI's newer fields, and what a Responses or Messages request leaves behind.
_FOREIGN_FIELDS = [
    "cache_control",
    "client_metadata",
    "context_management",
    "include",
    "max_tool_calls",
    "output_config",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning",
    "safety_identifier",
    "store",
    "thinking",
    "truncation",
    "verbosity",
]
# What clients copy into the history from other providers' replies.
_FOREIGN_MESSAGE_FIELDS = [
    "messages.annotations",
    "messages.cache_control",
    "messages.content.cache_control",
    "messages.content.prompt_cache_breakpoint",
    "messages.reasoning_content",
    "messages.reasoning_details",
    "messages.refusal",
    "messages.tool_calls.extra_content",
    "tools.cache_control",
]
_OPENAIS_SERVICES = ["audio", "modalities", "moderation", "web_search_options"]
_FOREIGN = [*_FOREIGN_FIELDS, *_FOREIGN_MESSAGE_FIELDS, *_OPENAIS_SERVICES]
_OLD_LIMIT_NAME = {"max_completion_tokens": "max_tokens"}

_ONE_SYSTEM = {"developer_role": False, "one_system_message": True}
LLAMA_SERVER = "llama.cpp"  # its header `server`
LLAMA_MISHANDLES = re.compile(rb'"(n":([2-9]|\d\d)|prompt":\[|tool_choice":\{|echo":true)')  # in a body

_HOSTS: Table = [
    # mistralai 3.12's request types, where any other name is a 422; mistral-common's validator for ids and turns
    (
        r"^mistral/",
        {
            "drop_fields": [*_FOREIGN, "user", "logit_bias", "messages.name", "messages.reasoning"],
            "rename_fields": _OLD_LIMIT_NAME | {"seed": "random_seed"},
            "stream_options": False,
            "call_ids": "nine_characters",
            "developer_role": False,
            "one_system_message": True,
            "results_alone": True,
            "prefill": False,
            "media_form": "mistral",
            "field_values": {"service_tier": ["auto", "priority", "fast", "standard_only"]},
        },
    ),
    # docs.mistral.ai, "Reasoning"
    (r"^mistral/(magistral|mistral-(medium|small)-(latest|3-5|2[6-9]))", {"takes_reasoning": ["thinking_part"]}),
    # ai.google.dev, "OpenAI compatibility" and "Thought signatures"; page-assist#418, ChatterUI#227 for the fields
    (
        r"^gemini/",
        {
            "drop_fields": [
                *_FOREIGN_FIELDS,
                "frequency_penalty",
                "logit_bias",
                "metadata",
                "prediction",
                "prompt_cache_key",
                "seed",
                "top_k",
            ],
            "efforts": ["none", "minimal", *EFFORTS_TO_HIGH],
            "thinking_field": "thought_signature",
        },
    ),
    # cerebras-cloud-sdk 2.0's request types
    (r"^cerebras/", {"drop_fields": [*_FOREIGN, "metadata", "top_k"]}),
    # groq 1.7's request types
    (
        r"^groq/",
        {
            "drop_fields": [*_FOREIGN, "metadata", "prediction", "prompt_cache_key", "top_k"],
            "field_values": {"service_tier": ["auto", "on_demand", "flex", "performance"]},
            "efforts": ["none", *EFFORTS_TO_HIGH],
            "several_choices": False,
            "media_form": "images",
        },
    ),
    (r"^(cerebras|groq)/.*gpt-oss", {"efforts": EFFORTS_TO_HIGH}),
    (r"^(cerebras|groq)/.*(gpt-oss|glm|qwen-?3)", {"takes_reasoning": ["reasoning"]}),
    # openrouter.ai, "Reasoning tokens", "PDF inputs" and "Prompt caching"
    (r"^openrouter/", {"takes_reasoning": ["reasoning_details", "reasoning"], "media_form": "openrouter"}),
    (r"^openrouter/~?anthropic/", {"caching": "all", "min_cached_tokens": 1024}),
    # their pages on interleaved thinking. vLLM has renamed its field, and Together's depends on the model.
    (
        r"^(baseten|deepinfra|fireworks|llamacpp|qwen|qwen-cn|sglang|zai|zhipu)/",
        {"takes_reasoning": ["reasoning_content"]},
    ),
    (r"^(lmstudio|together|vllm)/", {"takes_reasoning": ["reasoning", "reasoning_content"]}),
    (r"^minimax/", {"takes_reasoning": ["think_tags"]}),
    (
        r"^(baseten|cerebras|deepinfra|fireworks|groq|huggingface|minimax|nebius|nvidia|sambanova|scaleway|together)/",
        {"think_tags": True},
    ),
    # their API references, which have only max_tokens
    (r"^(cohere|deepinfra|huggingface|lmstudio|nvidia|together|zai|zhipu)/", {"rename_fields": _OLD_LIMIT_NAME}),
    # their refusals of an empty message, and of a conversation without the user
    (r"^(cohere|gemini|minimax|mistral|moonshot|zai|zhipu)/", {"strict_turns": True}),
    # Kimi K2's guide to tool calls. OpenRouter chooses the ids itself.
    (r"^(?!openrouter/|mistral/).*kimi-?k[2-9]", {"call_ids": "kimi"}),
    # llama-server takes an object in tool_choice for `auto`, and counts only one of several choices
    (r"^llamacpp/", {"named_tool_choice": False, "several_choices": False}),
    # api-docs.deepseek.com, "Create chat completion" and "Thinking mode"
    (
        r"^deepseek/",
        {
            "rename_fields": _OLD_LIMIT_NAME,
            "several_choices": False,
            "structured_output": False,
            "thinking_field": "reasoning_content",
        },
    ),
    # DeepSeek-V3#1376: no forced call while it thinks, which it does by default
    (r"^deepseek/deepseek-(?!chat)", {"forced_tools": False, "thinking_off": "disabled"}),
    # platform.moonshot.ai, on thinking models
    (r"^moonshot/", {"thinking_field": "reasoning_content"}),
    # docs.x.ai, "Reasoning"; LiteLLM's xAI adapter
    (
        r"^xai/grok-(3-mini|code|[4-9])",
        {"drop_fields": ["presence_penalty", "frequency_penalty"], "stop_sequences": False},
    ),
    # the roles in their API references; the local servers hand the role to chat templates, of which few know it
    (r"^(deepseek|minimax|moonshot|qwen|qwen-cn|sglang|vllm|zai|zhipu)/", {"developer_role": False}),
    # the chat template of Qwen3.5 and later raises an error at any other
    (r"^(llamacpp|lmstudio|sglang|vllm)/.*qwen3-[5-9](?![\db])", _ONE_SYSTEM | {"strict_turns": True}),
    # OpenAI's model pages and API reference. These rows are only for bodies that the proxy writes.
    (r"^(openai|azure)/gpt-4o", {"max_output_tokens": 16_384, "thinking": "none"}),
    (r"^(openai|azure)/gpt-4-1", {"max_output_tokens": 32_768, "thinking": "none"}),
    (r"^(openai|azure)/(o[134]|gpt-5(-mini|-nano|-20|$))", {"sampling": "none", "stop_sequences": False}),
]

# Only for bodies that the proxy writes. `compatible` is an unknown host, which may well be a gateway to OpenAI.
_TRANSLATED: Table = [
    ("", {"caching": "none"}),
    (r"^(openai|azure|compatible|openrouter|groq|cerebras)/", {"strict_needs_required": True}),
    (r"^(openai|azure|compatible)/", {"call_ids": "forty_characters"}),
    (r"^(openai|azure|compatible)/(gpt-[3-9]|o\d)", {"drop_fields": ["top_k"]}),
]

CHAT_ROWS = Rows([*_TRANSLATED, *_HOSTS], fixed={"media_in_results": []})
COMPLETIONS_ROWS = Rows(_HOSTS, fixed={"caching": "none"})
RAW_CHAT_ROWS = Rows(_HOSTS)  # for a body that passes through
