# shellcheck shell=bash
# The benchmarks run, and the growth targets that are not times hold

prepare() { make --silent bench-programs; }

# rows PATTERN: one short round. No time is judged here.
rows() { ROUNDS=1 EFFORT=1 BENCH_CPUS=$(cpus) bench/run "$1"; }

# The first two processors that this process may use, or one of them twice.
cpus() {
    local cpu usable=()
    for ((cpu = 0; ${#usable[@]} < 2 && cpu < $(nproc --all); cpu++)); do
        ! taskset -c "$cpu" true 2> /dev/null || usable+=("$cpu")
    done
    echo "${usable[0]},${usable[-1]}"
}

targets_met() { rows "$1" | tee /dev/stderr | grep -q " 0 missed. Failed rows: 0"; }

sweeps() { rows '^sweep-(shm|tcp)-2$' | tee /dev/stderr | grep -c -E '^sweep-.*-(worst|mean) .* [0-9.]+ ' | grep -x 4; }

pieces_are_gathered() {
    I_MPI_DAPL_BUFFER_SIZE=8192 I_MPI_PIN=0 BENCH_CPUS=$(cpus) DAPL_STANDBY_CHECK_MS=1000 scripts/lab/intel-mpi run dapl:tcp -n 2 \
        strace -ff -e trace=sendmsg -o "$SCRATCH/sent" target/bench/mpi-bench pingpong 50000 200 < /dev/null
    cat "$SCRATCH"/sent.* | grep -c MSG_MORE | grep -v -x 0
}

host() {
    check "the ping-pong and floor programs run" rows '1MiB/(socket|vm-writev)|shm-mpi-1MiB|notify-1MiB|threads'
    check "Intel MPI's pieces are gathered on tcp" pieces_are_gathered
    check "the sweep gives its two figures" sweeps
    check "an idle connection stays within its memory" targets_met idle-KiB-100$
    check "registering memory makes no system call" targets_met lmr-system-calls
}
