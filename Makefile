# Builds are kept outside the checkout, so that a fresh clone reuses them.
export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/glovebox-build
export PATH := $(PATH):$(HOME)/.cargo/bin
GLOVEBOX := $(CARGO_TARGET_DIR)/debug/glovebox

.PHONY: demo test test-lab lint generate bench build setup test-setup
.NOTPARALLEL:

demo: setup build
	@scripts/demo "$(GLOVEBOX)"

test: test-setup build
	"$(GLOVEBOX)" image build mini
	"$(GLOVEBOX)" image build debian
	cargo test --locked

# Slower rigs.
test-lab: test-setup build
	scripts/check-install

lint: setup
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck -x .ci/run scripts/* $$(find vm-images -name '*.sh')

# Rewrites crds/, docs/api.md and docs/cli.md.
generate:
	GENERATE=1 cargo test --locked --lib cli::reference

bench:
	cargo build --locked --release
	scripts/bench-planner "$(CARGO_TARGET_DIR)/release/glovebox" $(wildcard ../shared/traces/*.csv)

build:
	@echo "== Building glovebox (3 to 10 minutes the first time)"
	cargo build --locked

setup:
	@scripts/setup

test-setup:
	@scripts/setup --for-tests
