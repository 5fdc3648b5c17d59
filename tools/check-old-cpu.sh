#!/bin/sh
# Runs the tests of $BUILD, an x86-64 build, on an emulated processor without AVX, AVX2 or FMA.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh emulator reference-blas
tests=${BUILD:-build}/tests/evenstep_tests
[ -x "$tests" ] || make test-c
export QEMU_CPU=Nehalem OMP_WAIT_POLICY=passive
# The host may have pinned OpenBLAS to kernels with AVX2. No hash passes through the BLAS.
export EVENSTEP_BLAS=/usr/lib/x86_64-linux-gnu/blas/libblas.so.3

if ! EVENSTEP_TEST_TARGETS=avx2 qemu-x86_64 "$tests" 'context/*' 2>&1 |
    grep -q 'this processor lacks avx2'; then
    echo "AVX2 was not refused." >&2
    exit 1
fi
# Only a sample: libm's fma is slow without the instruction, even unemulated.
EVENSTEP_TEST_TARGETS=scalar EVENSTEP_TEST_QUICK=1 qemu-x86_64 "$tests" 'context/*' 'convert/*' \
    'same_bits/recorded_hashes/*' 'same_bits/recorded_hashes_of_every_storage/*' \
    'muon_storage/recorded*' 'repeatable/recorded*'
