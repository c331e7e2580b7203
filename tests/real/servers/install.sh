#!/usr/bin/env bash
# Installs the servers and models of the real-server tests, for `make servers`. About 1.7 GB, Linux on x86-64.
# nginx, redis-server, nft, ip, chromium and npm come from the system: .ci/run names the packages.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
python=$PWD/.venv/bin/python
mkdir -p "${DRAGOMAN_SERVERS:=$HOME/.cache/dragoman/servers}"
cd "$DRAGOMAN_SERVERS"
export HF_HOME=$PWD/huggingface HF_HUB_DISABLE_TELEMETRY=1

# NVIDIA's tritonserver, from their own wheel. Its Python backend needs NumPy 1, so it has its own environment.
if [ ! -e triton/installed ]; then
  "${TRITON_PYTHON:?Triton needs Python 3.11 or 3.12}" -m venv triton
  triton/bin/pip install --quiet --no-deps nvidia-pytriton==0.7.0 'numpy<2'
  dist=$(echo triton/lib/*/site-packages/pytriton/tritonserver)
  version=$(triton/bin/python -c 'import sysconfig; print(sysconfig.get_python_version())')
  cp "$dist/python_backend_stubs/$version/triton_python_backend_stub" "$dist/backends/python/"
  chmod +x "$dist/bin/tritonserver" "$dist/backends/python/triton_python_backend_stub"
  touch triton/installed
fi

# For the cross-encoder that it serves.
if [ ! -e triton/has-onnx ]; then
  triton/bin/pip install --quiet --no-deps onnxruntime==1.32.0 tokenizers==0.23.3
  touch triton/has-onnx
fi

if [ ! -x llama/bin/llama-server ]; then
  command -v micromamba >/dev/null || { echo "Install micromamba: llama.cpp comes from conda-forge." >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$PWD/llama" --channel conda-forge 'llama.cpp=*=cpu*'
fi

[ -x ollama/bin/ollama ] || micromamba create --quiet --yes --prefix "$PWD/ollama" --channel conda-forge 'ollama=*=cpu*'

if [ ! -e smollm2.gguf ]; then
  "$python" "$here/smollm2_to_gguf.py" smollm2.partial
  mv smollm2.partial smollm2.gguf
fi

if [ ! -e cross-encoder ]; then
  "$python" "$here/cross_encoder_to_onnx.py" cross-encoder.partial
  mv cross-encoder.partial cross-encoder
fi

"$python" -c '
from pathlib import Path
from dragoman.providers.text.model_files import ModelFiles

files = ModelFiles("Xenova/all-MiniLM-L6-v2", Path())
for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "config.json"):
    files.require(name)'

[ -d node/node_modules/openai ] || npm install --silent --no-audit --no-fund --prefix node openai@6
