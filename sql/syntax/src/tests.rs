use drumlin_types::SqlState;

use crate::*;

fn query(sql: &str) -> String {
    match parse(sql).unwrap_or_else(|error| panic!("{sql}: {error}")).remove(0).command {
        Command::Query(query) => query.to_string(),
        other => panic!("{sql}: {other:?}"),
    }
}

#[test]
fn reads_what_sqlparser_alone_does_not() {
    for (sql, plain) in [
        ("SELECT a<>-1, 5*-2", "SELECT a <> -1, 5 * -2"),
        (
            "SELECT 'a'\n -- and\n 'b', E'\\u00e9\\x41\\101', U&'d\\0061t', $x$ $$ $x$",
            "SELECT 'ab', 'éAA', 'dat', ' $$ '",
        ),
        ("SELECT 0x1F, 1_000.5e-1, .5, `a``b`", "SELECT 31, 1000.5e-1, .5, \"a`b\""),
        ("SELECT a ISNULL, a OPERATOR(pg_catalog.~) b", "SELECT a IS NULL, a ~ b"),
        ("SELECT a NOT LIKE ALL (b)", "SELECT a !~~ ALL(b)"),
        ("SELECT a BETWEEN SYMMETRIC 2 AND 1", "SELECT a BETWEEN SYMMETRIC 2 AND 1"),
        ("TABLE t UNION TABLE u", "SELECT * FROM t UNION SELECT * FROM u"),
        ("SELECT top, sort, format FROM ONLY settings sample", "SELECT top, sort, format FROM settings sample"),
        ("SELECT date \"Day\", table FROM t", "SELECT date AS \"Day\", table FROM t"),
        (
            "SELECT quantile(0.9)(x), arrayMap(x -> x, a), j -> 'a'",
            "SELECT quantile(0.9)(x), arrayMap(x -> x, a), j -> 'a'",
        ),
        (
            "SELECT CAST(1, 'Nullable(Int8)'), x::Map(String, UInt8)",
            "SELECT CAST(1 AS Nullable(Int8)), x::Map(String, UInt8)",
        ),
        ("SELECT a IN [1, b[2]] FETCH FIRST (1 + 1) ROWS ONLY", "SELECT a IN (1, b[2]) LIMIT (1 + 1)"),
        (
            "SELECT substring(a SIMILAR b ESCAPE c) FROM f() AS (a int)",
            "SELECT SUBSTRING(a FROM b FOR c) FROM f() AS record (a INT)",
        ),
        ("SELECT a = ANY (VALUES (1), (2))", "SELECT a = ANY(VALUES (1), (2))"),
        ("SELECT a[1:2], a[:n], a[n:], (r).*, r.1", "SELECT a[1:2], a[:n], a[n:], (r).*, r . 1"),
    ] {
        assert_eq!(query(sql), plain);
    }
}

#[test]
fn splits_at_semicolons_outside_quotes_and_comments() {
    let statements = parse("; SELECT ';' /* ; /* ; */ */; COPY t FROM STDIN; SELECT 2;;").unwrap();
    let texts: Vec<&str> = statements.iter().map(Statement::text).collect();
    assert_eq!(texts, ["SELECT ';'", "COPY t FROM STDIN", "SELECT 2"]);
}

#[test]
fn errors_name_the_token_and_its_place() {
    for (sql, message, position) in [
        ("SELEC 1", "syntax error at or near \"SELEC\"", 1),
        ("SELECT 'é';\nSELECT 1 + FROM t", "syntax error at or near \"FROM\"", 24),
        ("SELECT (1", "syntax error at end of input", 10),
        ("SELECT 1 +; SELECT 2", "syntax error at or near \";\"", 11),
        ("CREATE TABLE t (a int) nonsense", "syntax error at or near \"nonsense\"", 24),
        ("SELECT 'a", "unterminated quoted string", 8),
    ] {
        let error = parse(sql).unwrap_err();
        assert_eq!((error.message.as_str(), error.position), (message, Some(position)), "{sql}");
    }
}

#[test]
fn deep_statements_are_refused() {
    for sql in [
        format!("SELECT 1{}", "+1".repeat(100_000)),
        format!("SELECT {}1", "NOT ".repeat(4000)),
        format!("SELECT {}1", "+".repeat(200_000)),
        format!("SELECT * FROM json_table('1', '$' COLUMNS ({}", "NESTED PATH '$' COLUMNS (".repeat(100_000)),
    ] {
        assert_eq!(parse(&sql).unwrap_err().state, SqlState::STATEMENT_TOO_COMPLEX);
    }
    assert!(parse(&format!("SELECT CAST(NULL, 'int{}')", "[]".repeat(200_000))).is_err());
    assert_eq!(parse(&format!("SELECT 1 IN (1{})", ", -1".repeat(20_000))).unwrap().len(), 1);
}

const WITH_SECRETS: &[&str] = &[
    "CREATE ROLE a LOGIN PASSWORD 'hunter2'",
    "ALTER USER a IDENTIFIED BY $$hunter2$$",
    "SELECT * FROM s3('https://host/a.csv', 'hunter2', 'hunter2', 'CSV')",
    "SELECT * FROM s3('https://me:hunter2@host/a.csv?signature=hunter2', secret_access_key = hunter2)",
    "CREATE DATABASE d ENGINE = DataLakeCatalog('https://host') SETTINGS warehouse = 'w', tokn = 'hunter2'",
    "COPY t TO 's3://bucket/a' (secret_access_key 'hunter2')",
];

#[test]
fn secrets_are_hidden_and_the_rest_is_kept() {
    for sql in WITH_SECRETS {
        assert!(parse(sql).is_ok() && !mask_secrets(sql).contains("hunter2"), "{}", mask_secrets(sql));
    }
    assert_eq!(mask_secrets(WITH_SECRETS[2]), "SELECT * FROM s3('https://host/a.csv', '[HIDDEN]', '[HIDDEN]', 'CSV')");
    let plain = "SELECT password FROM t WHERE hasToken(url, 'secret') AND url = 'https://host/?a=b'";
    assert_eq!(mask_secrets(plain), plain);
}

#[test]
fn secrets_stay_hidden_when_a_quote_or_bracket_is_lost() {
    for sql in WITH_SECRETS {
        for (at, _) in sql.match_indices(['\'', '(', ')', ',', '=', '$']) {
            let broken = format!("{}{}", &sql[..at], &sql[at + 1..]);
            if let Err(error) = parse(&broken) {
                assert!(!format!("{} {error}", mask_unparsed(&broken)).contains("hunter2"), "{broken}");
            }
        }
    }
}

#[test]
fn any_prefix_of_a_statement_gives_an_answer_or_an_error() {
    let sql = "CREATE TABLE `é` (a Enum8('é' = -1) DEFAULT E'\\é\\uD83D\\uDE00', b int CHECK (b > U&'\\+01F600' UESCAPE '!'), \
        INDEX i (b) TYPE set(2)) ENGINE = MergeTree ORDER BY (a, zorder(a, b)) /* é */ AS SELECT $é$ $é$";
    let parsed = sql.char_indices().filter(|(end, _)| parse(&sql[..*end]).is_ok()).count();
    assert!(parse(sql).is_ok() && parsed < sql.len() / 2);
}

#[test]
fn renaming_a_column_leaves_functions_and_strings_alone() {
    let mut expression = Expression::new("lower(Lower) ||\n 'lower' || t.lower");
    expression.rename_column("t", "lower", "Order").unwrap();
    assert_eq!(expression.text(), "lower(\"Order\") ||\n 'lower' || t.\"Order\"");
}

#[test]
fn renaming_a_column_leaves_fields_and_lambda_parameters_alone() {
    let mut expression = Expression::new("arrayMap(x -> x + 1, x) || j.x[1] || t.x[1] || (r).x");
    expression.rename_column("t", "x", "y").unwrap();
    assert_eq!(expression.text(), "arrayMap(x -> x + 1, y) || j.x[1] || t.y[1] || (r).x");
    expression.unqualify("t").unwrap();
    assert_eq!(expression.text(), "arrayMap(x -> x + 1, y) || j.x[1] || y[1] || (r).x");
}

#[test]
fn replacing_tables_leaves_common_table_expressions_alone() {
    let query = QueryText::new("WITH t AS (SELECT * FROM t) SELECT * FROM t, s.t x");
    let replaced = query.replace_tables(&|name, _| Some(format!("<{}>", name.join(" ")))).unwrap();
    assert_eq!(replaced, "WITH t AS (SELECT * FROM <t>) SELECT * FROM t, <s t> x");
}

#[test]
fn lists_of_names_fold_and_unquote() {
    assert_eq!(split_list(" A , \"B\"\"c\",\"\"", ',').unwrap(), ["a", "B\"c", ""]);
    assert_eq!(split_list("a b", ','), None);
    assert_eq!(split_list("a,", ','), None);
}
