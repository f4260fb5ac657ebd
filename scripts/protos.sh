#!/usr/bin/env bash
# Generate the stubs under the folder given (default: this checkout).
# The generator is the oldest that we support, since generated code sets the version floors.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-.}
tools=.venv-protos
if [ ! -x $tools/bin/protoc-gen-mypy ]; then
  python3 -m venv $tools
  $tools/bin/pip install --quiet grpcio-tools==1.62.1 mypy-protobuf==3.6.0 'setuptools<81'
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
protoc() { PATH=$tools/bin:$PATH $tools/bin/python -W ignore -m grpc_tools.protoc -Iprotos "$@"; }
protoc --python_out="$scratch" --mypy_out=quiet:"$scratch" protos/colonnade/v1/*.proto
protoc --grpc_python_out="$scratch" --mypy_grpc_out=quiet:"$scratch" \
  $(grep -l '^service ' protos/colonnade/v1/*.proto)

# The published protocols run in the core, so their messages, which import nothing, live there.
mkdir -p "$out/common/colonnade_core/messages" "$out/services/colonnade/v1"
for stub in "$scratch"/colonnade/v1/*; do
  case $(basename "$stub") in
    paillier_pb2* | permuted_pb2*) cp "$stub" "$out/common/colonnade_core/messages/" ;;
    *) cp "$stub" "$out/services/colonnade/v1/" ;;
  esac
done
