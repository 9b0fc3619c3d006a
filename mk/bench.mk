# make bench [ROWS=PATTERN] [ROUNDS=5] [EFFORT=100]   compares us with our peers; see bench/run
# make bench-plots [PLOTS=docs/plots]                 draws our time over each peer's, against size

BENCH_BUILD ?= $(abspath $(TARGET)/bench)
BENCH_CFLAGS := -O2 -g -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror
BENCH_ENV = STAGE="$(STAGE)" BENCH_BUILD="$(BENCH_BUILD)"
HARNESS := bench/harness.c bench/harness.h
PLOTS ?= docs/plots

.PHONY: bench bench-plots bench-programs bench-setup

bench: bench-setup bench-programs
	@$(BENCH_ENV) bench/run '$(or $(ROWS),.)'

bench-plots: bench-setup bench-programs
	@$(BENCH_ENV) bench/plot "$(PLOTS)"

bench-setup:
	@scripts/setup bench

bench-programs: $(addprefix $(BENCH_BUILD)/,dat-bench threads floor mpi-bench mpi-sweep as-infiniband.so)

$(BENCH_BUILD)/dat-bench $(BENCH_BUILD)/threads: $(BENCH_BUILD)/%: bench/%.c bench/link.c bench/link.h $(HARNESS) | stage $(BENCH_BUILD)
	$(CC) $(BENCH_CFLAGS) -I"$(STAGE)/include" -o $@ $(filter %.c,$^) -L"$(STAGE)/lib" -ldat2 -pthread

$(BENCH_BUILD)/floor: bench/floor.c $(HARNESS) | $(BENCH_BUILD)
	$(CC) $(BENCH_CFLAGS) -o $@ $(filter %.c,$^)

$(BENCH_BUILD)/%.so: c-tests/tools/%.c | $(BENCH_BUILD)
	$(CC) $(filter-out -D_GNU_SOURCE,$(BENCH_CFLAGS)) -shared -fPIC -o $@ $<

$(BENCH_BUILD)/mpi-%: bench/mpi-%.c $(HARNESS) | $(BENCH_BUILD)
	scripts/lab/intel-mpi cc $(BENCH_CFLAGS) -o $@ $(filter %.c,$^)

$(BENCH_BUILD):
	@mkdir -p $@
