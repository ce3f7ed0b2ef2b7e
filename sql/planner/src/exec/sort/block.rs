//! Blocks: batches that are bounded in bytes as well as rows, and that share no memory.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use drumlin_types::Result;

use crate::exec::batch_of;

/// A block ends with the row that reaches one of these. A merge holds a block of each run.
pub(super) const BLOCK_ROWS: usize = 8192;
pub(super) const BLOCK_BYTES: usize = 256 << 10;

/// What a merge keeps for each row of a block, beyond its values and its key.
const ROW_BYTES: usize = 16;

pub(super) fn block_of(schema: &SchemaRef, columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
    batch_of(schema, columns.iter().map(with_own_strings).collect::<Result<_>>()?, rows)
}

pub(super) fn block_bytes(block: &RecordBatch) -> usize {
    get_record_batch_memory_size(block) + block.num_rows() * ROW_BYTES
}

/// Picking rows out of a column copies everything but its strings.
fn with_own_strings(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(_) => {
            let (field, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(field, offsets, with_own_strings(&items)?, nulls)?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(with_own_strings).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        _ => Arc::clone(array),
    })
}

/// The bytes that each row would take in a block.
pub(super) fn row_sizes(batch: &RecordBatch) -> Vec<usize> {
    let mut sizes = vec![ROW_BYTES; batch.num_rows()];
    batch.columns().iter().for_each(|column| add_sizes(column, &mut sizes));
    sizes
}

fn add_sizes(array: &ArrayRef, sizes: &mut [usize]) {
    match array.data_type() {
        DataType::Utf8View => add_string_sizes(array.as_string_view().lengths(), sizes),
        DataType::BinaryView => add_string_sizes(array.as_binary_view().lengths(), sizes),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let start = |row: usize| (list.value_offsets()[row] - list.value_offsets()[0]) as usize;
            let mut items = vec![0; start(list.len())];
            add_sizes(&list.values().slice(list.value_offsets()[0] as usize, items.len()), &mut items);
            for (row, size) in sizes.iter_mut().enumerate() {
                *size += size_of::<i32>() + items[start(row)..start(row + 1)].iter().sum::<usize>();
            }
        }
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|column| add_sizes(column, sizes)),
        other => {
            let average = || array.to_data().get_slice_memory_size().unwrap_or(0).div_ceil(array.len().max(1));
            let width = other.primitive_width().unwrap_or_else(average);
            sizes.iter_mut().for_each(|size| *size += width);
        }
    }
}

fn add_string_sizes(lengths: impl Iterator<Item = u32>, sizes: &mut [usize]) {
    sizes.iter_mut().zip(lengths).for_each(|(size, length)| *size += size_of::<u128>() + length as usize);
}

/// Cuts rows of these `sizes` into ranges, each with its bytes. A range ends with the row that reaches a limit.
pub(super) fn cut(
    sizes: impl IntoIterator<Item = usize>,
    rows_max: usize,
    bytes_max: usize,
) -> Vec<(Range<usize>, usize)> {
    let (mut ranges, mut start, mut end, mut bytes) = (Vec::new(), 0, 0, 0);
    for size in sizes {
        (end, bytes) = (end + 1, bytes + size);
        if end - start >= rows_max || bytes >= bytes_max {
            ranges.push((start..end, bytes));
            (start, bytes) = (end, 0);
        }
    }
    ranges.extend((start < end).then_some((start..end, bytes)));
    ranges
}
