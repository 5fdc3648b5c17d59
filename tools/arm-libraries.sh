#!/bin/sh
# Unpacks Debian's arm64 cmocka, Jansson and OpenBLAS into a folder: arm-libraries.sh FOLDER
# Installing them would add an architecture to the system, and could replace its C library.
set -eu
mkdir -p "$1"
cd "$1"
[ ! -f complete ] || exit 0

arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
        -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$PWD/apt/lists" \
        -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD/apt" "$@"
}

mkdir -p apt/lists/partial
# One unreachable source fails the update, though the others may have what we need.
arm_apt update || true
arm_apt download libcmocka0 libcmocka-dev libjansson4 libjansson-dev libopenblas0-pthread libgfortran5
for package in ./*.deb; do
    dpkg-deb --extract "$package" .
done
rm -r apt ./*.deb
touch complete
