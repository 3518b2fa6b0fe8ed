# The work is done by the scripts in e2e/bin. docs/how-to/local-cluster.md lists the settings, such as CLUSTER and INTERNET.
.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help up env down clean test lint test-rust test-cluster test-nodes test-release soak bench generate dist

SOAK_SECONDS ?= 600

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

up: ## Install what is missing, start the local cluster, deploy what changed, and start the sandbox `demo`
	@e2e/bin/up

env: ## Print the variables for kubectl, helm and sandyard: eval "$(make -s env)"
	@e2e/bin/env

down: ## Remove the cluster and all that it made
	@e2e/bin/down

clean: ## The same, and remove the cached tools, images and builds
	@e2e/bin/down --clean

test: ## Install what is missing, then do the work of the next three
	@INTERNET=0 e2e/bin/test

lint: ## Run every linter
	@e2e/bin/lint

test-rust: ## Run the Rust tests
	@e2e/bin/cargo-test

test-cluster: ## Deploy a development build and run the behaviour tests; choose with TESTS=e2e/tests/shell
	@INTERNET=0 e2e/bin/up --test >/dev/null
	@e2e/bin/pytest $(TESTS)

test-nodes: ## Run the slow tests: on a second node, in user namespaces, under gVisor and on cgroup v2
	@INTERNET=0 e2e/bin/test-nodes

test-release: dist ## Test what `make dist` built, and a fresh clone, each on a new local cluster
	@CLUSTER=local CLUSTER_NUMBER=9 INTERNET=0 e2e/bin/pytest e2e/tests/release -m release

soak: ## Use sandboxes for SOAK_SECONDS (600) while parts of the system are killed
	@PROFILE=$${PROFILE:-release} INTERNET=0 e2e/bin/up --test >/dev/null
	@SOAK_SECONDS=$(SOAK_SECONDS) e2e/bin/pytest e2e/tests -m soak --timeout 0 --capture no

bench: ## Measure a release build beside its peers; choose with ROWS="warm-claim cold-start"
	@PROFILE=release INTERNET=0 e2e/bin/up --test >/dev/null
	@PROFILE=release e2e/bin/bench $(ROWS)

generate: ## Rewrite the CRDs, references and snapshots that are made from the code
	@INSTA_UPDATE=always e2e/bin/cargo-test
	@"$$(e2e/bin/venv main)/bin/python" charts/generate.py

dist: ## Build a release in dist/: binaries, images, the chart and install.yaml
	@e2e/bin/dist
