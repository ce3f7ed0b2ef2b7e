#!/usr/bin/env bash
# Builds Drumlin, makes the data, runs the query benchmarks beside ClickHouse and DuckDB, and redraws their chart.
# usage: run.sh FOLDER      (FOLDER keeps the tools, about 2 GB of data, and the figures as JSON)
set -euo pipefail
mkdir -p "${1:?usage: run.sh FOLDER}"
work=$(realpath "$1")
cd "$(dirname "$0")/../.."
cargo build --release --locked
drumlin=$(realpath "${CARGO_TARGET_DIR:-target}/release/drumlin")

python3 -m venv "$work/venv"
export PATH="$work/venv/bin:$PATH" PYTHONDONTWRITEBYTECODE=1
pip install --quiet -r scripts/bench/requirements.txt tpchgen-cli
cd scripts/bench
[[ -f $work/logs.parquet ]] || python make_logs.py "$work/logs.parquet"
[[ -f $work/logs-more.parquet ]] || python make_logs.py "$work/logs-more.parquet" --seed 2
ln -sf logs-more.parquet "$work/logs-unseen.parquet"
[[ -f $work/prose.parquet ]] || python make_prose.py "$work/prose.parquet"

for workload in logs logs-more logs-unseen ads prose; do
  echo "== $workload"
  python compare.py "$workload.toml" "$work/$workload.parquet" --drumlin "$drumlin" --json "$work/$workload.json"
done
python first_queries.py logs.toml "$work/logs.parquet" --drumlin "$drumlin" --json "$work/first.json"
python tpch.py "$work/tpch" --drumlin "$drumlin" --json "$work/tpch.json"
python chart.py "$work/logs.json" ../../docs/images/performance.svg --title "10 million log rows, $(nproc) cores"
