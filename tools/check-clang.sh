#!/bin/sh
# Builds for the CPU with clang, which must give the recorded hashes as gcc does.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh compiler clang json cmocka blas
build=${BUILD:-build}-clang

cmake -S . -B "$build" --log-level=WARNING -DCMAKE_C_COMPILER=clang -DEVS_CUDA=OFF \
    -DEVS_PROGRAMS=OFF -DEVS_TESTS=ON -DEVS_WERROR=ON
cmake --build "$build" --parallel "${JOBS:-$(getconf _NPROCESSORS_ONLN)}"
# Users' flags for the header.
clang -std=c11 -ffast-math -Wall -Wextra -Wpedantic -Werror -Iinclude -fsyntax-only tests/install/main.c
tools/check-hashes.sh '' "$build/tests/evenstep_tests"
