# shellcheck shell=bash
# The conformance suite on every transport, as DAT 2.0 and as DAT 1.2.

both_versions() {
    suite "$1" "$BUILD/conformance" "$1"
    suite "$1 as DAT 1.2" "$BUILD/conformance-1.2" "$1"
    suite "$1 between DAT 1.2 and 2.0" "$BUILD/versions" "$1"
}

quick() {
    suite tcp "$BUILD/conformance" tcp &
    suite shm "$BUILD/conformance" shm
    wait
}

host() {
    local adapter
    for adapter in tcp shm; do
        both_versions "$adapter"
        suite "$adapter over IPv6" "$BUILD/conformance" "$adapter-ipv6" '^(connect|listeners|endpoint|rdma)/'
        check "$adapter: dlclose and dlopen again" "$BUILD/reload" "$adapter"
    done
    suite "shm with cross-process copy forbidden" "$BUILD/forbid-copy" "$BUILD/conformance" shm
    DAPL_SHM_LARGE_RINGS=0 suite "shm with small rings" "$BUILD/conformance" shm '^(freed_memory|lanes|p|rdma|send)'
    suite "shm on the system calls of Linux 3.10" "$BUILD/old-kernel" "$BUILD/conformance" shm
    check "there a full /dev/shm is an error" exits 1 "/dev/shm is full" unshare --mount sh -c \
        "mount -t tmpfs -o size=64k none /dev/shm && $BUILD/old-kernel $BUILD/transfer dapl-shm"
    DAPL_TCP_CRC=1 suite "tcp with CRCs" "$BUILD/conformance" tcp '^(connect|disconnect|placement|rdma|send)/'
    check "the example, with no dat.conf" env -u DAT_OVERRIDE "$BUILD/transfer"
}

guest() {
    local adapter
    # A case keeps one emulated core busy, and the guest has two.
    both_versions roce &
    both_versions iwarp
    wait
    suite scm "$BUILD/conformance" scm &
    # A dead peer is found when the device's retries run out, which by default takes 35 s.
    DAPL_ACK_TIMER=17 suite ucm "$BUILD/conformance" ucm
    wait
    for adapter in scm ucm; do
        suite "$adapter as DAT 1.2" "$BUILD/conformance-1.2" "$adapter" '^(connect|clients)/' &
        suite "$adapter between DAT 1.2 and 2.0" "$BUILD/versions" "$adapter"
        wait
    done
    for adapter in roce iwarp; do
        check "$adapter: dlclose and dlopen again" "$BUILD/reload" "$adapter"
    done
    # Over an idle loopback Soft-iWARP places a write before its post has returned, whatever we do.
    tc qdisc add dev lo root netem delay 2ms
    suite "iwarp with a delay" "$BUILD/conformance" iwarp '^placement/'
    tc qdisc del dev lo root
    ip address add 2001:db8::1/64 dev rdma0 nodad
    suite "roce over IPv6" "$BUILD/conformance" roce-ipv6 '^connect/(passes|carries)|^listeners/common|^send/gathers'
    ip address del 2001:db8::1/64 dev rdma0
    check "the example, with no dat.conf" env -u DAT_OVERRIDE "$BUILD/transfer" dapl-verbs
}
