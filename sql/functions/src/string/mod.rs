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

use drumlin_types::{Result, error};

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

/// Bytes as text, which holds valid UTF-8 and no NUL.
pub(crate) fn utf8(bytes: Vec<u8>) -> Result<String> {
    let invalid =
        |byte: u8| error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {byte:#04x}");
    let text = String::from_utf8(bytes).map_err(|error| invalid(error.as_bytes()[error.utf8_error().valid_up_to()]))?;
    if text.contains('\0') { Err(invalid(0)) } else { Ok(text) }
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
