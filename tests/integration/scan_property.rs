//! Random tables, tiny granules and random queries: indexes and pushdown must change no answer.

use postgres::Client;
use rand::prelude::*;

use crate::harness::{Row, Server, Sql, seed};

const TABLES: u64 = 12;
const QUERIES_PER_TABLE: usize = 40;
const WORDS: &[&str] =
    &["error", "Error", "disk", "read", "reader", "42", "x1", "naïve", "диск", "a_b", "50%", "time-out"];

struct Column {
    name: &'static str,
    declaration: &'static str,
    /// Literals, extreme ones included.
    values: &'static [&'static str],
    /// Functions that keep the column's order, or nearly so, with `{}` for their argument.
    functions: &'static [&'static str],
}

const fn column(name: &'static str, declaration: &'static str, values: &'static [&'static str]) -> Column {
    Column { name, declaration, values, functions: &[] }
}

const TIMES: &[&str] = &[
    "'1969-12-31 23:59:59'",
    "'2024-03-10 06:59:59'",
    "'2024-03-10 07:00:00'",
    "'2024-03-10 07:00:30'",
    "'2024-03-10 02:30:00'",
    "'2024-03-10 03:10:00'",
    "'2024-11-03 01:30:00'",
    "'2024-11-03 05:50:00+00'",
    "'2024-11-03 06:10:00+00'",
    "'2024-11-03 05:30:00'",
    "'2024-11-03 06:10:00'",
    "'2024-12-31 23:59:59'",
    "'2025-01-01 00:00:00'",
];

const OF_INSTANTS: &[&str] = &[
    "toStartOfHour({})",
    "toStartOfDay({})",
    "date_trunc('day', {})",
    "{}::date",
    "{}::timestamp",
    "({} AT TIME ZONE 'America/Chicago')",
    "({} + interval '1 day')",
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
    column("byte", "Nullable(UInt8)", &["0", "1", "128", "255", "NULL"]),
    column("short", "Int16", &["-32768", "-1", "0", "32767"]),
    column("word", "UInt32", &["0", "7", "2147483648", "4294967295"]),
    column("single", "Float32", &["'NaN'", "'-3.4e38'", "'-0'", "0", "'1e-40'", "0.5", "'Infinity'"]),
    column("wide", "Decimal(38, 0)", &["-99999999999999999999999999999999999999", "-1", "0", "18446744073709551616"]),
    column("huge", "Int256", &["-1e60", "-1", "0", "1e45"]),
    column("kind", "LowCardinality(Nullable(String))", &["''", "'A'", "'a'", "'ß'", "'😀'", "NULL"]),
    column("code", "FixedString(4)", &["''", "'ab'", "'abcd'", "'éé'"]),
    column("padded", "char(3)", &["''", "' '", "'a'", "'a '", "'a b'", "'é'", "NULL"]),
    column("bytes", "bytea", &["''", r"'\x00'", r"'\x0000'", r"'\x7f'", r"'\xff'", "NULL"]),
    column("state", "Enum16('low' = -32768, 'é' = 0, 'high' = 32767)", &["'low'", "'é'", "'high'"]),
    column("address6", "IPv6", &["'::'", "'::1'", "'::ffff:10.0.0.2'", "'2001:db8::1'", "'ffff::'"]),
    column("network", "inet", &["'10.0.0.0/8'", "'10.0.0.1/8'", "'10.0.0.1'", "'::1'", "NULL"]),
    column("clock", "time", &["'00:00'", "'12:00:00.000001'", "'24:00'", "NULL"]),
    column("span", "interval", &["'-1 year'", "'0'", "'1 day'", "'24 hours'", "'1 month'", "'30 days'", "NULL"]),
    column("list", "int[]", &["'{}'", "'{1}'", "'{1,2}'", "'{2,NULL}'", "'{NULL}'", "NULL"]),
    column("tags", "Array(String)", &["'{}'", "'{error}'", "'{disk,error}'", "'{диск,\"\"}'"]),
    column("value", "jsonb", &["'null'", "'1'", "'1.0'", r#"'"é"'"#, "'[]'", r#"'{"a": 1}'"#, "NULL"]),
    Column { functions: &["toStartOfMonth({})", "{}::timestamptz"], ..column("old", "Date32", &["'1900-01-01'", "'1969-12-31'", "'1970-01-01'", "'2299-12-31'"]) },
    Column { functions: &["{}::date", "{}::timestamptz", "({} AT TIME ZONE 'America/New_York')"], ..column("local", "timestamp", TIMES) },
    Column { functions: OF_INSTANTS, ..column("precise", "DateTime64(3, 'Asia/Kolkata')", TIMES) },
    Column { functions: OF_INSTANTS, ..column("moment", "DateTime('America/New_York')", TIMES) },
    Column { functions: OF_INSTANTS, ..column("stamp", "timestamptz", TIMES) },
];

struct Generator {
    random: StdRng,
    /// The columns of keys and indexes, which conditions favour.
    indexed: Vec<&'static Column>,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn column(&mut self) -> &'static Column {
        let indexed = self.indexed.choose(&mut self.random).copied().filter(|_| self.random.random_bool(0.6));
        indexed.unwrap_or_else(|| COLUMNS.choose(&mut self.random).unwrap())
    }

    fn several(&mut self, counts: std::ops::RangeInclusive<usize>, one: impl Fn(&mut Self) -> String) -> Vec<String> {
        (0..self.random.random_range(counts)).map(|_| one(self)).collect()
    }

    fn subject(&mut self, column: &Column) -> String {
        column
            .functions
            .choose(&mut self.random)
            .filter(|_| self.random.random())
            .unwrap_or(&"{}")
            .replace("{}", column.name)
    }

    fn any_subject(&mut self) -> String {
        let column = self.column();
        self.subject(column)
    }

    fn message(&mut self) -> String {
        let words = self.several(0..=5, |this| match this.random.random_range(0..5) {
            0 => this.random.random_range(0..300).to_string(),
            _ => this.pick(WORDS).to_owned(),
        });
        words.join(self.pick(&[" ", ": ", "/"]))
    }

    fn sort_key(&mut self) -> String {
        let columns = COLUMNS.choose_multiple(&mut self.random, 8).collect::<Vec<_>>();
        self.indexed.extend(&columns[..3]);
        let [a, b, c] = [0, 1, 2].map(|position| columns[position].name);
        match self.random.random_range(0..12) {
            0 => "tuple()".to_owned(),
            5 => format!("hilbert({})", columns.iter().map(|column| column.name).collect::<Vec<_>>().join(", ")),
            6 => format!("zorder({a}, {b}, lower(message), {c})"),
            7 => format!("({a}, {}(word, toUInt32(id)))", self.pick(&["mortonEncode", "hilbertEncode"])),
            8 => format!("({}, {a})", self.pick(&["-real", "small % 3", "lower(label)", "doc.a", "stamp::date"])),
            1 => format!("zorder({a}, {b})"),
            2 => format!("({a}, hilbert({b}, {c}))"),
            3 => format!("({a}, toStartOfHour(moment))"),
            4 => "message".to_owned(),
            _ => format!("({a}, {b}, {c})"),
        }
    }

    fn index(&mut self, number: usize) -> String {
        let (subject, kind) = match self.random.random_range(0..10) {
            0 => (self.column().name, "minmax"),
            1 => (self.column().name, self.pick(&["set(0)", "set(3)"])),
            2 => (self.column().name, "bloom_filter"),
            3 => ("message", "tokenbf_v1(64, 2, 0)"),
            4 => ("message", "ngrambf_v1(3, 64, 2, 0)"),
            5 => ("tags", self.pick(&["bloom_filter", "tokenbf_v1(64, 2, 0)", "text(tokenizer = array)"])),
            6 => (self.pick(&["list", "mapKeys(attrs)", "mapValues(attrs)"]), "bloom_filter"),
            7 => {
                (self.pick(&["doc.a", "doc.b.c", "length(message)"]), self.pick(&["minmax", "set(4)", "bloom_filter"]))
            }
            8 => ("(real, label, exact)", self.pick(&["minmax", "set(0)", "bloom_filter"])),
            _ => ("lower(message)", self.pick(&["bloom_filter(0.1)", "ngrambf_v1(2, 64, 1, 7)"])),
        };
        self.indexed.extend(COLUMNS.iter().find(|column| column.name == subject));
        format!("INDEX skip{number} {subject} TYPE {kind} GRANULARITY {}", self.random.random_range(1..4))
    }

    /// A change of layout that old parts do not have yet, or of rows.
    fn change(&mut self) -> String {
        match self.random.random_range(0..6) {
            0 => format!("ALTER TABLE t MODIFY ORDER BY {}", self.sort_key()),
            1 => format!("ALTER TABLE t ADD {}", self.index(9).replacen("INDEX", "INDEX IF NOT EXISTS", 1)),
            2 => format!("CREATE INDEX ON t USING {} ({})", self.pick(&["btree", "brin"]), self.column().name),
            3 => "DELETE FROM t WHERE id % 7 < 2".to_owned(),
            4 => {
                let column = self.column();
                format!("UPDATE t SET {} = {} WHERE id % 5 = 1", column.name, self.pick(column.values))
            }
            _ => "ALTER TABLE t DROP INDEX IF EXISTS skip0".to_owned(),
        }
    }

    fn document(&mut self) -> String {
        const VALUES: &[&str] =
            &["1", "1.0", "\"1\"", "\"é\\n\"", "true", "null", "[1]", "{\"c\": \"x\"}", "{\"c\": 1}"];
        let members = self.several(0..=3, |this| format!("\"{}\": {}", this.pick(&["a", "b", "0"]), this.pick(VALUES)));
        match self.random.random_range(0..12) {
            0 => "NULL".to_owned(),
            1 => format!("'[{}]'", self.pick(VALUES)),
            _ => format!("'{{{}}}'", members.join(", ")),
        }
    }

    fn nested_condition(&mut self) -> String {
        let (word, text) = (self.pick(&["error", "disk", "диск", "", "absent"]), self.pick(&["1", "1.0", "x", "true"]));
        let doc = self.pick(&["doc", "raw"]);
        match self.random.random_range(0..13) {
            0 => format!("has(tags, '{word}')"),
            1 => format!("{}(tags, ['{word}', 'disk'])", self.pick(&["hasAny", "hasAll"])),
            2 => format!("list {} '{{{}}}'", self.pick(&["@>", "&&"]), self.pick(&["", "1", "2,NULL", "1,2", "3"])),
            3 => format!("has(list, {})", self.pick(&["2", "NULL", "3"])),
            4 => format!("attrs['{}'] = '{word}'", self.pick(WORDS)),
            5 => format!("mapContains(attrs, '{word}')"),
            6 => format!("{doc}.a {} '{text}'", self.pick(&["=", "<>", ">"])),
            7 => format!("{doc}.b.c IS NULL"),
            8 => format!("{doc} #>> '{{{}}}' = '{text}'", self.pick(&["0", "b,c", "a,0", "0,c"])),
            9 => format!("length({doc}->'b'->>'c') = length({doc}->>'a')"),
            10 => format!("doc @> {}", self.document()),
            11 => "doc->'b' @> '{\"c\": \"x\"}'".to_owned(),
            _ => format!("{doc}->>'b' LIKE '%c%'"),
        }
    }

    fn create_table(&mut self) -> String {
        let mut items: Vec<_> =
            COLUMNS.iter().map(|column| format!("{} {}", column.name, column.declaration)).collect();
        items.push("id Int32, message Nullable(String), attrs Map(String, String), doc jsonb, raw json".to_owned());
        if self.random.random_bool(0.7) {
            let tokenizer =
                self.pick(&["splitByNonAlpha", "splitByNonAlpha", "ngrams(3)", "splitByString([' '])", "array"]);
            items.push(format!("INDEX words(message) TYPE text(tokenizer = {tokenizer})"));
        }
        items.extend((0..self.random.random_range(0..6)).map(|number| self.index(number)).collect::<Vec<_>>());
        let partition = self.pick(&[
            "",
            "",
            "",
            "PARTITION BY level",
            "PARTITION BY toYYYYMM(moment)",
            "PARTITION BY (flag, real)",
        ]);
        let (items, key, granule) = (items.join(", "), self.sort_key(), self.pick(&[1, 2, 3, 8, 64]));
        format!(
            "CREATE TABLE t ({items}) ENGINE = MergeTree {partition} ORDER BY {key} SETTINGS index_granularity = {granule}"
        )
    }

    fn insert(&mut self, ids: std::ops::Range<usize>) -> String {
        let row = |id| {
            let values: Vec<_> = COLUMNS.iter().map(|column| self.pick(column.values)).collect();
            let message =
                if self.random.random_bool(0.1) { "NULL".to_owned() } else { format!("'{}'", self.message()) };
            let attrs = format!("map('{}', '{}')", self.pick(WORDS), self.pick(WORDS));
            let document = self.document();
            format!("({}, {id}, {message}, {attrs}, {document}, {document})", values.join(", "))
        };
        format!("INSERT INTO t VALUES {}", ids.map(row).collect::<Vec<_>>().join(", "))
    }

    fn text_condition(&mut self) -> String {
        let (word, other) = (self.pick(WORDS), self.pick(WORDS));
        let token = |this: &mut Self| format!("'{}'", this.pick(&WORDS[..9]));
        match self.random.random_range(0..11) {
            0 | 1 => format!("hasToken(message, {})", token(self)),
            2 => format!("hasAnyTokens(message, [{}])", self.several(1..=3, token).join(", ")),
            3 => format!("hasAllTokens(message, [{}])", self.several(1..=3, token).join(", ")),
            4 => format!("message LIKE '%{word} {other}%'"),
            5 => format!("message LIKE '{word}%'"),
            6 => format!("message ILIKE '%{word}%'"),
            7 => format!("message ~ '{word}.[0-9]+'"),
            8 => format!("{} = '{word}'", self.pick(&["message", "lower(message)"])),
            9 => format!("length(message) > {}", self.random.random_range(0..20)),
            _ => format!("label LIKE '{}'", self.pick(&["a%", "ab%", "_", "%b%", "я%", ""])),
        }
    }

    fn condition(&mut self, depth: usize) -> String {
        let column = self.column();
        let (subject, value, other) = (self.subject(column), self.pick(column.values), self.pick(column.values));
        match self.random.random_range(if depth == 0 { 0..12 } else { 0..20 }) {
            0..=3 => {
                format!("{subject} {} {value}", self.pick(&["=", "<>", "<", "<=", ">", ">=", "IS NOT DISTINCT FROM"]))
            }
            4 => format!("{subject} BETWEEN {value} AND {other}"),
            5 => {
                format!("{subject} IN ({})", self.several(1..=5, |this| this.pick(column.values).to_owned()).join(", "))
            }
            6 => format!("{subject} IS {}NULL", self.pick(&["", "NOT "])),
            7 | 8 => self.text_condition(),
            9 => self
                .pick(&[
                    "extract(year FROM stamp) = 2024",
                    "date_part('epoch', local) > 0",
                    "single > 0.25",
                    "small < big",
                    "small - 2 >= 0",
                    "2 - small >= 0",
                    "big / 4 = -1",
                    "big / -4 < 1",
                    "word::bigint * 3 > 21",
                    "day - 1 < '2024-02-29'",
                    "floor(real) >= 0",
                    "big < 7.5",
                    "flag",
                    "id % 3 = 0",
                    "small <> 0 AND 10 / nullif(small, 0) > 3",
                ])
                .to_owned(),
            10 | 11 => self.nested_condition(),
            12 => format!("NOT ({})", self.condition(depth - 1)),
            13 => {
                let test = self.pick(&["IS TRUE", "IS FALSE", "IS NOT TRUE", "= true", "= false"]);
                format!("({}) {test}", self.condition(depth - 1))
            }
            14..=16 => format!("({} OR {})", self.condition(depth - 1), self.condition(depth - 1)),
            _ => format!("({} AND {})", self.condition(depth - 1), self.condition(depth - 1)),
        }
    }

    fn query(&mut self) -> String {
        let condition = self.condition(3);
        match self.random.random_range(0..6) {
            0 => {
                // Which spelling of equal floats or numerics names their group is free, so the keys are not shown.
                let keys = self.several(1..=3, |this| match this.random.random_range(0..4) {
                    0 => this
                        .pick(&[
                            "length(label)",
                            "upper(label)",
                            "length(message)",
                            "message",
                            "id / 7",
                            "doc.a",
                            "raw.b.c",
                        ])
                        .to_owned(),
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
                let key = if self.random.random_bool(0.2) { "message".to_owned() } else { self.any_subject() };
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
    let first_seed = seed();
    let server = Server::start();
    let (mut fast, mut plain) = (server.connect(), server.connect());
    plain.run("SET use_indexes = off; SET use_pushdown = off");
    for seed in first_seed..first_seed + TABLES {
        let mut generator = Generator { random: StdRng::seed_from_u64(seed), indexed: Vec::new() };
        let zone = format!("SET TIME ZONE '{}'", generator.pick(&["UTC", "America/New_York", "America/New_York"]));
        [&mut fast, &mut plain].into_iter().for_each(|client| client.run(&zone));
        let mut history = generator.create_table();
        fast.run(&history);
        // Only a larger part stores JSON paths.
        let first_rows = if seed % 4 == 0 { 600 } else { 120 };
        // The first rows end up in parts, merged or not, and the last may stay in memory.
        for (batch, ids) in [0..first_rows, 600..680, 680..710].into_iter().enumerate() {
            fast.run(&generator.insert(ids));
            if batch == 0 || generator.random.random() {
                fast.run("OPTIMIZE TABLE t FINAL");
            }
            if generator.random.random() {
                let change = generator.change();
                fast.run(&change);
                history += &format!(";\n{change}");
            }
        }
        for _ in 0..QUERIES_PER_TABLE {
            let query = generator.query();
            let expected = answer(&mut plain, &query);
            assert!(expected.is_ok(), "seed {seed}: {query}\n{expected:?}");
            assert_eq!(answer(&mut fast, &query), expected, "seed {seed}:\n{zone};\n{history}\n{query}");
        }
        fast.run("DROP TABLE t");
        println!("the table of seed {seed} passed");
    }
}
