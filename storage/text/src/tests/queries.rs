use rand::prelude::*;

use super::model;
use crate::{Case, Error, TextQuery, Tokenizer};

#[test]
fn tokenizers_agree_with_clickhouse() {
    assert_eq!(Tokenizer::SplitByNonAlpha.tokens("a_b é-x  ü1"), ["a", "b", "é", "x", "ü1"]);
    assert_eq!(Tokenizer::Ngrams(3).tokens("héllo"), ["hél", "éll", "llo"]);
    assert!(Tokenizer::Ngrams(3).tokens("he").is_empty());
    let separators = [",", ";", ";; "].map(String::from).to_vec();
    assert_eq!(Tokenizer::SplitByString(separators).tokens("a,,b;; c"), ["a", "b", " c"]);
    assert_eq!(Tokenizer::Array.tokens("a b"), ["a b"]);
    assert!(Tokenizer::Array.tokens("").is_empty());
}

#[test]
fn tokens_may_end_on_any_byte_of_a_chunk() {
    for length in 1..200 {
        let token = "x".repeat(length);
        assert_eq!(Tokenizer::SplitByNonAlpha.tokens(&format!("{token} {token}")), [&token[..], &token]);
    }
}

#[test]
fn bad_queries_are_refused() {
    assert!(matches!(TextQuery::token("io_error", Case::Sensitive), Err(Error::InvalidQuery(_))));
    assert!(matches!(TextQuery::like("a\\", Some('\\'), Case::Sensitive), Err(Error::InvalidEscape)));
    assert!(matches!(TextQuery::regex("(a"), Err(Error::InvalidRegex(_))));
}

#[test]
fn prefixes_are_found() {
    let prefix = |pattern| TextQuery::like(pattern, None, Case::Sensitive).unwrap().required_prefix();
    assert_eq!(prefix("ab%"), Some(("ab".into(), true)));
    assert_eq!(prefix("ab_%"), Some(("ab".into(), false)));
    assert_eq!(prefix("ab"), Some(("ab".into(), false)));
    assert_eq!(prefix("%ab"), None);
    assert_eq!(TextQuery::regex("^abc?").unwrap().required_prefix(), Some(("ab".into(), false)));
    assert_eq!(TextQuery::regex("^ab|c").unwrap().required_prefix(), None);
}

#[test]
fn queries_agree_with_their_models_and_require_only_what_matches_hold() {
    for seed in 0..30 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (values, tokenizer) = (model::log_lines(rng, 60), model::tokenizer(rng));
        for _ in 0..30 {
            let (query, model) = model::query(rng, &values, &tokenizer);
            let (required, prefix) = (query.required_tokens(&tokenizer), query.required_prefix());
            for value in values.iter().flatten() {
                let context = || format!("seed {seed}: {query} on {value:?}");
                assert_eq!(query.is_match(value), model(value), "{}", context());
                if model(value) {
                    let tokens = tokenizer.tokens(value);
                    assert!(required.iter().all(|any| any.iter().any(|token| tokens.contains(token))), "{}", context());
                    assert!(prefix.as_ref().is_none_or(|(prefix, _)| value.starts_with(prefix)), "{}", context());
                }
            }
        }
    }
}
