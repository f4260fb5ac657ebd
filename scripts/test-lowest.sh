#!/bin/sh
# Runs the main jobs on Python 3.10, with each dependency at the lowest version that pyproject.toml
# admits. Arguments go to pytest, in place of the usual tests.
set -eu
cd "$(dirname "$0")/.."
venv=$PWD/.venv-lowest
uv=${UV:-.venv/bin/uv}

if [ -x "$venv/bin/python" ]; then
    :
elif python3.10 -V >/dev/null 2>&1; then
    python3.10 -m venv "$venv"
elif command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$venv" -c conda-forge python=3.10
else
    echo "Install Python 3.10, or micromamba to fetch it." >&2
    exit 1
fi
"$uv" pip compile --quiet --python "$venv/bin/python" --resolution lowest-direct pyproject.toml \
    >"$venv/lowest.txt"
"$uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode \
    --requirement "$venv/lowest.txt" --editable . \
    hypothesis pandas psutil pytest pytest-timeout scikit-learn xlsxwriter

[ $# -gt 0 ] || set -- tests/cli/test_jobs.py tests/client tests/tables tests/core/linalg/test_compiled.py \
    tests/home/test_formats.py tests/jobs/test_shards.py tests/node/test_network.py
exec "$venv/bin/python" -m pytest -q "$@"
