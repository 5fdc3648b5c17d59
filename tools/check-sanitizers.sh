#!/bin/sh
# Runs the C tests in quick mode, on the CPU, under AddressSanitizer (leaks too) and UBSan.
# The arguments go to ctest. $SANITIZER_BUILD names the build folder.
set -eu
cd "$(dirname "$0")/.."
build=${SANITIZER_BUILD:-build-sanitizers}
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}

tools/setup.sh compiler blas json cmocka
# A build type of its own, so that no other -O follows these flags.
cmake -S . -B "$build" --log-level=WARNING -DCMAKE_BUILD_TYPE=Sanitize \
    -DCMAKE_C_FLAGS='-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all' \
    -DEVS_CUDA=OFF -DEVS_PROGRAMS=OFF -DEVS_TESTS=ON
cmake --build "$build" --parallel "$jobs"

# Some tests ask for more memory than there is, and expect to be refused.
export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export EVENSTEP_TEST_QUICK=1 OMP_WAIT_POLICY=passive
cd "$build"
ctest --output-on-failure --parallel "$jobs" "$@"
