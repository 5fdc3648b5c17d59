#!/bin/sh
# symbols.sh NM LIBRARY: it exports the recorded functions, and nothing else.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
sed -n 's/^FUNCTION(\([a-z0-9_]*\),.*/\1/p' "$(dirname "$0")/interface.inc" | sort >"$folder/recorded"
"$1" --dynamic --defined-only "$2" | awk '{ print $3 }' | sort >"$folder/exported"
cd "$folder"
diff -u recorded exported
