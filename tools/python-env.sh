#!/bin/sh
# Creates a virtual environment, and installs those of the packages that it lacks:
# python-env.sh FOLDER PACKAGE...
set -eu
venv=$1
shift

has_package() {
    "$venv/bin/python" -c 'import importlib.metadata as m, sys; m.version(sys.argv[1])' "$1" \
        2>/dev/null
}

# --clear replaces one that was left half made, or whose Python has gone.
if ! has_package pip; then
    "$(dirname "$0")/setup.sh" python
    python3 -m venv --clear "$venv" >&2
fi
for package in "$@"; do
    has_package "$package" && continue
    echo "Installing $package into $venv" >&2
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$package" >&2
done
