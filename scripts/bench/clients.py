#!/usr/bin/env python3
"""Time what clients do all day: a prepared SELECT 1, and reading the catalog of 1,000 tables.

usage: clients.py BINARY FOLDER [--postgres URL]
needs: psycopg 3, the FOLDER that tests/clients/setup.sh filled (psql, pgbench, the JDBC driver), and a JDK

pgbench's rate is the best of three rounds, taken in turn on each server. The time of `\\d` is the median of 20, on
one connection and each of another table; that of getColumns is the median of 100. PostgreSQL gets a database
of its own, which is dropped afterwards.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from launch import launch

TABLES, DESCRIBED, ROUNDS, ROUND_SECONDS = 1000, 20, 3, 2
COLUMNS = """id bigint PRIMARY KEY, name varchar(40) NOT NULL, note text, amount numeric(12,2) DEFAULT 0, day date,
    at timestamptz DEFAULT now(), paid boolean, tags text[], extra jsonb, n int CHECK (n > 0)"""


def output(*command: str | Path, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


class Clients:
    def __init__(self, folder: Path) -> None:
        self.programs, self.driver = folder / "pg/bin", folder / "postgresql.jar"

    def psql(self, url: str, script: str) -> str:
        return output(self.programs / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", url, stdin=script)

    @contextmanager
    def own_database(self, url: str) -> Iterator[str]:
        name = f"clients_bench_{os.getpid()}"
        self.psql(url, f"CREATE DATABASE {name}")
        try:
            yield urlsplit(url)._replace(path=name).geturl()
        finally:
            self.psql(url, f"DROP DATABASE {name}")

    def selects_per_second(self, url: str, connections: int) -> float:
        flags = ["-n", "-M", "prepared", "-f", "-", f"-c{connections}", f"-T{ROUND_SECONDS}"]
        return float(re.findall(r"tps = ([\d.]+)", output(self.programs / "pgbench", *flags, url, stdin="SELECT 1"))[0])

    def describe_ms(self, url: str) -> float:
        """psql's own timing leaves `\\d` out, so this waits for a mark after each."""
        command = [f"{self.programs}/psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-o", os.devnull, url]
        times = []
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True, bufsize=1) as psql:
            assert psql.stdin and psql.stderr
            for table in range(DESCRIBED + 1):
                start = time.perf_counter()
                psql.stdin.write(f"\\d t{table * 37}\n\\warn done\n")
                if (line := psql.stderr.readline()) != "done\n":
                    raise RuntimeError(line)
                times.append((time.perf_counter() - start) * 1000)
        return statistics.median(times[1:])

    def get_columns_ms(self, url: str) -> list[float]:
        """Of one table, and of all."""
        program = Path(__file__).with_name("GetColumns.java")
        return [float(word) for word in output("java", "-cp", self.driver, program, url, str(TABLES)).split()]


def show(label: str, figures: list[float]) -> None:
    print(f"{label:44}" + "".join(f"{figure:12.1f}" for figure in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--postgres", help="a PostgreSQL to compare with, as a URL with a host and a port")
    args = parser.parse_args()
    clients = Clients(args.folder)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = [stack.enter_context(launch(args.binary, folder)).url]
        if args.postgres:
            urls.append(stack.enter_context(clients.own_database(args.postgres)))
        print(" " * 44 + "".join(f"{name:>12}" for name in ["drumlin", "postgresql"][: len(urls)]))
        for connections in (1, 8):
            rounds = [[clients.selects_per_second(url, connections) for url in urls] for _ in range(ROUNDS)]
            show(f"prepared SELECT 1 a second, {connections} at a time", [max(rates) for rates in zip(*rounds)])
        for url in urls:
            clients.psql(url, "".join(f"CREATE TABLE t{n} ({COLUMNS});" for n in range(TABLES)) + "ANALYZE")
        show(f"\\d table among {TABLES}, ms", [clients.describe_ms(url) for url in urls])
        one, every = zip(*(clients.get_columns_ms(url) for url in urls))
        show(f"getColumns of one table among {TABLES}, ms", list(one))
        show("getColumns of all tables, ms", list(every))


if __name__ == "__main__":
    main()
