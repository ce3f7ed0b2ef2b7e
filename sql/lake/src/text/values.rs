//! Builds one column from the fields of a text file.

use arrow::array::ArrayRef;
use drumlin_types::json::JsonKind;
use drumlin_types::{ColumnReader, Format, Result, Type, bail};

use super::Field;
use super::infer::{Reading, is_temporal};
use super::spelling::{is_null_word, read_date, read_number};

/// The length of `2024-03-09`.
const ISO_DATE_BYTES: usize = 10;

pub(super) struct ColumnBuilder<'a> {
    reading: &'a Reading,
    values: ColumnReader,
    /// TSV has `\N` for NULL, so nothing at all is an empty string.
    reads_blank_as_text: bool,
}

impl<'a> ColumnBuilder<'a> {
    pub fn new(reading: &'a Reading, format: &Format, is_tsv: bool) -> Self {
        Self {
            reading,
            values: ColumnReader::new(&reading.ty, format),
            reads_blank_as_text: is_tsv && reading.ty.is_string(),
        }
    }

    pub fn push(&mut self, field: &Field) -> Result<()> {
        let ty = &self.reading.ty;
        match field {
            Field::Blank if self.reads_blank_as_text => return self.values.push_text(""),
            Field::Blank | Field::Null => self.values.push_null(),
            Field::Text(text) if ty.is_string() => return self.values.push_text(text),
            Field::Text(text) => return self.push_spelled(text.trim()),
            Field::Json(json) if json.kind() == JsonKind::String && is_temporal(ty) => {
                return self.push_spelled(&json.as_string().unwrap_or_default());
            }
            Field::Json(json) => return self.values.push_json(*json),
        }
        Ok(())
    }

    fn push_spelled(&mut self, text: &str) -> Result<()> {
        let Reading { ty, date_order, decimal } = self.reading;
        if is_null_word(text) {
            self.values.push_null();
            Ok(())
        } else if is_temporal(ty) {
            let is_iso = text.as_bytes().get(4) == Some(&b'-') && (*ty != Type::Date || text.len() == ISO_DATE_BYTES);
            match if is_iso { None } else { read_date(text, *date_order) } {
                // PostgreSQL's own reader would drop the time, or guess at the order.
                Some(read) if *ty == Type::Date && !read.time.is_empty() => {
                    bail!(INVALID_DATETIME_FORMAT, "\"{text}\" is not a plain date")
                }
                Some(read) => self.values.push_text(format!("{} {}", read.date, read.time).trim_end()),
                None if !is_iso && text.contains(['/', '.', '-']) && text.starts_with(|c: char| c.is_ascii_digit()) => {
                    bail!(INVALID_DATETIME_FORMAT, "\"{text}\" is not a date in the order of this column")
                }
                None => self.values.push_text(text),
            }
        } else if ty.is_number() && !text.bytes().all(|byte| byte.is_ascii_digit()) {
            match read_number(text, *decimal) {
                Some(number) => self.values.push_text(&number),
                None if *decimal == ',' && text.contains('.') => {
                    bail!(INVALID_TEXT_REPRESENTATION, "\"{text}\" is not a number with a decimal comma")
                }
                None => self.values.push_text(text),
            }
        } else {
            self.values.push_text(text)
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        self.values.finish()
    }
}
