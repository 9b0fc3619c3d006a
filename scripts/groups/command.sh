# shellcheck shell=bash
# The dapl command: output, exit codes, ping, bench and run

dapl=$STAGE/bin/dapl

# gives FILTER ARGUMENT...: `dapl --json ARGUMENT...` succeeds, and jq finds FILTER true of it.
gives() {
    timeout 120 "$dapl" --json "${@:2}" > "$SCRATCH/json"
    local status=$?
    cat "$SCRATCH/json"
    [ "$status" = 0 ] && jq -e "$1" "$SCRATCH/json"
}

colour_only_on_a_terminal() {
    local -x TERM=xterm NO_COLOR=
    [[ $(script -qec "'$dapl' info tcp" /dev/null) == *$'\e['* ]] &&
        [[ $("$dapl" info tcp) != *$'\e'* ]] &&
        [[ $(NO_COLOR=1 script -qec "'$dapl' info tcp" /dev/null) != *$'\e'* ]]
}

manual_has_every_option() {
    local command option status=0
    for command in info doctor ping bench selftest run env ps check; do
        for option in $("$dapl" "$command" --help | sed -n 's/^ *\(-., \)\?\(--[a-z-]*\).*/\2/p'); do
            grep -qF -- "${option//-/\\-}" man/dapl.1 || { echo "dapl.1 lacks $command $option" && status=1; }
        done
    done
    return "$status"
}

manual_has_every_variable() {
    local variable status=0
    while read -r variable; do
        grep -qw "$variable" man/dapl-env.7 || { echo "dapl-env.7 lacks $variable" && status=1; }
    done < <(grep -ohE '\bDA(PL|T)_[A-Z_]+\b' docs/configuration.md | sort -u)
    return "$status"
}

# start_listener COMMAND...: sets `listener` once it listens.
start_listener() {
    : > "$SCRATCH/listener"
    "$@" > "$SCRATCH/listener" 2>&1 &
    listener=$!
    until grep -q listening "$SCRATCH/listener"; do
        kill -0 "$listener" || { cat "$SCRATCH/listener" && return 1; }
        sleep 0.05
    done
}

between_two_hosts() {
    # The listener starts once its namespace has been given one end of a link.
    # shellcheck disable=SC2016 # For the inner shell.
    start_listener timeout 120 unshare --net sh -ec '
        ip link add far type veth peer name near netns "$1"
        ip address add 10.77.0.2/24 dev far && ip link set far up
        DAPL_INTERFACE=far exec "$2" bench --listen -a dapl-tcp' - "$BASHPID" "$dapl" || return 1
    ip address add 10.77.0.1/24 dev near && ip link set near up
    local -x DAPL_INTERFACE=near
    gives '.peer == "10.77.0.2" and .count == 3' ping 10.77.0.2 -a dapl-tcp -c 3 -i 0 &&
        gives '.results[0].read_mb_per_s > 0' bench 10.77.0.2 -a dapl-shm -s 1M -d 0
    local status=$?
    kill "$listener"
    wait "$listener"
    return "$status"
}

peer_dies_mid_run() {
    start_listener "$dapl" ping --listen -a tcp || return 1
    timeout 60 "$dapl" ping 127.0.0.1 -a tcp -c 100000 -i 0.01 > "$SCRATCH/client" 2>&1 &
    local client=$! status=0
    until [ -s "$SCRATCH/client" ] || ! kill -0 "$client"; do sleep 0.05; done
    kill -9 "$listener"
    wait "$listener"
    wait "$client" || status=$?
    tail -n 3 "$SCRATCH/client"
    [ "$status" = 1 ] && grep -q "dapl: message .* of 100000 to 127.0.0.1: " "$SCRATCH/client"
}

# With that variable the library does what this case forbids.
selftest_reports_a_failure() {
    DAPL_SYSTEM_MALLOC=1 exits 1 "failed malloc_hooks/.*0 passed, 1 failed" \
        "$dapl" selftest tcp --only malloc_hooks/only --report "$SCRATCH/report" &&
        grep 'malloc_hooks.c:[0-9]*: hooks_run is' "$SCRATCH/report" &&
        grep -E '^DAPL_SYSTEM_MALLOC +1$' "$SCRATCH/report" && grep '^== dapl doctor' "$SCRATCH/report"
}

selftest_keeps_each_report() {
    mkdir "$SCRATCH/reports" && cd "$SCRATCH/reports" || return 1
    "$dapl" selftest --only send/gathers && "$dapl" selftest -a tcp --only send/gathers &&
        [ "$(grep -l '^1 passed, 0 failed' dapl-selftest-*.txt | wc -l)" = 2 ]
}

prepare() {
    mkdir -p "$BUILD/command"
    # An old binary whose RPATH leads to Debian's library.
    cc -O1 -I"$STAGE/include" c-tests/setup/open_adapter.c -L"$STAGE/lib" -ldat2 -o "$BUILD/command/with-rpath" \
        -Wl,--disable-new-dtags,-rpath,"/usr/lib/$(cc -print-multiarch)"
}

host() {
    local clean=(env -u LD_LIBRARY_PATH -u DAT_OVERRIDE) adapter
    check "info gives each adapter's place, transport, address and limits" gives \
        '.adapters[0] | .transport == "shm" and .address == "127.0.0.1" and .limits.max_eps > 0
            and (.defined_at | test("dat.conf line [0-9]"))' info shm
    check "info lists the built-in adapters" gives 'any(.adapters[]; .name == "dapl-tcp" and .usable)' info
    check "info fails for an unknown adapter" exits 1 "no adapter has this name" "$dapl" info nosuch
    check "the doctor passes a sound host" gives \
        '.faults == 0 and any(.findings[]; .text | test("^shm: sent")) and
            any(.findings[]; .text | test("picks our .*libdat.so.1"))' doctor shm tcp
    check "the doctor passes the stock dat.conf, and warns of Debian's libdat2" \
        exits 0 "libdat2.so.2, which is not ours" "${clean[@]}" "$dapl" doctor dapl-shm
    DAPL_PEER_TIMEOUT_MS=0 check "the doctor reports a bad variable" exits 1 "DAPL_PEER_TIMEOUT_MS: " "$dapl" doctor tcp
    DAPL_SERVE_LEGACY=yes check "info reports a bad variable" exits 0 "DAPL_SERVE_LEGACY: " "$dapl" info tcp
    check "a wrong command line exits 2" exits 2 "64M" "$dapl" ping --size 1G
    check "colour is only for a terminal" colour_only_on_a_terminal
    check "the manual has every option" manual_has_every_option
    check "the manual has every documented variable" manual_has_every_variable

    for adapter in shm tcp tcp-ipv6; do
        check "ping over $adapter" gives '.count == 5 and .round_trip_us.min > 0' ping -a $adapter -c 5 -s 300K -i 0
    done
    check "bench over shm" gives '[.results[] | select(all(.[]; . > 0)).bytes] == [1, 4194304]' \
        bench -a shm -s 1,4M -d 0.02
    check "ping and bench between two hosts" between_two_hosts
    check "ping says when nothing listens" exits 1 "nothing listens" "$dapl" ping 127.0.0.1 -a tcp
    check "ping fails when its peer dies" peer_dies_mid_run

    check "selftest counts its cases" gives '.passed > 5 and .failed == []' selftest shm --only ^send/ --report "$SCRATCH/report"
    check "selftest reports a failure, with its line" selftest_reports_a_failure
    check "selftest overwrites no report of its own" selftest_keeps_each_report
    check "selftest stops at an adapter that does not open" \
        exits 1 "no adapter has this name" "$dapl" selftest nosuch --report "$SCRATCH/report"
    DAPL_SERVE_ABSENT=1 check "selftest takes no substitute for an absent device" \
        exits 1 "^dapl: ofa-v2-ib0: " "$dapl" selftest ofa-v2-ib0 --report "$SCRATCH/report"
    check "selftest refuses a bad pattern" exits 1 "no case matches" "$dapl" selftest --only '('
    check "selftest says where it cannot write" exits 1 "cannot write /proc/report" "$dapl" selftest --report /proc/report

    check "run puts a stock program on this library" \
        exits 0 "created: 5" "${clean[@]}" "$dapl" run -- dapltest -T L -D dapl-shm -m 5 limit_pz
    check "run --preload overrules an RPATH" \
        "${clean[@]}" "$dapl" run --preload -- "$BUILD/command/with-rpath" dapl-tcp
    check "run keeps the user's settings" exits 0 "^shm:dapl"$'\n'"0$" \
        env I_MPI_FABRICS=shm:dapl "$dapl" run printenv I_MPI_FABRICS I_MPI_FALLBACK
    I_MPI_DEVICE=rdma:tcp check "run does not overrule an older variable" exits 1 "^$" "$dapl" run printenv I_MPI_FABRICS
    check "run ends with its command's status" exits 7 "^$" "$dapl" run -- sh -c "exit 7"
    check "run exits 127 for a missing command" exits 127 "cannot run nosuch" "$dapl" run -- nosuch
}

# A run that used the wall clock would last a day, or give a negative time.
bench_ignores_the_wall_clock() {
    start_listener "$dapl" bench -a roce -s 64K -d 1 --listen --once || return 1
    (sleep 2 && date -s "1 day ago") &
    gives 'all(.results[0][]; . > 0 and . < 1e6)' bench "$RDMA_ADDR" -a roce -s 64K -d 1.5
    local status=$?
    wait $!
    date -s "1 day"
    [ "$status" = 0 ] || kill "$listener"
    wait "$listener" && return "$status"
}

guest() {
    check "the doctor passes both devices, and another provider" gives \
        '.faults == 0 and ([.findings[].text | select(test("read intact"))] | length) == 3' \
        doctor dapl-verbs iwarp ref-cma
    check "bench over RoCE times with the monotonic clock" bench_ignores_the_wall_clock
}
