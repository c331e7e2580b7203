"""Runs NVIDIA's tritonserver, as `make servers` installed it."""

import contextlib
import os
import subprocess
from pathlib import Path

from .process import eventually, started, status_of
from .servers import installed


@contextlib.contextmanager
def tritonserver(models, port, log):
    """Yields its process, once the models in the folder `models` are ready."""
    home = installed("triton/lib/*/site-packages/pytriton/tritonserver")
    python = installed("triton/bin/python")
    find_libraries = [python, "-c", "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"]
    libraries = subprocess.check_output(find_libraries, text=True).strip()
    argv = [home / "bin/tritonserver", "--model-repository", models, "--backend-directory", home / "backends"]
    argv += ["--http-address", "127.0.0.1", "--http-port", port, "--allow-grpc", "false", "--allow-metrics", "false"]
    argv += ["--exit-timeout-secs", 1]
    # A server that is killed leaves its shared memory behind, so it is kept small and named after the port.
    argv += ["--backend-config", "python,shm-default-byte-size=1048576"]
    argv += ["--backend-config", f"python,shm-region-prefix-name=dragoman_{port}_"]
    env = {"PATH": f"{python.parent}:{os.environ['PATH']}", "LD_LIBRARY_PATH": libraries}
    try:
        with started(argv, log, env) as server:
            ready = f"http://127.0.0.1:{port}/v2/health/ready"
            eventually(lambda: status_of(ready) == 200 or server.poll() is not None, 180)
            assert server.poll() is None, log.read_text()
            yield server
    finally:
        for region in Path("/dev/shm").glob(f"dragoman_{port}_*"):
            region.unlink(missing_ok=True)
