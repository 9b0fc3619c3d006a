# shellcheck shell=bash
# The stock programs run from the .deb, the tarballs and an install from a fresh clone

packages=$BUILD/packages/out
cases='^(dtest|dtestx|dapltest-mixed)$'
stock_suite=$PWD/scripts/lab/stock-suite
# Nothing of the checkout's own build may be found.
clean=(env -u LD_LIBRARY_PATH -u DAT_OVERRIDE -C /)

# The clone builds unoptimised, and keeps its own target folder between runs.
prepare() {
    local clone=$BUILD/packages/clone
    rm -rf "$clone" "$packages" "$BUILD"/packages/target/stage*
    git clone --quiet "file://$PWD" "$clone" &&
        env -u STAGE -u MAKEFLAGS CARGO_TARGET_DIR="$BUILD/packages/target" \
            make -C "$clone" PROFILE=dev PACKAGES="$packages" PREFIX="$packages/prefix" install deb dist
    local status=$?
    rm -rf "$clone"
    return "$status"
}

# unpack PATTERN FOLDER
unpack() { mkdir -p "$2" && tar -xzf "$packages"/dapl-rs-*"$1".tar.gz --strip-components=1 -C "$2"; }

has_every_part() {
    local part
    for part in bin/dapl lib/{libdat2.so.2,libdat.so.1,libdaplrs.so.2,libdaplrs-mpi.so} \
        lib/pkgconfig/dat{2,}.pc etc/dat.conf \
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

host() {
    local moved="$SCRATCH/moved/elsewhere" bare=$SCRATCH/no-verbs
    check "make install lays out every part" has_every_part "$packages/prefix"
    suite "stock programs on make install from a clone" \
        "${clean[@]}" "$packages/prefix/bin/dapl" run -- "$stock_suite" dapl-shm 127.0.0.1 "$cases"

    unpack "$(uname -m)" "$moved"
    check "the tarball has every part" has_every_part "$moved"
    check "a program builds with the moved dat2.pc" builds_with_pkg_config "$moved"
    check "the moved library reads the dat.conf beside it" reads_its_own_conf "$moved"
    suite "stock programs on the moved tarball" \
        "${clean[@]}" "$moved/bin/dapl" run -- "$stock_suite" dapl-tcp 127.0.0.1 "$cases"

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
    check "the .deb installs beside libdapl2" dpkg_then_ldconfig --install "$packages"/*.deb
    check "Debian's libdat2 stays the default" loader_picks /usr/bin/dtest "(/usr)?/lib/[a-z0-9_]*-linux-gnu"
    suite "stock programs on the .deb" \
        "${clean[@]}" /usr/bin/dapl run -- "$stock_suite" dapl-verbs "$RDMA_ADDR" "$cases"
    suite "Debian's registry finds the .deb's provider" \
        "${clean[@]}" DAT_OVERRIDE="$PWD/scripts/lab/dat.conf" "$stock_suite" roce "$RDMA_ADDR" '^dtest$'
    check "the .deb is purged" dpkg_then_ldconfig --purge dapl-rs
    check "purging leaves nothing, and libdapl2 intact" left_nothing
}
