#!/usr/bin/env bash
# Install the clients, start a server of our own on a free loopback port, and run every client check against it.
# usage: all.sh BINARY FOLDER      (FOLDER keeps the clients between runs; see setup.sh for what it needs)
set -euo pipefail
usage="usage: all.sh BINARY FOLDER"
binary=$(realpath "${1:?$usage}") tools=${2:?$usage} here=$(dirname "$0")

cmp -s "$here/setup.sh" "$tools/installed-by.sh" || {
  bash "$here/setup.sh" "$tools"
  cp "$here/setup.sh" "$tools/installed-by.sh"
}

work=$(mktemp -d)
touch "$work/log"
DRUMLIN_PASSWORD=drumlin "$binary" serve --data "$work/data" --listen 127.0.0.1 --port 0 >"$work/log" &
server=$!
trap 'kill "$server" 2>/dev/null; wait "$server" || true; rm -rf "$work"' EXIT
until address=$(grep -m1 -oE '127\.0\.0\.1:[0-9]+' "$work/log"); do
  kill -0 "$server"
  sleep 0.05
done

url=postgresql://postgres:drumlin@$address/postgres
bash "$here/run.sh" "$tools" "$url"
bash "$here/run.sh" "$tools" "$url" "psql_versions pg_dump"
