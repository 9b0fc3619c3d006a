# shellcheck shell=bash
# A bad set-up names its cause, in the failing call and in dapl doctor

open=$BUILD/setup/open-adapter dapl=$STAGE/bin/dapl

prepare() {
    local cc=(cc -O1 -Wall -Wextra -Werror -I"$STAGE/include" c-tests/setup/open_adapter.c -L"$STAGE/lib")
    mkdir -p "$BUILD/setup"
    "${cc[@]}" -o "$open" -ldat2 && "${cc[@]}" -o "$open-1.2" -DDAT1 -ldat &&
        scripts/lab/intel-mpi cc -Wall -Wextra -Werror c-tests/setup/mpi_hello.c -o "$BUILD/setup/mpi-hello"
}

write_conf() {
    export DAT_OVERRIDE=$SCRATCH/dat.conf
    {
        conf_line missing-library 2.0 libnosuch.so.2 "rdma0 0"
        conf_line wrong-device 2.0 libdaplrs.so.2 "mlx9_0 1"
        conf_line wrong-port 2.0 libdaplrs.so.2 "rxe0 2"
        conf_line not-rdma 2.0 libdaplrs.so.2 "lo 0"
        conf_line by-interface 2.0 libdaplrs.so.2 "rdma0 0"
        conf_line by-device 2.0 libdaplrs.so.2 "rxe0 1"
        conf_line by-address 2.0 libdaplrs.so.2 "${RDMA_ADDR:-127.0.0.1} 0"
        conf_line by-host-name 2.0 libdaplrs.so.2 "rdma-vm 0"
        conf_line iwarp 2.0 libdaplrs.so.2 "siw0 0"
        conf_line other-provider 2.0 libc.so.6 "lo 0"
        conf_line bare 2.0 libdaplrs.so.2 "bare0 0"
    } > "$DAT_OVERRIDE"
}

# fails_with PATTERN COMMAND...: it exits 1 with one line, "dapl HOST:PID: CALL: cause; remedy".
fails_with() {
    local said status=0
    said=$("${@:2}" 2>&1 > "$SCRATCH/stdout") || status=$?
    echo "exit status $status: $said"
    [ "$status" = 1 ] && [ ! -s "$SCRATCH/stdout" ] && [[ $said != *$'\n'* && $said =~ $1 ]] &&
        [[ $said =~ ^dapl\ [^\ ]+:[0-9]+:\ dat_.*:\ .+\;\ .+ ]]
}

# doctor_finds PATTERN COMMAND...: it exits 1, and a fault with a fix matches.
doctor_finds() {
    local status=0
    "${@:2}" --json > "$SCRATCH/report" || status=$?
    cat "$SCRATCH/report"
    [ "$status" = 1 ] && jq -e --arg cause "$1" \
        'any(.findings[]; .status == "fault" and .fix != "" and (.text + "; " + .fix | test($cause)))' "$SCRATCH/report"
}

# explained WHAT ADAPTER PATTERN [PREFIX...]: both say so, when run through PREFIX.
explained() {
    check "$1: dat_ia_open says so" fails_with "$3" "${@:4}" "$open" "$2"
    check "$1: the doctor says so" doctor_finds "$3" "${@:4}" "$dapl" doctor "$2"
}

silent() { exits 0 '^$' "$@"; }

# with_mounts SOURCE=TARGET... -- COMMAND...: the command alone sees each TARGET replaced.
write_mount_helper() {
    cat > "$SCRATCH/with-mounts" <<'SCRIPT'
#!/bin/sh
while [ "$1" != -- ]; do mount --bind "${1%%=*}" "${1#*=}" || exit 125; shift; done
shift
exec "$@"
SCRIPT
    chmod +x "$SCRATCH/with-mounts"
    with_mounts=(unshare --mount "$SCRATCH/with-mounts")
}

# Root may lock any amount and open any file, so these take its capabilities away.
unprivileged=(setpriv --bounding-set=-all --inh-caps=-all)
low_limit=(prlimit --memlock=65536 "${unprivileged[@]}")

# Every entry of Debian's stock file is dead here: the namespace has no ib0 or eth2.
stock_entries_fail_together() {
    local names said status=0
    mapfile -t names < <(awk '/^ofa/ { print $1 }' /etc/dat.conf)
    said=$(DAT_OVERRIDE=/etc/dat.conf strace -f -o "$SCRATCH/calls" -e trace=connect,nanosleep,clock_nanosleep \
        "$open" "${names[@]}" 2>&1) || status=$?
    echo "exit status $status for ${#names[@]} names: $said"
    [ "${#names[@]}" -ge 60 ] && [ "$status" = 1 ] && [ "$(wc -l <<< "$said")" = 1 ] &&
        ! grep -E 'connect|sleep' "$SCRATCH/calls"
}

# The best of three, as the machine may be busy.
mpi_starts_on_stock_file() {
    local hidden=() library attempt start said
    for library in /usr/lib/*/libdaplo*.so.2; do hidden+=("/dev/null=$library"); done
    for attempt in 1 2 3; do
        start=${EPOCHREALTIME/[.,]/}
        said=$("${with_mounts[@]}" "${hidden[@]}" -- env -u DAT_OVERRIDE timeout 60 \
            scripts/lab/intel-mpi run dapl -n 2 "$BUILD/setup/mpi-hello" 2>&1) || { echo "$said" && return 1; }
        echo "attempt $attempt took $((${EPOCHREALTIME/[.,]/} - start)) us: $said"
        [[ $said == *PASSED* ]] && [ "$(grep -c '^dapl ' <<< "$said")" -le 6 ] || return 1
        ((${EPOCHREALTIME/[.,]/} - start > 2000000)) || return 0
    done
    return 1
}

host() {
    write_conf
    write_mount_helper
    mkdir "$SCRATCH/empty"
    local no_device=(env)
    [ ! -d /sys/class/infiniband ] || no_device=("${with_mounts[@]}" "$SCRATCH/empty=/sys/class/infiniband" --)

    check "dead stock entries print one line, wait for nothing and leak nothing" \
        stock_entries_fail_together
    check "Intel MPI starts promptly and quietly on the stock file with no old provider" \
        mpi_starts_on_stock_file
    explained "a verbs entry with no RDMA device" not-rdma "no RDMA device.*dapl-shm" "${no_device[@]}"
    explained "an unknown DAPL_INTERFACE" dapl-tcp "DAPL_INTERFACE=eth9.*present.*lo" env DAPL_INTERFACE=eth9
    check "a 1.2 program opens a 2.0 line of ours" silent env DAT_OVERRIDE=scripts/lab/dat.conf "$open-1.2" tcp
    check "a 1.2 program is told that another provider's line is for 2.0" \
        fails_with "DAT 1.2.*line 10.*DAT 2.0" "$open-1.2" other-provider
    check "shm and tcp register 1 GiB under a 64 KiB limit" \
        silent "${low_limit[@]}" "$open" --register $((1 << 30)) dapl-shm dapl-tcp

    ip link add spare0 type veth peer name spare1
    explained "a software adapter's interface is down" dapl-shm "spare0 is down" env DAPL_INTERFACE=spare0
    ip link del spare0

    echo "broken u2.0 sometimes default libdaplrs.so.2 dapl.2.0 \"lo 0\"" > "$SCRATCH/bad.conf"
    check "the doctor gives the file, line and field of a bad line" \
        doctor_finds "bad.conf line 1, field 3" env DAT_OVERRIDE="$SCRATCH/bad.conf" "$dapl" doctor dapl-tcp
}

advertises_atomics() {
    "$dapl" info --json by-device iwarp | tee /dev/stderr |
        jq -e '[.adapters[].attributes.DAT_IB_FETCH_AND_ADD == "TRUE"] == [true, false]'
}

subnet_manager_returns() {
    (sleep 1.5 && echo "4: ACTIVE" 1<> "$SCRATCH/state") &
    silent "$@" "$open" by-device
    local status=$?
    wait $!
    return "$status"
}

# The guest has no InfiniBand, so files mounted over its RoCE port's stand in for what one reports.
infiniband_faults() {
    local port=/sys/class/infiniband/rxe0/ports/1
    local as_infiniband=("${with_mounts[@]}" "$SCRATCH/layer=$port/link_layer")
    echo InfiniBand > "$SCRATCH/layer"
    echo "2: INIT  " > "$SCRATCH/state"
    explained "no subnet manager" by-device "no subnet manager" \
        "${as_infiniband[@]}" "$SCRATCH/state=$port/state" --
    check "an open waits for a subnet manager that restarts" \
        subnet_manager_returns "${as_infiniband[@]}" "$SCRATCH/state=$port/state" --
    check "a port with no GID: dat_ia_open says so" fails_with "has no GID" \
        "${as_infiniband[@]}" "$SCRATCH/empty=$port/gids" -- "$open" by-device
    mkfifo "$SCRATCH/never"
    explained "a port query that hangs" by-device "rxe0 gave no answer" \
        "${with_mounts[@]}" "$SCRATCH/never=$port/state" -- timeout 60
}

module_faults() {
    local modules
    modules=/lib/modules/$(uname -r)
    mkdir -p "$modules"/{kernel/drivers/infiniband/core,updates/dkms}
    touch "$modules"/kernel/drivers/infiniband/core/{ib_core,rdma_cm}.ko "$modules/updates/dkms/ib_core.ko"
    echo OE > "$SCRATCH/taint"
    check "the doctor finds a mix of loaded modules" doctor_finds "modules are mixed" \
        "${with_mounts[@]}" "$SCRATCH/taint=/sys/module/ib_core/taint" -- "$dapl" doctor wrong-device
    check "the doctor finds two sets of installed modules" grep "more than one set.*updates" "$SCRATCH/report"
    rm -r "$modules"/{kernel/drivers/infiniband,updates}
}

# With no `parent`, Soft-RoCE passes for a real adapter.
as_hardware=/dev/null=/sys/class/infiniband/rxe0/parent

# takes ADAPTER TRANSPORT WARNING PREFIX...: the library, info and the doctor agree, and give one warning or none.
takes() {
    local said
    said=$(DAPL_DBG_TYPE=0x103 "${@:4}" "$open" "$1" "$1" 2>&1) && echo "$said" &&
        [[ $said == *"$1 runs on $2"* ]] || return 1
    said=$("${@:4}" "$open" "$1" "$1" 2>&1) && echo "$said" && [[ $said != *$'\n'* && $said =~ ${3:-^$} ]] &&
        "${@:4}" "$dapl" info --json "$1" | tee /dev/stderr | jq -e --arg transport "$2" --arg warning "${3:-^$}" \
            '.adapters[0] | .transport == $transport and (.warning // "" | test($warning))' &&
        said=$("${@:4}" "$dapl" doctor "$1") && echo "$said" && [[ $said == *"intact over $2"* && $said =~ ${3:-.} ]]
}

unfit_devices() {
    local class=/sys/class/infiniband
    local hardware=("${with_mounts[@]}" "$as_hardware" --)
    sed 's/ fsrm//' /proc/cpuinfo > "$SCRATCH/cpuinfo"
    echo "7: unspecified" > "$SCRATCH/efa"
    echo "1: DOWN" > "$SCRATCH/down"
    check "dapl-auto passes over software devices" takes dapl-auto shm "rxe0 is a software device" env
    check "dapl-auto passes over a device with no reliable connections" takes dapl-auto shm \
        "rxe0 has no reliable connections" "${with_mounts[@]}" "$SCRATCH/efa=$class/rxe0/node_type" --
    check "dapl-auto takes a software device that is named" takes dapl-auto verbs "" env DAPL_INTERFACE=rxe0
    check "dapl-auto takes a real adapter beside a software device" takes dapl-auto verbs "" "${hardware[@]}"
    check "dapl-auto takes shm on the interface of the software one" \
        takes dapl-auto shm "siw0 is a software device" "${hardware[@]}" env DAPL_INTERFACE=iwarp0
    check "a software device does not hide a real adapter that is down" fails_with "port 1 of rxe0 is down" \
        "${with_mounts[@]}" "$as_hardware" "$SCRATCH/down=$class/rxe0/ports/1/state" -- "$open" dapl-auto
    check "a named software device warns on a CPU without FSRM" \
        takes by-device verbs "rxe0 .*no FSRM" "${with_mounts[@]}" "$SCRATCH/cpuinfo=/proc/cpuinfo" --
}

guest() {
    write_conf
    write_mount_helper
    mkdir "$SCRATCH/empty"
    check "a device opens by interface, name, address and host name, and dapl-verbs finds it" \
        silent "$open" by-interface by-device by-address by-host-name iwarp dapl-verbs
    unfit_devices
    check "atomics are advertised only by the device that has them" advertises_atomics

    explained "a wrong device" wrong-device "mlx9_0.*present.*rxe0, siw0"
    explained "a missing library" missing-library "libnosuch.so.2.*dat.conf line 1.*No such file"
    explained "a mistyped name" by-devise "no adapter has this name.*by-device"
    check "a wrong port: dat_ia_open says so" fails_with "rxe0 has no port 2" "$open" wrong-port
    check "an interface with no RDMA device: dat_ia_open says so" \
        fails_with "no RDMA device serves interface lo.*rdma0" "$open" not-rdma
    check "a missing user-space driver: dat_ia_open says so" fails_with "no user-space driver for rxe0" \
        "${with_mounts[@]}" "$SCRATCH/empty=/etc/libibverbs.d" -- "$open" by-device
    check "missing device files are an error for dapl-auto, not a slow path" fails_with "uverbs.*is missing" \
        "${with_mounts[@]}" "$as_hardware" "$SCRATCH/empty=/dev/infiniband" -- "$open" dapl-auto

    chmod 000 /dev/infiniband/uverbs*
    explained "unreadable device files" by-device "no permission.*/dev/infiniband/uverbs" "${unprivileged[@]}"
    chmod 666 /dev/infiniband/uverbs*
    chmod 000 /dev/infiniband/rdma_cm
    check "an unreadable rdma_cm: dat_ia_open says so" \
        fails_with "no permission.*rdma_cm" "${unprivileged[@]}" "$open" by-device
    chmod 666 /dev/infiniband/rdma_cm

    check "a low ulimit -l: dat_lmr_create gives the size, the limit and the fix" \
        fails_with "(1048576|1 MiB|1024 KiB).*(65536|64 KiB).*ulimit -l" \
        "${low_limit[@]}" "$open" --register 1048576 by-device
    check "a low ulimit -l: the doctor says so" \
        doctor_finds "limited to 64 KiB.*ulimit -l unlimited" "${low_limit[@]}" "$dapl" doctor by-device

    # On a device of its own, as the other groups need the guest's two as they were.
    ip link add bare0 up type dummy && rdma link add siw9 type siw netdev bare0
    explained "an interface with no address" bare "bare0 has no IP address"
    ip link set bare0 down
    explained "a downed port" bare "port 1 of siw9 is down"
    rdma link del siw9 && ip link del bare0

    infiniband_faults
    module_faults
    check "the next open works" silent "$open" by-interface
}
