//! What a value must hold to match a query, in terms that dictionaries and indexes can answer.

use std::cmp::Reverse;
use std::sync::Arc;

use regex_syntax::hir::Hir;

use super::literal::{self, Literal, is_token_position, only_spelling};
use super::{Case, Needle, TokenTest, like};
use crate::Tokenizer;
use crate::tokenizer::is_token_char;

/// More needles than this from one literal would cost more to prepare than they could save.
const NEEDLES_PER_LITERAL_MAX: usize = 32;

/// A match holds at least one of these needles.
pub(crate) type Clause = Arc<[Needle]>;

#[derive(Clone, Default)]
pub(crate) struct Requirements {
    /// A match meets them all. The most selective come first.
    pub clauses: Vec<Clause>,
    /// Whether a value that meets every clause is a match.
    pub exact: bool,
}

impl Requirements {
    /// For a `tokenizer` other than the default, every needle is a whole token of it.
    pub(super) fn of_tokens(test: &TokenTest, tokenizer: &Tokenizer) -> Self {
        if test.tokenizer != *tokenizer {
            return Self::of_foreign_tokens(test, tokenizer);
        }
        let mut clauses = Vec::new();
        for token in &test.tokens {
            clauses.push(match test.case {
                _ if !test.can_occur(token) => None,
                Case::Sensitive => Some(Needle::token(token)),
                case => match Needle::token_in_case(token, case) {
                    Ok(needle) => Some(needle),
                    Err(_) => return Self::default(),
                },
            });
        }
        match test.needs_all {
            true => Self::new(clauses.into_iter().map(|needle| needle.into_iter().collect()).collect(), true),
            false => Self::new(vec![clauses.into_iter().flatten().collect()], true),
        }
    }

    /// A token of any tokenizer is at least a substring.
    fn of_foreign_tokens(test: &TokenTest, tokenizer: &Tokenizer) -> Self {
        let is_whole_value = test.tokenizer == Tokenizer::Array;
        let literals = test.tokens.iter().map(|token| Literal {
            positions: token.chars().map(|character| like::spellings(character, test.case)).collect(),
            starts_value: is_whole_value,
            ends_value: is_whole_value,
        });
        match test.needs_all {
            true => Self::of_literals(literals.map(|literal| vec![literal]).collect(), tokenizer),
            false => Self::of_literals(vec![literals.collect()], tokenizer),
        }
    }

    pub(super) fn of_pattern(tree: &Hir, tokenizer: &Tokenizer) -> Self {
        match literal::token_fragments(tree).filter(|_| *tokenizer == Tokenizer::SplitByNonAlpha) {
            Some(fragments) => {
                let clauses = Self::of_literals(vec![fragments], tokenizer).clauses;
                Self { exact: !clauses.is_empty(), clauses }
            }
            None => Self::of_literals(literal::required(tree), tokenizer),
        }
    }

    fn of_literals(required: Vec<Vec<Literal>>, tokenizer: &Tokenizer) -> Self {
        let mut clauses = Vec::new();
        for choices in required {
            if let [only] = &choices[..] {
                clauses.extend(needles_of(only, tokenizer).into_iter().map(|needle| Clause::from([needle])));
            } else {
                let best = |literal| needles_of(literal, tokenizer).into_iter().max_by_key(Needle::strength);
                clauses.extend(choices.iter().map(best).collect::<Option<Clause>>());
            }
        }
        Self::new(clauses, false)
    }

    fn new(mut clauses: Vec<Clause>, exact: bool) -> Self {
        let weakest = |clause: &Clause| clause.iter().map(Needle::strength).min().unwrap_or((true, usize::MAX));
        clauses.sort_by_key(|clause| Reverse(weakest(clause)));
        Self { clauses, exact }
    }

    /// Keeps the first `limit` of the clauses that are `usable`.
    pub fn restricted(mut self, limit: usize, usable: impl Fn(&Clause) -> bool) -> Self {
        let count = self.clauses.len();
        self.clauses.retain(usable);
        self.clauses.truncate(limit);
        self.exact &= self.clauses.len() == count;
        self
    }
}

impl TokenTest {
    pub(super) fn can_occur(&self, token: &str) -> bool {
        !token.is_empty() && (self.tokenizer != Tokenizer::SplitByNonAlpha || token.chars().all(is_token_char))
    }
}

/// Needles that every value with `literal` in it holds.
fn needles_of(literal: &Literal, tokenizer: &Tokenizer) -> Vec<Needle> {
    let positions = &literal.positions[..];
    let tokens = match tokenizer {
        Tokenizer::SplitByNonAlpha => return token_runs(literal),
        Tokenizer::Ngrams(length) => positions.windows((*length).max(1)).filter_map(only_spelling).collect(),
        _ if literal.starts_value && literal.ends_value => {
            only_spelling(positions).map(|value| tokenizer.tokens(&value)).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    // Neighbouring n-grams tell nearly the same, so those kept are spread over the literal.
    let step = tokens.len().div_ceil(NEEDLES_PER_LITERAL_MAX).max(1);
    tokens.iter().step_by(step).map(|token| Needle::token(token)).collect()
}

fn token_runs(literal: &Literal) -> Vec<Needle> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for run in literal.positions.chunk_by(|left, right| is_token_position(left) == is_token_position(right)) {
        if run.iter().all(is_token_position) {
            runs.push(start..start + run.len());
        }
        start += run.len();
    }
    if runs.is_empty() && !literal.positions.is_empty() {
        runs.push(0..1);
    }
    runs.sort_by_key(|run| Reverse(run.len()));
    runs.into_iter().take(NEEDLES_PER_LITERAL_MAX).filter_map(|run| Needle::within(literal, run).ok()).collect()
}
