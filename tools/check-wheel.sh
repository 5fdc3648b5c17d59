#!/bin/sh
# Makes the source package of the last commit and the wheel of that, audits the wheel, and uses
# both in new environments, away from the checkout.
set -eu
cd "$(dirname "$0")/.."
repository=$PWD
tools/setup.sh compiler python
packaging=${XDG_CACHE_HOME:-$HOME/.cache}/evenstep/packaging
tools/python-env.sh "$packaging" build auditwheel abi3audit patchelf
PATH=$PATH:$packaging/bin
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

fail() {
    echo "$*" >&2
    exit 1
}

# install_and_use ENVIRONMENT PACKAGE, without PyTorch.
install_and_use() {
    uv venv --quiet --python python3 "$1"
    uv pip install --quiet --python "$1" "$2"
    "$1/bin/evenstep" info
    "$1/bin/python" - <<'PYTHON'
import evenstep
import numpy as np

ones = evenstep.fill(np.empty((3, 3), np.float32), 1)
evenstep.assert_close(evenstep.matmul(ones, ones, np.empty_like(ones)), 3 * ones)
optimizer = evenstep.Optimizer([ones], "sgd", lr=1)
optimizer.save("run.safetensors", with_weights=True)
optimizer.step([2 * ones])
assert ones.sum() == -9
optimizer.load("run.safetensors", with_weights=True)
assert ones.sum() == 9
PYTHON
}

git clone --quiet "$repository" source
# For the oldest architecture, which no other check compiles, and with nvcc off the path.
toolkit=$(dirname "$(dirname "$(command -v nvcc)")")
CUDAARCHS=75 CUDA_HOME=$toolkit PATH=$(echo "$PATH" | sed "s|$toolkit/bin|/nowhere|g") \
    pyproject-build -Ccmake.define.EVS_WERROR=ON --outdir built source >build.log 2>&1 ||
    fail "$(cat build.log)"
grep -q 'CUDA: .*, for 75$' build.log || fail "The toolkit or CUDAARCHS was missed: $(cat build.log)"

# With a copy of libgomp, our threads would no longer be PyTorch's.
auditwheel repair --exclude libgomp.so.1 --wheel-dir audited built/*.whl
wheel=$(echo audited/*.whl)
abi3audit --strict "$wheel"
[ "$(wc -c <"$wheel")" -lt 10000000 ] || fail "$wheel, of one architecture, is not under 10 MB."
python3 -m zipfile --list "$wheel" >contents
! grep -E '\.libs/.|libevenstep|evenstep\.(h|pc) ' contents || fail "$wheel must not hold these."

install_and_use from-wheel "$wheel"
uv pip install --quiet --python from-wheel "${wheel}[torch]"
from-wheel/bin/python source/tests/install/train.py

# CMake looks no further than the compiler that CUDACXX names.
export CUDACXX=no-such-nvcc
install_and_use from-source built/*.tar.gz
readelf --sections --wide from-source/lib/*/site-packages/evenstep/_core.abi3.so >sections
! grep -q nv_fatbin sections || fail "The CUDA toolkit was not hidden from the build."
from-source/bin/python -c 'import evenstep; evenstep.self_test("cuda")' 2>refusal || true
grep -q 'built without CUDA.*CUDA_HOME' refusal || fail "It gives no cure: $(cat refusal)"
