#!/usr/bin/env python3
"""Measure how the server shares itself: many dashboards, a dashboard beside heavy work, cancels and start-up.

usage: concurrency.py BINARY LOGS.parquet [--seconds 5]      (make_logs.py writes the file; needs pgbench)

The dashboard query is "errors by logger" of logs.toml, with another literal in each run.
"""

import argparse
import statistics
import subprocess
import tempfile
import threading
import time
import tomllib
from contextlib import suppress
from pathlib import Path

import psycopg
from launch import Server, launch

WORK = tomllib.loads(Path(__file__).with_name("logs.toml").read_text())
TABLE = WORK["table"]
FULL_SCAN = f"SELECT sum(length(upper(message))) FROM {TABLE}"
CANCELLED = {
    "scan": f"SELECT count(*) FROM {TABLE} WHERE md5(repeat(message, 20)) = ''",
    "grouping": "SELECT max(c) FROM (SELECT count(*) AS c FROM numbers(1000000000) GROUP BY number) g",
    "sort": "SELECT number FROM numbers(1000000000) ORDER BY number * 7919 % 100003 OFFSET 999999999",
    "join": f"SELECT max(a.thread_id + b.source_line) FROM {TABLE} a JOIN {TABLE} b USING (level)",
    "window": "SELECT max(s) FROM (SELECT sum(number) OVER (ORDER BY -number) AS s FROM numbers(1000000000)) w",
    "recursion": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r",
    "load": f"INSERT INTO other SELECT t.* FROM {TABLE} t, numbers(1000)",
}


def dashboards(server: Server, connections: int, seconds: int) -> list[float]:
    """The milliseconds of every query that the connections ran."""
    with tempfile.TemporaryDirectory() as folder:
        query = WORK["query"][0]["sql"].replace("'{}'", "timestamptz '2026-01-01' + :minute * interval '1 minute'")
        Path(folder, "query.sql").write_text(f"\\set minute random(10, 59)\n{query};\n")
        command = ["pgbench", "-n", "-f", "query.sql", f"-c{connections}", f"-T{seconds}", "-l", server.url]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        lines = next(Path(folder).glob("pgbench_log*")).read_text().splitlines()
        return [int(line.split()[2]) / 1000 for line in lines]


def show(label: str, times: list[float], seconds: int) -> tuple[float, float]:
    median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"{label:28}{len(times) / seconds:8.0f} queries/s   median {median:7.2f} ms   p99 {p99:7.2f} ms", flush=True)
    return median, p99


class Repeated(threading.Thread):
    """Runs a statement again and again, until it is cancelled."""

    def __init__(self, server: Server, sql: str) -> None:
        super().__init__()
        self.conn, self.sql, self.was_cancelled = server.connect(), sql, False
        self.start()

    def run(self) -> None:
        with suppress(psycopg.errors.QueryCanceled):
            while True:
                self.conn.execute(self.sql.encode())
        self.was_cancelled = True

    def cancel(self) -> float:
        """The milliseconds until the client has the error."""
        start = time.perf_counter()
        while self.is_alive():
            self.conn.cancel_safe()
            self.join(0.02)
        if not self.was_cancelled:
            raise RuntimeError(f"failed: {self.sql}")
        return (time.perf_counter() - start) * 1000


def sharing(server: Server, load: str, seconds: int) -> None:
    dashboards(server, 1, 1)
    idle_median, idle_p99 = show("1 connection", dashboards(server, 1, seconds), seconds)
    for connections in (2, 64):
        show(f"{connections} connections", dashboards(server, connections, seconds), seconds)
    heavy = [Repeated(server, load), Repeated(server, FULL_SCAN)]
    try:
        _, p99 = show("1, beside a load and a scan", dashboards(server, 1, 2 * seconds), 2 * seconds)
    finally:
        for statement in heavy:
            statement.cancel()
    print(f"That p99 is {p99 / idle_p99:.1f} times the idle p99, and {p99 / idle_median:.1f} times the idle median.")


def cancels(server: Server) -> None:
    for name, sql in CANCELLED.items():
        statement = Repeated(server, sql)
        time.sleep(1)
        answered = statement.cancel()
        before = server.cpu_seconds()
        time.sleep(0.5)
        print(f"cancel {name:10}{answered:7.1f} ms, then {(server.cpu_seconds() - before) * 1000:5.0f} ms of CPU")


def start_up(binary: str, folder: Path) -> None:
    with launch(binary, folder) as server, server.connect() as conn:
        table = "CREATE TABLE t{0} AS SELECT number, 'row ' || number AS name FROM numbers(100);"
        conn.execute("".join(table.format(n) for n in range(1000)).encode())
        conn.execute("VACUUM FULL")
    start = time.perf_counter()
    with launch(binary, folder) as server, server.connect() as conn:
        conn.execute("SELECT count(name) FROM t999")
        print(f"start-up and first query with 1,000 tables: {(time.perf_counter() - start) * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("logs", type=Path)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--only", choices=["sharing", "cancels", "start-up"])
    args = parser.parse_args()

    load = WORK["load"].format(str(args.logs.resolve()).replace("'", "''"))
    with tempfile.TemporaryDirectory() as root:
        if args.only in (None, "start-up"):
            start_up(args.binary, Path(root, "many"))
        if args.only == "start-up":
            return
        with launch(args.binary, Path(root, "logs")) as server, server.connect() as conn:
            for sql in (WORK["create"], WORK["create"].replace(TABLE, "other"), load, f"OPTIMIZE TABLE {TABLE} FINAL"):
                conn.execute(sql)
            if args.only != "cancels":
                sharing(server, load.replace(TABLE, "other"), args.seconds)
            if args.only != "sharing":
                conn.execute("TRUNCATE other")
                cancels(server)


if __name__ == "__main__":
    main()
