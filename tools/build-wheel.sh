#!/bin/sh
# Builds the wheel for release, with every architecture, into dist/: CUDA_HOME=TOOLKIT build-wheel.sh
# The toolkit is CUDA 12.8 or 12.9. Only those know Blackwell and also run on drivers for CUDA 12.
# The arguments go to the build, such as -Cbuild-dir=FOLDER.
set -eu
cd "$(dirname "$0")/.."
if ! "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" --version | grep -q 'release 12\.[89]'; then
    echo "$0: set CUDA_HOME to the folder of CUDA 12.8 or 12.9" >&2
    exit 1
fi
tools/setup.sh compiler python
packaging=${XDG_CACHE_HOME:-$HOME/.cache}/evenstep/packaging
tools/python-env.sh "$packaging" build auditwheel patchelf
PATH=$PATH:$packaging/bin
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

export CUDACXX="${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"
CUDAARCHS='75-real;80-real;90-real;100-real;120' pyproject-build --wheel --outdir "$folder" "$@"
if [ "$(cat "$folder"/*.whl | wc -c)" -ge 40000000 ]; then
    echo "$0: the wheel is not under 40 MB" >&2
    exit 1
fi
# With a copy of libgomp, our threads would no longer be PyTorch's.
auditwheel repair --exclude libgomp.so.1 --wheel-dir dist "$folder"/*.whl
