"""Installs each peer, at a pinned version, in an environment of its own."""

import os
import subprocess
import sys
from pathlib import Path

import orjson

VERSIONS = {"litellm": "1.114.1", "mlflow": "3.18.2", "portkey": "1.15.2", "tensorzero": "2026.6.0"}
_EXTRAS = {"litellm": "[proxy]", "mlflow": "[gateway]"}
# LiteLLM pins a version of this that not every index has. The gateway's path does not use it.
_OVERRIDES = "litellm-enterprise\n"
_NODE_SERVER = "1.13.5"  # later versions of @hono/node-server break Portkey's streams


def install(name: str) -> Path:
    """Returns the peer's folder, filling it first unless that has been done."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    home = cache / "dragoman" / "peers" / f"{name}-{VERSIONS[name]}"
    finished = home / "installed"  # written last, so that an interrupted installation is done again
    if not finished.exists():
        print(f"Installing {name} {VERSIONS[name]} in {home}", file=sys.stderr)
        home.mkdir(parents=True, exist_ok=True)
        if name == "portkey":
            _install_portkey(home)
        else:
            _install_wheel(home, f"{name}{_EXTRAS.get(name, '')}=={VERSIONS[name]}")
        finished.touch()
    return home


def _install_wheel(home: Path, requirement: str) -> None:
    python = home / "bin" / "python"
    _run(home, sys.executable, "-m", "venv", home)
    _run(home, python, "-m", "pip", "install", "--quiet", "uv")  # pip cannot override a pin
    (home / "overrides.txt").write_text(_OVERRIDES)
    # Unlike pip, uv leaves compiling to the first start, which would count against the peer.
    options = ["--quiet", "--system-certs", "--compile-bytecode", "--override", "overrides.txt"]
    _run(home, python, "-m", "uv", "pip", "install", *options, requirement)


def _install_portkey(home: Path) -> None:
    package = {
        "private": True,
        "dependencies": {"@portkey-ai/gateway": VERSIONS["portkey"]},
        "overrides": {"@hono/node-server": _NODE_SERVER},
    }
    (home / "package.json").write_bytes(orjson.dumps(package))
    _run(home, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error")


def _run(folder: Path, *command: str | Path) -> None:
    subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True, timeout=1800)
