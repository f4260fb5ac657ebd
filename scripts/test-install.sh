#!/usr/bin/env bash
# Install a wheel, and then the committed tree by its git URL, and run a job with each from elsewhere.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export COLONNADE_HOME=$scratch/home

"$checkout/.venv/bin/uv" build --quiet --wheel --out-dir dist "$checkout"
python3 -m venv venv
for source in dist/*.whl "git+file://$checkout"; do
  venv/bin/pip install --quiet "$source"
  venv/bin/colonnade demo --write data
  venv/bin/colonnade kmeans data/bank.csv data/telco.csv --label churned -k 4 --out segments.csv
  [ "$(tail -n +2 segments.csv | cut -d, -f2 | sort -u | wc -l)" -eq 4 ]
  echo "Four segments, installed from $source"
  venv/bin/pip uninstall --quiet --yes colonnade
  rm -r data segments.csv
done
