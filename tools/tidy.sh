#!/bin/sh
# Runs clang-tidy on every C file of a configured build: tidy.sh BUILD JOBS [PART_OF_PATH]
set -eu
build=$1 jobs=$2 part=${3:-/}

# clang stops at this flag of gcc's.
mkdir -p "$build/tidy"
sed 's/ [^ ]*-mtune-ctrl=[^ ]*//' "$build/compile_commands.json" >"$build/tidy/compile_commands.json"

sed -n 's/^ *"file": "\(.*\.c\)",\{0,1\}$/\1/p' "$build/compile_commands.json" | sort -u |
    grep -F "$part" | tr '\n' '\0' |
    xargs -0 -n 1 -P "$jobs" clang-tidy -p "$build/tidy" --quiet \
        --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
