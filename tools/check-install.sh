#!/bin/sh
# Installs the library of $BUILD, and builds and runs a program with it away from the checkout:
# through the CMake package and pkg-config, as C and C++, shared and static.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh compiler consumer
build=${BUILD:-build}
[ -f "$build/CMakeCache.txt" ] || make build
cmake --build "$build" --target evenstep evenstep_static >/dev/null
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

cmake --install "$build" --prefix "$folder/first" >/dev/null
cp -R tests/install "$folder/user"
cd "$folder"
mv first prefix # nothing may remember where it was installed
PKG_CONFIG_PATH=$(dirname "$(find "$folder/prefix" -name evenstep.pc)")
export PKG_CONFIG_PATH

# check FOLDER: both programs run, and only the shared one needs the library, by its version.
check() {
    "$1/shared"
    "$1/static"
    readelf --dynamic "$1/shared" | grep -q 'libevenstep\.so\.[0-9]'
    if readelf --dynamic "$1/static" | grep libevenstep; then exit 1; fi
    echo "$1: shared and static work"
}

with_cmake() {
    cmake -S user -B "cmake-$1" -DLANGUAGE="$1" -DCMAKE_PREFIX_PATH="$folder/prefix" >/dev/null
    cmake --build "cmake-$1" >/dev/null
    check "cmake-$1"
}

# with_pkg_config LANGUAGE COMPILER...
# shellcheck disable=SC2046 # one word a flag
with_pkg_config() {
    out=pkg-config-$1
    shift
    mkdir "$out"
    "$@" -Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags evenstep) -c user/main.c -o main.o
    "$1" main.o -o "$out/shared" $(pkg-config --libs evenstep) \
        -Wl,-rpath,"$(pkg-config --variable=libdir evenstep)"
    # Where both libraries lie side by side, the linker takes the archive only by its full name.
    "$1" main.o -o "$out/static" \
        $(pkg-config --static --libs evenstep | sed 's/-levenstep/-l:libevenstep.a/')
    check "$out"
}

with_cmake C
with_cmake CXX
with_pkg_config C cc -std=c11
with_pkg_config CXX c++ -x c++ -std=c++11
