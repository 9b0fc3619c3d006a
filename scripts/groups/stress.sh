# shellcheck shell=bash
# Last-byte watching, the model-based test, open and close cycles, 256 clients at once, and each MPI's style.

stress() { "$BUILD/stress" --timeout 600 "$@"; }

host() {
    local adapter
    for adapter in tcp shm; do
        suite "$adapter: a million writes to a polling watcher" stress "$adapter" 'last_byte/.*polls' --count 1000000
        # Each of these waits for a third thread to be given one of two busy cores.
        suite "$adapter: 200,000 writes to a watcher that makes no call" \
            stress "$adapter" 'last_byte/.*no_call' --count 200000
        suite "$adapter: 200,000 steps of the model" stress "$adapter" model/ --count 200000
        suite "$adapter: 10,000 cycles" stress "$adapter" cycles/ --count 10000
        suite "$adapter: 256 clients" stress "$adapter" crowd/
        suite "$adapter: 5,000 round trips in each MPI's style" stress "$adapter" mpi_styles/ --count 5000
    done
    suite "shm with cross-process copy forbidden" "$BUILD/forbid-copy" "$BUILD/stress" shm 'last_byte/|model/' --count 100000
}

guest() {
    # Intel MPI counts on this order, which these devices keep only on the processor that rdma-vm asks for.
    suite "roce: 10,000 watched writes" stress roce last_byte/ --count 10000
    suite "iwarp: 10,000 watched writes" stress iwarp last_byte/ --count 10000
    suite "roce: 50,000 steps of the model" stress roce model/ --count 50000
    suite "iwarp: 10,000 steps of the model" stress iwarp model/ --count 10000
    suite "roce: 500 cycles" stress roce cycles/ --count 500
    suite "roce: 256 clients" stress roce crowd/ --patience 60
    suite "roce: 300 round trips in each MPI's style" stress roce mpi_styles/ --count 300
    suite "iwarp: 300 round trips in each MPI's style" stress iwarp mpi_styles/ --count 300
}
