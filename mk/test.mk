# The tests, the linters and the demonstration. docs/testing.md describes them.

.PHONY: test test-profiles check lint demo demo-mpi c-tests

TEST_BUILD := $(TARGET)/tests
TEST_CFLAGS := -std=gnu11 -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -pthread -Iinclude
# A run path, so that LD_LIBRARY_PATH can still choose another library.
TEST_LDFLAGS := -pthread -L$(STAGE)/lib -Wl,--enable-new-dtags,-rpath,$(STAGE)/lib

# $(call test_objects,API,FOLDER)
test_objects = $(patsubst c-tests/%.c,$(TEST_BUILD)/$1/%.o,$(wildcard c-tests/harness/*.c c-tests/$2/*.c))
test_headers := $(wildcard c-tests/*/*.h include/*/*.h)

$(TEST_BUILD)/dat2/%.o: c-tests/%.c $(test_headers)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) -Ic-tests/harness -c $< -o $@

$(TEST_BUILD)/dat1/%.o: c-tests/%.c $(test_headers)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) -Ic-tests/harness -DDAT1 -c $< -o $@

SUITES := $(addprefix $(TEST_BUILD)/,conformance stress faults inspection versions)
SUITES_1 := $(addprefix $(TEST_BUILD)/,conformance-1.2 versions-1.2)
TOOLS := $(addprefix $(TEST_BUILD)/,forbid-copy old-kernel reload)
PRELOADS := $(addprefix $(TEST_BUILD)/,as-infiniband.so lossy.so)

.SECONDEXPANSION:
# -rdynamic lets a suite stand between the library and a driver.
$(SUITES): $(TEST_BUILD)/%: $$(call test_objects,dat2,%)
	$(CC) $^ $(TEST_LDFLAGS) -rdynamic -ldat2 -ldl -o $@

$(SUITES_1): $(TEST_BUILD)/%-1.2: $$(call test_objects,dat1,%)
	$(CC) $^ $(TEST_LDFLAGS) -ldat -ldl -o $@

$(TOOLS): $(TEST_BUILD)/%: c-tests/tools/%.c $(test_headers)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) $< -o $@

$(PRELOADS): $(TEST_BUILD)/%.so: c-tests/tools/%.c
	@mkdir -p $(@D)
	$(CC) $(filter-out -D_GNU_SOURCE,$(TEST_CFLAGS)) -shared -fPIC $< -o $@

$(TEST_BUILD)/imitation.so: $(wildcard c-tests/imitation/*)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) -shared -fPIC $(filter %.c,$^) -Wl,-soname,$(@F) -o $@

$(TEST_BUILD)/drivers: $(call test_objects,dat2,drivers) $(TEST_BUILD)/imitation.so
	$(CC) $^ $(TEST_LDFLAGS) '-Wl,-rpath,$$ORIGIN' -ldat2 -o $@

$(TEST_BUILD)/transfer: examples/transfer.c $(test_headers)
	@mkdir -p $(@D)
	$(CC) $(TEST_CFLAGS) $< $(TEST_LDFLAGS) -ldat2 -o $@

$(TEST_BUILD)/mpi-c: c-tests/mpi/check.c
	@mkdir -p $(@D)
	scripts/lab/intel-mpi cc -Wall -Wextra -Werror $< -o $@

$(TEST_BUILD)/mpi-fortran: c-tests/mpi/check.f90
	scripts/lab/intel-mpi fc -Wall -Werror -J$(@D) $< -o $@

c-tests: stage
	@$(MAKE) -s -j2 $(SUITES) $(SUITES_1) $(TOOLS) $(PRELOADS) $(TEST_BUILD)/drivers $(TEST_BUILD)/transfer

# make test [ONLY="GROUP..."]
test:
	@scripts/setup test
	@$(MAKE) --no-print-directory c-tests
	@$(MAKE) -s $(TEST_BUILD)/mpi-c $(TEST_BUILD)/mpi-fortran
	@STAGE="$(STAGE)" BUILD="$(abspath $(TEST_BUILD))" PROFILE=$(PROFILE) scripts/test $(ONLY)

# The whole conformance suite and Intel MPI under each imitated driver, where `make test` runs a few cases.
test-profiles:
	@EVERY_CASE=1 $(MAKE) --no-print-directory test ONLY=profiles

# The quick loop, on a build of its own with debug assertions.
CHECK_BUILD := $(abspath $(TARGET)/check)
CHECK_ENV := STAGE="$(CHECK_BUILD)/stage" PROFILE=quick

check: lint
	@$(MAKE) -s $(CHECK_ENV) stage
	@$(MAKE) -s -j2 $(CHECK_ENV) TEST_BUILD="$(CHECK_BUILD)" "$(CHECK_BUILD)/conformance"
	@$(CHECK_ENV) BUILD="$(CHECK_BUILD)" scripts/test --quick

# The C and Fortran sources are checked as they compile, with warnings as errors.
lint:
	@scripts/setup lint
	@for manifest in $$(git ls-files '*Cargo.toml'); do $(CARGO) fmt --check --manifest-path $$manifest || exit; done
	$(CARGO) clippy --all-targets -- -D warnings
	$(CARGO) clippy --all-targets --no-default-features -- -D warnings
	git grep -l -E '^#(!/.*sh$$| shellcheck shell=)' -- ':!*.md' | xargs shellcheck

demo: stage
	@$(MAKE) -s $(TEST_BUILD)/transfer
	@for adapter in dapl-shm dapl-tcp; do \
	    echo; DAPL_INTERFACE=lo LD_LIBRARY_PATH="$(STAGE)/lib" $(TEST_BUILD)/transfer $$adapter || exit; done

demo-mpi: stage
	@scripts/setup mpi
	@$(MAKE) -s $(TEST_BUILD)/mpi-c
	STAGE="$(STAGE)" DAPL_INTERFACE=lo scripts/lab/intel-mpi run dapl:dapl-shm -n 4 $(TEST_BUILD)/mpi-c
