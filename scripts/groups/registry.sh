# shellcheck shell=bash
# dat.conf, listing, other people's providers, OFA's stock names, and the messages of each.

registry_build=$BUILD/registry
registry_built_in='dapl-auto 2.0|dapl-verbs 2.0|dapl-shm 2.0|dapl-tcp 2.0'
registry_unknown='DAT_PROVIDER_NOT_FOUND DAT_NAME_NOT_REGISTERED'

prepare() {
    local compile=(gcc -O1 -g -Wall -Wextra -Werror -I"$STAGE/include")
    mkdir -p "$registry_build"
    "${compile[@]}" c-tests/registry/client.c -ldl -o "$registry_build/client" &&
        "${compile[@]}" -DDAT1 c-tests/registry/client.c -ldl -o "$registry_build/client-1.2" &&
        "${compile[@]}" -shared -fPIC c-tests/registry/provider.c -o "$registry_build/libmock.so" &&
        cp "$registry_build/libmock.so" "$registry_build/libdaplofa.so.2"
}

# registry_prints OUTPUT MESSAGES STEP...: runs the client on $conf. Its lines are joined with "|".
# OUTPUT must be what it prints, and MESSAGES a pattern for all that the library prints.
registry_prints() {
    local output messages
    output=$(DAT_OVERRIDE=${conf-$SCRATCH/dat.conf} timeout 60 "$registry_build/${client:-client}" "${@:3}" \
        2> "$SCRATCH/stderr" | paste -sd'|'; exit "${PIPESTATUS[0]}") || output="it failed after: $output"
    messages=$(sed -E "s/^dapl $(hostname):[0-9]+: /> /" "$SCRATCH/stderr" | paste -sd'|')
    printf 'output:   %s\nmessages: %s\n' "$output" "$messages"
    # shellcheck disable=SC2053
    [[ $output = "$1" && $messages = $2 ]]
}

registry_message_count() { [ "$(wc -l < "$SCRATCH/stderr")" = "$1" ]; }

registry_files() {
    local conf=/dev/null
    check "with no file the built-in adapters are listed" registry_prints "$registry_built_in" '' list
    client=client-1.2 check "a 1.2 program sees them as 1.2" registry_prints "${registry_built_in//2.0/1.2}" '' list
    check "bad arguments get their errors" registry_prints '' '*' misuse
    client=client-1.2 check "bad arguments get their errors in 1.2's numbers" registry_prints '' '*' misuse
    check "S5: a wrong name lists what is present" registry_prints "$registry_unknown" \
        '> dat_ia_open(dapl-tpc): no adapter has this name; use one of dapl-auto, dapl-shm, dapl-tcp' open dapl-tpc
    I_MPI_DAPL_PROVIDER=dapl-tpc check "a wrong name for Intel MPI is explained when it lists" \
        registry_prints "$registry_built_in" "> Intel MPI's I_MPI_DAPL_PROVIDER (dapl-tpc): no adapter has this name; *" list
    I_MPI_DEVICE=rdma:ofa-v2-lo check "a stock name for Intel MPI is listed" \
        registry_prints "$registry_built_in|ofa-v2-lo 2.0" '' list
    conf=$SCRATCH/none
    check "a missing DAT_OVERRIDE is reported" registry_prints "$registry_built_in" "> dat.conf: cannot read $conf: No such*" list
    conf=/dev/zero
    check "an endless file is refused" registry_prints "$registry_built_in" '> dat.conf: /dev/zero is larger than 1 MiB*' list
    conf=$SCRATCH/bad.conf
    { conf_line first 2.0 libdaplrs.so.2 'lo 0 udp'; conf_line second 2.0 libdaplrs.so.2 'lo 0 tcp'; } > "$conf"
    check "a bad line is reported once and spares the rest" registry_prints "second 2.0|$registry_built_in|second 2.0|$registry_built_in" \
        "> dat.conf: $conf line 1, field 7 (IA parameters): *unknown transport; write \"DEVICE PORT ?verbs|cma|scm|ucm|shm|tcp?\"" list list
    echo 'loose u2.0 threadsafe default libdaplrs.so.2 dapl.2.0 lo tcp' > "$conf"
    check "a transport outside the quotes is reported" registry_prints "$registry_built_in" '*line 1, field 8*in quotes*' list
    seq 500 > "$conf"
    check "a file of bad lines prints ten and a count" registry_prints "$registry_built_in" '*line 10,*|> dat.conf: 490 more*' list
}

registry_search_order() {
    local prefix=$SCRATCH/prefix conf=''
    mkdir -p "$prefix/lib" && cp "$STAGE/lib/libdat2.so.2" "$prefix/lib" && cp -r "$STAGE/etc" "$prefix"
    LD_LIBRARY_PATH=$prefix/lib DAT_OVERRIDE='' "$registry_build/client" list | grep -x 'ofa-v2-ib0 2.0' || return
    conf_line mine 2.0 libdaplrs.so.2 'lo 0 tcp' >> "$prefix/etc/dat.conf"
    LD_LIBRARY_PATH=$prefix/lib registry_prints "mine 2.0|$registry_built_in" '' list
}

registry_write_conf() {
    local mock=$registry_build/libmock.so
    conf_line mock 2.0 "$mock" 'a b'
    conf_line refusing 2.0 "$mock" refuse
    conf_line hiding 2.0 "$mock" hide
    conf_line gone 2.0 libgone.so.2 'x 0'
    conf_line gone-too 2.0 libgone.so.2 'y 0'
    conf_line twice 2.0 libgone.so.2 'x 0'
    conf_line twice 2.0 "$mock" second
    conf_line plain 2.0 libm.so.6 'x 0'
    conf_line off 2.0 "$mock" x | sed 's/ default/ nondefault/'
    conf_line ours 2.0 /nowhere/libdaplrs.so.2 'lo 0 tcp'
    conf_line ours-1.2 1.2 libdaplrs.so.2 'lo 0 tcp'
    conf_line installed 2.0 "$registry_build/libdaplofa.so.2" 'lo 0 tcp'
    conf_line uninstalled 2.0 /nowhere/libdaploucm.so.2 'lo 0 tcp'
    conf_line old 1.2 libdaplcma.so.1 'lo 0 tcp'
    conf_line deviceless 2.0 "$registry_build/libdaplofa.so.2" refuse
}

registry_other_providers() {
    check "a provider starts with its first open and stops with its last close" registry_prints \
        '[init a b] mock|mock|DAT_INVALID_STATE|closed|child 0|[fini 0] closed|[init a b] mock' '' \
        open mock open mock graceful close fork close open mock
    check "a second close is refused, after the provider has gone" registry_prints \
        '[init a b] mock|[fini 0] closed|DAT_INVALID_HANDLE DAT_INVALID_HANDLE_IA|[init a b] mock|[fini 0] closed' '' \
        open mock close again open mock close
    check "open-query passes a provider the name" registry_prints '[init a b] [query mock] [fini 0] mock' '' query mock
    check "a failed open stops the provider" registry_prints '[init refuse] [fini 0] DAT_ABORT' '' open refusing
    check "a provider that does not register is reported" registry_prints "[init hide] [fini 0x800a0064] $registry_unknown" \
        '*line 3) did not register*' open hiding
    check "S6: a missing library gets file, line and reason" registry_prints "$registry_unknown|$registry_unknown" \
        "> dat_ia_open(gone): *$SCRATCH/dat.conf line 4)*cannot open shared object file*" open gone open gone-too
    check "S4: it is printed once" registry_message_count 1
    check "the first library that loads wins" registry_prints '[init second] mock' '' open twice
    check "a library that is no provider is reported" registry_prints "$registry_unknown" '*is not a DAT provider*' open plain
    check "a nondefault line is explained" registry_prints "$registry_unknown" '*line 9 is a nondefault*' open off
    check "another's nonthreadsafe line refuses threads" registry_prints 'DAT_PROVIDER_NOT_FOUND DAT_THREAD_SAFETY_NOT_FOUND' \
        '*line 1 is nonthreadsafe*' safe open mock
    client=client-1.2 check "S9: another's 2.0 line names the mismatch" registry_prints 'DAT_PROVIDER_NOT_FOUND DAT_MAJOR_NOT_FOUND' \
        '*asks for DAT 1.2, and *line 1 is for DAT 2.0*' open mock
    check "providers_related knows ours, others and nobody" registry_prints "unrelated|unknown|$registry_unknown" '' \
        related ours mock related mock gone related ours nobody
}

registry_our_lines() {
    check "our lines open in either API, with threads or without" registry_prints 'open|closed|open|closed|queried' '' \
        open ours close safe open ours-1.2 close query ours
    client=client-1.2 check "S9: a 1.2 program opens 1.2 lines, 2.0 lines and built-in adapters" registry_prints \
        'open|open|open|open' '' open old open ours open uninstalled open dapl-tcp
    client=client-1.2 check "a 1.2 program is listed only what is meant for it" registry_prints \
        "ours 1.2|ours-1.2 1.2|old 1.2|${registry_built_in//2.0/1.2}" '' list
    check "S7: an OFA library's bare failure is explained" registry_prints '[init refuse] [fini 0] DAT_ABORT' \
        '*no RDMA device; use the adapter dapl-auto*' open deviceless
    check "probing a missing library is quiet" registry_prints "$registry_unknown" '' query gone
    check "we serve an OFA line whose library is missing" registry_prints open '' open uninstalled
    check "an installed OFA library keeps its line" registry_prints '[init lo 0 tcp] mock' '' open installed
    DAPL_SERVE_LEGACY=1 check "DAPL_SERVE_LEGACY=1 takes it over" registry_prints open '' open installed
}

registry_stock_file_is_quiet() {
    conf=/etc/dat.conf registry_prints '3 of 66' '> dat_ia_open(ofa-v2-mlx4_0-1) on mlx4_0: *no RDMA device*' probe &&
        registry_message_count 2
}

registry_messages() {
    local conf=/dev/null
    DAT_DBG_TYPE=0 check "DAT_DBG_TYPE=0 silences the registry" registry_prints "$registry_unknown" '' open x
    DAT_DBG_DEST=0 check "so does DAT_DBG_DEST=0" registry_prints "$registry_unknown" '' open x
    DAT_DBG_TYPE=0xff check "DAT_DBG_TYPE traces it" registry_prints "$registry_unknown" '> ?registry? dat_ia_open*' open x
    DAPL_DBG_TYPE=lots check "a bad value is reported" registry_prints "$registry_built_in" '> DAPL_DBG_TYPE: "lots" is not*' list
    check "a name cannot break the line" registry_prints "$registry_unknown" '> dat_ia_open(a b): no adapter*' open $'a\nb'
}

host() {
    registry_files
    check "our prefix comes first, unless its file is only comments" registry_search_order
    registry_write_conf > "$SCRATCH/dat.conf"
    registry_other_providers
    registry_our_lines
    registry_messages
    check "S4: opening all of the stock file prints two lines" registry_stock_file_is_quiet
    conf=/etc/dat.conf check "S4: probing it prints none" registry_prints 'DAT_PROVIDER_NOT_FOUND' '' query ofa-v2-ib0
}

guest() {
    local conf=$SCRATCH/dat.conf
    { conf_line cma 2.0 libdaplofa.so.2 'rdma0 0'; conf_line scm 2.0 libdaploscm.so.2 'rxe0 1'; } > "$conf"
    # They warn of every open-query, unless told to print errors alone.
    DAPL_DBG_TYPE=1 check "Debian's providers load under RTLD_LOCAL, and again after a close" registry_prints \
        'open|open|closed|closed|child 0|queried|queried|open|closed' '' open cma open scm close close fork query cma query scm open cma close
    conf_line ucm 2.0 /nowhere/libdaploucm.so.2 'rxe0 1' > "$conf"
    check "we serve a ucm line by its device and port" registry_prints 'open|child 0|closed' '' open ucm fork close
    conf=/dev/null
    check "stock names open with no file" registry_prints 'open|open' '' open ofa-v2-rdma0 open ofa-v2-rxe0-1u
    client=client-1.2 check "1.2's stock names open with no file" registry_prints open '' open OpenIB-rxe0-1
    conf=/etc/dat.conf
    check "S5: a stock line for another device names those present" registry_prints DAT_PROVIDER_NOT_FOUND \
        '*on mlx5_0: *rxe0, siw0; use the adapter dapl-auto*' open ofa-v2-mlx5_0-1u
}
