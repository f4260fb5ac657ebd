#!/bin/sh
# Installs Colonnade beside FATE 2.2's pins in .venv-fate, and runs the tests marked `fate`.
# Arguments go to pytest. PYTHON names a Python 3.11, which FATE's pins need.
set -eu
cd "$(dirname "$0")/.."
venv=.venv-fate

if [ ! -f "$venv/pip-check-before" ]; then
    "${PYTHON:-python3.11}" -m venv --clear "$venv"
    # FATE needs torch and leaves its version open. Point pip at a CPU build to save gigabytes.
    "$venv/bin/pip" install --quiet torch==2.13.0
    "$venv/bin/pip" install --quiet pyfate==2.2.0 pandas==2.1.4 "setuptools<81"
    "$venv/bin/pip" check >"$venv/pip-check-before" || true
fi

# With no constraints, as a FATE site would install it.
"$venv/bin/pip" install --quiet --editable . pytest pytest-timeout
"$venv/bin/pip" check >"$venv/pip-check-after" || true
if grep -vxF -e "No broken requirements found." -f "$venv/pip-check-before" "$venv/pip-check-after"
then
    echo "Installing Colonnade broke the requirements above." >&2
    rm "$venv/pip-check-before" # Start afresh next time.
    exit 1
fi
echo "pip check is no worse with Colonnade: $(cat "$venv/pip-check-after")"

exec "$venv/bin/python" -m pytest -m fate tests/fate "$@"
