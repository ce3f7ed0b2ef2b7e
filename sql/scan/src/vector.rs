//! The values of one expression for the selected rows of a granule.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use drumlin_part::{Values, expand_runs};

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

    pub fn pick(&self, positions: Vec<u32>) -> Result<Self> {
        Ok(match self {
            Self::Constant(_) => self.clone(),
            Self::Coded { codes, entries } => Self::Coded {
                codes: positions.iter().map(|&at| codes[at as usize]).collect(),
                entries: entries.clone(),
            },
            Self::Plain(array) => Self::Plain(pick(array, positions)?),
        })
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

/// The values of a granule's selected rows, one for each run of rows.
#[derive(Debug, Clone)]
pub(crate) struct Runs {
    /// How many rows lie in each run or before it. No run is empty.
    pub ends: ScalarBuffer<u32>,
    pub values: Vector,
}

impl Runs {
    pub fn of_one(value: ArrayRef, rows: usize) -> Self {
        Self { ends: vec![rows as u32].into(), values: Vector::Constant(value) }
    }

    pub fn expand(self) -> Result<Vector> {
        let expand = |values: &[u32]| expand_runs(&self.ends, values);
        Ok(match &self.values {
            Vector::Coded { codes, entries } => Vector::Coded { codes: expand(codes).into(), entries: entries.clone() },
            Vector::Plain(values) if values.len() > 1 => {
                Vector::Plain(pick(values, expand(&(0..values.len() as u32).collect::<Vec<_>>()))?)
            }
            Vector::Plain(value) | Vector::Constant(value) => Vector::Constant(value.clone()),
        })
    }
}

/// Cuts rows wherever a run of either side ends. Gives the ends of the pieces, and the run that holds each on each side.
pub(crate) fn common_runs(left: &[u32], right: &[u32]) -> (Vec<u32>, [Vec<u32>; 2]) {
    let most = left.len() + right.len();
    let (mut ends, mut lefts, mut rights) = (vec![0; most], vec![0; most], vec![0; most]);
    let (mut pieces, mut at_left, mut at_right) = (0, 0, 0);
    while let (Some(&left), Some(&right)) = (left.get(at_left), right.get(at_right)) {
        (ends[pieces], lefts[pieces], rights[pieces]) = (left.min(right), at_left as u32, at_right as u32);
        pieces += 1;
        at_left += usize::from(left <= right);
        at_right += usize::from(right <= left);
    }
    [&mut ends, &mut lefts, &mut rights].into_iter().for_each(|list| list.truncate(pieces));
    (ends, [lefts, rights])
}

pub(crate) fn pick(values: &ArrayRef, positions: impl Into<ScalarBuffer<u32>>) -> Result<ArrayRef> {
    Ok(take(values, &UInt32Array::new(positions.into(), None), None)?)
}

/// A copy that does not keep a whole dictionary or granule in memory.
pub(crate) fn compact(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values,
    }
}
