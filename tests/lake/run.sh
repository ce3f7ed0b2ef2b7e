#!/usr/bin/env bash
# Installs, fills and starts a lake, and runs the tests of this folder against it. See README.md.
# usage: run.sh DRUMLIN_BINARY [PYTEST_ARGUMENTS]
set -euo pipefail
DRUMLIN=$(realpath -e "$1")
shift
cd "$(dirname "$0")"
LAKE_DIR=${LAKE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/drumlin/lake}
export DRUMLIN LAKE_DIR PYTHONDONTWRITEBYTECODE=1

trap 'stack/lake.sh stop "$LAKE_DIR"' EXIT
LAKE_TOKEN_SECONDS=2 LAKE_FORCE_PAGES=1 stack/lake.sh fill "$LAKE_DIR"
LAKE_PORT=$(<"$LAKE_DIR/port") PYTHONPATH=stack AWS_EC2_METADATA_DISABLED=true \
    "$LAKE_DIR/venv/bin/python" -m pytest -q -p no:cacheprovider "$@"
