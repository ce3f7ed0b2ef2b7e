#!/usr/bin/env python3
"""Run the 22 queries of tpch.sql on Drumlin, ClickHouse and DuckDB, and check Drumlin's answers against DuckDB's.

usage: tpch.py DATA_FOLDER --drumlin BINARY [--json OUT]
needs: chdb (ClickHouse, embedded), duckdb, psycopg 3, and tpchgen-cli where DATA_FOLDER is missing

Every engine runs on all cores, on tables of its own in the order of their primary keys. A query's time is the median of
three runs after a warm-up. Drumlin's includes the TCP round trip; the peers run in this process. ClickHouse gets
`join_use_nulls`, without which its answer to query 13 is wrong, and loses its cache of earlier queries' conditions.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import duckdb
from chdb import session
from launch import launch

Rows = Sequence[Sequence[Any]]
Run = Callable[[str], Rows]


def read_sql() -> tuple[dict[str, str], list[str]]:
    """Each table's CREATE statement, and the queries."""
    text = re.sub(r"--.*", "", Path(__file__).with_name("tpch.sql").read_text())
    statements = [statement.strip() for statement in text.split(";") if statement.strip()]
    tables = {sql.split()[2]: sql for sql in statements if sql.startswith("CREATE")}
    return tables, statements[len(tables) :]


def load_merge_trees(run: Run, tables: dict[str, str], data: Path) -> None:
    for table, create in tables.items():
        run(create)
        run(f"INSERT INTO {table} SELECT * FROM file('{data / table}.parquet')")
        run(f"OPTIMIZE TABLE {table} FINAL")


def open_drumlin(stack: ExitStack, binary: str, folder: Path) -> Run:
    connection = stack.enter_context(stack.enter_context(launch(binary, folder)).connect())

    def run(sql: str) -> Rows:
        cursor = connection.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []

    return run


def open_clickhouse(stack: ExitStack, folder: Path) -> Run:
    house = stack.enter_context(session.Session(str(folder)))
    house.query("SET join_use_nulls = 1, use_query_condition_cache = 0")
    return lambda sql: [json.loads(line) for line in house.query(sql, "JSONCompactEachRow").bytes().splitlines()]


def open_duckdb(stack: ExitStack, path: Path, tables: dict[str, str], data: Path) -> Run:
    duck = stack.enter_context(duckdb.connect(str(path)))
    duck.execute("SET enable_progress_bar = false")
    for table in tables:
        duck.execute(f"CREATE TABLE {table} AS FROM '{data / table}.parquet'")
    duck.execute("CHECKPOINT")
    return lambda sql: duck.execute(sql).fetchall()


def is_same(found: Rows, expected: Rows) -> bool:
    """Exactly, but for the quotients that DuckDB computes as floats."""

    def is_same_value(value: Any, wanted: Any) -> bool:
        return math.isclose(value, wanted, rel_tol=1e-9) if isinstance(wanted, float) else bool(value == wanted)

    return len(found) == len(expected) and all(all(map(is_same_value, *rows)) for rows in zip(found, expected))


def measure(run: Run, sql: str, runs: int) -> tuple[float, Rows]:
    """The median milliseconds, and the answer."""
    rows, times = run(sql), []
    for _ in range(runs):
        start = time.perf_counter()
        run(sql)
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times), rows


def show(label: str, figures: dict[str, float]) -> None:
    print(f"{label:16}" + "".join(f"{value:12.1f}" for value in figures.values()), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--drumlin", required=True, help="the server's binary")
    parser.add_argument("--scale", default="1", help="the scale factor, where the data is yet to be generated")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    args = parser.parse_args()

    data, (tables, queries) = args.data.resolve(), read_sql()
    if not data.exists():
        subprocess.run(["tpchgen-cli", "parquet", "-s", args.scale, f"--output-dir={data}"], check=True)
    times: dict[str, dict[str, float]] = {}
    wrong = []
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engines = {
            "drumlin": open_drumlin(stack, args.drumlin, root / "drumlin"),
            "clickhouse": open_clickhouse(stack, root / "clickhouse"),
        }
        for run in engines.values():
            load_merge_trees(run, tables, data)
        engines["duckdb"] = open_duckdb(stack, root / "duck.db", tables, data)
        print(f"{'ms':16}" + "".join(f"{name:>12}" for name in engines))
        for number, sql in enumerate(queries, 1):
            label, results = f"query {number}", {name: measure(run, sql, args.runs) for name, run in engines.items()}
            times[label] = {name: milliseconds for name, (milliseconds, _) in results.items()}
            show(label, times[label])
            if not is_same(results["drumlin"][1], results["duckdb"][1]):
                wrong.append(label)
    mean = {name: statistics.geometric_mean(row[name] for row in times.values()) for name in engines}
    show("geometric mean", mean)
    print(f"{len(queries) - len(wrong)} of {len(queries)} answers are right", *wrong, sep="; wrong: ")
    if args.json:
        args.json.write_text(json.dumps({"queries": times, "mean": mean, "wrong": wrong}, indent=1))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
