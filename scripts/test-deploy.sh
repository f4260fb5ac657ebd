#!/bin/sh
# Runs the tests marked `deploy`. They make network and mount namespaces, so they need root on Linux.
# Tools that are missing come from Debian and from conda-forge, the latter into .venv-tools.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/.venv-tools/bin:$PATH

has() { command -v "$1" >/dev/null; }

if [ "$(id -u)" -ne 0 ]; then
    echo "The deployment tests make network namespaces. Run them as root." >&2
    exit 1
fi
if ! has ip || ! has nft || ! has jq; then
    apt-get update -qq
    apt-get install -qq -y iproute2 jq nftables
fi
if ! has grpcurl || ! { has docker-compose || docker compose version >/dev/null 2>&1; }; then
    if ! has micromamba; then
        echo "Install grpcurl and Docker Compose, or micromamba to fetch them." >&2
        exit 1
    fi
    micromamba create -q -y -p "$PWD/.venv-tools" -c conda-forge docker-compose grpcurl
fi
exec .venv/bin/python -m pytest -m deploy "$@"
