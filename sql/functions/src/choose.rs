//! Picking each row from one of two columns.

use arrow::array::{Array, ArrayData, ArrayRef, BooleanArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{ArrowNativeType, DataType};
use drumlin_types::Result;

use crate::call::Argument;

impl Argument {
    /// The rows that are not NULL.
    pub fn validity(&self, rows: usize) -> BooleanBuffer {
        match self.array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            None => BooleanBuffer::new_set(rows),
            Some(_) if self.is_constant => BooleanBuffer::new_unset(rows),
            Some(nulls) => nulls.into_inner(),
        }
    }
}

/// The rows of `first` where `mask` is set, and those of `second` elsewhere.
pub(crate) fn choose(mask: &BooleanBuffer, first: &Argument, second: &Argument) -> Result<Argument> {
    let (rows, data_type) = (mask.len(), first.array.data_type());
    let values = match (mask.count_set_bits(), data_type.primitive_width()) {
        (0, _) => return Ok(second.clone()),
        (count, _) if count == rows => return Ok(first.clone()),
        (_, Some(2)) => blend::<i16>(mask, first, second),
        (_, Some(4)) => blend::<i32>(mask, first, second),
        (_, Some(8)) => blend::<i64>(mask, first, second),
        _ if matches!(data_type, DataType::Decimal128(..)) => blend::<i128>(mask, first, second),
        _ => return Ok(Argument::from(zip(&BooleanArray::new(mask.clone(), None), first, second)?)),
    };
    let has_nulls = first.array.null_count() + second.array.null_count() > 0;
    let nulls =
        has_nulls.then(|| NullBuffer::new(&(mask & &first.validity(rows)) | &(&!mask & &second.validity(rows))));
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).nulls(nulls).add_buffer(values).build()?).into())
}

/// Arrow's own kernel copies run by run, which is slow where the mask looks random.
fn blend<T: ArrowNativeType>(mask: &BooleanBuffer, first: &Argument, second: &Argument) -> Buffer {
    let (chosen, other) = (first.array.to_data(), second.array.to_data());
    let (chosen, other) = (chosen.buffer::<T>(0), other.buffer::<T>(0));
    let mut values = if second.is_constant { vec![other[0]; mask.len()] } else { other[..mask.len()].to_vec() };
    mask.set_indices().for_each(|row| values[row] = chosen[first.index(row)]);
    Buffer::from_vec(values)
}

impl From<ArrayRef> for Argument {
    fn from(array: ArrayRef) -> Argument {
        Argument { array, is_constant: false }
    }
}
