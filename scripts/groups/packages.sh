# shellcheck shell=bash
# What users install: the tarball on glibc 2.17, the RPM, the .deb, the module file and completions.

packages=$BUILD/packages/out
cases='^(dtest|dtestx|dapltest-mixed)$'
stock_suite=$PWD/scripts/lab/stock-suite
# Nothing of the checkout's own build may be found.
clean=(env -u LD_LIBRARY_PATH -u DAT_OVERRIDE -C /)

# The clone keeps its own target folder between runs. Only its packing is under test, so it is not optimised.
prepare() {
    local clone=$BUILD/packages/clone
    local in_clone=(env -u STAGE -u MAKEFLAGS CARGO_TARGET_DIR="$BUILD/packages/target" CARGO_PROFILE_QUICK_OPT_LEVEL=0 CARGO_INCREMENTAL=0
        make -s -C "$clone" PROFILE=quick PACKAGES="$packages")
    rm -rf "$clone" "$packages" "$BUILD"/packages/target/dist/stage*
    make -s PACKAGES="$packages" PREFIX="$packages/prefix" install deb &&
        git clone --quiet "file://$PWD" "$clone" && "${in_clone[@]}" dist rpm && "${in_clone[@]}" dist VERBS=0 &&
        with_old_compiler c-tests/setup/open_adapter.c -Iinclude -L"$BUILD/packages/target/dist/stage-$(uname -m)-verbs1/lib" -ldat2 \
            -o "$packages/open-adapter"
    local status=$?
    rm -rf "$clone"
    return "$status"
}

# shellcheck disable=SC2016 # For the inner shell.
with_old_compiler() { packaging/portable "$(uname -m)" sh -c '"$CC" "$@"' - "$@"; }

# unpack PATTERN FOLDER
unpack() { mkdir -p "$2" && tar -xzf "$packages"/dapl-rs-*"$1".tar.gz --strip-components=1 -C "$2"; }

has_every_part() {
    local part
    for part in bin/dapl lib/{libdat2.so.2,libdat.so.1,libdaplrs.so.2,libdaplrs-mpi.so} \
        lib/pkgconfig/dat{2,}.pc etc/dat.conf libexec/dapl-rs/conformance share/modulefiles/dapl-rs \
        include/dat{2,}/udat.h share/man/{man1/dapl.1,man5/dat.conf.5,man7/dapl-env.7}; do
        ls "$1/$part" || return 1
    done
}

builds_with_pkg_config() {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs dat2)
    cc c-tests/setup/open_adapter.c "${flags[@]}" -o "$SCRATCH/program" &&
        "${clean[@]}" "$1/bin/dapl" run -- "$SCRATCH/program" dapl-shm
}

reads_its_own_conf() {
    echo 'moved u2.0 threadsafe default libdaplrs.so.2 dapl.2.0 "lo 0 tcp"' >> "$1/etc/dat.conf"
    "${clean[@]}" "$1/bin/dapl" run -- dapltest -T L -D moved -m 5 limit_pz | grep "created: 5"
}

# As in a container image with no rdma-core and no dat.conf.
in_bare_image() {
    # shellcheck disable=SC2016 # For the inner shell.
    unshare --mount sh -ec '
        for file in /usr/lib/*/libibverbs.so.1 /usr/lib/*/librdmacm.so.1 /usr/lib/*/libdat2.so.2 /etc/dat.conf; do
            mount --bind /dev/null "$file"
        done
        exec "$@"' - "${clean[@]}" "$@"
}

is_portable() {
    local file
    for file in "$1"/{bin/*,lib/*.so*,libexec/*/*}; do
        echo "$file"
        readelf -d "$file" | grep -E 'NEEDED|PATH' |
            grep -v -E '\[(lib(c|dl|m|rt|pthread|dat2)\.so\..|ld-linux.*|.ORIGIN/../../lib)\]' && return 1
        readelf -V "$file" | grep -o 'GLIBC_[0-9.]*' | grep -E '_2\.(1[89]|[2-9][0-9])' && return 1
        readelf -S "$file" | grep -E 'symtab|debug_info' && return 1
        grep -l -F -e "$HOME/." -e "$PWD" "$file" && return 1
    done
    return 0
}

symbols_name_a_line() {
    local address
    tar -xf "$packages/dapl-rs-"*"$(uname -m)-debuginfo.tar" --strip-components=1 -C "$1" &&
        address=$(nm -D "$1/lib/libdat2.so.2" | awk '/ dat_ia_close/ { print $1 }') &&
        addr2line -e "$1/lib/libdat2.so.2" "$address" | grep '\.rs:[0-9]'
}

# add_glibc ROOT: glibc 2.17 and libgcc_s, which is all that a RHEL 7 has that matters here.
add_glibc() {
    local sysroot
    sysroot=$(with_old_compiler -print-sysroot)
    [ -e "$sysroot/lib64/libc-2.17.so" ] || { echo "this needs glibc 2.17: install micromamba" && return 1; }
    mkdir -p "$1"/{lib64,sbin,etc,proc,dev,tmp} && cp -a "$sysroot"/lib64/*.so* "$1/lib64" &&
        cp "$sysroot/sbin/ldconfig" "$1/sbin" && cp -L "$(with_old_compiler -print-file-name=libgcc_s.so.1)" "$1/lib64"
}

# as_rhel_7 ROOT COMMAND...
as_rhel_7() {
    # shellcheck disable=SC2016 # For the inner shell.
    "${clean[@]}" unshare --mount sh -ec 'mount --rbind /proc "$1/proc"; mount --rbind /dev "$1/dev"; exec "$0" chroot "$@"' \
        "$BUILD/old-kernel" "$@"
}

# selftest COMMAND...: as a suite.
selftest() {
    "$@" > "$SCRATCH/selftest"
    cat "$SCRATCH/selftest"
    tail -n 1 "$SCRATCH/selftest" | grep -o '^[0-9]* passed, [0-9]* failed'
}

on_glibc_2_17() {
    local root=$SCRATCH/rhel-7
    unpack "$(uname -m)" "$root/opt"
    check "glibc 2.17 is at hand" add_glibc "$root"
    check "ping on glibc 2.17 and Linux 3.10's calls, with no rdma-core" as_rhel_7 "$root" /opt/bin/dapl ping -i 0
    suite "selftest there" selftest as_rhel_7 "$root" /opt/bin/dapl selftest --report /tmp/report
    check "its report names the system" grep -E '^glibc +2.17$' "$root/tmp/report"
    suite "selftest under that loader, named by hand" selftest "${clean[@]}" "$root/lib64/ld-2.17.so" \
        --library-path "$root/lib64" "$root/opt/bin/dapl" selftest dapl-tcp --only ^send/ --report "$SCRATCH/report"
}

rpm_says() { rpm -q "$1" -p "$packages"/*.rpm; }

needs_only_rhel_7() {
    rpm_says --provides | grep -x 'libdat2.so.2()(64bit)' &&
        ! rpm_says --requires | grep -v -E '^(lib(c|dl|m|rt|pthread|dat2)\.so|ld-linux|rtld|/sbin/ldconfig|config\()' |
            grep -v -E '^rpmlib.*<= [34]\.[0-6][.-]'
}

with_the_rpm() {
    local root=$SCRATCH/empty
    # No package stands for the system's own files.
    local rpm=(rpm --root "$root" --dbpath /var/lib/rpm --nodeps)
    add_glibc "$root" && echo 'include ld.so.conf.d/*.conf' > "$root/etc/ld.so.conf" && cp "$packages/open-adapter" "$root"
    check "the RPM provides libdat2, and needs nothing that RHEL 7 lacks" needs_only_rhel_7
    check "the RPM installs into an empty root" "${rpm[@]}" --install "$packages"/*.rpm
    check "its command runs" as_rhel_7 "$root" /usr/bin/dapl ping -i 0
    check "a program finds its library unaided" as_rhel_7 "$root" /open-adapter dapl-shm
    check "the RPM is erased" "${rpm[@]}" --erase dapl-rs
    check "erasing leaves nothing" exits 0 '^$' find "$root" ! -type d -path '*dapl*'
}

# with_module TOOL MODULEPATH SCRIPT
with_module() {
    local command=/usr/share/lmod/lmod/libexec/lmod
    [ "$1" = Lmod ] ||
        command=$(find "${XDG_CACHE_HOME:-$HOME/.cache}/dapl-rs/environment-modules" -name modulecmd.tcl -type f -printf 'tclsh %p')
    env -u LD_LIBRARY_PATH -u DAT_OVERRIDE MODULEPATH="$2" LMOD_IGNORE_CACHE=1 \
        scripts/lab/intel-mpi exec bash -ec "module() { eval \"\$($command bash \"\$@\")\"; }; $3"
}

module_runs_a_job() {
    with_module "$@" "module load dapl-rs; DAPL_DBG_TYPE=0x8003 timeout -k 5 100 mpiexec.hydra \
        -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n 2 $BUILD/mpi-fortran" &> "$SCRATCH/log"
    tail "$SCRATCH/log"
    grep -q -x PASSED "$SCRATCH/log" && grep -q '\[cm\].*connection with' "$SCRATCH/log"
}

module_keeps_the_users_settings() {
    # shellcheck disable=SC2016 # For the inner shell.
    I_MPI_FABRICS=shm:dapl with_module "$@" 'ours() { env | grep -E "^(I_MPI|DAPL|_DAPL|LD_)" | sort; }
        before=$(ours); module load dapl-rs; ours; [ "$I_MPI_FABRICS $I_MPI_FALLBACK" = "shm:dapl 0" ]
        module unload dapl-rs; diff <(echo "$before") <(ours)'
}

# completes SHELL-COMMAND...
completes() { PATH=$packages/prefix/bin:$PATH exits 0 selftest env -C "$packages/prefix/share" "$@"; }

host() {
    local moved="$SCRATCH/moved/else where" bare=$SCRATCH/no-verbs tool
    check "make install lays out every part" has_every_part "$packages/prefix"
    suite "stock programs on make install" \
        "${clean[@]}" "$packages/prefix/bin/dapl" run -- "$stock_suite" dapl-shm 127.0.0.1 "$cases"

    unpack "$(uname -m)" "$moved"
    check "the tarball has every part" has_every_part "$moved"
    check "it is stripped, and needs only glibc 2.17" is_portable "$moved"
    check "its debug symbols serve once they are unpacked" symbols_name_a_line "$moved"
    check "a program builds with the installed dat2.pc" builds_with_pkg_config "$packages/prefix"
    check "the moved library reads the dat.conf beside it" reads_its_own_conf "$moved"
    suite "stock programs on the moved tarball" \
        "${clean[@]}" "$moved/bin/dapl" run -- "$stock_suite" dapl-tcp 127.0.0.1 "$cases"
    # Lmod itself takes no space in a module's path, so it gets a link to the folder.
    mkdir -p "$SCRATCH/site" && ln -s "$moved/share/modulefiles/dapl-rs" "$SCRATCH/site"
    for tool in Lmod="$SCRATCH/site" "Environment Modules=$moved/share/modulefiles"; do
        check "${tool%%=*}: a plain mpiexec runs on us" module_runs_a_job "${tool%%=*}" "${tool#*=}"
        check "${tool%%=*}: the user's settings stay, and an unload takes ours" \
            module_keeps_the_users_settings "${tool%%=*}" "${tool#*=}"
    done
    # shellcheck disable=SC2016 # For the inner shell.
    check "bash completes a command" completes bash -c \
        '. bash-completion/completions/dapl; COMP_WORDS=(dapl se) COMP_CWORD=1; _dapl dapl se dapl; echo "${COMPREPLY[@]}"'
    check "zsh loads its completions" completes zsh -fc \
        'fpath+=(zsh/site-functions); autoload compinit; compinit -D -u; _dapl 2> /dev/null; which _dapl_commands'
    check "fish completes a command" completes fish -N -c 'source fish/*/dapl.fish; complete -C "dapl se"'
    on_glibc_2_17
    with_the_rpm

    unpack no-verbs "$bare"
    check "the doctor of the build without verbs needs no rdma-core" in_bare_image "$bare/bin/dapl" doctor dapl-shm
    suite "stock programs with only the build without verbs on the library path" \
        in_bare_image LD_LIBRARY_PATH="$bare/lib" "$stock_suite" dapl-shm 127.0.0.1 "$cases"
}

# loader_picks PROGRAM FOLDER
loader_picks() { "${clean[@]}" ldd "$1" | tee /dev/stderr | grep -qE "libdat2.so.2 => $2/libdat2"; }

# Only ldconfig's trigger matters here, and the others take minutes under emulation.
dpkg_then_ldconfig() { dpkg --no-triggers "$@" && ldconfig; }

left_nothing() {
    # Container images leave out the documents.
    ! find /usr/lib /etc /etc/ld.so.conf.d -maxdepth 1 -name '*dapl-rs*' | grep . && [ ! -L /usr/bin/dapl ] &&
        ! dpkg --verify libdapl2 | grep -v /usr/share/
}

# The package is installed only here, where every change to the system is thrown away.
guest() {
    local moved=$SCRATCH/moved
    unpack "$(uname -m)" "$moved"
    check "the tarball's ping on RoCE" "${clean[@]}" "$moved/bin/dapl" ping -a ofa-v2-rxe0-1 -i 0
    suite "the tarball's selftest on RoCE, a few cases" selftest "${clean[@]}" "$moved/bin/dapl" selftest dapl-verbs \
        --only '^(send|windows)/' --report "$SCRATCH/report"
    check "without rdma-core a verbs adapter says what to install" \
        exits 1 "needs libibverbs.so.1.*install libibverbs" in_bare_image "$moved/bin/dapl" ping -a dapl-verbs
    check "the .deb installs beside libdapl2" dpkg_then_ldconfig --install "$packages"/*.deb
    check "it keeps the names of its functions" exits 0 "\\.symtab" readelf -S /usr/lib/dapl-rs/lib/libdat2.so.2
    check "Debian's libdat2 stays the default" loader_picks /usr/bin/dtest "(/usr)?/lib/[a-z0-9_]*-linux-gnu"
    suite "stock programs on the .deb" \
        "${clean[@]}" /usr/bin/dapl run -- "$stock_suite" dapl-verbs "$RDMA_ADDR" "$cases"
    suite "Debian's registry finds the .deb's provider" \
        "${clean[@]}" DAT_OVERRIDE="$PWD/scripts/lab/dat.conf" "$stock_suite" roce "$RDMA_ADDR" '^dtest$'
    check "the .deb is purged" dpkg_then_ldconfig --purge dapl-rs
    check "purging leaves nothing, and libdapl2 intact" left_nothing
}
