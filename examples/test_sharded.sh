#!/bin/sh
# Any number of ranks trains as one does, and one as the demo does:
# test_sharded.sh MPIRUN DEMO SHARDED 1 [RANKS...]. Exits with 77 if there are too few GPUs.
set -eu
mpirun=$1 demo=$2 sharded=$3
shift 3
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
output=$folder/output

# As any user, and with more ranks than cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OPENBLAS_NUM_THREADS=1
# Ranks talk over loopback, and shared memory of a kind that containers allow. No display is probed.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_oob_tcp_if_include=lo NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1
export HWLOC_COMPONENTS=-gl,-opencl

fail() {
    echo "FAILED: $1. It printed:"
    cat "$output"
    exit 1
}

# Ten steps, so that each has a line of its own.
train() { timeout -k 5 60 "$@" --steps 10 "$folder/text" >"$output" 2>&1 </dev/null; }

# Each step's loss and gradient norm, then the held-out loss, one to a line.
numbers() { awk '/^step/ { print $4; print $7 } /^held-out loss/ { print $3 }' "$output"; }

# agrees_with FILE TOLERANCE
agrees_with() {
    numbers | paste - "$1" | awk -v tolerance="$2" '
        NF != 2 || /[^0-9.\t]/ || ($1 - $2) ^ 2 > tolerance ^ 2 { differs = 1 }
        END { exit differs || NR != 21 }'
}

yes 'the quick brown fox jumps over the lazy dog' | head -n 100 >"$folder/text"
train "$demo" || fail "the demo stopped"
numbers >"$folder/demo"

for ranks in "$@"; do
    if ! train "$mpirun" -n "$ranks" "$sharded"; then
        if grep 'too few GPUs' "$output"; then exit 77; fi
        fail "-n $ranks stopped or timed out"
    fi
    awk -v ranks="$ranks" '/^rank/ { seen[$6]++; hash = $6 } END { exit seen[hash] != ranks }' \
        "$output" || fail "the weights differ among $ranks ranks"
    grep -q '^held-out loss: 0\.' "$output" || fail "-n $ranks did not bring 5.5 to below 1"
    if [ "$ranks" = 1 ]; then
        agrees_with "$folder/demo" 0.001 || fail "one rank differs from the demo"
        numbers >"$folder/one rank"
    else
        agrees_with "$folder/one rank" 0.0002 || fail "$ranks ranks differ from one"
    fi
done
