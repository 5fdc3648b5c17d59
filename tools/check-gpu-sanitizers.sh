#!/bin/sh
# Runs the C tests in quick mode on an NVIDIA GPU, under compute-sanitizer, several suites at once.
#
#   check-gpu-sanitizers.sh [TOOL...]    by default memcheck, initcheck and racecheck
#
# $BUILD names a folder that `make test-c` has built, or a copy of it. The logs go there too.
set -eu
cd "$(dirname "$0")/.."
build=${BUILD:-build}
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
logs=$build/gpu-sanitizers
export EVENSTEP_TEST_QUICK=1 EVENSTEP_TEST_TARGETS=cuda

if [ "${1:-}" = --one ]; then
    tool=$2 program=$3 test=$4
    log=$logs/$tool-$(echo "$test" | tr / -).log
    flags=
    [ "$tool" != memcheck ] || flags='--report-api-errors no' # some tests provoke such errors
    start=$(date +%s)
    # shellcheck disable=SC2086 # one word a flag
    if compute-sanitizer --tool "$tool" $flags --error-exitcode 1 --print-limit 5 \
        "$program" "$test" >"$log" 2>&1; then
        echo "clean  $tool $test ($(($(date +%s) - start)) s)"
        exit 0
    fi
    echo "FAILED $tool $test: see $log"
    exit 1
fi

mkdir -p "$logs"
[ $# -gt 0 ] || set -- memcheck initcheck racecheck
for tool in "$@"; do
    for program in "$build/tests/evenstep_tests" "$build/tests/evenstep_heap_tests"; do
        "$program" --list | cut -d / -f 1 | uniq | sed "s|.*|$tool $program &/*|"
    done
done | xargs -L 1 -P "$jobs" tools/check-gpu-sanitizers.sh --one
