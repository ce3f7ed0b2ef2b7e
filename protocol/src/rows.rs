//! Turns result batches into DataRow messages, written straight into the socket's buffer.

use std::num::NonZeroUsize;
use std::sync::Arc;

use drumlin_engine::{Column, Rows};
use drumlin_types::{ColumnWriter, Format, Result, bail, error};
use pgwire::messages::data::{
    FORMAT_CODE_BINARY, FORMAT_CODE_TEXT, FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, RowDescription,
};

use crate::connection::Client;
use crate::limits::ROW_BYTES_MAX;
use crate::socket::Step;

const LENGTH_BYTES: usize = 4;
const NULL_LENGTH: i32 = -1;

/// Text or binary, for each of some values. No code means text for all of them, and one code holds for all.
#[derive(Clone, Default)]
pub(crate) struct Formats(Vec<i16>);

impl Formats {
    pub fn new(codes: Vec<i16>, values: usize, kind: &str) -> Result<Self> {
        if codes.len() > 1 && codes.len() != values {
            bail!(PROTOCOL_VIOLATION, "bind message has {} {kind} formats for {values} values", codes.len());
        }
        if let Some(code) = codes.iter().find(|code| ![FORMAT_CODE_TEXT, FORMAT_CODE_BINARY].contains(code)) {
            bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}");
        }
        Ok(Self(codes))
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&FORMAT_CODE_BINARY)
    }
}

impl Client {
    pub(crate) fn describe_rows(&mut self, columns: &[Column], formats: &Formats) -> Step {
        field_count(columns.len())?;
        let describe = |(index, Column { name, ty, origin }): (usize, &Column)| {
            let (table, number) = origin.unwrap_or_default();
            FieldDescription::new(
                name.clone(),
                table as i32,
                number,
                ty.oid(),
                ty.length(),
                ty.modifier(),
                formats.is_binary(index).into(),
            )
        };
        self.socket.send(&RowDescription::new(columns.iter().enumerate().map(describe).collect()))
    }
}

/// A result on its way to the client.
pub(crate) struct RowWriter {
    rows: Rows,
    formats: Formats,
    format: Arc<Format>,
    /// The columns of the batch being sent, and which of its rows are left.
    columns: Vec<ColumnWriter>,
    unsent: std::ops::Range<usize>,
    has_ended: bool,
}

impl RowWriter {
    pub fn new(rows: Rows, formats: Formats, format: Arc<Format>) -> Self {
        Self { rows, formats, format, columns: Vec::new(), unsent: 0..0, has_ended: false }
    }

    pub fn resume(&mut self) {
        if !self.has_ended {
            self.rows.resume();
        }
    }

    /// Sends rows, and gives the command's tag unless it stopped at `rows_max`.
    pub async fn send(&mut self, client: &mut Client, rows_max: Option<NonZeroUsize>) -> Step<Option<String>> {
        let field_count = field_count(self.rows.columns().len())?;
        let mut sent = 0;
        while rows_max.is_none_or(|rows_max| sent < rows_max.get()) {
            if let Some(row) = self.unsent.next() {
                write_message(&mut client.socket.output, MESSAGE_TYPE_BYTE_DATA_ROW, |output| {
                    output.extend_from_slice(&field_count.to_be_bytes());
                    self.columns.iter().for_each(|column| write_field(column, row, output));
                })?;
                sent += 1;
                if client.socket.is_full() {
                    client.flush_result().await?;
                }
            } else if self.has_ended {
                return Ok(Some(self.rows.tag(sent as u64)));
            } else {
                self.fetch(client).await?;
            }
        }
        Ok(None)
    }

    async fn fetch(&mut self, client: &mut Client) -> Step {
        self.columns.clear();
        let Some(batch) = client.wait_for(self.rows.next()).await? else {
            self.has_ended = true;
            return Ok(());
        };
        for (index, (array, column)) in batch.columns().iter().zip(self.rows.columns().iter()).enumerate() {
            let writer = if self.formats.is_binary(index) { ColumnWriter::binary } else { ColumnWriter::text };
            self.columns.push(writer(array, &column.ty, &self.format)?);
        }
        self.unsent = 0..batch.num_rows();
        Ok(())
    }
}

#[inline]
fn write_field(column: &ColumnWriter, row: usize, output: &mut Vec<u8>) {
    let start = output.len();
    output.extend_from_slice(&NULL_LENGTH.to_be_bytes());
    if !column.is_null(row) {
        column.write(row, output);
        let length = (output.len() - start - LENGTH_BYTES) as u32;
        output[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    }
}

/// Frames what `write_body` appends. pgwire's own DataRow and CopyData would each need a buffer and a copy.
#[inline]
pub(crate) fn write_message(output: &mut Vec<u8>, kind: u8, write_body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let start = output.len();
    output.extend_from_slice(&[kind, 0, 0, 0, 0]);
    write_body(output);
    let length = output.len() - start - 1;
    if length > ROW_BYTES_MAX {
        output.truncate(start);
        bail!(PROGRAM_LIMIT_EXCEEDED, "a row of {length} bytes exceeds the limit of {ROW_BYTES_MAX}");
    }
    output[start + 1..][..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(())
}

pub(crate) fn field_count(columns: usize) -> Result<i16> {
    i16::try_from(columns).map_err(|_| error!(TOO_MANY_COLUMNS, "a result can have at most {} columns", i16::MAX))
}
