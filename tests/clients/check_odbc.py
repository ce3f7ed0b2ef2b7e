"""A spreadsheet or reporting tool browses and queries through psqlODBC. PSQLODBC names the driver's library."""

import os
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import pyodbc
from harness import Target, check, main, refused, same

ADD = "INSERT INTO orders (id, customer, amount) VALUES (?, ?, ?)"


def connect(t: Target, options: str = "") -> pyodbc.Cursor:
    driver = os.environ.get("PSQLODBC", "{PostgreSQL Unicode}")
    conn = pyodbc.connect(
        f"Driver={driver};Server={t.host};Port={t.port};Database={t.database};"
        f"Uid={t.user};Pwd={{{t.password}}};BoolsAsChar=0;{options}"
    )
    cursor = conn.execute(f"SET search_path TO {t.schema}")
    cursor.commit()
    return cursor


def pick(rows: Iterable[Any], *names: str) -> list[tuple[Any, ...]]:
    return [tuple(getattr(row, name) for name in names) if names else tuple(row) for row in rows]


@check("connects and identifies the server")
def identity(t: Target) -> None:
    info = connect(t).connection.getinfo
    same([info(pyodbc.SQL_DBMS_NAME), info(pyodbc.SQL_DATABASE_NAME)], ["PostgreSQL", t.database])
    same(int(info(pyodbc.SQL_DBMS_VER).split(".")[0]) >= 12, True)


@check("SQLTables lists tables and views")
def tables(t: Target) -> None:
    t.sql("CREATE VIEW unpaid AS SELECT id FROM orders WHERE NOT paid")
    found = pick(connect(t).tables(schema=t.schema), "table_name", "table_type")
    same(sorted(found), [("orders", "TABLE"), ("unpaid", "VIEW")])


@check("SQLColumns gives types, sizes and nullability")
def columns(t: Target) -> None:
    found = connect(t).columns(table="orders", schema=t.schema).fetchall()
    want = [("id", "int8", 0), ("customer", "varchar", 0), ("amount", "numeric", 1), ("placed", "date", 1)]
    same(pick(found, "column_name", "type_name", "nullable"), [*want, ("paid", "bool", 1)])
    same([found[1].column_size, found[2].column_size, found[2].decimal_digits], [40, 10, 2])


@check("SQLPrimaryKeys gives a composite key in key order")
def keys(t: Target) -> None:
    t.sql("CREATE TABLE lines (note text, line int, order_id int, PRIMARY KEY (order_id, line))")
    found = pick(connect(t).primaryKeys("lines", schema=t.schema), "column_name", "key_seq", "pk_name")
    same(found, [("order_id", 1, "lines_pkey"), ("line", 2, "lines_pkey")])


@check("SQLStatistics gives the key's index, and SQLForeignKeys nothing")
def statistics(t: Target) -> None:
    cursor = connect(t)
    found = pick(cursor.statistics("orders", schema=t.schema, unique=True), "index_name", "column_name")
    same([row for row in found if row[0]], [("orders_pkey", "id")])
    same(pick(cursor.foreignKeys(foreignTable="orders", foreignSchema=t.schema)), [])


@check("a result describes its columns")
def description(t: Target) -> None:
    found = connect(t).execute("SELECT customer, amount, placed FROM orders WHERE 1 = 0").description
    same([column[:2] for column in found], [("customer", str), ("amount", Decimal), ("placed", date)])
    same([found[0][3], found[0][6], found[1][4:]], [40, False, (10, 2, True)])


@check("parameters of each type make the round trip")
def parameters(t: Target) -> None:
    cursor = connect(t)
    cursor.execute(
        "CREATE TABLE v (a int8, b float8, c numeric(9,3), d text, e bytea, f date, g time, h timestamp, i bool)"
    )
    stamp = datetime(2024, 2, 29, 1, 2, 3, 456000)
    row = (2**40, 0.1, Decimal("-1.250"), "雪 ' \\ ?", b"\x00\xff", date(1999, 12, 31), time(8, 30), stamp, True)
    cursor.executemany("INSERT INTO v VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [row, (None,) * 9])
    same(pick(cursor.execute("SELECT * FROM v ORDER BY a")), [row, (None,) * 9])
    same(cursor.execute("SELECT count(*) FROM v WHERE d = ? AND h >= ? AND c < ?", row[3], stamp, 0).fetchval(), 1)


@check("an array of parameters loads 500 rows")
def parameter_array(t: Target) -> None:
    cursor = connect(t)
    cursor.fast_executemany = True
    cursor.executemany(ADD, [(n, f"c{n}", Decimal("0.50")) for n in range(5, 505)])
    cursor.commit()
    same(t.sql("SELECT count(DISTINCT customer), sum(amount) FROM orders WHERE id > 4"), [(500, Decimal("250.00"))])


@check("ODBC escapes for dates and functions")
def escapes(t: Target) -> None:
    query = """SELECT {fn UCASE(customer)}, {fn MONTH(placed)}, {fn LOCATE('d', customer)}
               FROM orders WHERE placed > {d '2024-02-01'}"""
    [(name, month, position)] = pick(connect(t).execute(query))
    same([name, int(month), position], ["ADA", 2, 2])


@check("UseDeclareFetch pages through a large result")
def declare_fetch(t: Target) -> None:
    cursor = connect(t, "UseDeclareFetch=1;Fetch=100")
    same([row.n for row in cursor.execute("SELECT n FROM generate_series(1, 1050) n ORDER BY n")], list(range(1, 1051)))


@check("an error undoes only its own statement")
def statement_rollback(t: Target) -> None:
    cursor = connect(t)
    same(cursor.execute("DELETE FROM orders WHERE id > ?", 2).rowcount, 2)
    with refused("23505"):
        cursor.execute(ADD, 1, "again", 0)
    cursor.commit()
    cursor.execute("DELETE FROM orders")
    cursor.rollback()
    same(t.sql("SELECT id FROM orders ORDER BY id"), [(1,), (2,)])


if __name__ == "__main__":
    main("odbc")
