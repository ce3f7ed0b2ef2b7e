//! Turns query strings into statements.
//!
//! [`parse`] works in three steps. `lexer` cuts the text into sqlparser's tokens by PostgreSQL's rules, with
//! ClickHouse's backticks on top. `respell` replaces the few forms that sqlparser lacks with equal ones that it has.
//! `grammar` then reads each statement: queries, writes, expressions and types through sqlparser under our `dialect`,
//! and all the rest itself, so that a clause we do not know is an error and is never skipped.
//! Before any tree is made, `depth` refuses a statement that nests too deeply.
//!
//! The catalog stores [`Expression`]s and [`QueryText`]s as their text. [`mask_secrets`] makes a statement fit for logs.

mod command;
mod depth;
mod dialect;
mod grammar;
mod lexer;
mod locking;
mod names;
mod respell;
mod secrets;
mod stored;
#[cfg(test)]
mod tests;

pub use command::*;
pub use grammar::{parse, parse_columns};
pub use locking::{query_locks_rows, statement_locks_rows};
pub use names::{
    BYTE_ORDER_COLLATIONS, NAME_BYTES_MAX, backquote, fold, parse_name, quote_identifier, quote_literal, split_list,
    truncate_name,
};
pub use secrets::{HIDDEN, PUBLIC_CATALOG_SETTINGS, holds_remote_credentials, mask_secrets, mask_unparsed};
pub use stored::{Expression, QueryText};
