//! Numbers the combinations of several keys, by pairing up their numbers.

use arrow::array::ArrayRef;
use drumlin_part::expand_runs;
use foldhash::HashMap;

use super::ids::Ids;
use super::keys::{Key, KeyValues, UNSEEN, look_up};
use crate::error::Result;
use crate::vector::{common_runs, pick};

/// The most cells of the grid in which pairs are found without hashing.
const GRID_CELLS_MAX: usize = 1 << 18;

/// A lone key numbers all entries of a dictionary, if there are at most so many for each row of its first granule.
const ENTRIES_PER_ROW_MAX: usize = 16;

/// One of several keys numbers all entries of a dictionary up to this size. More would thin out the grid.
const PAIRED_ENTRIES_MAX: usize = 256;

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
    /// `first` are the keys of the first granule, which has `rows` selected.
    pub fn new(first: &[KeyValues], rows: usize) -> Result<Self> {
        let codes_max = if first.len() == 1 { ENTRIES_PER_ROW_MAX * rows } else { PAIRED_ENTRIES_MAX };
        let keys = first.iter().map(|first| Key::new(first, codes_max));
        Ok(Self { keys: keys.collect::<Result<_>>()?, pairs: first.iter().skip(1).map(|_| Pairs::default()).collect() })
    }

    pub fn accepts(&self, values: &[KeyValues]) -> bool {
        self.keys.iter().zip(values).all(|(key, values)| key.accepts(values))
    }

    /// Whether a group may have no row.
    pub fn has_gaps(&self) -> bool {
        matches!(self.keys[..], [Key::Codes(_)])
    }

    /// Without keys there is one group, even of no rows.
    pub fn len(&self) -> usize {
        match self.pairs.last() {
            Some(pairs) => pairs.known.len(),
            None => self.keys.first().map_or(1, Key::len),
        }
    }

    pub fn bytes(&self) -> usize {
        self.keys.iter().map(Key::bytes).chain(self.pairs.iter().map(Pairs::bytes)).sum()
    }

    pub fn assign(&mut self, values: Vec<KeyValues>, rows: usize) -> Result<Assigned> {
        let (mut ids, mut groups) = (Ids::same(0, rows), 1);
        for (position, (key, values)) in self.keys.iter_mut().zip(values).enumerate() {
            let next = key.ids(values)?;
            (ids, groups) = match position.checked_sub(1).map(|before| &mut self.pairs[before]) {
                None => (next, key.len()),
                Some(pairs) => (pairs.combine(ids, groups, next, key.len()), pairs.known.len()),
            };
        }
        Ok(Assigned { ids, groups, wide: Vec::new() })
    }

    /// The key columns, with a row for each group.
    pub fn into_keys(self) -> Result<Vec<ArrayRef>> {
        let mut columns = self.keys.into_iter().map(Key::into_values).collect::<Result<Vec<_>>>()?;
        let Some(last) = self.pairs.last() else { return Ok(columns) };
        let mut ids: Vec<u32> = (0..last.known.len() as u32).collect();
        for (pairs, column) in self.pairs.iter().zip(&mut columns[1..]).rev() {
            let (before, own): (Vec<u32>, Vec<u32>) = ids.iter().map(|&id| pairs.known[id as usize]).unzip();
            *column = pick(column, own)?;
            ids = before;
        }
        columns[0] = pick(&columns[0], ids)?;
        Ok(columns)
    }
}

#[derive(Default)]
struct Pairs {
    /// By number.
    known: Vec<(u32, u32)>,
    /// For each left and each right side, the number of its first pair. One key often decides the other, and then no
    /// pair is ever hashed.
    firsts: [Vec<u32>; 2],
    others: HashMap<(u32, u32), u32>,
    /// Repeats the numbers, at `left << row_bits | right`.
    grid: Vec<u32>,
    row_bits: u32,
}

impl Pairs {
    fn combine(&mut self, left: Ids, left_count: usize, right: Ids, right_count: usize) -> Ids {
        match (left, right) {
            (Ids::Runs { ends: left_ends, ids: left }, Ids::Runs { ends: right_ends, ids: right }) => {
                let (ends, [lefts, rights]) = common_runs(&left_ends, &right_ends);
                let (left, right) = (look_up(&left, &lefts).0, look_up(&right, &rights).0);
                Ids::Runs { ends, ids: self.numbers(&left, left_count, &right, right_count) }
            }
            (left, right) => {
                Ids::Each(self.numbers(&left.into_each(), left_count, &right.into_each(), right_count).into())
            }
        }
    }

    fn numbers(&mut self, left: &[u32], left_count: usize, right: &[u32], right_count: usize) -> Vec<u32> {
        self.firsts[0].resize(left_count, UNSEEN);
        self.firsts[1].resize(right_count, UNSEEN);
        let row_bits = right_count.next_power_of_two().ilog2();
        if left_count << row_bits > GRID_CELLS_MAX {
            return left.iter().zip(right).map(|(&left, &right)| self.number(left, right)).collect();
        }
        if row_bits != self.row_bits {
            self.row_bits = row_bits;
            self.grid.clear();
        }
        self.grid.resize(left_count << row_bits, UNSEEN);
        let cells: Vec<u32> = left.iter().zip(right).map(|(left, right)| left << row_bits | right).collect();
        let (mut ids, largest) = look_up(&self.grid, &cells);
        if largest == UNSEEN {
            for (id, &cell) in ids.iter_mut().zip(&cells).filter(|(id, _)| **id == UNSEEN) {
                if self.grid[cell as usize] == UNSEEN {
                    self.grid[cell as usize] = self.number(cell >> row_bits, cell & ((1 << row_bits) - 1));
                }
                *id = self.grid[cell as usize];
            }
        }
        ids
    }

    #[inline]
    fn number(&mut self, left: u32, right: u32) -> u32 {
        let ([of_left, of_right], next) = (&mut self.firsts, self.known.len() as u32);
        let (of_left, of_right) = (&mut of_left[left as usize], &mut of_right[right as usize]);
        let is_it = |first: u32| self.known.get(first as usize) == Some(&(left, right));
        let id = match (*of_left, *of_right) {
            (_, first) if is_it(first) => return first,
            (first, _) if is_it(first) => return first,
            (UNSEEN, _) | (_, UNSEEN) => {
                (*of_left, *of_right) = (next.min(*of_left), next.min(*of_right));
                next
            }
            _ => *self.others.entry((left, right)).or_insert(next),
        };
        self.known.extend((id == next).then_some((left, right)));
        id
    }

    fn bytes(&self) -> usize {
        let numbers = self.firsts.iter().map(Vec::capacity).sum::<usize>() + self.grid.capacity();
        (numbers + 2 * self.known.capacity() + 4 * self.others.capacity()) * size_of::<u32>()
    }
}
