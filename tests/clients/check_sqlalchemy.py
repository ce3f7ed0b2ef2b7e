"""A notebook reflects tables with SQLAlchemy and moves pandas frames, over psycopg2 as Superset does."""

from datetime import date
from decimal import Decimal

import pandas as pd
import sqlalchemy as sa
from harness import Target, check, holds, main, same
from sqlalchemy.dialects.postgresql import insert


def engine(t: Target) -> sa.Engine:
    return sa.create_engine(sa.make_url(t.url).set(drivername="postgresql+psycopg2"))


def reflect(t: Target, db: sa.Engine, name: str = "orders") -> sa.Table:
    return sa.Table(name, sa.MetaData(), schema=t.schema, autoload_with=db)


@check("lists schemas, tables and views")
def names(t: Target) -> None:
    t.sql("CREATE VIEW unpaid AS SELECT id FROM orders WHERE NOT paid")
    found = sa.inspect(engine(t))
    same([t.schema in found.get_schema_names(), found.has_table("nothing", t.schema)], [True, False])
    same([found.get_table_names(t.schema), found.get_view_names(t.schema)], [["orders"], ["unpaid"]])
    holds(found.get_view_definition("unpaid", t.schema), "orders", "paid")


@check("reflects types, nullability and defaults")
def columns(t: Target) -> None:
    found = sa.inspect(engine(t)).get_columns("orders", t.schema)
    want = [
        ("id", "BIGINT", False, None),
        ("customer", "VARCHAR(40)", False, None),
        ("amount", "NUMERIC(10, 2)", True, None),
        ("placed", "DATE", True, None),
        ("paid", "BOOLEAN", True, "false"),
    ]
    same([(c["name"], str(c["type"]), c["nullable"], c["default"]) for c in found], want)


@check("reflects a whole schema with keys, identity and comments")
def whole_schema(t: Target) -> None:
    t.sql(
        "CREATE TABLE hits (n int GENERATED ALWAYS AS IDENTITY (START 10), site uuid, doc jsonb, PRIMARY KEY (site, n))"
    )
    t.sql("COMMENT ON TABLE hits IS 'traffic'; COMMENT ON COLUMN hits.doc IS 'raw'")
    metadata = sa.MetaData(schema=t.schema)
    metadata.reflect(engine(t))
    same(sorted(table.name for table in metadata.tables.values()), ["hits", "orders"])
    hits = metadata.tables[f"{t.schema}.hits"]
    same([hits.primary_key.name, [c.name for c in hits.primary_key]], ["hits_pkey", ["site", "n"]])
    same(
        [hits.comment, hits.c.doc.comment, str(hits.c.doc.type), hits.foreign_keys], ["traffic", "raw", "JSONB", set()]
    )
    same(hits.c.n.identity and (hits.c.n.identity.always, hits.c.n.identity.start), (True, 10))


@check("create_all, then a bulk insert returns identities in order")
def create_and_insert(t: Target) -> None:
    db, metadata = engine(t), sa.MetaData(schema=t.schema)
    key = sa.Column("id", sa.Integer, sa.Identity(), primary_key=True)
    people = sa.Table("people", metadata, key, sa.Column("name", sa.String(20)))
    metadata.create_all(db)
    metadata.create_all(db)
    with db.begin() as conn:
        statement = people.insert().returning(key, people.c.name, sort_by_parameter_order=True)
        found = conn.execute(statement, [{"name": name} for name in "cab"])
        same([tuple(row) for row in found], [(1, "c"), (2, "a"), (3, "b")])


@check("an upsert through a reflected table")
def upsert(t: Target) -> None:
    db = engine(t)
    orders = reflect(t, db)
    new = insert(orders).values([{"id": n, "customer": "Eve", "amount": 2} for n in (3, 5)])
    with db.begin() as conn:
        conn.execute(
            new.on_conflict_do_update(index_elements=["id"], set_={"amount": orders.c.amount + new.excluded.amount})
        )
    want = [("Ada", Decimal("7.25")), ("Eve", Decimal("2.00"))]
    same(t.sql("SELECT customer, amount FROM orders WHERE id IN (3, 5) ORDER BY id"), want)


@check("read_sql runs a monthly report")
def report(t: Target) -> None:
    db = engine(t)
    orders = reflect(t, db)
    month = sa.func.date_trunc("month", orders.c.placed).cast(sa.Date).label("month")
    query = sa.select(month, sa.func.sum(orders.c.amount).label("total")).where(orders.c.placed >= date(2024, 1, 1))
    frame = pd.read_sql(query.group_by(month).order_by(month), db)
    same(frame.to_dict("list"), {"month": [date(2024, 1, 1), date(2024, 2, 1)], "total": [269.9, 5.25]})


@check("read_sql streams chunks from a server-side cursor")
def chunks(t: Target) -> None:
    with engine(t).connect().execution_options(stream_results=True) as conn:
        frames = pd.read_sql_query(sa.text("SELECT n FROM generate_series(1, 2500) n ORDER BY n"), conn, chunksize=1000)
        same([(len(frame), int(frame.n.max())) for frame in frames], [(1000, 1000), (1000, 2000), (500, 2500)])


@check("to_sql and read_sql_table return the same frame")
def frame_round_trip(t: Target) -> None:
    stamps = pd.to_datetime(["2024-03-31 01:30:00.25", None, "1969-07-20 20:17:00.00"]).as_unit("us")
    frame = pd.DataFrame(
        {"n": [1, 2, 3], "Unit Price": [0.1, None, -2e30], "user": ["é", None, "50%"], "ok": [True, False, True]}
    ).assign(local=stamps, utc=stamps.tz_localize("UTC"))
    db = engine(t)
    frame.to_sql("frame", db, schema=t.schema, index=False)
    back = pd.read_sql_table("frame", db, schema=t.schema).sort_values("n", ignore_index=True)
    pd.testing.assert_frame_equal(back, frame, check_exact=True)


@check("to_sql replaces a table, then appends to it")
def replace_and_append(t: Target) -> None:
    db, frame = engine(t), pd.DataFrame({"n": range(3000)})
    frame.to_sql("orders", db, schema=t.schema, index=False, if_exists="replace")
    frame.to_sql("orders", db, schema=t.schema, index=False, if_exists="append", method="multi", chunksize=1000)
    same(t.sql("SELECT count(*), count(DISTINCT n), max(n) FROM orders"), [(6000, 3000, 2999)])


if __name__ == "__main__":
    main("sqlalchemy")
