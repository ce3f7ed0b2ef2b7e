//! Text as PostgreSQL allows it: UTF-8 without NUL.

use memchr::memchr;

use crate::{Error, Result, error};

/// The bytes as text, or the offset of one that text cannot hold.
#[inline]
pub fn utf8_or_offset(bytes: &[u8]) -> Result<&str, usize> {
    let text = simdutf8::compat::from_utf8(bytes).map_err(|cause| cause.valid_up_to())?;
    memchr(0, bytes).map_or(Ok(text), Err)
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    utf8_or_offset(bytes).map_err(|offset| invalid_byte(bytes[offset]))
}

/// Like [`utf8`], and keeps the allocation.
pub fn into_utf8(bytes: Vec<u8>) -> Result<String> {
    match String::from_utf8(bytes) {
        Ok(text) if memchr(0, text.as_bytes()).is_none() => Ok(text),
        Ok(_) => Err(invalid_byte(0)),
        Err(cause) => Err(invalid_byte(cause.as_bytes()[cause.utf8_error().valid_up_to()])),
    }
}

fn invalid_byte(byte: u8) -> Error {
    error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {byte:#04x}")
}
