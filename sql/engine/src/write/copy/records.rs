//! Finds the records in a COPY's input, and cuts it into chunks that can be decoded side by side.

use std::ops::Range;

use drumlin_types::{Error, Result, bail, error};
use memchr::{memchr2, memchr3};

use super::BINARY_SIGNATURE;
use super::options::{Options, Syntax};

const CHUNK_BYTES: usize = 256 << 10;
/// Clients rarely send more at once, so a buffer with this much to spare need not grow.
const MESSAGE_BYTES: usize = 128 << 10;
const RECORD_BYTES_MAX: usize = 512 << 20;

const END_MARKER: &[u8] = b"\\.";

/// Flags in the upper half of a binary header change the format, and none is supported.
const CRITICAL_FLAGS: u32 = 0xffff_0000;

pub(super) struct Record {
    /// Without its line ending.
    pub bytes: Range<usize>,
    /// The line on which it starts, from 1. Binary records count as one line each.
    pub line: u64,
}

pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub records: Vec<Record>,
}

pub(super) struct Splitter {
    syntax: Syntax,
    quote: u8,
    escape: u8,
    buffer: Vec<u8>,
    /// The buffer is not searched before it is this long.
    next_cut: usize,
    pub next_line: u64,
    has_begun: bool,
    has_ended: bool,
}

/// What lies at the start of some bytes.
enum Found {
    Record {
        length: usize,
        ending: usize,
        lines: u64,
    },
    End,
    /// More input is needed to tell.
    Partial,
}

impl Splitter {
    pub fn new(options: &Options) -> Self {
        let Options { syntax, quote, escape, .. } = *options;
        Self {
            syntax,
            quote,
            escape,
            buffer: vec![],
            next_cut: CHUNK_BYTES,
            next_line: 1,
            has_begun: false,
            has_ended: false,
        }
    }

    pub fn push(&mut self, data: &[u8]) -> Result<Option<Chunk>> {
        if self.has_ended {
            return Ok(None);
        }
        self.buffer.extend_from_slice(data);
        if self.buffer.len() < self.next_cut {
            return Ok(None);
        }
        let chunk = self.cut(false)?;
        if self.buffer.len() > RECORD_BYTES_MAX {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a line of COPY data is longer than {RECORD_BYTES_MAX} bytes");
        }
        // Doubling keeps the search through one huge record linear.
        self.next_cut = (self.buffer.len() * 2).clamp(CHUNK_BYTES, RECORD_BYTES_MAX + 1);
        Ok(Some(chunk))
    }

    /// With `is_last`, no input follows, so what is left must be whole records.
    pub fn cut(&mut self, is_last: bool) -> Result<Chunk> {
        let mut records = vec![];
        let mut start = if self.has_begun { 0 } else { self.preamble(is_last)? };
        let has_line_feed = self.syntax != Syntax::Binary && memchr::memchr(b'\n', &self.buffer).is_some();
        while self.has_begun && !self.has_ended && start < self.buffer.len() {
            let rest = &self.buffer[start..];
            let found = if self.syntax == Syntax::Binary {
                find_binary(rest, is_last)?
            } else {
                self.find_line(rest, is_last, has_line_feed)?
            };
            match found {
                Found::Record { length, ending, lines } => {
                    records.push(Record { bytes: start..start + length, line: self.next_line });
                    start += length + ending;
                    self.next_line += lines;
                }
                Found::End => (self.has_ended, start) = (true, self.buffer.len()),
                Found::Partial => break,
            }
        }
        let mut rest = Vec::with_capacity(if is_last { 0 } else { CHUNK_BYTES + MESSAGE_BYTES });
        rest.extend_from_slice(&self.buffer[start..]);
        Ok(Chunk { bytes: std::mem::replace(&mut self.buffer, rest), records })
    }

    /// The length of what comes before the first record, once all of it is there.
    fn preamble(&mut self, is_last: bool) -> Result<usize> {
        if self.syntax != Syntax::Binary {
            self.has_begun = true;
            return Ok(0);
        }
        let Some(fields) = self.buffer.strip_prefix(BINARY_SIGNATURE) else {
            bail!(BAD_COPY_FILE_FORMAT, "COPY file signature not recognized");
        };
        let number = |at| fields.get(at..)?.first_chunk().map(|bytes| u32::from_be_bytes(*bytes));
        if number(0).is_some_and(|flags| flags & CRITICAL_FLAGS != 0) {
            bail!(BAD_COPY_FILE_FORMAT, "unrecognized critical flags in COPY file header");
        }
        let length = number(4).map(|extension| BINARY_SIGNATURE.len() + 8 + extension as usize);
        let length = length.filter(|length| *length <= self.buffer.len());
        if length.is_none() && is_last {
            bail!(BAD_COPY_FILE_FORMAT, "invalid COPY file header (wrong length)");
        }
        self.has_begun = length.is_some();
        Ok(length.unwrap_or(0))
    }

    /// A line ends at LF or CRLF, or at a CR in input that has no LF.
    fn find_line(&self, bytes: &[u8], is_last: bool, has_line_feed: bool) -> Result<Found> {
        let is_csv = self.syntax == Syntax::Csv;
        let opener = if is_csv { self.quote } else { b'\\' };
        let (mut at, mut lines) = (0, 1);
        let (length, ending) = loop {
            let Some(next) = bytes.get(at..).and_then(|rest| memchr3(b'\n', b'\r', opener, rest)) else {
                if !is_last {
                    return Ok(Found::Partial);
                }
                break (bytes.len(), 0);
            };
            at += next;
            match (bytes[at], bytes.get(at + 1)) {
                (b'\n', _) => break (at, 1),
                (b'\r', Some(b'\n')) => break (at, 2),
                (b'\r', None) if !is_last => return Ok(Found::Partial),
                (b'\r', _) if !has_line_feed => break (at, 1),
                (b'\r', _) => return Err(stray_carriage_return(is_csv)),
                _ if !is_csv => at += 2,
                _ => match self.quoted_length(&bytes[at + 1..]) {
                    Some(length) => {
                        lines += bytes[at..=at + length].iter().filter(|&&byte| byte == b'\n').count() as u64;
                        at += length + 1;
                    }
                    None if is_last => bail!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field"),
                    None => return Ok(Found::Partial),
                },
            }
        };
        // In CSV the marker is data, but psql before version 18 sends it as the last line of its input.
        let is_final_line = length + ending == bytes.len();
        Ok(match &bytes[..length] == END_MARKER && (!is_csv || is_final_line) {
            true if is_csv && !is_last => Found::Partial,
            true => Found::End,
            false => Found::Record { length, ending, lines },
        })
    }

    /// The length of quoted text, with its closing quote. A doubled quote closes it and opens the next.
    fn quoted_length(&self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            at += memchr2(self.quote, self.escape, bytes.get(at..)?)?;
            if bytes[at] == self.quote {
                return Some(at + 1);
            }
            at += if [self.quote, self.escape].contains(bytes.get(at + 1)?) { 2 } else { 1 };
        }
    }
}

fn stray_carriage_return(is_csv: bool) -> Error {
    match is_csv {
        true => error!(BAD_COPY_FILE_FORMAT, "unquoted carriage return found in data").with_hint("Quote the field."),
        false => {
            error!(BAD_COPY_FILE_FORMAT, "literal carriage return found in data").with_hint("Write it as \"\\r\".")
        }
    }
}

/// A binary record is a 16-bit count of fields, or -1 at the end, and then the fields.
fn find_binary(bytes: &[u8], is_last: bool) -> Result<Found> {
    let partial =
        || if is_last { Err(error!(BAD_COPY_FILE_FORMAT, "unexpected EOF in COPY data")) } else { Ok(Found::Partial) };
    let Some((count, mut rest)) = bytes.split_first_chunk() else { return partial() };
    let count = i16::from_be_bytes(*count);
    if count == -1 {
        if !rest.is_empty() {
            bail!(BAD_COPY_FILE_FORMAT, "received copy data after EOF marker");
        }
        return Ok(if is_last { Found::End } else { Found::Partial });
    }
    for _ in 0..count {
        if next_binary_field(&mut rest)?.is_none() {
            return partial();
        }
    }
    Ok(Found::Record { length: bytes.len() - rest.len(), ending: 0, lines: 1 })
}

/// Takes a 32-bit length and that many bytes. The outer `None` means that they are not all there, the inner one NULL.
pub(super) fn next_binary_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<Option<&'a [u8]>>> {
    let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    *bytes = rest;
    match i32::from_be_bytes(*length) {
        -1 => Ok(Some(None)),
        ..-1 => bail!(BAD_COPY_FILE_FORMAT, "invalid field size"),
        length => Ok(bytes.split_off(..length as usize).map(Some)),
    }
}
