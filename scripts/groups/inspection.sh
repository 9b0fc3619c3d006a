# shellcheck shell=bash
# Seeing inside a job: dapl ps, dapl run --report and DAPL_REPORT

dapl=$STAGE/bin/dapl reduce=$BUILD/inspection-reduce
hydra=(mpiexec.hydra -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)
on_mpi=("$PWD/scripts/lab/intel-mpi" exec timeout -k 5 120)

prepare() { scripts/lab/intel-mpi cc -Wall -Wextra -Werror c-tests/mpi/reduce.c -o "$reduce"; }

# holds FILTER FILE
holds() { cat "$2" && jq -en "input | $1" "$2"; }

# listed FILTER [ARGUMENT...]
listed() { "$dapl" ps --json "${@:2}" > "$SCRATCH/ps" && holds "$1" "$SCRATCH/ps"; }

pid_of() { "$dapl" ps --json | jq ".processes[] | select(.rank == $1).pid"; }

# during_job ADAPTER COMMAND...: four ranks reduce under --report meanwhile. Sets `status` to the job's.
during_job() {
    local job outcome=0
    rm -f "$SCRATCH/end"
    : > "$SCRATCH/job"
    "${on_mpi[@]}" "$dapl" run --report="$SCRATCH" -a "$1" -- "${hydra[@]}" -n 4 "$reduce" 300000 "$SCRATCH/end" \
        &> "$SCRATCH/job" &
    job=$!
    until grep -q RUNNING "$SCRATCH/job" || ! kill -0 "$job"; do sleep 0.05; done
    "${@:2}" || outcome=$?
    touch "$SCRATCH/end"
    wait "$job"
    status=$?
    cat "$SCRATCH/job"
    return "$outcome"
}

reported() { grep -q -E "^dapl report: $1" "$SCRATCH/job"; }

names_the_stopped_rank() {
    local stopped outcome=0
    listed "[.processes[] | [.rank, .state, .adapters[0].transports[0], .adapters[0].connections.connected]]
        == [range(4) | [., \"running\", \"$1\", 3]]" || return
    stopped=$(pid_of 2)
    kill -STOP "$stopped"
    # More often than its socket has room for callers.
    "$dapl" ps --watch -i 0.01 -c 18 > /dev/null
    listed "[.processes[] | select(.state != \"running\") | [.pid, .rank, .state, [.connections_to_it[].rank]]]
            == [[$stopped, 2, \"stopped\", [0, 1, 3]]]" &&
        exits 0 "pid $stopped \(rank 2\) is stopped.*lead to it.* 0 +$1 +connected.* 3 +$1 " "$dapl" ps &&
        exits 0 "\(rank 1\) +$1 .*pid $stopped \(rank 2\), stopped +$1 " "$dapl" ps "$(pid_of 0)" || outcome=1
    kill -CONT "$stopped"
    return "$outcome"
}

stopped_rank() {
    during_job "$1" names_the_stopped_rank "$1" && [ "$status" = 0 ] && reported "4 processes on 1 host, through $1" &&
        reported "$1: 6 connections" && reported "busiest: rank" && reported "no error" && ! compgen -G "$SCRATCH/.dapl-*"
}

# shellcheck disable=SC2016 # For jq.
shows_rates() {
    "$dapl" ps --watch -i 0.5 -c 2 --json | jq -s . > "$SCRATCH/ps" &&
        holds 'map(.processes[0].adapters[0]) | length == 2 and ((.[1].traffic.requests - .[0].traffic.requests) as $added
            | .[1].per_second.requests | . > 0 and . <= 2 * $added)' "$SCRATCH/ps"
}

hides_from_another_user() {
    local other=(setpriv --reuid 65534 --regid 65534 --clear-groups /proc/self/fd/3)
    exits 0 "^no process" "${other[@]}" ps 3< "$dapl" && exits 1 "another user's" "${other[@]}" ps "$(pid_of 0)" 3< "$dapl"
}

kill_a_rank() {
    until [ "$(cat "$SCRATCH"/.dapl-report-*/* | grep -c written_bytes)" -ge 4 ]; do sleep 0.1; done
    kill -9 "$(pid_of 1)"
}

killed_job() {
    I_MPI_DAPL_PROVIDER_LIST=ofa-v2-ib0 during_job tcp kill_a_rank && [ "$status" != 0 ] && reported "tcp: 6 connections" &&
        reported "killed or still running" && reported "the job ended with status $status" &&
        listed '.processes == []'
}

# known_traffic ADAPTER TRANSPORT
known_traffic() {
    "$dapl" run --json --report="$SCRATCH" -- sh -c '"$@" > /dev/null' - "$BUILD/inspection" "$1" report/ > "$SCRATCH/report" &&
        holds "(.transports | keys) == [\"$2\"] and [.sizes[].count] == [0, 1, 0, 2, 1, 0, 0] and .notices == [] and
            .transports.$2.connections == 2 and .busiest[0].bytes == 50100 and .counted_in_part == []" "$SCRATCH/report"
}

# reports PATTERN COMMAND...
reports() { exits 0 "PASSED.*dapl report: $1" "${on_mpi[@]}" "$dapl" run --report="$SCRATCH" -- "${@:2}"; }

passes_a_signal_on() {
    local run
    rm -f "$SCRATCH/ready"
    # shellcheck disable=SC2016 # For the inner shell.
    "$dapl" run --report="$SCRATCH" -- bash -c 'trap "exit 5" TERM; : > "$0"; for _ in {1..600}; do sleep 0.05; done' \
        "$SCRATCH/ready" &
    run=$!
    until [ -e "$SCRATCH/ready" ] || ! kill -0 "$run"; do sleep 0.05; done
    kill "$run"
    wait "$run"
    [ $? = 5 ]
}

host() {
    local adapter job=("${hydra[@]}" -n 2 "$reduce" 300000 /) report=("$dapl" run --report="$SCRATCH")
    for adapter in shm tcp; do
        suite "$adapter" "$BUILD/inspection" "$adapter" ps/
        check "$adapter: one of four ranks is stopped, and the job is reported" stopped_rank "$adapter"
        check "$adapter: a report counts exactly" known_traffic "$adapter" "$adapter"
    done
    DAPL_DBG_TYPE=0 suite "with no message printed" "$BUILD/inspection" tcp last_error
    check "--watch shows rates" during_job shm shows_rates
    check "another user sees nothing" during_job shm hides_from_another_user
    check "ps says why it does not see a process" exits 1 "has no adapter" "$dapl" ps $$
    check "a job that is killed has a report, and leaves no socket" killed_job

    DAT_OVERRIDE=/dev/null I_MPI_DAPL_PROVIDER=ofa-v2-ib0 check "a report tells of a substitute" \
        reports "warning from rank 0 .*so dapl-auto serves it" "${job[@]}"
    DAT_OVERRIDE=/dev/null check "and of forbidden copies" reports "fallback: no direct copies on 1 " "$BUILD/forbid-copy" "${job[@]}"
    I_MPI_FABRICS=shm check "and of a job that passed the library by" reports "no process opened an adapter" "${job[@]}"
    I_MPI_DAPL_UD=1 check "and of datagrams" reports "datagrams: .* [1-9][0-9]* messages" "${job[@]}"
    check "and of errors" exits 1 "report: error from process .*no adapter has this name" "${report[@]}" -- dtest -P nosuch
    check "and of ranks that lack its folder" exits 0 "cannot write in .*not counted.*: rank 1" "${on_mpi[@]}" "${report[@]}" -- \
        "${hydra[@]}" -n 1 "$reduce" 1 / : -n 1 env DAPL_REPORT=/nowhere MPI_LOCALRANKID=0 "$reduce" 1 /
    check "--report passes a signal on, and ends with the job's status" passes_a_signal_on
    check "--report exits 127 for a missing command" exits 127 "cannot run nosuch" "${report[@]}" -- nosuch
    check "--report starts no job without a folder" exits 1 "^dapl: cannot make a folder in /nowhere" "$dapl" run --report=/nowhere -- echo
    DAPL_REPORT=1 check "DAPL_REPORT has each rank report" \
        exits 0 "rank 0: report: tcp: 1 connection, .*rank 1: report: sizes|rank 1: report: tcp: 1 connection, .*rank 0: report: sizes" \
        "${on_mpi[@]}" "$dapl" run -a tcp -- "${job[@]}"
    DAPL_REPORT=1 check "with exact figures" exits 0 "report: shm: 1 connection, 3 messages, 3.0 KiB out, 3.0 KiB in" \
        "$dapl" ping -a shm -c 3 -i 0 -s 1K
    DAPL_REPORT=out check "a bad DAPL_REPORT is reported" exits 0 'DAPL_REPORT: "out" is not' "$dapl" ping -c 1
}

guest() {
    local adapter
    for adapter in roce iwarp; do
        suite "$adapter" "$BUILD/inspection" "$adapter" 'ps/(counts|names)'
    done &
    for adapter in scm ucm; do
        suite "$adapter" "$BUILD/inspection" "$adapter" ps/counts
    done
    wait
    check "roce: a report counts exactly" known_traffic roce roce
}
