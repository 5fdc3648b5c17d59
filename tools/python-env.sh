#!/bin/sh
# Prints the folder of the project's virtual environment, after creating it and installing those
# of the named packages that it lacks: python-env.sh PACKAGE...
# It lies outside the checkout, so that all checkouts share one download.
set -eu
venv=${XDG_CACHE_HOME:-$HOME/.cache}/evenstep/venv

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
    has_package "$package" ||
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$package" >&2
done
echo "$venv"
