//! Numbers the distinct values of one grouping key, in the order of their first appearance.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{FieldRef, Schema};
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

pub(super) struct Key {
    pub values: Box<dyn Interner>,
    /// The dictionary in use, and the number of each of its entries that a row has had.
    dictionary: Option<(ArrayRef, Vec<u32>)>,
}

impl Key {
    pub fn new(field: &FieldRef) -> Result<Self> {
        let data_type = field.data_type().clone();
        let values: Box<dyn Interner> = match data_type.primitive_width() {
            Some(2) => Box::new(IntegerKeys::<i16>::new(data_type)),
            Some(4) => Box::new(IntegerKeys::<i32>::new(data_type)),
            Some(8) => Box::new(IntegerKeys::<i64>::new(data_type)),
            Some(16) if data_type.is_numeric() => Box::new(IntegerKeys::<i128>::new(data_type)),
            _ => Box::new(new_group_values(Arc::new(Schema::new([field.clone()])), &GroupOrdering::None)?),
        };
        Ok(Self { values, dictionary: None })
    }

    pub fn ids(&mut self, key: &mut Operand, granule: &mut Granule) -> Result<Ids> {
        let (ends, values) = match key.runs(granule)? {
            Some(runs) => (Some(runs.ends), runs.values),
            None => (None, key.vector(granule)?),
        };
        let ids = match &values {
            Vector::Constant(value) => return Ok(Ids::same(self.values.intern(value)?[0], granule.rows())),
            Vector::Plain(values) => self.values.intern(values)?,
            Vector::Coded { codes, entries } => self.decode(codes, entries)?,
        };
        Ok(match ends {
            Some(ends) => Ids::of_runs(&ends, ids),
            None => Ids::of_rows(ids),
        })
    }

    /// Only the entries that are new are hashed.
    fn decode(&mut self, codes: &[u32], entries: &ArrayRef) -> Result<Vec<u32>> {
        const WAITING: u32 = UNSEEN - 1;
        self.dictionary.take_if(|(known, _)| !Arc::ptr_eq(known, entries));
        let (_, by_code) = self.dictionary.get_or_insert_with(|| (entries.clone(), vec![UNSEEN; entries.len()]));
        let by_code = &mut by_code[..];
        let (mut ids, largest) = look_up(by_code, codes);
        if largest != UNSEEN {
            return Ok(ids);
        }
        let unseen: Vec<usize> =
            BooleanBuffer::collect_bool(ids.len(), |row| ids[row] == UNSEEN).set_indices().collect();
        let mut new_codes = Vec::new();
        for &row in &unseen {
            let code = codes[row];
            if by_code[code as usize] == UNSEEN {
                by_code[code as usize] = WAITING;
                new_codes.push(code);
            }
        }
        let new_ids = self.values.intern(&pick(entries, new_codes.clone())?)?;
        new_codes.into_iter().zip(new_ids).for_each(|(code, id)| by_code[code as usize] = id);
        unseen.into_iter().for_each(|row| ids[row] = by_code[codes[row] as usize]);
        Ok(ids)
    }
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
