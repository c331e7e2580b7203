"""`dragoman explain`: runs a real exchange up to its first call, and prints that in place of making it."""

import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

from ...providers.apis import guess_endpoint
from ...providers.apis.base import PathParts
from ...providers.core.jsonio import load_object, spaced
from ...providers.core.steps import Call, Offload, Origin, Respond
from ...providers.core.textfile import decode_text
from ..config.document import ConfigError
from ..exchange.exchange import Exchange, ExchangeSteps
from ..exchange.forwarding import Forward
from ..exchange.gateway import Gateway
from ..exchange.setup import Setup
from ..incoming import Incoming
from ..observe.records import Message
from ..observe.secrets import Masker, printable
from ..routing.plans import describe_template
from ..viewer.render import render_changes, render_message


def _read(path: Path) -> bytes:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return decode_text(data).encode()
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _usual_path(body: bytes) -> str:
    fields = load_object(body) or {}
    endpoint = guess_endpoint(fields)
    model = endpoint.model_name(PathParts(), fields)
    paths = endpoint.usual_paths(PathParts(quote(model, safe="")))
    if not paths:
        raise ConfigError("This request's API has the model in the path. Give that with --url.")
    return paths[0]


def _incoming(body: bytes, url: str | None, header_lines: list[str]) -> Incoming:
    try:
        parts = urlsplit(url or _usual_path(body))
        tls = parts.scheme == "https"
        origin = Origin(tls, parts.hostname or "127.0.0.1", parts.port or (443 if tls else 80))
    except ValueError as error:
        raise ConfigError(f"--url: {error}") from None
    headers: dict[str, str] = {}
    for line in header_lines:
        name, _, value = line.partition(":")
        headers[name.strip().lower()] = value.strip()
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return Incoming("POST", origin, target, headers, direct=not parts.hostname, trusted=True)


def _first_outcome(steps: ExchangeSteps) -> Call | Respond | Forward | None:
    """None if the model runs in the proxy's own process."""
    try:
        step = next(steps)
        while not isinstance(step, Call | Respond):
            if isinstance(step, Offload) and step.lane == "model":
                return None
            try:
                result = step.work() if isinstance(step, Offload) else None
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as stop:
        return stop.value
    steps.close()
    return step


def _decisions(exchange: Exchange, assumptions: list[str]) -> list[str]:
    trace = exchange.report.trace
    lines: list[str] = []
    for number in exchange.edge.applied:
        match = exchange.setup.config.rules[number - 1].match
        lines.append(f"rule {number}: {spaced(match.model_dump(exclude_unset=True))}")
    if trace.route:
        lines.append(f"route: {trace.route} -> {trace.provider}/{trace.model or ''}")
        target = exchange.setup.router.find(trace.asked or "")
        if target and target.route.settings.model == trace.route:
            lines += describe_template(target.route.settings, target.route.plan)
    lines += [f"assumed, as nothing is looked up: {assumption}" for assumption in assumptions]
    return lines + (render_changes(trace.changed) or ["changed: nothing"])


def _render_call(title: str, call: Call, masker: Masker) -> str:
    body = masker.data(call.body).decode(errors="replace")
    message = Message(method=call.method, url=masker.url(call.url), headers=masker.headers(call.headers), body=body)
    return render_message(title, message)


def explain(setup: Setup, path: Path, url: str | None, header_lines: list[str]) -> int:
    body = _read(path)
    incoming = _incoming(body, url, header_lines)
    first_line = f"request: POST {incoming.target}"  # before a rule changes it
    assumptions: list[str] = []
    exchange = Exchange(Gateway(setup, assumptions=assumptions), incoming)
    exchange.check_size(len(body))
    outcome = _first_outcome(exchange.run(body))
    masker = exchange.report.masker
    for line in (first_line, *_decisions(exchange, assumptions), ""):
        print(printable(masker.url(line)))
    if isinstance(outcome, Respond):
        error = exchange.report.trace.error or ""
        raise ConfigError(printable(f"The request is refused with {outcome.status}: {error}"))
    if outcome is None:
        print("The model runs in the proxy's own process, so nothing is sent.")
    elif isinstance(outcome, Forward):
        print(_render_call("Forwarded, untranslated", outcome.call(body), masker))
    elif outcome.method == "GET":
        print(_render_call("A look-up, on whose answer the call depends", outcome, masker))
    else:
        print(_render_call("To the provider", outcome, masker))
    return 0
