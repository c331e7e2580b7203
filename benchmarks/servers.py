"""Starts the stand-in and Dragoman."""

import ipaddress
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from mitmproxy import certs

from .client import Target
from .processes import LOAD_CORE, Server, accepts, answers_200, free_port, start
from .workloads import Json

MODEL = "bench"  # what callers ask for
CLAUDE = "claude-sonnet-4-5"  # what gateways ask the stand-in for
FAKE_KEY = "sk-ant-not-a-key"
OTHER_MODEL = "other"  # it ranks and transcribes
INTERCEPTED = "llm.invalid"

_FAKE_AWS = {
    "AWS_ACCESS_KEY_ID": "not-a-key",
    "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@dataclass
class Gateway:
    server: Server
    target: Target
    folder: Path


@contextmanager
def scratch(name: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix=f"{name}-") as folder:
        yield Path(folder)


def url(target: Target) -> str:
    return f"https://127.0.0.1:{target.port}"


def trusting(upstream: Target) -> dict[str, str]:
    """The environment with which each gateway trusts the stand-in."""
    return dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(upstream.ca_file))


def _write_certificates(ca_file: Path, server_file: Path) -> None:
    key, ca = certs.create_ca("Benchmark", "Benchmark CA", 2048)
    leaf = certs.dummy_cert(key, ca, "127.0.0.1", [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    ca_file.write_bytes(ca.public_bytes(pem))
    server_file.write_bytes(leaf.to_pem() + private)


@contextmanager
def stand_in(niceness: int = 0) -> Iterator[Target]:
    """Yields the way to ask it directly."""
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.standin", str(port), "server.pem"]
    environment = {"PYTHONPATH": str(Path(__file__).resolve().parent.parent)}
    with scratch("standin") as folder:
        _write_certificates(folder / "ca.pem", folder / "server.pem")
        with start(command, folder, lambda: accepts(port), environment, LOAD_CORE) as server:
            if niceness:
                os.setpriority(os.PRIO_PROCESS, server.process.pid, niceness)
            yield Target(port, CLAUDE, "/v1/messages", ca_file=folder / "ca.pem")


def anthropic_provider(upstream: Target) -> Json:
    return {"type": "anthropic", "base_url": url(upstream), "api_key": FAKE_KEY}


def anthropic_config(upstream: Target) -> Json:
    return {
        "providers": {"claude": anthropic_provider(upstream)},
        "routes": [{"model": MODEL, "to": f"claude/{CLAUDE}"}],
    }


def with_other_model(config: Json, upstream: Target) -> Json:
    config["providers"]["other"] = {"type": "vllm", "base_url": f"{url(upstream)}/v1"}
    config["routes"].append({"model": OTHER_MODEL, "to": "other/model"})
    return config


@contextmanager
def dragoman(config: Json, upstream: Target, *options: str) -> Iterator[Gateway]:
    """`dragoman serve`, on its defaults but for `config`. Its folder is mitmproxy's `confdir`."""
    program = os.environ.get("DRAGOMAN") or str(Path(sys.executable).with_name("dragoman"))
    program = os.path.abspath(shutil.which(program) or program)
    port = free_port()
    with scratch("dragoman") as folder:
        file = folder / "mitm.conf"
        file.write_bytes(orjson.dumps(config | {"mitmproxy": {"confdir": str(folder)}}))  # JSON is YAML
        command = [program, "serve", "--config", file, "--listen", f"127.0.0.1:{port}", *options]
        with start(command, folder, lambda: answers_200(port, "/healthz"), _FAKE_AWS | trusting(upstream)) as server:
            yield Gateway(server, Target(port, MODEL), folder)


@contextmanager
def dragoman_for_chat(upstream: Target) -> Iterator[Gateway]:
    with dragoman(anthropic_config(upstream), upstream) as gateway:
        yield gateway


@contextmanager
def dragoman_for_messages(upstream: Target) -> Iterator[Gateway]:
    with dragoman_for_chat(upstream) as gateway:
        yield replace(gateway, target=replace(gateway.target, path="/v1/messages"))


@contextmanager
def dragoman_intercepting(upstream: Target) -> Iterator[Gateway]:
    with dragoman(anthropic_config(upstream) | {"intercept": [INTERCEPTED]}, upstream) as gateway:
        ca_file = gateway.folder / "mitmproxy-ca-cert.pem"
        yield replace(gateway, target=replace(gateway.target, tunnel=INTERCEPTED, ca_file=ca_file))
