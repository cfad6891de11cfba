# Every target builds the environment that it needs. docs/contributing.md describes them.
PYTHON ?= python3
OLDEST_CLI = 2.1.285
PYTEST = -m pytest -n 2
ALL_EXTRAS = --editable ".[cli,testing,gateway,mcp,otel,postgres,web]"
DEMO_EXTRAS = --editable ".[cli,testing]"
WEB_EXTRAS = --editable ".[cli,testing,web]" fastapi uvicorn
NPM_INSTALL = npm install --no-package-lock --no-fund --no-audit --loglevel=error
PAGE = docs/examples/web

.PHONY: demo demo-web test test-web check format test-oldest-cli test-lowest test-python \
	test-package bench soak docs fixtures clean

# $(call environment,DIRECTORY,PYTHON,PIP ARGUMENTS); dependency groups need pip 25.1.
define environment
	$(2) -m venv $(1)
	$(1)/bin/python -m pip install --quiet "pip>=25.1"
	$(1)/bin/python -m pip install --quiet $(3)
	touch $(1)/.ready
endef

.venv/.ready: pyproject.toml
	$(call environment,.venv,$(PYTHON),$(ALL_EXTRAS) --group dev)

.venv-demo/.ready: pyproject.toml
	$(call environment,.venv-demo,$(PYTHON),$(DEMO_EXTRAS))

.venv-trio-typing/.ready: pyproject.toml
	$(call environment,.venv-trio-typing,$(PYTHON),--editable . --group trio-typing)

.venv-demo-web/.ready: pyproject.toml
	$(call environment,.venv-demo-web,$(PYTHON),$(WEB_EXTRAS))

%/node_modules/.ready: %/package.json
	cd $* && $(NPM_INSTALL)
	touch $@

$(PAGE)/public/page.js: $(PAGE)/page.jsx $(PAGE)/node_modules/.ready
	cd $(PAGE) && npm run build

demo: .venv-demo/.ready
	.venv-demo/bin/trio-claude demo

demo-web: .venv-demo-web/.ready $(PAGE)/public/page.js
	.venv-demo-web/bin/python $(PAGE)/demo.py

test: check
	.venv/bin/python $(PYTEST)

test-web: .venv/.ready tests/web/clients/node_modules/.ready $(PAGE)/public/page.js
	command -v chromium || bash .ci/install chromium
	.venv/bin/python $(PYTEST) --web tests/web/clients

check: .venv/.ready .venv-trio-typing/.ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy tests/typed_sample.py tests/typed_faces.py
	.venv-trio-typing/bin/mypy --follow-imports=silent --cache-dir=/dev/null tests/typed_sample.py

format: .venv/.ready
	.venv/bin/ruff check --fix-only
	.venv/bin/ruff format

test-oldest-cli: .venv/.ready
	npm install --prefix .cli --no-save --no-fund --no-audit @anthropic-ai/claude-code@$(OLDEST_CLI)
	.venv/bin/python $(PYTEST) --cli=$(CURDIR)/.cli/node_modules/.bin/claude

test-lowest:
	$(call environment,.venv-lowest,$(PYTHON),$(ALL_EXTRAS) --group test --group lowest)
	.venv-lowest/bin/python $(PYTEST)

test-python:
	rm -rf .venv-python
	$(call environment,.venv-python,$(PYTHON),$(ALL_EXTRAS) --group test)
	.venv-python/bin/python $(PYTEST)

test-package:
	PYTHON=$(PYTHON) bash .ci/check-package

bench: .venv/.ready
	.venv/bin/python -m benchmarks $(ARGS)

soak: .venv/.ready
	.venv/bin/python -m benchmarks.soak $(ARGS)

docs: .venv/.ready
	.venv/bin/python -m docs.generate

fixtures: .venv/.ready
	.venv/bin/python -m tests.recordings.record

clean:
	rm -rf .venv* .cli .*_cache .hypothesis
	rm -rf $(PAGE)/node_modules $(PAGE)/public/page.js tests/web/clients/node_modules
