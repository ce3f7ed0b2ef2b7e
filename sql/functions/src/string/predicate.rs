//! Tests on text. Each is a [`TextQuery`], the same one that the scan answers from dictionaries and indexes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use datafusion::common::ScalarValue;
use drumlin_text::{Case, TextQuery, Tokenizer};
use drumlin_types::{Error, Result, bail, error};
use itertools::Itertools;

use crate::array::map_items;
use crate::udf::TextQueryMaker;
use crate::{Call, Registry, scalar, unpack};

pub(super) fn register(r: &mut Registry) {
    for ty in ["text", "bpchar"] {
        declare_predicate(r, &format!("~~ like({ty}, text)"), |args| like(args, Case::Sensitive));
        declare_predicate(r, &format!("~~* ilike({ty}, text)"), |args| like(args, Case::Ignore));
        for (negative, positive) in [("!~~ notLike", "~~"), ("!~~* notILike", "~~*"), ("!~", "~"), ("!~*", "~*")] {
            r.rewrite(&format!("{negative}({ty}, text) -> bool"), move |args| Ok(scalar(positive, args)?.negated()));
        }
    }
    r.function("like_escape(text, text) -> text", |c| c.write2(like_escape));
    r.function("starts_with ^@ startsWith startsWithUTF8(text, text) -> bool", |c| {
        c.map2(|text: &str, prefix: &str| text.starts_with(prefix))
    })
    .text_query(|args| Ok(Some(TextQuery::prefix(text_of(&args[0])))));
    r.function("endsWith endsWithUTF8(text, text) -> bool", |c| {
        c.map2(|text: &str, suffix: &str| text.ends_with(suffix))
    })
    .text_query(|args| Ok(Some(TextQuery::suffix(text_of(&args[0])))));
    declare_predicate(r, "multiSearchAny multiSearchAnyUTF8(text, text[])", |args| any_of(args, "", ::regex::escape));
    declare_predicate(r, "multiSearchAnyCaseInsensitive multiSearchAnyCaseInsensitiveUTF8(text, text[])", |args| {
        any_of(args, "(?i)", ::regex::escape)
    });
    declare_predicate(r, "multiMatchAny(text, text[])", |args| any_of(args, "", crate::regex::from_re2));

    declare_predicate(r, "hasToken(text, text)", |args| token(args, Case::Sensitive));
    declare_predicate(r, "hasTokenCaseInsensitive(text, text)", |args| token(args, Case::IgnoreAscii));
    for needles in ["text", "text[]"] {
        for parameters in [needles.to_owned(), format!("{needles}, tokenizer text")] {
            declare_predicate(r, &format!("hasAnyTokens hasAnyToken(text, {parameters})"), |args| {
                tokens(args, TextQuery::any_tokens)
            });
            declare_predicate(r, &format!("hasAllTokens hasAllToken(text, {parameters})"), |args| {
                tokens(args, TextQuery::all_tokens)
            });
        }
    }
    for (name, test) in [("hasAnyTokens", "hasAny"), ("hasAllTokens", "hasAll")] {
        r.rewrite(&format!("{name}(text[], text[], tokenizer text = 'splitByNonAlpha') -> bool"), move |args| {
            let [mut texts, needles, tokenizer] = unpack(args)?;
            if tokenizer.constant_text() != Some("array") {
                texts =
                    scalar("arrayFlatten", [map_items(texts, |text| scalar("tokens", [text, tokenizer.clone()]))?])?;
            }
            scalar(test, [texts, needles])
        });
    }
    r.function("tokens splitByNonAlpha(text, tokenizer text = 'splitByNonAlpha') -> text[]", |c| {
        c.map2(|text: &str, name: &str| Ok(split(text, &tokenizer(name)?)))
    });
    r.function("ngrams(text, int4) -> text[]", |c| c.map2(|text: &str, length: i32| Ok(split(text, &ngrams(length)?))));
}

pub(crate) fn text_error(error: drumlin_text::Error) -> Error {
    match error {
        drumlin_text::Error::InvalidEscape => error!(INVALID_ESCAPE_SEQUENCE, "{error}"),
        drumlin_text::Error::InvalidRegex(_) => error!(INVALID_REGULAR_EXPRESSION, "{error}"),
        _ => error!(INVALID_PARAMETER_VALUE, "{error}"),
    }
}

pub(crate) fn text_of(value: &ScalarValue) -> &str {
    value.try_as_str().flatten().unwrap_or_default()
}

fn texts_of(value: &ScalarValue) -> Option<Vec<String>> {
    let ScalarValue::List(lists) = value else { return None };
    Some(lists.value(0).as_string_view_opt()?.iter().flatten().map(str::to_owned).collect())
}

/// Declares a test of the first argument by the query that `make` gives for the others.
pub(crate) fn declare_predicate(r: &mut Registry, call: &str, make: TextQueryMaker) {
    r.function(&format!("{call} -> bool"), move |c| evaluate(c, make)).text_query(make);
}

fn evaluate(c: &Call, make: TextQueryMaker) -> Result<ArrayRef> {
    let others = |row: usize| -> Result<Vec<ScalarValue>> {
        c.args[1..].iter().map(|arg| Ok(ScalarValue::try_from_array(&arg.array, arg.index(row))?)).collect()
    };
    let compile =
        |args: &[ScalarValue]| make(args)?.ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "unsupported pattern"));
    if c.args[1..].iter().all(|arg| arg.is_constant) {
        let args = others(0)?;
        let query = c
            .cached(&format!("{:?}", args.iter().map(|arg| (text_of(arg), texts_of(arg))).collect_vec()), || {
                compile(&args)
            })?;
        return Ok(Arc::new(query.matches(c.array(0)?.as_string_view())));
    }
    let mut queries = HashMap::new();
    let texts = c.column::<&str>(0)?;
    c.map_rows(|row| {
        let query = match queries.entry(others(row)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let query = compile(new.key())?;
                new.insert(query)
            }
        };
        Ok(query.is_match(texts.get(row)))
    })
}

fn like(args: &[ScalarValue], case: Case) -> Result<Option<TextQuery>> {
    TextQuery::like(text_of(&args[0]), Some('\\'), case).map(Some).map_err(text_error)
}

/// Rewrites a pattern so that its escape character is the backslash.
fn like_escape(pattern: &str, escape: &str, out: &mut String) -> Result<()> {
    let (escape, mut is_escaped) = (crate::regex::escape_character(escape)?, false);
    for letter in pattern.chars() {
        let is_escape = !is_escaped && Some(letter) == escape;
        if is_escape || (letter == '\\' && !is_escaped) {
            out.push('\\');
        }
        out.extend((!is_escape).then_some(letter));
        is_escaped = is_escape;
    }
    Ok(())
}

fn any_of(args: &[ScalarValue], flags: &str, to_regex: fn(&str) -> String) -> Result<Option<TextQuery>> {
    let choices = texts_of(&args[0]).unwrap_or_default().iter().map(|it| format!("(?:{})", to_regex(it))).join("|");
    let pattern = if choices.is_empty() { r"[^\s\S]".to_owned() } else { format!("{flags}{choices}") };
    TextQuery::regex(&pattern).map(Some).map_err(text_error)
}

fn token(args: &[ScalarValue], case: Case) -> Result<Option<TextQuery>> {
    TextQuery::token(text_of(&args[0]), case).map(Some).map_err(text_error)
}

fn tokens(args: &[ScalarValue], query: fn(Vec<String>, Tokenizer) -> TextQuery) -> Result<Option<TextQuery>> {
    let tokenizer = args.get(1).map_or(Ok(Tokenizer::SplitByNonAlpha), |name| tokenizer(text_of(name)))?;
    Ok(Some(query(texts_of(&args[0]).unwrap_or_else(|| tokenizer.tokens(text_of(&args[0]))), tokenizer)))
}

fn ngrams(length: i32) -> Result<Tokenizer> {
    match usize::try_from(length) {
        Ok(length @ 1..) => Ok(Tokenizer::Ngrams(length)),
        _ => bail!(INVALID_PARAMETER_VALUE, "the length of an n-gram must be positive"),
    }
}

fn tokenizer(name: &str) -> Result<Tokenizer> {
    match (name, name.strip_prefix("ngrams(").and_then(|rest| rest.strip_suffix(')')?.trim().parse().ok())) {
        (_, Some(length)) => ngrams(length),
        ("ngrams", _) => ngrams(3),
        ("splitByNonAlpha", _) => Ok(Tokenizer::SplitByNonAlpha),
        ("splitByString", _) => Ok(Tokenizer::SplitByString(vec![" ".into()])),
        ("array", _) => Ok(Tokenizer::Array),
        _ if let Some(list) = name.strip_prefix("splitByString([").and_then(|rest| rest.strip_suffix("])")) => {
            Ok(Tokenizer::SplitByString(separators(list)))
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "unknown tokenizer \"{name}\""),
    }
}

/// The quoted strings of a list. A doubled quote stands for one.
fn separators(list: &str) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    for (between, content) in list.split('\'').tuples() {
        match found.last_mut() {
            Some(last) if between.is_empty() => *last += &format!("'{content}"),
            _ => found.push(content.to_owned()),
        }
    }
    found.retain(|separator| !separator.is_empty());
    found
}

fn split<'a>(text: &'a str, tokenizer: &Tokenizer) -> Vec<&'a str> {
    let mut tokens = Vec::new();
    tokenizer.for_each_token(text, |token| tokens.push(token));
    tokens
}
