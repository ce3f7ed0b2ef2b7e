//! Folding and quoting of names, and quoting of text.

use std::borrow::Cow;

pub use drumlin_types::NAME_BYTES_MAX;
use drumlin_types::{Result, error};
use sqlparser::ast::Ident;

use crate::Name;

/// The words that PostgreSQL never takes for the name of a column or a table.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization binary both case cast check \
    collate collation column concurrently constraint create cross current_catalog current_date current_role \
    current_schema current_time current_timestamp current_user default deferrable desc distinct do else end except \
    false fetch for foreign freeze from full grant group having ilike in initially inner intersect into is isnull join \
    lateral leading left like limit localtime localtimestamp natural not notnull null offset on only or order outer \
    overlaps placing primary references returning right select session_user similar some symmetric system_user table \
    tablesample then to trailing true union unique user using variadic verbose when where window with";

/// Text always sorts by its bytes, so only the collations that do so can be named.
pub const BYTE_ORDER_COLLATIONS: &[&str] =
    &["default", "C", "POSIX", "ucs_basic", "pg_c_utf8", "pg_unicode_fast", "C.utf8", "C.UTF-8"];

pub(crate) fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved.eq_ignore_ascii_case(word))
}

/// Cuts a name to at most `bytes_max` bytes, between characters.
pub fn truncate_name(name: &str, bytes_max: usize) -> &str {
    &name[..name.floor_char_boundary(bytes_max)]
}

/// The name that an identifier stands for.
pub fn fold(ident: &Ident) -> String {
    let name = truncate_name(&ident.value, NAME_BYTES_MAX);
    if ident.quote_style.is_some() { name.to_owned() } else { name.to_ascii_lowercase() }
}

/// Writes a name so that it reads back as itself, with quotes only where they are needed.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    if is_plain && !is_reserved(name) { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

/// Writes a name as ClickHouse does.
pub fn backquote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Reads a dotted name that arrives as text, as the argument of `nextval` does.
pub fn parse_name(text: &str) -> Result<Name> {
    split_list(text, '.').filter(|name| !name.is_empty()).ok_or_else(|| error!(INVALID_NAME, "invalid name syntax"))
}

/// Splits a list of names, folding those that are not in double quotes. `None` if the list is malformed.
pub fn split_list(text: &str, separator: char) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (piece, after) = quoted.split_once('"')?;
                name.push_str(piece);
                name.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|next: char| next == separator || next.is_whitespace()).unwrap_or(rest.len());
            name = Some(rest[..end].to_ascii_lowercase()).filter(|name| !name.is_empty())?;
            rest = &rest[end..];
        }
        names.push(truncate_name(&name, NAME_BYTES_MAX).to_owned());
        if !rest.is_empty() {
            rest = Some(rest.trim_start().strip_prefix(separator)?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(names)
}
