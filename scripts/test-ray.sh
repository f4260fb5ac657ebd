#!/bin/sh
# Runs the tests marked `ray`, in an environment with that extra. They start Ray only in network
# namespaces that lead nowhere, so they need root, ip and nft. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
if [ "$(id -u)" -ne 0 ]; then
    echo "The Ray tests make network namespaces. Run them as root." >&2
    exit 1
fi
.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .venv-ray
.venv/bin/uv pip install --quiet --python .venv-ray/bin/python --compile-bytecode \
    --constraint requirements-dev.txt --editable '.[ray]' hypothesis psutil pytest pytest-timeout
exec .venv-ray/bin/python -m pytest -q -m 'ray and not slow' tests/on_ray --timeout 900 "$@"
