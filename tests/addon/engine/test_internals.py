"""Names all that the engine takes from inside mitmproxy, h11 and asyncio, so that an upgrade fails here, by name.

Only the last tests import the engine: if a name has moved, that import itself fails.
"""

import importlib
import inspect
import re

import pytest

HTTP = "mitmproxy.proxy.layers.http"
PATCHED = [
    f"{HTTP}:HttpStream",
    f"{HTTP}:Http1Server",
    f"{HTTP}:Http1Client",
    f"{HTTP}:Http2Server",
    f"{HTTP}._http1:ChunkedReader",
    f"{HTTP}._http1:make_error_response",
    "mitmproxy.http:MessageData.__post_init__",
    "mitmproxy.proxy.server:ConnectionHandler.__init__",
    "mitmproxy.addonmanager:AddonManager.invoke_addon",
    "OpenSSL.crypto:PKey.from_cryptography_key",
    "OpenSSL.crypto:X509.from_cryptography",
]
PATCHED_BY_COMMANDS = ["mitmproxy.proxy.mode_servers:AsyncioServerInstance.listen"]
OVERRIDDEN = [
    "mitmproxy.proxy.layer:Layer._handle_event",
    f"{HTTP}:Http1Server.read_headers",
    f"{HTTP}:Http1Client.read_headers",
    *(
        f"{HTTP}:HttpStream.{name}"
        for name in (
            "check_body_size",
            "flow_done",
            "handle_connect_finish",
            "handle_connect_regular",
            "handle_connect_upstream",
            "handle_protocol_error",
            "make_server_connection",
            "passthrough",
            "send_response",
            "start_request_stream",
            "start_response_stream",
            "state_consume_response_body",
            "state_done",
            "state_stream_response_body",
            "state_wait_for_request_headers",
            "state_wait_for_response_headers",
        )
    ),
]
IMPORTED = [
    "h11._readers:ChunkedReader",
    "h11._receivebuffer:ReceiveBuffer.maybe_extract_at_most",
    "h11._receivebuffer:ReceiveBuffer.maybe_extract_lines",
    "asyncio:StreamReaderProtocol.data_received",
    "asyncio.selector_events:_SelectorTransport.max_size",
    "mitmproxy.proxy.server:ConnectionHandler.server_event",
    "mitmproxy.proxy.server:TimeoutWatchdog.register_activity",
    f"{HTTP}._upstream_proxy:HttpUpstreamProxy.make",
    f"{HTTP}:Http1Server.wait",
    f"{HTTP}:Http1Server.read_body",
    f"{HTTP}:Http1Server.response_done",
    "mitmproxy.proxy.layers.tls:TLSLayer.tls",
    "mitmproxy.proxy.server:ConnectionIO.handler",
    "mitmproxy.proxy.mode_servers:ServerInstance.handle_stream",
    "mitmproxy.net.tls:create_proxy_server_context",
    "mitmproxy.net.tls:log_master_secret",
    f"{HTTP}:Http2Server.is_open_for_us",
    *(f"{HTTP}:HttpStream.{name}" for name in ("check_killed", "state_consume_request_body", "state_errored")),
    *(f"{HTTP}:{name}" for name in ("ErrorCode", "GetHttpConnection", "HTTPMode", "Http2Client", "HttpEvent")),
    *(f"{HTTP}:{name}" for name in ("HttpLayer", "ReceiveHttp", "SendHttp")),
    *(
        f"{HTTP}:{side}{event}"
        for side in ("Request", "Response")
        for event in ("Headers", "Data", "Trailers", "EndOfMessage", "ProtocolError")
    ),
]
INSTANCE_ATTRIBUTES = [
    *(f"asyncio:StreamReader.{name}" for name in ("_buffer", "_paused", "_transport")),
    "mitmproxy.master:Master._legacy_log_events",
    "mitmproxy.proxy.server:ConnectionHandler.max_conns",
    "mitmproxy.proxy.server:ConnectionHandler.timeout_watchdog",
    "mitmproxy.proxy.server:ConnectionHandler.transports",
    "mitmproxy.proxy.server:TimeoutWatchdog.last_activity",
    f"{HTTP}._http_h2:BufferedH2Connection.stream_buffers",
    f"{HTTP}._http1:Http1Connection.buf",
    f"{HTTP}._http2:Http2Connection.h2_conn",
    *(f"{HTTP}:HttpStream.{name}" for name in ("client_state", "server_state", "request_body_buf")),
    *(
        f"{HTTP}:HttpLayer.{name}"
        for name in ("command_sources", "connections", "streams", "waiting_for_establishment")
    ),
]


def owner_and_name(dotted):
    module, _, path = dotted.partition(":")
    *parents, name = path.split(".")
    owner = importlib.import_module(module)
    for parent in parents:
        owner = getattr(owner, parent)
    return owner, name


@pytest.mark.parametrize("dotted", [*PATCHED, *PATCHED_BY_COMMANDS, *OVERRIDDEN, *IMPORTED])
def test_the_name_exists(dotted):
    assert hasattr(*owner_and_name(dotted))


@pytest.mark.parametrize("dotted", INSTANCE_ATTRIBUTES)
def test_the_attribute_is_still_set(dotted):
    owner, name = owner_and_name(dotted)
    assert re.search(rf"self\.{name}\b[^=\n]*= ", inspect.getsource(owner))


def test_every_patch_is_named_here():
    from dragoman.addon.engine.patches import PATCHES

    assert {(patch.owner, patch.name) for patch in PATCHES} == set(map(owner_and_name, PATCHED))


def test_every_overridden_method_is_named_here():
    from dragoman.addon.engine.patches import PATCHES

    overridden = set()
    for patch in PATCHES:
        classes = getattr(patch.replacement, "__mro__", ())
        ours = [each for each in classes if each.__module__.startswith("dragoman.")]
        theirs = [each for each in classes if each not in ours]
        names = {name for each in ours for name, value in vars(each).items() if inspect.isfunction(value)}
        overridden |= {name for name in names if not name.startswith("__") and any(hasattr(c, name) for c in theirs)}
    assert overridden == {dotted.rpartition(".")[2] for dotted in OVERRIDDEN}
