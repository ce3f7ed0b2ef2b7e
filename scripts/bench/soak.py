#!/usr/bin/env python3
"""Run inserts, updates, merges, DDL and cancels on many connections, and watch the server for leaks.

usage: soak.py BINARY [--minutes 30] [--connections 200] [--pause SECONDS] [--seed N]

The live data stays about the same size. The run fails on an unexpected error, on a wrong sum, and where memory,
file handles or disk are clearly higher in its last third than in its middle third.
"""

import argparse
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psycopg
from launch import Server, launch

ACCOUNTS, KEYS, KEPT_SECONDS = 500, 2_000, 60
MIB = 1 << 20
SETUP = f"""
CREATE TABLE events (at bigint, kind LowCardinality(String), n bigint, message String,
    INDEX words(message) TYPE text(tokenizer = splitByNonAlpha)) ENGINE = MergeTree ORDER BY (kind, at);
CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL);
INSERT INTO accounts SELECT number, 0 FROM numbers({ACCOUNTS});
CREATE TABLE counters (key int PRIMARY KEY, hits bigint NOT NULL);
CREATE TABLE changing (a int, b text)"""
EVENTS = """INSERT INTO events SELECT {at}, 'kind' || number % 7, number, 'read ' || number || ' rows of part ' || {at}
    FROM numbers({rows})"""
LONG_STATEMENTS = [
    "SELECT count(*) FROM numbers(1000000000000) WHERE number % 7 = 8",
    "SELECT count(*) FROM events a, events b, numbers(1000000) WHERE a.n + b.n + number < 0",
    "SELECT number FROM numbers(1000000000000) ORDER BY md5(number::text)",
    "SELECT count(*) FROM numbers(1000000000000) GROUP BY number",
    EVENTS.format(at=0, rows=10**12),
]


class Client:
    """One connection, which repeats a random task."""

    def __init__(self, server: Server, number: int, seed: int) -> None:
        self.server, self.number, self.random = server, number, random.Random(f"{seed} {number}")
        self.conn = server.connect()
        self.hits = 0

    def run(self, sql: str) -> None:
        self.conn.execute(sql.encode())

    def expect(self, sql: str, *expected: object) -> None:
        row = self.conn.execute(sql.encode()).fetchone()
        if row != expected:
            raise RuntimeError(f"wrong answer {row} to: {sql}")

    def insert(self) -> None:
        self.conn.execute("INSERT INTO events VALUES (%s, 'one', %s, 'an error')", [int(time.time()), self.number])

    def load(self) -> None:
        self.run(EVENTS.format(at=int(time.time()), rows=self.random.choice([100, 2_000, 30_000])))

    def copy(self) -> None:
        with self.conn.cursor().copy("COPY events FROM STDIN") as copy:
            copy.write("".join(f"{int(time.time())}\tcopied\t{n}\tline {n}\n" for n in range(500)))

    def transfer(self) -> None:
        low, high = sorted(self.random.sample(range(ACCOUNTS), 2))
        with self.conn.transaction(force_rollback=self.random.random() < 0.1):
            self.run(f"UPDATE accounts SET balance = balance - 5 WHERE id = {low}")
            self.run(f"UPDATE accounts SET balance = balance + 5 WHERE id = {high}")

    def upsert(self) -> None:
        sql = "INSERT INTO counters VALUES (%s, 1) ON CONFLICT (key) DO UPDATE SET hits = counters.hits + 1"
        self.conn.execute(sql, [self.random.randrange(KEYS)], prepare=True)
        self.hits += 1

    def query(self) -> None:
        self.expect("SELECT count(*), sum(balance) FROM accounts", ACCOUNTS, 0)
        self.expect("SELECT count(*) FROM events WHERE at = 0 OR (hasToken(message, 'error') AND kind <> 'one')", 0)
        self.run("SELECT kind, count(*), max(n) FROM events GROUP BY kind ORDER BY 2 DESC LIMIT 3")

    def expire(self) -> None:
        with self.conn.transaction():
            # Two large deletes could otherwise deadlock, as they may in PostgreSQL.
            self.run("INSERT INTO counters VALUES (-1, 0) ON CONFLICT (key) DO UPDATE SET hits = 0")
            self.run(f"DELETE FROM events WHERE at < {int(time.time()) - KEPT_SECONDS}")

    def merge(self) -> None:
        self.run(f"OPTIMIZE TABLE {self.random.choice(['events', 'accounts', 'counters'])} FINAL")

    def define(self) -> None:
        name = f"own_{self.number}"
        self.run(f"CREATE TABLE {name} AS SELECT * FROM accounts; CREATE VIEW {name}_view AS TABLE {name}")
        self.run(f"CREATE INDEX ON {name} (balance); OPTIMIZE TABLE {name}")
        self.expect(f"SELECT sum(balance) FROM {name}_view", 0)
        self.run(f"DROP TABLE {name} CASCADE")
        self.run(f"ALTER TABLE changing ADD COLUMN {name} int; TRUNCATE changing")
        self.run(f"INSERT INTO changing (a, {name}) VALUES (1, 2)")
        self.run(f"ALTER TABLE changing DROP COLUMN {name}")

    def cancel(self) -> None:
        ended = threading.Event()

        def keep_cancelling() -> None:
            while not ended.wait(0.05):
                self.conn.cancel_safe()

        canceller = threading.Thread(target=keep_cancelling)
        canceller.start()
        try:
            self.run(self.random.choice(LONG_STATEMENTS))
        except psycopg.errors.QueryCanceled:
            pass
        finally:
            ended.set()
            canceller.join()

    def vanish(self) -> None:
        self.run("CREATE TEMPORARY TABLE scratch AS SELECT 1; COMMIT")
        self.run("BEGIN; INSERT INTO events VALUES (0, 'lost', 0, '')")
        self.conn.pgconn.send_query(LONG_STATEMENTS[0].encode() if self.random.random() < 0.2 else b"SELECT 1")
        self.conn.pgconn.finish()
        self.conn = self.server.connect()


TASKS: dict[Callable[[Client], None], float] = {
    Client.insert: 40, Client.transfer: 20, Client.upsert: 20, Client.query: 10, Client.copy: 2, Client.load: 1,
    Client.define: 1, Client.vanish: 1, Client.cancel: 0.5, Client.expire: 0.5, Client.merge: 0.2,
}  # fmt: skip


def work(client: Client, pause: float, stop: threading.Event, done: list[str], errors: list[str]) -> None:
    while not stop.wait(client.random.expovariate(1 / pause)):
        [task] = client.random.choices(list(TASKS), list(TASKS.values()))
        try:
            task(client)
            done.append(task.__name__)
        except (psycopg.Error, RuntimeError) as error:
            errors.append(f"{task.__name__}: {error}")
            print("ERROR", errors[-1], flush=True)
            client.conn.close()
            client.conn = client.server.connect()


def measure(server: Server, conn: psycopg.Connection) -> dict[str, float]:
    metrics: dict[str, int] = dict(conn.execute("SELECT metric, value FROM system.metrics").fetchall())
    return {
        "resident MiB": server.resident_bytes() / MIB,
        "allocated MiB": (metrics["MemoryAllocated"] - metrics["CacheBytes"]) / MIB,
        "files": server.open_files(),
        "other disk MiB": (server.disk_bytes() - metrics["PartBytes"]) / MIB,
        "parts MiB": metrics["PartBytes"] / MIB,
    }


def growth(samples: list[dict[str, float]]) -> list[str]:
    """The allowance is a quarter, plus 32 for what rises and falls in steps, such as the commit log."""
    third, found = len(samples) // 3, []
    for name in samples[0]:
        middle = statistics.median(sample[name] for sample in samples[third : 2 * third])
        last = statistics.median(sample[name] for sample in samples[2 * third :])
        print(f"{name:16} middle third {middle:8.1f}   last third {last:8.1f}")
        if last > middle * 1.25 + 32:
            found.append(f"{name} grew")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--connections", type=int, default=200)
    parser.add_argument("--pause", type=float, default=4, help="a connection's mean pause between tasks")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as root, launch(args.binary, Path(root), "--memory-limit", "1GiB") as server:
        admin = Client(server, -1, args.seed)
        admin.run(SETUP)
        clients = [Client(server, number, args.seed) for number in range(args.connections)]
        done: list[str] = []
        errors: list[str] = []
        stop, samples = threading.Event(), []
        threads = [
            threading.Thread(target=work, args=(c, args.pause, stop, done, errors), daemon=True) for c in clients
        ]
        for thread in threads:
            thread.start()
        for step in range(1, 91):
            time.sleep(args.minutes * 60 / 90)
            samples.append(measure(server, admin.conn))
            if step % 6 == 0:
                figures = ", ".join(f"{name} {value:.0f}" for name, value in samples[-1].items())
                print(f"{step * args.minutes / 90:5.1f} min: {len(done)} tasks, {figures}", flush=True)
        stop.set()
        deadline = time.monotonic() + 60
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in threads):
            errors.append(f"stuck: {admin.conn.execute('SELECT elapsed, query FROM system.processes').fetchall()}")
        admin.expect("SELECT coalesce(sum(hits), 0) FROM counters", sum(client.hits for client in clients))
        admin.query()
        print("tasks:", dict(Counter(done)))
        errors += growth(samples)
    print(
        f"{len(errors)} problems", *(f"{count} x {text}" for text, count in Counter(errors).most_common(10)), sep="\n"
    )
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
