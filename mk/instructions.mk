# make instructions   counts what we and the reference add above the verbs driver; see bench/instructions

INSTRUCTIONS_BUILD ?= $(abspath $(TARGET)/instructions)
INSTRUCTIONS_CC = $(CC) -O2 -std=gnu11 -Wall -Wextra -Werror -I"$(STAGE)/include" -L"$(STAGE)/lib" -o $@ $<

.PHONY: instructions instructions-programs

instructions: bench-setup instructions-programs
	@scripts/lab/rdma-vm 'export DAT_OVERRIDE=scripts/lab/dat.conf; cd "$(CURDIR)"; set -e; \
	    count() { for kind in "" write; do printf "%-10s %-6s " "$$1" "$${kind:-send}"; \
	        bench/instructions "$(INSTRUCTIONS_BUILD)/$$2" $$3 $$kind; done; }; \
	    count reference dat2 ref-cma; export LD_LIBRARY_PATH="$(STAGE)/lib"; \
	    count "DAT 2.0" dat2 roce; count "DAT 1.2" dat1 roce'

instructions-programs: $(INSTRUCTIONS_BUILD)/dat2 $(INSTRUCTIONS_BUILD)/dat1

$(INSTRUCTIONS_BUILD)/dat2: bench/instructions.c c-tests/harness/compat.h | stage
	@mkdir -p $(@D)
	$(INSTRUCTIONS_CC) -ldat2

$(INSTRUCTIONS_BUILD)/dat1: bench/instructions.c c-tests/harness/compat.h | stage
	@mkdir -p $(@D)
	$(INSTRUCTIONS_CC) -DDAT1 -ldat
