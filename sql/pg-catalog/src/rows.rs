//! Collects the rows of a computed table. Only the columns that the query reads are worked out.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float32Array, Int64Array, ListArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use drumlin_catalog::{Column, Nulls};
use drumlin_types::{ColumnReader, Format, Result, Type, item_field};

/// Adds a row: `row!(rows, name: value, ...)`. Columns that it leaves out are NULL or, if they cannot be, zero.
/// `row!(rows, + name: value)` adds to the last row.
#[macro_export]
macro_rules! row {
    ($rows:expr, + $($name:ident: $value:expr),+ $(,)?) => {{
        $(if let Some(cell) = $rows.cell(stringify!($name)) {
            *cell = $crate::Cell::from($value);
        })+
    }};
    ($rows:expr, $($cells:tt)+) => {{
        $rows.add();
        $crate::row!($rows, + $($cells)+);
    }};
}

#[derive(Debug, Clone, Default)]
pub enum Cell {
    #[default]
    Null,
    Bool(bool),
    /// Also a timestamp, in microseconds.
    Integer(i64),
    /// For a column of another type, that type's text form.
    Text(String),
    List(Vec<Cell>),
}

macro_rules! cells {
    ($($from:ty => $variant:ident),*) => {
        $(impl From<$from> for Cell {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}
cells!(bool => Bool, i16 => Integer, i32 => Integer, i64 => Integer, u16 => Integer, u32 => Integer);
cells!(&str => Text, &String => Text, String => Text, char => Text);

impl From<usize> for Cell {
    fn from(value: usize) -> Self {
        Self::Integer(value as i64)
    }
}

impl From<u64> for Cell {
    fn from(value: u64) -> Self {
        Self::Integer(value as i64)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Cell>> From<Vec<T>> for Cell {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

pub struct Rows<'a> {
    columns: Vec<(&'a Column, Vec<Cell>)>,
    len: usize,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(columns: impl Iterator<Item = &'a Column>) -> Self {
        Self { columns: columns.map(|column| (column, Vec::new())).collect(), len: 0 }
    }

    pub fn add(&mut self) {
        self.len += 1;
        self.columns.iter_mut().for_each(|(_, cells)| cells.push(Cell::Null));
    }

    /// The last row's cell in a column, if that column is wanted.
    pub fn cell(&mut self, name: &str) -> Option<&mut Cell> {
        self.columns.iter_mut().find(|(column, _)| column.name == name)?.1.last_mut()
    }

    /// The arrays, and their length.
    pub(crate) fn finish(self) -> Result<(Vec<ArrayRef>, usize)> {
        let array = |(column, mut cells): (&Column, Vec<Cell>)| {
            if column.nulls == Nulls::Refused {
                cells.iter_mut().filter(|cell| matches!(cell, Cell::Null)).for_each(|cell| *cell = zero(&column.ty));
            }
            to_array(cells, &column.ty)
        };
        Ok((self.columns.into_iter().map(array).collect::<Result<_>>()?, self.len))
    }
}

fn zero(ty: &Type) -> Cell {
    match ty.arrow() {
        DataType::Boolean => Cell::Bool(false),
        DataType::List(_) => Cell::List(Vec::new()),
        DataType::Utf8View | DataType::BinaryView => Cell::Text(String::new()),
        _ => Cell::Integer(0),
    }
}

pub(crate) fn to_array(cells: Vec<Cell>, ty: &Type) -> Result<ArrayRef> {
    let integers = || cells.iter().map(|cell| if let Cell::Integer(value) = cell { Some(*value) } else { None });
    let texts = || cells.iter().map(|cell| if let Cell::Text(text) = cell { Some(text.as_str()) } else { None });
    Ok(match (ty.arrow(), ty.element()) {
        (_, Some(element)) => {
            let nulls: NullBuffer = cells.iter().map(|cell| matches!(cell, Cell::List(_))).collect();
            let items = |cell| if let Cell::List(items) = cell { items } else { Vec::new() };
            let lists: Vec<Vec<Cell>> = cells.into_iter().map(items).collect();
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            let values = to_array(lists.into_iter().flatten().collect(), &element)?;
            Arc::new(ListArray::try_new(item_field(element.arrow()), offsets, values, Some(nulls))?)
        }
        (DataType::Boolean, _) => {
            let flags = cells.iter().map(|cell| if let Cell::Bool(flag) = cell { Some(*flag) } else { None });
            Arc::new(flags.collect::<BooleanArray>())
        }
        (DataType::Utf8View, _) => Arc::new(texts().collect::<StringViewArray>()),
        (DataType::Float32, _) => Arc::new(integers().map(|value| Some(value? as f32)).collect::<Float32Array>()),
        (form @ (DataType::Int16 | DataType::Int32 | DataType::Int64 | DataType::Timestamp(..)), _) => {
            cast(&integers().collect::<Int64Array>(), &form)?
        }
        _ => {
            let mut reader = ColumnReader::new(ty, &Format::default());
            for text in texts() {
                match text {
                    Some(text) => reader.push_text(text)?,
                    None => reader.push_null(),
                }
            }
            reader.finish()?
        }
    })
}
