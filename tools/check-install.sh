#!/bin/sh
# Installs the committed package from git into a new environment without PyTorch, away from the
# checkout, and uses it there.
set -eu
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check "git+file://$repository"
venv/bin/evenstep info
venv/bin/python - <<'PYTHON'
import evenstep
import numpy as np

ones = evenstep.fill(np.empty((3, 3), np.float32), 1)
evenstep.assert_close(evenstep.matmul(ones, ones, np.empty_like(ones)), 3 * ones)
PYTHON
