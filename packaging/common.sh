# shellcheck shell=bash
# What the scripts deb, rpm and tarball share. Each takes STAGE and OUTPUT folders.

[ $# = 2 ] || { echo "usage: $0 STAGE OUTPUT" >&2 && exit 2; }
umask 022
mkdir -p "$2"
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..") stage=$(realpath "$1")
# shellcheck disable=SC2034 # For the scripts that source this.
output=$(realpath "$2") version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' "$root/Cargo.toml")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The same sources then give the same archive.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2> /dev/null || date +%s)}
export SOURCE_DATE_EPOCH

has_verbs() { grep -q ibv_get_device_list "$stage/lib/libdat2.so.2"; }

# binaries PREFIX
binaries() { find "$1/bin" "$1/lib" "$1/libexec/dapl-rs" -maxdepth 1 -type f -print0; }

# copy_stage PREFIX [SYMBOLS]: strips the copy. Its symbols go under SYMBOLS, where a debugger finds them once
# that is unpacked over it.
copy_stage() {
    local file symbols objcopy=${OBJCOPY:-objcopy}
    mkdir -p "$1"
    cp -RP "$stage/." "$1"
    chmod -R u=rwX,go=rX "$1"
    while IFS= read -r -d '' file; do
        symbols=$(dirname "${2:-$work/symbols}/${file#"$1"/}")/.debug/${file##*/}.debug
        mkdir -p "${symbols%/*}"
        "$objcopy" --only-keep-debug --compress-debug-sections "$file" "$symbols"
        "$objcopy" "${strip:---strip-all}" --add-gnu-debuglink="$symbols" "$file"
    done < <(binaries "$1")
}

# lay_out_system ROOT PREFIX: a private folder, with links and copies where the system looks.
lay_out_system() {
    local file prefix=$2
    copy_stage "$1$prefix"
    copy_documents "$1/usr/share/doc/dapl-rs"
    cd "$1" || exit
    mkdir -p etc/ld.so.conf.d usr/bin ".${prefix%/*}/pkgconfig" usr/share/modulefiles

    ln -s "../${prefix#/usr/}/bin/dapl" usr/bin/dapl
    ln -s "../../${prefix#/usr/}/share/modulefiles/dapl-rs" usr/share/modulefiles/dapl-rs
    mv ".$prefix/etc" etc/dapl-rs
    ln -s ../../../etc/dapl-rs ".$prefix/etc"

    for file in ".$prefix"/lib/pkgconfig/*.pc; do
        # shellcheck disable=SC2016 # A variable of pkg-config.
        sed -e "s|^prefix=.*|prefix=$prefix|" -e 's|^Libs: |&-Wl,-rpath,${libdir} |' "$file" \
            > ".${prefix%/*}/pkgconfig/${file##*/}"
    done

    mv ".$prefix"/share/{man,bash-completion,zsh,fish} usr/share
    # OFA DAPL has a dat.conf.5 of its own.
    mv usr/share/man/man5/dat.conf.5{,dapl}
    gzip -9nr usr/share/man
}

# oldest_glibc PREFIX
oldest_glibc() {
    binaries "$1" | xargs -0 readelf -V | sed -n 's/.*Name: GLIBC_\([0-9.]*\).*/\1/p' | sort -V | tail -n 1
}

# copy_documents FOLDER
copy_documents() {
    mkdir -p "$1"
    cp -R "$root"/{LICENSE-*,README.md,docs} "$1"
    {
        echo "dapl-rs is under LICENSE-MIT or LICENSE-APACHE, at your choice."
        echo "Its binaries hold Rust's standard library (MIT OR Apache-2.0) and may hold code of these crates:"
        echo
        cargo tree --quiet --locked --manifest-path "$root/Cargo.toml" --edges normal,no-proc-macro \
            --prefix none --format '{p}: {l}' | sed '/^dapl-rs /d; s/ (\*)$//' | sort -u
    } > "$1/copyright"
    chmod -R u=rwX,go=rX "$1"
}
