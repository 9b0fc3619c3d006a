# shellcheck shell=bash
# The measurements that bench/run and bench/plot compare. Each function prints one number.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
: "${STAGE:=$root/target/stage}" "${BENCH_BUILD:=$root/target/bench}"
: "${UCX_PERFTEST:=${XDG_CACHE_HOME:-$HOME/.cache}/dapl-rs/ucx-1.22/bin/ucx_perftest}"
: "${BENCH_CPUS:=0,1}" "${EFFORT:=100}" "${ROUNDS:=5}"
export BENCH_CPUS LC_ALL=C LD_LIBRARY_PATH=$STAGE/lib DAT_OVERRIDE=$root/scripts/lab/dat.conf
leader_cpu=${BENCH_CPUS%,*} follower_cpu=${BENCH_CPUS#*,}

[[ $ROUNDS =~ ^[1-9][0-9]*$ && $EFFORT =~ ^[1-9][0-9]*$ ]] || {
    echo "bench: ROUNDS and EFFORT must be positive whole numbers" >&2
    exit 2
}

limited() { timeout -k 2 "${BENCH_TIMEOUT:-120}" "$@"; }

# steps TRANSPORT BYTES: about a quarter of a second's worth, the same for us and every peer.
steps() {
    local fixed_ns=1500 bytes_per_ns=4
    case $1 in
    tcp) fixed_ns=16000 bytes_per_ns=2 ;;
    stream) fixed_ns=150 ;;
    esac
    echo $((2500000 * EFFORT / (fixed_ns + $2 / bytes_per_ns) + 10))
}

# ours TRANSPORT WORK BYTES [HELD]
ours() {
    local pace=$1
    [[ $2 != @(stream|dequeue|lmr) ]] || pace=stream
    limited "$BENCH_BUILD/dat-bench" "$1" "$2" "$3" "$(steps "$pace" "$3")" "${4:-1}"
}

# threads TRANSPORT 1|2: for each message of them all.
threads() {
    local pace=$1
    [ "$1" = tcp ] || pace=stream
    limited "$BENCH_BUILD/threads" "$1" "$2" $((2 * $(steps "$pace" 8)))
}

# stall MIB: the longest dequeue while another thread registers so much, as a share of that time.
stall() { limited "$BENCH_BUILD/threads" roce register "$1"; }

# floor TRANSPORT line|copy|socket BYTES
floor() { limited "$BENCH_BUILD/floor" "$2" "$3" "$(steps "$1" "$3")"; }

# mpi TRANSPORT ours|own BYTES
mpi() {
    local fabric=$1
    [ "$2" = own ] || fabric=dapl:$1
    I_MPI_PIN=0 limited "$root/scripts/lab/intel-mpi" run "$fabric" -n 2 \
        "$BENCH_BUILD/mpi-bench" pingpong "$3" "$(steps "$1" "$3")" < /dev/null
}

# alltoall TRANSPORT: the seconds that a job of 32 ranks takes, start-up included.
alltoall() {
    local start=$EPOCHREALTIME
    I_MPI_PIN=0 limited "$root/scripts/lab/intel-mpi" run "dapl:$1" -n 32 \
        "$BENCH_BUILD/mpi-bench" alltoall 1024 3 < /dev/null > /dev/null || return
    awk "BEGIN { print $EPOCHREALTIME - $start }"
}

# lmr_system_calls TRANSPORT: those of 10,000 registrations and frees.
lmr_system_calls() {
    limited strace -o /dev/fd/3 "$BENCH_BUILD/dat-bench" "$1" lmr 4096 10000 3>&1 > /dev/null |
        awk '/^getppid/ { marks++; next } marks == 1 && !/^clock_gettime/ { calls++ }
            END { if (marks == 2) print calls + 0 }'
}

# pair PORT SERVER... -- CLIENT...: starts the client once the server listens, and prints its output.
pair() {
    local port=$1 server=() pid status=0
    shift
    while [ "$1" != -- ]; do server+=("$1") && shift; done
    shift
    timeout -k 2 "${BENCH_TIMEOUT:-120}" taskset -c "$follower_cpu" "${server[@]}" > /dev/null &
    pid=$!
    while [ -z "$(ss -Hltn "sport = $port")" ] && kill -0 "$pid" 2> /dev/null; do sleep 0.01; done
    limited taskset -c "$leader_cpu" "$@" || { status=$? && kill "$pid"; }
    wait "$pid" && return "$status"
}

free_port() {
    local port
    while port=$((20000 + RANDOM % 10000)) && [ -n "$(ss -Htan "sport = $port")" ]; do :; done
    echo "$port"
}

# ucx TRANSPORT tag_lat|tag_bw BYTES: its overall mean, on heap memory like ours.
ucx() {
    local port count pace=$1
    [ "$2" = tag_lat ] || pace=stream
    port=$(free_port) count=$(steps "$pace" "$3")
    local -x UCX_ALLOC_PRIO=heap UCX_TLS=posix,cma UCX_LOG_LEVEL=error
    [ "$1" = shm ] || local -x UCX_TLS=tcp UCX_NET_DEVICES=lo
    pair "$port" "$UCX_PERFTEST" -p "$port" -c "$follower_cpu" -- "$UCX_PERFTEST" 127.0.0.1 -p "$port" \
        -c "$leader_cpu" -t "$2" -s "$3" -n "$count" -w $((count / 10 + 1)) -f -v |
        awk -F, '$1 ~ /^ *[0-9]+$/ { mean = $4 } END { print mean }'
}

# libfabric TRANSPORT BYTES
libfabric() {
    local port command=(fi_pingpong -S "$2" -I "$(steps "$1" "$2")")
    if [ "$1" = shm ]; then command+=(-p shm -e rdm); else command+=(-p tcp -e msg -d lo); fi
    port=$(free_port)
    pair "$port" "${command[@]}" -B "$port" -- "${command[@]}" -P "$port" 127.0.0.1 |
        awk '$3 ~ /^=/ { print $7 }'
}

# dtestcm ours|reference cma|scm|ucm CONNECTIONS: set-up time for each, on the guest's RoCE device.
dtestcm() {
    local command=(env) adapter=${2/cma/roce}
    [ "$1" = ours ] || command+=(-u LD_LIBRARY_PATH) adapter=ref-$2
    [ "$2" = cma ] || command+=("LD_PRELOAD=$BENCH_BUILD/as-infiniband.so" DAPL_SCM_NETDEV=rdma0)
    command+=(dtestcm -w -c "$3" -P "$adapter")
    pair 15828 "${command[@]}" -- "${command[@]}" -h "$RDMA_ADDR" |
        sed -n 's/.*Connections: *\([0-9.]*\) usec.*/\1/p'
}

# measure FUNCTION ARGUMENT...: its number, or else a failure that says which gave none.
measure() {
    local value
    if value=$("$@") && [[ $value =~ ^[0-9]+(\.[0-9]+)?$ ]]; then
        echo "$value"
    else
        echo "bench: \"$*\" gave no result${value:+, but: $value}" >&2
        return 1
    fi
}

# spread NUMBER...: the median, the least and the greatest.
spread() {
    printf '%s\n' "$@" | sort -g |
        awk '{ n[NR] = $1 } END { print (n[int((NR + 1) / 2)] + n[int(NR / 2) + 1]) / 2, n[1], n[NR] }'
}
