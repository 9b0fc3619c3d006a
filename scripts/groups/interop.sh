# shellcheck shell=bash
# Our library against the reference: its provider, its registry, the kernel's iWARP driver, and Wireshark.

transfers='dapltest-(send|write|read)$'

# definition NAME LIBRARY PARAMETERS: a dat.conf in which the adapter "peer" is this.
definition() {
    conf_line peer 2.0 "$2" "$3" > "$SCRATCH/$1.conf"
    echo "DAT_OVERRIDE=$SCRATCH/$1.conf"
}

# both_directions NAME OURS THEIRS ADDRESS PATTERN
both_directions() {
    SERVER_ENV=$2 CLIENT_ENV=$3 suite "$1, ours serving" scripts/lab/stock-suite peer "$4" "$5"
    SERVER_ENV=$3 CLIENT_ENV=$2 suite "$1, ours calling" scripts/lab/stock-suite peer "$4" "$5"
}

# under_debians_registry PARAMETERS ADDRESS PATTERN
under_debians_registry() {
    env -u LD_LIBRARY_PATH "$(definition ours "$STAGE/lib/libdaplrs.so.2" "$1")" scripts/lab/stock-suite peer "$2" "$3"
}

loads_debians_provider() {
    LD_DEBUG=files dapltest -T L -D ref-cma -w 1 -m 1 limit_ia 2>&1 | grep 'calling init:.*libdaplofa'
}

packets() { tshark -r "$SCRATCH/capture" -o tcp.try_heuristic_first:TRUE "${payload_guessers[@]}" -Y "$1" 2>/dev/null; }

# These take any RDMAP payload for their own.
payload_guessers=(--disable-protocol rpcordma --disable-protocol smb_direct)

decodes_as_iwarp() {
    local capturer opcode
    dumpcap -q -i lo -B 64 -w - > "$SCRATCH/capture" 2> "$SCRATCH/capturer" & capturer=$!
    until [ -s "$SCRATCH/capture" ]; do kill -0 "$capturer" && sleep 0.1 || return; done
    "$BUILD/conformance" tcp 'send/(completes|gathers|solicited)|rdma/a_write_gathers|connect/(carries|a_rejection)'\
'|windows/a_send_can|extensions/(write_with|fetch|compare)' || { kill "$capturer"; return 1; }
    sleep 1
    kill "$capturer" && wait "$capturer"
    packets 'iwarp_mpa.req' | grep -m 1 . && packets 'iwarp_mpa.rep' | grep -m 1 . || return
    packets 'iwarp_rdma' > "$SCRATCH/decoded"
    for opcode in 'Write' 'Read Request' 'Read Response' 'Send' 'Send with Invalidate' 'Send with SE' 'Terminate' \
        'Atomic Request' 'Atomic Response'; do
        grep -m 1 -F " $opcode" "$SCRATCH/decoded" || { echo "no frame is a $opcode"; return 1; }
    done
    ! packets '_ws.malformed || iwarp_mpa.bad_length || (tcp.len > 0 && !iwarp_mpa && !tcp.reassembled_in
        && !tcp.analysis.flags && !tcp.segment_data)' | grep .
}

host() {
    check "Wireshark decodes our tcp as iWARP, with nothing malformed" decodes_as_iwarp
    suite "our tcp under Debian's registry" under_debians_registry "127.0.0.1 0 tcp" 127.0.0.1 .
}

guest() {
    local reference='-u LD_LIBRARY_PATH'
    both_directions "roce with the reference's cma" "$(definition ours libdaplrs.so.2 'rdma0 0')" \
        "$reference $(definition theirs libdaplofa.so.2 'rdma0 0')" "$RDMA_ADDR" "^(dtest|dtestx)\$|$transfers"
    both_directions "tcp with the reference on siw" "$(definition ours libdaplrs.so.2 'iwarp0 0 tcp')" \
        "$reference $(definition theirs libdaplofa.so.2 'iwarp0 0')" "$IWARP_ADDR" "$transfers"
    both_directions "iwarp with the reference on siw" "$(definition ours libdaplrs.so.2 'iwarp0 0')" \
        "$reference $(definition theirs libdaplofa.so.2 'iwarp0 0')" "$IWARP_ADDR" '^(dtest|dapltest-write)$'
    suite "our roce under Debian's registry" under_debians_registry 'rdma0 0' "$RDMA_ADDR" '^(dtestx|dapltest-send)$'
    suite "Debian's provider under our registry" scripts/lab/stock-suite ref-cma "$RDMA_ADDR" '^(dtestx|dapltest-send)$'
    check "that provider really is Debian's" loads_debians_provider
}
