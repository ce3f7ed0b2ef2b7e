//! Random joins and subqueries, run in several ways. `DRUMLIN_TEST_SEED` replays a failure, or tries other queries.

use postgres::Client;
use rand::prelude::*;

use crate::harness::{Server, Sql, seed, sorted};

const SMALL_TABLES: &[&str] = &["few", "some_rows"];
const QUERIES: usize = 120;

pub struct Generator {
    random: StdRng,
    aliases: usize,
}

impl Generator {
    /// Also creates the tables. `many` is large enough for several threads, and `medium` for a join's bitmap of keys.
    pub fn new(client: &mut Client) -> Self {
        let mut random = StdRng::seed_from_u64(seed());
        for (table, rows, keys) in [("few", 7, 9), ("some_rows", 30, 25), ("medium", 900, 4000), ("many", 70_000, 2500)]
        {
            let mut draw = |values: u32| {
                let factor = random.random_range(1_000_000..2_000_000);
                format!("nullif(i::bigint * i * {factor} % 999983 % {values}, 3)")
            };
            let (a, b, c, s, n) = (draw(keys), draw(6), draw(keys), draw(keys), draw(keys));
            client.run(&format!(
                "CREATE TABLE {table} (a int, b int, c bigint, s text, n numeric);
                 INSERT INTO {table} SELECT {a}, {b}, {c}, 'k' || {s}, round({n} / 2.0, 1 + i % 2)
                 FROM generate_series(1, {rows}) i"
            ));
        }
        Self { random, aliases: 0 }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn number(&mut self, scope: &[String]) -> String {
        format!("{}.{}", self.pick(scope), self.pick(&["a", "b", "c", "n"]))
    }

    /// A condition between two tables, which most often gives a join its key.
    fn link(&mut self, left: &str, right: &str) -> String {
        let (own, other) = self.pick(&[("a", "a"), ("a", "c"), ("c", "a"), ("s", "s"), ("n", "n"), ("a", "n")]);
        let (left, right) = (format!("{left}.{own}"), format!("{right}.{other}"));
        match self.random.random_range(0..8) {
            2 if own == "a" => format!("{left} + 1 = {right}"),
            0 => format!("{left} IS NOT DISTINCT FROM {right}"),
            1 => format!("({left} = {right} OR {right} IS NULL AND {left} IS NULL)"),
            _ => format!("{left} = {right}"),
        }
    }

    /// With a `depth`, it may have subqueries.
    fn condition(&mut self, scope: &[String], depth: u32) -> String {
        let (value, not) = (self.number(scope), self.pick(&["", "NOT"]));
        let operator = self.pick(&["=", "<>", "<", ">="]);
        match self.random.random_range(0..if depth == 0 { 7 } else { 14 }) {
            0 | 1 => format!("{value} {operator} {}", self.random.random_range(0..6)),
            2 => format!("coalesce({value}, 1) {operator} {}", self.number(scope)),
            3 => format!("{value} IS {not} NULL"),
            4 => format!("{value} {not} IN (1, 2, {})", self.pick(&["4", "NULL"])),
            5 => format!("{}.s {not} LIKE '%1%'", self.pick(scope)),
            6..=8 => {
                let depth = depth.saturating_sub(1);
                let (left, right) = (self.condition(scope, depth), self.condition(scope, depth));
                format!("{not} ({left} {} {right})", self.pick(&["AND", "OR"]))
            }
            9 => format!("{not} EXISTS (SELECT {})", self.subquery(scope, depth - 1)),
            10 => format!("{value} {not} IN (SELECT c {})", self.subquery(scope, depth - 1)),
            11 => format!("{value} {operator} ALL (SELECT b {})", self.subquery(scope, depth - 1)),
            12 => format!("{value} {operator} (SELECT b {} ORDER BY b LIMIT 1)", self.subquery(scope, depth - 1)),
            _ => {
                let call = self.pick(&["count(*)", "max(b)", "sum(n)"]);
                format!("{value} {operator} (SELECT {call} {})", self.subquery(scope, depth - 1))
            }
        }
    }

    /// The FROM and WHERE of a subquery.
    fn subquery(&mut self, outer: &[String], depth: u32) -> String {
        let (table, own, other) = (self.pick(SMALL_TABLES), self.alias(), self.pick(outer));
        let link = if self.random.random_bool(0.7) { self.link(&own, &other) } else { "true".to_owned() };
        format!("FROM {table} {own} WHERE {link} AND {}", self.condition(&[own.clone(), own.clone(), other], depth))
    }

    /// A table, or a query of it with the same columns.
    fn source(&mut self, table: &str) -> String {
        match self.random.random_range(0..12) {
            0 => format!("(SELECT a, max(b) b, count(*) c, min(s) s, sum(n) n FROM {table} GROUP BY a)"),
            1 => format!("(SELECT * FROM {table} ORDER BY a, b, c, s, n::text LIMIT 20)"),
            2 => format!("(SELECT a, b, rank() OVER (PARTITION BY b ORDER BY c) c, s, n FROM {table})"),
            5 => format!("(SELECT a, b, count(a) OVER (PARTITION BY s, b ORDER BY n DESC, s) c, s, n FROM {table})"),
            3 => format!("(TABLE {table} UNION ALL TABLE few)"),
            4 => format!("(SELECT DISTINCT ON (a) * FROM {table} ORDER BY a, b DESC, c, s, n::text)"),
            _ => table.to_owned(),
        }
    }

    /// Joins `first` to some of `others`, and gives the aliases.
    fn joins(&mut self, first: &str, others: &[&str]) -> (String, Vec<String>) {
        let mut scope = vec![self.alias()];
        let mut text = format!("{} {}", self.source(first), scope[0]);
        for _ in 0..self.random.random_range(1..3) {
            let (table, own, other) = (self.pick(others), self.alias(), self.pick(&scope));
            let kind = self.pick(&["JOIN", "JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            text += &format!(" {kind} {} {own} ON {}", self.source(table), self.link(&own, &other));
            scope.push(own);
            if self.random.random_bool(0.3) {
                text += &format!(" AND {}", self.condition(&scope, 0));
            }
        }
        (text, scope)
    }

    /// A select list, a FROM clause over small tables, and a condition on its rows.
    pub fn small_query(&mut self) -> [String; 3] {
        let (from, scope) = self.joins("some_rows", SMALL_TABLES);
        let columns = scope.iter().map(|table| format!("{table}.a, {table}.s")).collect::<Vec<_>>().join(", ");
        [columns, from, self.condition(&scope, 2)]
    }

    fn query(&mut self) -> String {
        let is_large = self.random.random_bool(0.4);
        let (from, scope) = match is_large {
            true => self.joins("many", &["few", "some_rows", "medium"]),
            false => self.joins("some_rows", SMALL_TABLES),
        };
        let rows = format!("FROM {from} WHERE {}", self.condition(&scope, if is_large { 0 } else { 2 }));
        let (first, key) = (&scope[0], format!("{}.b", self.pick(&scope)));
        match self.random.random_range(0..7) {
            5 => format!(
                "SELECT {key}, count({first}.a), sum(coalesce({first}.b, 1)), count(*) FILTER (WHERE {first}.s IS NULL) {rows} GROUP BY 1"
            ),
            6 => format!(
                "WITH w AS MATERIALIZED (SELECT {first}.* {rows}) SELECT max(c) FROM w UNION SELECT count(s) FROM w"
            ),
            0 => format!("SELECT {first}.a, {first}.c {rows} ORDER BY 1 DESC, 2 LIMIT 7 OFFSET 2"),
            1 => format!("SELECT {key}, count(DISTINCT {first}.b) {rows} GROUP BY 1"),
            2 => format!("SELECT count(*), sum({})::float8 {rows}", self.number(&scope)),
            _ => format!("SELECT {key}, {first}.b + 1, count(*), avg({first}.c), max({first}.s) {rows} GROUP BY 1, 2"),
        }
    }
}

#[test]
fn the_optimizer_and_the_join_method_change_no_answer() {
    let server = Server::start();
    let (mut fast, mut plain, mut merging) = (server.connect(), server.connect(), server.connect());
    plain.run("SET use_optimizer = off; SET use_pushdown = off");
    merging.run("SET enable_hashjoin = off");
    let mut generator = Generator::new(&mut fast);
    for _ in 0..QUERIES {
        let query = generator.query();
        let expected = sorted(plain.rows(&query));
        assert_eq!(sorted(fast.rows(&query)), expected, "{query}");
        assert_eq!(sorted(merging.rows(&query)), expected, "without hash joins: {query}");
    }
}

#[test]
fn a_large_table_is_grouped_before_its_join_and_filtered_by_it() {
    let server = Server::start();
    let mut client = server.connect();
    Generator::new(&mut client);
    let plan = client.text("EXPLAIN SELECT few.b, count(*) FROM many JOIN few USING (a) GROUP BY 1");
    assert!(plan.contains("filtered_scans=1"), "{plan}");
    assert!(plan.lines().any(|line| line.contains("table=many") && line.contains("group_by=[a]")), "{plan}");
}
