#!/bin/sh
# Builds the Rust example with plain rustc, against the library of $BUILD, and runs it.
set -eu
cd "$(dirname "$0")/.."
tools/setup.sh rust
build=${BUILD:-build}
[ -f "$build/src/libevenstep.so" ] || make build

rustc --edition 2021 -D warnings examples/rust/main.rs -L "$build/src" -o "$build/rust-step"
printed=$(LD_LIBRARY_PATH=$build/src "$build/rust-step")
echo "$printed"
[ "$printed" = 'norm 500, weight [0.400, 0.200]' ]
