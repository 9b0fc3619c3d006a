# shellcheck shell=bash
# The conformance suite under Valgrind, which must find no error and no leak.

# Valgrind's search for leaks does not finish in a child that was forked with an adapter open.
forking='host_process/(a_child_never|a_living_child)'
# It knows no userfaultfd, shares the process's limits, and runs one thread at a time.
impossible='freed_memory/a_(writer|slow_page)|lanes/|limits/|threads/one_threads'

# memcheck LEAK-CHECK ADAPTER PATTERN
memcheck() {
    DAPL_SYSTEM_MALLOC=1 valgrind --quiet --error-exitcode=99 --fair-sched=yes --suppressions=scripts/lab/valgrind.supp \
        "--leak-check=$1" --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect \
        "$BUILD/conformance" "$2" "$3" --warm-up rdma/mixed_requests_complete_in_order
}

under_valgrind() {
    suite "$1" memcheck full "$1" "^($("$BUILD/conformance" --list | grep -v -E "$forking|$impossible" | paste -s -d '|'))\$"
    suite "$1, forking, for errors only" memcheck no "$1" "$forking"
}

host() {
    # Valgrind uses one core, so the two run side by side.
    under_valgrind tcp &
    under_valgrind shm
    wait
}

# A case takes seconds under emulation, so these are the ones that end with the most still held.
guest() {
    suite "roce, teardown" memcheck full roce \
        '^(windows/one_made|disconnect/(freeing|closing)|field_failures/teardown_with|shared_receive/a_drained)'
}
