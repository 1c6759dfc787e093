# Builds are kept outside the checkout, so that a fresh clone reuses them.
export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/glovebox-build
export PATH := $(PATH):$(HOME)/.cargo/bin
GLOVEBOX := $(CARGO_TARGET_DIR)/debug/glovebox

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/glovebox:$(VERSION)
ARCHIVE ?= $(CARGO_TARGET_DIR)/glovebox-image.tar
PROFILE ?= release

.PHONY: demo test test-lab test-chart lint generate bench image build setup
.NOTPARALLEL:

demo: build
	@scripts/demo "$(GLOVEBOX)"

test: build
	@scripts/setup --for-tests
	"$(GLOVEBOX)" image build mini
	"$(GLOVEBOX)" image build debian
	cargo test --locked

# Slower rigs.
test-lab: test-chart
	scripts/check-install

# The chart on a real kubelet, which takes root.
test-chart: setup
	@scripts/setup --for-lab
	$(MAKE) image PROFILE=dev ARCHIVE="$(CARGO_TARGET_DIR)/test-image.tar"
	TEST_IMAGE="$(CARGO_TARGET_DIR)/test-image.tar" \
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="$(if $(filter 0,$(shell id -u)),,sudo -E )tests/e2e/rig/confine.sh" \
	cargo test --locked --test e2e -- --ignored

# The controller's container image, as an archive for `docker load`, skopeo or crane.
image:
	cargo rustc --locked --profile $(PROFILE) --bin glovebox -- -C target-feature=+crt-static -C strip=symbols
	scripts/build-image "$(CARGO_TARGET_DIR)/$(PROFILE:dev=debug)/glovebox" "$(IMAGE)" "$(ARCHIVE)"

lint: setup
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck -x .ci/run scripts/* $$(find vm-images tests -name '*.sh')

# Rewrites crds/, docs/api.md and docs/cli.md.
generate:
	GENERATE=1 cargo test --locked --lib cli::reference

bench:
	cargo build --locked --release
	scripts/bench-planner "$(CARGO_TARGET_DIR)/release/glovebox" $(wildcard ../shared/traces/*.csv)

build: setup
	@echo "== Building glovebox (3 to 10 minutes the first time)"
	cargo build --locked

setup:
	@scripts/setup
