"""Reading Iceberg tables."""

import gzip
import json
import os
import random
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import front
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tables
from harness import KEYS, Drumlin, Relay
from pyiceberg import transforms, types
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from snapshots import commit, write_file
from tables import numbered

EXPECTED = json.loads(Path(os.environ["LAKE_DIR"], "expected.json").read_text())
NewTable = Callable[..., tuple[Table, str]]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_table_has_its_rows_with_pruning_on_and_off(db: Drumlin, name: str) -> None:
    for setting in (1, 0):
        db(f"SET use_indexes = {setting}")
        assert db.value(f"SELECT count() FROM unity.`{name}`") == EXPECTED[name]["rows"]
        assert len(db(f"SELECT * FROM unity.{name}")) == EXPECTED[name]["rows"]
        for sql, answer in EXPECTED[name]["checksums"].items():
            assert db(sql) == [tuple(answer)], sql


def test_from_a_catalog_to_a_fast_query(db: Drumlin) -> None:
    assert [name for (name,) in db("SHOW TABLES FROM unity") if not name.startswith("scratch")] == sorted(EXPECTED)
    definition = db.value("SHOW CREATE TABLE unity.`icebench.single_day_log`")
    assert definition.startswith("CREATE TABLE unity.`icebench.single_day_log`\n(\n    `pull_request_number` Nullable(")
    assert "    `thread_id` Nullable(Decimal(20, 0)),\n" in definition
    assert definition.endswith("\n)\nENGINE = Iceberg('s3://lake/icebench/single_day_log')")
    db("""CREATE TABLE logs (thread_name LowCardinality(String), logger_name String, message String,
        INDEX words(message) TYPE text(tokenizer = splitByNonAlpha)) ENGINE = MergeTree ORDER BY thread_name""")
    db("INSERT INTO logs SELECT thread_name, logger_name, message FROM unity.`icebench.single_day_log`")
    query = """SELECT logger_name, count() FROM {} WHERE thread_name = 'TCPHandler' AND hasToken(message, 'error')
        AND logger_name <> '' GROUP BY 1 ORDER BY 1"""
    assert db(query.format("logs")) == db(query.format("unity.`icebench.single_day_log`")) != []


def test_null_and_empty_containers_differ(db: Drumlin) -> None:
    assert db("SELECT tags, attrs, point IS NULL, length(grid) FROM unity.shapes.nested ORDER BY id") == [
        (["a", None, "c"], {"k": 1, "j": 2}, False, 2),
        ([], {}, True, 1),
        (None, None, True, None),
        (["d"], {"k": None}, False, 2),
    ]


@pytest.mark.parametrize("where", ["id = -7", "region = 'nowhere'", "region IS NULL", "name > 'яб'"])
def test_files_are_pruned_as_pyiceberg_prunes_them(db: Drumlin, where: str) -> None:
    files = len(list(tables.catalog.load_table("shapes.partitioned").scan(where).plan_files()))
    assert f"files: {files}/32" in db.text(f"EXPLAIN SELECT * FROM unity.shapes.partitioned WHERE {where}")


def test_bounds_pass_through_functions_that_keep_order(db: Drumlin) -> None:
    def files_and_answer(where: str, settings: str = "") -> tuple[str, object]:
        query = f"SELECT count(), sum(id) FROM unity.shapes.partitioned WHERE {where} {settings}"
        return re.findall(r"files: (\d+)", db.text(f"EXPLAIN {query}"))[0], db(query)

    for where in (
        "toDate(at) = '1969-12-31'",
        "at::date > '1969-12-31'",
        "at::timestamp < '1970-01-01'",
        "id + 1 = -6",
    ):
        files, answer = files_and_answer(where)
        assert files != "32" and files_and_answer(where, "SETTINGS use_indexes = 0") == ("32", answer), where
    db("SET TimeZone = 'Europe/London'")
    for where in ("at::timestamp < '1970-01-01'", "id % 8 = 2"):
        assert files_and_answer(where)[0] == "32"


def test_partitions_alone_prune_files_that_have_no_statistics(db: Drumlin, new_table: NewTable) -> None:
    schema = pa.schema({"id": pa.int64(), "day": pa.date32(), "price": pa.decimal128(9, 2)})
    table, name = new_table(schema, properties={"write.metadata.metrics.default": "none"})
    with table.update_spec() as spec:
        spec.add_field("id", transforms.BucketTransform(4))
        spec.add_field("day", transforms.YearTransform())
    rng = random.Random(7)
    rows = [(id, date(rng.choice([1960, 1969, 1970, 2024]), 6, 1), Decimal(id)) for id in range(-60, 60)]
    table.append(pa.table(list(zip(*rows, strict=True)), schema=schema))
    assert "files: 4/16" in db.text(f"EXPLAIN SELECT * FROM {name} WHERE id = 5")
    assert "files: 4/16" in db.text(f"EXPLAIN SELECT * FROM {name} WHERE day >= '1971-01-01'")
    for row in rng.sample(rows, 10):
        assert db(f"SELECT * FROM {name} WHERE id = {row[0]} AND day = '{row[1]}'") == [row]


def test_earlier_snapshots_are_read_with_their_own_schema(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(numbered([1]))
    first = table.snapshots()[0]
    table.manage_snapshots().create_tag(first.snapshot_id, "first").commit()
    table.append(numbered([2]))
    table.update_schema().add_column("added", types.LongType()).commit()
    assert db(f"SELECT * FROM {name} ORDER BY id") == [(1, "row 1", None), (2, "row 2", None)]
    assert db(f"SELECT * FROM {name} SETTINGS iceberg_snapshot_id = {first.snapshot_id}") == [(1, "row 1")]
    assert db(f"SELECT * FROM {name} SETTINGS iceberg_timestamp_ms = {first.timestamp_ms}") == [(1, "row 1")]
    assert "no snapshot 5" in db.refusal(f"SELECT * FROM {name} SETTINGS iceberg_snapshot_id = 5")
    history = db(f"SELECT snapshot_id, operation, is_current FROM iceberg_snapshots('{name}')")
    assert history == [(first.snapshot_id, "append", False), (table.snapshots()[1].snapshot_id, "append", True)]
    folder = table.location().replace("s3:/", front.S3)
    assert db.value(f"SELECT count() FROM iceberg('{folder}', {KEYS})") == 2
    assert db(f"SELECT * FROM iceberg('{folder}', {KEYS}, reference => 'first')") == [(1, "row 1")]


def test_a_prepared_statement_sees_new_snapshots(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    db(f"PREPARE rows AS SELECT count() FROM {name}")
    assert db.value("EXECUTE rows") == 0
    table.append(numbered([1]))
    assert db.value("EXECUTE rows") == 1


def test_equality_deletes_match_nulls_and_dropped_columns(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.append(pa.table({"id": [1, 2, 3], "name": [None, "", "x"]}))
    commit(table, "delete", write_file(table, pa.table({"name": pa.nulls(1, pa.string())}), deletes_by=["name"]))
    assert db(f"SELECT id FROM {name} ORDER BY id") == [(2,), (3,)]
    table.update_schema().delete_column("name").commit()
    assert db(f"SELECT * FROM {name} ORDER BY id") == [(2,), (3,)]
    assert db.value(f"SELECT count() FROM {name}") == 2


def test_equality_deletes_keep_to_their_partition_unless_they_have_none(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    table.update_spec().add_identity("name").commit()
    table.append(pa.table({"id": [1, 1, 2, 2], "name": ["a", "b", "a", "b"]}))
    commit(table, "delete", write_file(table, pa.table({"id": [1]}), ["a"], deletes_by=["id"]))
    table.update_spec().remove_field("name").commit()
    commit(table, "delete", write_file(table, pa.table({"id": [2]}), deletes_by=["id"]))
    assert db(f"SELECT * FROM {name}") == [(1, "b")]


def test_a_column_that_a_file_lacks_comes_from_its_partition(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table(pa.schema({"id": pa.int64(), "имя и фамилия": pa.string()}))
    table.update_spec().add_identity("имя и фамилия").commit()
    commit(table, "append", write_file(table, pa.table({"id": [1]}), ["Анна"]))
    assert db(f"""SELECT * FROM {name} WHERE "имя и фамилия" = 'Анна'""") == [(1, "Анна")]


def test_types_widen_and_nested_fields_evolve(db: Drumlin, new_table: NewTable) -> None:
    point = pa.list_(pa.struct({"x": pa.int32(), "y": pa.int32()}))
    schema = pa.schema({"ratio": pa.float32(), "price": pa.decimal128(4, 2), "points": point})
    table, name = new_table(schema)
    table.append(pa.table([[0.5], [Decimal("-1.25")], [[{"x": 1, "y": 2}]]], schema=schema))
    with table.update_schema() as change:
        change.update_column("ratio", types.DoubleType()).update_column("price", types.DecimalType(20, 2))
        change.delete_column("points.element.x").rename_column("points.element.y", "z")
    table.update_schema().add_column(("points", "element", "x"), types.StringType()).commit()
    query = f"SELECT ratio, price, (points[1]).z, (points[1]).x FROM {name} WHERE price = -1.25"
    assert db(query) == [(0.5, Decimal("-1.25"), 2, None)]


def test_time_and_uuid(db: Drumlin, new_table: NewTable) -> None:
    fields = [types.NestedField(1, "at", types.TimeType()), types.NestedField(2, "Key", types.UUIDType())]
    table, name = new_table(Schema(*fields))
    key = UUID(int=7 << 100)
    table.append(pa.table([[time(1, 2, 3)], [key.bytes]], schema=table.schema().as_arrow()))
    assert db(f"SELECT at, key FROM {name} WHERE key = '{key}' AND at > '01:00'") == [(time(1, 2, 3), key)]


@pytest.mark.parametrize("codec", ["null", "zstd"])
def test_manifests_may_have_any_codec(db: Drumlin, new_table: NewTable, codec: str) -> None:
    table, name = new_table(properties={"write.avro.compression-codec": codec})
    table.append(numbered([1]))
    assert db(f"SELECT * FROM {name}") == [(1, "row 1")]


def test_nanoseconds_round_down_and_unknown_is_null(bare: Drumlin, catalog: Relay, new_table: NewTable) -> None:
    table, name = new_table(pa.schema({"at": pa.timestamp("us")}))
    file = write_file(table, pa.table({"at": pa.array([0], pa.timestamp("us"))}))
    stored = pa.schema([pa.field("at", pa.timestamp("ns"), metadata={"PARQUET:field_id": "1"})])
    with table.io.new_output(file.file_path).create(overwrite=True) as output:
        pq.write_table(pa.table([[-1]], schema=stored), output)
    commit(table, "append", file)
    bare(catalog.attach())
    for kind, value in [("timestamp_ns", "1969-12-31 23:59:59.999999"), ("unknown", None)]:
        catalog.edit_tables(set_first_type(kind))
        assert bare.value(f"SELECT at::text FROM {name}") == value


def test_orc_files_are_refused_by_name(db: Drumlin, new_table: NewTable) -> None:
    table, name = new_table()
    commit(table, "append", write_file(table, numbered([1]), claimed_format="ORC"))
    assert db.refusal(f"SELECT count() FROM {name}").startswith("0A000 Iceberg files in ORC format")


def set_first_type(name: str) -> Callable[[dict[str, Any]], None]:
    return lambda reply: reply["metadata"]["schemas"][0]["fields"][0].update(type=name)


@pytest.mark.parametrize(
    ("edit", "refusal"),
    [
        (lambda reply: reply["metadata"].update({"format-version": 4}), "format version 4"),
        (lambda reply: reply["config"].update({"scan-planning-mode": "server"}), "scan-planning-mode=server"),
        (lambda reply: reply["metadata"]["snapshots"][0].update({"key-id": "k"}), "encrypted"),
        (set_first_type("variant"), 'column "id": the Iceberg type variant'),
        (set_first_type("geometry(srid:4326)"), "the Iceberg type geometry"),
    ],
)
def test_what_we_cannot_apply_is_refused_by_name(bare: Drumlin, catalog: Relay, edit: Any, refusal: str) -> None:
    bare(catalog.attach())
    catalog.edit_tables(edit)
    message = bare.refusal("SELECT * FROM unity.shapes.inner.deep")
    assert message.startswith("0A000") and refusal in message


def test_a_date_may_have_become_a_timestamp(bare: Drumlin, catalog: Relay, new_table: NewTable) -> None:
    table, name = new_table(pa.schema({"day": pa.date32()}))
    table.append(pa.table({"day": [date(1960, 2, 29)]}))
    bare(catalog.attach())
    catalog.edit_tables(set_first_type("timestamp"))
    assert bare.value(f"SELECT day FROM {name} WHERE day = '1960-02-29 00:00'").replace(tzinfo=UTC) == datetime(
        1960, 2, 29, tzinfo=UTC
    )


def test_the_oldest_form_of_metadata_gzipped(bare: Drumlin) -> None:
    table = tables.catalog.load_table("shapes.format_v1")
    metadata = front.upstream("GET", "/namespaces/shapes/tables/format_v1")[1]["metadata"]  # type: ignore[index]
    for newer in ("schemas", "current-schema-id", "partition-specs", "default-spec-id", "refs"):
        del metadata[newer]
    [snapshot] = metadata["snapshots"]
    del snapshot["manifest-list"]
    snapshot["manifests"] = [file.manifest_path for file in table.snapshots()[0].manifests(table.io)]
    metadata["snapshots"][0]["manifests"] = [path.replace("s3:", "s3a:") for path in snapshot["manifests"]]
    content = gzip.compress(json.dumps(metadata | {"partition-spec": []}).encode())
    tables.s3.put_object(Bucket=front.BUCKET, Key="old/v1.gz.metadata.json", Body=content)
    assert bare.value(f"SELECT sum(id) FROM iceberg('{front.S3}/lake/old/v1.gz.metadata.json', {KEYS})") == 10


def test_a_copied_folder_is_read_where_it_lies_and_damage_is_noticed(bare: Drumlin) -> None:
    for entry in tables.s3.list_objects_v2(Bucket=front.BUCKET, Prefix="deletes/vectors/")["Contents"]:
        path = bare.folder / entry["Key"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tables.s3.get_object(Bucket=front.BUCKET, Key=entry["Key"])["Body"].read())
    metadata = front.upstream("GET", "/namespaces/deletes/tables/vectors")[1]["metadata"]  # type: ignore[index]
    (bare.folder / "deletes/vectors/metadata/v99.metadata.json").write_text(json.dumps(metadata))
    assert bare.value("SELECT count() FROM iceberg('deletes/vectors')") == EXPECTED["deletes.vectors"]["rows"]
    for vector in bare.folder.rglob("*.puffin"):
        content = bytearray(vector.read_bytes())
        content[100] ^= 1
        vector.write_bytes(content)
    assert bare.refusal("SELECT count() FROM iceberg('deletes/vectors')").startswith("XX001 the deletion vector")
