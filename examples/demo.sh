#!/usr/bin/env bash
# Finds a model's slow line, mends a copy of the script, and measures the gain.
set -euo pipefail
slow=$(dirname "$0")/recurrent.py
mended=$(mktemp -d)/recurrent.py

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show stepwatch run --name slow "$slow"
show stepwatch explain "$slow"
sed -e 's/for place in range(64):/for pixel in gates.unbind(1):/' -e 's/gates\[:, place\]/pixel/' \
    "$slow" > "$mended"
show diff "$slow" "$mended" || true
show stepwatch run --quiet --name mended "$mended"
show stepwatch compare slow mended
