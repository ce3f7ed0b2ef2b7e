"""Materialized views that follow an Iceberg table."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import tables
from harness import Drumlin, Relay, Reply, eventually
from pyiceberg import types
from pyiceberg.table import Table
from snapshots import commit, write_file
from tables import numbered

NewTable = Callable[..., tuple[Table, str]]


def follow(source: str, refresh: str = "") -> str:
    return f"""CREATE MATERIALIZED VIEW copy {refresh} ENGINE = MergeTree ORDER BY id
        AS SELECT id, upper(name) AS name FROM {source} WHERE id % 10 <> 9"""


def is_equal(db: Drumlin, table: Table) -> bool:
    rows = table.refresh().scan().to_arrow().to_pylist()
    expected = sorted((row["id"], row["name"].upper()) for row in rows if row["id"] % 10 != 9)
    return db("SELECT * FROM copy ORDER BY id") == expected


def test_only_new_files_are_read(bare: Drumlin, catalog: Relay, s3: Relay, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered(range(20)))
    bare(catalog.attach(more=f", storage_endpoint = '{s3.url}'"))
    bare(follow(name))

    def files_read_by_a_refresh() -> int:
        s3.requests.clear()
        bare("REFRESH MATERIALIZED VIEW copy")
        assert is_equal(bare, table)
        return len({request.path for request in s3.requests if request.path.endswith(".parquet")})

    assert files_read_by_a_refresh() == 0
    table.append(numbered(range(20, 30)))
    table.append(numbered(range(30, 40)))
    bare.restart()
    assert files_read_by_a_refresh() == 2
    commit(table, "replace", write_file(table, numbered(range(40))))
    assert files_read_by_a_refresh() == 0
    table.append(numbered([40]))
    commit(table, "replace", write_file(table, numbered(range(41))))
    assert files_read_by_a_refresh() == 1
    assert bare.value("SELECT snapshot_id FROM system.followers") == table.metadata.current_snapshot_id


def test_every_other_change_leads_to_a_right_table(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    db(follow(name))

    def expire() -> None:
        table.append(numbered([70]))
        table.append(numbered([71]))
        old = [snapshot.snapshot_id for snapshot in table.snapshots()[:-1]]
        table.maintenance.expire_snapshots().by_ids(old).commit()

    def recreate() -> None:
        tables.catalog.drop_table(table.name())
        table.metadata = tables.create(".".join(table.name()), numbered([]).schema).metadata

    changes: list[Callable[[], object]] = [
        lambda: table.append(numbered(range(20))),
        lambda: table.delete("id < 5"),
        lambda: table.overwrite(numbered(range(50, 60))),
        lambda: table.manage_snapshots().rollback_to_snapshot(table.snapshots()[0].snapshot_id).commit(),
        expire,
        recreate,
    ]
    for change in changes:
        change()
        db("REFRESH MATERIALIZED VIEW copy")
        assert is_equal(db, table)
    table.append(numbered([1, 2]))
    db("REFRESH MATERIALIZED VIEW copy")
    commit(table, "delete", write_file(table, numbered([1]).select(["id"]), deletes_by=["id"]))
    table.update_schema().delete_column("name").commit()
    assert db.refusal("REFRESH MATERIALIZED VIEW copy").startswith("42703")
    table.update_schema().add_column("name", types.StringType()).commit()
    db("REFRESH MATERIALIZED VIEW copy")
    assert db("SELECT * FROM copy") == [(2, None)]


def test_columns_and_indexes_can_be_declared_and_writes_are_refused(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered([1]))
    db(f"""CREATE MATERIALIZED VIEW copy REFRESH EVERY 1 HOUR
        (id Int32, name String, INDEX words(name) TYPE text(tokenizer = splitByNonAlpha))
        ENGINE = MergeTree ORDER BY id AS SELECT * FROM {name}""")
    table.update_schema().add_column("added", types.LongType()).commit()
    table.append(pa.table({"id": [2], "name": pa.nulls(1, pa.string()), "added": [5]}))
    db("SYSTEM REFRESH VIEW copy")
    assert db("SELECT * FROM copy ORDER BY id") == [(1, "row 1"), (2, "")]
    assert "REFRESH EVERY 1 HOUR" in db.value("SHOW CREATE TABLE copy")
    for write in ("INSERT INTO copy VALUES (3, '')", "DELETE FROM copy", "UPDATE copy SET id = 1", "TRUNCATE copy"):
        assert db.refusal(write).startswith("42809")


def test_what_pg_dump_reads_makes_the_same_follower(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered([1]))
    db(f"CREATE MATERIALIZED VIEW copy (name String, id Int32) ENGINE = MergeTree ORDER BY id AS SELECT * FROM {name}")
    db("ALTER TABLE copy MODIFY REFRESH EVERY 1 HOUR 30 MINUTES")
    db("SET restrict_nonsystem_relation_kind = 'foreign-table'")
    assert db("SELECT relname FROM pg_class WHERE relnamespace = 'unity'::regnamespace") == []
    [(options, query)] = db("SELECT reloptions, pg_get_viewdef(oid) FROM pg_class WHERE relname = 'copy'")
    options = ", ".join("{} = $${}$$".format(*option.split("=", 1)) for option in options)
    db(f"CREATE MATERIALIZED VIEW restored WITH ({options}) AS {query}")
    assert db("DESCRIBE restored") == db("DESCRIBE copy") and db("SELECT * FROM restored") == [("row 1", 1)]
    db("ALTER TABLE copy REMOVE REFRESH")
    assert db("SELECT name, refresh_seconds FROM system.followers ORDER BY 1") == [("copy", None), ("restored", 5400)]


def test_a_query_that_is_not_row_by_row_is_rebuilt(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    queries = ["SELECT count() FROM {}", "SELECT DISTINCT id FROM {}", "SELECT id FROM {} LIMIT 1"]
    queries += ["SELECT a.id FROM {0} a, {0} b", "SELECT id, (SELECT count() FROM {0}) AS n FROM {0}"]
    table.append(numbered([1]))
    for number, query in enumerate(queries):
        db(f"CREATE MATERIALIZED VIEW v{number} AS {query.format(name)}")
    table.append(numbered([1]))
    for number, query in enumerate(queries):
        db(f"REFRESH MATERIALIZED VIEW v{number}")
        assert db(f"SELECT * FROM v{number}") == db(query.format(name))


def test_a_query_of_the_clock_or_the_time_zone_is_not_left_stale(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered([0]))
    db(f"CREATE MATERIALIZED VIEW clock AS SELECT id, now() AS at FROM {name}")
    db(f"CREATE MATERIALIZED VIEW zoned AS SELECT to_timestamp(id)::timestamp::text AS at FROM {name}")
    before = db.value("SELECT at FROM clock")
    db("SET TimeZone = 'Asia/Tokyo'")
    db("REFRESH MATERIALIZED VIEW clock; REFRESH MATERIALIZED VIEW zoned")
    assert db.value("SELECT at FROM clock") > before and db.value("SELECT at FROM zoned") == "1970-01-01 09:00:00"


def test_a_view_of_a_stored_table_is_filled_and_refreshed_on_its_interval(bare: Drumlin) -> None:
    bare("CREATE TABLE t AS SELECT 1 AS n")
    bare("CREATE MATERIALIZED VIEW total REFRESH EVERY 1 SECOND AS SELECT sum(n) FROM t WITH NO DATA")
    eventually(lambda: bare.value("SELECT current_at IS NOT NULL FROM system.followers"))
    bare("INSERT INTO t VALUES (2)")
    eventually(lambda: bare.value("SELECT * FROM total") == 3)
    assert bare.refusal("CREATE MATERIALIZED VIEW v REFRESH EVERY 0 SECOND AS SELECT 1").startswith("22023")


def test_a_rolled_back_refresh_loses_nothing(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered([1]))
    db(follow(name))
    table.append(numbered([2]))
    db("BEGIN; REFRESH MATERIALIZED VIEW copy; ROLLBACK")
    assert db.value("SELECT count() FROM copy") == 1
    db("REFRESH MATERIALIZED VIEW copy")
    assert is_equal(db, table)


def test_lag_and_the_last_error_show(bare: Drumlin, catalog: Relay, new_table: NewTable) -> None:
    table, name = new_table()
    bare(catalog.attach())
    bare(follow(name, "REFRESH EVERY 1 SECOND"))
    catalog.answer = lambda _: Reply.of(403, {"error": {"message": "no longer allowed"}})
    table.append(numbered([1]))
    eventually(
        lambda: bare.value("SELECT last_error LIKE '%no longer allowed' AND lag_seconds > 2 FROM system.followers")
    )
    catalog.answer = catalog.forward
    eventually(lambda: bare.value("SELECT last_error IS NULL FROM system.followers"))
    assert is_equal(bare, table)


def test_a_follower_killed_at_random_ends_equal_to_its_source(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered([0]))
    db(follow(name, "REFRESH EVERY 1 SECOND"))

    rng, states, delay = random.Random(1), set(), 0.05
    with ThreadPoolExecutor() as pool:
        for step in range(1, 21):
            ids = range(step * 2000, (step + 1) * 2000)
            if step % 4:
                write = pool.submit(table.append, numbered(ids))
            else:
                write = pool.submit(table.delete, f"id >= {ids[0] - 3000} AND id < {ids[0] - 1500}")
            db.connection.pgconn.send_query(b"REFRESH MATERIALIZED VIEW copy")
            time.sleep(delay * rng.uniform(0.5, 1.5))
            db.restart()
            [state] = db("SELECT (SELECT snapshot_id FROM system.followers), count(), sum(id) FROM copy")
            # This keeps the kills near the end of a refresh, on a machine of any speed.
            delay = min(delay * 1.7, 3) if state in states else delay / 1.7
            states.add(state)
            write.result()
    eventually(lambda: is_equal(db, table))
    assert len(states) > 2
    # Whenever the kill came, the rows were those of the snapshot that was stored with them.
    for snapshot, count, total in states:
        ids = [id for id in table.scan(snapshot_id=snapshot).to_arrow()["id"].to_pylist() if id % 10 != 9]
        assert (count, total) == (len(ids), sum(ids))
