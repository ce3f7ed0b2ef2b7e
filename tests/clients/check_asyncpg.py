"""A web service reads and writes through asyncpg, which prepares everything and speaks only binary."""

import asyncio
import io
import json
from collections.abc import Awaitable, Callable
from datetime import date
from decimal import Decimal
from uuid import UUID

import asyncpg
from asyncpg import Connection
from harness import Check, Target, check, main, refused, same
from samples import CREATE, ROWS


def connected(body: Callable[[Target, Connection], Awaitable[None]]) -> Check:
    async def run(t: Target) -> None:
        conn = await asyncpg.connect(t.url)
        await conn.execute(f"SET search_path TO {t.schema}")
        await body(t, conn)
        await conn.close()

    return lambda t: asyncio.run(run(t))


async def rows(conn: Connection, sql: str, *args: object) -> list[tuple[object, ...]]:
    return [tuple(record) for record in await conn.fetch(sql, *args)]


@check("every type makes the round trip")
@connected
async def types(t: Target, conn: Connection) -> None:
    await conn.execute(CREATE)
    marks = ", ".join(f"${n + 1}" for n in range(len(ROWS[0])))
    await conn.executemany(f"INSERT INTO samples VALUES ({marks})", ROWS)
    same(await rows(conn, "SELECT * FROM samples ORDER BY n"), ROWS)


@check("type introspection resolves array types")
@connected
async def introspection(t: Target, conn: Connection) -> None:
    values = ([UUID(int=7)], [date(2024, 2, 29), None], [Decimal("1.50")], [[1, 2], [3, 4]])
    same(await rows(conn, "SELECT $1::uuid[], $2::date[], $3::numeric[], $4::int8[]", *values), [values])


@check("a custom codec decodes jsonb")
@connected
async def codec(t: Target, conn: Connection) -> None:
    await conn.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
    same(await conn.fetchval("SELECT $1::jsonb -> 'a'", {"a": [1, {"b": None}]}), [1, {"b": None}])


@check("the server infers parameter and result types")
@connected
async def inference(t: Target, conn: Connection) -> None:
    statement = await conn.prepare(
        "SELECT customer, sum(amount) AS total, count(*) FROM orders"
        " WHERE placed >= $1 AND amount > $2 AND id = ANY($3) AND customer LIKE $4 GROUP BY 1 LIMIT $5"
    )
    same([kind.name for kind in statement.get_parameters()], ["date", "numeric", "int8[]", "text", "int8"])
    results = [(a.name, a.type.name) for a in statement.get_attributes()]
    same(results, [("customer", "varchar"), ("total", "numeric"), ("count", "int8")])
    found = await statement.fetch(date(2024, 1, 1), Decimal(1), [1, 2, 3], "A%", 5)
    same([tuple(record) for record in found], [("Ada", Decimal("25.15"), 2)])


@check("a prepared statement sees new rows on each run")
@connected
async def reuse(t: Target, conn: Connection) -> None:
    statement = await conn.prepare("SELECT count(*) FROM orders WHERE id >= $1")
    for n in range(5, 15):
        same(await conn.execute("INSERT INTO orders (id, customer) VALUES ($1, $2)", n, "x"), "INSERT 0 1")
        same(await statement.fetchval(4), n - 3)


@check("a cached statement recovers after its table changes")
@connected
async def stale_plan(t: Target, conn: Connection) -> None:
    query = "SELECT * FROM orders WHERE id = $1"
    same(len(await conn.fetchrow(query, 1)), 5)
    t.sql("ALTER TABLE orders ADD COLUMN note text DEFAULT 'new'")
    same((await conn.fetchrow(query, 1))["note"], "new")


@check("executemany is all or nothing")
@connected
async def many(t: Target, conn: Connection) -> None:
    with refused("23505"):
        await conn.executemany("INSERT INTO orders (id, customer) VALUES ($1, 'x')", [(5,), (6,), (1,)])
    same(await conn.fetchval("SELECT count(*) FROM orders"), 4)


@check("copy_records_to_table loads 20000 rows")
@connected
async def copy_in(t: Target, conn: Connection) -> None:
    records = [(n, f"c{n % 10}", Decimal(n) / 100) for n in range(5, 20005)]
    tag = await conn.copy_records_to_table(
        "orders", schema_name=t.schema, columns=["id", "customer", "amount"], records=records
    )
    same(tag, "COPY 20000")
    want = [(10, sum(record[2] for record in records))]
    same(t.sql("SELECT count(DISTINCT customer), sum(amount) FROM orders WHERE id > 4 AND NOT paid"), want)


@check("copy_from_query exports CSV")
@connected
async def copy_out(t: Target, conn: Connection) -> None:
    out = io.BytesIO()
    await conn.copy_from_query("SELECT id, amount FROM orders WHERE id > $1 ORDER BY id", 2, output=out, format="csv")
    same(out.getvalue(), b"3,5.25\n4,\n")


@check("two cursors interleave in a read-only snapshot")
@connected
async def cursors(t: Target, conn: Connection) -> None:
    async with conn.transaction(isolation="repeatable_read", readonly=True):
        up = await conn.cursor("SELECT id FROM orders ORDER BY id")
        first = await up.fetch(1)
        t.sql("DELETE FROM orders")
        down = await conn.cursor("SELECT id FROM orders ORDER BY id DESC")
        records = first + await down.fetch(2) + await up.fetch(9) + await down.fetch(9)
    same([record["id"] for record in records], [1, 4, 3, 2, 3, 4, 2, 1])


@check("a pool serves concurrent writers and resets its connections")
@connected
async def pool(t: Target, _: Connection) -> None:
    async with asyncpg.create_pool(t.url, min_size=3, max_size=3, server_settings={"search_path": t.schema}) as pool:
        await asyncio.gather(*(pool.execute("SET search_path TO public") for _ in range(3)))
        await asyncio.gather(*(pool.execute("UPDATE orders SET amount = amount + 1 WHERE id = 3") for _ in range(30)))
        same(await pool.fetchval("SELECT amount FROM orders WHERE id = 3"), Decimal("35.25"))


if __name__ == "__main__":
    main("asyncpg")
