# Every target sets up what it needs in .venv, given Python 3.11 or later and a C compiler.
PYTHON ?= python3
BIN := .venv/bin
CORE := $(shell find csrc fastml -name '*.[ch]' -o -name '*.pyx' -o -name '*.pxi')

.PHONY: demo test audit lint docs pictures race publish scaling thresholds breadth sampled stopping large exact bench bench-compare clean local cluster

demo: .venv/built
	$(BIN)/python examples/demo.py

test: .venv/has-test
	$(BIN)/python -m pytest $(ARGS)

audit: .venv/built
	$(BIN)/python -m bench.audit $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

pictures: .venv/has-plot
	for example in examples/plot_*.py; do $(BIN)/python $$example docs/pictures || exit; done

race: .venv/has-bench
	$(BIN)/python -m bench.race $(ARGS)

publish: .venv/has-plot
	$(BIN)/python -m bench.publish

scaling: .venv/built
	$(BIN)/python -m bench.scaling $(ARGS)

thresholds: .venv/built
	$(BIN)/python -m bench.thresholds $(ARGS)

breadth: .venv/has-test
	$(BIN)/python -m bench.breadth $(ARGS)

sampled: .venv/has-test .venv/has-bench
	$(BIN)/python -m bench.sampled $(ARGS)

stopping: .venv/has-test
	$(BIN)/python -m bench.stopping $(ARGS)

large: .venv/has-test
	$(BIN)/python -m bench.large

exact: .venv/built
	$(BIN)/python -m bench.exact $(ARGS)

local: .venv/has-test
	$(BIN)/python -m bench.local $(ARGS)

cluster: .venv/has-test
	$(BIN)/python -m bench.cluster $(ARGS)

bench: .venv/has-test
	$(BIN)/python -m pytest bench/test_speed.py $(ARGS)

bench-compare: .venv/has-test
	$(BIN)/python -m bench.compare $(BASE) $(ARGS)

clean:
	rm -rf .venv build dist site *.egg-info fastml/*.so

.venv/built: pyproject.toml setup.py $(CORE)
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Installs one extra's requirements without building the core again.
.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | .venv/built
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('$<', 'rb'))['project']['optional-dependencies']['$*'], sep='\n')" > $@.txt
	$(BIN)/python -m pip install --quiet --requirement $@.txt
	touch $@
