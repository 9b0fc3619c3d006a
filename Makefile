# make                 builds an install tree in target/stage
# make PROFILE=quick   the same, lightly optimised, with debug assertions
# make VERBS=0         the same without verbs: needs neither rdma-core nor libclang
# make install PREFIX=DIR [DESTDIR=DIR]
# make headers         regenerates include/ from src/abi
# The files in mk/ add the other commands.

PROFILE ?= release
VERBS ?= 1
PREFIX ?= /usr/local
HEADERS_OUT ?= include
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
STAGE ?= $(abspath $(TARGET)/stage)

ifeq ($(VERBS),0)
CARGO_FLAGS := --profile $(PROFILE) --no-default-features --features cli
SETUP := build-no-verbs
else
CARGO_FLAGS := --profile $(PROFILE)
SETUP := build
endif

# `make dist` sets TRIPLE.
CARGO_FLAGS += $(TRIPLE:%=--target %)
CARGO_OUT := $(TARGET)/$(TRIPLE:%=%/)$(PROFILE:dev=debug)
VERSION := $(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
ARCHIVE := $(CARGO_OUT)/libdaplrs.a
LINK_OUT := $(CARGO_OUT)/shared-verbs$(VERBS)
LIBRARIES := $(addprefix $(LINK_OUT)/,libdat2.so.2 libdat.so.1 libdaplrs.so.2)
MPI_PRELOAD := $(LINK_OUT)/libdaplrs-mpi.so
SELFTEST := $(CARGO_OUT)/selftest/conformance
PKG_CONFIG_FILES := $(LINK_OUT)/dat2.pc $(LINK_OUT)/dat.pc

.PHONY: all stage install headers clean FORCE
.DELETE_ON_ERROR:

all: stage

$(ARCHIVE): FORCE
	@scripts/setup $(SETUP)
	$(CARGO) build $(CARGO_FLAGS)

$(LINK_OUT):
	@mkdir -p $@

# Both APIs live in one archive and share names, so a linker script gives each library its own.
$(LINK_OUT)/libdat2.so.2.ld: NAMING = EXTERN(dapl_v2_\1) \1 = dapl_v2_\1;
$(LINK_OUT)/libdat.so.1.ld: NAMING = EXTERN(dapl_v1_\1) \1 = dapl_v1_\1; "\1@DAT_1.1" = dapl_v1_\1;
$(LINK_OUT)/libdaplrs.so.2.ld: NAMING = EXTERN(\1)
$(LINK_OUT)/%.ld: build/exports/%.map Makefile | $(LINK_OUT)
	@sed -n 's/^ *\(dat[a-z_]*\);$$/$(NAMING)/p' $< > $@

# nodelete: handles and the event thread outlive a dlclose.
$(LIBRARIES): $(LINK_OUT)/%: $(LINK_OUT)/%.ld $(ARCHIVE)
	@echo "     Linking $*"
	@$(CC) -shared -o $@ $^ -Wl,-soname,$* -Wl,--version-script,build/exports/$*.map \
	    -Wl,-Bsymbolic,--gc-sections,--as-needed,-z,nodelete,-z,defs,-z,relro,-z,now,-z,noexecstack \
	    $(LDFLAGS) -lgcc_s -lpthread -ldl -lrt -lm

$(MPI_PRELOAD): src/preload/intel_mpi.c | $(LINK_OUT)
	@echo "     Linking $(@F)"
	@$(CC) -shared -fPIC -O2 -Wall -Wextra -Werror -o $@ $< -Wl,-soname,$(@F) \
	    -Wl,--as-needed,-z,defs,-z,relro,-z,now,-z,noexecstack $(LDFLAGS) -ldl

# The cases of `dapl selftest`. mk/test.mk builds them again, with warnings as errors.
# The loader of glibc 2.17, when it is named by hand, cannot relocate a C program that is position-independent.
$(SELFTEST): $(wildcard c-tests/harness/* c-tests/conformance/* include/dat2/*) | $(LINK_OUT)/libdat2.so.2
	@echo "     Linking $(@F)"
	@mkdir -p $(@D)
	@$(CC) -std=gnu11 -O1 -no-pie -D_GNU_SOURCE -pthread -Iinclude -Ic-tests/harness -o $@ $(filter %.c,$^) $| -rdynamic \
	    '-Wl,--disable-new-dtags,-rpath,$$ORIGIN/../../lib' $(LDFLAGS) -ldl

$(LINK_OUT)/dat2.pc: API = 2.0
$(LINK_OUT)/dat.pc: API = 1.2
$(LINK_OUT)/%.pc: build/dat.pc.in | $(LINK_OUT)
	@sed 's/@NAME@/$*/; s/@API@/$(API)/' $< > $@

stage: $(LIBRARIES) $(MPI_PRELOAD) $(SELFTEST) $(PKG_CONFIG_FILES)
	@install -C -D -t "$(STAGE)/lib" $(LIBRARIES) $(MPI_PRELOAD)
	@ln -sf libdat2.so.2 "$(STAGE)/lib/libdat2.so"
	@ln -sf libdat.so.1 "$(STAGE)/lib/libdat.so"
	@install -C -D -m 644 -t "$(STAGE)/lib/pkgconfig" $(PKG_CONFIG_FILES)
	@install -C -D -m 644 -t "$(STAGE)/include/dat2" include/dat2/*.h
	@install -C -D -m 644 -t "$(STAGE)/include/dat" include/dat/*.h
	@install -C -D -m 644 -t "$(STAGE)/etc" dat.conf
	@install -C -D -t "$(STAGE)/bin" $(CARGO_OUT)/dapl
	@install -C -D -t "$(STAGE)/libexec/dapl-rs" $(SELFTEST)
	@install -C -D -m 644 packaging/share/modulefile "$(STAGE)/share/modulefiles/dapl-rs/$(VERSION)"
	@install -C -D -m 644 packaging/share/dapl.bash "$(STAGE)/share/bash-completion/completions/dapl"
	@install -C -D -m 644 packaging/share/dapl.zsh "$(STAGE)/share/zsh/site-functions/_dapl"
	@install -C -D -m 644 packaging/share/dapl.fish "$(STAGE)/share/fish/vendor_completions.d/dapl.fish"
	@for page in $(wildcard man/*.[1-8]); do install -C -D -m 644 -t "$(STAGE)/share/man/man$${page##*.}" $$page; done

# Files are replaced, never overwritten, so running jobs keep their library. A site's dat.conf stays.
install: stage
	@mkdir -p "$(DESTDIR)$(PREFIX)"
	@cd "$(STAGE)" && find . ! -type d ! -path ./etc/dat.conf -print0 | \
	    xargs -0 cp -P --parents --remove-destination -t "$$(cd "$(CURDIR)" && realpath "$(DESTDIR)$(PREFIX)")"
	@test -e "$(DESTDIR)$(PREFIX)/etc/dat.conf" || install -D -m 644 -t "$(DESTDIR)$(PREFIX)/etc" dat.conf
	@echo "   Installed in $(DESTDIR)$(PREFIX)"

headers:
	$(CARGO) run --quiet --manifest-path build/headers/Cargo.toml --target-dir $(TARGET)/headers -- $(HEADERS_OUT)

clean:
	$(CARGO) clean

include $(wildcard mk/*.mk)
