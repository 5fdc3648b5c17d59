#!/bin/sh
# Checks the back end for AMD GPUs.
#
#   check-hip.sh          needs no GPU: builds for gfx90a, loads the library and reads its assembly
#   check-hip.sh gfx942   runs the C tests, recorded hashes too, on a GPU of that architecture
set -eu
cd "$(dirname "$0")/.."
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}

# build FOLDER CMAKE_FLAG...
build() {
    folder=$1
    shift
    cmake -S . -B "$folder" --log-level=WARNING -DEVS_HIP=ON -DEVS_PROGRAMS=OFF "$@"
    cmake --build "$folder" --parallel "$jobs"
}

case $#:${1:-} in
0:)
    tools/setup.sh compiler hip
    build build-hip -DEVS_TESTS=OFF -DEVS_WERROR=ON -DEVS_HIP_FLAGS=-save-temps
    cmake --build build-hip --target hip_probe
    awk -f tests/hip/assembly.awk build-hip/hip/*gfx90a.s
    ${CC:-cc} -Iinclude tests/hip/no_gpu.c -Lbuild-hip/src -levenstep -o build-hip/no_gpu
    # The variable hides any GPU that the machine does have.
    HIP_VISIBLE_DEVICES=-1 LD_LIBRARY_PATH=build-hip/src${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
        build-hip/no_gpu
    ;;
1:gfx*)
    tools/setup.sh compiler hip blas cmocka
    build "build-$1" -DEVS_TESTS=ON -DEVS_HIP_ARCHITECTURES="$1"
    # To the tests, as to PyTorch, any GPU is "cuda". Naming it makes its absence a failure.
    EVENSTEP_TEST_TARGETS=cuda "build-$1/tests/evenstep_tests"
    ;;
*)
    echo "usage: $0 [ARCHITECTURE], such as gfx942; rocminfo names yours" >&2
    exit 2
    ;;
esac
