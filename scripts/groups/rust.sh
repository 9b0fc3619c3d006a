# shellcheck shell=bash
# The crate's unit, property and loom tests.

cargo_test() { cargo test --profile quick "$@"; }

loom_test() { cargo test --release --manifest-path tests/loom/Cargo.toml --target-dir "$BUILD/loom" "$@"; }

# Adds up cargo's result lines.
counted() {
    "$@" 2>&1 | awk '{ print } /^test result:/ { passed += $4; failed += $6 + $8 }
        END { printf "%d passed, %d failed\n", passed, failed }'
}

prepare() {
    cargo_test --quiet --no-run && loom_test --quiet --no-run
}

quick() {
    unset DAT_OVERRIDE DAPL_INTERFACE LD_LIBRARY_PATH
    suite "cargo test" counted cargo_test --offline
}

host() {
    quick
    suite "loom" counted loom_test --offline
}
