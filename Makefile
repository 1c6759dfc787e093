# Builds are kept outside the checkout, so that a fresh clone reuses them.
export CARGO_TARGET_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/glovebox-build
CACHE := $(or $(GLOVEBOX_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/glovebox)
export PATH := $(PATH):$(HOME)/.cargo/bin:$(CACHE)/test-programs/bin
GLOVEBOX := $(CARGO_TARGET_DIR)/debug/glovebox
NODE_MODULES := $(CACHE)/test-programs/node/node_modules

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/glovebox:$(VERSION)
ARCHIVE ?= $(CARGO_TARGET_DIR)/glovebox-image.tar
PROFILE ?= release
LEASES ?= 1000
SEED ?= 1
TAG ?= v$(VERSION)
REGISTRY ?= localhost:5000
DIST := $(CARGO_TARGET_DIR)/dist
STATIC := $(CARGO_TARGET_DIR)/$(PROFILE:dev=debug)/glovebox
# Registries take no capitals, which the name of an account may have.
PUBLISHED := $(shell echo '$(REGISTRY)' | tr A-Z a-z)

AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E )
SLOW_TEST := cargo test --locked --test e2e -- --ignored
TEST_IMAGE := $(CARGO_TARGET_DIR)/test-image.tar
# These take root, and each run has namespaces of its own.
CONFINED_TEST := TEST_IMAGE="$(TEST_IMAGE)" CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="$(AS_ROOT)tests/e2e/rig/confine.sh" $(SLOW_TEST)

.PHONY: release release-notes release-binary release-image release-chart publish publish-packages static
.PHONY: test test-all test-cluster test-lab test-guests test-confined test-upgrade test-vfio test-install test-kernel test-driver test-supplies
.PHONY: demo web-preview web-screenshots chaos break-promises lab images lint generate bench bench-starts image build setup
.NOTPARALLEL:

demo: build
	@scripts/demo "$(GLOVEBOX)"

# The web page on a plane with fake GPU nodes and a lively queue, until Ctrl-C.
web-preview: build
	@scripts/setup --for-tests
	$(SLOW_TEST) --nocapture web::preview::serve

# Every page with an empty, a usual and a crowded pool: light, dark and on a phone.
web-screenshots: build
	@scripts/setup --for-tests
	SCREENSHOTS="$(CARGO_TARGET_DIR)/screenshots" $(SLOW_TEST) --nocapture web::preview::screenshots

test: images
	cargo test --locked

# Against the cluster that GLOVEBOX_TEST_KUBECONFIG names, with its real KubeVirt. See docs/verify.md.
test-cluster:
	@: "$${GLOVEBOX_TEST_KUBECONFIG:?set it to the kubeconfig of an administrator}"
	cargo test --locked --test e2e -- --include-ignored --test-threads 1 any_cluster::

images: build
	@scripts/setup --for-tests
	"$(GLOVEBOX)" image build mini
	"$(GLOVEBOX)" image build debian

# What .ci/run adds to `make test`: the chart on a real kubelet, and a short fault run.
test-lab: lab
	$(CONFINED_TEST) chart::
	CHAOS_LEASES=100 $(SLOW_TEST) chaos::

# Every rig that needs nothing but this machine.
test-all: test test-lab test-supplies test-guests test-confined test-upgrade test-vfio test-install test-kernel test-driver

# The tests of leases and a fault run, on a pool of slices and on one with DRA.
test-supplies: build
	@scripts/setup --for-tests
	for supply in vgpu dra; do \
	TEST_SUPPLY=$$supply CHAOS_LEASES=100 $(SLOW_TEST:--ignored=--include-ignored) cluster_leases:: chaos:: --skip does_not_permit || exit; done

test-guests: images
	$(SLOW_TEST) any_cluster:: cluster_lab:: first_day:: guest_activity:: local_guests:: local_lab:: saved_images:: recovery::any_process

# The importer, the Kata runtime and the network probe on a real kubelet, a full disk, and an online guest.
test-confined: lab
	"$(GLOVEBOX)" image build kata
	for tests in importer:: kata:: network_probe:: recovery::a_full_disk local_network::; do $(CONFINED_TEST) $$tests || exit; done

lab: images
	@scripts/setup --for-lab
	$(MAKE) image PROFILE=dev ARCHIVE="$(TEST_IMAGE)"

test-upgrade: images
	scripts/build-first-release "$(CACHE)/test-programs/bin/glovebox-0.1.0"
	$(SLOW_TEST) upgrade::

test-install: images
	$(AS_ROOT)scripts/check-interrupted-build "$(GLOVEBOX)"
	$(MAKE) release PROFILE=dev
	scripts/check-install

test-vfio: images
	$(SLOW_TEST) vfio::

# Without KVM, this and test-driver can each take over half an hour.
test-kernel: images
	$(AS_ROOT)scripts/prepare-lab "$(CACHE)/test-programs/lab"
	$(SLOW_TEST) kernel_lab::a_kernel kept_roots::

test-driver: images
	"$(GLOVEBOX)" image build debian --driver 550 --with kernel-dev
	$(SLOW_TEST) kernel_lab::a_driver

chaos: build
	@scripts/setup --for-tests
	CHAOS_LEASES=$(LEASES) CHAOS_SEED=$(SEED) $(SLOW_TEST) --nocapture chaos::

break-promises: build
	@scripts/setup --for-tests
	scripts/break-promises

static:
	cargo rustc --locked --profile $(PROFILE) --bin glovebox -- -C target-feature=+crt-static -C strip=symbols

# The controller's container image, as an archive for `docker load`, skopeo or crane.
image: static
	scripts/build-image "$(STATIC)" "$(IMAGE)" "$(ARCHIVE)"

# All that a tag publishes, in $(DIST). .github/workflows/release.yml runs this, and then `publish`.
release: release-binary release-image release-chart

release-notes:
	@mkdir -p "$(DIST)"
	scripts/release-notes "$(TAG)" >"$(DIST)/notes.md"

release-binary: release-notes static
	tar --owner=0 --group=0 -czf "$(DIST)/glovebox-$(VERSION)-linux-$$(uname -m).tar.gz" -C "$(dir $(STATIC))" glovebox

release-image: release-notes static
	scripts/build-image "$(STATIC)" "$(PUBLISHED)/glovebox:$(VERSION)" "$(DIST)/glovebox-$(VERSION)-image.tar"

release-chart: release-notes
	scripts/package-chart "$(PUBLISHED)/glovebox" "$(DIST)"

publish: publish-packages
	cd "$(DIST)" && sha256sum glovebox-$(VERSION)[-.]* >SHA256SUMS
	gh release create "$(TAG)" --verify-tag --notes-file "$(DIST)/notes.md" "$(DIST)"/glovebox-$(VERSION)[-.]* "$(DIST)/SHA256SUMS"

publish-packages:
	skopeo copy $(SKOPEO_FLAGS) "docker-archive:$(DIST)/glovebox-$(VERSION)-image.tar" "docker://$(PUBLISHED)/glovebox:$(VERSION)"
	helm push $(HELM_FLAGS) "$(DIST)/glovebox-$(VERSION).tgz" "oci://$(PUBLISHED)/charts"

lint: setup
	@scripts/setup --for-tests
	actionlint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck -x .ci/run scripts/* $$(find src vm-images tests -name '*.sh')
	NODE_PATH="$(NODE_MODULES)" "$(NODE_MODULES)/.bin/eslint" src/web/assets
	"$(NODE_MODULES)/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 src/web/assets/*.js

# Rewrites crds/, docs/api.md and docs/cli.md.
generate:
	GENERATE=1 cargo test --locked --lib cli::reference

bench: images
	cargo build --locked --release
	scripts/bench-planner "$(CARGO_TARGET_DIR)/release/glovebox" $(wildcard ../shared/traces/*.csv)
	cargo test --locked --release --lib --test e2e -- --ignored --nocapture --test-threads 1 bench:: --skip bench::starts
	$(MAKE) bench-starts

# Without KVM this takes about half an hour. It takes root.
bench-starts: images
	$(AS_ROOT)scripts/prepare-mirror "$(CACHE)/test-programs/mirror"
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="$(AS_ROOT)tests/e2e/rig/confine.sh" \
	cargo test --locked --profile $(PROFILE) --test e2e -- --ignored --nocapture bench::starts

build: setup
	@echo "== Building glovebox (3 to 10 minutes the first time)"
	cargo build --locked

setup:
	@scripts/setup
	@# Cargo goes by file times, and would take another checkout's build for this one's.
	@mkdir -p "$(CARGO_TARGET_DIR)"
	@[ "$$(cat "$(CARGO_TARGET_DIR)/checkout" 2>/dev/null)" = "$(CURDIR)" ] \
	|| { rm -rf "$(CARGO_TARGET_DIR)"/*/.fingerprint/gpu-glovebox-*; echo "$(CURDIR)" >"$(CARGO_TARGET_DIR)/checkout"; }
