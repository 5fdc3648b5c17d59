#!/bin/sh
# Checks the back end for AMD GPUs.
#
#   check-hip.sh          needs no GPU: builds for gfx90a, reads the assembly, runs the host's side
#                         on mocks, and installs the library
#   check-hip.sh gfx942   runs the C tests, recorded hashes too, on a GPU of that architecture
set -eu
cd "$(dirname "$0")/.."
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
programs=build-hip/tests/hip

# build FOLDER CMAKE_FLAG...
build() {
    folder=$1
    shift
    cmake -S . -B "$folder" --log-level=WARNING -DEVS_HIP=ON -DEVS_PROGRAMS=OFF "$@"
    cmake --build "$folder" --parallel "$jobs"
}

run_programs() {
    if readelf --dynamic build-hip/src/libevenstep.so | grep blas; then exit 1; fi
    for program in no_gpu square_root mocked_rocm6 mocked_rocm7; do
        # The mocks must be found before a real hipBLAS.
        LD_LIBRARY_PATH=$programs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$programs/$program"
        echo "$program: passed"
    done
}

# run_python PYTHON, on a copy of the package: the checkout's has the extension of another build.
run_python() {
    package=build-hip/package
    rm -rf "$package"
    mkdir "$package"
    cp -R python/evenstep "$package"
    cp build-hip/python/_core.abi3.so "$package/evenstep"
    LD_PRELOAD=$programs/libmock_runtime.so PYTHONPATH=$package:tests/python \
        "$1" -m pytest -q tests/hip/rocm_arrays.py
}

case $#:${1:-} in
0:)
    tools/setup.sh compiler hip python json cmocka linters
    venv=${XDG_CACHE_HOME:-$HOME/.cache}/evenstep/venv
    tools/python-env.sh "$venv" numpy safetensors pytest
    # The tests can't run, but the owner of a card must be able to build them.
    # With -save-temps, clang no longer sees that a comparison came from a macro.
    build build-hip -DEVS_TESTS=ON -DEVS_WERROR=ON \
        '-DEVS_HIP_FLAGS=-save-temps;-Wno-tautological-compare' \
        -DEVS_HIP_CHECKS=ON -DEVS_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python"
    awk -f tests/hip/assembly.awk build-hip/hip/*gfx90a.s
    tools/tidy.sh build-hip "$jobs" /tests/hip/ # no other build has them
    export HIP_VISIBLE_DEVICES=-1 # hides any GPU that the machine does have
    run_programs
    run_python "$venv/bin/python"
    BUILD=build-hip tools/check-install.sh
    ;;
1:gfx*)
    tools/setup.sh compiler hip blas json cmocka
    build "build-$1" -DEVS_TESTS=ON -DEVS_HIP_ARCHITECTURES="$1"
    # To the tests, as to PyTorch, any GPU is "cuda". Naming it makes its absence a failure.
    EVENSTEP_TEST_TARGETS=cuda "build-$1/tests/evenstep_tests"
    ;;
*)
    echo "usage: $0 [ARCHITECTURE], such as gfx942; rocminfo names yours" >&2
    exit 2
    ;;
esac
