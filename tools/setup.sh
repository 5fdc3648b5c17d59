#!/bin/sh
# Makes sure that the named needs are met: compiler, blas, json, cmocka, mpi, formatter, linters,
# python, rust, hip, clang, fuzzer, consumer (of the installed library), arm-compiler, emulator,
# reference-blas.
# On Debian and Ubuntu it installs the missing packages; elsewhere it names them and fails.
# The CUDA toolkit is never installed: without nvcc the build is for the CPU only.
set -eu
exec >&2

has_command() { command -v "$1" >/dev/null; }

# has_header COMPILER HEADER. The compiler may come with arguments, as in CC='ccache gcc'.
has_header() { echo "#include <$2>" | $1 -M -x c - >/dev/null 2>&1; }

has_blas() {
    [ -z "${EVENSTEP_BLAS:-}" ] || return 0
    folders=$(echo "${LD_LIBRARY_PATH:-}" | tr : ' ')
    # shellcheck disable=SC2086 # one word a folder
    { PATH=$PATH:/sbin:/usr/sbin ldconfig -p; ls $folders; } 2>/dev/null | grep -q 'libopenblas\.so'
}

has_python_headers() {
    [ -f "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]
} 2>/dev/null

has_fuzzer() {
    [ -f "$(clang -print-file-name="libclang_rt.fuzzer-$(uname -m).a")" ] ||
        [ -f "$(clang -print-runtime-dir)/libclang_rt.fuzzer.a" ]
} 2>/dev/null

# clang-tidy cannot read gcc's omp.h, and needs the one of its own version.
tidy_finds_openmp() {
    ! clang-tidy --checks='-*,cert-env33-c' /dev/null -- -x c -include omp.h 2>&1 |
        grep -q 'not found'
}

missing_packages() {
    case $1 in
    compiler)
        has_header "${CC:-cc}" stdio.h || echo gcc libc6-dev
        has_command cmake || echo cmake
        if has_command nvcc; then has_command g++ || echo g++; fi
        ;;
    blas) has_blas || echo libopenblas0 ;;
    reference-blas) [ -f "/usr/lib/$(uname -m)-linux-gnu/blas/libblas.so.3" ] || echo libblas3 ;;
    json) has_header "${CC:-cc}" jansson.h || echo libjansson-dev ;;
    rust) has_command rustc || echo rustc ;;
    fuzzer) has_fuzzer || echo libclang-rt-dev ;;
    cmocka) has_header "${CC:-cc}" cmocka.h || echo libcmocka-dev ;;
    mpi)
        has_command mpirun || echo openmpi-bin
        has_header mpicc mpi.h || echo libopenmpi-dev
        ;;
    hip)
        has_command hipcc || [ -x "${ROCM_PATH:-/opt/rocm}/bin/hipcc" ] ||
            echo hipcc libamdhip64-dev rocm-device-libs
        ;;
    formatter) has_command clang-format || echo clang-format ;;
    python)
        python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv
        has_python_headers || echo python3-dev
        ;;
    linters)
        has_command clang-tidy || echo clang-tidy
        { has_command clang-tidy && tidy_finds_openmp; } || echo libomp-dev
        has_command shellcheck || echo shellcheck
        ;;
    clang)
        has_command clang || echo clang
        has_header clang omp.h || echo libomp-dev
        ;;
    consumer)
        has_command "${CXX:-c++}" || echo g++
        has_command pkg-config || echo pkgconf
        ;;
    arm-compiler)
        has_header aarch64-linux-gnu-gcc stdio.h || echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross
        ;;
    emulator) { has_command qemu-aarch64 && has_command qemu-x86_64; } || echo qemu-user ;;
    *)
        echo "$0: unknown need '$1'" >&2
        exit 2
        ;;
    esac
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

packages=$(for need in "$@"; do missing_packages "$need"; done)
[ -n "$packages" ] || exit 0
# shellcheck disable=SC2086 # one word a package
set -- $packages

echo "Missing packages: $*"
if ! has_command apt-get; then
    echo "Those are Debian's names. Install this system's equivalents, then run make again."
    exit 1
fi
if [ "$(id -u)" != 0 ] && ! has_command sudo; then
    echo "There is no sudo here. As root, run: apt-get install $*"
    exit 1
fi
echo "Installing them with apt-get."
# One unreachable source fails the update, though the others may have what we need.
as_root apt-get update -qq || true
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
