# shellcheck shell=bash
# Intel MPI 2018, with no fallback to another fabric: our C and Fortran programs, and Debian's NetPIPE.

# job FABRIC MPIEXEC-ARGUMENT...
job() {
    timeout -k 5 300 scripts/lab/intel-mpi run "$@" | tee "$SCRATCH/job" && grep -q -x PASSED "$SCRATCH/job"
}

netpipe() {
    timeout -k 5 300 scripts/lab/intel-mpi run "dapl:$1" -n 2 NPmpich2 -i -n 3 -u 1048576 -o /dev/null 2>&1 |
        tee "$SCRATCH/job" && grep -q '786433 bytes.*Integrity check passed' "$SCRATCH/job" &&
        ! grep -q -i fail "$SCRATCH/job"
}

# as_dat_1 ADAPTER PROGRAM: Intel MPI has code of its own for DAT 1.2, so it checks our layouts from outside.
as_dat_1() {
    sed -n "/^$1 /s/u2\.0/u1.2/p" scripts/lab/dat.conf > "$SCRATCH/dat-1.2.conf"
    DAT_OVERRIDE=$SCRATCH/dat-1.2.conf I_MPI_DAT_LIBRARY=libdat.so.1 job "dapl:$1" -n 2 "$BUILD/$2"
}

every_mode() {
    local adapter=$1 language
    for language in c fortran; do
        check "$adapter: $language, 2 ranks" job "dapl:$adapter" -n 2 "$BUILD/mpi-$language"
        check "$adapter: $language, 4 ranks" job "dapl:$adapter" -n 4 "$BUILD/mpi-$language"
    done
    I_MPI_DYNAMIC_CONNECTION=1 check "$adapter: dynamic connections" job "dapl:$adapter" -n 4 "$BUILD/mpi-c"
    I_MPI_WAIT_MODE=1 check "$adapter: wait mode" job "dapl:$adapter" -n 4 "$BUILD/mpi-c"
    check "$adapter: c as DAT 1.2" as_dat_1 "$adapter" mpi-c
    check "$adapter: fortran as DAT 1.2" as_dat_1 "$adapter" mpi-fortran
    check "$adapter: NetPIPE's integrity check" netpipe "$adapter"
}

without_configuration() {
    unset DAT_OVERRIDE
    job dapl -n 2 "$BUILD/mpi-c"
}

# Two ranks on each of two hosts. Each rank logs the transport that its connections took.
across_hosts() {
    local host number=0 ranks=()
    mount -t tmpfs none /run && ip netns add left && ip netns add right || return
    ip link add wire netns left type veth peer name wire netns right || return
    for host in left right; do
        ip -n "$host" address add "10.9.0.$((++number))/24" dev wire
        ip -n "$host" link set wire up
        ip -n "$host" link set lo up
        ranks+=(: -n 2 nsenter "--net=/run/netns/$host" "$BUILD/mpi-c")
    done
    DAPL_INTERFACE=wire DAPL_DBG_TYPE=0x8003 job dapl:dapl-shm "${ranks[@]:1}" &> "$SCRATCH/log" || { cat "$SCRATCH/log"; return 1; }
    grep -m 1 -E '\[cm\].*(over|through|by) (shm|shared memory)' "$SCRATCH/log" &&
        grep -m 1 -E '\[cm\].*(over|through|by) tcp' "$SCRATCH/log"
}

# With the standby check an hour away, a message that needs it never arrives.
needs_no_timer() {
    local -x DAPL_STANDBY_CHECK_MS=3600000
    local boundaries=("$BUILD/mpi-c" boundaries) name="$1, with no standby check"
    check "$name: 2 ranks" job "dapl:$1" -n 2 "${boundaries[@]}"
    check "$name: 4 ranks" job "dapl:$1" -n 4 "${boundaries[@]}"
    check "$name: fortran" job "dapl:$1" -n 2 "$BUILD/mpi-fortran"
    check "$name: NetPIPE" netpipe "$1"
    check "$name: copy forbidden" job "dapl:$1" -n 2 "$BUILD/forbid-copy" "${boundaries[@]}"
    I_MPI_DAPL_DIRECT_COPY_THRESHOLD=262144 I_MPI_DAPL_BUFFER_SIZE=16384 \
        check "$name: small buffers" job "dapl:$1" -n 2 "${boundaries[@]}"
    I_MPI_DAPL_DIRECT_COPY_THRESHOLD=2000 check "$name: a low threshold" job "dapl:$1" -n 2 "${boundaries[@]}"
}

host() {
    every_mode tcp
    every_mode shm
    needs_no_timer tcp
    needs_no_timer shm
    check "shm with cross-process copy forbidden" job dapl:shm -n 4 "$BUILD/forbid-copy" "$BUILD/mpi-c"
    check "no dat.conf and no adapter named" without_configuration
    check "two hosts, mixing shm and tcp" across_hosts
}

passes_over_the_software_devices() {
    unset DAT_OVERRIDE
    I_MPI_DEBUG=2 job dapl -n 2 "$BUILD/mpi-fortran" &> "$SCRATCH/log"
    cat "$SCRATCH/log"
    grep -q -x PASSED "$SCRATCH/log" && grep -q 'DAPL provider dapl-auto' "$SCRATCH/log" &&
        [ "$(grep -c 'rxe0 is a software device.*shm is used' "$SCRATCH/log")" = 1 ]
}

# It walks on down the list from a real adapter that it cannot use. Without `parent`, rxe0 passes for one.
says_that_it_is_on_the_slow_path() {
    unset DAT_OVERRIDE
    # shellcheck disable=SC2016 # For the inner shell.
    DAPL_INTERFACE=lo unshare --mount sh -ec 'mount --bind /dev/null /sys/class/infiniband/rxe0/parent; exec "$@"' - \
        timeout -k 5 300 scripts/lab/intel-mpi run dapl -n 2 "$BUILD/mpi-fortran" 2>&1 |
        grep 'goes on without the RDMA device'
}

guest() {
    every_mode roce
    DAT_OVERRIDE=/dev/null check "a stock name with no dat.conf" job dapl:ofa-v2-rxe0-1u -n 2 "$BUILD/mpi-c"
    check "a job that names no adapter takes shm, and says so once" passes_over_the_software_devices
    check "a job that cannot use the device says so" says_that_it_is_on_the_slow_path
    check "iwarp: c, 2 ranks" job dapl:iwarp -n 2 "$BUILD/mpi-c"
}
