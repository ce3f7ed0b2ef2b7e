#!/usr/bin/env python3
"""Time writes on Drumlin beside PostgreSQL, both with their default durability.

usage: writes.py --drumlin BINARY --pg-bin FOLDER [--only PART ...] [--writes N]
needs: psycopg 3, and PostgreSQL's initdb, postgres, pgbench and psql in --pg-bin

  inserts   single-row prepared inserts through pgbench, with 1 and with 32 connections
  copy      CSV COPY in and text COPY out through psql, of rows with three columns
  keys      inserts and updates by primary key, in a table of 100,000 rows and in one of 10 million (Drumlin only)
  trickle   queries right after a million single-row inserts, and on the same rows loaded in bulk (Drumlin only)

Both servers get a new folder under $TMPDIR, which must be on a real disk, and a free loopback port.
The systems take turns, and each figure is the median of three rounds.
"""

import argparse
import os
import pwd
import re
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from launch import PASSWORD, launch

ROUNDS = 3
COLUMNS = "id bigint, amount int, note text"
INSERT = """\\set id random(1, 1000000000)
\\set amount random(1, 1000)
INSERT INTO {} VALUES (:id, :amount, :amount);"""
TRICKLE_QUERIES = [
    "SELECT count(*), sum(amount) FROM {} WHERE amount > 500",
    "SELECT note, count(*) FROM {} GROUP BY note ORDER BY 2 DESC, 1 LIMIT 5",
    "SELECT count(*), max(amount) FROM {} WHERE id BETWEEN 500000000 AND 510000000",
    "SELECT id, amount FROM {} ORDER BY amount DESC, id LIMIT 10",
]


@dataclass
class Server:
    url: str
    tools: Path

    def sql(self, *statements: str) -> list[Any]:
        """Run each statement in a transaction of its own, and give the rows of the last."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = [connection.execute(statement.encode()) for statement in statements][-1]
            return cursor.fetchall() if cursor.description else []

    def pgbench(self, script: str, clients: int, runs: int) -> float:
        """Run a script `runs` times in all, and give the runs a second."""
        limit = f"-t{max(runs // clients, 1)}"
        command = [str(self.tools / "pgbench"), "-n", "-Mprepared", "-f-", f"-c{clients}", limit, self.url]
        report = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True).stdout
        return float(re.findall(r"tps = ([\d.]+)", report)[0])

    def psql_seconds(self, command: str) -> float:
        start = time.perf_counter()
        subprocess.run([self.tools / "psql", "-Xq", "-vON_ERROR_STOP=1", "-c", command, self.url], check=True)
        return time.perf_counter() - start


@contextmanager
def drumlin(binary: str, tools: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder, launch(binary, Path(folder, "data")) as server:
        yield Server(server.url, tools)


@contextmanager
def postgres(tools: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "env": os.environ | {"LC_ALL": "C"}}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            options["user"] = pwd.getpwnam("nobody").pw_uid
            os.chown(folder, options["user"], -1)
        Path(folder, "password").write_text(PASSWORD)
        initdb = [str(tools / "initdb"), "-Ddata", "-Upostgres", "-EUTF8", "-Ascram-sha-256", "--pwfile=password"]
        subprocess.run(initdb, stdout=subprocess.DEVNULL, check=True, **options)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [str(tools / "postgres"), "-Ddata", "-h127.0.0.1", f"-p{port}", "-cunix_socket_directories="]
        log = Path(folder, "log")
        with log.open("w") as output, subprocess.Popen(command, stderr=output, **options) as process:
            try:
                while "ready to accept connections" not in log.read_text():
                    if process.poll() is not None:
                        raise SystemExit(log.read_text())
                    time.sleep(0.05)
                yield Server(f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/postgres", tools)
            finally:
                process.send_signal(signal.SIGINT)


def compare(label: str, measures: list[Callable[[], float]], rounds: int = ROUNDS) -> None:
    results = [[measure() for measure in measures] for _ in range(rounds)]
    first, second = (statistics.median(column) for column in zip(*results, strict=True))
    digits = 0 if first > 100 else 2
    print(f"  {label:<44}{first:>14,.{digits}f}{second:>14,.{digits}f}{first / second:>8.2f}", flush=True)


def heading(title: str, first: str, second: str) -> None:
    print(f"\n{title:<46}{first:>14}{second:>14}{'ratio':>8}")


def generated(rows: int, step: int = 1) -> str:
    return f"SELECT n * {step}, n * 7919 % 1000, 'note ' || n * 31 % 100000 FROM generate_series(1::bigint, {rows}) n"


def inserts(servers: list[Server], writes: int) -> None:
    heading("Single-row inserts a second", "Drumlin", "PostgreSQL")
    for server in servers:
        server.sql(f"CREATE TABLE plain ({COLUMNS})")
        server.sql(f"CREATE TABLE keyed ({COLUMNS}, serial bigserial PRIMARY KEY, added timestamptz DEFAULT now())")
    for table, kind in [("plain", "no key"), ("keyed", "serial primary key")]:
        for clients, runs in [(1, writes), (32, 5 * writes)]:
            script, label = INSERT.format(table), f"{kind}, {clients} connection{'s' * (clients > 1)}"
            compare(label, [partial(server.pgbench, script, clients, runs) for server in servers])


def copy(servers: list[Server], rows: int) -> None:
    heading("COPY, rows a second", "Drumlin", "PostgreSQL")
    with tempfile.NamedTemporaryFile() as file:
        servers[0].psql_seconds(f"\\copy ({generated(rows)}) TO '{file.name}' CSV")

        def copy_in(server: Server) -> float:
            server.sql("DROP TABLE IF EXISTS copied", f"CREATE TABLE copied ({COLUMNS})")
            return rows / server.psql_seconds(f"\\copy copied FROM '{file.name}' CSV")

        def copy_out(server: Server) -> float:
            return rows / server.psql_seconds(f"\\copy copied TO '{os.devnull}'")

        compare("CSV in", [partial(copy_in, server) for server in servers])
        totals = [server.sql("SELECT count(*), sum(id), sum(length(note)) FROM copied") for server in servers]
        assert totals[0] == totals[1], totals
        compare("text out", [partial(copy_out, server) for server in servers])
    for server in servers:
        server.sql("DROP TABLE copied")


def keys(server: Server, sizes: list[int], writes: int) -> None:
    heading("Microseconds a write, by primary key", *(f"{rows:,} rows" for rows in sizes))
    step = 1 << 36  # New keys fall between the stored ones, so that no index can rule them out by its bounds.
    for rows in sizes:
        server.sql(f"CREATE TABLE rows_{rows} ({COLUMNS}, PRIMARY KEY (id))")
        server.sql(f"INSERT INTO rows_{rows} {generated(rows, step)}")
    scripts = {
        "insert": "\\set id random({step}, {rows} * {step})\nINSERT INTO rows_{rows} VALUES (:id, 1, 'new');",
        "update": "\\set id random(1, {rows}) * {step}\nUPDATE rows_{rows} SET amount = amount + 1 WHERE id = :id;",
    }

    def microseconds(script: str, rows: int) -> float:
        return 1e6 / server.pgbench(script.format(rows=rows, step=step), 1, writes)

    for label, script in scripts.items():
        compare(label, [partial(microseconds, script, rows) for rows in sizes])
    server.sql(*(f"DROP TABLE rows_{rows}" for rows in sizes))


def trickle(server: Server, rows: int) -> None:
    heading("Milliseconds a query", "row by row", "in bulk")
    tables = ["trickled", "bulk"]
    server.sql(*(f"CREATE TABLE {table} ({COLUMNS}) ENGINE = MergeTree ORDER BY id" for table in tables))
    server.pgbench(INSERT.format("trickled"), 32, rows)
    server.sql("INSERT INTO bulk SELECT * FROM trickled")
    with psycopg.connect(server.url, autocommit=True) as connection:

        def milliseconds(query: str) -> float:
            start = time.perf_counter()
            connection.execute(query.encode()).fetchall()
            return (time.perf_counter() - start) * 1e3

        for label, query in zip(["filter", "group", "key range", "top 10"], TRICKLE_QUERIES, strict=True):
            assert server.sql(query.format("trickled")) == server.sql(query.format("bulk")), query
            compare(label, [partial(milliseconds, query.format(table)) for table in tables], rounds=11)


def main() -> None:
    parts = ["inserts", "copy", "keys", "trickle"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--drumlin", required=True)
    parser.add_argument("--pg-bin", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--writes", type=int, default=6000, help="writes in each run of pgbench with one connection")
    parser.add_argument("--copy-rows", type=int, default=5_000_000)
    parser.add_argument("--key-rows", type=int, default=10_000_000)
    parser.add_argument("--trickle-rows", type=int, default=1_000_000)
    flags = parser.parse_args()
    tools = flags.pg_bin.absolute()
    with ExitStack() as stack:
        servers = [stack.enter_context(drumlin(flags.drumlin, tools))]
        if {"inserts", "copy"} & set(flags.only):
            servers.append(stack.enter_context(postgres(tools)))
            print(servers[1].sql("SELECT version()")[0][0])
        if "inserts" in flags.only:
            inserts(servers, flags.writes)
        if "copy" in flags.only:
            copy(servers, flags.copy_rows)
        if "keys" in flags.only:
            keys(servers[0], [flags.key_rows, 100_000], flags.writes)
        if "trickle" in flags.only:
            trickle(servers[0], flags.trickle_rows)


if __name__ == "__main__":
    main()
