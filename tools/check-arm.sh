#!/bin/sh
# Cross-compiles for AArch64, and runs the C tests on an emulated processor.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh compiler arm-compiler emulator
build=$(realpath -m "${BUILD:-build}-arm")
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}

tools/arm-libraries.sh "$build/libraries"
cmake -S . -B "$build" --log-level=WARNING -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake \
    -DCMAKE_PREFIX_PATH="$build/libraries/usr" -DEVS_CUDA=OFF -DEVS_TESTS=ON -DEVS_WERROR=ON
cmake --build "$build" --parallel "$jobs"

libraries=$build/libraries/usr/lib/aarch64-linux-gnu
export QEMU_SET_ENV="LD_LIBRARY_PATH=$libraries:$libraries/openblas-pthread"
export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu QEMU_CPU=neoverse-n1
export OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 # threads that spin only slow an emulator

# Left out are the tests that spend minutes in the emulated BLAS.
(cd "$build" && EVENSTEP_TEST_QUICK=1 EVENSTEP_TEST_TARGETS=neon ctest --output-on-failure \
    --parallel "$jobs" --exclude-regex 'demo|muon_(options|shapes|shards|steps|values)')
printf '%s\n' neon scalar | xargs -P "$jobs" -I TARGET \
    tools/check-hashes.sh TARGET qemu-aarch64 "$build/tests/evenstep_tests"
