PYTHON ?= python3
WORKERS ?= 3
IMAGE ?= moorline:0.1.0
BIN := .venv/bin
INSTALLED := .venv/installed
export PATH := $(CURDIR)/.tools/bin:$(PATH):$(CURDIR)/.tools/kubernetes/bin
# The tests start a thousand Python processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-node test-deploy test-upgrade image manifests hook chaos bench bench-quick bench-node lint tools nats protos constraints

demo: $(INSTALLED) nats
	@$(BIN)/moorline demo

# Kubernetes' programs spend less CPU when Go collects garbage less often. The benchmarks keep Go's default.
test: export GOGC = 400
test: $(INSTALLED) nats
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup $(ARGS)

test-fast: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 -m 'not processes' tests/unit $(ARGS)

test-node: $(INSTALLED) nats
	$(BIN)/pytest tests/node $(ARGS)

test-deploy: $(INSTALLED) tools
	$(BIN)/pytest tests/deploy $(ARGS)

test-upgrade: $(INSTALLED) tools
	$(BIN)/pytest tests/deploy/upgrade_check.py $(ARGS)

chaos: $(INSTALLED) nats
	$(BIN)/python -m tests.chaos $(ARGS)

image:
	docker build --build-arg BUILD_IMAGE --build-arg BASE_IMAGE --tag $(IMAGE) .

manifests: $(INSTALLED)
	@scripts/install-kubernetes
	$(BIN)/python scripts/render_manifests.py

bench: $(INSTALLED) nats
	$(BIN)/python -m bench $(ARGS)

bench-quick: $(INSTALLED) nats
	$(BIN)/python -m bench --quick $(ARGS)

bench-node: $(INSTALLED) nats
	$(BIN)/python -m bench.node

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: $(INSTALLED) nats
	@scripts/install-kubernetes
	@scripts/install-node
	@scripts/install-docker
	@scripts/install-chromium
	@scripts/pack-base-images

nats:
	@scripts/install-nats

hook:
	mkdir -p dist && $(CC) -O2 -Wall -Wextra -Werror -static -s -o dist/moorline-hook \
		services/node-driver/moorline_node_driver/hook/moorline-hook.c

protos: $(INSTALLED)
	cd services/node-driver && ../../$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. \
		moorline_node_driver/protos/*.proto
	cd libs/kube && ../../$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. moorline_kube/protos/*.proto

constraints: $(INSTALLED)
	$(BIN)/pip freeze --exclude-editable >constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@scripts/make-venv $(PYTHON)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@
