//! Hides passwords and keys in statements that go to logs and system tables.

use std::borrow::Cow;

use sqlparser::tokenizer::Token;

use crate::lexer::{Lexeme, tokenize};
use crate::respell::is_word;

/// What stands in for a secret.
pub const HIDDEN: &str = "[HIDDEN]";

/// A value is secret if its name holds one of these.
const SECRET_NAMES: &[&str] =
    &["password", "identified", "secret", "credential", "auth_header", "access_key", "_token"];

/// Calls whose arguments after the address may be keys.
const REMOTE_CALLS: &[&str] = &["s3", "iceberg", "datalakecatalog"];

const HARMLESS_ARGUMENTS: &[&str] = &[
    "auto",
    "csv",
    "csvwithnames",
    "gzip",
    "json",
    "jsoneachrow",
    "jsonl",
    "ndjson",
    "none",
    "nosign",
    "parquet",
    "tabseparated",
    "tabseparatedwithnames",
    "tsv",
    "tsvwithnames",
    "zstd",
];

/// The settings of an attached catalog whose values may be shown.
pub const PUBLIC_CATALOG_SETTINGS: &[&str] = &[
    "allow_local_files",
    "auth_scope",
    "catalog_type",
    "oauth_server_uri",
    "oauth_server_use_request_body",
    "region",
    "storage_endpoint",
    "vended_credentials",
    "warehouse",
];

/// The end of the first word after which a secret may stand.
pub(crate) fn secrets_begin(sql: &str) -> Option<usize> {
    let folded = sql.to_ascii_lowercase();
    let marks = SECRET_NAMES.iter().chain(REMOTE_CALLS).chain(&["://"]);
    // `contains` is far quicker than `find`, and nearly every statement has no mark.
    marks.filter(|mark| folded.contains(**mark)).filter_map(|mark| Some(folded.find(mark)? + mark.len())).min()
}

/// For text that failed to parse, where a stray quote may have turned any secret into bare words: hides all that
/// follows the first hint of one.
pub fn mask_unparsed(sql: &str) -> Cow<'_, str> {
    match secrets_begin(sql) {
        Some(start) if start < sql.len() => format!("{} {HIDDEN}", &sql[..start]).into(),
        _ => sql.into(),
    }
}

/// The statement with each secret replaced, and otherwise as it is.
pub fn mask_secrets(sql: &str) -> Cow<'_, str> {
    if secrets_begin(sql).is_none() {
        return sql.into();
    }
    let Ok(lexemes) = tokenize(sql) else { return mask_unparsed(sql) };
    let (mut masked, mut copied) = (String::new(), 0);
    let mut place = Place::default();
    for (index, lexeme) in lexemes.iter().enumerate() {
        let before = &lexemes[..index];
        let replacement = match &lexeme.token.token {
            Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) if place.is_secret(before, text) => {
                Some(HIDDEN.to_owned())
            }
            Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => {
                mask_address(text, place.remote_depth.is_some())
            }
            Token::Word(word) if place.takes_bare_value(&lexemes, index) && place.is_secret(before, &word.value) => {
                Some(HIDDEN.to_owned())
            }
            token => {
                place.pass(token, before);
                None
            }
        };
        if let Some(replacement) = replacement {
            masked.push_str(&sql[copied..lexeme.bytes.start]);
            masked.push_str(&crate::quote_literal(&replacement));
            copied = lexeme.bytes.end;
        }
    }
    if copied == 0 { sql.into() } else { (masked + &sql[copied..]).into() }
}

/// Whether a query passes keys to a function such as `s3`.
pub fn holds_remote_credentials(sql: &str) -> bool {
    let calls_remote = |pair: &[Lexeme; 2]| pair[1].token == Token::LParen && is_remote_call(&pair[..1]);
    tokenize(sql).is_ok_and(|lexemes| lexemes.array_windows().any(calls_remote)) && mask_secrets(sql) != sql
}

/// Whether the last of these tokens names one.
fn is_remote_call(before: &[Lexeme]) -> bool {
    word_before(before, 0).is_some_and(|function| REMOTE_CALLS.iter().any(|call| function.starts_with(call)))
}

/// Where in a statement a token stands.
#[derive(Default)]
struct Place {
    depth: usize,
    /// The depth of the arguments of the remote call that we are in.
    remote_depth: Option<usize>,
    is_past_address: bool,
    is_catalog: bool,
}

impl Place {
    fn pass(&mut self, token: &Token, before: &[Lexeme]) {
        match token {
            Token::LParen => {
                self.depth += 1;
                if self.remote_depth.is_none() && is_remote_call(before) {
                    (self.remote_depth, self.is_past_address) = (Some(self.depth), false);
                    self.is_catalog |= word_before(before, 0).is_some_and(|function| function == "datalakecatalog");
                }
            }
            Token::RParen => {
                self.remote_depth.take_if(|depth| *depth == self.depth);
                self.depth = self.depth.saturating_sub(1);
            }
            Token::Comma => self.is_past_address |= self.remote_depth == Some(self.depth),
            _ => {}
        }
    }

    /// Whether the word at `index` is a whole argument of a remote call, or the value of a catalog's setting.
    fn takes_bare_value(&self, lexemes: &[Lexeme], index: usize) -> bool {
        let token = |index: Option<usize>| index.and_then(|index| lexemes.get(index)).map(|lexeme| &lexeme.token.token);
        (self.remote_depth.is_some() || self.is_catalog)
            && matches!(token(index.checked_sub(1)), Some(Token::Comma | Token::Eq | Token::RArrow))
            && matches!(token(Some(index + 1)), Some(Token::Comma | Token::RParen | Token::SemiColon) | None)
    }

    fn is_secret(&self, before: &[Lexeme], value: &str) -> bool {
        if self.remote_depth.is_some() {
            return self.is_past_address && !HARMLESS_ARGUMENTS.contains(&value.to_ascii_lowercase().as_str());
        }
        let is_joined = before.last().is_some_and(|last| {
            let token = &last.token.token;
            matches!(token, Token::Eq | Token::RArrow) || is_word(token, "to") || is_word(token, "by")
        });
        let name = word_before(before, usize::from(is_joined)).unwrap_or_default();
        if self.is_catalog {
            return !PUBLIC_CATALOG_SETTINGS.contains(&name.as_str());
        }
        SECRET_NAMES.iter().any(|secret| name.contains(secret))
    }
}

fn word_before(before: &[Lexeme], skipped: usize) -> Option<String> {
    match &before.iter().rev().nth(skipped)?.token.token {
        Token::Word(word) => Some(word.value.to_ascii_lowercase()),
        _ => None,
    }
}

/// Hides the user and password of a URL and, if it is one that we would fetch, its query, which may be a signature.
fn mask_address(text: &str, is_fetched: bool) -> Option<String> {
    let (scheme, rest) = text.split_once("://")?;
    let mut masked =
        match rest.rsplit_once('@').filter(|(user, _)| user.split('/').next().is_some_and(|host| host.contains(':'))) {
            Some((_, host)) => format!("{scheme}://{HIDDEN}@{host}"),
            None => text.to_owned(),
        };
    if let Some((address, _)) = masked.split_once('?').filter(|(_, query)| is_fetched && query.contains('=')) {
        masked = format!("{address}?{HIDDEN}");
    }
    (masked != text).then_some(masked)
}
