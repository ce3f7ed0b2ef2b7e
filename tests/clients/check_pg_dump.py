"""An operator dumps a database with pg_dump, and restores it into another."""

import difflib
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from harness import Target, check, holds, main, same


def run(*argv: str, stdin: bytes = b"") -> bytes:
    done = subprocess.run(argv, input=stdin, capture_output=True, timeout=50)
    if done.returncode or done.stderr:
        raise AssertionError(f"{argv[0]} ended with status {done.returncode}: {done.stderr.decode()}")
    return done.stdout


def psql(url: str, script: str) -> str:
    return run("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", url, stdin=script.encode()).decode()


def dump(url: str, *flags: str) -> str:
    return run("pg_dump", "--restrict-key=key", *flags, url).decode()


@contextmanager
def databases(t: Target) -> Iterator[list[str]]:
    """The URLs of two empty databases."""
    names = [f"{t.schema}_{side}" for side in ("source", "copy")]
    try:
        for name in names:
            t.sql(f"CREATE DATABASE {name}")
        yield [f"{t.url.rpartition('/')[0]}/{name}" for name in names]
    finally:
        for name in names:
            t.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def same_lines(got: str, want: str) -> None:
    if got != want:
        raise AssertionError("\n".join(difflib.unified_diff(want.splitlines(), got.splitlines(), n=0)))


def round_trip(t: Target, setup: str, probe: str, *flags: str) -> str:
    """The copy must have the same dump, and give the same answers to `probe`, which are returned."""
    with databases(t) as (source, copy):
        psql(source, setup)
        psql(copy, dump(source, *flags))
        same_lines(dump(copy, "--schema-only"), dump(source, "--schema-only"))
        answers = psql(source, probe)
        same_lines(psql(copy, probe), answers)
        return answers


SHOP = r"""
CREATE SCHEMA "Shop";
CREATE SEQUENCE tickets START 100 INCREMENT 5;
CREATE TABLE "Shop".items (
  id serial PRIMARY KEY, code int GENERATED ALWAYS AS IDENTITY (START 7), gone int,
  name varchar(20) NOT NULL UNIQUE, price numeric(8,2) DEFAULT 1.5 CHECK (price > 0), tags text[], notes jsonb,
  doubled numeric GENERATED ALWAYS AS (price * 2) STORED, ticket bigint DEFAULT nextval('tickets'), raw bytea,
  added timestamptz(3), wait interval, grid int[][], padded bpchar DEFAULT 'abc'
);
ALTER TABLE "Shop".items DROP COLUMN gone;
CREATE INDEX by_price ON "Shop".items (price DESC, lower(name)) INCLUDE (tags) WHERE price > 1;
INSERT INTO "Shop".items (name, price, tags, notes, raw, added, wait, grid) VALUES
  (E'a\tb\\c\n', 2, '{x,"y z",NULL}', '{"k": [1]}', '\x00ff', '2024-01-01 10:00:00.123Z', '1 day 2 s', '{{1,2},{3,4}}'),
  ('Zoë', DEFAULT, NULL, NULL, NULL, 'infinity', NULL, NULL);
CREATE VIEW cheap (label, cost) AS SELECT name, price FROM "Shop".items WHERE price < 2;
CREATE VIEW "all cheap" WITH (security_invoker) AS SELECT * FROM cheap;
CREATE MATERIALIZED VIEW total AS SELECT sum(cost) AS cost FROM "all cheap";
ALTER TABLE "Shop".items RENAME COLUMN name TO title;
COMMENT ON TABLE "Shop".items IS 'what''s sold';
COMMENT ON COLUMN "Shop".items.price IS 'net';
"""

SHOP_PROBE = """
INSERT INTO "Shop".items (title) VALUES ('new');
SELECT * FROM "Shop".items ORDER BY id;
SELECT label, cost FROM "all cheap" ORDER BY 1;
TABLE total;
"""


@check("tables, sequences, views, constraints and comments come back")
def postgres_objects(t: Target) -> None:
    holds(round_trip(t, SHOP, SHOP_PROBE), "3|9|new|1.50|||3.00|110|")


@check("--inserts and --clean restore too")
def inserts(t: Target) -> None:
    holds(round_trip(t, SHOP, SHOP_PROBE, "--column-inserts", "--clean", "--if-exists"), "Zoë")


@check("MergeTree keys, partitions, TTL, settings, types and indexes come back")
def merge_tree(t: Target) -> None:
    setup = """
    CREATE TABLE logs (
      at DateTime64(3, 'Asia/Tokyo') CODEC(Delta, ZSTD(3)), `Level` Enum8('warn' = 1, 'error' = 2),
      host LowCardinality(String), tiny Int8, big UInt64, maybe Nullable(UInt8), message String DEFAULT 'none',
      labels Map(String, Int32), ragged Array(Array(Int32)), pair Tuple(a Int32, b String), ip IPv4, plain int8,
      day Date MATERIALIZED toDate(at),
      INDEX few tiny TYPE set(10), INDEX hosts (host, tiny) TYPE bloom_filter(0.01) GRANULARITY 2,
      INDEX words message TYPE text(tokenizer = splitByNonAlpha)
    ) ENGINE = MergeTree PARTITION BY toYYYYMM(at) PRIMARY KEY host ORDER BY (host, toStartOfHour(at))
      TTL at + INTERVAL '500 years' SETTINGS index_granularity = 1024;
    INSERT INTO logs VALUES ('2024-03-10 08:00:00.5', 'error', 'h', -1, 18446744073709551615, NULL, 'disk full',
      map('k', 1), [[1], [2, 3]], (1, 'x y'), '10.0.0.1', 5);
    CREATE TABLE points (x int, y int, small UInt8) ORDER BY hilbert(x, y);
    """
    probe = "SHOW CREATE TABLE logs; SHOW CREATE TABLE points; SELECT *, day FROM logs WHERE hasToken(message, 'disk');"
    holds(
        round_trip(t, setup, probe), "ORDER BY (host, toStartOfHour(at))", "hilbert(x, y)", "`tiny` Int8", "disk full"
    )


@check("owners, grants and default privileges come back")
def privileges(t: Target) -> None:
    role = t.schema
    setup = f"""
    CREATE ROLE {role};
    CREATE SCHEMA theirs AUTHORIZATION {role};
    CREATE TABLE t (a serial, b int);
    CREATE TABLE theirs.u (a int);
    ALTER TABLE theirs.u OWNER TO {role};
    GRANT SELECT ON t TO {role} WITH GRANT OPTION;
    GRANT UPDATE (b) ON t TO {role};
    GRANT USAGE ON SEQUENCE t_a_seq TO PUBLIC;
    GRANT CREATE ON SCHEMA public TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO {role};
    """
    holds(round_trip(t, setup, "\\dp\n\\ddp\n\\dn+\n\\dt theirs.*"), f"{role}=r*/{t.user}", f"{role}=w/{t.user}")


@check("the custom format restores through pg_restore")
def custom_format(t: Target) -> None:
    with databases(t) as (_, copy):
        run("pg_restore", "-1", "-d", copy, stdin=run("pg_dump", "-Fc", "-n", t.schema, t.url))
        with psycopg.connect(copy) as conn:
            same(conn.execute(f"SELECT count(*) FROM {t.schema}.orders".encode()).fetchall(), [(4,)])


@check("pg_dumpall writes roles that can be restored")
def roles(t: Target) -> None:
    t.sql(
        f"CREATE USER {t.schema} PASSWORD 'secret' IN ROLE pg_read_all_data; ALTER USER {t.schema} SET timezone = 'CET'"
    )
    lines = run("pg_dumpall", "--roles-only", "-d", t.url).decode().splitlines()
    t.sql(f"DROP ROLE {t.schema}")
    psql(t.url, "\n".join(line for line in lines if t.schema in line))
    with psycopg.connect(t.url, user=t.schema, password="secret") as conn:
        query = f"SELECT count(*), current_setting('timezone') FROM {t.schema}.orders"
        same(conn.execute(query.encode()).fetchall(), [(4, "CET")])


if __name__ == "__main__":
    main("pg_dump", seconds=60)
