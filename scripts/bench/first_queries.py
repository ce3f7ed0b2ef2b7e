#!/usr/bin/env python3
"""Time a workload on Drumlin alone, where nothing is settled: straight after the load, and after a restart.

usage: first_queries.py WORKLOAD.toml DATA.parquet --drumlin BINARY [--json OUT]      (needs Linux)

After the load there is no OPTIMIZE, so background merges run beside the queries; a time is the median of five runs
after a warm-up. Then the table is merged, and each query runs once on a new server whose files are in no page cache.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import psycopg
from compare import RUNS, postgres_rows, prepare_data, read_workload
from launch import launch


def run(conn: psycopg.Connection, sql: str) -> tuple[float, int]:
    """Milliseconds, and the rows read."""
    start = time.perf_counter()
    postgres_rows(conn, sql)
    milliseconds = (time.perf_counter() - start) * 1000
    last = "SELECT read_rows FROM system.query_log ORDER BY event_time_microseconds DESC LIMIT 1"
    return milliseconds, int(postgres_rows(conn, last)[0][0])


def drop_page_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--drumlin", required=True, help="the server's binary")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    args = parser.parse_args()
    work = read_workload(args.workload)
    literals = prepare_data(work, args.data)
    texts = {
        query["name"]: [query["sql"].format(literal) for literal in literals[query["literals"]][:RUNS]]
        for query in work["query"]
    }
    figures: dict[str, dict[str, float]] = {name: {} for name in texts}

    with tempfile.TemporaryDirectory() as root:
        folder = Path(root) / "drumlin"
        with launch(args.drumlin, folder) as server, server.connect() as conn:
            postgres_rows(conn, work["create"])
            postgres_rows(conn, work["load"].format(args.data.resolve()))
            peak_mib = server.peak_bytes() >> 20
            rows = int(postgres_rows(conn, f"SELECT count(*) FROM {work['table']}")[0][0])
            for name, variants in texts.items():
                times, reads = zip(*[run(conn, sql) for sql in variants][1:])
                figures[name] |= {"after load, ms": statistics.median(times), "% read": 100 * max(reads) / rows}
            postgres_rows(conn, f"OPTIMIZE TABLE {work['table']} FINAL")
            for name, variants in texts.items():
                figures[name]["% read, merged"] = 100 * max(run(conn, sql)[1] for sql in variants) / rows
        for name, variants in texts.items():
            drop_page_cache(folder)
            with launch(args.drumlin, folder) as server, server.connect() as conn:
                figures[name]["cold, ms"] = run(conn, variants[0])[0]

    print(" " * 34 + "".join(f"{title:>16}" for title in next(iter(figures.values()))))
    for name, row in figures.items():
        print(f"{name:34}" + "".join(f"{value:16.2f}" for value in row.values()))
    print(f"The load of {rows:,} rows peaked at {peak_mib} MiB of resident memory.")
    if args.json:
        args.json.write_text(json.dumps({"rows": rows, "peak_mib": peak_mib, "queries": figures}, indent=1))


if __name__ == "__main__":
    main()
