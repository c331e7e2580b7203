.PHONY: demo test coverage lint test-pythons servers test-real schema benchmark

PYTHON ?= $(shell tests/find_python.sh 3.13 3.12 3.14 3.15)
VENV_SUITS = .venv/bin/python -c 'import pip, sys; assert (3, 12) <= sys.version_info < (3, 16)' 2>/dev/null
PYTEST = .venv/bin/pytest
INSTALL = .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable

demo: .venv/has-dragoman
	.venv/bin/dragoman demo

test: .venv/has-test
	@.venv/bin/python -m compileall -q addon providers # hundreds of proxies start, also where Python writes no bytecode
	$(PYTEST) --quiet --numprocesses 2 --dist loadfile

coverage: .venv/has-dev
	rm -rf build/coverage
	$(MAKE) test PYTEST=".venv/bin/coverage run -m pytest"
	.venv/bin/coverage combine --quiet
	.venv/bin/coverage report

lint: .venv/has-dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/pyright --pythonpath .venv/bin/python

# The oldest and the newest that `requires-python` admits.
test-pythons:
	tests/on_python.sh 3.12
	tests/on_python.sh 3.15

servers: .venv/has-dev
	TRITON_PYTHON="$$(tests/find_python.sh 3.11 3.12)" tests/real/servers/install.sh
	tests/real/apps/install.sh

test-real: .venv/has-dev
	.venv/bin/pytest --quiet -m real tests/real

schema: .venv/has-dragoman
	.venv/bin/python tests/support/schema.py > docs/mitm.schema.json
	.venv/bin/python tests/support/reference.py > docs/reference/settings.md

benchmark: .venv/has-test
	.venv/bin/python -m benchmarks.compare

# A .venv that an unsuitable Python has left behind is made anew.
ifneq (yes,$(shell $(VENV_SUITS) && echo yes))
.PHONY: .venv/made
endif

# Without a suitable Python, uv or conda-forge provides one.
.venv/made:
	@python="$(PYTHON)"; \
	if $(VENV_SUITS); then :; \
	elif [ -n "$$python" ]; then "$$python" -m venv --clear .venv; \
	elif command -v uv >/dev/null && uv venv --quiet --clear --seed --python 3.13 .venv; then :; \
	elif command -v micromamba >/dev/null; then rm -rf .venv && \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv" --channel conda-forge python=3.13 pip; \
	else echo "Dragoman needs Python 3.12 to 3.15 with its venv module. Install that, or uv, which fetches it" \
		"(pipx install uv), or name yours: make PYTHON=/path/to/python" >&2; exit 1; fi
	@touch $@

.venv/has-dragoman: pyproject.toml constraints.txt .venv/made
	$(INSTALL) . && touch $@

.venv/has-test: pyproject.toml constraints.txt .venv/made
	$(INSTALL) '.[test,onnx,otel,redis,vertex]' && touch $@

.venv/has-dev: pyproject.toml constraints.txt .venv/made
	$(INSTALL) '.[test,onnx,otel,redis,vertex,dev]' && touch $@
