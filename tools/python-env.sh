#!/bin/sh
# Creates a virtual environment, and installs those of the requirements that it lacks:
# python-env.sh FOLDER REQUIREMENT...
set -eu
venv=$1
shift

# uv installs PyTorch in a fraction of pip's time, and environments share its files.
# --clear replaces one that was left half made, or whose Python has gone.
if ! "$venv/bin/python" -m uv --version >/dev/null 2>&1; then
    "$(dirname "$0")/setup.sh" python
    echo "Creating $venv" >&2
    python3 -m venv --clear "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
fi
"$venv/bin/python" -m uv pip install --quiet "$@" >&2
