#!/bin/sh
# Compares all recorded hashes on one target, at the least cost: check-hashes.sh TARGET COMMAND...
# The command starts the test program, perhaps in an emulator. An empty target means all at hand.
set -eu
target=$1
shift

# The other recorded tests repeat these with more threads. The diff shows that none is missed.
if ! output=$(EVENSTEP_TEST_TARGETS=$target EVENSTEP_TEST_QUICK=0 EVENSTEP_TEST_PRINT_HASHES=1 \
    "$@" '*/recorded_hashes/*' '*/recorded_hashes_of_every_storage/*' '*/recorded_norm*' \
    'muon_*/*recorded*' 'reducing/recorded*' 'repeatable/recorded*' 'reporting/recorded*' \
    'checksum/recorded*' 2>&1); then
    echo "$output" | grep -v '^{' >&2
    exit 1
fi
echo "$output" | grep '^{' | LC_ALL=C sort -u |
    diff "$(dirname "$0")/../tests/recorded_hashes.inc" -
echo "${target:-All targets}: every recorded hash agrees."
