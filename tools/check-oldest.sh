#!/bin/sh
# Runs the core of the Python tests with the oldest PyTorch and transformers that are supported. It
# takes the extension that `make test-python` has built. The arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
venv=${XDG_CACHE_HOME:-$HOME/.cache}/evenstep/oldest
tools/python-env.sh "$venv" torch==2.6.0 transformers==4.46.0 accelerate numpy safetensors \
    scipy-openblas32 tqdm pytest pytest-xdist
[ -f python/evenstep/_core.abi3.so ] || make test-python ARGS=--collect-only >/dev/null

# The others need other packages, torch's own Muon, or its FSDP2 on a CPU.
for name in against_torch arrays atomic_loads checkpoint_contents checkpoints clip_grad_norm \
    cli_diff cli_diff_folders cli_diff_pickles clipping_and_skipping foreign_folders \
    format_checkpoints formats full_weight grad_scaler missing_memory modes options outside_changes \
    primitives private_names refusals released_checkpoints schedulers sgd sharded_checkpoints \
    spikes trainer trainer_logs trainer_mixin trajectories watching what_torch_takes; do
    set -- "$@" "tests/python/test_$name.py"
done
# This transformers can't otherwise load its own generator's state on this PyTorch.
export TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1
export OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE='' PYTHONPATH="$PWD/python"
"$venv/bin/python" -m pytest -q -p no:cacheprovider --disable-warnings -n 2 "$@"
