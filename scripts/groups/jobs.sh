# shellcheck shell=bash
# Old job scripts on two hosts: adapter names, library paths, interfaces, firewalls, outages, and the doctor's verdict

dapl=$STAGE/bin/dapl cluster=$PWD/scripts/lab/cluster jobs=$BUILD/jobs
debians=/usr/lib/$(cc -print-multiarch)/libdat2.so
hydra=(mpiexec.hydra -launcher ssh -launcher-exec "$cluster" -hosts "head,node")
orterun=(mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent "$cluster" --host "head,node")
solver=(-ppn 1 -n 2 "$jobs/reduce" 300000 /)
# The ways to start a job: with the command, and with what docs/migrating.md gives in its place.
run=("$dapl" run --)
by_hand=(env "LD_LIBRARY_PATH=$STAGE/lib" "LD_PRELOAD=$STAGE/lib/libdaplrs-mpi.so" DAPL_WAIVE_MEMLOCK=1
    I_MPI_FABRICS=dapl I_MPI_FALLBACK=0)

prepare() {
    local cc=(cc -O1 -Wall -Wextra -Werror -I"$STAGE/include")
    mkdir -p "$jobs"
    scripts/lab/intel-mpi cc -Wall -Wextra -Werror c-tests/mpi/reduce.c -o "$jobs/reduce" &&
        "${cc[@]}" c-tests/mpi/start_up.c -L"$STAGE/lib" -ldat2 -o "$jobs/mvapich2" &&
        "${cc[@]}" c-tests/mpi/start_up.c -L"$STAGE/lib" -DDAT1 -ldat -o "$jobs/open-mpi" &&
        "${cc[@]}" -shared -fPIC c-tests/registry/provider.c -o "$jobs/libvendor.so.1"
}

# The ranks on a host that is cut off outlive their launcher.
end_stragglers() {
    { ip netns pids head; ip netns pids node; } 2> /dev/null | xargs -r kill -9 2> /dev/null
    rm -f "$SCRATCH/card"
}

# new_cluster [HEAD'S-OWN-ADDRESS]: head and node, joined by eth1 alone.
new_cluster() {
    end_stragglers
    ip -all netns delete
    printf '%s\n' "127.0.0.1 localhost" "${1:-10.9.0.1} head" "10.9.0.1 head-private" "10.9.0.2 node" > /etc/hosts
    "$cluster" add head node
    "$cluster" link head eth1 10.9.0.1/24 node eth1 10.9.0.2/24
}

on_head() { "$cluster" on head scripts/lab/intel-mpi exec timeout -k 5 "${seconds:-60}" "$@"; }

# Both hosts take no connection on eth1 but to these ports. VERDICT is `drop` or `reject`.
firewall() {
    local host
    for host in head node; do
        "$cluster" on "$host" nft "add table inet wall; add chain inet wall in { type filter hook input priority 0; };
            add rule inet wall in iifname eth1 tcp flags syn / syn,ack tcp dport != $1 $2" || return
    done
}

# said PATTERN: all of the job's output matches.
said() { [[ $(< "$SCRATCH/job") =~ $1 ]]; }

# outcome COMMAND...: prints `passes`, `fails` or `hangs`.
outcome() {
    on_head "$@" &> "$SCRATCH/job"
    case $? in
    0) grep -q -x PASSED "$SCRATCH/job" && echo passes ;;
    124 | 137) echo hangs ;;
    *) echo fails ;;
    esac
    cat "$SCRATCH/job" >&2
    end_stragglers
}

# doctor VERDICT COMMAND...: started as the job is, with its launcher's line, it finds a fault only if the job `fails`.
doctor() {
    local words=("${@:2}") launcher=0 faults=0
    until [[ ${words[launcher]} = mpi[er]* ]]; do ((++launcher)); done
    on_head "${words[@]:0:launcher}" "$dapl" doctor --json -- "${words[@]:launcher}" > "$SCRATCH/report" || faults=$?
    jq -r '.findings[] | "\(.status): \(.text); \(.fix)"' "$SCRATCH/report" | tee "$SCRATCH/findings"
    [[ $1-$faults = passes-0 || $1-$faults = fails-1 ]]
}

# judged VERDICT MESSAGES FINDING COMMAND...: the job and the doctor agree, and each says what the pattern has.
judged() {
    [ "$(outcome "${@:4}")" = "$1" ] && said "$2" && doctor "$1" "${@:4}" && grep -q -E "$3" "$SCRATCH/findings"
}

# served NAME COMMAND...: the job passes, and prints only the line that says who serves NAME.
served() {
    judged passes "^dapl head:[0-9]+: rank 0: adapter $1: [^"$'\n'"]*, so ${by:-dapl-auto} serves it"$'\n'"(RUNNING.)?PASSED$" \
        "^ok: adapter: ${by:-dapl-auto}${finding-, in place of $1}" "${@:2}"
}

quietly() { judged passes "^RUNNING.PASSED$" "$@"; }

# A job script that sets the variable itself, and then runs its arguments.
# shellcheck disable=SC2016 # For the inner shell.
script=(bash -ec 'export "$0"; "$@"')

old_names() {
    local setting name
    for setting in I_MPI_DAPL_PROVIDER=ofa-v2-{ib0,mlx4_0-1u,cma-roe-enp94s0f0,cma-roe-eth1,mcm-1} \
        I_MPI_DEVICE={rdma,rdssm}:OpenIB-cma I_MPI_DAPL_PROVIDER_LIST=ofa-v2-mlx4_0-1u{,\,ofa-v2-scif0{,\,ofa-v2-mcm-1}}; do
        name=${setting##*[=:]} name=${name%%,*}
        check "J1, J2: $setting" served "$name" env "$setting" "${run[@]}" "${hydra[@]}" "${solver[@]}"
    done
    for setting in I_MPI_DAPL_PROVIDER=ofa-v2-ib0 I_MPI_DEVICE=rdma:OpenIB-cma I_MPI_DAPL_PROVIDER_LIST=ofa-v2-mlx4_0-1u; do
        name=${setting##*[=:]}
        check "J1, J2: $setting by -genv" \
            served "$name" "${run[@]}" "${hydra[@]}" -genv "${setting%=*}" "${setting#*=}" "${solver[@]}"
        check "J1, J2: $setting in the script" served "$name" "${run[@]}" "${script[@]}" "$setting" "${hydra[@]}" "${solver[@]}"
        check "J1, J2: $setting with the variable alone" \
            served "$name" "${by_hand[@]}" DAPL_SERVE_ABSENT=1 "$setting" "${hydra[@]}" "${solver[@]}"
        check "J4: $setting without either" judged fails "rank [01]: .*${setting%=*}.*DAPL_SERVE_ABSENT=1" \
            "^fault: .*${setting%=*}" "${by_hand[@]}" env -u I_MPI_FABRICS I_MPI_FABRICS_LIST=dapl "$setting" "${hydra[@]}" "${solver[@]}"
    done
    setting=I_MPI_DAPL_PROVIDER_LIST=ofa-v2-mlx4_0-1u
    check "J2: a list, and --adapter dapl-auto" served "${setting#*=}" \
        env "$setting" "$dapl" run --adapter dapl-auto -- "${hydra[@]}" "${solver[@]}"
    by=dapl-tcp check "J2: --adapter wins over -genv" served dapl-shm \
        "$dapl" run --adapter dapl-tcp -- "${hydra[@]}" -genv I_MPI_DAPL_PROVIDER dapl-shm "${solver[@]}"
    by=dapl-tcp check "J2: --adapter wins over the script" served nosuch \
        "$dapl" run --adapter dapl-tcp -- "${script[@]}" I_MPI_DAPL_PROVIDER_LIST=nosuch "${hydra[@]}" "${solver[@]}"
    by=dapl-tcp check "J2: --adapter wins over I_MPI_DEVICE" served OpenIB-cma \
        env I_MPI_DEVICE=rdssm:OpenIB-cma "$dapl" run --adapter dapl-tcp -- "${hydra[@]}" "${solver[@]}"
    check "J2: the message names the variable that counts" judged fails "LIST names it" "^fault: .*PROVIDER_LIST" \
        "${by_hand[@]}" "$setting" I_MPI_DAPL_PROVIDER=dapl-auto "${hydra[@]}" "${solver[@]}"
    conf_line site 2.0 libdaplofa.so.2 "enp94s0f0 0" > "$SCRATCH/site.conf"
    check "J1: a site's own line" served site \
        env DAT_OVERRIDE="$SCRATCH/site.conf" I_MPI_DAPL_PROVIDER=site "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "I_MPI_FABRICS overrules I_MPI_DEVICE" judged passes "" "^ok: adapter: dapl-auto" \
        "${by_hand[@]}" I_MPI_DEVICE=rdma:OpenIB-cma "${hydra[@]}" "${solver[@]}"
    check "J4: a mistyped second of three" judged fails "" "^fault: adapter dapl-tpc, from I_MPI_DAPL_PROVIDER_LIST" \
        env I_MPI_DAPL_PROVIDER_LIST=dapl-shm,dapl-tpc,dapl-tcp "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "J4: a mistyped name" judged fails "I_MPI_DAPL_PROVIDER .dapl-atuo.: no adapter" "^fault: .*I_MPI_DAPL_PROVIDER" \
        env I_MPI_DAPL_PROVIDER=dapl-atuo "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "J4: a mistyped name, with a fallback" judged passes "no adapter" "^warning: .*I_MPI_DAPL_PROVIDER" \
        env I_MPI_DAPL_PROVIDER=dapl-atuo I_MPI_FALLBACK=1 "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "dapl-verbs is never replaced" judged fails "no RDMA device" "^fault: adapter dapl-verbs" \
        "$dapl" run --adapter dapl-verbs -- "${hydra[@]}" "${solver[@]}"
    check "J5: datagrams" judged passes "with IB UD extension" "" env I_MPI_DEBUG=2 I_MPI_DAPL_UD=enable \
        "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "J5: datagrams on an old name" judged passes "with IB UD extension" "" env I_MPI_DEBUG=2 I_MPI_DAPL_UD=enable \
        I_MPI_DAPL_UD_PROVIDER=ofa-v2-mlx4_0-1u "${run[@]}" "${hydra[@]}" "${solver[@]}"
}

old_paths() {
    local path
    for path in "$debians" /usr/lib64/nosuch/libdat{2.so,.so.1}; do
        local ours="^ok: library: $STAGE/lib/${path##*/}"
        check "J3: $path" quietly "$ours" env "I_MPI_DAT_LIBRARY=$path" "${run[@]}" "${hydra[@]}" "${solver[@]}"
        check "J3: $path by -genv" quietly "$ours" "${run[@]}" "${hydra[@]}" -genv I_MPI_DAT_LIBRARY "$path" "${solver[@]}"
        check "J3: $path in the script" \
            quietly "$ours" "${run[@]}" "${script[@]}" "I_MPI_DAT_LIBRARY=$path" "${hydra[@]}" "${solver[@]}"
        check "J4: $path without the command" judged fails "" "^fault: I_MPI_DAT_LIBRARY=" \
            "${by_hand[@]}" DAPL_MPI_PRELOAD=0 "I_MPI_DAT_LIBRARY=$path" "${hydra[@]}" "${solver[@]}"
    done
    check "a script that replaces the library path" \
        quietly "^ok: library" "${run[@]}" "${script[@]}" LD_LIBRARY_PATH=/opt/solver/lib "${hydra[@]}" "${solver[@]}"
    check "a launcher that passes no variable on" quietly "^ok: library" "${run[@]}" "${hydra[@]}" -genvnone "${solver[@]}"
}

other_fabrics() {
    check "shm:dapl" quietly "^ok: adapter: dapl-auto" env I_MPI_FABRICS=shm:dapl "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "Intel MPI's own tcp bypasses us" quietly "^warning: I_MPI_FABRICS=shm:tcp .*bypasses" \
        env I_MPI_FABRICS=shm:tcp I_MPI_DAPL_PROVIDER=nosuch "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "ofa needs a device" judged fails "ofa fabric is not available" "^fault: I_MPI_FABRICS=shm:ofa" \
        env I_MPI_FABRICS=shm:ofa "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "the launcher's interface is absent" judged fails "unable to find interface" "^fault: .*-iface names ib0" \
        "${run[@]}" "${hydra[@]}" -iface ib0 "${solver[@]}"
}

other_mpis() {
    local number card=$SCRATCH/card
    for number in $(seq 14); do conf_line "OpenIB-cma-$number" 1.2 libdaplcma.so.1 "ib$number 0"; done > "$SCRATCH/stock.conf"
    local -x DAT_OVERRIDE=$SCRATCH/stock.conf
    local open_mpi=(-n 2 "$jobs/open-mpi" "$card") mvapich2=("${hydra[@]}" -ppn 1 -n 2 "$jobs/mvapich2" "$card")
    check "J6: Open MPI sees one adapter on each host" judged passes "(rail 1 of 1: dapl-auto.*){2}" \
        "^ok: adapter: dapl-auto" "${run[@]}" "${orterun[@]}" "${open_mpi[@]}"
    check "J6: Open MPI with --adapter" judged passes "(rail 1 of 1: dapl-tcp.*){2}" \
        "^ok: adapter: dapl-tcp" "$dapl" run --adapter dapl-tcp -- "${orterun[@]}" "${open_mpi[@]}"
    check "J6: Open MPI with old names" judged passes "(rail 1 of 1: OpenIB-cma-9.*){2}" "in place of OpenIB-cma-9" \
        "${run[@]}" "${orterun[@]}" --mca btl_udapl_if_include OpenIB-cma-9,OpenIB-cma-10 "${open_mpi[@]}"
    check "J6: Open MPI without the command" judged fails "rail 1 of 8" "^fault: Open MPI reads only" \
        env "LD_LIBRARY_PATH=$STAGE/lib" "${orterun[@]}" -x LD_LIBRARY_PATH -x DAT_OVERRIDE "${open_mpi[@]}"
    finding='' check "J6: MVAPICH2 with no provider named" served ofa-v2-ib0 "${run[@]}" "${mvapich2[@]}"
    check "J6: MVAPICH2 with an old one" served OpenIB-cma-3 env MV2_DAPL_PROVIDER=OpenIB-cma-3 "${run[@]}" "${mvapich2[@]}"
    by=dapl-tcp finding='' check "J6: MVAPICH2 with --adapter" served ofa-v2-ib0 "$dapl" run -a dapl-tcp -- "${mvapich2[@]}"
    check "Platform MPI's name" exits 0 "adapter mine: .*dapl-tcp serves it" \
        env MPI_HASIC_UDAPL=mine "$dapl" run -a dapl-tcp -- "$BUILD/transfer" mine
}

# A head node whose default route is outside, and whose name has that address or a loopback one.
outside_and_inside() {
    new_cluster "$1" && "$cluster" dead-end head eth0 192.0.2.1/24 && ip -n head route add default via 192.0.2.254
}

interfaces() {
    local private=("${hydra[@]}" -localhost head-private) setting
    outside_and_inside 192.0.2.1
    for setting in I_MPI_HYDRA_IFACE=eth1 I_MPI_TCP_NETMASK={ib0:10.9.0.0,10.9.0.0/24} \
        DAPL_INTERFACE={ib*\,eth1,eth[1-9],10.9.0.0/16}; do
        check "J7: $setting" quietly "^ok: interface: eth1 " env "$setting" "${run[@]}" "${private[@]}" "${solver[@]}"
    done
    check "J7: -iface" quietly "^ok: interface: eth1 .*launcher" "${run[@]}" "${hydra[@]}" -iface eth1 "${solver[@]}"
    check "J7: --interface" quietly "^ok: interface: eth1 " "$dapl" run -i '10.0.0.0/8' -- "${private[@]}" "${solver[@]}"
    conf_line inside 2.0 libdaplrs.so.2 "ib*,10.9.0.0/24 0 tcp" > "$SCRATCH/inside.conf"
    DAT_OVERRIDE=$SCRATCH/inside.conf check "J7: a line of dat.conf" \
        quietly "^ok: interface: eth1 " "$dapl" run -a inside -- "${private[@]}" "${solver[@]}"
    check "J7: a list that matches nothing" judged fails "DAPL_INTERFACE=ib\*,en\*, no interface" "^fault: .*DAPL_INTERFACE" \
        "$dapl" run -i 'ib*,en*' -- "${private[@]}" "${solver[@]}"
    outside_and_inside 10.9.0.1
    check "J7: with no variable, the host's name" quietly "^ok: interface: eth1 .*host's name" \
        "${run[@]}" "${hydra[@]}" "${solver[@]}"
    outside_and_inside 127.0.1.1
    check "J7: with no clue, the job and the doctor name DAPL_INTERFACE" wrong_network

    new_cluster 127.0.1.1
    ip -n head link delete eth1
    for setting in head node; do
        "$cluster" dead-end "$setting" idrac 169.254.1.2/24 && "$cluster" dead-end "$setting" cni0 10.42.0.1/24
    done
    "$cluster" link head eth1 10.9.0.1/24 node eth1 10.9.0.2/24
    check "J8: idrac and cni0 come last" quietly "^ok: interface: eth1 " "${run[@]}" "${private[@]}" "${solver[@]}"
}

# No one host can tell that this job will fail, so the doctor only warns.
wrong_network() {
    local job=(env DAPL_PEER_TIMEOUT_MS=3000 "${run[@]}" "${hydra[@]}" -localhost head-private "${solver[@]}")
    [ "$(outcome "${job[@]}")" = fails ] &&
        said "connect from [0-9.:]+ on eth[01] to [0-9.]+:[0-9]+: .*; set DAPL_INTERFACE" &&
        doctor passes "${job[@]}" && grep "^warning: interface: eth0 .*default route.*DAPL_INTERFACE" "$SCRATCH/findings"
}

# shut_out PROBLEM: the launcher gets through, and we listen on any port.
shut_out() {
    [ "$(outcome env I_MPI_PORT_RANGE=50000:50100 DAPL_PORT_RANGE=0:0 DAPL_PEER_TIMEOUT_MS=2000 \
        "${run[@]}" "${hydra[@]}" "${solver[@]}")" = fails ] &&
        said "connect from 10.9.0.[12]:[0-9]+ on eth1 to 10.9.0.[12]:[0-9]+: $1.*set DAPL_PORT_RANGE"
}

firewalls() {
    local crowd=(-ppn 4 -n 8 "$jobs/reduce" 1 /) card=$SCRATCH/card
    new_cluster && firewall 50000-50100 reject
    check "J9: a firewall that refuses is explained" shut_out "nothing listens"
    new_cluster && firewall 50000-50100 drop
    check "J9: so is one that drops" shut_out "the host does not answer"
    check "J9: I_MPI_PORT_RANGE" quietly "^ok: ports: I_MPI_PORT_RANGE=50000:50100" \
        env I_MPI_PORT_RANGE=50000:50100 "${run[@]}" "${hydra[@]}" "${solver[@]}"
    check "J9: a range that is just large enough" quietly "^ok: ports" \
        env I_MPI_PORT_RANGE=50000:50004 "${run[@]}" "${hydra[@]}" "${crowd[@]}"
    check "J9: DAPL_PORT_RANGE wins" quietly "^ok: ports: DAPL_PORT_RANGE" \
        env I_MPI_PORT_RANGE=50000:50000 DAPL_PORT_RANGE=50050:50053 "${run[@]}" "${hydra[@]}" "${crowd[@]}"
    check "J9: a full range" judged fails "I_MPI_PORT_RANGE=50000:50003 has too few" "^fault: I_MPI_PORT_RANGE" \
        env I_MPI_PORT_RANGE=50000:50003 "${run[@]}" "${hydra[@]}" "${crowd[@]}"
    check "J9: a bad range" judged fails "error parsing port range" "^fault: I_MPI_PORT_RANGE" \
        env I_MPI_PORT_RANGE=50000-50100 "${run[@]}" "${hydra[@]}" "${solver[@]}"
    local mvapich2=("${run[@]}" "${hydra[@]}" -ppn 2 -n 2 "$jobs/mvapich2" "$card")
    check "J9: MVAPICH2's steps of 1024 find the last port" judged passes "" "^ok: ports" \
        env DAPL_PORT_RANGE=50050:50051 I_MPI_PORT_RANGE=50000:50000 "${mvapich2[@]}"
    check "J9: MVAPICH2's endless retry is ended" judged fails "too few free.*retry for ever" "^fault: DAPL_PORT_RANGE" \
        env DAPL_PORT_RANGE=50050:50050 I_MPI_PORT_RANGE=50000:50000 "${mvapich2[@]}"
    new_cluster && firewall 50000-50100 drop
    check "J9: Open MPI takes any port in the range" judged passes "" "^ok: ports" env DAPL_PORT_RANGE=50050:50100 \
        "${run[@]}" "${orterun[@]}" --mca oob_tcp_dynamic_ipv4_ports 50000-50049 -n 2 "$jobs/open-mpi" "$card"
}

await_job() { until grep -q -s RUNNING "$SCRATCH/job" || ! kill -0 $! 2> /dev/null; do sleep 0.1; done; }

# cut_link HOST SECONDS COMMAND...: the job's outcome, if HOST's link goes down for that long once it runs. 0 is for ever.
cut_link() {
    new_cluster >&2
    rm -f "$SCRATCH/job" "$SCRATCH/done"
    seconds=$((60 + $2 * 2)) outcome nice "${@:3}" &
    await_job
    ip -n "$1" link set eth1 down
    if (($2)); then sleep "$2" && ip -n "$1" link set eth1 up && touch "$SCRATCH/done"; fi
    wait $!
}

rides_out() {
    # shellcheck disable=SC2016 # For the inner shell.
    [ "$(cut_link node 45 sh -ec 'eval "$("$0" env)"; exec "$@"' "$dapl" "${hydra[@]}" -ppn 1 -n 2 \
        "$jobs/reduce" 1000 "$SCRATCH/done")" = passes ] &&
        said "rank 0: connection, peer 10.9.0.2: it has not answered for 30 s" &&
        said "rank 1: connection, peer 10.9.0.1: it has not answered for 30 s"
}

# ends HOST PATTERN LAUNCHER...
ends() { [ "$(cut_link "$1" 0 env DAPL_OUTAGE_MS=2000 "${run[@]}" "${@:3}")" = fails ] && said "stopped answering.*$2"; }

is_left_running() { [ "$(cut_link node 5 env DAPL_OUTAGE_MS=2000 "${run[@]}" "$@")" = passes ] && said "stopped answering"; }

# A firewall that has forgotten the connection answers both ranks with a reset.
is_reset() {
    new_cluster
    rm -f "$SCRATCH/job"
    outcome nice "${by_hand[@]}" DAPL_PORT_RANGE=50050:50100 "${hydra[@]}" -ppn 1 -n 2 "$jobs/reduce" 300000 /nosuch \
        > "$SCRATCH/outcome" &
    await_job
    "$cluster" on node nft "add table inet wall; add chain inet wall in { type filter hook input priority 0; };
        add rule inet wall in tcp dport 50050-50100 reject with tcp reset
        add rule inet wall in tcp sport 50050-50100 reject with tcp reset"
    wait $! && [ "$(< "$SCRATCH/outcome")" = fails ] && said "reset it"
}

outages() {
    check "J10: a link is down for 45 s" rides_out
    local reduce=("${hydra[@]}" -ppn 1 -n 2 "$jobs/reduce")
    check "J10: the peer never returns, with small messages" ends node "" "${reduce[@]}" 1 /nosuch
    check "J10: our own link never returns, with large messages" ends head "" "${reduce[@]}" 300000 /nosuch
    local idle=("${hydra[@]}" -ppn 1 -n 2 "$jobs/mvapich2" "$SCRATCH/card")
    check "J10: a rank that spins on is ended" ends node "the job is ended" "${idle[@]}" poll
    check "J10: one that has handled the break is not" is_left_running "${idle[@]}" compute
    check "J10: a reset ends the job, without the command too" is_reset
}

vendors_line() {
    echo 'fabric0 u1.2 nonthreadsafe default libvendor.so.1 ACME.1.0 " " ""' > "$SCRATCH/vendor.conf"
    local -x DAT_OVERRIDE=$SCRATCH/vendor.conf
    check "J11: a 1.2 line whose library is missing" exits 1 "fault  *fabric0 .*libvendor.so.1 .*does not load" "$dapl" doctor
    LD_LIBRARY_PATH=$jobs check "J11: one whose library opens" exits 0 "ok  *fabric0: opens for a DAT 1.2" "$dapl" doctor
    conf_line fabric0 1.2 libvendor.so.1 refuse > "$DAT_OVERRIDE"
    LD_LIBRARY_PATH=$jobs check "J11: one whose library refuses" exits 1 "fault  *fabric0 .*for DAT 1.2" "$dapl" doctor
}

host() {
    unset DAT_OVERRIDE DAPL_INTERFACE LD_LIBRARY_PATH
    mount -t tmpfs none /run && touch /run/hosts && mount --bind /run/hosts /etc/hosts || exit
    new_cluster
    old_names
    old_paths
    other_fabrics
    other_mpis
    vendors_line
    interfaces
    firewalls
    outages
    end_stragglers
}

guest() {
    local -x DAT_OVERRIDE=/etc/dat.conf
    check "J1: a device that is present serves its own name" \
        exits 0 "transport  *verbs" "${run[@]}" "$dapl" info ofa-v2-rxe0-1u
    check "J1: dapl-auto serves another device's name" \
        exits 0 "transport  *verbs.*rxe0" "$dapl" run -i rxe0 -- "$dapl" info ofa-v2-mlx4_0-1u
    check "J1: a device that is present but unusable is an error" \
        exits 1 "rxe0 has no port 2" "${run[@]}" "$dapl" info ofa-v2-rxe0-2
    DAPL_INTERFACE='ib*,lo,rdma*' check "a list finds the interface that has a device" \
        exits 0 "rxe0 port 1 on rdma0" "$dapl" info dapl-verbs
    I_MPI_HYDRA_IFACE=iwarp0 check "verbs follows the launcher's interface" exits 0 "siw0 port 1" "$dapl" info dapl-verbs
    I_MPI_HYDRA_IFACE=lo check "unless that has no device" exits 0 "rxe0 port 1" "$dapl" info dapl-verbs
}
