"""file(), s3() and COPY with files."""

import gzip
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import front
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tables
from harness import KEYS, Drumlin, Relay

CLEAN = 'id,name,day,amount\n1,Zoë,2024-03-25,1234.5\n2,"a, ""b""",2024-01-02,\n'
ROWS = [(1, "Zoë", date(2024, 3, 25), 1234.5), (2, 'a, "b"', date(2024, 1, 2), None)]
LINES = r"""{"id": 1, "name": "Zoë", "day": "2024-03-25", "amount": 1234.5}
{"name": "a, \"b\"", "id": 2, "day": "2024-01-02"}
"""


def respell(first: str, second: str) -> str:
    return CLEAN.replace("2024-03-25", first).replace("2024-01-02", second)


SAME_ROWS = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "unfinished.csv": CLEAN.rstrip(),
    "blank-rows.csv": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "spaced.csv": 'id, name, day, amount\n1, Zoë, 2024-03-25, 1234.5\n2, "a, ""b""", 2024-01-02, NULL\n',
    "german.csv": 'id;name;day;amount\n1;Zoë;25.03.2024;1.234,5\n2;"a, ""b""";02.01.2024;\n',
    "excel.csv": 'sep=|\nid|name|day|amount\n1|Zoë|2024-03-25|1234.5\n2|"a, ""b"""|2024-01-02|#N/A\n',
    "thousands.csv": CLEAN.replace("1234.5", '"1,234.5"'),
    "american.csv": respell("3/25/2024", "1/2/2024"),
    "british.csv": respell("25/03/2024", "02/01/2024"),
    "months.csv": respell("25-Mar-24", '"January 2, 2024"'),
    "tabs.tsv": 'id\tname\tday\tamount\n1\tZoë\t2024-03-25\t1234.5\n2\ta, "b"\t2024-01-02\t\\N\n',
    "quoted.tsv": 'id\tname\tday\tamount\n1\tZoë\t2024-03-25\t1234.5\n2\t"a, ""b"""\t2024-01-02\t\n',
    "commas.tsv": CLEAN,
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "clean.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "dates.jsonl": LINES.replace("2024-03-25", "25/03/2024").replace("2024-01-02", "02/01/2024"),
}

REFUSED = {
    "ambiguous.csv": (respell("03/04/2024", "01/02/2024"), 'line 2, column "day": "03/04/2024" is a date whose'),
    "comma.csv": ("a;b\n1,234;x\n", 'line 2, column "a": "1,234" may have a decimal comma'),
    "short.csv": (CLEAN + "3,x\n", 'line 4, column "day": the row has 2 fields'),
    "title.csv": ("Report\n" + CLEAN, "line 2, column 2: the row has 4 fields"),
    "padded-title.csv": ("Report,,,\n" + CLEAN, "line 1, column 2: the header has no name here"),
    "units.csv": ("id,size\n,kg\n1,2\n3,4\n", 'line 2, column "size": "kg" is unlike the other values'),
    "total.csv": (CLEAN + "Total,,,1234.5\n", 'line 4, column "id": "Total" is unlike the other values'),
    "twice.csv": (CLEAN + CLEAN, "line 4"),
    "quote.csv": (CLEAN + '3,"x,,\n4,y,,\n', 'line 4, column "name": a quote is never closed'),
    "late.csv": ("n,m\n" + "1,1\n" * 700_000 + "1,x\n", 'line 700002, column "m": invalid input syntax'),
    "broken.jsonl": (LINES + '{"id": }\n', "line 3: invalid JSON"),
    "array.json": ('[{"id": 1}]', "line 1: expected a JSON object"),
    "new-key.jsonl": ('{"a": 1}\n' * 300_000 + '{"b": 1}\n', 'line 300001: the key "b"'),
}


def test_ordinary_variants_give_the_same_rows(bare: Drumlin) -> None:
    for name, text in SAME_ROWS.items():
        content = text.encode()
        zstd = pa.compress(content, "zstd", asbytes=True)
        for suffix, stored in [("", content), (".gz", gzip.compress(content)), (".zst", zstd)]:
            (bare.folder / (name + suffix)).write_bytes(stored)
            assert bare(f"SELECT id, name, day, amount FROM file('{name}{suffix}')") == ROWS, name + suffix


def test_a_bad_file_is_named_with_its_line_and_loads_nothing(bare: Drumlin) -> None:
    for name, (text, cause) in REFUSED.items():
        (bare.folder / name).write_text(text)
        assert f'file "{name}", {cause}' in bare.refusal(f"CREATE TABLE t AS SELECT * FROM file('{name}')")
    (bare.folder / "latin.csv").write_text(CLEAN, "latin-1")
    assert "line 2: byte 0xeb is not UTF-8" in bare.refusal("SELECT * FROM file('latin.csv')")
    (bare.folder / "cut.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-6])
    assert "cannot be decompressed" in bare.refusal("SELECT * FROM file('cut.csv.gz')")
    assert bare("SHOW TABLES") == []


def test_options_settle_what_a_file_leaves_open(bare: Drumlin) -> None:
    (bare.folder / "a.txt").write_text("Title\n01/02/24:1,234:007\n")
    options = "skip_lines => 1, delimiter => ':', date_order => 'DMY', decimal_separator => ','"
    assert bare(f"SELECT * FROM file('a.txt', CSV, {options})") == [(date(2024, 2, 1), 1.234, "007")]
    structure = "'a String, b Decimal(9, 3), c Int32'"
    assert bare(f"SELECT * FROM file('a.txt', CSV, {structure}, {options})") == [("01/02/24", Decimal("1.234"), 7)]
    assert bare.refusal("SELECT * FROM file('a.txt', CSV, delimeter => ':')").startswith("42883")


def test_numbers_keep_their_digits(bare: Drumlin) -> None:
    (bare.folder / "a.csv").write_text("a,b,c\n12345678901234567.89,0.30000000000000004,\u221217\n1,2,3\n")
    assert bare("SELECT * FROM file('a.csv')") == [(Decimal("12345678901234567.89"), 0.1 + 0.2, -17), (1, 2, 3)]


def test_a_load_reads_text_as_the_types_of_its_table(bare: Drumlin) -> None:
    bare("""CREATE TABLE t (id Int32, code String, at DateTime('Asia/Tokyo'), n Nullable(Int32))
        ENGINE = MergeTree ORDER BY id""")
    (bare.folder / "a.csv").write_text("id,code,at,n\n1.0,1.50,2024-01-02 09:00:00,\n")
    bare("INSERT INTO t SELECT * FROM file('a.csv'); INSERT INTO t (n, code) SELECT n, code FROM file('a.csv')")
    (bare.folder / "b.csv").write_text("id,code,at,n\n2,x,2024-01-02,3\n3,y,2024-01-02,many\n")
    assert 'file "b.csv", line 3, column "n": invalid input' in bare.refusal(
        "INSERT INTO t SELECT * FROM file('b.csv')"
    )
    assert bare("SELECT id, code, at::timestamptz, n FROM t ORDER BY id") == [
        (0, "1.50", datetime(1970, 1, 1, tzinfo=UTC), None),
        (1, "1.50", datetime(2024, 1, 2, tzinfo=UTC), None),
    ]


def test_describe_shows_the_inferred_types(bare: Drumlin) -> None:
    (bare.folder / "a.jsonl").write_text(
        '{"at": "2024-01-02T03:04:05Z", "tags": [[1], []], "more": {"a": 1}, "ok": true}'
    )
    assert [row[0] for row in bare("DESCRIBE file('a.jsonl')")] == ["at", "tags", "more", "ok"]
    expected = (datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC), [1], {"a": 1}, True)
    assert bare("SELECT at, tags[1], more, ok FROM file('a.jsonl')") == [expected]


def test_quoted_line_breaks_survive_the_cut_into_blocks(bare: Drumlin) -> None:
    value = "CASE WHEN number % 7 = 0 THEN NULL WHEN number % 7 = 1 THEN '' ELSE E'a\"\\r\\n,' || number END"
    bare(f"CREATE TABLE t AS SELECT number::bigint AS id, {value} AS value FROM numbers(400000)")
    bare("COPY t TO 'out.csv.gz'")
    assert bare("SELECT * FROM t EXCEPT ALL SELECT * FROM file('out.csv.gz')") == []
    bare("COPY t FROM 'out.csv.gz'")
    assert bare("SELECT count(), count(value) FROM t") == [(800_000, 2 * 342_857)]


def test_globs_and_hive_folders_on_disk_and_in_s3(bare: Drumlin) -> None:
    folders = {"year=2023/city=a%2Fb": 1, "year=2024/city=__HIVE_DEFAULT_PARTITION__": 2, "year=2024/city=x": 4}
    for folder, number in folders.items():
        path = bare.folder / "hive" / folder / "part.parquet"
        path.parent.mkdir(parents=True)
        pq.write_table(pa.table({"Number": [number]}), path)
        tables.s3.put_object(Bucket=front.BUCKET, Key=f"hive/{folder}/part.parquet", Body=path.read_bytes())
    for source in ("file('hive/{}')", f"s3('{front.S3}/lake/hive/{{}}', {KEYS})"):
        everything = source.format("**/*.parquet")
        assert bare(f"SELECT * FROM {everything} ORDER BY number") == [
            (1, 2023, "a/b"),
            (2, 2024, None),
            (4, 2024, "x"),
        ]
        assert "files: 1/3" in bare.text(f"EXPLAIN SELECT * FROM {everything} WHERE year < 2024")
        assert bare.value(f"SELECT sum(number) FROM {source.format('year={2024..2030}/c?ty=*/*')}") == 6
        one = f"SELECT number, _file FROM {everything} WHERE _path LIKE '%city=x/%' AND _file = 'part.parquet'"
        assert bare(one) == [(4, "part.parquet")]
        for missing in ("absent.csv", "*.csv"):
            assert bare.refusal(f"SELECT * FROM {source.format(missing)}").startswith("58P01")


def test_large_text_in_s3(bare: Drumlin) -> None:
    content = "".join(f"{number},{'x' * 90}\n" for number in range(100_000)).encode()
    tables.s3.put_object(Bucket=front.BUCKET, Key="large text.csv", Body=content)
    source = f"s3('s3://lake/large text.csv', {KEYS}, 'CSV', endpoint => '{front.S3}')"
    assert bare(f"SELECT count(), sum(c1) FROM {source}") == [(100_000, 4_999_950_000)]
    assert bare.refusal(f"SELECT * FROM s3('{front.S3}/lake/large text.csv', NOSIGN)").startswith("42501")


def test_parquet_keeps_every_type(bare: Drumlin) -> None:
    bare("""CREATE TABLE t AS SELECT 1::smallint AS a, 2.50::numeric(30, 2) AS b, 'NaN'::float8 AS c, 'é' AS d,
        '\\x00ff'::bytea AS e, date '1960-02-29' AS f, timestamp '2024-01-02 03:04:05.678901' AS g, now() AS h,
        gen_random_uuid() AS i, ARRAY[1, NULL] AS j, true AS k, time '01:02:03' AS l, '{"a": 1}'::jsonb AS m""")
    bare("INSERT INTO t DEFAULT VALUES; COPY t TO 'all.parquet'")
    assert bare.text("SELECT * FROM file('all.parquet') ORDER BY a") == bare.text("SELECT * FROM t ORDER BY a")
    assert pq.read_table(bare.folder / "all.parquet")["b"].to_pylist().count(Decimal("2.50")) == 1


def test_types_that_parquet_lacks_load_back(bare: Drumlin) -> None:
    bare("CREATE TABLE t (n numeric, i interval, a numeric[], z timetz)")
    bare("INSERT INTO t VALUES (1 / 3.0, '1 mon 2 days', '{1.50,NULL}', '01:02+03')")
    bare("COPY t TO 'a.parquet'; COPY t FROM 'a.parquet'")
    first, second = bare("SELECT t::text FROM t")
    assert first == second


def test_a_failed_copy_leaves_the_old_file(bare: Drumlin) -> None:
    for name in ("a.parquet", "a.csv"):
        bare(f"COPY (SELECT 7 AS n) TO '{name}'")
        bare.refusal(f"COPY (SELECT 1 / (50000 - number::int) AS n FROM numbers(60000)) TO '{name}'")
        assert bare.value(f"SELECT n FROM file('{name}')") == 7
    assert bare.refusal("COPY (SELECT 1) TO 'data'").startswith("42809")


def test_a_damaged_parquet_file_is_an_error(bare: Drumlin) -> None:
    pq.write_table(tables.numbered(range(1000)), bare.folder / "a.parquet")
    content = (bare.folder / "a.parquet").read_bytes()
    for damaged in (b"", content[:-1], content[:4] + content[2000:], content[:4] + b"\xff" * 500 + content[504:]):
        (bare.folder / "a.parquet").write_bytes(damaged)
        assert bare.refusal("SELECT * FROM file('a.parquet')").startswith("XX001")


def test_flipped_bytes_never_stop_the_server(bare: Drumlin) -> None:
    rng, rows = random.Random(5), tables.numbered(range(3000))
    layout = {"compression": "zstd", "dictionary_pagesize_limit": 500, "data_page_size": 2000, "write_batch_size": 100}
    pq.write_table(rows, bare.folder / "a.parquet", **layout)
    content = (bare.folder / "a.parquet").read_bytes()
    for _ in range(300):
        damaged = bytearray(content)
        damaged[-1 - rng.randrange(rng.choice([600, len(content)]))] = rng.randrange(256)
        (bare.folder / "a.parquet").write_bytes(damaged)
        try:
            bare("SELECT max(name) FROM file('a.parquet') WHERE id % 500 < 40")
        except psycopg.Error as error:
            assert error.sqlstate not in (None, "XX000"), error
    # The decoder's own panics are caught and reported as damage, but they are logged.
    bare.log.write_text("")


def test_copy_loads_parquet_by_position_and_csv_by_its_header(bare: Drumlin) -> None:
    bare("CREATE TABLE t (id int, name text, added int DEFAULT 7)")
    bare("COPY (SELECT 1 AS a, 'x' AS b) TO 'a.data' (FORMAT parquet, COMPRESSION snappy)")
    assert bare.connection.execute("COPY t (id, name) FROM 'a.data' (FORMAT parquet)").statusmessage == "COPY 1"
    (bare.folder / "bare.csv").write_text("2,y,8\n")
    assert bare.refusal("COPY t FROM 'bare.csv'").startswith("22P04")
    bare("COPY t FROM 'bare.csv' (FORMAT csv)")
    assert bare("SELECT * FROM t ORDER BY id") == [(1, "x", 7), (2, "y", 8)]


@pytest.mark.parametrize("seed", range(3))
def test_pruned_and_filtered_scans_agree_with_a_loaded_table(bare: Drumlin, seed: int) -> None:
    rng, count = random.Random(seed), 6000
    words = ["", "a", "ab", "b", "é", "zebra" * 20]
    columns = {
        "n": [None if rng.random() < 0.1 or 900 < i < 2100 else i // 10 + rng.randrange(5) for i in range(count)],
        "word": [rng.choice([*words[i // 1500 : i // 1500 + 2], None]) for i in range(count)],
        "ratio": [rng.choice([float("nan"), -0.0, 1.5, None]) for _ in range(count)],
        "padding": [f"{rng.getrandbits(200):x}" for _ in range(count)],
    }
    layout = {"row_group_size": 1000, "write_batch_size": 50, "data_page_size": 100, "dictionary_pagesize_limit": 900}
    layout["compression"] = "zstd" if seed < 2 else "snappy"
    pq.write_table(pa.table(columns), bare.folder / "a.parquet", write_page_index=seed > 0, **layout)
    tables.s3.put_object(Bucket=front.BUCKET, Key="random.parquet", Body=(bare.folder / "a.parquet").read_bytes())
    bare("CREATE TABLE t AS SELECT * FROM file('a.parquet')")
    assert bare("SELECT n, word, padding FROM t ORDER BY padding") == sorted(
        zip(columns["n"], columns["word"], columns["padding"], strict=True), key=lambda row: row[2]
    )

    def condition(depth: int) -> str:
        if depth and rng.random() < 0.7:
            return (
                f"{rng.choice(['', 'NOT '])}({condition(depth - 1)} {rng.choice(['AND', 'OR'])} {condition(depth - 1)})"
            )
        column, values = rng.choice(
            [("n", range(620)), ("word", [f"'{word}'" for word in words]), ("ratio", [0, 1.5, 2])]
        )
        a, b = rng.choice(values), rng.choice(values)
        tests = [f"{rng.choice(['=', '<>', '<', '<=', '>', '>='])} {a}", f"IN ({a}, {b})", f"BETWEEN {a} AND {b}"]
        return f"{column} {rng.choice([*tests, f'NOT IN ({a}, {b})', 'IS NULL', 'IS NOT NULL'])}"

    for _ in range(60):
        query = f"SELECT count(), count(word), sum(n), min(padding) FROM {{}} WHERE {condition(2)}"
        for source in ("file('a.parquet')", f"s3('{front.S3}/lake/random.parquet', {KEYS})"):
            assert bare(query.format(source)) == bare(query.format("t")), query
    plan = bare.text("EXPLAIN ANALYZE SELECT * FROM file('a.parquet') WHERE n = 450")
    assert "row groups: 1/6" in plan and ("skipped pages: 0" in plan) == (seed == 0)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_strings_of_partly_wanted_pages_are_right(bare: Drumlin, version: Any) -> None:
    rng, count = random.Random(version), 40_000
    marks = [mark for _ in range(count // 200) for mark in [rng.randrange(20)] * 200]
    texts = [f"é{rng.getrandbits(rng.randrange(1, 600)):x}" for _ in marks]
    columns = [marks, texts, [None if rng.random() < 0.2 else text for text in texts]]
    schema = pa.schema([("mark", pa.int32()), pa.field("required", pa.string(), False), ("optional", pa.string())])
    layout = {"compression": "zstd", "data_page_version": version, "dictionary_pagesize_limit": 50_000}
    pq.write_table(pa.table(columns, schema=schema), bare.folder / "a.parquet", data_page_size=400_000, **layout)
    for mark in range(20):
        expected = [row for row in zip(*columns, strict=True) if row[0] == mark]
        assert bare(f"SELECT * FROM file('a.parquet') WHERE mark = {mark}") == expected


def test_remote_bytes_are_kept_until_the_object_changes(bare: Drumlin, s3: Relay) -> None:
    def put(first: int) -> None:
        pq.write_table(tables.numbered(range(first, first + 100_000)), bare.folder / "a.parquet")
        tables.s3.put_object(Bucket=front.BUCKET, Key="kept.parquet", Body=(bare.folder / "a.parquet").read_bytes())

    def least_and_requests(settings: str = "") -> tuple[int, int]:
        s3.requests.clear()
        return bare.value(f"SELECT min(id) FROM s3('{s3.url}/lake/kept.parquet', {KEYS}) {settings}"), len(s3.requests)

    put(0)
    least, requests = least_and_requests()
    assert least_and_requests() == (least, requests - 1)
    assert least_and_requests("SETTINGS use_remote_cache = 0") == (0, requests)
    assert bare.refusal(f"SELECT min(id) FROM s3('{s3.url}/lake/kept.parquet', NOSIGN)").startswith("42501")
    put(7)
    assert least_and_requests() == (7, requests)


def test_a_condition_sees_only_the_rows_that_its_guard_passes(bare: Drumlin) -> None:
    pq.write_table(pa.table({"kind": ["n", "w"] * 50, "value": ["12", "x"] * 50}), bare.folder / "a.parquet")
    for guard in ("kind = 'n'", "value LIKE '1%'"):
        assert bare.value(f"SELECT count() FROM file('a.parquet') WHERE {guard} AND value::int = 12") == 50
