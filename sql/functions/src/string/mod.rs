//! Text and byte strings.

mod binary;
mod city;
mod clickhouse;
mod edit;
mod format;
mod hash;
mod predicate;
mod readable;
mod unicode;
mod url;

use std::ops::Range;

pub(crate) use self::format::output_text;
pub use self::format::quote_identifier;
pub(crate) use self::predicate::{declare_predicate, text_error, text_of};
use crate::Registry;

pub(crate) fn register(r: &mut Registry) {
    edit::register(r);
    format::register(r);
    predicate::register(r);
    binary::register(r);
    hash::register(r);
    clickhouse::register(r);
    readable::register(r);
    unicode::register(r);
    url::register(r);
}

/// Where the character with this number from 0 starts, or the end of the text.
pub(crate) fn byte_offset(text: &str, chars: usize) -> usize {
    let head = chars.min(text.len());
    if text.as_bytes()[..head].is_ascii() {
        return head;
    }
    text.char_indices().nth(chars).map_or(text.len(), |(offset, _)| offset)
}

fn char_slice(text: &str, chars: Range<usize>) -> &str {
    let rest = &text[byte_offset(text, chars.start)..];
    &rest[..byte_offset(rest, chars.len())]
}

/// The position from 1, in characters, of a byte offset.
pub(crate) fn char_position(text: &str, offset: usize) -> i32 {
    text[..offset].chars().count() as i32 + 1
}
