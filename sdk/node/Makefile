# The Node SDK. The tests need the daemon: RAFTSIDECAR_BIN, by default the one that `make build` leaves.
ROOT := $(abspath ../..)
export RAFTSIDECAR_BIN := $(abspath $(if $(wildcard $(RAFTSIDECAR_BIN)),$(RAFTSIDECAR_BIN),$(ROOT)/$(or $(RAFTSIDECAR_BIN),bin/raftsidecar)))

BIOME = cd $(ROOT) && $(CURDIR)/node_modules/.bin/biome $(1) --config-path=$(CURDIR)/biome-repo.json
INSTALL := npm ci --ignore-scripts --no-audit --no-fund --no-update-notifier
SOURCES := $(shell find src -name '*.ts')
SCRIPTS = $(shell cd $(ROOT) && git ls-files --cached --others --exclude-standard '*.js' '*.mjs' '*.cjs' '*.ts' '*.mts' '*.cts')

.PHONY: setup test lint format bench dist

setup: lib/index.js $(ROOT)/examples/node_modules/.package-lock.json

node_modules/.package-lock.json: package.json package-lock.json
	$(INSTALL)

lib/index.js: node_modules/.package-lock.json tsconfig.json $(SOURCES)
	node_modules/.bin/tsc
	@touch $@

$(ROOT)/examples/node_modules/.package-lock.json: $(ROOT)/examples/package.json $(ROOT)/examples/package-lock.json
	cd $(ROOT)/examples && $(INSTALL)

test: setup
	node --test --test-concurrency=2 --test-timeout=300000 --test-reporter=spec test/*.test.mjs

lint: setup
	node_modules/.bin/tsc --noEmit
	@$(call BIOME,lint) --error-on-warnings $(SCRIPTS)
	@$(call BIOME,check) --linter-enabled=false $(filter sdk/node/%,$(SCRIPTS))

format: node_modules/.package-lock.json
	@$(call BIOME,check) --write $(filter sdk/node/%,$(SCRIPTS))

bench: setup
	node bench/codecs.mjs
	node bench/calls.mjs

# Built afresh, so that nothing is left of a source file that has gone.
dist: node_modules/.package-lock.json
	rm -rf lib
	mkdir -p $(ROOT)/dist
	npm pack --pack-destination $(ROOT)/dist
