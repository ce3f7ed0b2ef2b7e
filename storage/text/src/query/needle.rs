//! A piece of text to look for in dictionaries.

use std::ops::Range;

use memchr::memmem;
use regex::bytes::Regex;
use regex_syntax::hir::Hir;

use super::literal::{Alternatives, Literal, is_token_position, only_spelling};
use super::{Case, like, matcher};
use crate::Result;
use crate::column::NUMBER_SLOT;
use crate::tokenizer::{FIRST_MARKER, is_token_byte};

/// How many positions on either side of a needle are compared with its surroundings.
const CONTEXT_POSITIONS_MAX: usize = 32;

/// A fragment shorter than this occurs in too many tokens to narrow anything.
const SELECTIVE_BYTES_MIN: usize = 3;

/// Part of one token, or a single separator. Tokens never straddle a template's slots, so wherever a value holds a
/// needle, one dictionary entry holds all of it.
pub(crate) struct Needle {
    finder: Finder,
    /// For each position, the bytes that may start it.
    bytes_needed: Vec<ByteSet>,
    length_bytes: usize,
    in_token: bool,
    starts_token: bool,
    ends_token: bool,
    /// What the query has before the needle, nearest first, and after it.
    before: Vec<Alternatives>,
    after: Vec<Alternatives>,
}

enum Finder {
    Text(Box<memmem::Finder<'static>>),
    AnyCase(Regex),
}

impl Needle {
    /// A whole token, of any tokenizer.
    pub(super) fn token(text: &str) -> Self {
        Self {
            finder: Finder::Text(Box::new(memmem::Finder::new(text).into_owned())),
            bytes_needed: text.bytes().map(|byte| ByteSet::of(&[byte])).collect(),
            length_bytes: text.len(),
            in_token: true,
            starts_token: true,
            ends_token: true,
            before: Vec::new(),
            after: Vec::new(),
        }
    }

    pub(super) fn token_in_case(text: &str, case: Case) -> Result<Self> {
        let positions: Vec<_> = text.chars().map(|character| like::spellings(character, case)).collect();
        let whole = 0..positions.len();
        Self::within(&Literal { positions, starts_value: true, ends_value: true }, whole)
    }

    /// The positions `range` of `literal`: a maximal run of token characters, or one separator.
    pub(super) fn within(literal: &Literal, range: Range<usize>) -> Result<Self> {
        let (before, after) = (&literal.positions[..range.start], &literal.positions[range.end..]);
        let positions = &literal.positions[range];
        let finder = match only_spelling(positions) {
            Some(text) => Finder::Text(Box::new(memmem::Finder::new(&text).into_owned())),
            None => {
                let tree = Hir::concat(positions.iter().map(|position| like::one_of(position)).collect());
                Finder::AnyCase(matcher::compile(&tree.to_string())?)
            }
        };
        let first_bytes = |position: &Alternatives| {
            let bytes: Vec<u8> = position.iter().map(|c| c.encode_utf8(&mut [0; 4]).as_bytes()[0]).collect();
            ByteSet::of(&bytes)
        };
        let in_token = positions.iter().all(is_token_position);
        Ok(Self {
            finder,
            bytes_needed: positions.iter().map(first_bytes).collect(),
            length_bytes: positions.iter().filter_map(|position| position.first()).map(|c| c.len_utf8()).sum(),
            in_token,
            starts_token: in_token && (literal.starts_value || !before.is_empty()),
            ends_token: in_token && (literal.ends_value || !after.is_empty()),
            before: before.iter().rev().take(CONTEXT_POSITIONS_MAX).cloned().collect(),
            after: after.iter().take(CONTEXT_POSITIONS_MAX).cloned().collect(),
        })
    }

    /// The token, if the needle is exactly one.
    pub fn as_token(&self) -> Option<&str> {
        match &self.finder {
            Finder::Text(finder) if self.starts_token && self.ends_token => str::from_utf8(finder.needle()).ok(),
            _ => None,
        }
    }

    pub fn is_in_token(&self) -> bool {
        self.in_token
    }

    /// Whether the tokens that hold the needle are few enough to look them up.
    pub fn is_selective(&self) -> bool {
        self.in_token && (self.length_bytes >= SELECTIVE_BYTES_MIN || (self.starts_token && self.ends_token))
    }

    /// Higher for needles that are likely to be rarer.
    pub(super) fn strength(&self) -> (bool, usize) {
        (self.is_selective(), self.length_bytes)
    }

    /// Whether the query says more about the needle's surroundings than that its token ends.
    pub fn has_context(&self) -> bool {
        self.before.len().max(self.after.len()) > usize::from(self.in_token)
    }

    /// Whether text made of `bytes` could hold the needle.
    pub fn may_occur_among(&self, bytes: ByteSet) -> bool {
        self.bytes_needed.iter().all(|needed| needed.0 & bytes.0 != 0)
    }

    /// The first occurrence at or after `from`.
    pub fn find(&self, text: &[u8], mut from: usize) -> Option<Range<usize>> {
        let in_token = |byte: Option<&u8>| byte.is_some_and(|&byte| is_token_byte(byte));
        loop {
            let rest = text.get(from..)?;
            let found = match &self.finder {
                Finder::Text(finder) => finder.find(rest).map(|start| start..start + finder.needle().len())?,
                Finder::AnyCase(regex) => regex.find(rest)?.range(),
            };
            let (start, end) = (from + found.start, from + found.end);
            let continues_left = self.starts_token && in_token(text[..start].last());
            if !(continues_left || self.ends_token && in_token(text.get(end))) {
                return Some(start..end);
            }
            // An occurrence that must start a token cannot start inside this one.
            from = if self.starts_token { end } else { start + 1 };
        }
    }

    /// Whether `entry` holds the needle in surroundings that agree with the query, as far as the entry shows them.
    pub fn fits_in(&self, entry: &[u8]) -> bool {
        let mut from = 0;
        while let Some(found) = self.find(entry, from) {
            if agrees(&self.after, &entry[found.end..], <[u8]>::first, <[u8]>::strip_prefix)
                && agrees(&self.before, &entry[..found.start], <[u8]>::last, <[u8]>::strip_suffix)
            {
                return true;
            }
            from = found.start + 1;
        }
        false
    }
}

/// Compares `context` with `text`, walking away from a needle until either ends or a slot hides the rest.
fn agrees<'a>(
    context: &[Alternatives],
    mut text: &'a [u8],
    nearest: fn(&[u8]) -> Option<&u8>,
    strip: impl Fn(&'a [u8], &[u8]) -> Option<&'a [u8]>,
) -> bool {
    for (index, position) in context.iter().enumerate() {
        match nearest(text) {
            Some(&NUMBER_SLOT) => {
                let mut token = context[index..].iter().take_while(|position| is_token_position(position));
                return token.all(|position| position.iter().any(char::is_ascii_hexdigit));
            }
            None | Some(FIRST_MARKER..) => return true,
            Some(_) => match position.iter().find_map(|c| strip(text, c.encode_utf8(&mut [0; 4]).as_bytes())) {
                Some(rest) => text = rest,
                None => return false,
            },
        }
    }
    true
}

/// A summary of the bytes in some text: a bit for each letter in either case and for each digit, the rest shared.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct ByteSet(u64);

impl ByteSet {
    pub fn of(text: &[u8]) -> Self {
        const BITS: [u64; 256] = {
            let (mut bits, mut byte) = ([0; 256], 0);
            while byte < 256 {
                bits[byte] = 1
                    << match (byte as u8).to_ascii_lowercase() {
                        letter @ b'a'..=b'z' => letter - b'a',
                        digit @ b'0'..=b'9' => 26 + digit - b'0',
                        other @ ..0x80 => 36 + other % 20,
                        other => 56 + other % 8,
                    };
                byte += 1;
            }
            bits
        };
        Self(text.iter().fold(0, |set, &byte| set | BITS[usize::from(byte)]))
    }
}
