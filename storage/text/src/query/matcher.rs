//! Testing one value against a query.

use foldhash::HashMap;
use memchr::memmem;
use regex::bytes::Regex;

use super::{Needle, TokenTest};
use crate::{Error, Result, Tokenizer};

/// Up to this many tokens, a substring search for each is faster than splitting the value.
const SEARCHED_TOKENS_MAX: usize = 8;

pub(super) enum Matcher {
    Equals(Vec<u8>),
    /// A prefix, some substrings in order, and a suffix, none overlapping.
    Sequence {
        prefix: Vec<u8>,
        middles: Vec<memmem::Finder<'static>>,
        suffix: Vec<u8>,
    },
    Regex(Regex),
    AnyNeedle(Vec<Needle>),
    AllNeedles(Vec<Needle>),
    /// At least `needed` distinct tokens of the value are among `numbers`.
    Tokens {
        tokenizer: Tokenizer,
        numbers: HashMap<String, usize>,
        needed: usize,
    },
}

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    Regex::new(pattern).map_err(|error| Error::InvalidRegex(error.to_string()))
}

impl Matcher {
    /// `texts` with anything between them.
    pub fn for_texts(texts: &[&str]) -> Self {
        match texts {
            [prefix, middles @ .., suffix] => Self::Sequence {
                prefix: prefix.as_bytes().to_vec(),
                middles: middles.iter().map(|text| memmem::Finder::new(text).into_owned()).collect(),
                suffix: suffix.as_bytes().to_vec(),
            },
            whole => Self::Equals(whole.concat().into_bytes()),
        }
    }

    pub fn for_tokens(test: &TokenTest) -> Self {
        let is_searchable = test.tokenizer == Tokenizer::SplitByNonAlpha
            && test.tokens.len() <= SEARCHED_TOKENS_MAX
            && test.tokens.iter().all(|token| test.can_occur(token));
        if !is_searchable {
            let numbers = test.tokens.iter().cloned().zip(0..).collect();
            let needed = if test.needs_all { test.tokens.len() } else { 1 };
            return Self::Tokens { tokenizer: test.tokenizer.clone(), numbers, needed };
        }
        let needles = test.tokens.iter().map(|token| Needle::token(token)).collect();
        if test.needs_all { Self::AllNeedles(needles) } else { Self::AnyNeedle(needles) }
    }

    #[inline]
    pub fn is_match(&self, text: &[u8]) -> bool {
        match self {
            Self::Equals(expected) => text == expected,
            Self::Sequence { prefix, middles, suffix } => {
                // Most patterns have no prefix or no suffix, and comparing nothing still costs a call.
                let rest = if prefix.is_empty() { Some(text) } else { text.strip_prefix(&prefix[..]) };
                let rest = if suffix.is_empty() { rest } else { rest.and_then(|rest| rest.strip_suffix(&suffix[..])) };
                let Some(rest) = rest else { return false };
                let mut middles = middles.iter();
                middles.try_fold(rest, |rest, middle| rest.get(middle.find(rest)? + middle.needle().len()..)).is_some()
            }
            Self::Regex(regex) => regex.is_match(text),
            Self::AnyNeedle(needles) => needles.iter().any(|needle| needle.find(text, 0).is_some()),
            Self::AllNeedles(needles) => needles.iter().all(|needle| needle.find(text, 0).is_some()),
            Self::Tokens { tokenizer, numbers, needed } => {
                let mut found = smallvec::SmallVec::<[usize; 32]>::new();
                let text = simdutf8::basic::from_utf8(text).unwrap_or_default();
                tokenizer.for_each_token(text, |token| found.extend(numbers.get(token).copied()));
                found.sort_unstable();
                found.dedup();
                found.len() >= *needed
            }
        }
    }
}
