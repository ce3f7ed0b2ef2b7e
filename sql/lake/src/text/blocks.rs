//! Cuts a text file into blocks of whole rows, which can then be parsed in parallel.

use drumlin_types::{Error, Result, SqlState};
use memchr::{memchr2, memchr2_iter};

use super::delimited::Dialect;
use crate::input::InputFile;

const BLOCK_BYTES: usize = 2 << 20;
/// A longer row is more likely a quote that was never closed.
const ROW_BYTES_MAX: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub(super) struct Blocks {
    pub file: InputFile,
    /// Read but not yet handed out. It starts at a row, on line `line`.
    buffer: Vec<u8>,
    pub line: usize,
    has_more: bool,
}

pub(super) struct Block {
    bytes: Vec<u8>,
    pub first_line: usize,
}

/// What is wrong at one place in a file.
pub(super) struct Fault {
    pub line: usize,
    /// The field's position in its row.
    pub field: Option<usize>,
    pub error: Error,
}

impl Fault {
    pub fn malformed(line: usize, field: Option<usize>, cause: impl Into<String>) -> Self {
        Self { line, field, error: Error::new(SqlState::BAD_COPY_FILE_FORMAT, cause) }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { error: self.error.with_hint(hint), ..self }
    }

    /// `names` are those of the file's fields, as far as they are known.
    pub fn locate(mut self, location: &str, names: &[String]) -> Error {
        let column = self.field.map(|field| match names.get(field) {
            Some(name) => format!(", column \"{name}\""),
            None => format!(", column {}", field + 1),
        });
        let (line, column) = (self.line, column.unwrap_or_default());
        self.error.message = format!("file \"{location}\", line {line}{column}: {}", self.error.message);
        self.error
    }
}

impl Blocks {
    pub fn new(mut file: InputFile) -> Result<Self> {
        let mut buffer = Vec::new();
        let has_more = file.read_more(BLOCK_BYTES, &mut buffer)?;
        if buffer.starts_with(BYTE_ORDER_MARK) {
            buffer.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Self { file, buffer, line: 1, has_more })
    }

    /// The start of what is left, which may end anywhere.
    pub fn peek(&self) -> &[u8] {
        &self.buffer
    }

    /// Drops a line, whatever it holds.
    pub fn skip_line(&mut self) -> Result<()> {
        while self.has_more && self.buffer.len() < BLOCK_BYTES {
            self.has_more = self.file.read_more(BLOCK_BYTES, &mut self.buffer)?;
        }
        self.buffer.drain(..line_end(&self.buffer, 0).1);
        self.line += 1;
        Ok(())
    }

    /// Rows end with their lines, unless `dialect` has quotes that span lines.
    pub fn next(&mut self, dialect: Option<&Dialect>) -> Result<Option<Block>> {
        let end = loop {
            if self.has_more && self.buffer.len() < BLOCK_BYTES {
                self.has_more = self.file.read_more(BLOCK_BYTES, &mut self.buffer)?;
            }
            if !self.has_more {
                break self.buffer.len();
            }
            if let Some(end) = last_row_end(&self.buffer, dialect.filter(|dialect| dialect.has_quotes)) {
                break end;
            }
            if self.buffer.len() >= ROW_BYTES_MAX {
                let cause = format!("a row is longer than {} MiB, or a quote is never closed", ROW_BYTES_MAX >> 20);
                return Err(Fault::malformed(self.line, None, cause).locate(&self.file.location, &[]));
            }
            self.has_more = self.file.read_more(self.buffer.len(), &mut self.buffer)?;
        };
        let rest = self.buffer.split_off(end);
        let block = Block { bytes: std::mem::replace(&mut self.buffer, rest), first_line: self.line };
        self.line += count_lines(&block.bytes);
        Ok(Some(block).filter(|block| !block.bytes.is_empty()))
    }
}

impl Block {
    pub fn text(&self) -> Result<&str, Fault> {
        drumlin_types::utf8_or_offset(&self.bytes).map_err(|offset| Fault {
            line: self.first_line + count_lines(&self.bytes[..offset]),
            field: None,
            error: Error::new(
                SqlState::CHARACTER_NOT_IN_REPERTOIRE,
                format!("byte 0x{:02x} is not UTF-8 text", self.bytes[offset]),
            )
            .with_hint("Save the file in the UTF-8 encoding."),
        })
    }
}

/// Where the line that holds `from` ends, and where the next one starts. A line ends with LF, CR LF or CR.
pub(super) fn line_end(bytes: &[u8], from: usize) -> (usize, usize) {
    match memchr2(b'\n', b'\r', &bytes[from..]).map(|offset| from + offset) {
        Some(end) if bytes[end..].starts_with(b"\r\n") => (end, end + 2),
        Some(end) => (end, end + 1),
        None => (bytes.len(), bytes.len()),
    }
}

pub(super) fn count_lines(bytes: &[u8]) -> usize {
    memchr2_iter(b'\n', b'\r', bytes).filter(|&end| !bytes[end..].starts_with(b"\r\n")).count()
}

/// The start of the last row, which may be incomplete. `None` if that is the only one.
fn last_row_end(bytes: &[u8], quoting: Option<&Dialect>) -> Option<usize> {
    // The LF of a final CR may be yet to come.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let (mut from, mut last_end) = (0, None);
    loop {
        let quote = quoting.and_then(|dialect| dialect.next_opening_quote(bytes, from));
        let unquoted = &bytes[from..quote.unwrap_or(bytes.len())];
        last_end = memchr::memrchr2(b'\n', b'\r', unquoted).map(|end| from + end + 1).or(last_end);
        match quote.and_then(|quote| super::delimited::closing_quote(bytes, quote)) {
            Some(closing) => from = closing + 1,
            None => return last_end,
        }
    }
}
