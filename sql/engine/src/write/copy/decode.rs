//! Turns a chunk of COPY records into a table's rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::{filter, interleave};
use datafusion::logical_expr::Expr;
use drumlin_binder::Column;
use drumlin_part::Rows;
use drumlin_types::{ColumnReader, Error, Result, bail, utf8};
use itertools::Itertools;

use super::options::{Header, Options, Syntax};
use super::records::{Chunk, next_binary_field};
use crate::write::complete::{Completer, require_late_default, shorten};
use crate::write::run::Compiled;

/// The threads of one COPY share it.
pub(super) struct Decoder {
    pub completer: Arc<Completer>,
    pub options: Options,
    columns: Vec<CopiedColumn>,
    filter: Option<Compiled>,
}

struct CopiedColumn {
    column: Column,
    position: usize,
    forces_not_null: bool,
    forces_null: bool,
}

pub(super) struct Decoded {
    pub rows: Rows,
    /// The line of each row.
    pub lines: Vec<u64>,
    /// Why rows were left out under `ON_ERROR ignore`.
    pub skipped: Vec<Error>,
}

/// One field of a line, as it was written.
struct Field<'a> {
    raw: &'a str,
    /// Whether it holds quotes or backslashes, to be resolved.
    is_escaped: bool,
}

/// One chunk's columns in the making.
struct Builders {
    readers: Vec<ColumnReader>,
    /// Per column, the rows that asked for its default.
    defaulted: Vec<Vec<usize>>,
    lines: Vec<u64>,
    skipped: Vec<(usize, Error)>,
    unescaped: Vec<u8>,
}

impl Decoder {
    pub fn new(
        completer: Arc<Completer>,
        positions: &[usize],
        options: Options,
        filter: Option<&Expr>,
    ) -> Result<Self> {
        let table = &completer.table;
        let names = positions.iter().map(|&position| table.columns[position].name.as_str()).collect_vec();
        let forced = options.force_not_null.among(&names)?.into_iter().zip(options.force_null.among(&names)?);
        let column = |(&position, (forces_not_null, forces_null)): (&usize, _)| CopiedColumn {
            column: table.columns[position].clone(),
            position,
            forces_not_null,
            forces_null,
        };
        let columns = positions.iter().zip(forced).map(column).collect();
        let filter = filter.map(|filter| completer.run.compile(filter, &table.schema)).transpose()?;
        Ok(Self { completer, options, columns, filter })
    }

    pub fn column_count(&self) -> usize {
        self.columns.len()
    }

    /// Names the line that an error is about, unless it is named already.
    pub fn at_line(&self, error: Error, line: u64, detail: &str) -> Error {
        error.with_context(format!("COPY {}, line {line}{detail}", self.completer.table.relation.name))
    }

    pub fn decode(&self, chunk: &Chunk) -> Result<Decoded> {
        let format = &self.completer.run.scope.format();
        let mut builders = Builders {
            readers: self.columns.iter().map(|copied| ColumnReader::new(&copied.column.ty, format)).collect(),
            defaulted: vec![vec![]; self.columns.len()],
            lines: Vec::with_capacity(chunk.records.len()),
            skipped: vec![],
            unescaped: vec![],
        };
        // One check of the whole chunk is much quicker than one for each line.
        let checked = utf8(&chunk.bytes).ok();
        for record in &chunk.records {
            let bytes = &chunk.bytes[record.bytes.clone()];
            let text = || checked.and_then(|text| text.get(record.bytes.clone())).map_or_else(|| utf8(bytes), Ok);
            let read = match (self.options.syntax, self.options.header) {
                (Syntax::Binary, _) => self.read_binary(bytes, record.line, &mut builders),
                (_, Header::Present) if record.line == 1 => Ok(()),
                (_, Header::Matched) if record.line == 1 => text().and_then(|text| self.match_header(text)),
                _ => text().and_then(|text| self.read_line(text, record.line, &mut builders)),
            };
            read.map_err(|error| match self.options.syntax {
                Syntax::Binary => self.at_line(error, record.line, ""),
                _ => self.at_line(error, record.line, &format!(": \"{}\"", shorten(&String::from_utf8_lossy(bytes)))),
            })?;
        }
        self.finish(builders)
    }

    fn read_binary(&self, record: &[u8], line: u64, builders: &mut Builders) -> Result<()> {
        let (count, mut rest) =
            record.split_first_chunk().map_or((0, record), |(count, rest)| (i16::from_be_bytes(*count), rest));
        if usize::try_from(count) != Ok(self.columns.len()) {
            bail!(BAD_COPY_FILE_FORMAT, "row field count is {count}, expected {}", self.columns.len());
        }
        for (copied, reader) in self.columns.iter().zip(&mut builders.readers) {
            match next_binary_field(&mut rest)?.flatten() {
                None => reader.push_null(),
                Some(value) => reader
                    .push_binary(value)
                    .map_err(|error| self.at_line(error, line, &format!(", column {}", copied.column.name)))?,
            }
        }
        builders.lines.push(line);
        Ok(())
    }

    fn match_header(&self, line: &str) -> Result<()> {
        // Spreadsheets begin their files with a byte order mark.
        let mut rest = Some(line.trim_start_matches('\u{feff}'));
        let fields = std::iter::from_fn(|| self.next_field(&mut rest)).collect_vec();
        if fields.len() != self.columns.len() {
            let (got, expected) = (fields.len(), self.columns.len());
            bail!(BAD_COPY_FILE_FORMAT, "wrong number of fields in header line: got {got}, expected {expected}");
        }
        for (number, (field, copied)) in (1..).zip(fields.iter().zip(&self.columns)) {
            let mut unescaped = vec![];
            let (got, expected) = (self.resolve(field, &mut unescaped)?, &copied.column.name);
            if got != expected {
                bail!(
                    BAD_COPY_FILE_FORMAT,
                    "column name mismatch in header line field {number}: got \"{got}\", expected \"{expected}\""
                );
            }
        }
        Ok(())
    }

    fn read_line(&self, text: &str, line: u64, builders: &mut Builders) -> Result<()> {
        let options = &self.options;
        let mut rest = Some(text).filter(|text| !(text.is_empty() && self.columns.is_empty()));
        let row = builders.lines.len();
        for ((copied, reader), defaulted) in self.columns.iter().zip(&mut builders.readers).zip(&mut builders.defaulted)
        {
            let name = &copied.column.name;
            let Some(field) = self.next_field(&mut rest) else {
                bail!(BAD_COPY_FILE_FORMAT, "missing data for column \"{name}\"");
            };
            if field.raw == options.null && !copied.forces_not_null {
                reader.push_null();
                continue;
            }
            if options.default.as_deref() == Some(field.raw) {
                defaulted.push(row);
                reader.push_null();
                continue;
            }
            let value = self.resolve(&field, &mut builders.unescaped)?;
            if copied.forces_null && field.is_escaped && value == options.null {
                reader.push_null();
            } else if let Err(error) = reader.push_text(value) {
                let error = self.at_line(error, line, &format!(", column {name}: \"{}\"", shorten(value)));
                if options.skipped_rows_max.is_none() {
                    return Err(error);
                }
                reader.push_null();
                if builders.skipped.last().is_none_or(|(skipped, _)| *skipped != row) {
                    builders.skipped.push((row, error));
                }
            }
        }
        if rest.is_some() {
            bail!(BAD_COPY_FILE_FORMAT, "extra data after last expected column");
        }
        builders.lines.push(line);
        Ok(())
    }

    /// `rest` becomes `None` after the last field.
    fn next_field<'a>(&self, rest: &mut Option<&'a str>) -> Option<Field<'a>> {
        let Options { syntax, delimiter, quote, escape, .. } = self.options;
        let text = (*rest)?;
        let bytes = text.as_bytes();
        let opener = if syntax == Syntax::Csv { quote } else { b'\\' };
        let (mut end, mut is_escaped, mut is_quoted) = (plain_length(bytes, delimiter, opener), false, false);
        while let Some(&byte) = bytes.get(end) {
            if is_quoted {
                let escapes_next =
                    byte == escape && bytes.get(end + 1).is_some_and(|next| [quote, escape].contains(next));
                is_quoted = escapes_next || byte != quote;
                end += usize::from(escapes_next);
            } else if byte == delimiter {
                break;
            } else if byte == opener {
                (is_escaped, is_quoted) = (true, syntax == Syntax::Csv);
                end += usize::from(!is_quoted);
            }
            end += 1;
        }
        *rest = text.get(end + 1..);
        Some(Field { raw: text.get(..end).unwrap_or(text), is_escaped })
    }

    /// The field's value, which is put together in `buffer` if it has to be.
    fn resolve<'a>(&self, field: &Field<'a>, buffer: &'a mut Vec<u8>) -> Result<&'a str> {
        if !field.is_escaped {
            return Ok(field.raw);
        }
        buffer.clear();
        match self.options.syntax {
            Syntax::Csv => unquote(field.raw.as_bytes(), self.options.quote, self.options.escape, buffer),
            _ => unescape(field.raw.as_bytes(), buffer)?,
        }
        utf8(buffer)
    }

    fn finish(&self, builders: Builders) -> Result<Decoded> {
        let Builders { mut readers, defaulted, mut lines, skipped, .. } = builders;
        let mut given = vec![];
        for ((copied, reader), defaulted) in self.columns.iter().zip(&mut readers).zip(defaulted) {
            given.push(self.with_defaults(copied.position, reader.finish()?, &defaulted)?);
        }
        if !skipped.is_empty() {
            let mut keep = vec![true; lines.len()];
            skipped.iter().for_each(|(row, _)| keep[*row] = false);
            keep_rows(&keep.into(), &mut given, &mut lines)?;
        }
        let mut columns = self.completer.fill(&given, lines.len())?;
        if let Some(condition) = &self.filter {
            keep_rows(condition.evaluate(&columns, lines.len())?.as_boolean(), &mut columns, &mut lines)?;
        }
        let rows = self.completer.validate(columns.clone(), lines.len()).map_err(|error| {
            let alone = |row| self.completer.validate(columns.iter().map(|column| column.slice(row, 1)).collect(), 1);
            let first_bad = lines.iter().enumerate().find_map(|(row, &line)| Some((alone(row).err()?, line)));
            first_bad.map_or(error, |(error, line)| self.at_line(error, line, ""))
        })?;
        Ok(Decoded { rows, lines, skipped: skipped.into_iter().map(|(_, error)| error).collect() })
    }

    fn with_defaults(&self, position: usize, column: ArrayRef, defaulted: &[usize]) -> Result<ArrayRef> {
        let (table, default) = (&self.completer.table, &self.completer.table.defaults[position].expr);
        if defaulted.is_empty() {
            return Ok(column);
        }
        if default.any_column_refs() {
            return require_late_default(&table.relation.columns[position]).map(|()| column);
        }
        let defaults = self.completer.run.compile(default, &table.schema)?.evaluate(&[], defaulted.len())?;
        let mut picks = (0..column.len()).map(|row| (0, row)).collect_vec();
        defaulted.iter().enumerate().for_each(|(number, &row)| picks[row] = (1, number));
        Ok(interleave(&[column.as_ref(), defaults.as_ref()], &picks)?)
    }
}

/// How many leading bytes are neither `one` nor `other`. Fields are short, so it reads words and not vectors.
fn plain_length(bytes: &[u8], one: u8, other: u8) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    // The lowest bit of the result marks the first byte that equals `byte`.
    let marks = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let found = marks(word, one) | marks(word, other);
        if found != 0 {
            return number * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|&&byte| byte != one && byte != other).count()
}

fn keep_rows(keep: &BooleanArray, columns: &mut [ArrayRef], lines: &mut Vec<u64>) -> Result<()> {
    for column in columns {
        *column = filter(column, keep)?;
    }
    let mut verdicts = keep.iter();
    lines.retain(|_| verdicts.next() == Some(Some(true)));
    Ok(())
}

fn unquote(raw: &[u8], quote: u8, escape: u8, out: &mut Vec<u8>) {
    let mut bytes = raw.iter().copied().peekable();
    let mut is_quoted = false;
    while let Some(byte) = bytes.next() {
        match bytes.next_if(|next| is_quoted && byte == escape && [quote, escape].contains(next)) {
            Some(escaped) => out.push(escaped),
            None if byte == quote => is_quoted = !is_quoted,
            None => out.push(byte),
        }
    }
}

fn unescape(raw: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut bytes = raw.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            out.push(byte);
            continue;
        }
        let Some(code) = bytes.next() else { break };
        let starts_hex = code == b'x' && bytes.peek().is_some_and(u8::is_ascii_hexdigit);
        // Up to two more digits follow in either base.
        let mut number = |first: u32, base| {
            let digit = |byte: u8| char::from(byte).to_digit(base);
            let digits = std::iter::from_fn(|| bytes.next_if(|&next| digit(next).is_some()).and_then(digit));
            digits.take(2).fold(first, |number, digit| number * base + digit) as u8
        };
        out.push(match code {
            b'0'..=b'7' => number(u32::from(code - b'0'), 8),
            b'x' if starts_hex => number(0, 16),
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 0x0b,
            b'.' => bail!(BAD_COPY_FILE_FORMAT, "end-of-copy marker is not alone on its line"),
            other => other,
        });
    }
    Ok(())
}
