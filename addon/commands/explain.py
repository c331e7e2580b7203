"""`dragoman explain`: runs a real exchange up to its first call, and prints that in place of making it."""

import sys
from pathlib import Path
from urllib.parse import urlsplit

from ...providers.endpoints import guess_endpoint
from ...providers.jsonio import load_object, spaced
from ...providers.steps import Call, Offload, Origin, Respond
from ...providers.textfile import decode_text
from ..config.document import ConfigError
from ..config.setup import Setup
from ..exchange.exchange import Exchange, ExchangeSteps
from ..exchange.gateway import Gateway
from ..exchange.incoming import Incoming
from ..exchange.passing import PassOn
from ..observe.records import Message
from ..observe.render import render_changes, render_message
from ..observe.secrets import printable


def _read(path: Path) -> bytes:
    try:
        return decode_text(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).encode()
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def _incoming(body: bytes, url: str | None, headers: list[str]) -> Incoming:
    try:
        parts = urlsplit(url or f"/v1/{guess_endpoint(load_object(body) or {}).name}")
        tls = parts.scheme == "https"
        origin = Origin(tls, parts.hostname or "127.0.0.1", parts.port or (443 if tls else 80))
    except ValueError as error:
        raise ConfigError(f"--url: {error}") from None
    given = {name.strip().lower(): value.strip() for name, _, value in (each.partition(":") for each in headers)}
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return Incoming("POST", origin, target, given, direct=not parts.hostname, trusted=True)


def _first_outcome(steps: ExchangeSteps) -> Call | Respond | PassOn | None:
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


def explain(setup: Setup, path: Path, url: str | None, headers: list[str]) -> int:
    body, assumptions = _read(path), list[str]()
    incoming = _incoming(body, url, headers)
    lines = [f"request: POST {incoming.target}"]
    exchange = Exchange(Gateway(setup, assumptions=assumptions), incoming)
    exchange.check_size(len(body))
    outcome, trace, masker = _first_outcome(exchange.run(body)), exchange.report.trace, exchange.report.masker
    for number in exchange.edge.applied:
        lines.append(f"rule {number}: {spaced(setup.config.rules[number - 1].match.model_dump(exclude_unset=True))}")
    lines += [f"route: {trace.route} -> {trace.provider}/{trace.model or ''}"] if trace.route else []
    lines += [f"assumed, as nothing is looked up: {assumption}" for assumption in assumptions]
    lines += render_changes(trace.changed) or ["changed: nothing"]
    print(printable("\n".join(map(masker.url, lines))), end="\n\n")
    if isinstance(outcome, Respond):
        raise ConfigError(printable(f"The request is refused with {outcome.status}: {trace.error}"))
    if outcome is None:
        print("The model runs in the proxy's own process, so nothing is sent.")
        return 0
    call = outcome.call(body) if isinstance(outcome, PassOn) else outcome
    title = "A look-up, on whose answer the call depends" if call.method == "GET" else "To the provider"
    text = masker.text(call.body.decode(errors="replace"))
    message = Message(method=call.method, url=masker.url(call.url), headers=masker.headers(call.headers), body=text)
    print(render_message("Passed on, untranslated" if isinstance(outcome, PassOn) else title, message))
    return 0
