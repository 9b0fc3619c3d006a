# make dist [ARCH=aarch64]   a tarball that runs on glibc 2.17 and later, and its debug symbols
# make rpm [ARCH=aarch64]    the same files as a package for RHEL 7 to 9
# make deb                   a Debian package, built for this system, that installs beside libdapl2
# All write to target/packages. docs/packages.md describes them.

PACKAGES ?= $(TARGET)/packages
ARCH ?= $(shell uname -m)
DIST_TARGET := $(abspath $(TARGET)/dist)
DIST_STAGE := $(DIST_TARGET)/stage-$(ARCH)-verbs$(VERBS)

.PHONY: deb dist rpm dist-stage

deb: stage
	@scripts/setup $(if $(filter 0,$(VERBS)),build-no-verbs,package)
	@packaging/deb "$(STAGE)" "$(PACKAGES)"

dist-stage:
	@scripts/setup $(SETUP) dist-$(ARCH)
	@packaging/portable $(ARCH) $(MAKE) --no-print-directory stage \
	    CARGO_TARGET_DIR="$(DIST_TARGET)" STAGE="$(DIST_STAGE)" TRIPLE=$(ARCH)-unknown-linux-gnu

dist: dist-stage
	@packaging/portable $(ARCH) packaging/tarball "$(DIST_STAGE)" "$(PACKAGES)"

rpm: dist-stage
	@scripts/setup rpm
	@packaging/portable $(ARCH) packaging/rpm "$(DIST_STAGE)" "$(PACKAGES)"

# The aarch64 tarball's own cases, under emulation.
.PHONY: test-aarch64
test-aarch64:
	@$(MAKE) --no-print-directory dist ARCH=aarch64
	@scripts/lab/emulate-aarch64 "$(DIST_TARGET)/stage-aarch64-verbs$(VERBS)"
