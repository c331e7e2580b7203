"""What a provider may see and do while it serves one request."""

from collections.abc import Callable
from dataclasses import dataclass

from ..apis.decoder import Decoder
from ..core.changes import Changes
from ..core.errors import ApiError, error_from_reply, unintelligible
from ..core.jsonio import Json, compact_bytes, load_object, read_count
from ..core.request import Request
from ..core.steps import Call, Head, Read, ReadHead, Steps, compute
from ..fitting.body_fields import fit_fields
from ..fitting.capabilities import Capabilities

_NOT_PREPARED = Capabilities()
_MAX_ERROR_BODY = 64 * 1024
_ERROR_BODY_TIMEOUT = 10  # seconds


@dataclass(slots=True, kw_only=True)
class Job:
    model: str  # as the provider knows it
    model_is_callers: bool  # the caller, not a route, chose that name
    key: str | None
    changes: Changes
    quirks: Json  # the route's corrections to what the model is known to accept, and those that were learnt
    timeout: float
    size: int  # of the caller's request, in bytes
    headers: dict[str, str]  # for every call: the caller's that are forwarded, and the provider's fixed ones
    authorize: Callable[["Job", Call], Steps[None]]  # adds the credentials to a finished call
    secrets: list[str]  # a provider adds the credentials that it fetches, so that logs mask them
    connect_timeout: float | None = None  # None leaves it to `timeout`
    adds_cache_marks: bool = True  # the route's `prompt_cache`
    context_window: int | None = None  # the route's
    added_size: int = 0  # of the route's `context`, which `size` leaves out
    offline: bool = False  # nothing will reach the provider, so no credentials are fetched
    assumptions: list[str] | None = None  # a list if nothing may be looked up; it then says what was assumed
    capabilities: Capabilities = _NOT_PREPARED  # what the provider's `prepare` gave

    def encode(self, request: Request) -> tuple[Json, Decoder]:
        """A fitted request as a body, in the format that `prepare` chose."""
        capabilities = self.capabilities
        assert capabilities.format.encode
        body, decoder = capabilities.format.encode(request, capabilities, self.changes)
        return fit_fields(body, capabilities.quirks, self.changes), decoder

    def counted_fields(self, request: Request, *names: str) -> Json:
        body, _ = self.encode(request)
        return {name: body[name] for name in names if name in body}

    def count(self, make_call: Callable[[], Call], field: str) -> Steps[int | None]:
        """Make a call that counts tokens, and read the count from this field of its reply."""
        call = yield from self.compute(make_call)
        reply = yield from self.fetch(call)
        count = read_count(reply.get(field))
        if count is None:
            raise unintelligible(compact_bytes(reply))
        return count

    def compute[T](self, work: Callable[[], T]) -> Steps[T]:
        """Run work that grows with the request: on a thread, if the request is large."""
        return compute(self.size, work)

    def assumes(self, assumption: str) -> bool:
        """Whether to go by an assumption in place of a look-up, as `dragoman explain` must."""
        if self.assumptions is None:
            return False
        self.assumptions.append(assumption)
        return True

    def start(self, call: Call) -> Steps[None]:
        """Send a call, without waiting for its reply."""
        defaults = {"user-agent": "dragoman", "accept-encoding": "identity"}
        if call.body:
            defaults["content-type"] = "application/json"
        call.headers = defaults | call.headers | self.headers
        call.connect_timeout = self.connect_timeout
        yield from self.authorize(self, call)
        yield call

    def head(self, call: Call) -> Steps[Head]:
        """Wait for the reply's status and headers. Any status but 2xx is raised as the provider's error."""
        head: Head = yield ReadHead(call, self.timeout)
        if 200 <= head.status < 300:
            return head
        body = yield from self._error_body(call)
        error = error_from_reply(head.status, head.headers, body)
        sent_key = any("key" in name or "authorization" in name for name in call.headers)
        is_bare_not_found = b"{" not in body or error.message.lower() in ("not found", "file not found")
        if head.status == 401 and not sent_key:
            error.message += " (Dragoman sent no key. Give this provider an api_key in mitm.conf.)"
        elif head.status in (404, 405) and is_bare_not_found:
            error.message += f" (Dragoman called {call.url}. Check the provider's type and base_url.)"
        raise error

    def _error_body(self, call: Call) -> Steps[bytes]:
        body = b""
        read = Read(call, min(self.timeout, _ERROR_BODY_TIMEOUT))
        try:
            while len(body) < _MAX_ERROR_BODY:
                data = yield read
                if not data:
                    break
                body += data
        except ApiError:
            pass  # the status matters more than why its body broke off
        return body[:_MAX_ERROR_BODY]

    def body(self, call: Call) -> Steps[bytes]:
        pieces: list[bytes] = []
        read = Read(call, self.timeout)
        while data := (yield read):
            pieces.append(data)
        return b"".join(pieces)

    def fetch(self, call: Call) -> Steps[Json]:
        """Make a call whose reply is one JSON object."""
        yield from self.start(call)
        yield from self.head(call)
        body = yield from self.body(call)
        document = load_object(body)
        if document is None:
            raise unintelligible(body)
        return document
