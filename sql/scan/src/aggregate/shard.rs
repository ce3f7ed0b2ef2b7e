//! The groups whose hashes fall in one range, with their merged states.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use arrow::compute::kernels::cmp::distinct;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::hashes::HashNumbers;
use super::state::groups_accumulator;
use crate::error::Result;
use crate::vector::{compact, pick};

/// Groups are found by their hashes alone, and keys are then compared a column at a time.
pub(super) struct Shard {
    table: HashNumbers,
    /// The keys of the groups, in the order of their numbers.
    chunks: Vec<Chunk>,
    key_bytes: usize,
    /// Each with the number of its state's columns.
    states: Vec<(Box<dyn GroupsAccumulator>, usize)>,
}

struct Chunk {
    first_number: usize,
    keys: Vec<ArrayRef>,
}

impl Shard {
    pub fn new(functions: &[Arc<AggregateFunctionExpr>]) -> Result<Self> {
        let state =
            |function: &Arc<AggregateFunctionExpr>| Ok((groups_accumulator(function)?, function.state_fields()?.len()));
        let states = functions.iter().map(state).collect::<Result<_>>()?;
        Ok(Self { table: HashNumbers::default(), chunks: Vec::new(), key_bytes: 0, states })
    }

    /// Merges some `rows` of partial states. False if two different keys have one hash, which spoils the shard.
    pub fn merge(&mut self, keys: &[ArrayRef], states: &[ArrayRef], hashes: &[u64], rows: Vec<u32>) -> Result<bool> {
        let first_number = self.table.len();
        let numbers = self.table.numbers(&rows.iter().map(|&row| hashes[row as usize]).collect::<Vec<_>>());
        let (mut new_rows, mut known_rows, mut known_numbers) = (Vec::with_capacity(rows.len()), vec![], vec![]);
        for (&row, &number) in rows.iter().zip(&numbers) {
            if number == first_number + new_rows.len() {
                new_rows.push(row);
            } else {
                known_rows.push(row);
                known_numbers.push(number);
            }
        }
        if !new_rows.is_empty() {
            let keys = keys.iter().map(|key| Ok(compact(pick(key, new_rows.clone())?))).collect::<Result<Vec<_>>>()?;
            self.key_bytes += keys.iter().map(Array::get_array_memory_size).sum::<usize>();
            self.chunks.push(Chunk { first_number, keys });
        }
        if !known_rows.is_empty() && !self.holds(keys, &known_rows, &known_numbers)? {
            return Ok(false);
        }
        let mut states = states.iter();
        for (accumulator, columns) in &mut self.states {
            let state = states.by_ref().take(*columns).map(|state| pick(state, rows.clone()));
            accumulator.merge_batch(&state.collect::<Result<Vec<_>>>()?, &numbers, None, self.table.len())?;
        }
        Ok(true)
    }

    /// Whether the `rows` of `keys` equal the keys of the groups with these `numbers`.
    fn holds(&self, keys: &[ArrayRef], rows: &[u32], numbers: &[usize]) -> Result<bool> {
        let place = |&number: &usize| {
            let chunk = self.chunks.partition_point(|chunk| chunk.first_number <= number) - 1;
            (chunk, number - self.chunks[chunk].first_number)
        };
        let groups: Vec<_> = numbers.iter().map(place).collect();
        for (column, key) in keys.iter().enumerate() {
            let chunks: Vec<&dyn Array> = self.chunks.iter().map(|chunk| &*chunk.keys[column]).collect();
            if distinct(&interleave(&chunks, &groups)?, &pick(key, rows.to_vec())?)?.true_count() > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.key_bytes + self.states.iter().map(|(state, _)| state.size()).sum::<usize>()
    }

    /// The keys and results of all groups, as the columns of some batches.
    pub fn finish(mut self) -> Result<Vec<Vec<ArrayRef>>> {
        let results = self.states.iter_mut().map(|(state, _)| Ok(state.evaluate(EmitTo::All)?));
        let results = results.collect::<Result<Vec<_>>>()?;
        let with_results = |Chunk { first_number, mut keys }| {
            let rows = keys[0].len();
            keys.extend(results.iter().map(|result| result.slice(first_number, rows)));
            keys
        };
        Ok(self.chunks.into_iter().map(with_results).collect())
    }
}
