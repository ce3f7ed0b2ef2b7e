//! The literal text that every match of a regular expression must hold.

use regex_syntax::hir::{Class, ClassUnicode, Hir, HirKind, Look};
use smallvec::SmallVec;

use crate::tokenizer::is_token_char;

/// A class of up to this many characters still counts as literal, which covers every letter's cases.
const ALTERNATIVES_MAX: usize = 4;

/// The characters allowed at one position. Either all of them are token characters or none is.
pub(super) type Alternatives = SmallVec<[char; ALTERNATIVES_MAX]>;

/// Consecutive positions of a match.
#[derive(Clone, Default)]
pub(super) struct Literal {
    pub positions: Vec<Alternatives>,
    pub starts_value: bool,
    pub ends_value: bool,
}

pub(super) fn is_token_position(position: &Alternatives) -> bool {
    position.iter().copied().all(is_token_char)
}

/// The text of `positions`, if each allows one character only.
pub(super) fn only_spelling(positions: &[Alternatives]) -> Option<String> {
    positions.iter().map(|position| if let [only] = position[..] { Some(only) } else { None }).collect()
}

pub(super) fn characters_of(class: &ClassUnicode) -> impl Iterator<Item = char> {
    class.iter().flat_map(|range| range.start()..=range.end())
}

/// Every match holds at least one literal from each of the lists.
///
/// This module's recursion is bounded by the parser's limit on nesting.
pub(super) fn required(tree: &Hir) -> Vec<Vec<Literal>> {
    let mut collector = Collector::default();
    collector.visit(tree);
    collector.close();
    collector.required
}

/// If `tree` matches exactly the values that hold one of some runs of token characters, those runs.
pub(super) fn token_fragments(tree: &Hir) -> Option<Vec<Literal>> {
    match tree.kind() {
        HirKind::Capture(capture) => token_fragments(&capture.sub),
        HirKind::Alternation(branches) => {
            Some(branches.iter().map(token_fragments).collect::<Option<Vec<_>>>()?.concat())
        }
        _ => {
            let positions = positions_of(tree).filter(|positions| positions.iter().all(is_token_position))?;
            Some(vec![Literal { positions, ..Literal::default() }])
        }
    }
}

/// The text that every match starts with, and whether the pattern asks for nothing else.
pub(super) fn prefix(tree: &Hir) -> Option<(String, bool)> {
    let HirKind::Concat(steps) = tree.kind() else { return None };
    let [first, second, rest @ ..] = &steps[..] else { return None };
    let (HirKind::Look(Look::Start), HirKind::Literal(text)) = (first.kind(), second.kind()) else { return None };
    Some((String::from_utf8(text.0.to_vec()).ok()?, rest.is_empty()))
}

/// The positions of `tree`, if it is literal from end to end.
fn positions_of(tree: &Hir) -> Option<Vec<Alternatives>> {
    match tree.kind() {
        HirKind::Literal(text) => {
            Some(str::from_utf8(&text.0).ok()?.chars().map(|c| Alternatives::from_slice(&[c])).collect())
        }
        HirKind::Class(Class::Unicode(class)) => {
            let position: Alternatives = characters_of(class).take(ALTERNATIVES_MAX + 1).collect();
            let is_uniform = is_token_position(&position) || !position.iter().copied().any(is_token_char);
            (is_uniform && (1..=ALTERNATIVES_MAX).contains(&position.len())).then(|| vec![position])
        }
        HirKind::Concat(steps) => Some(steps.iter().map(positions_of).collect::<Option<Vec<_>>>()?.concat()),
        _ => None,
    }
}

#[derive(Default)]
struct Collector {
    required: Vec<Vec<Literal>>,
    open: Literal,
}

impl Collector {
    fn visit(&mut self, tree: &Hir) {
        match tree.kind() {
            HirKind::Empty => {}
            HirKind::Capture(capture) => self.visit(&capture.sub),
            HirKind::Concat(steps) => steps.iter().for_each(|step| self.visit(step)),
            HirKind::Literal(_) | HirKind::Class(_) => match positions_of(tree) {
                Some(positions) => self.open.positions.extend(positions),
                None => self.close(),
            },
            HirKind::Look(look) => {
                self.open.ends_value = *look == Look::End;
                self.close();
                self.open.starts_value = *look == Look::Start;
            }
            HirKind::Repetition(repetition) => {
                self.close();
                if repetition.min > 0 {
                    self.required.extend(required(&repetition.sub));
                }
            }
            HirKind::Alternation(branches) => {
                self.close();
                let shortest = |literals: &Vec<Literal>| literals.iter().map(|literal| literal.positions.len()).min();
                let best = branches.iter().map(|branch| required(branch).into_iter().max_by_key(shortest));
                self.required.extend(best.collect::<Option<Vec<_>>>().map(|lists| lists.concat()));
            }
        }
    }

    fn close(&mut self) {
        let literal = std::mem::take(&mut self.open);
        if !literal.positions.is_empty() {
            self.required.push(vec![literal]);
        }
    }
}
