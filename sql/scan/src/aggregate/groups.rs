//! Numbers the combinations of several keys, by pairing up their numbers.

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;

use super::integer_keys::Numbering;
use super::keys::{Ids, Key, UNSEEN};
use crate::error::Result;
use crate::vector::{Vector, pick};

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
    rows: usize,
    wide: Vec<usize>,
}

impl Assigned {
    /// The form that DataFusion's accumulators take.
    pub fn indices(&mut self) -> &[usize] {
        if self.wide.is_empty() {
            self.wide = match &self.ids {
                Ids::Same(id) => vec![*id as usize; self.rows],
                Ids::Each(ids) => ids.iter().map(|&id| id as usize).collect(),
            };
        }
        &self.wide
    }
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

    pub fn assign(&mut self, vectors: &[Vector], rows: usize) -> Result<Assigned> {
        let (mut ids, mut groups) = (Ids::Same(0), 1);
        for (position, (key, vector)) in self.keys.iter_mut().zip(vectors).enumerate() {
            let next = key.ids(vector)?;
            (ids, groups) = match position.checked_sub(1).map(|before| &mut self.pairs[before]) {
                None => (next, key.values.len()),
                Some(pairs) => (pairs.combine(ids, groups, next, key.values.len()), pairs.numbering.values.len()),
            };
        }
        Ok(Assigned { ids, groups, rows, wide: Vec::new() })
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
        let (mut left, right) = match (left, right) {
            (Ids::Same(left), Ids::Same(right)) => return Ids::Same(self.numbering.number(pack(left, right))),
            (Ids::Same(left), Ids::Each(right)) => (vec![left; right.len()], right),
            (Ids::Each(left), Ids::Same(right)) => {
                let rows = left.len();
                (left, vec![right; rows])
            }
            (Ids::Each(left), Ids::Each(right)) => (left, right),
        };
        let row_bits = right_count.next_power_of_two().ilog2();
        if left_count << row_bits > GRID_CELLS_MAX {
            let packed: Vec<i64> = left.iter().zip(&right).map(|(&left, &right)| pack(left, right)).collect();
            return Ids::Each(self.numbering.numbers(&packed));
        }
        if row_bits != self.row_bits {
            self.row_bits = row_bits;
            self.grid.clear();
        }
        self.grid.resize(left_count << row_bits, UNSEEN);
        let grid = &mut self.grid[..];
        for (left, right) in left.iter_mut().zip(right) {
            let cell = &mut grid[(*left << row_bits | right) as usize];
            if *cell == UNSEEN {
                *cell = self.numbering.number(pack(*left, right));
            }
            *left = *cell;
        }
        Ids::Each(left)
    }
}

fn pack(left: u32, right: u32) -> i64 {
    i64::from(left) << 32 | i64::from(right)
}

fn unpack(pair: i64) -> (u32, u32) {
    ((pair >> 32) as u32, pair as u32)
}
