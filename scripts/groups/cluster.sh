# shellcheck shell=bash
# dapl check on eight hosts joined by a bridge: planted faults, each launcher, Slurm, and the guide's script

dapl=$STAGE/bin/dapl cluster=$PWD/scripts/lab/cluster work=$BUILD/cluster
hosts=(node{1..8})
by_ssh=("$dapl" check --ssh "$cluster" --hosts 'node[1-8]')
on_head=("$cluster" on node1 "$PWD/scripts/lab/intel-mpi" exec)
hydra=("${on_head[@]}" mpiexec.hydra -launcher ssh -launcher-exec "$cluster" -ppn 1 -hosts)
orterun=("${on_head[@]}" mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent "$cluster" --mca plm_rsh_no_tree_spawn 1 --host)
four=node1,node2,node3,node4

prepare() {
    mkdir -p "$work" && scripts/lab/intel-mpi cc -Wall -Wextra -Werror c-tests/mpi/reduce.c -o "$work/reduce"
}

end_processes() { for host in "${hosts[@]}"; do ip netns pids "$host"; done 2> /dev/null | xargs -r kill -9 2> /dev/null; }

new_cluster() {
    end_processes
    ip -all netns delete
    "$cluster" add "${hosts[@]}" && "$cluster" switch 10.9.0 "${hosts[@]}"
}

# names FINDINGS COMMAND...: it exits 1 with those, as KIND:HOST, or 0 with none. No warning counts as none.
names() {
    local status=0
    timeout -k 5 100 "${@:2}" --json --duration 0.02 > "$SCRATCH/output" || status=$?
    sed -n '/^{/,/^}/p' "$SCRATCH/output" > "$SCRATCH/json"
    jq -c '.findings[], .differences[]' "$SCRATCH/json"
    echo "exit status $status"
    [ "$(jq -rn 'input | [.findings[] | "\(.kind):\(.hosts | join("+"))"] | join(" ")' "$SCRATCH/json")" = "$1" ] &&
        if [ -z "$1" ]; then [ "$status" = 0 ]; else [ "$status" != 0 ]; fi
}

# passed COUNT: so many transfers did, in the last check.
passed() { jq -e "[.transfers[] | select(.mb_per_s > 0)] | length == $1" "$SCRATCH/json"; }

raises_no_alarm() { names "" "${@:2}" && passed "$1"; }

# planted COMMAND... -- FINDINGS COMMAND...: `names`, on a new cluster to which the first command has been done.
planted() {
    local words=("$@") split=0
    until [ "${words[split]}" = -- ]; do ((++split)); done
    new_cluster && "${words[@]:0:split}" && names "${words[@]:split+1}"
}

shape() { tc -n "$1" qdisc replace dev "$2" root tbf rate "$3" burst 128k latency 20ms; }

# Every link has 1 Gbit/s each way, and that host's a tenth.
shape_all_but() {
    local host rate
    for host in "${hosts[@]}"; do
        rate=1gbit
        [ "$host" != "$1" ] || rate=100mbit
        shape "$host" eth0 $rate && shape switch "$host" $rate || return
    done
}

# On a busy host a sound way can be slow several times running.
times_a_lone_slow_way_ten_times() {
    new_cluster && shape node1 eth0 100mbit &&
        exits 1 "(timing 1 transfer again.){10}.*from node1 to node2 are slow" "$dapl" check --ssh "$cluster" -H 'node[1-2]' -d 0.02
}

# filter HOST RULE
filter() {
    "$cluster" on "$1" nft "add table inet wall; add chain inet wall in { type filter hook input priority 0; };
        add rule inet wall in iifname eth0 $2"
}
no_calls='tcp flags syn / syn,ack'

# half_way SIGNAL HOST [COMMAND...]: its check gets that once it has been called three times, or as often as $calls
# matches. The command follows.
half_way() {
    filter "$2" "$no_calls counter" || return
    (
        until "$cluster" on "$2" nft list ruleset | grep -q -E "packets (${calls:-[3-9]}|[0-9]{2,}) "; do sleep 0.02; done
        ip netns pids "$2" | while read -r pid; do [ "$(< "/proc/$pid/comm")" != dapl ] || kill "-$1" "$pid"; done
        "${@:3}"
    ) &> /dev/null &
}

# The other hosts' pairs are all tried.
goes_on_without() {
    planted "${@:2}" && jq -e --arg lost "$1" '(.hosts | length - 1) as $left
        | [.transfers[] | select(.mb_per_s > 0 and .from != $lost and .to != $lost)] | length == $left * ($left - 1)' "$SCRATCH/json"
}

# ssh_with NAME LINE: a stand-in for ssh that runs LINE first, with the host in $1 and the remote line in $2.
ssh_with() {
    printf '#!/bin/bash\n%s\nexec %q "$@"\n' "$2" "$cluster" > "$SCRATCH/$1" && chmod +x "$SCRATCH/$1" && echo "$SCRATCH/$1"
}

# shellcheck disable=SC2016 # For the stand-ins.
with_other_sshs() {
    local nodes=(--hosts 'node[1-8]') ssh
    ssh=$(ssh_with down '[ "$1" != node3 ] || { echo "ssh: no route" >&2; exit 255; }; [ "$1" != node5 ] || exec sleep 100')
    check "a host that is down, and one that never answers" planted true -- "lost:node3 lost:node5" "$dapl" check --ssh "$ssh" "${nodes[@]}" -t 4
    check "the first with ssh's own words" grep "ssh: no route" "$SCRATCH/json"
    ssh=$(ssh_with limit 'echo Welcome; [ "$1" != node2 ] || ulimit -n 999')
    check "a limit that differs is no alarm, nor is a login's banner" raises_no_alarm 6 "$dapl" check --ssh "$ssh" -H 'node[1-3]'
    check "but it is shown" jq -e '.differences == [{fact: "limit on open files", values: [.differences[0].values[0],
        {value: "999", hosts: ["node2"]}]}]' "$SCRATCH/json"
    ssh=$(ssh_with doctor '[ "$1" != node2 ] || set -- "$1" "export DAPL_INTERFACE=ib9; $2"')
    check "the doctor's fault on one host" names "doctor:node2" "$dapl" check --ssh "$ssh" -H 'node[1-3]'
    # With a kernel each, as real hosts have, the pairs of a round run at once.
    ssh=$(ssh_with own-kernel '[ -n "$own" ] || own=1 exec unshare --mount "$0" "$@"
        echo "$1" > "$0.$1" && mount --bind "$0.$1" /proc/sys/kernel/random/boot_id')
    check "one link at a tenth of the rate" planted shape_all_but node6 -- slow:node6 "$dapl" check --ssh "$ssh" "${nodes[@]}"
}

# The text of each element, as an XML reader finds it.
svg_says() { xmllint --xpath '//*[local-name() = "text"]' "$SCRATCH/map.svg" | sed 's/<[^>]*>//g; s/&lt;/</g; s/&gt;/>/g; s/&amp;/\&/g'; }

# shellcheck disable=SC2016 # These are to stay text.
names_stay_text() {
    local host='<b>"x'\''&$(y)' adapter='</text><script>'\''$(z)&amp;' ssh
    ssh=$(ssh_with odd '[[ $1 = node* ]] || set -- node2 "$2"')
    conf_line "\"$adapter\\\"\"" 2.0 libdaplrs.so.2 "eth0 0 tcp" > "$SCRATCH/odd.conf"
    adapter+='"'
    DAT_OVERRIDE=$SCRATCH/odd.conf planted ip -n node2 link set eth0 mtu 1400 -- "mtu:$host" \
        "$dapl" check --ssh "$ssh" -H "node1,$host,node3" -a "$adapter" --svg "$SCRATCH/map.svg" &&
        [ "$(jq -r '.adapter, .hosts[1].name' "$SCRATCH/json")" = "$adapter"$'\n'"$host" ] && passed 6 &&
        svg_says | grep -x -F -- "$host" && svg_says | grep -F -- "through $adapter" &&
        [ "$(xmllint --xpath 'count(//*[local-name() = "b" or local-name() = "script"])' "$SCRATCH/map.svg")" = 0 ]
}

through_a_port_range() {
    local host
    for host in "${hosts[@]}"; do filter "$host" "$no_calls tcp dport != 50000-50009 drop" || return; done
    DAPL_PORT_RANGE=50000:50009 I_MPI_PORT_RANGE=50000:50009 raises_no_alarm 12 "${hydra[@]}" $four -n 4 "$dapl" check &&
        names unreachable: "$dapl" check --ssh "$cluster" -H $four -t 2
}

# The firewall lets the launcher's own connections in.
under_mpiexec_behind_a_firewall() {
    DAPL_PORT_RANGE=0:0 I_MPI_PORT_RANGE=50000:50009 goes_on_without node1 filter node1 "$no_calls tcp dport != 50000-50009 drop" -- \
        unreachable:node1 "${hydra[@]}" $four -n 4 "$dapl" check -t 4
}

under_open_mpi() {
    mkdir "$SCRATCH/shared" && cd "$SCRATCH/shared" && raises_no_alarm 12 "${orterun[@]}" $four "$dapl" check && rmdir "$PWD"
}

# runs_the_guides_script NODES REPORT
runs_the_guides_script() {
    local status=0 folder=$SCRATCH/job-$1
    # shellcheck disable=SC2016 # Markdown's.
    mkdir "$folder" && sed -n '/^#!\/bin\/bash/,/^```/{/^```/!p}' docs/administration.md > "$folder/script" || return
    cd "$folder" && printf '#!/bin/sh\nexec %s 300000 /\n' "$work/reduce" > solver && chmod +x solver || return
    BASH_ENV=/usr/share/lmod/lmod/init/bash MODULEPATH=$STAGE/share/modulefiles LMOD_IGNORE_CACHE=1 \
        "${on_head[@]}" timeout 60 sbatch --wait --nodes="$1" -o output script || status=$?
    exits 0 "faults: 0.*PASSED.*report: $2" cat output && [ "$status" = 0 ] && xmllint --noout ./*.svg
}

# For `sh -c`, with a rank and a command: rank 0 is killed before that rank starts.
# shellcheck disable=SC2016 # For the inner shell.
after_the_leaders_death='case $SLURM_PROCID in 0) exec timeout -s KILL 1 "$@" ;; "$0") sleep 2 ;; esac; exec "$@"'

under_slurm() {
    local late srun=("${on_head[@]}" srun)
    local -x SLURM_CONF=$SCRATCH/slurm/slurm.conf
    new_cluster
    check "Slurm starts" scripts/lab/slurm "$SCRATCH/slurm" "${hosts[@]:0:4}"
    check "under srun" raises_no_alarm 12 "${srun[@]}" -N 4 "$dapl" check
    check "under srun, with three tasks on one node and PMI" raises_no_alarm 6 "${srun[@]}" -N 1 -n 3 --mpi=pmi2 "$dapl" check
    check "the guide's script" runs_the_guides_script 4 "8 processes on 4 hosts.*shm: 4 connections.*tcp: 24 connections"
    check "the same on one node" runs_the_guides_script 1 "2 processes on 1 host"
    for late in 1 3; do
        check "under srun, rank $late comes once the first is dead" \
            names lost:slurm1 "${srun[@]}" -N 4 sh -c "$after_the_leaders_death" "$late" "$dapl" check -t 4
    done
    calls='[5-9]' half_way KILL node1
    check "under srun, the last host leads once the first is killed" names lost:slurm1 "${srun[@]}" -N 4 "$dapl" check -t 4
}

host() {
    local run
    unset LD_LIBRARY_PATH DAPL_INTERFACE
    export DAT_OVERRIDE=/dev/null
    mount -t tmpfs none /run || return
    trap 'end_processes; exit 1' INT TERM
    for run in {1..8}; do echo "10.9.0.$run node$run"; done | cat - <(echo 127.0.0.1 localhost) > /run/hosts
    mount --bind /run/hosts /etc/hosts && new_cluster || return

    for run in {1..10}; do check "no alarm with no fault, run $run" raises_no_alarm 56 "${by_ssh[@]}"; done
    check "a wrong MTU on a host" planted ip -n node4 link set eth0 mtu 1280 -- mtu:node4 "${by_ssh[@]}"
    check "a wrong MTU on a switch port" planted ip -n switch link set node2 mtu 1000 -- mtu:node2 "${by_ssh[@]}" -t 4
    check "a host behind a firewall" goes_on_without node5 filter node5 "$no_calls drop" -- unreachable:node5 "${by_ssh[@]}" -t 4
    check "a firewall between two hosts" \
        planted filter node7 "ip saddr 10.9.0.3 $no_calls reject" -- unreachable:node3+node7 "${by_ssh[@]}" -t 4
    check "a host whose data is changed" \
        planted filter node8 "meta length gt 3000 @th,8000,8 set 1" -- corrupt:node8 "${by_ssh[@]}" -t 4
    check "a host killed half way" goes_on_without node1 half_way KILL node1 -- lost:node1 "${by_ssh[@]}"
    check "a host that hangs half way" goes_on_without node3 half_way STOP node3 -- lost:node3 "${by_ssh[@]}" -t 4
    check "a host that loses power half way" \
        goes_on_without node6 half_way STOP node6 ip -n node6 link set eth0 down -- lost:node6 "${by_ssh[@]}" -t 4
    check "a lone slow way is named, after ten more tries" times_a_lone_slow_way_ten_times
    with_other_sshs
    check "names with quotes and angle brackets stay text" names_stay_text
    check "the text shows progress, and a remedy" exits 1 "round 3 of 3.*fault +node2: its MTU is 1400.*fix: set it to 1500" \
        "$dapl" check --ssh "$cluster" -H 'node[1-3]' -d 0.02
    check "a picture that cannot be written is refused first" exits 1 "^dapl: cannot write /nowhere/a" "${by_ssh[@]}" --svg /nowhere/a
    check "a check needs hosts" exits 1 "srun or mpiexec, or name them with --hosts" "$dapl" check

    new_cluster
    check "under Intel MPI's mpiexec" raises_no_alarm 56 "${hydra[@]}" "$(IFS=, && echo "${hosts[*]}")" -n 8 "$dapl" check
    check "under Open MPI's, which leaves no file" under_open_mpi
    check "behind firewalls that leave a range open" through_a_port_range
    check "under mpiexec, the first host behind a firewall" under_mpiexec_behind_a_firewall
    calls='[2-9]' check "under mpiexec, a rank killed half way" goes_on_without node2 half_way KILL node2 -- lost:node2 \
        "${hydra[@]}" $four -disable-auto-cleanup -n 4 "$dapl" check
    under_slurm
    end_processes
}

guest() {
    # Both ranks are on this host.
    # shellcheck disable=SC2016 # For the inner shell.
    printf '#!/bin/sh\nexec sh -c "$2"\n' > "$SCRATCH/ssh" && chmod +x "$SCRATCH/ssh"
    check "over RoCE" exits 0 "MTU +4096.*rate +[0-9.]+ Gb.*transport +roce.*RDMA writes.*faults: 0" \
        "$dapl" check --ssh "$SCRATCH/ssh" -H one,two -a roce -t 120 -d 0
}
