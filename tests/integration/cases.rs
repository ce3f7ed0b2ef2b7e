//! Runs every file of `tests/cases/`, whose README describes the format.

use std::path::Path;

use postgres::Client;
use serde::Deserialize;

use crate::harness::{Row, Server, Sql};

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    setup: Vec<String>,
    sql: String,
    #[serde(default)]
    rows: Vec<Row>,
    #[serde(default)]
    ordered: bool,
    columns: Option<Vec<String>>,
    types: Option<Vec<String>>,
    error: Option<String>,
}

#[test]
fn every_case_passes() {
    let server = Server::start();
    let mut admin = server.connect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases");
    let (mut count, mut failures) = (0, Vec::new());
    for path in glob::glob(&folder.join("*.jsonl").to_string_lossy()).unwrap().map(Result::unwrap) {
        for line in std::fs::read_to_string(&path).unwrap().split('\n').filter(|line| !line.is_empty()) {
            let case: Case = serde_json::from_str(line).unwrap();
            count += 1;
            admin.run(&format!("CREATE SCHEMA case_{count}"));
            let mut client = server.connect();
            client.run(&format!("SET search_path TO case_{count}; SET TIME ZONE 'UTC'; SET statement_timeout = '60s'"));
            if let Err(fault) = judge(&mut client, &case) {
                failures.push(format!("{}: {}: {fault}", path.file_name().unwrap().display(), case.name));
            }
            drop(client);
            admin.run(&format!("DROP SCHEMA case_{count} CASCADE"));
        }
    }
    println!("{} of {count} SQL cases passed", count - failures.len());
    assert!(count > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

fn judge(client: &mut Client, case: &Case) -> Result<(), String> {
    for statement in &case.setup {
        let must_fail = statement.strip_prefix('!');
        match (client.try_rows(must_fail.unwrap_or(statement)), must_fail) {
            (Ok(_), None) | (Err(_), Some(_)) => {}
            (outcome, _) => return Err(format!("{statement} gave {outcome:?}")),
        }
    }
    if let Some(expected) = &case.error {
        return match client.try_rows(&case.sql) {
            Err(error) if error.code().is_some_and(|state| state.code().starts_with(expected)) => Ok(()),
            outcome => Err(format!("expected error {expected}, got {outcome:?}")),
        };
    }
    // The client reports types only for a prepared statement, which also tests Parse and Describe.
    let (names, types): (Vec<_>, Vec<_>) = match client.prepare(&case.sql) {
        Ok(statement) => statement.columns().iter().map(|c| (c.name().to_owned(), c.type_().name().to_owned())).unzip(),
        // Several statements cannot be prepared. Their values are compared as text.
        Err(error) if error.as_db_error().is_some_and(|error| error.message().contains("multiple commands")) => {
            (Vec::new(), vec!["text".to_owned(); case.rows.first().map_or(0, Vec::len)])
        }
        Err(error) => return Err(format!("{error:?}")),
    };
    let rows = client.try_rows(&case.sql).map_err(|error| format!("{error:?}"))?;
    if !same_rows(rows.clone(), &case.rows, &types, case.ordered) {
        return Err(format!("expected {:?}, got {rows:?}", case.rows));
    }
    for (expected, got) in [(&case.columns, names), (&case.types, types)] {
        if expected.as_ref().is_some_and(|expected| *expected != got) {
            return Err(format!("expected {expected:?}, got {got:?}"));
        }
    }
    Ok(())
}

fn same_rows(mut got: Vec<Row>, expected: &[Row], types: &[String], ordered: bool) -> bool {
    let same_row = |a: &Row, b: &Row| {
        a.len() == b.len() && a.iter().zip(b).zip(types).all(|((a, b), kind)| same_value(a, b, kind))
    };
    if got.len() != expected.len() {
        return false;
    }
    if ordered {
        return got.iter().zip(expected).all(|(a, b)| same_row(a, b));
    }
    expected.iter().all(|row| got.iter().position(|other| same_row(other, row)).map(|at| got.swap_remove(at)).is_some())
}

/// Compares as text, except that fractions may differ in their last digits.
fn same_value(got: &Option<String>, expected: &Option<String>, kind: &str) -> bool {
    let tolerance = match kind {
        _ if got == expected => return true,
        "float4" => 1e-6,
        "float8" | "numeric" => 1e-9,
        _ => return false,
    };
    let (Some(got), Some(expected)) = (got, expected) else { return false };
    if expected.len() > 6 && expected.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit()) {
        let (whole, fraction) = got.split_once('.').unwrap_or((got, ""));
        return whole == expected && fraction.trim_matches('0').is_empty();
    }
    match (got.parse::<f64>(), expected.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= tolerance * a.abs().max(b.abs()),
        _ => false,
    }
}
