TOOLS := $(CURDIR)/.tools/bin
PYTHON := $(CURDIR)/.tools/venv/bin/python
LINTER := $(TOOLS)/golangci-lint
DAEMON := RAFTSIDECAR_BIN=$(CURDIR)/bin/raftsidecar
SUBMAKE := $(MAKE) --no-print-directory
BUILD_VERSION := $(or $(VERSION),$(shell git describe --tags --always --dirty 2>/dev/null),dev)

.PHONY: build sdks demo test lint race test-dashboard test-systemd full sim chaos mutants fuzz bench dist

build:
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$(BUILD_VERSION)" -o bin/raftsidecar ./cmd/raftsidecar

sdks:
	@$(SUBMAKE) -s -C sdk/node setup
	@$(SUBMAKE) -s -C sdk/python setup

demo: build sdks
	@$(DAEMON) $(PYTHON) examples/demo/demo.py

test: build sdks
	$(DAEMON) go test -count 1 ./...
	go -C tests/oracle test ./...
	$(SUBMAKE) -C sdk/node test
	$(SUBMAKE) -C sdk/python test

$(LINTER):
	GOBIN=$(TOOLS) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

lint: $(LINTER) sdks
	$(LINTER) run ./...
	cd tests/oracle && $(LINTER) run ./...
	cd tests/bench && $(LINTER) run ./...
	$(SUBMAKE) -C sdk/node lint
	$(SUBMAKE) -C sdk/python lint

# The packages that have goroutines. tests/daemon builds its daemons with the detector too.
race:
	go test -race -count 1 ./cmd/... ./internal/... ./ipc/client ./ipc/server ./discovery ./sidecar/peer ./sidecar/web ./tests/daemon
	go test -race -count 1 -run 'Concurren|Beside|While' ./consensus/storage

test-dashboard: build
	cd tests/dashboard && npm ci --silent --ignore-scripts && $(DAEMON) npm test

test-systemd: sdks
	$(PYTHON) -m pytest -q tests/systemd

full: build
	$(DAEMON) go test -count 1 -p 1 -v -timeout 1h ./tests/daemon ./tests/faults -full

sim:
	go test -count 1 -v -timeout 0 ./tests/sim -run TestSeeds -seeds 20000 $(ARGS)

chaos: build sdks
	$(DAEMON) go test -count 1 -v -timeout 0 ./tests/chaos -run TestChaos -namespaces -seed 0 -duration 30m $(ARGS)

mutants:
	go run ./tests/mutants $(ARGS)

fuzz:
	tests/fuzz.sh $(ARGS)

bench: build sdks
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r tests/bench/clients/requirements.txt
	cd tests/bench/clients && npm ci --silent --ignore-scripts
	go -C tests/bench build -o $(TOOLS)/nats-server github.com/nats-io/nats-server/v2
	go -C tests/bench build -o $(TOOLS)/etcd go.etcd.io/etcd/server/v3
	$(DAEMON) go -C tests/bench run . -tools $(TOOLS) -python $(PYTHON) $(ARGS)

dist:
	deploy/dist.sh
