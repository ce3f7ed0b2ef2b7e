//! Finds the variables of a value: the words that hold a digit.
//!
//! A word is a run of token bytes, joined by `_`, `.` or `-`: `all_7_9_1`, `0.25`, a UUID, a host name.

use std::ops::Range;

use crate::column::{KINDS, Kind, NUMBER_SLOT, NUMBERS, WORD_SLOT, WORDS};
use crate::tokenizer::is_token_byte;

const JOINS: u8 = 1;
const HEXADECIMAL: u8 = 2;
const OTHER_TOKEN_BYTE: u8 = 4;

const CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'_' | b'.' | b'-' => JOINS,
            digit if digit.is_ascii_hexdigit() => HEXADECIMAL,
            other if is_token_byte(other) => OTHER_TOKEN_BYTE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// Appends the template of `value` to `templates`, and its variables to the lists of their kinds.
#[inline]
pub(super) fn split<'a>(value: &'a [u8], templates: &mut Vec<u8>, variables: &mut [Vec<&'a [u8]>; KINDS]) {
    let mut done = 0;
    while let Some((variable, kind)) = next_variable(value, done) {
        templates.extend_from_slice(&value[done..variable.start]);
        templates.push(if kind == WORDS { WORD_SLOT } else { NUMBER_SLOT });
        done = variable.end;
        variables[kind].push(&value[variable]);
    }
    templates.extend_from_slice(&value[done..]);
}

/// The first variable of `value` at or after `from`, which is not inside a word.
#[inline]
fn next_variable(value: &[u8], from: usize) -> Option<(Range<usize>, Kind)> {
    let class = |position: usize| CLASSES[usize::from(value[position])];
    let digit = from + first_digit(&value[from..])?;
    let (mut start, mut end, mut seen) = (digit, digit + 1, 0);
    while start > from && class(start - 1) != 0 {
        start -= 1;
        seen |= class(start);
    }
    while end < value.len() && class(end) != 0 {
        seen |= class(end);
        end += 1;
    }
    // The full stop after a number belongs to the sentence.
    while class(start) == JOINS {
        start += 1;
    }
    while class(end - 1) == JOINS {
        end -= 1;
    }
    Some((start..end, if seen & OTHER_TOKEN_BYTE == 0 { NUMBERS } else { WORDS }))
}

#[inline]
fn first_digit(text: &[u8]) -> Option<usize> {
    const EACH: u128 = u128::MAX / 255;
    let first_in = |chunk: &[u8; 16]| {
        // A digit becomes a byte below ten, the only kind whose top bit is still clear after adding 118.
        let offsets = u128::from_le_bytes(*chunk) ^ (EACH * b'0' as u128);
        let digits = !(((offsets & (EACH * 0x7F)) + EACH * 118) | offsets) & (EACH * 0x80);
        (digits != 0).then(|| digits.trailing_zeros() as usize / 8)
    };
    let Some(last) = text.last_chunk() else { return text.iter().position(u8::is_ascii_digit) };
    let found = text.as_chunks().0.iter().enumerate().find_map(|(index, chunk)| Some(16 * index + first_in(chunk)?));
    found.or_else(|| Some(text.len() - 16 + first_in(last)?))
}
