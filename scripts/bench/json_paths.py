#!/usr/bin/env python3
"""Time queries on a JSON path beside the same queries on a plain column that holds the same values.

usage: json_paths.py BINARY [--rows N]

A time is the median of the runs after a warm-up. The two forms take turns, and must give the same answer.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psycopg
from launch import launch

RUNS = 31

CREATE = """
    CREATE TABLE events (id Int64, host String, method String, code Int32, ms Int32, j JSON)
    ENGINE = MergeTree ORDER BY id"""

LOAD = """
    INSERT INTO events
    SELECT *, jsonb_build_object('host', host, 'trace', md5(id::text), 'ms', ms,
        'req', jsonb_build_object('method', method, 'code', code, 'path', '/items/' || id % 9973))
    FROM (
        SELECT id, 'web-' || id * 7919 % 10007 % 200 AS host,
            (ARRAY['GET', 'GET', 'GET', 'POST', 'PUT'])[1 + id * 104729 % 10009 % 5] AS method,
            (ARRAY[200, 200, 200, 200, 304, 404, 503])[1 + id * 15485863 % 10037 % 7] AS code,
            id * 32452843 % 10039 % 2000 AS ms
        FROM generate_series(1::bigint, {rows}) AS id
    ) AS fields"""

PLAIN = {"host": "host", "method": "method", "code": "code", "ms": "ms"}
PATHS = {"host": "j->>'host'", "method": "j.req.method", "code": "j.req.code::int", "ms": "(j->>'ms')::int"}

QUERIES = {
    "filter and group on one path": "SELECT {host}, count(*) FROM events WHERE {host} LIKE 'web-1%' GROUP BY 1",
    "filter one, group another": "SELECT {host}, count(*) FROM events WHERE {method} = 'POST' GROUP BY 1",
    "filter and group on a number": "SELECT {code}, count(*) FROM events WHERE {code} >= 300 GROUP BY 1",
    "average of a number by text": "SELECT {method}, avg({ms}) FROM events WHERE {code} = 200 GROUP BY 1",
}


def compare(conn: psycopg.Connection, query: str) -> list[float]:
    """Median milliseconds on plain columns, and on paths."""
    samples: list[list[float]] = [[], []]
    for _ in range(RUNS):
        answers = []
        for times, names in zip(samples, [PLAIN, PATHS]):
            start = time.perf_counter()
            answers.append(sorted(conn.execute(query.format(**names).encode()).fetchall()))
            times.append((time.perf_counter() - start) * 1000)
        if answers[0] != answers[1]:
            raise RuntimeError(f"the answers differ for: {query}")
    return [statistics.median(times[1:]) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--rows", type=int, default=5_000_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, launch(args.binary, Path(folder) / "data") as server:
        with server.connect() as conn:
            start = time.perf_counter()
            for statement in [CREATE, LOAD.format(rows=args.rows), "OPTIMIZE TABLE events FINAL"]:
                conn.execute(statement.encode())
            print(f"{args.rows} rows loaded and merged in {time.perf_counter() - start:.1f} s")
            print(f"{'':32}{'column, ms':>12}{'path, ms':>12}{'ratio':>8}")
            for name, query in QUERIES.items():
                plain, path = compare(conn, query)
                print(f"{name:32}{plain:12.2f}{path:12.2f}{path / plain:8.2f}", flush=True)


if __name__ == "__main__":
    main()
