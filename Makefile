VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TOOLS := $(CURDIR)/.tools/bin
PYTHON := $(CURDIR)/.tools/venv/bin/python
LINTER := $(TOOLS)/golangci-lint

.PHONY: build sdks demo test bench dist

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$(VERSION)" -o bin/raftsidecar ./cmd/raftsidecar

sdks:
	@$(MAKE) --no-print-directory -s -C sdk/node setup
	@$(MAKE) --no-print-directory -s -C sdk/python setup

demo: build sdks
	RAFTSIDECAR_BIN=$(CURDIR)/bin/raftsidecar $(PYTHON) examples/demo/demo.py

bench: build sdks
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r tests/bench/clients/requirements.txt
	cd tests/bench/clients && npm ci --silent --ignore-scripts
	go -C tests/bench build -o $(TOOLS)/nats-server github.com/nats-io/nats-server/v2
	go -C tests/bench build -o $(TOOLS)/etcd go.etcd.io/etcd/server/v3
	RAFTSIDECAR_BIN=$(CURDIR)/bin/raftsidecar go -C tests/bench run . -tools $(TOOLS) -python $(PYTHON) $(ARGS)

dist:
	deploy/dist.sh
