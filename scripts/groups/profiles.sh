# shellcheck shell=bash
# Soft-RoCE imitating the drivers of real adapters, and old releases of rdma-core. EVERY_CASE=1 runs all of it.

profiles=(mlx4 mlx5 hfi1 qib cxgb4 irdma i40iw irdma-x722 bnxt_re bnxt_re-51 qedr rdma-core-22 libibverbs-1.1)
quick_cases='^(adapter/fills|disconnect/(graceful_f|abrupt_from|later)|rdma/(writes|reads_every|a_fence)|send/gathers'
quick_cases+='|shared_receive/feeds|windows/(opens|length))'

imitating() { DRIVER_PROFILE=$1 LD_PRELOAD=$BUILD/imitation.so "${@:2}"; }

# mpi_passes PROFILE RANKS PROGRAM
mpi_passes() {
    imitating "$1" timeout -k 5 300 scripts/lab/intel-mpi run dapl:roce -n "$2" "$BUILD/$3" |
        tee "$SCRATCH/job" && grep -q -x PASSED "$SCRATCH/job"
}

conforms() {
    if [ -n "${EVERY_CASE:-}" ]; then
        suite "$1" imitating "$1" "$BUILD/conformance" roce
    else
        suite "$1, a few cases" imitating "$1" "$BUILD/conformance" roce "$quick_cases"
    fi
}

# Only sysfs tells of it.
passes_over_efa() {
    local folder=/sys/class/infiniband/rxe0
    echo "7: unspecified" > "$SCRATCH/node_type"
    # shellcheck disable=SC2016 # For the inner shell.
    DAPL_INTERFACE=lo imitating efa unshare --mount sh -ec 'mount --bind "$0" "$1/node_type"; shift; exec "$@"' \
        "$SCRATCH/node_type" "$folder" "$STAGE/bin/dapl" ping -c 1
}

guest() {
    local index profile
    if [ -z "${EVERY_CASE:-}" ]; then
        suite "what each driver differs in" "$BUILD/drivers" roce &
        check "efa: dapl-auto passes it over" exits 0 "rxe0 has no reliable connections, so shm" passes_over_efa
        wait
    fi
    # A case keeps one emulated core busy, and the guest has two.
    for index in 0 1; do
        for ((; index < ${#profiles[@]}; index += 2)); do conforms "${profiles[index]}"; done &
    done
    wait
    for profile in "${profiles[@]}"; do
        check "$profile: Intel MPI, fortran" mpi_passes "$profile" 2 mpi-fortran
        [ -z "${EVERY_CASE:-}" ] || check "$profile: Intel MPI, c" mpi_passes "$profile" 2 mpi-c
    done
}
