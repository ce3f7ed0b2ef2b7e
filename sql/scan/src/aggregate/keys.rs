//! Numbers the values of one grouping key. Equal values may get several numbers, since a later stage joins them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{Field, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::ids::Ids;
use super::integer_keys::IntegerKeys;
use crate::error::Result;
use crate::granule::Granule;
use crate::operand::Operand;
use crate::vector::{Vector, pick};

pub(super) const UNSEEN: u32 = u32::MAX;

/// Numbers the values of plain arrays.
pub(super) trait Interner: Send {
    fn intern(&mut self, values: &ArrayRef) -> Result<Vec<u32>>;
    fn len(&self) -> usize;
    fn bytes(&self) -> usize;
    /// The values, by number.
    fn take(&mut self) -> Result<ArrayRef>;
}

impl Interner for Box<dyn GroupValues> {
    fn intern(&mut self, values: &ArrayRef) -> Result<Vec<u32>> {
        let mut ids = Vec::with_capacity(values.len());
        (**self).intern(std::slice::from_ref(values), &mut ids)?;
        Ok(ids.into_iter().map(|id| id as u32).collect())
    }

    fn len(&self) -> usize {
        (**self).len()
    }

    fn bytes(&self) -> usize {
        self.size()
    }

    fn take(&mut self) -> Result<ArrayRef> {
        Ok(self.emit(EmitTo::All)?.remove(0))
    }
}

/// A key's values for the selected rows of a granule.
pub(super) struct KeyValues {
    /// Where the runs end, if there is a value for each run and not for each row.
    ends: Option<ScalarBuffer<u32>>,
    values: Vector,
}

impl KeyValues {
    pub fn read(key: &mut Operand, granule: &mut Granule) -> Result<Self> {
        let (ends, values) = match key.runs(granule)? {
            Some(runs) => (Some(runs.ends), runs.values),
            None => (None, key.vector(granule)?),
        };
        let is_constant = matches!(values, Vector::Constant(_));
        Ok(Self { ends: if is_constant { Some(vec![granule.rows() as u32].into()) } else { ends }, values })
    }

    pub fn entries(&self) -> Option<&ArrayRef> {
        match &self.values {
            Vector::Coded { entries, .. } => Some(entries),
            _ => None,
        }
    }
}

/// The entries of a dictionary are never compared or hashed here, so a key serves one dictionary only.
pub(super) enum Key {
    Values(Box<dyn Interner>),
    /// The codes are the numbers, so some numbers may have no row.
    Codes(ArrayRef),
    /// Numbers only the codes that rows have.
    SomeCodes {
        entries: ArrayRef,
        by_code: Vec<u32>,
        codes: Vec<u32>,
    },
}

impl Key {
    /// `first` are the first values to come. Up to `codes_max` entries are numbered whether or not rows have them.
    pub fn new(first: &KeyValues, codes_max: usize) -> Result<Self> {
        let (Vector::Constant(values) | Vector::Plain(values) | Vector::Coded { entries: values, .. }) = &first.values;
        let data_type = values.data_type().clone();
        Ok(match (first.entries().cloned(), data_type.primitive_width()) {
            (Some(entries), _) if entries.len() <= codes_max => Self::Codes(entries),
            (Some(entries), _) => Self::SomeCodes { by_code: vec![0; entries.len()], entries, codes: Vec::new() },
            (_, Some(2)) => Self::Values(Box::new(IntegerKeys::<i16>::new(data_type))),
            (_, Some(4)) => Self::Values(Box::new(IntegerKeys::<i32>::new(data_type))),
            (_, Some(8)) => Self::Values(Box::new(IntegerKeys::<i64>::new(data_type))),
            (_, Some(16)) if data_type.is_numeric() => Self::Values(Box::new(IntegerKeys::<i128>::new(data_type))),
            _ => Self::Values(Box::new(new_group_values(
                Arc::new(Schema::new(vec![Field::new("key", data_type, true)])),
                &GroupOrdering::None,
            )?)),
        })
    }

    pub fn accepts(&self, values: &KeyValues) -> bool {
        match (self, values.entries()) {
            (Self::Values(_), entries) => entries.is_none(),
            (Self::Codes(known) | Self::SomeCodes { entries: known, .. }, entries) => {
                entries.is_some_and(|entries| Arc::ptr_eq(known, entries))
            }
        }
    }

    /// The key must accept the values.
    pub fn ids(&mut self, KeyValues { ends, values }: KeyValues) -> Result<Ids> {
        let ids: ScalarBuffer<u32> = match (self, values) {
            (Self::Values(known), Vector::Constant(values) | Vector::Plain(values)) => known.intern(&values)?.into(),
            (Self::Codes(_), Vector::Coded { codes, .. }) => codes,
            (Self::SomeCodes { by_code, codes: known, .. }, Vector::Coded { codes, .. }) => {
                number_codes(&codes, by_code, known).into()
            }
            _ => return Err(internal_datafusion_err!("a key was given values of another form").into()),
        };
        Ok(match ends {
            Some(ends) => Ids::of_runs(&ends, ids.into()),
            None => Ids::of_rows(ids),
        })
    }

    /// How many numbers there are.
    pub fn len(&self) -> usize {
        match self {
            Self::Values(values) => values.len(),
            Self::Codes(entries) => entries.len(),
            Self::SomeCodes { codes, .. } => codes.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Values(values) => values.bytes(),
            Self::Codes(_) => 0,
            Self::SomeCodes { by_code, codes, .. } => (by_code.len() + codes.capacity()) * size_of::<u32>(),
        }
    }

    /// The values, by number.
    pub fn into_values(self) -> Result<ArrayRef> {
        match self {
            Self::Values(mut values) => values.take(),
            Self::Codes(entries) => Ok(entries),
            Self::SomeCodes { entries, codes, .. } => pick(&entries, codes),
        }
    }
}

/// `by_code` holds one more than the number of each code in `known`, and zero for the others.
fn number_codes(codes: &[u32], by_code: &mut [u32], known: &mut Vec<u32>) -> Vec<u32> {
    let mut count = known.len();
    known.resize(count + codes.len(), 0);
    // Without a branch, since a new code comes at random.
    let number = |&code: &u32| {
        let slot = &mut by_code[code as usize];
        known[count] = code;
        count += usize::from(*slot == 0);
        *slot = std::hint::select_unpredictable(*slot == 0, count as u32, *slot);
        *slot - 1
    };
    let ids = codes.iter().map(number).collect();
    known.truncate(count);
    ids
}

/// The table's value at each position, and the largest of those.
#[multiversion::multiversion(targets = "simd")]
pub(super) fn look_up(table: &[u32], positions: &[u32]) -> (Vec<u32>, u32) {
    let (mut found, mut largest) = (vec![0; positions.len()], 0);
    let Some(last) = table.len().checked_sub(1) else { return (found, largest) };
    for (found, &position) in found.iter_mut().zip(positions) {
        // Every position is within the table. Saying so spares a branch, which lets the loop vectorize.
        *found = table[last.min(position as usize)];
        largest = largest.max(*found);
    }
    (found, largest)
}
