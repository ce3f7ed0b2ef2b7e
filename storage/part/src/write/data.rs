//! A column in memory, in the form in which it will be stored.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;

use crate::encoding::ordinal::{Number, from_ordinals};
use crate::encoding::{Malformed, flat};
use crate::rows::{gather_nulls, take_rows};
use crate::{Error, Result};

pub struct ColumnData {
    pub data_type: DataType,
    pub content: Content,
}

pub enum Content {
    /// The ordinal of a NULL is arbitrary.
    Numbers {
        number: Number,
        ordinals: Vec<i64>,
        nulls: Option<NullBuffer>,
    },
    /// `entries` are flat, sorted and all in use. NULL is the last, if present.
    Coded {
        codes: Vec<u32>,
        entries: ArrayRef,
    },
    Flat(ArrayRef),
}

impl ColumnData {
    pub fn array(&self, rows: &[u32]) -> Result<ArrayRef> {
        let flat = match &self.content {
            Content::Numbers { ordinals, nulls, .. } => {
                return from_ordinals(gather(ordinals, rows), gather_nulls(nulls.as_ref(), rows), &self.data_type);
            }
            Content::Coded { codes, entries } => take(entries, &UInt32Array::from(gather(codes, rows)), None)?,
            Content::Flat(values) => take_rows(values, rows.to_vec())?,
        };
        flat::unflatten(flat, &self.data_type).map_err(|Malformed(reason)| Error::Invalid(reason.into()))
    }

    /// Tells whether two rows have equal values.
    pub fn equality(&self) -> Box<dyn Fn(u32, u32) -> bool + '_> {
        match &self.content {
            Content::Numbers { number, ordinals, nulls } => {
                let value = move |row: u32| {
                    let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row as usize));
                    is_valid.then(|| number.equal_ordinals(ordinals[row as usize]))
                };
                Box::new(move |a, b| value(a) == value(b))
            }
            Content::Coded { codes, .. } => Box::new(|a, b| codes[a as usize] == codes[b as usize]),
            Content::Flat(values) => {
                let values = flat::as_bytes(values);
                Box::new(move |a, b| {
                    let value = |row: u32| values.is_valid(row as usize).then(|| values.value(row as usize));
                    value(a) == value(b)
                })
            }
        }
    }
}

pub fn gather<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

/// Gives each NULL the ordinal of its neighbour, which widens no range and breaks no run.
pub fn fill_nulls(ordinals: &mut [i64], nulls: &NullBuffer) {
    let mut previous = nulls.valid_indices().next().map_or(0, |row| ordinals[row]);
    for (ordinal, is_valid) in ordinals.iter_mut().zip(nulls) {
        previous = if is_valid { *ordinal } else { previous };
        *ordinal = previous;
    }
}
