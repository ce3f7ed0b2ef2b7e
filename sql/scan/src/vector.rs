//! The values of one expression for the selected rows of a granule.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use drumlin_part::Values;

use crate::error::Result;

/// Cheap to clone.
#[derive(Debug, Clone)]
pub(crate) enum Vector {
    /// One row that stands for all.
    Constant(ArrayRef),
    /// Positions in `entries`, which stay the same array throughout a segment and may repeat a value.
    Coded {
        codes: ScalarBuffer<u32>,
        entries: ArrayRef,
    },
    Plain(ArrayRef),
}

impl Vector {
    pub fn into_array(self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Constant(value) => Ok(Values::Constant(value).into_array(rows)?),
            Self::Coded { codes, entries } => pick(&entries, codes),
            Self::Plain(array) => Ok(array),
        }
    }
}

impl From<Values> for Vector {
    fn from(values: Values) -> Self {
        match values {
            Values::Constant(value) => Self::Constant(value),
            Values::Coded { codes, dictionary } => {
                Self::Coded { codes: codes.into(), entries: Arc::clone(dictionary.values()) }
            }
            Values::Plain(array) => Self::Plain(array),
        }
    }
}

pub(crate) fn pick(values: &ArrayRef, positions: impl Into<ScalarBuffer<u32>>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::new(positions.into(), None), None)?)
}
