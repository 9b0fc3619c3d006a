# shellcheck shell=bash
# Intel MPI starts for an ordinary user under dapl run or dapl env, with no other help

dapl=$STAGE/bin/dapl limits=$BUILD/startup/mpi-limits
hydra=(mpiexec.hydra -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1)

prepare() {
    mkdir -p "$BUILD/startup"
    scripts/lab/intel-mpi cc -Wall -Wextra -Werror c-tests/setup/mpi_limits.c -o "$limits" &&
        cc -fsanitize=address -Wall -Wextra -Werror -I"$STAGE/include" c-tests/setup/open_adapter.c \
            -L"$STAGE/lib" -ldat2 -o "$BUILD/startup/sanitized"
}

# as_user COMMAND...: with no capability, a hard limit of 64 KiB, Intel MPI on the paths and nothing of ours.
as_user() {
    env -u LD_LIBRARY_PATH -u DAT_OVERRIDE scripts/lab/intel-mpi exec timeout -k 5 120 \
        prlimit --memlock=32768:65536 setpriv --bounding-set=-all --inh-caps=-all "$@"
}

# job_script DAPL: the limit is printed before the job's own output.
job_script() {
    # shellcheck disable=SC2016 # For the inner shell.
    as_user sh -ec 'eval "$("$1" env)"; shift; ulimit -l; "$@"' - "$1" "${hydra[@]}" -n 2 "$BUILD/mpi-c"
}

# The stand-in for ssh gives each proxy a fresh environment and a low soft limit, as a login on another host would.
reaches_other_hosts() {
    cat > "$SCRATCH/ssh" <<'SCRIPT'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
shift
exec env -i prlimit --memlock=4096: sh -c "$*"
SCRIPT
    chmod +x "$SCRATCH/ssh"
    exits 0 "(limits 65536 65536.*libdaplrs-mpi.so.*){2}" as_user "$dapl" run -- mpiexec.hydra -localhost 127.0.0.1 \
        -launcher ssh -launcher-exec "$SCRATCH/ssh" -hosts 127.0.0.2,127.0.0.3 -ppn 1 -n 2 "$limits"
}

text_stays_text() {
    local odd=$'/it\'s $(false) `a` "b"\\\n\xff'
    # shellcheck disable=SC2016 # For the inner shell.
    LD_LIBRARY_PATH=$odd sh -ec 'eval "$("$1" env --adapter "$2")"
        [ "$I_MPI_DAPL_PROVIDER" = "$2" ] && [ "${LD_LIBRARY_PATH#*:}" = "$2" ]' - "$dapl" "$odd"
}

# tunes WANTED-NAMES ARGUMENT...: of the threshold, the buffers and the spin count, `dapl run` sets just these.
tunes() {
    "$dapl" run --dry-run "${@:2}" | sed -n 's/^export I_MPI_.*_\(THRESHOLD\|SIZE\|NUM\|COUNT\)=.*/\1/p' |
        xargs | tee /dev/stderr | grep -q -x "$1"
}

host() {
    local adapter moved="$SCRATCH/my install"
    for adapter in dapl-shm dapl-tcp; do
        check "$adapter under a 64 KiB limit" \
            exits 0 "^PASSED$" as_user "$dapl" run --adapter "$adapter" -- "${hydra[@]}" -n 2 "$BUILD/mpi-c"
    done
    check "no adapter named" exits 0 "^PASSED$" as_user "$dapl" run -- "${hydra[@]}" -n 2 "$BUILD/mpi-c"
    check "an unknown adapter is the fault that is reported" exits 254 "no adapter has this name" \
        as_user "$dapl" run -- "${hydra[@]}" -genv I_MPI_DAPL_PROVIDER nosuch -n 2 "$limits"
    check "the program sees its true limit, and keeps its preload" \
        exits 0 "^limits 65536 65536, preloads libm.so.6:/.*/libdaplrs-mpi.so" \
        as_user env LD_PRELOAD=libm.so.6 "$dapl" run -- "${hydra[@]}" -n 2 "$limits"
    check "the launcher's own LD_PRELOAD keeps ours" exits 0 "preloads libm.so.6:/.*/libdaplrs-mpi.so" \
        as_user "$dapl" run -- "${hydra[@]}" -genv LD_PRELOAD libm.so.6 -n 2 "$limits"
    check "one program's -env is not another's" exits 0 "^lo dapl$" env DAPL_INTERFACE=lo "$dapl" run -- \
        sh -c 'printenv DAPL_INTERFACE I_MPI_FABRICS | xargs' mpiexec -env DAPL_INTERFACE eth9 -env I_MPI_FABRICS tcp a : b
    check "the preload reaches ranks on other hosts" reaches_other_hosts
    check "the flag turns the preload off, and the limit is then explained" exits 1 "is 64 KiB.*preload is off" \
        as_user "$dapl" run --no-mpi-preload -- sh -c "printenv LD_PRELOAD" mpiexec
    DAPL_MPI_PRELOAD=0 check "so does the variable" exits 1 "^$" "$dapl" run -- printenv LD_PRELOAD
    ASAN_OPTIONS=detect_leaks=0 check "a program built with AddressSanitizer still starts" \
        "$dapl" run -- "$BUILD/startup/sanitized" dapl-tcp

    cp -a "$STAGE" "$moved"
    check "dapl env serves a job script" exits 0 "^64"$'\n'"PASSED$" job_script "$dapl"
    check "so it does from a folder with a space" exits 0 "^64"$'\n'"PASSED$" job_script "$moved/bin/dapl"
    check "dapl env quotes any text" text_stays_text

    check "run tunes Intel MPI for shm" tunes "NUM SIZE THRESHOLD COUNT" -a shm -- mpirun -n 64 ./solver -n 1000
    I_MPI_EAGER_THRESHOLD=1000 check "run overrules no tuning of the user's" \
        tunes "NUM COUNT" -a tcp -- mpirun -genv I_MPI_RDMA_BUFFER_SIZE 4096 ./solver
    check "a large job keeps small buffers" tunes "THRESHOLD COUNT" -a tcp -- mpirun -n 60 ./a : -np 5 ./b
    SLURM_NTASKS=512 check "so does one that the scheduler sizes" tunes "THRESHOLD COUNT" -a tcp
    I_MPI_FABRICS=shm:dapl check "another fabric keeps its spin count" tunes "NUM SIZE THRESHOLD" -a tcp
}

guest() {
    check "on verbs a low limit is explained before the job starts, and not waived" \
        exits 1 "is 64 KiB, too low for verbs.*limits.conf" \
        as_user "$dapl" run --adapter dapl-verbs -- sh -c "printenv DAPL_WAIVE_MEMLOCK" mpiexec
    check "verbs keeps Intel MPI's own tuning" tunes "" -a roce
}
