//! Tells the forms of PostgreSQL's grammar that we lack from mistakes, once parsing has failed at a token.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use crate::respell::is_word;

/// Clauses, by the first word of their statement.
#[rustfmt::skip]
const CLAUSES: &[(&str, &[&str])] = &[
    (
        "ALTER",
        &[
            "ADD USER", "ALL IN TABLESPACE", "ALTER CONSTRAINT", "DEPENDS ON EXTENSION", "DROP USER", "FROM CURRENT",
            "NO DEPENDS ON EXTENSION", "NO INHERIT", "NOT OF", "NOT VALID", "OF", "OPTIONS",
            "REPLICA IDENTITY USING INDEX", "ROLE ALL", "ROLE CURRENT_ROLE", "ROLE CURRENT_USER", "ROLE SESSION_USER",
            "SET ACCESS METHOD", "SET LOGGED", "SET UNLOGGED", "USER ALL", "USER CURRENT_ROLE", "USER CURRENT_USER",
            "USER SESSION_USER", "WITHOUT OVERLAPS",
        ],
    ),
    ("COMMENT", &["PROCEDURAL LANGUAGE"]),
    (
        "CREATE",
        &[
            "DEFAULT CONVERSION", "NO INHERIT", "NOT VALID", "PROCEDURAL LANGUAGE", "TABLESPACE", "TRUSTED LANGUAGE",
            "WITHOUT OVERLAPS",
        ],
    ),
    ("DECLARE", &["BINARY"]),
    ("EXPLAIN", &["EXPLAIN DECLARE", "EXPLAIN REFRESH"]),
    ("GRANT", &["ALTER SYSTEM", "ON FOREIGN SERVER", "ON PARAMETER"]),
    ("MERGE", &["OVERRIDING"]),
    ("REVOKE", &["ALTER SYSTEM", "ON FOREIGN SERVER", "ON PARAMETER"]),
    ("SET", &["FROM CURRENT", "XML OPTION"]),
];
/// Clauses that several kinds of statements have.
const SHARED_CLAUSES: &[&str] = &["IS DOCUMENT", "IS NOT DOCUMENT", "NATIONAL CHARACTER VARYING", "WHERE CURRENT OF"];
#[rustfmt::skip]
const JSON_CALLS: &[&str] = &[
    "json", "json_array", "json_arrayagg", "json_exists", "json_object", "json_objectagg", "json_query",
    "json_serialize", "json_table", "json_value",
];
/// The words that begin the options of those calls.
#[rustfmt::skip]
const JSON_OPTIONS: &[&str] = &[
    "as", "default", "empty", "error", "false", "format", "keep", "null", "omit", "passing", "select", "true",
    "unknown", "with", "without",
];

/// What to call the form that the token at `culprit` belongs to, if it is one of these.
pub(super) fn unsupported_form(parser: &Parser, culprit: usize) -> Option<&'static str> {
    let token = |index: usize| &parser.token_at(index).token;
    let is_at = |start: usize, phrase: &str| phrase.split(' ').zip(start..).all(|(word, at)| is_word(token(at), word));
    let holds_culprit = |phrase: &&str| {
        (0..phrase.split(' ').count()).filter_map(|back| culprit.checked_sub(back)).any(|start| is_at(start, phrase))
    };
    let own = CLAUSES.iter().filter(|(verb, _)| is_at(0, verb)).flat_map(|(_, clauses)| clauses.iter());
    if let Some(clause) = own.chain(SHARED_CLAUSES).copied().find(holds_culprit) {
        return Some(clause);
    }

    let follows =
        |at: usize, phrase: &str| at.checked_sub(phrase.split(' ').count()).is_some_and(|start| is_at(start, phrase));
    let is_write = || (0..culprit).any(|at| is_at(at, "INSERT") || is_at(at, "UPDATE"));
    match token(culprit) {
        Token::LBracket if matches!(token(culprit.checked_sub(1)?), Token::Word(_)) && is_write() => {
            return Some("assignment to a subscript");
        }
        Token::LParen if follows(culprit, "COLLATION FOR") => return Some("COLLATION FOR"),
        Token::LParen if follows(culprit, "FETCH FIRST") || follows(culprit, "FETCH NEXT") => {
            return Some("an expression in FETCH ... WITH TIES");
        }
        _ => {}
    }

    let is_json_option = JSON_OPTIONS.iter().any(|word| is_at(culprit, word));
    let innermost = open_parenthesis(parser, culprit)?;
    let Token::Word(call) = token(innermost.checked_sub(1)?) else { return None };
    match call.value.to_ascii_lowercase().as_str() {
        "with" if follows(innermost, "RETURNING WITH") => Some("RETURNING WITH"),
        "rows from" if is_at(culprit, "AS") => Some("a list of columns inside ROWS FROM"),
        "treat" => Some("TREAT"),
        "columns" if is_json_option => Some("this option of SQL/JSON"),
        "columns" if matches!(token(culprit), Token::Comma | Token::RParen) => {
            Some("a column of JSON_TABLE without PATH")
        }
        name if JSON_CALLS.contains(&name) && is_json_option => Some("this option of SQL/JSON"),
        name if name.starts_with("xml") => Some("XML"),
        _ => None,
    }
}

/// Where the innermost parenthesis around the token at `index` opens.
fn open_parenthesis(parser: &Parser, index: usize) -> Option<usize> {
    let mut depth = 0;
    (0..index).rfind(|at| {
        let token = &parser.token_at(*at).token;
        depth += i32::from(*token == Token::RParen) - i32::from(*token == Token::LParen);
        depth < 0
    })
}
