"""The keys of mitm.conf. A rule's are in rule_schema.py, and each provider's own are with that provider."""

import re
import ssl
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...providers.core.jsonio import is_object
from ...providers.core.settings import ExistingFile, Key, Seconds, Section, lower
from ...providers.quirks.model import Quirks
from .patterns import parse_listen
from .rule_schema import Match, Rule
from .values import MEGABYTE, HostPattern, Many, ModelPattern, RateValue, RequestFields, Size, checked_by, parse_count

_CONTROL_OR_LINE_BREAK = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def _caller_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= 100 or _CONTROL_OR_LINE_BREAK.search(name):
        raise ValueError("should be a name of up to 100 characters, on one line")
    return name


type FallbackCause = Literal["error", "overflow", "unsupported"]
type Weight = Annotated[float, Field(ge=0), BeforeValidator(lambda value: str(value).strip().removesuffix("%"))]


def _with_weights(to: Any) -> Any:
    if is_object(to) and to:
        return to
    if not isinstance(to, str) or not to.strip():
        raise ValueError("should be PROVIDER/MODEL, or several with weights, like {gpu/old: 90, gpu/new: 10}")
    return {to: 1}


def _class_name(text: str) -> str:
    if not re.fullmatch(r".+:\w+", text.strip()):
        raise ValueError("should be a file or a module with a class in it, like mask.py:MaskSecrets")
    return text.strip()


def _store_url(url: str) -> str:
    if url != "memory" and not url.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError("should be `memory`, or an address like redis://localhost:6379")
    return url


class Limits(Section):
    """Each is an amount for a period, like 60/m, or a list of such."""

    requests: Many[RateValue] = []
    """Routed requests, and those that a rule gives a host or a credential. Retries and fallbacks don't count again."""
    tokens: Many[RateValue] = []
    """Of input and output together, cached input included."""
    cost: Many[RateValue] = []
    """In dollars, by the route's `price` or the published one."""
    concurrent: Annotated[int, Field(ge=1)] | None = None
    """The most calls under way, as a plain number. Further ones wait."""


class ClientKey(Section):
    key: Key = Field(repr=False)
    """What the caller presents. An entry may also be just this."""
    name: Annotated[str, AfterValidator(_caller_name)] | None = None
    """Who holds the key. It stands for the caller in logs, metrics and rules."""
    models: Many[ModelPattern] | None = None
    """The models that this key may ask for. The default is all."""
    limits: Limits | None = None
    """The default is none."""

    @model_validator(mode="before")
    @classmethod
    def _bare_key(cls, value: Any) -> Any:
        return value if is_object(value) else {"key": value}


class Price(Section):
    """In dollars."""

    input: Annotated[float, Field(ge=0)] = 0
    """Dollars for a million tokens, as are the next three. It is required, unless the price has another unit."""
    output: Annotated[float, Field(ge=0)] = 0
    """Reasoning included."""
    cache_read: Annotated[float, Field(ge=0)] | None = None
    """The default is the price of input."""
    cache_write: Annotated[float, Field(ge=0)] | None = None
    """The default is the price of input."""
    audio_hour: Annotated[float, Field(ge=0)] | None = None
    """Dollars for an hour of audio that is transcribed."""
    characters: Annotated[float, Field(ge=0)] | None = None
    """Dollars for a million characters that are spoken."""

    @model_validator(mode="after")
    def _require_input(self) -> "Price":
        if "input" not in self.model_fields_set and self.audio_hour is None and self.characters is None:
            raise ValueError("needs `input`, in dollars for a million tokens")
        return self


class Route(Section):
    model: ModelPattern
    """An exact name, a glob, or ~regex."""
    to: Annotated[dict[str, Weight], BeforeValidator(_with_weights, json_schema_input_type=str | dict[str, Weight])]
    """PROVIDER/MODEL, or several with weights. PROVIDER alone keeps the caller's name; `auto` is the server's first."""
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    """How often a call that failed is tried again. SDKs also retry by themselves."""
    fallback: Many[str] = []
    """Model names to try next, each by its own route."""
    fallback_on: Many[Annotated[FallbackCause, BeforeValidator(lower)]] = ["error"]
    """What sends a call there: an `error`, an `overflow` of the context, or an `unsupported` image, file or tool."""
    timeout: Seconds = 600
    """How long connecting, the handshake or any silence of the provider may last."""
    context_window: Annotated[int, Field(ge=1), BeforeValidator(parse_count)] | None = None
    """The most tokens that the model takes. The default is what its server says, or else the published figure."""
    strict: bool = False
    """Refuse with 400 what would otherwise be dropped or changed."""
    defaults: RequestFields = {}
    """Request fields for callers that leave them out. All names for the token limit count as one field."""
    overrides: RequestFields = {}
    """Request fields that replace the caller's. null removes one. They are reported, but `strict` allows them."""
    context: ExistingFile | None = None
    """A text file, put before the conversation as a system message."""
    template: str | None = None
    """A built-in chat template's name, a .jinja file, a tokenizer_config.json, a folder, or a name on Hugging Face."""
    template_variables: dict[str, Any] = {}
    """For the model's own template, such as enable_thinking. A request's chat_template_kwargs win."""
    bos: bool | None = None
    """Whether the prompt starts with the template's first token. By default it does, unless the server adds one."""
    tools: Annotated[str, BeforeValidator(lower)] | None = None
    """The dialect that gives tool calling to a model that only writes text. `auto` finds it from the template."""
    prefill: bool | list[Annotated[str, Field(min_length=1)]] = False
    """Arch-Function's second request. A list gives the openers."""
    tokenizer: str | None = None
    """A tokenizer.json or a name on Hugging Face, for usage, max_prompt_tokens and prompts of token ids."""
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = None
    """The name of reasoning in replies of chat. By default the host's own, or reasoning_content if translated."""
    quirks: Quirks | None = None
    """What the model accepts, where the built-in table is wrong."""
    prompt_cache: Annotated[Literal["auto", "none"], BeforeValidator(lower)] = "auto"
    """Whether to add cache marks to a conversation that has none, for a provider that caches only when asked."""
    price: Price | None = None
    """What the model costs, in place of its published price."""


class Filter(Section):
    use: Annotated[str, AfterValidator(_class_name)]
    """FILE.py:CLASS, or MODULE:CLASS."""
    match: Match = Field(default_factory=Match)
    """As in a rule. The default is every call."""
    options: dict[str, Any] = Field({}, repr=False)
    """Keyword arguments for the class."""
    timeout: Seconds = 10
    """How long each call of one of its methods may take."""


class Tls(Section):
    cert_file: ExistingFile
    """The certificate in PEM form, followed by any intermediate ones."""
    key_file: ExistingFile
    """Its private key in PEM form, without a password."""

    @model_validator(mode="after")
    def _check_files(self) -> "Tls":
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise ValueError(f"should be a certificate and its own key, as PEM without a password ({error})") from None
        return self


class Log(Section):
    format: Annotated[Literal["text", "json"], BeforeValidator(lower)] = "text"
    """Of each line."""
    level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lower)] = "info"
    """The least that is logged."""
    prompts: bool = False
    """Put the start of each request's body in its log line."""


class Config(Section):
    """mitm.conf, the configuration of Dragoman. Every key is optional."""

    listen: Annotated[str, checked_by(parse_listen)] = "127.0.0.1:8080"
    """One port is both the base URL and the proxy."""
    tls: Tls | None = None
    """The proxy's own certificate, for `listen: https://HOST:PORT`."""
    intercept: Many[HostPattern] = ["api.openai.com"]
    """The hosts whose TLS is opened: globs, with or without a port. All others are tunnelled untouched."""
    other_hosts: Many[HostPattern] = ["*"]
    """Which of those others a caller may reach through the proxy (globs). Any other gets 403, and [] is none."""
    unrouted: Annotated[Literal["pass", "refuse"], BeforeValidator(lower)] | None = None
    """What becomes of a request to an intercepted host that no route takes. By default, `--to` refuses it."""
    direct_models: bool = True
    """Whether a caller may get past the routes by naming a model as PROVIDER/MODEL. A `fallback` always may."""
    client_keys: Many[ClientKey] = []
    """If there are any, a caller must present one."""
    allow_anonymous: bool = False
    """Serve other machines without client_keys."""
    allowed_origins: Many[str] = []
    """The web pages that may call the proxy (globs), like http://localhost:3000. Any other `Origin` gets 403."""
    allowed_hosts: Many[HostPattern] = []
    """Names besides localhost under which a proxy without client_keys may be called."""
    max_request_size: Size = 64 * MEGABYTE
    """Before and after decompression. Beyond it, 413. An upload that is forwarded unread has no limit."""
    max_header_size: Size = 64 * 1024
    """Beyond it, 431."""
    max_json_depth: Annotated[int, Field(ge=8, le=200)] = 128
    """Beyond it, 400."""
    max_json_values: Annotated[int, Field(ge=1000)] = 2_000_000
    """In one request, but for the numbers in an embedding request. Beyond it, 413."""
    max_request_memory: Size = 640 * MEGABYTE
    """What all requests of one process may hold together, counting what parsing and translating multiply."""
    max_connections: Annotated[int, Field(ge=1)] = 10_000
    """Callers' connections to one process, at most 4/9 of its limit on files. Beyond it, the longest idle is closed."""
    overload_timeout: Seconds = 5
    """How long a request waits for memory, a connection or a file before it gets 503 with `retry-after`."""
    header_timeout: Seconds = 30
    """How long a request's headers may take from their first byte, or from a new connection's start. Then 408."""
    body_timeout: Seconds = 60
    """How long a body that Dragoman reads may take, not counting Dragoman's own delays. Then 408."""
    keep_alive_interval: Seconds = 10
    """The silence after which a stream's caller gets the headers and a keep-alive. Later failures are error events."""
    stream_read_interval: Annotated[float, Field(ge=0, le=1)] = 0.01
    """Seconds that a token, but not a first one, may wait while several streams are open. It saves CPU; 0 is off."""
    max_reply_size: Size = 64 * MEGABYTE
    """Of one reply from a provider, streamed or whole, after decompression. Beyond it, 502."""
    max_event_size: Size = 16 * MEGABYTE
    """Of one event in a provider's stream. Beyond it, 502."""
    max_buffer_size: Size = MEGABYTE
    """What may wait for a slow reader of a stream. Beyond it, the provider is not read."""
    reader_timeout: Seconds = 60
    """How long a caller with a full buffer may read nothing. Its stream then ends with an error event, or a reset."""
    max_record_size: Size = 512 * MEGABYTE
    """The bytes of bodies that a record keeps of one call. By default, 8 times max_request_size or max_reply_size."""
    drain_timeout: Seconds = 25
    """How long running calls get after SIGTERM."""
    store: Annotated[str, AfterValidator(_store_url)] = Field("memory", repr=False)
    """Where responses, signed thinking and the counts for limits are kept: memory, or redis://HOST:PORT."""
    store_size: Size = 64 * MEGABYTE
    """The whole of the memory store, or one entry in Redis."""
    store_ttl: Seconds = 86400
    """How long the store keeps an entry."""
    fast_path: bool = True
    """Let `serve` read plain HTTP/1.1 requests without making mitmproxy flows of them."""
    log: Log = Field(default_factory=Log)
    """What goes to standard error."""
    mitmproxy: dict[str, str | list[str] | None] = {}
    """mitmproxy's own options, such as `confdir`, `mode` and `scripts`."""
    providers: dict[Annotated[str, Field(pattern=r"^[\w.-]+$")], dict[str, Any]] = Field({}, repr=False)
    """By name. Without this key, they come from the usual environment variables."""
    routes: list[Route] = []
    """The first that matches the request's model applies."""
    rules: list[Rule] = []
    """Each that matches applies, in order."""
    filters: list[Filter] = []
    """Your own Python, on the neutral request and the reply's events."""

    @model_validator(mode="after")
    def _record_whatever_is_accepted(self) -> "Config":
        if "max_record_size" not in self.model_fields_set:
            self.max_record_size = max(self.max_record_size, 8 * self.max_request_size, 8 * self.max_reply_size)
        return self

    @property
    def listener_tls(self) -> Tls | None:
        """The certificate to listen with, if `listen` asks for TLS."""
        return self.tls if self.listen.lower().startswith("https://") else None
