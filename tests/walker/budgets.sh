#!/usr/bin/env bash
# Runs budgets.py, after installing NVIDIA's compiler and disassembler in the build folder.
set -euo pipefail
here=${srcdir:?}/tests/walker
tools=tests/walker/tools
if ! cmp --quiet "$here/requirements.txt" $tools/requirements.txt; then
    python3 -m venv --clear $tools
    $tools/bin/pip install --quiet --disable-pip-version-check -r "$here/requirements.txt"
    cat "$here/requirements.txt" >$tools/requirements.txt
fi
exec python3 -B "$here/budgets.py" $tools "$@"
