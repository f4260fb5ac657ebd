#!/bin/sh
# Builds the image with buildah, and runs the tests marked `deploy` on it. They make network and
# mount namespaces, so they need root on Linux. Tools that are missing come from Debian and from
# conda-forge, the latter into .venv-tools. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.venv-tools
PATH=$tools/bin:$PATH

has() { command -v "$1" >/dev/null; }

if [ "$(id -u)" -ne 0 ]; then
    echo "The deployment tests make network namespaces. Run them as root." >&2
    exit 1
fi
if ! has ip || ! has nft || ! has jq || ! has buildah || ! has mmdebstrap; then
    apt-get update -qq
    apt-get install -qq -y buildah iproute2 jq mmdebstrap nftables
fi
if ! has grpcurl || ! { has docker-compose || docker compose version >/dev/null 2>&1; }; then
    if ! has micromamba; then
        echo "Install grpcurl and Docker Compose, or micromamba to fetch them." >&2
        exit 1
    fi
    micromamba create -q -y -p "$tools" -c conda-forge docker-compose grpcurl
fi

# Debian's own Python 3.11 stands in for the Dockerfile's base, so no image registry is needed.
export COLONNADE_BASE_TAR="$tools/base.tar"
if [ ! -f "$COLONNADE_BASE_TAR" ]; then
    mkdir -p "$tools"
    mmdebstrap --quiet --variant=essential \
        --include=libstdc++6,passwd,python3-venv,python-is-python3 bookworm "$tools/partial.tar"
    mv "$tools/partial.tar" "$COLONNADE_BASE_TAR"
fi
exec .venv/bin/python -m pytest -m deploy tests/deploy "$@"
