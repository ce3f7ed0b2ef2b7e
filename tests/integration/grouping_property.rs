//! Groupings over columns that come in runs, as logs do: aggregating in the scan must change no answer.

use rand::prelude::*;

use crate::harness::{Server, Sql, seed, sorted};

const QUERIES_PER_TABLE: usize = 60;

const KEYS: &[&str] = &[
    "service",
    "level",
    "request",
    "host",
    "status",
    "wide",
    "id / 9000",
    "sparse / 100",
    "date_trunc('hour', at)",
    "at::date",
    "upper(level)",
    "left(request, 1)",
    "service || '/' || level",
    "concat(host, lower(level), service)",
    "status > 2",
    "CASE WHEN level = 'L1' THEN service WHEN hasToken(message, 'w3') THEN host END",
];
const CALLS: &[&str] = &[
    "count(*)",
    "count(sparse)",
    "min(at)",
    "max(at)",
    "min(sparse)",
    "max(sparse)",
    "sum(sparse)",
    "avg(status)",
    "max(request)",
    "min(wide)",
    "sum(wide)",
    "sum(length(message))",
    "count(DISTINCT request)",
    "count(DISTINCT status)",
    "bool_or(sparse > 5)",
    "sum(CASE WHEN level <> 'L0' THEN status ELSE 1 END)",
    "max(CASE WHEN message LIKE '%w2 %' THEN 1 WHEN NOT level = 'L2' THEN 2 END)",
];
const CONDITIONS: &[&str] = &[
    "level = 'L1'",
    "level <> 'L1'",
    "NOT (level = 'L0' OR status = 1)",
    "sparse IS NULL",
    "sparse > 3",
    "hasToken(message, 'w1')",
    "NOT hasToken(message, 'w1') AND host >= 'h3'",
    "at::date = '2026-01-02'",
    "date_trunc('hour', at) > '2026-01-01 20:00'",
    "id % 50 = 7",
    "id BETWEEN 20000 AND 20010",
    "service = 'none'",
];

/// One of `values` numbers, or for one of them NULL, which changes every `run` rows.
fn in_runs(random: &mut StdRng, run: u32, values: u32) -> String {
    let (step, null) = (random.random_range(1000..9000), random.random_range(0..2 * values));
    format!("nullif((n / {run}) * (n / {run} + {step}) % 10007 % {values}, {null})")
}

fn insert(random: &mut StdRng, rows: std::ops::Range<u32>) -> String {
    let mut value = |run, values| in_runs(random, run, values);
    format!(
        "INSERT INTO t SELECT n, timestamptz '2026-01-01' + n / 20 * interval '1 minute', 's' || {}, 'L' || {}, \
         md5({}::text), 'h' || {}, {}, {} * 1000000000000, {} + {}, 'w' || {} || ' took ' || n % 997 \
         FROM generate_series({}::int8, {}) n",
        value(5000, 4),
        value(1, 4),
        value(7, 9000),
        value(300, 400),
        value(40, 5),
        value(3, 700),
        value(2500, 2),
        value(1, 9),
        value(2, 6),
        rows.start,
        rows.end - 1
    )
}

fn query(random: &mut StdRng) -> String {
    let count = random.random_range(0..4);
    let keys: Vec<_> = KEYS.choose_multiple(random, count).copied().collect();
    let mut outputs: Vec<_> = keys.iter().map(ToString::to_string).collect();
    for _ in 0..random.random_range(usize::from(keys.is_empty())..4) {
        let (call, condition) = (CALLS.choose(random).unwrap(), CONDITIONS.choose(random).unwrap());
        outputs.push(if random.random_bool(0.3) {
            format!("{call} FILTER (WHERE {condition})")
        } else {
            call.to_string()
        });
    }
    let condition = if random.random_bool(0.5) { CONDITIONS.choose(random).unwrap() } else { "true" };
    let keys = if keys.is_empty() { "()".to_owned() } else { keys.join(", ") };
    format!("SELECT {} FROM t WHERE {condition} GROUP BY {keys}", outputs.join(", "))
}

#[test]
fn grouping_in_the_scan_changes_no_answer() {
    let server = Server::start();
    let (mut fast, mut plain) = (server.connect(), server.connect());
    plain.run("SET use_indexes = off; SET use_pushdown = off");
    let mut random = StdRng::seed_from_u64(seed());
    for (key, zone) in [("id", "UTC"), ("(service, level)", "America/St_Johns")] {
        [&mut fast, &mut plain].into_iter().for_each(|client| client.run(&format!("SET timezone = '{zone}'")));
        fast.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (id int8, at timestamptz, service text, level text, request text, \
             host text, status int4, wide numeric(20, 0), sparse int8, message text, \
             INDEX words message TYPE text(tokenizer = splitByNonAlpha)) ENGINE = MergeTree ORDER BY {key}"
        ));
        for rows in [0..45_000, 45_000..70_000, 70_000..70_050] {
            fast.run(&insert(&mut random, rows));
        }
        fast.run("DELETE FROM t WHERE id BETWEEN 30000 AND 31000 AND id % 3 = 0");
        for _ in 0..QUERIES_PER_TABLE {
            let sql = query(&mut random);
            let [found, expected] = [fast.rows(&sql), plain.rows(&sql)].map(sorted);
            let difference = found.iter().zip(&expected).find(|(found, expected)| found != expected);
            assert!(difference.is_none() && found.len() == expected.len(), "{difference:?}\nin: {sql}");
        }
    }
}

#[test]
fn a_group_without_values_has_no_extreme() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE t (id int8, name text, value int8) ENGINE = MergeTree ORDER BY id; INSERT INTO t \
         SELECT n, 'n' || n / 12000, CASE WHEN n < 12000 THEN n END FROM generate_series(0, 23999) n",
    );
    assert_eq!(client.text("SELECT name, max(value) FROM t GROUP BY 1 ORDER BY 1"), "n0|11999\nn1|");
}
