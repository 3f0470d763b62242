#!/usr/bin/env bash
# Installs the committed code into clean environments outside the checkout, and runs it.
# The arguments are interpreters, oldest first. The first also gets the oldest dependencies.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH STEPWATCH_DIR
export STEPWATCH_STRICT=1 PIP_DISABLE_PIP_VERSION_CHECK=1
git clone -q "$root" source
"$1" -m venv builder
builder/bin/pip install -q build
builder/bin/python -m build -o dist source >/dev/null
cat >job.py <<'PYTHON'
import sys, time
import stepwatch as sw

assert sw._recorder.hot.IN_C == (sys.argv[1] == "C")
for _ in sw.epochs(2):
    for _ in sw.steps(time.sleep(0.01) for _ in range(30)):
        with sw.phase("forward"):
            sw.log(loss=1.0)
PYTHON

check() {
    echo "$("$1" -V), $2"
    env/bin/stepwatch run job.py "$3" 2>&1 | grep Input-bound >/dev/null
    env/bin/stepwatch report --html page.html >/dev/null 2>&1
    env/bin/stepwatch compare job job >/dev/null
    env/bin/stepwatch export --to csv 2>/dev/null
    env/bin/stepwatch tune --budget 20s job.py "$3" 2>/dev/null | grep -i "nothing found" >/dev/null
    { env/bin/stepwatch selftest 2>&1 || true; } | grep "pip install torch" >/dev/null
    env/bin/pip uninstall -qy stepwatch
}

"$1" -m venv env
floors=$(grep -A 1 '^dependencies' source/pyproject.toml | grep -o '[a-z0-9]*>=[0-9.]*' | sed 's/>=/==/')
# shellcheck disable=SC2086
env/bin/pip install -q $floors dist/*.whl
check "$1" "the oldest dependencies" C
for python in "$@"; do
    "$python" -m venv --clear env
    install="env/bin/pip install -q --no-cache-dir"
    CC=none $install dist/*.whl
    check "$python" "a wheel" C
    $install dist/*.tar.gz
    check "$python" "an sdist" C
    CC=none $install dist/*.tar.gz
    check "$python" "an sdist, with no compiler" Python
    $install "git+file://$work/source"
    check "$python" "a git URL" C
done
