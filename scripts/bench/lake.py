#!/usr/bin/env python3
"""Time a query on an Iceberg table, its load, and the query on the loaded table, in Drumlin and in ClickHouse.

usage: lake.py DATA.parquet --drumlin BINARY [--lake DIR] [--keep-lake]

DATA, from make_logs.py, becomes a table in the test lake (tests/lake), whose S3 server and catalog run on this machine
too. Both engines attach the catalog with the same statement, and use their default settings on all cores. A query's
time is the median of five runs after a warm-up, each with another literal. Answers are checked against ClickHouse's.
Drumlin keeps the bytes that it has fetched, so its query on the lake is also timed with that cache off.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import tomllib
from contextlib import ExitStack
from pathlib import Path

from chdb import session
from compare import Engine, Rows, postgres_rows, time_query, timed
from launch import launch

HERE = Path(__file__).resolve().parent
LAKE_SCRIPT = HERE.parents[1] / "tests/lake/stack/lake.sh"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
SOURCE = "unity.`icebench.single_day_log`"
QUERY = """SELECT logger_name, count() AS c FROM {table}
    WHERE thread_name = 'TCPHandler' AND instance_type = 'm6i.4xlarge' AND hasToken(message, 'error')
    AND logger_name <> '{{}}' GROUP BY logger_name ORDER BY c DESC, logger_name LIMIT 5"""
LITERALS = [f"run {number}" for number in range(6)]


def open_engines(stack: ExitStack, binary: str, attach: str) -> dict[str, Engine]:
    work = tomllib.loads((HERE / "logs.toml").read_text())
    load = [work["create"], f"INSERT INTO {work['table']} SELECT * FROM {SOURCE}"]
    optimize = f"OPTIMIZE TABLE {work['table']} FINAL"
    root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    connection = stack.enter_context(stack.enter_context(launch(binary, root / "drumlin")).connect())
    house = stack.enter_context(session.Session(str(root / "clickhouse")))

    def house_rows(sql: str) -> Rows:
        return [json.loads(line) for line in house.query(sql, "JSONCompactEachRow").bytes().splitlines()]

    runs = {"drumlin": lambda sql: postgres_rows(connection, sql), "clickhouse": house_rows}
    for run in runs.values():
        run(attach)
    # A chdb session that ends while attached tries to drop every table of the catalog.
    stack.callback(house_rows, "DETACH DATABASE unity")
    return {name: Engine(run, lambda: 0, load, optimize) for name, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--drumlin", required=True)
    parser.add_argument("--lake", default=CACHE / "drumlin/bench-lake", help="where the lake is installed")
    parser.add_argument("--keep-lake", action="store_true", help="use the tables of an earlier run")
    arguments = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

    if not arguments.keep_lake:
        subprocess.run([LAKE_SCRIPT, "setup", arguments.lake, arguments.data], check=True)
    with ExitStack() as stack:
        stack.callback(lambda: subprocess.run([LAKE_SCRIPT, "stop", arguments.lake], check=False))
        attach = subprocess.check_output([LAKE_SCRIPT, "start", arguments.lake], text=True)
        engines = open_engines(stack, arguments.drumlin, attach)
        drumlin, on_lake, on_table = (
            engines["drumlin"],
            QUERY.format(table=SOURCE),
            QUERY.format(table="single_day_log"),
        )
        times = {"query on the lake": time_query(engines, on_lake, LITERALS)}
        drumlin.run("SET use_remote_cache = off")
        times["the same, cache off"] = time_query(engines, on_lake, LITERALS)
        times["load"] = {"drumlin": timed(drumlin, *drumlin.load)[0] * 1000}
        drumlin.run(drumlin.settle)
        table_ms = statistics.median(timed(drumlin, on_table.format(literal))[0] for literal in LITERALS) * 1000
        if drumlin.run(on_table.format("")) != drumlin.run(on_lake.format("")):
            raise RuntimeError("the loaded table and the lake gave different answers")
        times["load"]["clickhouse"] = timed(engines["clickhouse"], *engines["clickhouse"].load)[0] * 1000

    print(f"{'':20}{'drumlin':>12}{'clickhouse':>12}{'lead':>8}")
    for step, ms in times.items():
        print(f"{step:20}{ms['drumlin']:9.1f} ms{ms['clickhouse']:9.1f} ms{ms['clickhouse'] / ms['drumlin']:7.2f}x")
    gain = times["query on the lake"]["drumlin"] / table_ms
    print(f"On MergeTree, Drumlin's query takes {table_ms:.1f} ms: {gain:.0f} times as fast as on the lake.")


if __name__ == "__main__":
    main()
