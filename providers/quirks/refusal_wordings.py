"""How providers word their refusals, and what mends each. The wordings are from bug reports and recorded replies."""

import re
from typing import NamedTuple

from ..core.jsonio import Json
from .model import EFFORTS_TO_HIGH


class Mend(NamedTuple):
    field: str  # the caller's, for the report
    action: str
    quirks: Json  # the overrides that bring it about
    lasts: bool = True  # the feature is unsupported, whatever the request. Only such a mend is remembered.
    is_ours: bool = False  # the proxy may have added the feature itself; then even a strict route takes it out
    keeps_meaning: bool = False  # all that the caller asked for is still asked, so a strict route allows it


class Loss(Mend):
    """A mend that drops something."""


def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_PRESENCE = ["presence_penalty", "generationConfig.presencePenalty"]  # also in a body that passes through
_FREQUENCY = ["frequency_penalty", "generationConfig.frequencyPenalty"]

_NO_CACHE = Loss("cache_control", "dropped", {"caching": "none"}, is_ours=True)
_NO_STOP = Mend("stop", "applied by the proxy", {"stop_sequences": False})
NO_EFFORT = Loss("reasoning_effort", "dropped", {"thinking": "none"})
_NO_STRICT = Loss("tools.strict", "dropped", {"strict_tools": False})
_NO_SCHEMA = Mend("response_format", "not enforced", {"structured_output": False})
_NO_FORCING = Mend("tool_choice", "asked for in the prompt", {"forced_tools": False})
_ONE_CHOICE = Mend("n", "made by parallel calls", {"several_choices": False})
_ONE_SYSTEM = Mend("messages", "made one system message", {"one_system_message": True, "developer_role": False})
_NO_SAMPLING = Loss("temperature", "dropped", {"sampling": "none"})  # no model refuses it and takes top_p
_NO_STREAM_OPTIONS = Loss("stream_options", "dropped", {"stream_options": False}, is_ours=True)
_SHORT_IDS = Mend("messages", "rewrote the ids of calls", {"call_ids": "nine_characters"})
_MEDIA_AFTER_RESULTS = Mend("messages", "moved images out of results", {"media_in_results": []})
UNENFORCED = Mend("tools", "not enforced", {"structured_output": False}, lasts=False)  # this request's schemas
USE_CHAT = Mend("api", "sent to the chat API", {"api": "chat"}, is_ours=True)
_USE_RESPONSES = Mend("model", "called through the Responses API", {"api": "responses"})

# Refusals that are known by their whole wording.
MESSAGE_MENDS = [
    (_regex(pattern), mend)
    for pattern, mend in (
        # Bedrock
        (r"did not allow prompt caching|caching is not supported|not support (prompt )?caching", _NO_CACHE),
        (r"toolConfig\S{0,20} extraneous key \[cachePoint", Loss("cache_control", "dropped", {"caching": "messages"})),
        (r"#/(messages|system)\S{0,40} extraneous key \[cachePoint", _NO_CACHE),
        (r"doesn't support system messages", Mend("messages", "moved the system prompt", {"system": False})),
        (r"doesn't support the image field", _MEDIA_AFTER_RESULTS),
        (
            r"conversation blocks and tool result blocks|unexpected role 'user' after role 'tool'",  # and Mistral
            Mend("messages", "added an assistant turn after tool results", {"results_alone": True}),
        ),
        # Anthropic
        (
            r"blocks with cache_control|cache_control cannot|cache_control\.\w+\.ttl|cachePoint\.ttl",
            _NO_CACHE._replace(lasts=False),
        ),
        (
            r"grammar is too large|schema is too complex|too many (strict tools|optional param|parameters with union)",
            UNENFORCED,
        ),
        (r"not support (structured output|output format)", _NO_SCHEMA),
        (r"not support strict", _NO_STRICT),
        (r"property keys should match", Mend("tools", "renamed properties", {"rename_properties": "all"})),
        (r"temperature\W+ and \W?top_p\W+ cannot both", Loss("top_p", "dropped", {"sampling": "either"})),
        (r"temperature\W+ may only be set to 1", _NO_SAMPLING._replace(lasts=False)),
        (r"adaptive thinking is not supported", Mend("reasoning_effort", "sent as a budget", {"thinking": "budget"})),
        (
            r"thinking\.type\.enabled\W+ is not supported",
            Mend(
                "reasoning_effort",
                "sent as an effort",
                {"thinking": "adaptive", "takes_budget": False, "efforts": EFFORTS_TO_HIGH},
            ),
        ),
        (
            r"not support assistant message prefill|conversation must end with a user"
            r"|expected last role user or tool|ending with a model turn",  # and Mistral and Gemini
            Mend("messages", "added a user turn at the end", {"prefill": False}),
        ),
        (
            r"tool_choice.{0,40} not (supported|compatible) (for|with) this model|not support this tool_choice"
            r"|tool_choice\W+(required|specified)\W+ is (incompatible|not supported)",  # and DeepSeek and Moonshot
            _NO_FORCING,
        ),
        # OpenAI
        (r"only supported in /?v1/responses", _USE_RESPONSES),
        (r"'user': string too long", Loss("user", "dropped", {"drop_fields": ["user"]}, lasts=False)),
        (r"encrypted content is not supported", Loss("include", "dropped", {"drop_fields": ["include"]}, is_ours=True)),
        (
            r"for function.{0,300}(schema missing (properties|items)|must have type 'object'|of 'type: .?\"object"
            r"|is not of type 'object', 'boolean')",
            Mend("tools", "restated a schema", {"plain_schemas": True}, lasts=False),
        ),
        (
            r"for response_format.{0,300}(schema missing|must have type 'object'|of 'type: .?\"object)",
            _NO_SCHEMA._replace(lasts=False),
        ),
        (
            r"for function.{0,300}('(required|additionalProperties)' is required to be|must have a 'type' key)",
            _NO_STRICT._replace(lasts=False),
        ),
        (r"use /?v1/responses", _USE_RESPONSES._replace(lasts=False)),
        (
            r"verified to generate reasoning summaries",
            Loss("reasoning", "dropped its summary", {"drop_fields": ["reasoning.summary"]}, is_ours=True),
        ),
        # llama-server
        (r"n_cmpl cannot be greater", _ONE_CHOICE._replace(lasts=False)),
        # Ollama
        (r"does not support thinking", NO_EFFORT),
        # OpenAI, Moonshot
        (r"'temperature' does not support.{0,60} only the default|invalid temperature: only", _NO_SAMPLING),
        (r"(tool_calls\[\d+\]\.id|tool_call_id)': string too long", _SHORT_IDS._replace(lasts=False)),
        # Mistral, and its chat templates
        (r"must be a-z, A-Z, 0-9, with a length of 9|alphanumeric strings with length 9", _SHORT_IDS),
        # DeepSeek, Groq, OpenAI
        (
            r"response_format type is unavailable|json_schema\W{0,2} is not supported"
            r"|not support response format\W+json_schema",
            _NO_SCHEMA,
        ),
        (r"\bn\W+ ?(number )?must be (at most )?1\b|only n ?= ?1|not support n ?> ?1", _ONE_CHOICE),
        (
            r"reasoning_content\W+ (in the thinking mode must be passed back|is missing)|missing \W?reasoning_content",
            Mend("messages", "added reasoning_content", {"thinking_field": "reasoning_content"}),
        ),
        # Gemini
        (
            r"penalty is not enabled for",
            Loss("presence_penalty", "dropped", {"drop_fields": [*_PRESENCE, *_FREQUENCY]}),
        ),
        (
            r"budget 0 is invalid|setting thinking_budget to 0|only works in thinking mode",
            Mend(
                "reasoning_effort",
                "sent as the lowest",
                {"thinking_off": None, "efforts": ["minimal", *EFFORTS_TO_HIGH]},
            ),
        ),
        (r"thinking([ _]?(level|config))? is not (supported|enabled) (by|for) (this )?model", NO_EFFORT),
        (r"json mode is not enabled", _NO_SCHEMA),
        (r"function calling.{0,20} with a response mime type", _NO_SCHEMA._replace(lasts=False)),
        (r"too many states for serving", UNENFORCED),
        (r"multimodal function responses? (is|are) not supported", _MEDIA_AFTER_RESULTS),
        (r"multiple candidates is not enabled|only one candidate can be", _ONE_CHOICE),
        (
            r"missing a \W?thought_signature",
            Mend("messages", "added thought signatures", {"thinking_field": "thought_signature"}),
        ),
        # Many hosts, and chat templates
        (
            r"(\w{1,20} )?(role|variant|tag|value|support)\W{1,5}developer(\W+is \w+)?|unexpected message role"
            r"|developer\W{1,3}(role (is )?(not|un)|is not one of)",
            Mend("messages", "sent the role developer as system", {"developer_role": False}),
        ),
        (r"system messages? (must|should|can only) (be|appear|come)|(only one|multiple) system messages?", _ONE_SYSTEM),
        (r"unexpected role 'system' after", _ONE_SYSTEM),
        (
            r"no user query found|(at least one|must (contain|include|have) an?) (user|non-system) message"
            r"|contents is not specified|must have either content or tool_calls|must have non-empty content"
            r"|(with role \W?\w+\W?|content) (must not|cannot) be empty",
            Mend("messages", "filled or left out empty turns", {"strict_turns": True}, lasts=False),
        ),
        (
            r"system role not supported|developer instruction is not enabled",
            Mend("messages", "moved the system prompt", {"system": False}),
        ),
        (
            r"roles must alternate|successive user or assistant",
            Mend("messages", "joined messages of one role", _ONE_SYSTEM.quirks | {"alternating_roles": True}),
        ),
    )
]

_PATH = r"(?<![\w.\[\]$-])(?P<field>[\w.\[\]$-]{1,120})"
_KIND_OF_NAME = r"(parameter|field|name|key|property|(keyword )?argument)"
_QUOTE = r"""\\?['"`]?"""

# Refusals that name a field.
REFUSED_FIELD = [
    _regex(pattern)
    for pattern in (
        # OpenAI, Gemini, xAI, and most servers written in Rust or Go
        rf"(unknown|unsupported|unrecognized|unexpected) {_KIND_OF_NAME}:? {_QUOTE}{_PATH}",
        r"unrecognized request arguments? supplied: (?P<field>[\w, ]{1,300})",  # OpenAI, Azure
        rf"(not supported( on this model)?|not permitted, field): {_QUOTE}{_PATH}",  # xAI, Fireworks
        rf"(not|n't) support (the )?(parameter )?{_QUOTE}{_PATH}",  # Bedrock, xAI
        rf"{_PATH}{_QUOTE} (parameter |field )?is "
        r"(unsupported|deprecated|only allowed|not (yet )?(supported|allowed|enabled))",
        rf"{_PATH}: extra inputs are not permitted",  # Anthropic
        r"extraneous key \[(?P<field>(?!cachePoint)\w{1,64})\]",  # Bedrock
        r"extra_forbidden\W+loc\W{1,4}[\[(](?P<field>[^\])]{1,200})",  # Mistral, vLLM
        r"loc\W{1,4}[\[(](?P<field>[^\])]{1,200})[\])]\W+msg\W+extra (inputs|fields)",  # other users of pydantic
    )
]
# Words by which a refusal is about one value, or about fields that don't go together.
DEPENDS_ON_REQUEST = _regex(
    r"\b(when|while|unless|together|both|without|streaming|combin\w+|above|below|than|range|unsupported value)\b"
    r"|\b(if|alongside|conjunction|simultaneous\w*|same time|only allowed|(in|for) [\w-]+ mode)\b"
    r"|\bvalues?\b(?!:)|\bwith (?!\S+ model)"
)

# Fields for which there is something better to do than dropping them, by their names in any format.
FIELD_MENDS = {
    "stop": _NO_STOP,
    "stopSequences": _NO_STOP,
    "stop_sequences": _NO_STOP,
    "temperature": _NO_SAMPLING,
    "topK": Loss("top_k", "dropped", {"drop_fields": ["top_k", "generationConfig.topK"]}),
    "topP": Loss("top_p", "dropped", {"drop_fields": ["top_p", "generationConfig.topP", "inferenceConfig.topP"]}),
    "presencePenalty": Loss("presence_penalty", "dropped", {"drop_fields": _PRESENCE}),
    "frequencyPenalty": Loss("frequency_penalty", "dropped", {"drop_fields": _FREQUENCY}),
    "max_tokens": Mend("max_tokens", "renamed", {"rename_fields": {"max_tokens": "max_completion_tokens"}}),
    "max_completion_tokens": Mend(
        "max_completion_tokens", "renamed", {"rename_fields": {"max_completion_tokens": "max_tokens"}}
    ),
    "n": _ONE_CHOICE,
    "stream_options": _NO_STREAM_OPTIONS,
    "include_usage": _NO_STREAM_OPTIONS,
    "reasoning_effort": NO_EFFORT,
    "reasoningEffort": NO_EFFORT,
    "reasoning.effort": NO_EFFORT,
    "thinkingConfig": NO_EFFORT,
    "reasoningConfig": NO_EFFORT,
    "reasoning_config": NO_EFFORT,
    "strict": _NO_STRICT,
    "outputConfig": _NO_SCHEMA,
    "responseJsonSchema": _NO_SCHEMA,
    "responseMimeType": _NO_SCHEMA,
    "textFormat": _NO_SCHEMA,
    "output_config.format": _NO_SCHEMA,
    "toolChoice": _NO_FORCING,
    "toolChoice.any": _NO_FORCING,
    "toolChoice.tool": _NO_FORCING,
    "cachePoint": _NO_CACHE,
}

# Without one of these, the answer would not be what was asked for.
ESSENTIAL_FIELDS = frozenset(
    {"model", "messages", "input", "prompt", "system", "instructions", "suffix", "echo", "stream", "background"}
    | {"tools", "tool_choice", "toolConfig", "functions", "function_call", "web_search_options", "mcp_servers"}
    | {"response_format", "text", "output_config", "grammar", "json_schema", "structured_outputs", "logprobs"}
    | {"modalities", "audio", "max_output_tokens", "inferenceConfig", "continue_final_message", "top_logprobs"}
    | {"previous_response_id", "conversation", "container", "thread", "compaction", "guardrailConfig", "moderation"}
    | {"contents", "systemInstruction", "generationConfig", "safetySettings", "cachedContent"}
)

# Refusals of a keyword in a JSON Schema, and the keywords that a schema keeps its shape without.
REFUSED_SCHEMA = _regex(
    r"(?s)^(?=.*(schema|parameters|regex|pattern|grammar|for '\w+' type))"
    r"(?=.*(not (supported|permitted|allowed|a 'regex'|a valid format)"
    r"|unsupported|unknown name|invalid regex|must start))"
)
PLACE_IN_SCHEMA = _regex(
    r"context=\([^)]*\)|\bat '[^']*'|function '[^']*'|(?<![\w$\[\]])[\w$\[\]]++(\.[\w$\[\]]++)+|response.format"
)
REFUSED_REGEX = _regex(r"regex|regular expression|look-?(ahead|around|behind)|pattern must")
# The part of a message that lists keywords as unsupported, whatever their values.
UNSUPPORTED_KEYWORDS = _regex(
    r"""(unknown name|unsupported[\w ]{0,30}:)[\w '"`{\[,$]{1,120}"""
    r"""|[\w '"`,$]{1,120} (is|are) not (permitted|supported|allowed)"""
)
DROPPABLE_KEYWORDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"}
    | {"minItems", "maxItems", "uniqueItems", "contains", "minProperties", "maxProperties", "propertyNames"}
    | {"patternProperties", "additionalProperties", "dependentRequired", "pattern", "format", "default", "examples"}
    | {"$schema", "$id", "$comment", "title", "const", "deprecated", "readOnly", "nullable", "discriminator"}
)

# Refusals of earlier reasoning, from Anthropic, Bedrock, Gemini, OpenAI, Azure, xAI and OpenRouter.
REFUSED_STATE = _regex(
    r"signature|redacted_thinking|thinking\W+ blocks.{0,60} cannot be modified|encrypted.content|reasoning.details"
    r"|could not decrypt|item with id 'rs_|type 'reasoning' was provided without|required 'reasoning' item"
    r"|input\[\d+\]\.content': array too long|cannot contain reasoning content"
)

# Claude cannot compile a schema, for a reason that no keyword explains.
UNCOMPILED_SCHEMA = _regex(
    r"(output_format|output_config\.format|tools\.\d+\.custom)\S{0,80}: "
    r"(invalid schema|empty schema|schema type|circular|unsupported|for '\w+' type)"
)

# Refusals of one level of effort, from Anthropic, OpenAI, Gemini, Groq and vLLM. The levels that it has may follow.
EFFORT_FIELD = _regex(r"effort|thinking.level|'(minimal|xhigh)'")
REFUSED_LEVEL = _regex(
    r"unsupported value|not support effort level|level \w+ is not supported|must be one of|should be"
    r"|not supported.{0,40}supported values"
)
OTHER_LEVELS = _regex(r"(supported (values|levels)|must be one of|should be)(?P<levels>([^.}]|\.\w){1,150})")

# Refusals of a token limit, from Anthropic, Bedrock, OpenAI, Groq, DeepSeek, Qwen and Gemini.
LIMIT_FIELD = _regex(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens|max_gen_len")
HIGHEST_LIMIT = _regex(
    r"(\d > |limit of |at most |or equal to |<= ?|\[\d, ?|exceed "
    r"|between \d and |\(inclusive\) to |maximum[a-z ]{0,30}:? )"
    r"`?(?P<limit>\d{1,3}(,\d{3})+|\d{3,9})(?P<exclusive> \(exclusive\))?"
)
# The prompt and the token limit together exceed the context.
NO_ROOM = [
    _regex(r"exceed context limit: (?P<prompt>\d{1,9}) \+ \d+ > (?P<context>\d{1,9})"),  # Anthropic
    _regex(  # vLLM, DeepSeek
        r"context length is (?P<context>\d{1,9}) tokens.{0,60}?(your request has |\()"
        r"(?P<prompt>\d{1,9}) (input tokens|in the messages)"
    ),
]
