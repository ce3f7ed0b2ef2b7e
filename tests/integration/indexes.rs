//! Each kind of key and index skips granules, EXPLAIN says so, and the answer stays that of a full scan.

use postgres::Client;
use regex::Regex;

use crate::harness::{Server, Sql, eventually};

const GRANULE_ROWS: i64 = 64;
const GRANULES: i64 = 128;

/// Rows in the order of `id`. Every other column holds values that are local to a granule, between a least and a
/// greatest one that all granules share, so that bounds alone rule nothing out. `line` is distinct in each row.
const ROWS: &str = "
    SELECT id, n, 'k' || n AS name, format('%s req%s took %s ms', edge, n, id) AS line, ARRAY['all', 't' || n] AS tags,
        map('k' || n, 'v' || n) AS attrs, jsonb_build_object('user', jsonb_build_object('name', edge || n)) AS doc
    FROM (
        SELECT id, CASE id % 64 WHEN 0 THEN 0 WHEN 1 THEN 999999 ELSE 100000 + id / 64 * 1000 + id % 4 END AS n,
            CASE id % 64 WHEN 0 THEN 'a' WHEN 1 THEN 'z' ELSE 'm' END AS edge
        FROM generate_series(0, 8191) AS id
    ) AS numbers";

fn create_table(client: &mut Client, indexes: &str) {
    client.run(&format!(
        "CREATE OR REPLACE TABLE t (id Int32, n Int32, name String, line String, tags Array(String),
            attrs Map(String, String), doc JSON, {indexes})
        ENGINE = MergeTree ORDER BY id SETTINGS index_granularity = {GRANULE_ROWS}"
    ));
    client.run(&format!("INSERT INTO t {ROWS}"));
    client.run("OPTIMIZE TABLE t FINAL");
}

fn capture(plan: &str, pattern: &str) -> Option<i64> {
    Some(Regex::new(pattern).unwrap().captures(plan)?[1].parse().unwrap())
}

/// The granules that are left after one step of the pruning.
#[track_caller]
fn kept_by(client: &mut Client, step: &str, condition: &str) -> i64 {
    let plan = client.text(&format!("EXPLAIN SELECT sum(id) FROM t WHERE {condition}"));
    capture(&plan, &format!(r"\b{step} (\d+)/")).unwrap_or_else(|| panic!("{step} is not used:\n{plan}"))
}

#[track_caller]
fn measure(client: &mut Client, figure: &str, query: &str) -> i64 {
    capture(&client.text(&format!("EXPLAIN ANALYZE {query}")), &format!(r"{figure}: (\d+)")).unwrap()
}

/// The step keeps at most so many granules, no more are read, and the rows are those of a full scan.
#[track_caller]
fn assert_skips(client: &mut Client, step: &str, condition: &str, granules_max: i64) {
    let kept = kept_by(client, step, condition);
    assert!((1..=granules_max).contains(&kept), "{step} kept {kept} granules for {condition}");
    let query = format!("SELECT count(*), sum(id) FROM t WHERE {condition}");
    assert!(measure(client, "Read Rows", &query) <= kept * GRANULE_ROWS, "{condition}");
    let expected = client.text(&format!("{query} SETTINGS use_indexes = 0, use_pushdown = 0"));
    assert!(!expected.starts_with("0|"), "no row has {condition}");
    assert_eq!(client.text(&query), expected, "{condition}");
}

#[test]
fn each_skip_index_skips_granules() {
    let server = Server::start();
    let client = &mut server.connect();
    let indexes: &[(&str, &[&str], i64)] = &[
        ("(id * 7 % 8192 / 7) TYPE minmax", &["id * 7 % 8192 / 7 BETWEEN 100 AND 110"], 20),
        ("n TYPE set(10)", &["n = 105002", "n IN (105002, 7)", "n BETWEEN 105000 AND 105999", "n / 1000 = 105"], 1),
        ("n TYPE set(0) GRANULARITY 4", &["n = 105002"], 4),
        ("n TYPE bloom_filter(0.001)", &["n = 105002", "n IN (105002, 106003)", "n = 105002 OR n = 106003"], 4),
        ("upper(name) TYPE bloom_filter(0.001)", &["upper(name) = 'K105002'"], 3),
        ("(n, name) TYPE bloom_filter(0.001)", &["n = 105002", "name = 'k105002'"], 3),
        (
            "tags TYPE bloom_filter(0.001)",
            &["has(tags, 't105002')", "hasAny(tags, ['t105002', 'x'])", "tags @> ARRAY['all', 't105002']"],
            3,
        ),
        ("tags TYPE text(tokenizer = array)", &["has(tags, 't105002')", "tags && ARRAY['t105002']"], 12),
        (
            "mapKeys(attrs) TYPE bloom_filter(0.001)",
            &["mapContains(attrs, 'k105002')", "attrs['k105002'] = 'v105002'"],
            3,
        ),
        ("mapValues(attrs) TYPE bloom_filter(0.001)", &["attrs['k105002'] = 'v105002'"], 3),
        (
            "doc.user.name TYPE bloom_filter(0.001)",
            &["doc.user.name = 'm105002'", "doc #>> '{user,name}' = 'm105002'"],
            3,
        ),
        ("line TYPE tokenbf_v1(1024, 3, 0)", &["hasToken(line, 'req105002')", "line LIKE '% req105002 %'"], 3),
        ("line TYPE ngrambf_v1(6, 4096, 3, 0)", &["line LIKE '%eq105002%'", "line ~ 'q10500[23] took'"], 3),
        (
            "line TYPE text(tokenizer = splitByNonAlpha)",
            &["hasToken(line, 'req105002')", "hasAllTokens(line, ['took', 'req105002'])", "line LIKE '%eq105002 t%'"],
            1,
        ),
        ("line TYPE text(tokenizer = splitByString([' ']))", &["hasAnyTokens(line, ['req105002'])"], 1),
        ("line TYPE text(tokenizer = ngrams(6))", &["line LIKE '%eq105002%'", "hasAllTokens(line, 'eq105002')"], 1),
        ("line TYPE text(tokenizer = array)", &["line = 'm req105002 took 322 ms'"], 1),
        ("lower(line) TYPE text(tokenizer = splitByNonAlpha)", &["hasToken(lower(line), 'req105002')"], 1),
    ];
    for (index, conditions, granules_max) in indexes {
        create_table(client, &format!("INDEX skip {index}"));
        conditions.iter().for_each(|condition| assert_skips(client, "skip", condition, *granules_max));
    }
}

#[test]
fn indexes_are_added_to_a_loaded_table_and_dropped() {
    let server = Server::start();
    let client = &mut server.connect();
    create_table(client, "");
    let read_rows = |client: &mut Client| measure(client, "Read Rows", "SELECT sum(id) FROM t WHERE n = 105002");
    assert_eq!(read_rows(client), GRANULES * GRANULE_ROWS);

    client.run("ALTER TABLE t ADD INDEX late n TYPE set(10)");
    client.run("ALTER TABLE t MATERIALIZE INDEX late");
    assert_skips(client, "late", "n = 105002", 1);
    client.run("ALTER TABLE t DROP INDEX late");
    assert_eq!(read_rows(client), GRANULES * GRANULE_ROWS);

    for (index, condition) in [
        ("(n)", "n = 105002"),
        ("USING hash (lower(name))", "lower(name) = 'k105002'"),
        ("USING brin ((id * 7 % 8192 / 7))", "id * 7 % 8192 / 7 = 100"),
        ("USING gin (tags)", "tags @> ARRAY['t105002']"),
        ("USING gin (line gin_trgm_ops)", "line LIKE '%req105002%'"),
    ] {
        client.run(&format!("CREATE INDEX pg ON t {index}"));
        client.run("ALTER TABLE t MATERIALIZE INDEX pg");
        assert_skips(client, "pg", condition, 14);
        client.run("DROP INDEX pg");
    }
}

/// Two independent columns, one of them long-tailed and negative, in several inserts.
fn create_points(client: &mut Client, clauses: &str) {
    client.run(&format!(
        "CREATE OR REPLACE TABLE t (id Int32, x Float64, y Nullable(String), at DateTime('UTC'))
        ENGINE = MergeTree {clauses} SETTINGS index_granularity = {GRANULE_ROWS}"
    ));
    for remainder in 0..4 {
        client.run(&format!(
            "INSERT INTO t SELECT id, -exp(id % 128 / 4.0), 'é' || lpad((id / 128)::text, 2, '0'), to_timestamp(id * 3600)
            FROM generate_series(0, 8191) AS id WHERE id * 7 % 31 % 4 = {remainder}"
        ));
    }
    client.run("OPTIMIZE TABLE t FINAL");
}

const ONE_X: &str = "x = -1";
const ONE_Y: &str = "y = 'é17'";

#[test]
fn each_key_skips_granules() {
    let server = Server::start();
    let client = &mut server.connect();
    create_points(client, "ORDER BY (y, id)");
    for condition in [ONE_Y, "y LIKE 'é17%'", "y IN ('é17', 'x')", "NOT (y <> 'é17')", "y > 'é62' OR y IS NULL"] {
        assert_skips(client, "PrimaryKey", condition, 3);
    }
    assert_skips(client, "PrimaryKey", "id = 5000", 1);

    create_points(client, "ORDER BY toStartOfDay(at)");
    for condition in ["at = '1970-03-01 05:00'", "toDate(at) = '1970-03-01'", "toYYYYMMDD(at) = 19700301"] {
        assert_skips(client, "PrimaryKey", condition, 2);
    }
    // New York set its clocks back on the 25th.
    for zone in ["UTC", "Asia/Kolkata", "America/New_York"] {
        client.run(&format!("SET TIME ZONE '{zone}'"));
        for condition in [
            "at::date = '1970-10-25'",
            "date_trunc('day', at) = '1970-03-01'",
            "at::timestamp BETWEEN '1970-10-25 01:00' AND '1970-10-25 01:30'",
            "(at AT TIME ZONE 'Europe/Paris')::date = '1970-03-01'",
            "toDate(at, 'America/Chicago') = '1970-03-01'",
            "extract(year FROM at) = 1970 AND extract(epoch FROM at) < 86400",
        ] {
            assert_skips(client, "PrimaryKey", condition, 6);
        }
    }
    client.run("RESET TIME ZONE");

    for curve in ["zorder(x, y)", "hilbert(x, y)"] {
        create_points(client, &format!("ORDER BY {curve}"));
        [ONE_X, ONE_Y].iter().for_each(|condition| assert_skips(client, "PrimaryKey", condition, GRANULES / 4));
        assert_skips(client, "PrimaryKey", &format!("{ONE_X} AND {ONE_Y}"), 4);
    }
    for curve in ["mortonEncode", "hilbertEncode"] {
        create_points(client, &format!("ORDER BY {curve}(toUInt32(id % 128), toUInt32(id / 128))"));
        assert_skips(client, "MinMax", ONE_Y, GRANULES / 4);
    }

    create_points(client, "PARTITION BY toYYYYMM(at) ORDER BY x");
    for condition in ["toYYYYMM(at) = 197002", "at >= '1970-02-01' AND at < '1970-03-01'"] {
        assert_skips(client, "Partition", condition, 11);
    }
}

#[test]
fn a_new_key_sorts_old_rows_in_the_background_while_writes_go_on() {
    let mut server = Server::start();
    let client = &mut server.connect();
    create_points(client, "ORDER BY y");
    client.run("ALTER TABLE t MODIFY ORDER BY hilbert(x, y)");
    let mut rows = 8192;
    eventually(|| {
        client.run(&format!("INSERT INTO t VALUES ({rows}, -1, 'new', now())"));
        rows += 1;
        assert_eq!(client.text("SELECT count(*), max(id) + 1 FROM t"), format!("{rows}|{rows}"));
        (kept_by(client, "PrimaryKey", ONE_X) <= GRANULES / 4).then_some(())
    });
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.number("SELECT count(DISTINCT id) FROM t"), rows);
    client.run("OPTIMIZE TABLE t");
    assert_skips(client, "PrimaryKey", ONE_Y, GRANULES / 4);
}

#[test]
fn a_json_path_is_read_without_its_documents() {
    let server = Server::start();
    let client = &mut server.connect();
    for ty in ["JSON", "json"] {
        client.run(&format!("CREATE OR REPLACE TABLE t (id Int32, j {ty}) ENGINE = MergeTree ORDER BY id"));
        client.run(
            "INSERT INTO t SELECT id, json_build_object('req', json_build_object('code', 200 + id % 3 * 100),
                'host', 'h' || id % 5, 'body', md5(id::text) || md5((-id)::text))
            FROM generate_series(1, 5000) AS id",
        );
        client.run("OPTIMIZE TABLE t FINAL");
        for query in [
            "SELECT j.host, count(*) FROM t WHERE j.req.code = '300' GROUP BY 1 ORDER BY 1",
            "SELECT sum((j->'req'->>'code')::int) FROM t WHERE j->>'host' LIKE '%3'",
            "SELECT count(*) FROM t WHERE CAST(j.req.code AS Int64) >= 300 AND j #>> '{req,code}' <> j.host",
            "SELECT avg(j.req.code), min(j.req.code + 1) FROM t WHERE j.req.code > 200 AND j.req.code IN (300, 5)",
            "SELECT max(n) FROM (SELECT count(*) OVER (PARTITION BY j.host) AS n FROM t) AS counts",
            "SELECT id, upper(j.host) FROM t ORDER BY j.req.code DESC, id LIMIT 3",
            "SELECT h.n, max(t.j.req.code) FROM t JOIN (VALUES ('h1', 1), ('h2', 2)) AS h (name, n) ON t.j.host = h.name
                GROUP BY 1 ORDER BY 1",
        ] {
            let plain = format!("{query} SETTINGS use_pushdown = 0");
            assert_eq!(client.text(query), client.text(&plain), "{query}");
            let (bytes, plain_bytes) = (measure(client, "Read Bytes", query), measure(client, "Read Bytes", &plain));
            assert!(bytes * 10 < plain_bytes, "{bytes} of {plain_bytes} bytes for {query}");
        }
    }
}
