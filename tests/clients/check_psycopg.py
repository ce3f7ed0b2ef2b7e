"""A data engineer loads and reads tables with psycopg 3."""

import threading
import time
from decimal import Decimal
from typing import Any

import psycopg
from harness import Target, check, main, refused, same
from psycopg.pq import TransactionStatus
from psycopg.types.json import Json, Jsonb
from samples import CREATE, ROWS, SAMPLES

Connection = psycopg.Connection[tuple[Any, ...]]
ADD = "INSERT INTO orders (id, customer) VALUES (%s, %s)"
ENDLESS = "SELECT count(*) FROM generate_series(1, 200000) a, generate_series(1, 200000) b WHERE a % b = 7"


def connect(t: Target, autocommit: bool = True) -> Connection:
    conn = psycopg.connect(t.url, autocommit=True)
    conn.execute(f"SET search_path TO {t.schema}")
    conn.autocommit = autocommit
    return conn


def new_ids(t: Target) -> list[int]:
    return [row[0] for row in t.sql("SELECT id FROM orders WHERE id > 4 ORDER BY id")]


def round_trip(t: Target, mark: str) -> None:
    conn = connect(t)
    conn.execute(CREATE)
    for row in ROWS:
        conn.execute(f"INSERT INTO samples VALUES ({', '.join([mark] * len(row))})", row)
    same(conn.execute("SELECT * FROM samples ORDER BY n", binary=mark == "%b").fetchall(), ROWS)
    same(t.sql("SELECT * FROM samples ORDER BY n"), ROWS)


@check("every type makes the round trip as text")
def text_types(t: Target) -> None:
    round_trip(t, "%t")


@check("every type makes the round trip as binary")
def binary_types(t: Target) -> None:
    round_trip(t, "%b")


@check("json and jsonb as binary parameters and results")
def json_types(t: Target) -> None:
    conn, doc = connect(t), {"tags": ["é", None], "n": 1.5}
    conn.execute("CREATE TABLE docs (a json, b jsonb)")
    conn.execute("INSERT INTO docs VALUES (%b, %b)", [Json(doc), Jsonb(doc)])
    same(conn.execute("SELECT a, b, b -> 'tags' ->> 0 FROM docs", binary=True).fetchall(), [(doc, doc, "é")])


@check("startup options apply, and changed settings are reported")
def settings(t: Target) -> None:
    conn = psycopg.connect(t.url, autocommit=True, application_name="etl", options=f"-c search_path={t.schema}")
    same(conn.execute("SELECT current_schema(), current_setting('application_name')").fetchall(), [(t.schema, "etl")])
    conn.execute("SET TIME ZONE 'Asia/Kolkata'")
    names = ["TimeZone", "client_encoding", "integer_datetimes", "standard_conforming_strings"]
    same([conn.info.parameter_status(name) for name in names], ["Asia/Kolkata", "UTF8", "on", "on"])
    same(conn.execute("SELECT timestamptz '2024-01-01 00:00Z'::text").fetchall(), [("2024-01-01 05:30:00+05:30",)])


@check("a pipeline answers in order")
def pipeline(t: Target) -> None:
    conn = connect(t)
    with conn.pipeline():
        cursors = [conn.execute(ADD + " RETURNING id * 2", [n, "p"]) for n in range(5, 55)]
        total = conn.execute("SELECT count(*) FROM orders")
    same([cursor.fetchall() for cursor in cursors], [[(n * 2,)] for n in range(5, 55)])
    same(total.fetchall(), [(54,)])


@check("an error in a pipeline undoes and skips all up to the Sync")
def pipeline_error(t: Target) -> None:
    conn = connect(t)
    with refused("23505"), conn.pipeline():
        for n in (5, 1, 6):
            conn.execute(ADD, [n, "p"])
    conn.execute(ADD, [7, "later"])
    same(new_ids(t), [7])


@check("a named cursor pages, skips, and ignores later writes")
def named_cursor(t: Target) -> None:
    t.sql("INSERT INTO orders (id, customer) SELECT n, 'bulk' FROM generate_series(5, 5000) n")
    with connect(t, autocommit=False).cursor("report") as cursor:
        cursor.execute("SELECT id FROM orders WHERE id > %s ORDER BY id", [2])
        same(cursor.fetchmany(2), [(3,), (4,)])
        t.sql("DELETE FROM orders WHERE id > 100")
        cursor.scroll(996)
        same([row[0] for row in cursor], list(range(1001, 5001)))


@check("text COPY of every type, in and out")
def copy_text(t: Target) -> None:
    copy_both_ways(t, "text")


@check("binary COPY of every type, in and out")
def copy_binary(t: Target) -> None:
    copy_both_ways(t, "binary")


def copy_both_ways(t: Target, form: str) -> None:
    cursor = connect(t).execute(CREATE)
    kinds = ["integer", *(kind.split("(")[0] for kind in SAMPLES)]
    with cursor.copy(f"COPY samples FROM STDIN (FORMAT {form})") as copy:
        copy.set_types(kinds)
        for row in ROWS:
            copy.write_row(row)
    same(cursor.rowcount, 2)
    same(t.sql("SELECT * FROM samples ORDER BY n"), ROWS)
    with cursor.copy(f"COPY (SELECT * FROM samples ORDER BY n) TO STDOUT (FORMAT {form})") as copy:
        copy.set_types(kinds)
        same(list(copy.rows()), ROWS)


@check("a COPY that the client abandons loads nothing")
def copy_abandoned(t: Target) -> None:
    conn = connect(t)
    with refused("disk gone"), conn.cursor().copy("COPY orders (id, customer) FROM STDIN") as copy:
        copy.write("".join(f"{n}\tx\n" for n in range(5, 20000)))
        raise OSError("disk gone")
    same(conn.execute("SELECT count(*) FROM orders").fetchall(), [(4,)])


@check("writes stay private until commit, and rollback undoes them")
def rollback(t: Target) -> None:
    conn, total = connect(t, autocommit=False), "SELECT count(*), sum(amount) FROM orders"
    conn.execute("UPDATE orders SET amount = 1")
    conn.execute("DELETE FROM orders WHERE id = %s", [1])
    same(conn.execute(total).fetchall(), [(3, Decimal("3.00"))])
    same(t.sql(total), [(4, Decimal("275.15"))])
    conn.rollback()
    same(conn.execute(total).fetchall(), [(4, Decimal("275.15"))])
    conn.execute(ADD, [5, "kept"])
    conn.commit()
    same(new_ids(t), [5])


@check("a failed transaction refuses work, and COMMIT rolls it back")
def failed_transaction(t: Target) -> None:
    conn = connect(t, autocommit=False)
    conn.execute(ADD, [5, "lost"])
    same(conn.info.transaction_status, TransactionStatus.INTRANS)
    with refused("42P01"):
        conn.execute("SELECT * FROM nothing")
    same(conn.info.transaction_status, TransactionStatus.INERROR)
    with refused("25P02"):
        conn.execute("SELECT 1")
    same(conn.execute("COMMIT").statusmessage, "ROLLBACK")
    same([conn.info.transaction_status, new_ids(t)], [TransactionStatus.IDLE, []])


@check("a savepoint contains an error")
def savepoint(t: Target) -> None:
    conn = connect(t)
    with conn.transaction():
        conn.execute(ADD, [5, "before"])
        with refused("23502"), conn.transaction():
            conn.execute(ADD, [6, "inside"])
            conn.execute(ADD, [7, None])
        conn.execute(ADD, [8, "after"])
    same(new_ids(t), [5, 8])


@check("a dropped connection rolls back and frees its keys")
def dropped_connection(t: Target) -> None:
    conn = connect(t, autocommit=False)
    conn.execute(ADD, [5, "gone"])
    conn.close()
    same(connect(t).execute(ADD + " RETURNING customer", [5, "next"]).fetchall(), [("next",)])


@check("a duplicate key names its table and constraint")
def error_fields(t: Target) -> None:
    with refused("23505"):
        try:
            connect(t).execute(ADD, [1, "again"])
        except psycopg.Error as error:
            same([error.diag.table_name, error.diag.constraint_name], ["orders", "orders_pkey"])
            raise


@check("cancel stops a busy query and keeps the connection")
def cancel(t: Target) -> None:
    conn = connect(t)
    conn.execute("SET statement_timeout = '8s'")
    started = time.monotonic()
    threading.Timer(0.4, conn.cancel_safe).start()
    with refused("57014"):
        conn.execute(ENDLESS)
    same([time.monotonic() - started < 4, conn.execute("SELECT 7").fetchall()], [True, [(7,)]])


@check("statement_timeout stops a busy query")
def timeout(t: Target) -> None:
    conn = connect(t)
    conn.execute("SET statement_timeout = 200")
    with refused("57014"):
        conn.execute(ENDLESS)
    same(conn.execute("SHOW statement_timeout").fetchall(), [("200ms",)])


@check("a read-only role logs in, reads, and cannot write")
def reader_role(t: Target) -> None:
    role = t.schema
    t.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'reader'")
    t.sql(f"GRANT USAGE ON SCHEMA {t.schema} TO {role}; GRANT SELECT ON orders TO {role}")
    conn = psycopg.connect(t.url, user=role, password="reader", autocommit=True)
    same(conn.execute(f"SELECT current_user, count(*) FROM {t.schema}.orders").fetchall(), [(role, 4)])
    with refused("42501"):
        conn.execute(f"DELETE FROM {t.schema}.orders")


if __name__ == "__main__":
    main("psycopg")
