//! Random tables, tiny granules and random queries: indexes and pushdown must change no answer.
//! `DRUMLIN_TEST_SEED` replays a failure, or tries other tables.

use postgres::Client;
use rand::prelude::*;

use crate::harness::{Row, Server, Sql};

const TABLES: u64 = 24;
const QUERIES_PER_TABLE: usize = 40;
const WORDS: &[&str] =
    &["error", "Error", "disk", "read", "reader", "42", "x1", "naïve", "диск", "a_b", "50%", "time-out"];

struct Column {
    name: &'static str,
    declaration: &'static str,
    /// Literals, extreme ones included.
    values: &'static [&'static str],
    /// A function that keeps the column's order, with `{}` for its argument.
    monotonic: Option<&'static str>,
}

const fn column(name: &'static str, declaration: &'static str, values: &'static [&'static str]) -> Column {
    Column { name, declaration, values, monotonic: None }
}

const TIMES: &[&str] = &[
    "'1969-12-31 23:59:59'",
    "'2024-03-10 06:59:59'",
    "'2024-03-10 07:00:00'",
    "'2024-03-10 07:00:30'",
    "'2024-11-03 05:30:00'",
    "'2024-11-03 06:10:00'",
    "'2024-12-31 23:59:59'",
    "'2025-01-01 00:00:00'",
];

#[rustfmt::skip]
const COLUMNS: &[Column] = &[
    column("small", "Int8", &["-128", "-1", "0", "1", "2", "3", "127"]),
    column("big", "bigint", &["-9223372036854775807", "-5", "0", "7", "8", "1000000", "9223372036854775807", "NULL"]),
    column("unsigned", "UInt64", &["0", "1", "9223372036854775808", "18446744073709551615"]),
    column("real", "float8", &["'NaN'", "'-Infinity'", "-1.5", "'-0'", "0", "1e-300", "2.5", "'Infinity'", "NULL"]),
    column("money", "numeric(20, 2)", &["-999999999999999999.99", "-0.01", "0", "1.5", "1.51", "300", "NULL"]),
    column("exact", "numeric", &["-1e30", "0", "0.00", "1.5", "1.500", "2", "'NaN'", "NULL"]),
    column("flag", "boolean", &["true", "false", "NULL"]),
    column("label", "Nullable(String)", &["''", "'a'", "'ab'", "'abc'", "'b'", "'é'", "'яя'", "'a long label, beyond twelve bytes'", "NULL"]),
    column("level", "Enum8('warn' = 2, 'debug' = -1, 'error' = 3)", &["'debug'", "'warn'", "'error'"]),
    column("day", "date", &["'-infinity'", "'1969-12-31'", "'2024-02-29'", "'2024-03-01'", "'infinity'", "NULL"]),
    column("key", "uuid", &["'00000000-0000-0000-0000-000000000000'", "'7f000000-0000-4000-8000-000000000001'", "'ffffffff-ffff-ffff-ffff-ffffffffffff'", "NULL"]),
    column("address", "IPv4", &["'0.0.0.0'", "'10.0.0.2'", "'10.0.0.10'", "'255.255.255.255'"]),
    Column { monotonic: Some("toStartOfHour({})"), ..column("moment", "DateTime('America/New_York')", TIMES) },
    Column { monotonic: Some("date_trunc('day', {})"), ..column("stamp", "timestamptz", TIMES) },
];

struct Generator(StdRng);

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    fn column(&mut self) -> &'static Column {
        COLUMNS.choose(&mut self.0).unwrap()
    }

    fn several(&mut self, counts: std::ops::RangeInclusive<usize>, one: impl Fn(&mut Self) -> String) -> Vec<String> {
        (0..self.0.random_range(counts)).map(|_| one(self)).collect()
    }

    fn subject(&mut self, column: &Column) -> String {
        column.monotonic.filter(|_| self.0.random()).unwrap_or("{}").replace("{}", column.name)
    }

    fn any_subject(&mut self) -> String {
        let column = self.column();
        self.subject(column)
    }

    fn message(&mut self) -> String {
        let words = self.several(0..=5, |this| match this.0.random_range(0..5) {
            0 => this.0.random_range(0..300).to_string(),
            _ => this.pick(WORDS).to_owned(),
        });
        words.join(self.pick(&[" ", ": ", "/"]))
    }

    fn sort_key(&mut self) -> String {
        let columns = COLUMNS.choose_multiple(&mut self.0, 3).collect::<Vec<_>>();
        let [a, b, c] = [0, 1, 2].map(|position| columns[position].name);
        match self.0.random_range(0..7) {
            0 => "tuple()".to_owned(),
            1 => format!("zorder({a}, {b})"),
            2 => format!("({a}, hilbert({b}, {c}))"),
            3 => format!("({a}, toStartOfHour(moment))"),
            4 => "message".to_owned(),
            _ => format!("({a}, {b}, {c})"),
        }
    }

    fn index(&mut self, number: usize) -> String {
        let (subject, kind) = match self.0.random_range(0..6) {
            0 => (self.column().name, "minmax"),
            1 => (self.column().name, self.pick(&["set(0)", "set(3)"])),
            2 => (self.column().name, "bloom_filter"),
            3 => ("message", "tokenbf_v1(64, 2, 0)"),
            4 => ("message", "ngrambf_v1(3, 64, 2, 0)"),
            _ => ("lower(message)", "bloom_filter(0.1)"),
        };
        format!("INDEX skip{number} {subject} TYPE {kind} GRANULARITY {}", self.0.random_range(1..4))
    }

    fn create_table(&mut self) -> String {
        let mut items: Vec<_> =
            COLUMNS.iter().map(|column| format!("{} {}", column.name, column.declaration)).collect();
        items.push("id Int32, message Nullable(String)".to_owned());
        if self.0.random_bool(0.7) {
            let tokenizer = self.pick(&["splitByNonAlpha", "splitByNonAlpha", "ngrams(3)", "splitByString([' '])"]);
            items.push(format!("INDEX words(message) TYPE text(tokenizer = {tokenizer})"));
        }
        items.extend((0..self.0.random_range(0..4)).map(|number| self.index(number)).collect::<Vec<_>>());
        let partition = self.pick(&["", "", "PARTITION BY level", "PARTITION BY toYYYYMM(moment)"]);
        let (items, key, granule) = (items.join(", "), self.sort_key(), self.pick(&[1, 2, 3, 8, 64]));
        format!(
            "CREATE TABLE t ({items}) ENGINE = MergeTree {partition} ORDER BY {key} SETTINGS index_granularity = {granule}"
        )
    }

    fn insert(&mut self, ids: std::ops::Range<usize>) -> String {
        let row = |id| {
            let values: Vec<_> = COLUMNS.iter().map(|column| self.pick(column.values)).collect();
            let message = if self.0.random_bool(0.1) { "NULL".to_owned() } else { format!("'{}'", self.message()) };
            format!("({}, {id}, {message})", values.join(", "))
        };
        format!("INSERT INTO t VALUES {}", ids.map(row).collect::<Vec<_>>().join(", "))
    }

    fn text_condition(&mut self) -> String {
        let (word, other) = (self.pick(WORDS), self.pick(WORDS));
        let token = |this: &mut Self| format!("'{}'", this.pick(&WORDS[..9]));
        match self.0.random_range(0..11) {
            0 | 1 => format!("hasToken(message, {})", token(self)),
            2 => format!("hasAnyTokens(message, [{}])", self.several(1..=3, token).join(", ")),
            3 => format!("hasAllTokens(message, [{}])", self.several(1..=3, token).join(", ")),
            4 => format!("message LIKE '%{word} {other}%'"),
            5 => format!("message LIKE '{word}%'"),
            6 => format!("message ILIKE '%{word}%'"),
            7 => format!("message ~ '{word}.[0-9]+'"),
            8 => format!("{} = '{word}'", self.pick(&["message", "lower(message)"])),
            9 => format!("length(message) > {}", self.0.random_range(0..20)),
            _ => format!("label LIKE '{}'", self.pick(&["a%", "ab%", "_", "%b%", "я%", ""])),
        }
    }

    fn condition(&mut self, depth: usize) -> String {
        let column = self.column();
        let (subject, value, other) = (self.subject(column), self.pick(column.values), self.pick(column.values));
        match self.0.random_range(if depth == 0 { 0..10 } else { 0..18 }) {
            0..=3 => format!("{subject} {} {value}", self.pick(&["=", "<>", "<", "<=", ">", ">="])),
            4 => format!("{subject} BETWEEN {value} AND {other}"),
            5 => {
                format!("{subject} IN ({})", self.several(1..=5, |this| this.pick(column.values).to_owned()).join(", "))
            }
            6 => format!("{subject} IS {}NULL", self.pick(&["", "NOT "])),
            7 | 8 => self.text_condition(),
            9 => {
                self.pick(&["small < big", "flag", "id % 3 = 0", "small <> 0 AND 10 / nullif(small, 0) > 3"]).to_owned()
            }
            10 | 11 => format!("NOT ({})", self.condition(depth - 1)),
            12..=14 => format!("({} OR {})", self.condition(depth - 1), self.condition(depth - 1)),
            _ => format!("({} AND {})", self.condition(depth - 1), self.condition(depth - 1)),
        }
    }

    fn query(&mut self) -> String {
        let condition = self.condition(3);
        match self.0.random_range(0..6) {
            0 => {
                // Which spelling of equal floats or numerics names their group is free, so the keys are not shown.
                let keys = self.several(1..=3, |this| match this.0.random_range(0..4) {
                    0 => {
                        this.pick(&["length(label)", "upper(label)", "length(message)", "message", "id / 7"]).to_owned()
                    }
                    _ => this.any_subject(),
                });
                let filter = self.condition(0);
                format!(
                    "SELECT min(id), count(*), count(big), sum(small), max(label), sum(length(message)), \
                     count(*) FILTER (WHERE {filter}) FROM t WHERE {condition} GROUP BY {} ORDER BY 1",
                    keys.join(", ")
                )
            }
            1 => format!(
                "SELECT label, level, day, count(DISTINCT big) FROM t WHERE {condition} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"
            ),
            2 => format!("SELECT count(*), sum(money), min(stamp), max(unsigned) FROM t WHERE {condition}"),
            3 => {
                let key = if self.0.random_bool(0.2) { "message".to_owned() } else { self.any_subject() };
                let order = self.pick(&["", "DESC", "NULLS FIRST", "DESC NULLS LAST"]);
                let limit = self.pick(&[1, 3, 10, 50]);
                format!("SELECT * FROM t WHERE {condition} OR id % 2 = 0 ORDER BY {key} {order}, id LIMIT {limit}")
            }
            4 => {
                let key = self.column().name;
                format!(
                    "SELECT id FROM t WHERE {key} IN (SELECT {key} FROM t WHERE {condition} AND id < 20) ORDER BY id"
                )
            }
            _ => format!("SELECT id FROM t WHERE {condition} ORDER BY id"),
        }
    }
}

fn answer(client: &mut Client, sql: &str) -> Result<Vec<Row>, String> {
    client.try_rows(sql).map_err(|error| format!("{error:?}"))
}

#[test]
fn indexes_and_pushdown_change_no_answer() {
    let first_seed = std::env::var("DRUMLIN_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let server = Server::start();
    let (mut fast, mut plain) = (server.connect(), server.connect());
    plain.run("SET use_indexes = off; SET use_pushdown = off");
    for seed in first_seed..first_seed + TABLES {
        let mut generator = Generator(StdRng::seed_from_u64(seed));
        let create = generator.create_table();
        fast.run(&create);
        // The first rows end up in parts, merged or not, and the last may stay in memory.
        for (batch, ids) in [0..120, 120..200, 200..230].into_iter().enumerate() {
            fast.run(&generator.insert(ids));
            if batch == 0 || generator.0.random() {
                fast.run("OPTIMIZE TABLE t FINAL");
            }
        }
        if generator.0.random_bool(0.3) {
            fast.run("DELETE FROM t WHERE id % 7 < 2");
        }
        for _ in 0..QUERIES_PER_TABLE {
            let query = generator.query();
            let expected = answer(&mut plain, &query);
            assert!(expected.is_ok(), "seed {seed}: {query}\n{expected:?}");
            assert_eq!(answer(&mut fast, &query), expected, "seed {seed}:\n{create}\n{query}");
        }
        fast.run("DROP TABLE t");
    }
}
