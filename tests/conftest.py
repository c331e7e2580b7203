import ipaddress
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from dragoman.providers.backends import PROVIDERS
from mitmproxy import certs
from support.process import eventually
from support.upstream import Upstream

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_GCE_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


def refuse_download(address):
    raise OSError(f"tests download nothing, not {address}")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """No test sees the user's keys, proxies or CA."""
    folder, keys = tmp_path_factory.mktemp("home"), {each.key_variable for each in PROVIDERS.built_in.values()}
    prefixes = (
        "AWS_",
        "AZURE_",
        "GOOGLE_",
        "GCLOUD_",
        "CLOUDSDK_",
        "OTEL_",
        "OPENAI_",
        "ANTHROPIC_",
        "DRAGOMAN_CONFIG",
        "XDG_CONFIG_HOME",
        "CLAUDE_",
        "CODEX_",
        "OLLAMA_",
    )
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in keys or name.startswith(prefixes) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in (QUIET | {"HOME": str(folder)}).items():
            patch.setenv(name, value)
        patch.setattr("tiktoken.load.read_file", refuse_download)
        certs.CertStore.from_store(folder / ".mitmproxy", "mitmproxy", 2048)
        yield folder


@pytest.fixture(scope="session")
def private_ca(tmp_path_factory):
    """A CA of the upstreams' own, and their certificate with its key."""
    folder = tmp_path_factory.mktemp("ca")
    key, ca = certs.create_ca("Tests", "Tests' CA", 2048)
    names = [
        x509.IPAddress(ipaddress.ip_address("127.0.0.1")),
        x509.DNSName("localhost"),
        x509.DNSName("other.invalid"),
    ]
    leaf = certs.dummy_cert(key, ca, "localhost", names)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path(folder, "ca.pem").write_bytes(ca.public_bytes(pem))
    Path(folder, "server.pem").write_bytes(leaf.to_pem() + private)
    return SimpleNamespace(ca=str(folder / "ca.pem"), server=str(folder / "server.pem"))


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(scope="module", params=[True, False], ids=["fast", "flow"])
def fast_path(request):
    return request.param


@pytest.fixture
def redis_server(tmp_path_factory):
    """A client of a real server, and its address."""
    library = pytest.importorskip("redis")
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    socket = tmp_path_factory.mktemp("r") / "socket"
    command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(socket.exists)
            yield library.Redis(unix_socket_path=str(socket)), f"unix://{socket}"
        finally:
            server.kill()
