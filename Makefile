PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
export PATH := $(PATH):$(CURDIR)/.tools/bin:$(CURDIR)/.tools/kubernetes/bin

.PHONY: demo test bench lint tools nats protos constraints

demo: $(INSTALLED) nats
	@$(BIN)/moorline demo

test: $(INSTALLED) nats
	$(BIN)/pytest $(ARGS)

bench: $(INSTALLED) nats
	$(BIN)/python -m bench.addresses

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: nats
	@scripts/install-kubernetes

nats:
	@scripts/install-nats

protos: $(INSTALLED)
	cd services/node-driver && ../../$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. \
		moorline_node_driver/protos/*.proto

constraints: $(INSTALLED)
	$(BIN)/pip freeze --exclude-editable >constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@scripts/make-venv $(PYTHON)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@
