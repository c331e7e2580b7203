.PHONY: demo test lint test-pythons servers test-real schema benchmark

# The first Python of these versions that can make an environment, on the PATH or under pyenv.
find_python = $(shell for version in $(1); do \
	for python in python$$version "$${PYENV_ROOT:-$$HOME/.pyenv}"/versions/$$version*/bin/python; do \
		"$$python" -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && exit; \
	done; done)
PYTHON ?= $(call find_python,3.13 3.12 3.14 3.15)
INSTALL = .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable

demo: .venv/has-dragoman
	.venv/bin/dragoman demo

test: .venv/has-test
	.venv/bin/pytest --quiet --numprocesses 2 --dist loadfile

lint: .venv/has-dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/pyright --pythonpath .venv/bin/python

# The oldest and the newest that `requires-python` admits.
test-pythons:
	tests/on_python.sh 3.12
	tests/on_python.sh 3.15

servers: .venv/has-dev
	TRITON_PYTHON="$(call find_python,3.11 3.12)" tests/real/servers/install.sh
	tests/real/apps/install.sh

test-real: .venv/has-dev
	.venv/bin/pytest --quiet -m real tests/real

schema: .venv/has-dragoman
	.venv/bin/python tests/support/schema.py > docs/mitm.schema.json

benchmark: .venv/has-test
	.venv/bin/python -m benchmarks.compare

.venv/bin/python:
	@test -n "$(PYTHON)" || { \
		echo "Dragoman needs Python 3.12 to 3.15 with its venv module. Install one, for example with" \
			"'apt install python3.13-venv', 'brew install python@3.13' or 'pyenv install 3.13'," \
			"or name yours: make PYTHON=/path/to/python" >&2; exit 1; }
	"$(PYTHON)" -m venv .venv

.venv/has-dragoman: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) . && touch $@

.venv/has-test: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) '.[test,onnx,otel,redis,vertex]' && touch $@

.venv/has-dev: pyproject.toml constraints.txt | .venv/bin/python
	$(INSTALL) '.[test,onnx,otel,redis,vertex,dev]' && touch $@
