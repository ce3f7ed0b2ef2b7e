#!/usr/bin/env python3
"""Insert advertising data that drifts, and report the share of rows that a filter on either curve column reads.

usage: curve_drift.py BINARY [--curve zorder|hilbert] [--inserts 60] [--rows 500000] [--granule-rows 8192]

With each insert new advertisers and sites appear, and other ones are the busiest. The share is measured once the
background merges have settled, and again after OPTIMIZE FINAL. The run fails where a mean is over 4%.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psycopg
from launch import launch

SHARE_MAX = 0.04
SETTLED_SECONDS = 13
COLUMNS = ["advertiser_id", "site_id"]
INSERT = """INSERT INTO impressions
    SELECT floor(power(200000, random()))::bigint * 7919 % (100000 + 2000 * {step}),
        floor(power(2000000, random()))::bigint + 50 * {step} * (number % 2)::bigint, {step}
    FROM numbers({rows})"""


def first_value(conn: psycopg.Connection, sql: str) -> int:
    return int(conn.execute(sql.encode()).fetchall()[0][0])


def settle(conn: psycopg.Connection) -> None:
    last_busy = time.monotonic()
    while time.monotonic() - last_busy < SETTLED_SECONDS:
        if first_value(conn, "SELECT count(*) FROM system.merges"):
            last_busy = time.monotonic()
        time.sleep(0.1)


def rows_read(conn: psycopg.Connection, column: str, value: int) -> int:
    sql = f"SELECT sum(day) FROM impressions WHERE {column} = {value}"
    conn.execute(sql.encode())
    log = conn.execute("SELECT read_rows FROM system.query_log WHERE query = %s ORDER BY event_time DESC", [sql])
    return int(log.fetchall()[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--curve", choices=["zorder", "hilbert"], default="zorder")
    parser.add_argument("--inserts", type=int, default=60)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--granule-rows", type=int, default=8192)
    args = parser.parse_args()

    worst, total = 0.0, args.inserts * args.rows
    with tempfile.TemporaryDirectory() as root, launch(args.binary, Path(root)) as server:
        conn = server.connect()
        create = "CREATE TABLE impressions (advertiser_id UInt32, site_id UInt32, day Int32) ENGINE = MergeTree"
        settings = f"SETTINGS index_granularity = {args.granule_rows}"
        conn.execute(f"{create} ORDER BY {args.curve}(advertiser_id, site_id) {settings}".encode())
        for step in range(args.inserts):
            conn.execute(INSERT.format(step=step, rows=args.rows).encode())
        ranked = "SELECT {} FROM impressions GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 20 OFFSET 200"
        values = {column: [row[0] for row in conn.execute(ranked.format(column).encode())] for column in COLUMNS}
        settle(conn)
        for stage in ["settled", "merged"]:
            if stage == "merged":
                conn.execute("OPTIMIZE TABLE impressions FINAL")
            parts = first_value(conn, "SELECT count(*) FROM system.parts WHERE active")
            for column in COLUMNS:
                shares = [rows_read(conn, column, value) / total for value in values[column]]
                worst = max(worst, statistics.mean(shares))
                print(
                    f"{stage:8}{parts:3} parts  {column:14} mean {statistics.mean(shares):.2%}, most {max(shares):.2%}"
                )
    sys.exit(worst > SHARE_MAX)


if __name__ == "__main__":
    main()
