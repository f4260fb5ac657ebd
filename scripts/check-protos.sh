#!/usr/bin/env bash
# Fail if the committed stubs are not what the protos generate.
set -euo pipefail
cd "$(dirname "$0")/.."
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
scripts/protos.sh "$fresh"
for folder in common/colonnade_core/messages services/colonnade/v1; do
  diff -rq -x __init__.py -x __pycache__ "$fresh/$folder" "$folder" ||
    { echo "The stubs are stale: run 'make protos'." >&2; exit 1; }
done
