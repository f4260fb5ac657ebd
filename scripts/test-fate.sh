#!/bin/sh
# Installs Colonnade beside FATE 2.2 on Python 3.10, in .venv-fate, and runs the tests marked `fate`.
# Arguments go to pytest. FATE-Flow runs in namespaces of its own, so this needs Linux.
set -eu
cd "$(dirname "$0")/.."
venv=$PWD/.venv-fate

for tool in micromamba ip lsof; do
    if ! command -v $tool >/dev/null; then
        echo "The FATE tests need micromamba, ip (iproute2) and lsof. Install $tool." >&2
        exit 1
    fi
done
if [ ! -f "$venv/.ready" ]; then
    # FATE leaves torch's version open, and pip would fetch gigabytes of CUDA with it.
    micromamba create -q -y -p "$venv" -c conda-forge \
        python=3.10 pip numpy=1.26.4 'pytorch=2.3.1=cpu_generic*'
    "${UV:-.venv/bin/uv}" pip install --quiet --python "$venv/bin/python" --compile-bytecode \
        pyfate==2.2.0 fate-flow==2.2.0 fate-client==2.2.0 pandas==2.1.4 "setuptools<81" \
        pytest pytest-timeout
    touch "$venv/.ready"
fi

# As docs/fate.md has a site install it.
"$venv/bin/pip" install --quiet --editable . fate-flow==2.2.0
"$venv/bin/pip" check

exec "$venv/bin/python" -m pytest -m fate tests/fate "$@"
