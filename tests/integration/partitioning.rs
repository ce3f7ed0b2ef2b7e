//! Random queries: the rows for `p`, `NOT p` and `p IS NULL` are together all rows, and each part is what `p` says when
//! it is computed for every row. This checks the planner's rewrites with no second database.
//! `DRUMLIN_TEST_SEED` replays a failure, or tries other queries.

use postgres::Client;
use rand::prelude::*;

use crate::harness::{Server, Sql, seed, sorted};
use crate::query_property::Generator;

const EXPRESSIONS: u64 = 250;
const JOINS: usize = 120;

const TABLES: &str = "
CREATE TABLE a (id int, n int, s text) ENGINE = MergeTree ORDER BY (n, s) SETTINGS index_granularity = 4;
INSERT INTO a SELECT i, nullif(i * 7 % 6, 5) - 1, (ARRAY['', 'x', 'xy', 'Y z'])[i % 5] FROM generate_series(1, 24) AS i;
CREATE TABLE b (id int PRIMARY KEY, n int, s text);
INSERT INTO b SELECT i * 2, nullif(i % 4, 2), (ARRAY['x', 'z'])[i % 3] FROM generate_series(1, 9) AS i;
OPTIMIZE TABLE a FINAL";

/// Each has the columns `id`, `n` and `s`.
const SOURCES: &[&str] = &[
    "a",
    "a",
    "b",
    "b",
    "(SELECT min(id) AS id, n, max(s) AS s FROM a GROUP BY n)",
    "(SELECT count(*)::int AS id, n, s FROM b GROUP BY ROLLUP (n, s))",
    "(SELECT id, rank() OVER (PARTITION BY s ORDER BY n)::int AS n, s FROM a)",
    "(SELECT DISTINCT ON (n) * FROM a ORDER BY n, id)",
    "(SELECT * FROM a ORDER BY id LIMIT 7)",
    "(TABLE b UNION ALL SELECT id, 1, NULL FROM b)",
    "(SELECT id, coalesce(n, 0) AS n, 'x'::text AS s FROM b)",
    "(SELECT count(*)::int AS id, max(n) AS n, min(s) AS s FROM b WHERE id < 0)",
];

/// A production replaces `P` by a predicate, `N` by a number and `S` by a string. The first few end the recursion.
#[rustfmt::skip]
const PREDICATES: &[&str] = &[
    "{N} = {N}", "{N} < {N}", "{N} <> {N}", "{S} = {S}", "{S} >= {S}", "{N} IS NULL",
    "{P} AND {P}", "{P} AND {P}", "{P} OR {P}", "{P} OR {P}", "NOT {P}", "{P} IS TRUE", "{P} IS NOT FALSE", "{P} = {P}",
    "{N} IS DISTINCT FROM {N}", "{N} BETWEEN {N} AND {N}", "{N} IN (0, 2, {N})", "{N} NOT IN (1, 3)", "{S} LIKE 'x%'",
    "{S} ~* 'y'", "({N}, {S}) < ({N}, {S})", "{N} = ANY (ARRAY[1, {N}])", "CASE WHEN {P} THEN {P} ELSE {P} END",
    "coalesce({P}, {P})", "{N} IN (SELECT n FROM b)", "{N} NOT IN (SELECT n FROM b WHERE n > 0)",
    "{N} IN (SELECT z.n FROM b z WHERE z.s = y.s)", "{N} > ALL (SELECT z.n FROM b z WHERE z.id < x.id)",
    "EXISTS (SELECT FROM b z WHERE z.n = x.n AND z.id > y.id)",
];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "x.n", "y.n", "x.id", "y.id", "1", "0",
    "x.n", "y.n", "NULL::int", "{N} + {N}", "-{N}", "{N} % 3", "{N}::bigint", "{N} / 2.0", "coalesce({N}, {N})", "nullif({N}, {N})",
    "greatest({N}, {N})", "length({S})", "CASE WHEN {P} THEN {N} END", "(SELECT count(*) FROM b z WHERE z.n = x.n)",
];
#[rustfmt::skip]
const STRINGS: &[&str] = &[
    "x.s", "y.s", "x.s", "y.s", "'x'::text", "''::text",
    "lower({S})", "{S} || {S}", "concat({S}, {S})", "coalesce({S}, 'z')", "left({S}, 1)",
];
const ENDING_PRODUCTIONS: usize = 6;

fn expand(random: &mut StdRng, productions: &[&str], depth: usize) -> String {
    let choices = if depth == 0 { &productions[..ENDING_PRODUCTIONS] } else { productions };
    let mut pieces = choices.choose(random).unwrap().split('{');
    let mut text = format!("({}", pieces.next().unwrap());
    for piece in pieces {
        let productions = match &piece[..1] {
            "P" => PREDICATES,
            "N" => NUMBERS,
            _ => STRINGS,
        };
        text += &(expand(random, productions, depth.saturating_sub(1)) + &piece[2..]);
    }
    text + ")"
}

fn assert_partitions(client: &mut Client, columns: &str, from: &str, predicate: &str) {
    let all = format!("SELECT {columns} FROM {from}");
    let judged = client.rows(&format!("SELECT ({predicate}), {columns} FROM {from}"));
    let mut parts = Vec::new();
    for (test, verdict) in [("{}", Some("t")), ("NOT ({})", Some("f")), ("({}) IS NULL", None)] {
        let sql = format!("{all} WHERE {}", test.replace("{}", predicate));
        let expected = judged.iter().filter(|row| row[0].as_deref() == verdict).map(|row| row[1..].to_vec());
        let part = sorted(client.rows(&sql));
        assert!(part == sorted(expected.collect()), "{sql}");
        parts.extend(part);
    }
    assert!(sorted(parts) == sorted(client.rows(&all)), "{all} WHERE {predicate}");
}

#[test]
fn nested_expressions_partition_the_rows() {
    let first_seed = seed();
    let server = Server::start();
    let mut client = server.connect();
    TABLES.split(';').for_each(|statement| client.run(statement));
    for seed in first_seed..first_seed + EXPRESSIONS {
        let random = &mut StdRng::seed_from_u64(seed);
        let [x, y] = [(); 2].map(|()| SOURCES.choose(random).unwrap());
        let join = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].choose(random).unwrap();
        let on =
            ["x.n = y.n", "x.id = y.id", "x.s = y.s AND y.n > 0", "x.n = y.n AND x.id < 9"].choose(random).unwrap();
        let (from, predicate) = (format!("{x} x {join} {y} y ON {on}"), expand(random, PREDICATES, 3));
        assert_partitions(&mut client, "x.*, y.*", &from, &predicate);
    }
}

#[test]
fn nested_subqueries_over_several_joins_partition_the_rows() {
    let server = Server::start();
    let mut client = server.connect();
    let mut generator = Generator::new(&mut client);
    for _ in 0..JOINS {
        let [columns, from, predicate] = generator.small_query();
        assert_partitions(&mut client, &columns, &from, &predicate);
    }
}
