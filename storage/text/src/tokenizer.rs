//! The tokenizers, with ClickHouse's names and meanings.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::bits::{mask_of, ones};

/// A way to split text into tokens. No token is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Tokenizer {
    /// Runs of ASCII letters, digits and characters beyond ASCII.
    #[default]
    SplitByNonAlpha,
    /// What lies between the separators. Where several match, the first in the list wins.
    SplitByString(Vec<String>),
    /// Every run of this many characters.
    Ngrams(usize),
    /// The whole value.
    Array,
}

impl Tokenizer {
    /// Calls `visit` with each token of `text`, in order and with repeats.
    pub fn for_each_token<'a>(&self, text: &'a str, mut visit: impl FnMut(&'a str)) {
        match self {
            Self::SplitByNonAlpha => for_each_alphanumeric_run(text.as_bytes(), |run| visit(&text[run])),
            Self::SplitByString(separators) => split_by_strings(text, separators, &mut visit),
            Self::Ngrams(0) => {}
            Self::Ngrams(length) => {
                let starts = text.char_indices().map(|(start, _)| start);
                let ends = starts.clone().chain([text.len()]).skip(*length);
                starts.zip(ends).for_each(|(start, end)| visit(&text[start..end]));
            }
            Self::Array if text.is_empty() => {}
            Self::Array => visit(text),
        }
    }

    /// The tokens of `text`, in order and with repeats.
    pub fn tokens(&self, text: &str) -> Vec<String> {
        let mut tokens = Vec::new();
        self.for_each_token(text, |token| tokens.push(token.to_owned()));
        tokens
    }
}

/// Bytes from here up never occur in UTF-8, so the column uses them as markers.
pub(crate) const FIRST_MARKER: u8 = 0xF8;

/// Whether `byte` belongs to a token of [`Tokenizer::SplitByNonAlpha`].
#[inline(always)]
pub(crate) const fn is_token_byte(byte: u8) -> bool {
    (byte.wrapping_sub(b'0') < 10)
        | ((byte | 0x20).wrapping_sub(b'a') < 26)
        | (byte.wrapping_sub(0x80) < FIRST_MARKER - 0x80)
}

pub(crate) fn is_token_char(character: char) -> bool {
    !character.is_ascii() || character.is_ascii_alphanumeric()
}

/// Calls `visit` with each maximal run of token bytes.
#[inline]
pub(crate) fn for_each_alphanumeric_run(bytes: &[u8], mut visit: impl FnMut(Range<usize>)) {
    let mut open = None;
    for (index, chunk) in bytes.chunks(64).enumerate() {
        let inside = mask_of(chunk, is_token_byte);
        for edge in ones(inside ^ (inside << 1 | u64::from(open.is_some()))) {
            match open.take() {
                Some(start) => visit(start..index * 64 + edge),
                None => open = Some(index * 64 + edge),
            }
        }
    }
    if let Some(start) = open {
        visit(start..bytes.len());
    }
}

fn split_by_strings<'a>(text: &'a str, separators: &[String], visit: &mut dyn FnMut(&'a str)) {
    let (mut start, mut position) = (0, 0);
    while position < text.len() {
        let rest = &text.as_bytes()[position..];
        let found = separators.iter().map(String::as_bytes).find(|s| s.first() == rest.first() && rest.starts_with(s));
        let Some(separator) = found else {
            position += 1;
            continue;
        };
        if start < position {
            visit(&text[start..position]);
        }
        position += separator.len();
        start = position;
    }
    if start < text.len() {
        visit(&text[start..]);
    }
}
