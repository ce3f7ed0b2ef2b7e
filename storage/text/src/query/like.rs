//! LIKE patterns, and their translation into regular expressions, so that one analysis serves both.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Dot, Hir, Look, Repetition};

use super::Case;
use super::literal::{Alternatives, characters_of};
use crate::{Error, Result};

/// What stands between two `%`. `None` is `_`.
pub(super) type Piece = Vec<Option<char>>;

pub(super) fn piece(text: &str) -> Piece {
    text.chars().map(Some).collect()
}

/// Splits `pattern` at each run of `%`. There is always at least one piece.
pub(super) fn parse(pattern: &str, escape: Option<char>) -> Result<Vec<Piece>> {
    let (mut pieces, mut current) = (Vec::new(), Piece::new());
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => current.push(Some(characters.next().ok_or(Error::InvalidEscape)?)),
            '%' if current.is_empty() && !pieces.is_empty() => {}
            '%' => pieces.push(std::mem::take(&mut current)),
            '_' => current.push(None),
            _ => current.push(Some(character)),
        }
    }
    pieces.push(current);
    Ok(pieces)
}

pub(super) fn to_tree(pieces: &[Piece], case: Case) -> Hir {
    let is_open = |end: Option<&Piece>| pieces.len() > 1 && end.is_some_and(Piece::is_empty);
    let mut steps = Vec::new();
    if !is_open(pieces.first()) {
        steps.push(Hir::look(Look::Start));
    }
    for (index, piece) in pieces.iter().filter(|piece| !piece.is_empty()).enumerate() {
        if index > 0 {
            let sub = Box::new(Hir::dot(Dot::AnyChar));
            steps.push(Hir::repetition(Repetition { min: 0, max: None, greedy: false, sub }));
        }
        steps.extend(piece.iter().map(|step| step.map_or(Hir::dot(Dot::AnyChar), |c| one_of(&spellings(c, case)))));
    }
    if !is_open(pieces.last()) {
        steps.push(Hir::look(Look::End));
    }
    Hir::concat(steps)
}

/// The characters that equal `character` when `case` is overlooked.
pub(super) fn spellings(character: char, case: Case) -> Alternatives {
    match case {
        Case::IgnoreAscii if character.is_ascii_alphabetic() => {
            Alternatives::from_slice(&[character.to_ascii_uppercase(), character.to_ascii_lowercase()])
        }
        Case::Sensitive | Case::IgnoreAscii => Alternatives::from_slice(&[character]),
        Case::Ignore => {
            let lower = |c: char| c.to_lowercase().next().unwrap_or(c);
            // Case folding links every capital to its lower-case form but the dotted I.
            let mut related = class_of(&[character, lower(character), 'İ']);
            related.case_fold_simple();
            characters_of(&related).filter(|&other| lower(other) == lower(character)).collect()
        }
    }
}

pub(super) fn one_of(characters: &[char]) -> Hir {
    Hir::class(Class::Unicode(class_of(characters)))
}

fn class_of(characters: &[char]) -> ClassUnicode {
    ClassUnicode::new(characters.iter().map(|&c| ClassUnicodeRange::new(c, c)))
}
