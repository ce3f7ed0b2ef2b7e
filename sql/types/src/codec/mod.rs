//! The text and binary forms of values, as the protocol and COPY carry them.
//!
//! A codec is chosen once per column, and then reads or writes one value at a time without allocating.

mod binary;
mod composite;
mod json;
mod range;
mod reader;
mod scalar;
mod text;

use std::fmt;

use arrow::array::{ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::buffer::NullBuffer;
pub use reader::ColumnReader;
pub(crate) use scalar::{
    char_byte, char_text, fit_string, integer_out_of_range, invalid_text, parse_wide_integer, strip_digit_separators,
    trim_space,
};
pub use scalar::{parse_bool, write_float};

use crate::{Format, Result, Type, bail};

type WriteRow = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync>;

/// Writes the values of one array.
pub struct ColumnWriter {
    nulls: Option<NullBuffer>,
    write: WriteRow,
}

impl ColumnWriter {
    pub fn text(array: &ArrayRef, ty: &Type, format: &Format) -> Result<Self> {
        Self::new(array, ty, format, text::writer)
    }

    pub fn binary(array: &ArrayRef, ty: &Type, format: &Format) -> Result<Self> {
        Self::new(array, ty, format, binary::writer)
    }

    /// Writes what `to_json` gives.
    pub fn json(array: &ArrayRef, ty: &Type, format: &Format) -> Result<Self> {
        Self::new(array, ty, format, json::writer)
    }

    fn new(
        array: &ArrayRef,
        ty: &Type,
        format: &Format,
        choose: fn(&ArrayRef, &Type, &Format) -> Result<WriteRow>,
    ) -> Result<Self> {
        let nulls = array.logical_nulls();
        if array.logical_null_count() == array.len() {
            return Ok(Self { nulls, write: Box::new(|_, _| {}) });
        }
        check_form(array, ty)?;
        Ok(Self { nulls, write: choose(array, ty, format)? })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the value of a row that is not NULL, without a length before it.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        (self.write)(row, out);
    }

    fn write_or(&self, row: usize, null: &[u8], out: &mut Vec<u8>) {
        if self.is_null(row) { out.extend_from_slice(null) } else { self.write(row, out) }
    }
}

impl fmt::Debug for ColumnWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnWriter").finish_non_exhaustive()
    }
}

/// Turns a mistyped plan into an error, where a downcast would panic.
pub(crate) fn check_form(array: &ArrayRef, ty: &Type) -> Result<()> {
    if !array.data_type().equals_datatype(&ty.arrow()) {
        bail!(INTERNAL_ERROR, "a value of type {} is carried as {}", ty.name(), array.data_type());
    }
    Ok(())
}

/// An array of one row.
pub fn parse_value(text: &str, ty: &Type, format: &Format) -> Result<ArrayRef> {
    let mut reader = ColumnReader::new(ty, format);
    reader.push_text(text)?;
    reader.finish()
}

fn each<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + Send + Sync + 'static,
) -> WriteRow {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

fn each_bytes(array: &ArrayRef, write: impl Fn(&[u8], &mut Vec<u8>) + Send + Sync + 'static) -> WriteRow {
    let values = match array.as_string_view_opt() {
        Some(strings) => strings.clone().to_binary_view(),
        None => array.as_binary_view().clone(),
    };
    Box::new(move |row, out| write(values.value(row), out))
}
