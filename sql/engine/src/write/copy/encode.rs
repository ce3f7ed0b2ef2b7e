//! Writes rows in COPY's formats.

use std::sync::Arc;

use arrow::array::RecordBatch;
use drumlin_types::{ColumnWriter, Format, Result};
use itertools::Itertools;

use super::BINARY_SIGNATURE;
use super::options::{Header, Options, Syntax};
use super::output::CopyChunk;
use crate::Column;

pub(super) struct Encoder {
    pub columns: Arc<[Column]>,
    pub options: Options,
    format: Format,
    forces_quote: Vec<bool>,
    /// The bytes that make a value need quotes or backslashes.
    is_special: [bool; 256],
}

impl Encoder {
    pub fn new(columns: Arc<[Column]>, options: Options, format: Format) -> Result<Self> {
        let forces_quote =
            options.force_quote.among(&columns.iter().map(|column| column.name.as_str()).collect_vec())?;
        let is_special = std::array::from_fn(|byte| match (options.syntax, byte as u8) {
            (Syntax::Csv, byte) => [options.delimiter, options.quote, b'\n', b'\r'].contains(&byte),
            (_, byte) => byte == options.delimiter || byte == b'\\' || escape_letter(byte).is_some(),
        });
        Ok(Self { columns, options, format, forces_quote, is_special })
    }

    /// What comes before the rows.
    pub fn header(&self) -> Result<Vec<u8>> {
        if self.options.syntax == Syntax::Binary {
            return Ok([BINARY_SIGNATURE, &[0; 8]].concat());
        }
        let mut out = vec![];
        if self.options.header != Header::Absent {
            for (number, column) in self.columns.iter().enumerate() {
                out.extend((number > 0).then_some(self.options.delimiter));
                let start = out.len();
                out.extend(column.name.as_bytes());
                self.protect(&mut out, start, false);
            }
            out.push(b'\n');
        }
        self.convert(&mut out, 0).map(|()| out)
    }

    fn convert(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        self.options.charset.as_ref().map_or(Ok(()), |charset| charset.encode(out, start))
    }

    pub fn trailer(&self) -> &'static [u8] {
        if self.options.syntax == Syntax::Binary { &[0xff, 0xff] } else { &[] }
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<CopyChunk> {
        let is_binary = self.options.syntax == Syntax::Binary;
        let writer = if is_binary { ColumnWriter::binary } else { ColumnWriter::text };
        let writers =
            batch.columns().iter().zip(&*self.columns).map(|(array, column)| writer(array, &column.ty, &self.format));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let mut chunk = CopyChunk { bytes: vec![], ends: Vec::with_capacity(batch.num_rows()) };
        for row in 0..batch.num_rows() {
            match is_binary {
                true => write_binary_row(&writers, row, &mut chunk.bytes),
                false => self.write_line(&writers, row, &mut chunk.bytes),
            }
            self.convert(&mut chunk.bytes, chunk.ends.last().copied().unwrap_or(0))?;
            chunk.ends.push(chunk.bytes.len());
        }
        Ok(chunk)
    }

    fn write_line(&self, writers: &[ColumnWriter], row: usize, out: &mut Vec<u8>) {
        for (number, (writer, &forces_quote)) in writers.iter().zip(&self.forces_quote).enumerate() {
            if number > 0 {
                out.push(self.options.delimiter);
            }
            if writer.is_null(row) {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                let start = out.len();
                writer.write(row, out);
                self.protect(out, start, forces_quote);
            }
        }
        out.push(b'\n');
    }

    /// Quotes or escapes the value at the end of `out`, if it could be read as something else.
    fn protect(&self, out: &mut Vec<u8>, start: usize, forces_quote: bool) {
        let Options { syntax, quote, escape, .. } = self.options;
        let value = &out[start..];
        let has_special = value.iter().any(|&byte| self.is_special[usize::from(byte)]);
        let is_end_marker = || self.columns.len() == 1 && value == b"\\.";
        if syntax == Syntax::Csv
            && (forces_quote || has_special || value == self.options.null.as_bytes() || is_end_marker())
        {
            let value = out.split_off(start);
            out.push(quote);
            for byte in value {
                out.extend((byte == quote || byte == escape).then_some(escape));
                out.push(byte);
            }
            out.push(quote);
        } else if has_special {
            for byte in out.split_off(start) {
                match self.is_special[usize::from(byte)] {
                    true => out.extend([b'\\', escape_letter(byte).unwrap_or(byte)]),
                    false => out.push(byte),
                }
            }
        }
    }
}

fn escape_letter(byte: u8) -> Option<u8> {
    // Backspace, tab, line feed, vertical tab, form feed and carriage return are the bytes 8 to 13.
    b"btnvfr".get(usize::from(byte.wrapping_sub(8))).copied()
}

fn write_binary_row(writers: &[ColumnWriter], row: usize, out: &mut Vec<u8>) {
    out.extend((writers.len() as i16).to_be_bytes());
    for writer in writers {
        let length_at = out.len();
        out.extend((-1_i32).to_be_bytes());
        if !writer.is_null(row) {
            writer.write(row, out);
            let length = (out.len() - length_at - 4) as i32;
            out[length_at..length_at + 4].copy_from_slice(&length.to_be_bytes());
        }
    }
}
