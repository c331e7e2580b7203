#!/usr/bin/env bash
# Runs the engine's tests on one version of Python, from conda-forge. Usage: tests/on_python.sh 3.12
set -euo pipefail
cd "$(dirname "$0")/.."
prefix=${DRAGOMAN_SERVERS:-$HOME/.cache/dragoman/servers}/python$1

if [ ! -x "$prefix/bin/python" ]; then
  command -v micromamba >/dev/null || { echo "Install micromamba: Python $1 comes from conda-forge." >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "python=$1" pip
fi
"$prefix/bin/python" -m pip install --quiet --constraint constraints.txt --editable '.[test]'
"$prefix/bin/python" -m pytest --quiet --numprocesses 2 --dist loadfile tests/addon/engine \
  tests/proxy/test_{transports,passing,limits,stock_tools,overload,framing,tls,websockets}.py
