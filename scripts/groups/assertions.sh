# shellcheck shell=bash
# The conformance suite and the model on a build with debug assertions and overflow checks.

prepare() {
    make -s PROFILE=quick STAGE="$BUILD/quick/stage" stage
}

checked() {
    suite "$1" "$BUILD/conformance" "$1"
    suite "$1: the model and each MPI's style" "$BUILD/stress" "$1" 'model/|mpi_styles/' --count 2000
}

host() {
    export LD_LIBRARY_PATH=$BUILD/quick/stage/lib
    checked tcp &
    checked shm
    wait
}
