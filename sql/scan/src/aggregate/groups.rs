//! Numbers the combinations of several keys, by pairing up their numbers.

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use drumlin_part::expand_runs;

use super::ids::Ids;
use super::integer_keys::Numbering;
use super::keys::{Key, UNSEEN, look_up};
use crate::error::Result;
use crate::granule::Granule;
use crate::operand::Operand;
use crate::vector::{common_runs, pick};

/// The most cells of the grid in which pairs are found without hashing.
const GRID_CELLS_MAX: usize = 1 << 18;

pub(super) struct Groups {
    keys: Vec<Key>,
    /// Each pairs the combinations of the keys before with the next key.
    pairs: Vec<Pairs>,
}

/// The groups of a granule's selected rows.
pub(super) struct Assigned {
    pub ids: Ids,
    /// How many groups there are so far.
    pub groups: usize,
    wide: Vec<usize>,
}

impl Assigned {
    /// The form that DataFusion's accumulators take.
    pub fn indices(&mut self) -> &[usize] {
        if self.wide.is_empty() {
            self.wide = match &self.ids {
                Ids::Runs { ends, ids } => widen(&expand_runs(ends, ids)),
                Ids::Each(ids) => widen(ids),
            };
        }
        &self.wide
    }
}

pub(super) fn widen(ids: &[u32]) -> Vec<usize> {
    ids.iter().map(|&id| id as usize).collect()
}

impl Groups {
    pub fn new(fields: &[FieldRef]) -> Result<Self> {
        let keys = fields.iter().map(Key::new).collect::<Result<_>>()?;
        Ok(Self { keys, pairs: fields.iter().skip(1).map(|_| Pairs::default()).collect() })
    }

    /// Without keys there is one group, even of no rows.
    pub fn len(&self) -> usize {
        match self.pairs.last() {
            Some(pairs) => pairs.numbering.values.len(),
            None => self.keys.first().map_or(1, |key| key.values.len()),
        }
    }

    pub fn bytes(&self) -> usize {
        let pairs = self.pairs.iter().map(|pairs| pairs.numbering.bytes() + size_of_val(&pairs.grid[..]));
        self.keys.iter().map(|key| key.values.bytes()).chain(pairs).sum()
    }

    pub fn assign(&mut self, operands: &mut [Operand], granule: &mut Granule) -> Result<Assigned> {
        let (mut ids, mut groups) = (Ids::same(0, granule.rows()), 1);
        for (position, (key, operand)) in self.keys.iter_mut().zip(operands).enumerate() {
            let next = key.ids(operand, granule)?;
            (ids, groups) = match position.checked_sub(1).map(|before| &mut self.pairs[before]) {
                None => (next, key.values.len()),
                Some(pairs) => (pairs.combine(ids, groups, next, key.values.len()), pairs.numbering.values.len()),
            };
        }
        Ok(Assigned { ids, groups, wide: Vec::new() })
    }

    /// The key columns, with a row for each group.
    pub fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        let mut columns = self.keys.iter_mut().map(|key| key.values.take()).collect::<Result<Vec<_>>>()?;
        let Some(last) = self.pairs.last() else { return Ok(columns) };
        let mut ids: Vec<u32> = (0..last.numbering.values.len() as u32).collect();
        for (pairs, column) in self.pairs.iter().zip(&mut columns[1..]).rev() {
            let split = |&id: &u32| unpack(pairs.numbering.values[id as usize]);
            let (before, own): (Vec<u32>, Vec<u32>) = ids.iter().map(split).unzip();
            *column = pick(column, own)?;
            ids = before;
        }
        columns[0] = pick(&columns[0], ids)?;
        Ok(columns)
    }
}

#[derive(Default)]
struct Pairs {
    numbering: Numbering<i64>,
    /// Repeats what `numbering` has, at `left << row_bits | right`.
    grid: Vec<u32>,
    row_bits: u32,
}

impl Pairs {
    fn combine(&mut self, left: Ids, left_count: usize, right: Ids, right_count: usize) -> Ids {
        match (left, right) {
            (Ids::Runs { ends: left_ends, ids: left }, Ids::Runs { ends: right_ends, ids: right }) => {
                let (ends, [lefts, rights]) = common_runs(&left_ends, &right_ends);
                let (left, right) = (look_up(&left, &lefts).0, look_up(&right, &rights).0);
                Ids::Runs { ends, ids: self.numbers(left, left_count, &right, right_count) }
            }
            (left, right) => Ids::Each(self.numbers(left.into_each(), left_count, &right.into_each(), right_count)),
        }
    }

    fn numbers(&mut self, mut left: Vec<u32>, left_count: usize, right: &[u32], right_count: usize) -> Vec<u32> {
        let row_bits = right_count.next_power_of_two().ilog2();
        if left_count << row_bits > GRID_CELLS_MAX {
            let packed: Vec<i64> = left.iter().zip(right).map(|(&left, &right)| pack(left, right)).collect();
            return self.numbering.numbers(&packed);
        }
        if row_bits != self.row_bits {
            self.row_bits = row_bits;
            self.grid.clear();
        }
        self.grid.resize(left_count << row_bits, UNSEEN);
        left.iter_mut().zip(right).for_each(|(left, right)| *left = *left << row_bits | right);
        let (cells, (mut ids, largest)) = (&left, look_up(&self.grid, &left));
        if largest == UNSEEN {
            for (id, &cell) in ids.iter_mut().zip(cells).filter(|(id, _)| **id == UNSEEN) {
                let known = &mut self.grid[cell as usize];
                if *known == UNSEEN {
                    *known = self.numbering.number(pack(cell >> row_bits, cell & ((1 << row_bits) - 1)));
                }
                *id = *known;
            }
        }
        ids
    }
}

fn pack(left: u32, right: u32) -> i64 {
    i64::from(left) << 32 | i64::from(right)
}

fn unpack(pair: i64) -> (u32, u32) {
    ((pair >> 32) as u32, pair as u32)
}
