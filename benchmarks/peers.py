"""Starts each of the other gateways: one process, on loopback, without telemetry, in front of the stand-in."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import orjson

from .client import Target
from .processes import answers_200, free_port, start
from .servers import CLAUDE, FAKE_KEY, MODEL, Gateway, scratch, trusting, url

# Portkey has no option for the address, and would bind every interface.
_PORTKEY_PRELOAD = """
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", rest.find((each) => typeof each === "function"));
};
"""

# The wheel holds the whole Rust gateway, but only this private function serves it over HTTP. It picks its own port.
# Served this way, its streams can wait 40 ms for a delayed ACK, which shows in latency but not in CPU time.
_TENSORZERO_LAUNCHER = """
import pathlib, signal, urllib.parse
from tensorzero.tensorzero import _start_http_gateway
gateway = _start_http_gateway(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
pathlib.Path("port.new").write_text(str(urllib.parse.urlsplit(gateway.base_url).port))
pathlib.Path("port.new").rename("port")
signal.pause()
"""

_TENSORZERO_CONFIG = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false

[models.{model}]
routing = ["claude"]

[models.{model}.providers.claude]
type = "anthropic"
model_name = "{claude}"
api_base = "{url}/v1/"
"""


@contextmanager
def litellm(home: Path, upstream: Target, rust: bool = False) -> Iterator[Gateway]:
    port = free_port()
    model = {"model": f"anthropic/{CLAUDE}", "api_base": url(upstream), "api_key": FAKE_KEY}
    master_key = f"sk-{secrets.token_hex(32)}"  # it does not start without one
    environment = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_DISABLE_LATEST_RELEASE_CHECK": "true",
        "HF_HUB_OFFLINE": "1",
    }
    target = Target(port, MODEL, headers={"authorization": f"Bearer {master_key}"})
    if rust:  # it takes only this path, and hands what it cannot do to Python
        environment["LITELLM_RUST_FIRST"] = "true"
        target = replace(target, path="/v1/messages", signature=(b"x-litellm-gateway", b"rust"))
    options = ["--config", "config.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    with scratch("litellm") as folder:
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": model}],
            "general_settings": {"master_key": master_key},
        }
        (folder / "config.yaml").write_bytes(orjson.dumps(config))
        command = [home / "bin" / "litellm", *options]
        with start(
            command, folder, lambda: answers_200(port, "/health/liveliness"), environment | trusting(upstream)
        ) as server:
            yield Gateway(server, target, folder)


@contextmanager
def mlflow(home: Path, upstream: Target) -> Iterator[Gateway]:
    port = free_port()
    provider = {"anthropic_api_key": FAKE_KEY, "anthropic_api_base": f"{url(upstream)}/v1"}
    model = {"provider": "anthropic", "name": CLAUDE, "config": provider}
    environment = {
        "MLFLOW_GATEWAY_CONFIG": "config.yaml",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_GATEWAY_API_BASE_ALLOWED_SCHEMES": "http,https",
        "MLFLOW_GATEWAY_API_BASE_ALLOW_PRIVATE_IPS": "true",
    }
    options = ["--host", "127.0.0.1", "--port", str(port), "--no-access-log"]
    with scratch("mlflow") as folder:
        config = {"endpoints": [{"name": MODEL, "endpoint_type": "llm/v1/chat", "model": model}]}
        (folder / "config.yaml").write_bytes(orjson.dumps(config))
        command = [home / "bin" / "uvicorn", "--factory", "mlflow.gateway.app:create_app_from_env", *options]
        with start(command, folder, lambda: answers_200(port, "/health"), environment | trusting(upstream)) as server:
            yield Gateway(server, Target(port, MODEL), folder)


@contextmanager
def portkey(home: Path, upstream: Target) -> Iterator[Gateway]:
    port = free_port()
    config = {"provider": "anthropic", "api_key": FAKE_KEY, "custom_host": f"{url(upstream)}/v1"}
    script = home / "node_modules" / "@portkey-ai" / "gateway" / "build" / "start-server.js"
    with scratch("portkey") as folder:
        (folder / "loopback.cjs").write_text(_PORTKEY_PRELOAD)
        command = ["node", "--require", "./loopback.cjs", script, f"--port={port}", "--headless"]
        with start(command, folder, lambda: answers_200(port, "/"), trusting(upstream)) as server:
            headers = {"x-portkey-config": orjson.dumps(config).decode()}
            yield Gateway(server, Target(port, CLAUDE, headers=headers), folder)


@contextmanager
def tensorzero(home: Path, upstream: Target) -> Iterator[Gateway]:
    environment = {"ANTHROPIC_API_KEY": FAKE_KEY, "TOKIO_WORKER_THREADS": "1"}
    with scratch("tensorzero") as folder:
        config = _TENSORZERO_CONFIG.format(model=MODEL, claude=CLAUDE, url=url(upstream))
        (folder / "tensorzero.toml").write_text(config)
        command = [home / "bin" / "python", "-c", _TENSORZERO_LAUNCHER]
        with start(command, folder, (folder / "port").exists, environment | trusting(upstream)) as server:
            port = int((folder / "port").read_text())
            target = Target(port, f"tensorzero::model_name::{MODEL}", "/openai/v1/chat/completions")
            yield Gateway(server, target, folder)
