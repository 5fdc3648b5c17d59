#!/bin/sh
# Fuzzes the reader of checkpoint files under AddressSanitizer and UBSan: check-fuzzer.sh [RUNS]
# A finding is left in the build folder, and the program there takes it as its argument.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh compiler clang json cmocka
tools/setup.sh fuzzer
build=${BUILD:-build}-fuzzer

cmake -S . -B "$build" --log-level=WARNING -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Fuzz \
    -DCMAKE_C_FLAGS='-O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all' \
    -DEVS_CUDA=OFF -DEVS_PROGRAMS=OFF -DEVS_TESTS=ON
cmake --build "$build" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}" --target evenstep_fuzz_load

cd "$build"
mkdir -p corpus
tests/fuzz/evenstep_fuzz_load -seed=1 -runs="${1:-30000}" -max_len=16384 -verbosity=0 \
    -print_final_stats=1 corpus/
