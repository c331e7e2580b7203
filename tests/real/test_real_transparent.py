"""An app that knows of no proxy, in a network namespace, behind an nftables redirect in another."""

import json
import os
import subprocess
import sys

import pytest
from support.process import DRAGOMAN, HOST, ROOT, chat, eventually, started, write_config
from support.servers import program

pytestmark = pytest.mark.real

HOSTS = """
import sys, threading
from support.fakes import claude
from support.upstream import Upstream, as_json

Upstream(port=9000).play(claude("translated"))
Upstream(sys.argv[1], port=443, host="10.77.0.1").play(as_json("the real host"))
print("ready", flush=True)
threading.Event().wait(120)
"""


@pytest.fixture
def namespaces():
    app, router, ip = f"dragoman-app-{os.getpid()}", f"dragoman-router-{os.getpid()}", program("ip")
    steps = [
        f"netns add {app}",
        f"netns add {router}",
        f"-n {router} link add apps type veth peer name eth0 netns {app}",
    ]
    steps += [f"-n {router} addr add 10.77.0.1/24 dev apps", f"-n {app} addr add 10.77.0.2/24 dev eth0"]
    steps += [f"-n {router} link set apps up", f"-n {router} link set lo up", f"-n {app} link set eth0 up"]
    steps += [f"-n {app} route add default via 10.77.0.1"]
    try:
        for step in steps:
            subprocess.run([ip, *step.split()], check=True)
        yield [ip, "netns", "exec", app], [ip, "netns", "exec", router]
    finally:
        for name in (app, router):
            subprocess.run([ip, "netns", "delete", name], check=False)


def test_transparent_mode(namespaces, tmp_path, private_ca, home):
    in_app, in_router = namespaces
    rules = (ROOT / "docs" / "reference" / "interception.md").read_text().split("```nft\n")[1].split("```")[0]
    subprocess.run([*in_router, program("nft"), "-f", "-"], input=rules, text=True, check=True)
    config = {
        "allow_anonymous": True,
        "providers": {"up": {"type": "anthropic", "base_url": "http://127.0.0.1:9000"}},
        "routes": [{"model": "m", "to": "up/claude-haiku-4-5"}],
        "mitmproxy": {"mode": ["regular", "transparent@10.77.0.1:8443"]},
    }

    def curl(host, address, ca, *more):
        argv = ["curl", "-sS", "-m", "20", "--resolve", f"{host}:443:{address}", "--cacert", str(ca), *more]
        url = f"https://{host}/v1/chat/completions"
        return subprocess.check_output([*in_app, *argv, "-d", json.dumps(chat(stream=True)), url], text=True)

    hosts = [*in_router, sys.executable, "-c", HOSTS, private_ca.server]
    serve = [*in_router, DRAGOMAN, "serve", "--config", write_config(tmp_path, config)]
    with (
        started(hosts, tmp_path / "hosts.log", {"PYTHONPATH": str(ROOT / "tests")}),
        started(serve, log := tmp_path / "log"),
    ):
        eventually(lambda: "Listening" in log.read_text() and "ready" in (tmp_path / "hosts.log").read_text(), 60)
        for version in ("--http1.1", "--http2"):
            said = curl(HOST, "192.0.2.1", home / ".mitmproxy" / "mitmproxy-ca-cert.pem", version)
            assert '"tra"' in said and said.endswith("[DONE]\n\n")
        assert curl("other.invalid", "10.77.0.1", private_ca.ca) == '"the real host"'
