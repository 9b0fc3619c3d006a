# shellcheck shell=bash
# scm, ucm and datagrams: with the reference on what looks like InfiniBand, and between two of ours on RoCE.

programs='^(dtest|dtestx|dtestcm)$'
with_datagrams='^(dtest|dtestx.*|dtestcm)$'

# The reference's own lines, which we serve unless the library path is taken away.
stock_lines() {
    conf_line scm 2.0 libdaploscm.so.2 'rxe0 1'
    conf_line ucm 2.0 libdaploucm.so.2 'rxe0 1'
}

stock() { CASE_DATAGRAMS=1 scripts/lab/stock-suite "$1" "$RDMA_ADDR" "$2"; }

# job ADAPTER MPIEXEC-ARGUMENT...: passes with no message of ours, and by datagrams if they are asked for.
job() {
    local log=$SCRATCH/job
    I_MPI_DEBUG=2 timeout -k 5 300 scripts/lab/intel-mpi run "dapl:$1" "${@:2}" &> "$log"
    cat "$log"
    grep -q -x PASSED "$log" &&
        ! grep -v 'software device' "$log" | grep '^dapl ' &&
        { [ -z "${I_MPI_DAPL_UD:-}" ] || grep -q 'with IB UD extension' "$log"; }
}

datagram_jobs() {
    local language ranks
    for language in c fortran; do
        for ranks in 2 4; do
            I_MPI_DAPL_UD=1 check "$1: Intel MPI with datagrams, $language, $ranks ranks" \
                job "$1" -n "$ranks" "$BUILD/mpi-$language"
        done
    done
}

host() {
    local adapter
    for adapter in tcp shm; do
        datagram_jobs "$adapter"
        RDMA_ADDR=127.0.0.1 suite "$adapter: dtestx with datagrams" stock "$adapter" dtestx-ud
    done
    I_MPI_DAPL_UD_RDMA_MIXED=1 I_MPI_DAPL_UD=1 check "datagrams mixed with RDMA" job shm -n 4 "$BUILD/mpi-c"
}

# mixed_job ADAPTER: rank 0 has our library, and rank 1 the reference's.
mixed_job() {
    local theirs=(env DAPL_SERVE_LEGACY=0 "I_MPI_DAT_LIBRARY=$(gcc -print-file-name=libdat2.so.2)" DAPL_MPI_PRELOAD=0)
    local -x I_MPI_DAPL_PROVIDER=$1 I_MPI_DAPL_UD_PROVIDER=$1
    job "$1" -n 1 "$BUILD/mpi-fortran" : -n 1 "${theirs[@]}" LD_DEBUG=files "$BUILD/mpi-fortran" > "$SCRATCH/mixed.$1" ||
        { grep -v '^ *[0-9]*:' "$SCRATCH/mixed.$1"; return 1; }
    grep "calling init:.*libdaplo$1" "$SCRATCH/mixed.$1"
}

with_the_reference() {
    local wire=$1 pattern=$2 reference='-u LD_LIBRARY_PATH'
    CLIENT_ENV=$reference suite "$wire with the reference, ours serving" stock "$wire" "$pattern"
    SERVER_ENV=$reference suite "$wire with the reference, ours calling" stock "$wire" "$pattern"
    suite "$wire by LID between two of ours" stock "$wire" "$pattern"
    check "$wire with the reference: Intel MPI" mixed_job "$wire"
    I_MPI_DAPL_UD=1 check "$wire with the reference: Intel MPI with datagrams" mixed_job "$wire"
    check "$wire by LID: Intel MPI" job "$wire" -n 2 "$BUILD/mpi-fortran"
    suite "$wire by LID: conformance" "$BUILD/conformance" "$wire" '^connect/(passes|carries|a_rejection)|^datagrams/every'
}

survives_loss() {
    LD_PRELOAD="$BUILD/lossy.so $LD_PRELOAD" "$BUILD/stress" ucm '^burst/' --verbose --patience 60 | tee "$SCRATCH/both"
    grep -q -x '1 passed, 0 failed' "$SCRATCH/both" && ! grep ' dapl ' "$SCRATCH/both" &&
        [ "$(grep -c -E 'lost [1-9][0-9]{2,} of' "$SCRATCH/both")" = 2 ]
}

# without_ipoib COMMAND...: in a network namespace in which the port has no interface.
without_ipoib() { unshare --net sh -ec 'ip link set lo up; exec "$@"' - "$@"; }

# without_library COMMAND...
without_library() {
    # shellcheck disable=SC2016 # For the inner shell.
    unshare --mount sh -ec 'mount --bind /dev/null "$0"; exec "$@"' "$(readlink -f "$(gcc -print-file-name=librdmacm.so.1)")" "$@"
}

as_infiniband() {
    local -x LD_PRELOAD=$BUILD/as-infiniband.so DAPL_SCM_NETDEV=rdma0 DAPL_SERVE_LEGACY=1 DAT_OVERRIDE=$SCRATCH/stock.conf
    local dapl=$STAGE/bin/dapl
    stock_lines > "$DAT_OVERRIDE"
    mv /dev/infiniband/rdma_cm /dev/infiniband/.hidden
    with_the_reference scm "$programs"
    with_the_reference ucm "$with_datagrams"
    check "500 connections with a fifth of ucm's datagrams lost" survives_loss
    check "info names the wire" exits 0 'LID 0x102 \(rxe0 port 1, by ucm\)' "$dapl" info ucm
    check "neither wire needs librdmacm" without_library "$dapl" doctor scm ucm
    unset DAPL_SCM_NETDEV DAT_OVERRIDE
    DAPL_INTERFACE=rxe0 check "dapl-auto takes scm where cma cannot work" exits 0 'dapl-auto: sent.*by scm' \
        "$dapl" doctor dapl-auto
    mv /dev/infiniband/.hidden /dev/infiniband/rdma_cm
    DAPL_INTERFACE=rxe0 check "and where there is no IPoIB" exits 0 'no need of IPoIB.*dapl-auto: sent.*by scm on lo' \
        without_ipoib "$dapl" doctor dapl-auto
}

pings_by_host_name() {
    local server status
    "$STAGE/bin/dapl" ping --listen -a "$1" > "$SCRATCH/listening" & server=$!
    until grep -q "listening on $RDMA_ADDR" "$SCRATCH/listening"; do kill -0 "$server" && sleep 0.1 || return; done
    "$STAGE/bin/dapl" ping -a "$1" -i 0 rdma-vm
    status=$?
    kill "$server"
    return "$status"
}

guest() {
    local wire dapl=$STAGE/bin/dapl
    (as_infiniband)
    suite "scm on RoCE" stock scm "$with_datagrams|dapltest-write"
    suite "ucm on RoCE" stock ucm "$with_datagrams|dapltest-write"
    datagram_jobs ucm
    I_MPI_DAPL_UD=1 check "a cma adapter gives way to ucm for datagrams" job roce -n 2 "$BUILD/mpi-fortran"
    I_MPI_DAPL_UD=1 check "iWARP says that it has none" exits 1 'asks for datagram endpoints' job iwarp -n 2 "$BUILD/mpi-fortran"
    for wire in scm ucm; do
        check "$wire: ping by the host's name" pings_by_host_name "$wire"
        check "$wire: bench" "$dapl" bench -a "$wire" -s 8,64K -d 0.02
    done
    DAPL_IB_GID_INDEX=0 check "a GID can be chosen" exits 0 'DAPL_GID +fe80:' "$dapl" info ucm
    DAPL_IB_GID_INDEX=99 check "one that is absent is named" exits 1 'no GID 99.*DAPL_IB_GID_INDEX' "$dapl" info scm
    DAPL_IB_MTU=1024 check "the MTU can be lowered" exits 0 'DAT_IB_TRANSPORT_MTU +1024' "$dapl" info scm
}
