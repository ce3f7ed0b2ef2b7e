//! The groups whose hashes fall in one range, with their merged states.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::interleave;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::state::groups_accumulator;
use crate::error::Result;
use crate::vector::pick;

/// Groups are found by their hashes alone, and keys are then compared a column at a time.
pub(super) struct Shard {
    table: HashTable<Group>,
    /// The keys of the groups, in the order of their numbers.
    chunks: Vec<Chunk>,
    key_bytes: usize,
    /// Each with the number of its state's columns.
    states: Vec<(Box<dyn GroupsAccumulator>, usize)>,
}

struct Group {
    hash: u64,
    number: u32,
    chunk: u32,
}

struct Chunk {
    first_number: u32,
    keys: Vec<ArrayRef>,
}

impl Shard {
    pub fn new(functions: &[Arc<AggregateFunctionExpr>]) -> Result<Self> {
        let state =
            |function: &Arc<AggregateFunctionExpr>| Ok((groups_accumulator(function)?, function.state_fields()?.len()));
        let states = functions.iter().map(state).collect::<Result<_>>()?;
        Ok(Self { table: HashTable::new(), chunks: Vec::new(), key_bytes: 0, states })
    }

    /// Merges some `rows` of partial states. False if two different keys have one hash, which spoils the shard.
    pub fn merge(&mut self, keys: &[ArrayRef], states: &[ArrayRef], hashes: &[u64], rows: Vec<u32>) -> Result<bool> {
        let (first_number, chunk) = (self.table.len() as u32, self.chunks.len() as u32);
        if self.table.capacity() < self.table.len() + rows.len() {
            // Growing in large steps spares most of the rehashing.
            self.table.reserve(rows.len().max(2 * self.table.len()), |group| group.hash);
        }
        let (mut numbers, mut new_rows) = (Vec::with_capacity(rows.len()), Vec::new());
        let (mut known_rows, mut known_places) = (Vec::new(), Vec::new());
        for &row in &rows {
            let hash = hashes[row as usize];
            let number = match self.table.entry(hash, |group| group.hash == hash, |group| group.hash) {
                Entry::Occupied(entry) => {
                    known_rows.push(row);
                    known_places.push((entry.get().chunk as usize, entry.get().number as usize));
                    entry.get().number
                }
                Entry::Vacant(entry) => {
                    let number = first_number + new_rows.len() as u32;
                    new_rows.push(row);
                    entry.insert(Group { hash, number, chunk });
                    number
                }
            };
            numbers.push(number as usize);
        }
        if !new_rows.is_empty() {
            let keys = keys.iter().map(|key| Ok(compact(pick(key, new_rows.clone())?))).collect::<Result<Vec<_>>>()?;
            self.key_bytes += keys.iter().map(Array::get_array_memory_size).sum::<usize>();
            self.chunks.push(Chunk { first_number, keys });
        }
        if !known_rows.is_empty() && !self.holds(keys, &known_rows, known_places)? {
            return Ok(false);
        }
        let mut states = states.iter();
        for (accumulator, columns) in &mut self.states {
            let state = states.by_ref().take(*columns).map(|state| pick(state, rows.clone()));
            accumulator.merge_batch(&state.collect::<Result<Vec<_>>>()?, &numbers, None, self.table.len())?;
        }
        Ok(true)
    }

    /// Whether the `rows` of `keys` equal the keys of these groups, each given by its chunk and number.
    fn holds(&self, keys: &[ArrayRef], rows: &[u32], mut groups: Vec<(usize, usize)>) -> Result<bool> {
        groups.iter_mut().for_each(|(chunk, number)| *number -= self.chunks[*chunk].first_number as usize);
        for (column, key) in keys.iter().enumerate() {
            let chunks: Vec<&dyn Array> = self.chunks.iter().map(|chunk| &*chunk.keys[column]).collect();
            if distinct(&interleave(&chunks, &groups)?, &pick(key, rows.to_vec())?)?.true_count() > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn bytes(&self) -> usize {
        self.table.allocation_size() + self.key_bytes + self.states.iter().map(|(state, _)| state.size()).sum::<usize>()
    }

    /// The keys and results of all groups, as the columns of some batches.
    pub fn finish(mut self) -> Result<Vec<Vec<ArrayRef>>> {
        let results = self.states.iter_mut().map(|(state, _)| Ok(state.evaluate(EmitTo::All)?));
        let results = results.collect::<Result<Vec<_>>>()?;
        let with_results = |Chunk { first_number, mut keys }| {
            let rows = keys[0].len();
            keys.extend(results.iter().map(|result| result.slice(first_number as usize, rows)));
            keys
        };
        Ok(self.chunks.into_iter().map(with_results).collect())
    }
}

/// A copy that does not keep a whole dictionary in memory.
fn compact(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values,
    }
}
