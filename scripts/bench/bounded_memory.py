#!/usr/bin/env python3
"""Load, merge, group and sort more logs than fit in the memory limit, and report the server's peak resident memory.

usage: bounded_memory.py BINARY LOGS.parquet [--copies N] [--limit-mib 1024]

make_logs.py writes the file. With --copies, it is loaded that many times in one statement, and each copy's messages
get a suffix, so that they stay distinct. Each step prints its time and peak as it ends. The run fails where a step
fails, or the peak is more than a quarter over the limit.
"""

import argparse
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import psycopg
from launch import launch

MIB = 1 << 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("logs", type=Path)
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--limit-mib", type=int, default=1024)
    args = parser.parse_args()

    work = tomllib.loads(Path(__file__).with_name("logs.toml").read_text())
    table, source = work["table"], "file('{}')".format(str(args.logs.resolve()).replace("'", "''"))
    flags = ["--memory-limit", f"{args.limit_mib}MiB"]
    with tempfile.TemporaryDirectory() as root, launch(args.binary, Path(root), *flags) as server:
        conn = server.connect()
        conn.execute(work["create"])
        names = [column.name for column in conn.execute(f"TABLE {table}").description or []]
        copies = [
            ", ".join(f"message || ' {n}'" if n and c == "message" else c for c in names) for n in range(args.copies)
        ]
        load = f"INSERT INTO {table} " + " UNION ALL ".join(f"SELECT {columns} FROM {source}" for columns in copies)
        highest, has_failed = 0, False

        def step(name: str, sql: str) -> int:
            nonlocal highest, has_failed
            print(f"{name:18}", end="", flush=True)
            start = time.perf_counter()
            try:
                cursor = conn.execute(sql.encode())
                count, outcome = cursor.rowcount, str(cursor.fetchall() if cursor.description else cursor.statusmessage)
            except psycopg.Error as error:
                count, outcome, has_failed = 0, f"failed with {error.sqlstate}: {error}", True
            seconds, peak = time.perf_counter() - start, server.peak_bytes()
            highest = max(highest, peak)
            print(f"{seconds:8.1f} s{peak / MIB:8.0f} MiB   {outcome}", flush=True)
            return count

        rows = step("load", load)
        if has_failed:
            sys.exit(1)
        step("OPTIMIZE FINAL", f"OPTIMIZE TABLE {table} FINAL")
        step("GROUP BY message", f"SELECT count(*), sum(c) FROM (SELECT count(*) AS c FROM {table} GROUP BY message) g")
        # The offset makes the server sort every row, and spares this script from receiving them.
        sort = f"SELECT event_time, left(message, 30) FROM {table} ORDER BY message, event_time OFFSET {rows - 1}"
        step("ORDER BY message", sort)
    print(f"{rows} rows: a peak of {highest / MIB:.0f} MiB under a limit of {args.limit_mib} MiB")
    sys.exit(has_failed or highest > args.limit_mib * MIB * 1.25)


if __name__ == "__main__":
    main()
