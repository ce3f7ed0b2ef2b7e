#!/usr/bin/env bash
# Makes the data folder that later releases must open. Run it once for each new format.
# usage: make.sh BINARY FOLDER      (such as tests/format/folder-1; needs psql)
set -euo pipefail
binary=${1:?} folder=${2:?}
[[ ! -e $folder ]] || { echo "$folder exists" >&2 && exit 1; }

coproc server { DRUMLIN_PASSWORD=drumlin exec "$binary" serve --data "$folder" --listen 127.0.0.1 --port 0; }
pid=$server_PID
trap 'kill -9 "$pid"' EXIT
read -r announcement <&"${server[0]}"
psql -Xq -v ON_ERROR_STOP=1 -f "$(dirname "$0")/make.sql" "postgresql://postgres:drumlin@${announcement##* }/postgres"

# A kill leaves records in the log to be replayed. The metadata store is rebuilt from them.
trap - EXIT
kill -9 "$pid"
wait "$pid" 2>/dev/null || true
rm -r "$folder"/{metadata,scratch,lock}
