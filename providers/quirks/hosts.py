"""What each OpenAI-compatible host accepts. Patterns are matched against `TYPE/MODEL`."""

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
_FOREIGN = [*_FOREIGN_FIELDS, *_FOREIGN_MESSAGE_FIELDS]
_OLD_LIMIT_NAME = {"max_completion_tokens": "max_tokens"}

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
        },
    ),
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
        {"drop_fields": [*_FOREIGN, "metadata", "prediction", "prompt_cache_key", "top_k"], "several_choices": False},
    ),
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
    # docs.ollama.com, "OpenAI compatibility"
    (r"^ollama/", {"rename_fields": _OLD_LIMIT_NAME, "several_choices": False}),
    # the roles in their API references; the local servers hand the role to chat templates, of which few know it
    (r"^(deepseek|minimax|moonshot|ollama|qwen|qwen-cn|sglang|vllm|zai|zhipu)/", {"developer_role": False}),
    # the chat template of Qwen3.5 and later raises an error at any other
    (r"^(llamacpp|lmstudio|sglang|vllm)/.*qwen3-[5-9](?![\db])", {"developer_role": False, "one_system_message": True}),
    # OpenAI's model pages and API reference. These rows are only for bodies that the proxy writes.
    (r"^(openai|azure)/gpt-4o", {"max_output_tokens": 16_384, "thinking": "none"}),
    (r"^(openai|azure)/gpt-4-1", {"max_output_tokens": 32_768, "thinking": "none"}),
    (r"^(openai|azure)/(o[134]|gpt-5(-mini|-nano|-20|$))", {"sampling": "none", "stop_sequences": False}),
]

CHAT_ROWS = Rows(_HOSTS, fixed={"caching": "none", "media_in_results": []})
COMPLETIONS_ROWS = Rows(_HOSTS, fixed={"caching": "none"})
RAW_CHAT_ROWS = Rows(_HOSTS)  # for a body that passes through
