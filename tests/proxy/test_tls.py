"""TLS on Dragoman's own port, and mitmproxy's options and hooks for TLS towards providers."""

import json
import shutil
import socket
import ssl
import subprocess
import time

import httpx
import pytest
from mitmproxy import certs
from support.fakes import claude
from support.process import HOST, chat, claude_at, raw_request, serving
from support.upstream import Reply, Upstream

PATH = "/v1/chat/completions"
# A file of its own, because the log's thread may write between the pieces of a `print`.
HOOKS = """
from pathlib import Path

def note(line):
    with Path(__file__).with_name("hooks.txt").open("a") as file:
        print(line, file=file)

def server_connect(data):
    note(f"connect {data.server.address[1]}")

def tls_start_server(data):
    note(f"start {data.conn.sni}")

def tls_established_server(data):
    note(f"established {data.ssl_conn.get_protocol_version_name()}")
"""


@pytest.fixture(scope="module")
def provider(private_ca):
    with Upstream(private_ca.server) as server:
        yield server


def reply_in_small_records(proxy, body):
    """Small devices limit the size of TLS records. Python's own client cannot."""
    request = raw_request(json.dumps(body).encode(), "connection: close")
    argv = ["openssl", "s_client", "-quiet", "-maxfraglen", "512", "-connect", f"127.0.0.1:{proxy.port}"]
    return subprocess.run(argv, input=request, capture_output=True, timeout=20).stdout


@pytest.mark.parametrize("tool", [None, "mitmdump"], ids=["serve", "mitmdump"])
def test_listening_with_tls(tmp_path, upstream, private_ca, tool):
    upstream.play(claude("x" * 200_000), claude("ok"))
    pair = shutil.copy(private_ca.server, tmp_path / "pair.pem")
    config = claude_at(upstream, listen="https://127.0.0.1:8443", tls={"cert_file": str(pair), "key_file": str(pair)})
    with serving(tmp_path, config, tool=tool) as proxy:
        url, trust = f"https://127.0.0.1:{proxy.port}", ssl.create_default_context(cafile=private_ca.ca)
        with httpx.Client(base_url=url, verify=trust, timeout=20) as http:
            assert "x" * 200_000 in http.post(PATH, json=chat(content="y" * 300_000)).text
            assert http.post(PATH, json=chat(stream=True)).text.endswith("[DONE]\n\n")
        with httpx.Client(proxy=httpx.Proxy(url, ssl_context=trust), verify=proxy.trust(), timeout=20) as http:
            assert http.post(f"https://{HOST}{PATH}", json=chat()).status_code == 200
        assert b"[DONE]" in reply_in_small_records(proxy, chat(stream=True))
        plain = httpx.post(proxy.url + PATH, json=chat())
        assert plain.status_code == 400 and "https://" in plain.text and len(upstream.asked) == 4

        pair.write_text("half written")
        assert httpx.get(f"{url}/healthz", verify=trust).status_code == 200
        pair.write_bytes(proxy.ca.with_name("mitmproxy-ca.pem").read_bytes())
        renewed = ssl.get_server_certificate(("127.0.0.1", proxy.port))
        assert certs.Cert.from_pem(renewed.encode()).cn == "mitmproxy"


def test_mitmproxys_trust_options_apply_and_names_are_checked(tmp_path, provider, private_ca):
    with (
        Upstream(private_ca.server, host="127.0.0.2") as misnamed,
        socket.create_server(("127.0.0.1", 0)) as mute,
    ):
        config = claude_at(provider, mitmproxy={"ssl_verify_upstream_trusted_ca": private_ca.ca})
        own = config["providers"]["up"]
        config["providers"]["misnamed"] = own | {"base_url": f"https://127.0.0.2:{misnamed.port}"}
        mute_url = f"https://127.0.0.1:{mute.getsockname()[1]}"
        config["providers"]["mute"] = own | {"base_url": mute_url, "connect_timeout": 0.2}
        with serving(tmp_path, config) as proxy, proxy.http() as http:
            provider.play(claude("ok"))
            assert http.post(PATH, json=chat()).status_code == 200
            refused = http.post(PATH, json=chat("misnamed/claude-haiku-4-5"))
            assert refused.status_code == 502 and "mismatch" in refused.text and not misnamed.asked
            assert "ca_file" not in refused.text
            late = http.post(PATH, json=chat("mute/claude-haiku-4-5"))
            assert late.status_code == 504
            assert f"{mute_url}: the TLS handshake took longer than connect_timeout" in late.text

            provider.play(lambda _: (time.sleep(0.7), Reply(status=None, end="drop"))[1], claude("billed twice"))
            assert http.post(PATH, json=chat()).status_code == 502 and len(provider.asked) == 1


def test_other_addons_get_the_tls_hooks_of_calls_to_providers(tmp_path, provider, private_ca):
    (tmp_path / "hooks.py").write_text(HOOKS)
    config = claude_at(provider, mitmproxy={"scripts": ["hooks.py"], "tls_version_server_max": "TLS1_2"})
    config["providers"]["up"]["ca_file"] = private_ca.ca
    with serving(tmp_path, config) as proxy, proxy.http() as http:
        provider.play(claude("ok"))
        assert http.post(PATH, json=chat()).status_code == 200
    hooks = (tmp_path / "hooks.txt").read_text().splitlines()
    assert hooks == [f"connect {provider.port}", "start 127.0.0.1", "established TLSv1.2"]
