//! Splits CSV and TSV into fields.
//!
//! The csv crate would do, but it cannot tell `""` from NULL, and takes an unclosed quote for the rest of the file.

use std::borrow::Cow;

use itertools::Itertools;
use memchr::{memchr, memchr_iter, memchr3};

use super::Field;
use super::blocks::{Fault, count_lines, line_end};

/// In the order of preference.
const USUAL_DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
const DETECTION_BYTES: usize = 64 << 10;
const DETECTION_ROWS: usize = 100;
const NULL_MARK: &str = "\\N";

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub delimiter: u8,
    /// CSV has quotes, and TSV has backslashes.
    pub has_quotes: bool,
    /// The writer put a space after each delimiter.
    pub is_spaced: bool,
}

impl Dialect {
    /// The CSV dialect under which most of the first rows have one number of fields, greater than one.
    pub fn detect(start: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&start[..start.len().min(DETECTION_BYTES)]);
        let dialects = USUAL_DELIMITERS.map(|delimiter| Self { delimiter, has_quotes: true, is_spaced: false });
        let score = |dialect: &Self| {
            let widths = dialect.widths(&text);
            // A single column's values may hold any delimiter, so one that the first row lacks must be in all others.
            let is_plausible =
                |width: usize, rows: usize| width > 1 && (widths[0] > 1 || width > 2 && rows * 2 > widths.len());
            let counts = widths.iter().copied().counts().into_iter();
            counts.filter(|&(width, rows)| is_plausible(width, rows)).map(|(width, rows)| (rows, width)).max()
        };
        dialects.into_iter().rev().max_by_key(score).unwrap_or(dialects[0])
    }

    /// Databases write TSV with backslashes. Spreadsheets and data frames write it with quotes, or write CSV under its name.
    pub fn detect_tsv(start: &[u8], delimiter: Option<u8>) -> Self {
        let text = String::from_utf8_lossy(&start[..start.len().min(DETECTION_BYTES)]);
        let escaped = Self { delimiter: delimiter.unwrap_or(b'\t'), has_quotes: false, is_spaced: false };
        let quoted = Self { has_quotes: true, ..escaped };
        // The last row of a longer file is cut short.
        let is_even = |dialect: &Self| {
            let widths = dialect.widths(&text);
            widths.len() > 1 && widths.iter().rev().skip(usize::from(start.len() > DETECTION_BYTES)).all_equal()
        };
        let csv = Self::detect(start);
        if delimiter.is_none() && !text.contains('\t') && is_even(&csv) && csv.widths(&text)[0] > 2 {
            return csv;
        }
        let is_quoted = |field: &str| field.len() > 1 && field.starts_with('"') && field.ends_with('"');
        let fields = |line| str::split(line, char::from(escaped.delimiter));
        let has_quoted_header = text.lines().next().is_some_and(|line| fields(line).all(is_quoted));
        let has_doubled_quote =
            text.lines().flat_map(fields).any(|field| is_quoted(field) && field[1..field.len() - 1].contains("\"\""));
        if is_even(&quoted) && (has_quoted_header || has_doubled_quote || !is_even(&escaped)) {
            quoted
        } else {
            escaped
        }
    }

    /// The number of fields in each of the first rows that is not blank.
    fn widths(&self, text: &str) -> Vec<usize> {
        let (mut rows, mut fields) = (Rows::new(text, 1, *self), Vec::new());
        let widths =
            std::iter::from_fn(|| rows.next(&mut fields).ok()?.map(|_| (!is_blank(&fields)).then_some(fields.len())));
        widths.flatten().take(DETECTION_ROWS).collect()
    }

    /// A quote opens a value only at the start of a field, which may be padded. Elsewhere it is a plain character.
    pub fn next_opening_quote(&self, bytes: &[u8], from: usize) -> Option<usize> {
        memchr_iter(b'"', &bytes[from..]).map(|offset| from + offset).find(|&quote| {
            let before = bytes[..quote].iter().rev().find(|&&byte| byte != b' ' || byte == self.delimiter);
            before.is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r')
        })
    }
}

pub(super) fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut from = opening + 1;
    loop {
        let quote = from + memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}

/// An empty line, or the bare delimiters that a spreadsheet saves for an empty row.
pub(super) fn is_blank(fields: &[Field]) -> bool {
    fields.iter().all(|field| matches!(field, Field::Blank))
        || matches!(fields, [Field::Text(text)] if !text.is_empty() && text.trim().is_empty())
}

pub(super) struct Rows<'a> {
    text: &'a str,
    position: usize,
    line: usize,
    dialect: Dialect,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, first_line: usize, dialect: Dialect) -> Self {
        Self { text, position: 0, line: first_line, dialect }
    }

    /// Puts the next row into `fields`, and gives the line on which it starts.
    pub fn next(&mut self, fields: &mut Vec<Field<'a>>) -> Result<Option<usize>, Fault> {
        let (bytes, first_line) = (self.text.as_bytes(), self.line);
        if self.position == bytes.len() {
            return Ok(None);
        }
        fields.clear();
        loop {
            let field = self.field(fields.len())?;
            fields.push(field);
            if bytes.get(self.position) != Some(&self.dialect.delimiter) {
                self.position = line_end(bytes, self.position).1;
                self.line += 1;
                return Ok(Some(first_line));
            }
            self.position += 1;
            if self.dialect.is_spaced && bytes.get(self.position) == Some(&b' ') {
                self.position += 1;
            }
        }
    }

    /// Stops at the delimiter or line end after the field.
    fn field(&mut self, index: usize) -> Result<Field<'a>, Fault> {
        let (bytes, start) = (self.text.as_bytes(), self.position);
        let opening = self.skip_padding(start);
        if !self.dialect.has_quotes || bytes.get(opening) != Some(&b'"') {
            self.position =
                memchr3(self.dialect.delimiter, b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |end| start + end);
            return Ok(match &self.text[start..self.position] {
                "" => Field::Blank,
                NULL_MARK => Field::Null,
                text if !self.dialect.has_quotes && text.contains('\\') => Field::Text(unescape(text).into()),
                text => Field::Text(text.into()),
            });
        }
        let fault = |cause| Fault::malformed(self.line, Some(index), cause);
        let closing = closing_quote(bytes, opening).ok_or_else(|| fault("a quote is never closed"))?;
        let end = self.skip_padding(closing + 1);
        if bytes.get(end).is_some_and(|byte| ![self.dialect.delimiter, b'\n', b'\r'].contains(byte)) {
            return Err(
                fault("text follows a closing quote").with_hint("A quote inside a quoted value is written twice.")
            );
        }
        let text = &self.text[opening + 1..closing];
        self.position = end;
        self.line += count_lines(text.as_bytes());
        Ok(Field::Text(if text.contains('"') { text.replace("\"\"", "\"").into() } else { Cow::Borrowed(text) }))
    }

    fn skip_padding(&self, from: usize) -> usize {
        let is_padding = |byte: &&u8| **byte == b' ' && self.dialect.delimiter != b' ';
        from + self.text.as_bytes()[from..].iter().take_while(is_padding).count()
    }
}

fn unescape(text: &str) -> String {
    let (mut plain, mut characters) = (String::with_capacity(text.len()), text.chars().peekable());
    while let Some(character) = characters.next() {
        let escaped = match characters.peek().filter(|_| character == '\\') {
            Some('t') => Some('\t'),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('b') => Some('\x08'),
            Some('f') => Some('\x0c'),
            Some(&same @ ('\\' | '\'')) => Some(same),
            _ => None,
        };
        plain.push(escaped.inspect(|_| _ = characters.next()).unwrap_or(character));
    }
    plain
}
