//! Predicates on text.

mod like;
mod literal;
mod matcher;
mod needle;
mod requirements;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, BooleanArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use regex_syntax::hir::{Hir, Look};

use self::like::Piece;
use self::matcher::Matcher;
pub(crate) use self::needle::{ByteSet, Needle};
pub(crate) use self::requirements::{Clause, Requirements};
use crate::tokenizer::is_token_char;
use crate::{Error, Result, Tokenizer};

/// Which differences of case a query overlooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Case {
    Sensitive,
    IgnoreAscii,
    /// Two characters are alike when their lower-case forms are.
    Ignore,
}

/// A compiled predicate on one text value. Cloning is cheap.
#[derive(Clone)]
pub struct TextQuery(Arc<Compiled>);

struct Compiled {
    meaning: Meaning,
    matcher: Matcher,
    /// What a match holds in terms of the default tokenizer. Only stored columns ask for it.
    requirements: OnceLock<Requirements>,
}

#[derive(PartialEq, Eq)]
enum Meaning {
    Tokens(TokenTest),
    Pattern(Hir),
}

#[derive(PartialEq, Eq)]
struct TokenTest {
    /// Sorted and distinct.
    tokens: Vec<String>,
    tokenizer: Tokenizer,
    case: Case,
    needs_all: bool,
}

impl TextQuery {
    /// `hasToken` and `hasTokenCaseInsensitive`. An empty needle matches nothing, and a separator in it is an error.
    pub fn token(needle: &str, case: Case) -> Result<Self> {
        if !needle.chars().all(is_token_char) {
            return Err(Error::InvalidQuery("needle must not contain whitespace or separator characters".into()));
        }
        let tokens = vec![needle.to_owned()];
        let test = TokenTest { tokens, tokenizer: Tokenizer::SplitByNonAlpha, case, needs_all: true };
        let matcher = match needle {
            "" => Matcher::AnyNeedle(Vec::new()),
            _ => Matcher::AllNeedles(vec![Needle::token_in_case(needle, case)?]),
        };
        Ok(Self::new(Meaning::Tokens(test), matcher))
    }

    /// `hasAnyTokens`. For a needle that is one string, pass `tokenizer.tokens(needle)`.
    pub fn any_tokens(tokens: Vec<String>, tokenizer: Tokenizer) -> Self {
        Self::tokens(tokens, tokenizer, false)
    }

    /// `hasAllTokens`. As in ClickHouse, an empty list matches nothing.
    pub fn all_tokens(tokens: Vec<String>, tokenizer: Tokenizer) -> Self {
        Self::tokens(tokens, tokenizer, true)
    }

    /// LIKE, or ILIKE.
    pub fn like(pattern: &str, escape: Option<char>, case: Case) -> Result<Self> {
        Self::from_pieces(&like::parse(pattern, escape)?, case)
    }

    pub fn equals(text: &str) -> Self {
        Self::from_texts(&[text])
    }

    pub fn prefix(text: &str) -> Self {
        Self::from_texts(&[text, ""])
    }

    pub fn suffix(text: &str) -> Self {
        Self::from_texts(&["", text])
    }

    pub fn substring(text: &str, case: Case) -> Result<Self> {
        Self::from_pieces(&["", text, ""].map(like::piece), case)
    }

    /// An unanchored search, in the syntax of the `regex` crate.
    pub fn regex(pattern: &str) -> Result<Self> {
        let tree = regex_syntax::parse(pattern).map_err(|error| Error::InvalidRegex(describe(&error)))?;
        Ok(Self::new(Meaning::Pattern(tree), Matcher::Regex(matcher::compile(pattern)?)))
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.is_match_bytes(text.as_bytes())
    }

    /// Tests every value. NULL stays NULL.
    pub fn matches(&self, values: &StringViewArray) -> BooleanArray {
        let matched = BooleanBuffer::collect_bool(values.len(), |row| self.is_match(values.value(row)));
        BooleanArray::new(matched, values.nulls().cloned())
    }

    /// The text that every match starts with, if there is any, and whether starting with it is enough.
    pub fn required_prefix(&self) -> Option<(String, bool)> {
        let Meaning::Pattern(tree) = &self.0.meaning else { return None };
        literal::prefix(tree)
    }

    /// Tokens that a match must hold: at least one from each of the lists.
    pub fn required_tokens(&self, tokenizer: &Tokenizer) -> Vec<Vec<String>> {
        let whole_tokens = |clause: &Clause| clause.iter().map(|needle| Some(needle.as_token()?.to_owned())).collect();
        self.requirements_for(tokenizer).clauses.iter().filter_map(whole_tokens).collect()
    }

    /// `text` is UTF-8.
    pub(crate) fn is_match_bytes(&self, text: &[u8]) -> bool {
        self.0.matcher.is_match(text)
    }

    /// Whether every value made from `template` matches, whatever fills its slots.
    pub(crate) fn always_matches_template(&self, template: &[u8]) -> bool {
        // No pattern can match a slot's marker, except as part of a LIKE's `%`, which matches anything.
        self.looks_only_at(&[Look::Start, Look::End]) && self.is_match_bytes(template)
    }

    /// Whether every value that holds `variable` matches.
    pub(crate) fn always_matches_variable(&self, variable: &[u8]) -> bool {
        self.looks_only_at(&[]) && self.is_match_bytes(variable)
    }

    pub(crate) fn requirements_for(&self, tokenizer: &Tokenizer) -> Requirements {
        let derive = || match &self.0.meaning {
            Meaning::Tokens(test) => Requirements::of_tokens(test, tokenizer),
            Meaning::Pattern(tree) => Requirements::of_pattern(tree, tokenizer),
        };
        match tokenizer {
            Tokenizer::SplitByNonAlpha => self.0.requirements.get_or_init(derive).clone(),
            _ => derive(),
        }
    }

    fn looks_only_at(&self, allowed: &[Look]) -> bool {
        let Meaning::Pattern(tree) = &self.0.meaning else { return false };
        tree.properties().look_set().iter().all(|look| allowed.contains(&look))
    }

    fn new(meaning: Meaning, matcher: Matcher) -> Self {
        Self(Arc::new(Compiled { meaning, matcher, requirements: OnceLock::new() }))
    }

    fn tokens(mut tokens: Vec<String>, tokenizer: Tokenizer, needs_all: bool) -> Self {
        tokens.sort_unstable();
        tokens.dedup();
        let needs_all = needs_all && !tokens.is_empty();
        let test = TokenTest { tokens, tokenizer, case: Case::Sensitive, needs_all };
        let matcher = Matcher::for_tokens(&test);
        Self::new(Meaning::Tokens(test), matcher)
    }

    /// `texts` with anything between them.
    fn from_texts(texts: &[&str]) -> Self {
        let pieces: Vec<Piece> = texts.iter().copied().map(like::piece).collect();
        Self::new(Meaning::Pattern(like::to_tree(&pieces, Case::Sensitive)), Matcher::for_texts(texts))
    }

    fn from_pieces(pieces: &[Piece], case: Case) -> Result<Self> {
        let texts: Option<Vec<String>> = pieces.iter().map(|piece| piece.iter().copied().collect()).collect();
        if let (Some(texts), Case::Sensitive) = (texts, case) {
            return Ok(Self::from_texts(&texts.iter().map(String::as_str).collect::<Vec<_>>()));
        }
        let tree = like::to_tree(pieces, case);
        let matcher = Matcher::Regex(matcher::compile(&tree.to_string())?);
        Ok(Self::new(Meaning::Pattern(tree), matcher))
    }
}

/// The cause alone, without the picture of the pattern that the library draws.
fn describe(error: &regex_syntax::Error) -> String {
    match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    }
}

impl fmt::Display for TextQuery {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0.meaning {
            Meaning::Tokens(test) if test.needs_all => write!(formatter, "all tokens of {:?}", test.tokens),
            Meaning::Tokens(test) => write!(formatter, "any token of {:?}", test.tokens),
            Meaning::Pattern(tree) => write!(formatter, "pattern {tree}"),
        }
    }
}

impl fmt::Debug for TextQuery {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PartialEq for TextQuery {
    fn eq(&self, other: &Self) -> bool {
        self.0.meaning == other.0.meaning
    }
}

impl Eq for TextQuery {}

impl Hash for TextQuery {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0.meaning {
            Meaning::Tokens(test) => test.tokens.hash(state),
            Meaning::Pattern(tree) => tree.properties().minimum_len().hash(state),
        }
    }
}
