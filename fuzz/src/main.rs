//! Feeds bytes to the parser that `DRUMLIN_FUZZ` names. One binary serves them all, since each link is slow.
//!
//! Any error is a fine answer. A panic, an internal error or a value that does not survive a round trip is a find.

#![no_main]

mod copy;
mod files;
mod values;

use std::sync::LazyLock;

use drumlin_syntax::{mask_secrets, mask_unparsed, parse};
use drumlin_types::{Result, SqlState};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("DRUMLIN_FUZZ").as_deref() {
    Ok("sql") => sql,
    Ok("copy") => copy::load,
    Ok("values") => values::read,
    Ok("part") => files::part,
    Ok("log") => files::log,
    _ => panic!("set DRUMLIN_FUZZ to sql, copy, values, part or log"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));

fn sql(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else { return };
    match accepted(parse(text)) {
        Some(statements) => statements.iter().for_each(|statement| drop(mask_secrets(statement.text()))),
        None => drop(mask_unparsed(text)),
    }
}

#[track_caller]
fn accepted<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| assert_ne!(error.state, SqlState::INTERNAL_ERROR, "{error}")).ok()
}
