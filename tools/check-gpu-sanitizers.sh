#!/bin/sh
# Runs the C tests in quick mode on an NVIDIA GPU, under compute-sanitizer, a process for each core.
#
#   check-gpu-sanitizers.sh memcheck|initcheck|racecheck [PATTERN...]
#
# $BUILD names a folder that `make test-c` has built, or a copy of it. The logs go there too.
set -eu
cd "$(dirname "$0")/.."
build=${BUILD:-build}
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
logs=$build/gpu-sanitizers
export EVENSTEP_TEST_QUICK=1 EVENSTEP_TEST_TARGETS=cuda

# tests/README.md says why these are left out.
split_k=matmul/halves_accumulate_in_f32
threads='^eight_threads/|^host_threads/threads_'
too_large='/a_graph_replays_muon/|/the_workspace_stays_within_'
case ${1:-} in
memcheck) batch=8 left_out='^$' ;;
initcheck) batch=8 left_out=$split_k ;;
racecheck) batch=1 left_out="$split_k|$threads|$too_large" ;;
--batch)
    tool=$2 program=$3
    shift 3
    log=$logs/$tool-$(echo "$1" | tr / -).log
    # Some tests provoke the runtime's errors.
    if compute-sanitizer --tool "$tool" --report-api-errors no --error-exitcode 1 --print-limit 5 \
        "$program" "$@" >"$log" 2>&1; then
        printf 'clean: %s\n' "$@"
        exit 0
    fi
    echo "FAILED: see $log"
    exit 1
    ;;
*)
    echo "usage: $0 memcheck|initcheck|racecheck [PATTERN...]" >&2
    exit 2
    ;;
esac
tool=$1
shift

mkdir -p "$logs"
for program in "$build/tests/evenstep_tests" "$build/tests/evenstep_heap_tests"; do
    "$program" --list "$@" | grep -Ev "$left_out" | xargs -r -n "$batch" echo "$tool" "$program"
done >"$logs/batches"
[ -s "$logs/batches" ] || {
    echo "No test of $build matches." >&2
    exit 2
}
xargs -L 1 -P "$jobs" tools/check-gpu-sanitizers.sh --batch <"$logs/batches"
