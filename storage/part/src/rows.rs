//! Rows in memory.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::{FilterBuilder, cast, concat, take};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use xxhash_rust::xxh3::xxh3_64;

use crate::layout::unknown_column;
use crate::{ColumnId, Error, Result, TableLayout};

/// Arrays of one length, by column. A column may be an Arrow dictionary array whose values have the column's type.
#[derive(Clone, Debug)]
pub struct Rows {
    len: usize,
    columns: Vec<(ColumnId, ArrayRef)>,
}

impl Rows {
    pub fn new(len: usize, columns: Vec<(ColumnId, ArrayRef)>) -> Result<Self> {
        match columns.iter().find(|(_, array)| array.len() != len) {
            Some((id, array)) => Err(Error::Invalid(format!("column {id} has {} rows, not {len}", array.len()))),
            None => Ok(Self { len, columns }),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory that the arrays keep alive.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|(_, array)| array.get_array_memory_size()).sum()
    }

    pub fn columns(&self) -> &[(ColumnId, ArrayRef)] {
        &self.columns
    }

    /// A plain array of any column of the layout, even one that these rows predate or that is derived.
    pub fn column(&self, layout: &TableLayout, id: ColumnId) -> Result<ArrayRef> {
        conform(self.column_or_dictionary(layout, id)?, layout.data_type(id)?)
    }

    pub(crate) fn column_or_dictionary(&self, layout: &TableLayout, id: ColumnId) -> Result<ArrayRef> {
        if let Some((_, array)) = self.columns.iter().find(|(column, _)| *column == id) {
            return Ok(array.clone());
        }
        if let Some(column) = layout.column(id) {
            return repeat(&column.missing_value(), self.len);
        }
        let derived = layout.derived_column(id).ok_or_else(|| unknown_column(id))?;
        derived.compute(self.len, |&input| self.column(layout, input))
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        let columns = self.columns.iter().map(|(id, array)| Ok((*id, predicate.filter(array)?)));
        Ok(Self { len: predicate.count(), columns: columns.collect::<Result<_>>()? })
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        Self { len, columns: self.columns.iter().map(|(id, array)| (*id, array.slice(offset, len))).collect() }
    }

    /// The layout's columns of all pieces, holding on to none of the pieces' strings.
    pub fn concat(layout: &TableLayout, pieces: &[Self]) -> Result<Self> {
        let columns = layout.columns.iter().map(|column| {
            let arrays = pieces.iter().map(|piece| piece.column(layout, column.id)).collect::<Result<Vec<_>>>()?;
            Ok((column.id, compact(&concat_arrays(&arrays, &column.data_type)?)?))
        });
        Ok(Self { len: pieces.iter().map(Self::len).sum(), columns: columns.collect::<Result<_>>()? })
    }

    /// Arrow's stream format, with the ids as names. It has no checksum.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let arrays = self.columns.iter().map(|(_, array)| compact(array)).collect::<Result<Vec<_>>>()?;
        let field = |(id, array): &(ColumnId, ArrayRef)| Field::new(id.to_string(), array.data_type().clone(), true);
        let schema = Arc::new(Schema::new(self.columns.iter().map(field).collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(self.len));
        // Not 8: Arrow copies nested intervals as 128-bit integers, and panics unless they are aligned as such.
        let least_padding = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
        let mut writer = StreamWriter::try_new_with_options(vec![], &schema, least_padding)?;
        writer.write(&RecordBatch::try_new_with_options(schema, arrays, &options)?)?;
        Ok(writer.into_inner()?)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let malformed = || Error::Invalid("stored rows are malformed".into());
        // Arrow panics on some malformed streams. Its `StreamReader` would also allocate any length that they claim.
        let read = std::panic::catch_unwind(|| StreamDecoder::new().decode(&mut Buffer::from(bytes)));
        let batch = read.map_err(|_| malformed())??.ok_or_else(malformed)?;
        let ids = batch.schema_ref().fields().iter().map(|field| field.name().parse().map_err(|_| malformed()));
        let columns = ids.zip(batch.columns()).map(|(id, array)| Ok((id?, array.clone())));
        Self::new(batch.num_rows(), columns.collect::<Result<_>>()?)
    }
}

/// Expands a dictionary and mends the names of nested fields. Any other difference of type is an error.
pub(crate) fn conform(array: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        Ok(array)
    } else if let Some(dictionary) = array.as_any_dictionary_opt() {
        conform(take(dictionary.values(), dictionary.keys(), None)?, data_type)
    } else if array.data_type().equals_datatype(data_type) {
        Ok(cast(&array, data_type)?)
    } else {
        Err(Error::Invalid(format!("a column of type {data_type} was given values of type {}", array.data_type())))
    }
}

pub(crate) fn concat_arrays(arrays: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    if arrays.is_empty() {
        return Ok(arrow::array::new_empty_array(data_type));
    }
    Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

pub(crate) fn take_rows(array: &dyn Array, rows: Vec<u32>) -> Result<ArrayRef> {
    Ok(take(array, &UInt32Array::from(rows), None)?)
}

/// `None` if none of the rows is NULL.
pub(crate) fn gather_nulls(nulls: Option<&NullBuffer>, rows: &[u32]) -> Option<NullBuffer> {
    let nulls = nulls?;
    let present = BooleanBuffer::collect_bool(rows.len(), |index| nulls.is_valid(rows[index] as usize));
    Some(NullBuffer::new(present)).filter(|nulls| nulls.null_count() > 0)
}

/// Up to `count` ascending row numbers, evenly spread but with no period that the data could share.
pub(crate) fn sample_rows(rows: u64, count: u64) -> impl Iterator<Item = u64> {
    let count = count.min(rows);
    (0..count).map(move |index| index * rows / count + xxh3_64(&index.to_le_bytes()) % (rows / count))
}

/// The first row, `len` times.
pub(crate) fn repeat(value: &dyn Array, len: usize) -> Result<ArrayRef> {
    take_rows(value, vec![0; len])
}

/// Drops the bytes of strings that the array does not use.
#[recursive::recursive]
fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(_) | DataType::Struct(_) => {
            let data = take_rows(array, (0..array.len() as u32).collect())?.to_data();
            let child =
                |data: &arrow::array::ArrayData| Ok(compact(&arrow::array::make_array(data.clone()))?.to_data());
            let children = data.child_data().iter().map(child).collect::<Result<_>>()?;
            arrow::array::make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
