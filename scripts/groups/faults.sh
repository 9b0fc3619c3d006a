# shellcheck shell=bash
# Real faults: cut links, removed devices, exhausted descriptors, and malformed or stalled TCP peers.

host() {
    local transport
    ulimit -S -n hard
    for transport in tcp shm; do
        suite "$transport: raw peers and descriptors" "$BUILD/faults" "$transport" '^(raw_peer|rfcs|descriptors)/'
        suite "$transport: between hosts" "$BUILD/faults" "dapl-$transport" '^hosts/'
    done
}

guest() {
    local transport
    for transport in roce iwarp; do
        suite "$transport: descriptors" "$BUILD/faults" "$transport" '^descriptors/'
        suite "$transport: the device" "$BUILD/faults" "spare-$transport" '^device/'
        # Its RDMA device goes with it.
        ip link del spare0
    done
}
