#!/bin/sh
# Uses the last commit as others' builds do, without the libraries of the tests: with plain cmake,
# add_subdirectory and FetchContent.
set -eu
cd "$(dirname "$0")/.."
repository=$PWD
tools/setup.sh compiler consumer json
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
git clone --quiet "$repository" source

configure() { cmake --log-level=WARNING "$@" >/dev/null; }

# build_and_run FOLDER OUTPUT
build_and_run() {
    cmake --build "$1" --parallel "$jobs" >/dev/null
    "$1/with_evenstep" saved | grep "$2"
    "$1/with_static" saved | grep "$2"
    cmake --install "$1" --prefix installed >/dev/null
    [ ! -e installed ] && [ ! -e "$1/compile_commands.json" ]
}

export CUDAARCHS=90
configure -S source -B plain
if grep -i 'cmocka.*PATH' plain/CMakeCache.txt; then exit 1; fi

# The GPU's code takes minutes to compile, so it is only configured unless WITH_CUDA is set.
parent=source/tests/install/parent
configure -S $parent -B cuda -DEVENSTEP="$folder/source" -DLATER_CUDA=ON
[ -z "${WITH_CUDA:-}" ] || build_and_run cuda 'weight 1: saved'

configure -S $parent -B added -DEVENSTEP="$folder/source" -DEVS_CUDA=OFF
build_and_run added 'weight 1: saved'

# Looking for headers only under an empty root, CMake finds no Jansson.
configure -S $parent -B fetched -DEVENSTEP="$folder/source" -DFETCH="$(git -C source rev-parse HEAD)" \
    -DEVS_CUDA=OFF -DCMAKE_FIND_ROOT_PATH="$folder/empty" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY
build_and_run fetched 'weight 1: .*need the JSON library Jansson'
