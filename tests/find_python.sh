#!/bin/sh
# Prints a Python that can make an environment, of the first of these versions that there is. Usage: tests/find_python.sh 3.13 3.12
for version in "$@"; do
  for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python \
    "$(uv python find --system "$version" 2>/dev/null)" python3; do
    "$python" -c "import ensurepip, sys; assert sys.version.startswith('$version.'); print(sys._base_executable)" 2>/dev/null && exit
  done
done
exit 1
