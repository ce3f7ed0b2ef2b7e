//! What a reader hands out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{BooleanBuffer, NullBuffer};

use crate::Result;
use crate::encoding::bits;
use crate::rows::{gather_nulls, repeat, take_rows};

/// Some rows of a granule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    /// Ascending, and counted from the granule's first row.
    Rows(Vec<u32>),
}

impl Selection {
    pub fn len(&self, granule_rows: usize) -> usize {
        self.rows().map_or(granule_rows, <[u32]>::len)
    }

    pub fn is_empty(&self) -> bool {
        self.rows().is_some_and(<[u32]>::is_empty)
    }

    /// `None` for all rows.
    pub fn rows(&self) -> Option<&[u32]> {
        match self {
            Self::All => None,
            Self::Rows(rows) => Some(rows),
        }
    }

    pub fn from_mask(mask: &BooleanBuffer) -> Self {
        if mask.count_set_bits() == mask.len() { Self::All } else { Self::Rows(bits::positions(mask)) }
    }

    pub fn to_mask(&self, granule_rows: usize) -> BooleanBuffer {
        let Self::Rows(rows) = self else { return BooleanBuffer::new_set(granule_rows) };
        let mut mask = bits::empty_mask(granule_rows);
        rows.iter().for_each(|&row| bits::set_bit(&mut mask, row as usize, true));
        bits::into_buffer(mask, granule_rows)
    }

    /// Widens `bits`, one for each selected row, to one for each row of the granule.
    pub(crate) fn spread(&self, bits: BooleanBuffer, granule_rows: usize) -> BooleanBuffer {
        let Self::Rows(rows) = self else { return bits };
        Self::Rows(bits.set_indices().map(|index| rows[index]).collect()).to_mask(granule_rows)
    }
}

/// Which of the selected `rows` are NULL, given the rows of the granule that are not.
pub(crate) fn select_nulls(present: Option<BooleanBuffer>, rows: Option<&[u32]>) -> Option<NullBuffer> {
    let nulls = present.map(NullBuffer::new);
    rows.map_or_else(|| nulls.clone(), |rows| gather_nulls(nulls.as_ref(), rows))
}

/// The selected rows of one column.
#[derive(Clone, Debug)]
pub enum Values {
    /// One row, which stands for all.
    Constant(ArrayRef),
    /// A column with a dictionary always reads as this. Numbers never have one.
    Coded {
        codes: Vec<u32>,
        dictionary: Arc<Dictionary>,
    },
    Plain(ArrayRef),
}

impl Values {
    pub fn into_array(self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Constant(value) => repeat(&value, rows),
            Self::Coded { codes, dictionary } => take_rows(dictionary.values(), codes),
            Self::Plain(array) => Ok(array),
        }
    }
}

/// The selected rows of one column, with one value for each run of equal rows.
#[derive(Clone, Debug)]
pub struct Runs {
    /// How many of the selected rows lie in each run or before it. No run is empty.
    pub ends: Vec<u32>,
    pub values: Values,
}

/// The distinct values of one column in one segment. Every code is less than its length.
#[derive(Debug)]
pub struct Dictionary {
    pub(crate) values: ArrayRef,
    pub(crate) flat: ArrayRef,
}

impl Dictionary {
    /// Sorted, and of the column's type. NULL, if present, is the last entry.
    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

/// What is known of a column in each granule of a segment.
#[derive(Debug)]
pub struct Bounds {
    /// The least value that is not NULL. NULL if there is none, or if it is not known.
    pub min: ArrayRef,
    /// Likewise the greatest, which for floats may be NaN.
    pub max: ArrayRef,
    pub rows: Vec<u32>,
    pub nulls: Vec<u32>,
    /// If false, `min` and `max` enclose the values but may not be among them: long strings are cut.
    pub exact: bool,
}
