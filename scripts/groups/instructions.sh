# shellcheck shell=bash
# What we add above the verbs driver to one message, counted with callgrind

# Only an optimised build has a meaningful count, so this group makes one where the run has none.
counted_stage() {
    if [ "$PROFILE" = release ]; then echo "$STAGE"; else echo "$BUILD/instructions/stage"; fi
}

prepare() {
    make -s PROFILE=release STAGE="$(counted_stage)" INSTRUCTIONS_BUILD="$BUILD/instructions" instructions-programs
}

# count API [write]: keeps the result in $SCRATCH/count.
count() {
    LD_LIBRARY_PATH=$(counted_stage)/lib bench/instructions "$BUILD/instructions/$1" roce "${@:2}" | tee "$SCRATCH/count"
    [ -s "$SCRATCH/count" ]
}

# stays_at INSTRUCTIONS API [write]: less than 2% more, with no system call and no allocation.
stays_at() {
    count "${@:2}" && grep -q ', 0 system calls, 0 allocations$' "$SCRATCH/count" &&
        (($(cut -d ' ' -f 1 "$SCRATCH/count") * 100 < $1 * 102))
}

guest() {
    check "DAT 2.0 adds 513 instructions to a send" stays_at 513 dat2
    check "DAT 1.2 adds 528 instructions to a send" stays_at 528 dat1
    check "DAT 2.0 adds 234 instructions to Intel MPI's write" stays_at 234 dat2 write
}
