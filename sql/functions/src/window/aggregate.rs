//! Any aggregate over any frames.
//!
//! Each distinct frame is one group of the aggregate's state. Short frames are fed their rows. Long ones are fed the states
//! of aligned blocks from a segment tree, so that a frame costs the logarithm of its length and nothing is ever subtracted.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::logical_expr::EmitTo;
use drumlin_types::{Result, require_memory};

use super::frame::{Frames, Runs, Subset};
use super::session::check_cancelled;
use crate::aggregate::{State, data_types};
use crate::array::take_columns;

/// How many blocks of one level of the tree make a block of the next.
const FANOUT: usize = 4;
/// The tree is built if feeding rows would visit each more often than this.
const DIRECT_VISITS_MAX: usize = 32;
/// About how many rows or blocks are fed at once.
const FEED_ROWS: usize = 1 << 16;

pub(super) fn evaluate(
    state: &State,
    inputs: &[ArrayRef],
    filter: Option<&ArrayRef>,
    frames: &Frames,
) -> Result<ArrayRef> {
    let passing = filter.map(|filter| Subset::new(frames.rows(), |row| filter.as_boolean().value(row)));
    let inputs = passing.as_ref().map_or_else(|| Ok(inputs.to_vec()), |passing| take_columns(inputs, &passing.rows))?;
    let (mut distinct, mut frame_of_row): (Vec<Runs>, Vec<usize>) = Default::default();
    for row in 0..frames.rows() {
        if (row + 1).is_multiple_of(FEED_ROWS) {
            check_cancelled()?;
        }
        let runs = passing.as_ref().map_or_else(|| frames.of(row), |passing| passing.renumber(frames.of(row)));
        if distinct.last() != Some(&runs) {
            distinct.push(runs);
        }
        frame_of_row.push(distinct.len() - 1);
    }

    let types = data_types(&inputs);
    let visits: usize = distinct.iter().flatten().map(Range::len).sum();
    let tree = (visits > DIRECT_VISITS_MAX * frames.rows()).then(|| Tree::new(state, &inputs, &types)).transpose()?;
    let (mut results, mut sources, mut groups, mut first) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let mut result_bytes = 0;
    for (frame, runs) in distinct.iter().enumerate() {
        for run in runs.iter().cloned() {
            match &tree {
                Some(tree) => tree.cover(0, run, &mut sources),
                None => sources.extend(run),
            }
        }
        groups.resize(sources.len(), frame - first);
        if sources.len() >= FEED_ROWS || frame + 1 == distinct.len() {
            if frame + 1 < distinct.len() {
                check_cancelled()?;
            }
            let mut states = state.create(&types)?;
            match &tree {
                Some(tree) => states.merge(&take_columns(&tree.states, &sources)?, &groups, frame + 1 - first)?,
                None => states.update(&take_columns(&inputs, &sources)?, &groups, frame + 1 - first)?,
            }
            results.push(states.finish(EmitTo::All)?);
            // Lists over growing frames take memory that grows with the square of the rows.
            result_bytes += results.last().map_or(0, |result| result.get_array_memory_size());
            require_memory(result_bytes)?;
            (first, sources, groups) = (frame + 1, Vec::new(), Vec::new());
        }
    }
    Ok(take_columns(&[concat_all(results.iter())?], &frame_of_row)?.remove(0))
}

fn concat_all<'a>(arrays: impl Iterator<Item = &'a ArrayRef>) -> Result<ArrayRef> {
    Ok(concat(&arrays.map(|array| array.as_ref()).collect::<Vec<&dyn Array>>())?)
}

/// The states of single rows, then those of blocks of `FANOUT` rows, of blocks of those blocks, and so on.
struct Tree {
    states: Vec<ArrayRef>,
    level_starts: Vec<usize>,
}

impl Tree {
    fn new(state: &State, inputs: &[ArrayRef], types: &[DataType]) -> Result<Tree> {
        let mut width = inputs[0].len();
        let mut levels = vec![state.states_of(inputs, &(0..width).collect::<Vec<_>>(), width)?];
        let mut level_starts = vec![0];
        while width >= FANOUT {
            check_cancelled()?;
            let (mut blocks, below) = (state.create(types)?, levels.len() - 1);
            let groups: Vec<usize> = (0..width).map(|block| block / FANOUT).collect();
            level_starts.push(level_starts[below] + width);
            width = width.div_ceil(FANOUT);
            blocks.merge(&levels[below], &groups, width)?;
            levels.push(blocks.state(EmitTo::All)?);
        }
        let states = (0..levels[0].len()).map(|column| concat_all(levels.iter().map(|level| &level[column])));
        Ok(Tree { states: states.collect::<Result<_>>()?, level_starts })
    }

    /// Appends, from left to right, the fewest states that cover these blocks of a level.
    fn cover(&self, level: usize, blocks: Range<usize>, out: &mut Vec<usize>) {
        let (above, base) = (blocks.start.div_ceil(FANOUT)..blocks.end / FANOUT, self.level_starts[level]);
        if above.is_empty() {
            return out.extend(base + blocks.start..base + blocks.end);
        }
        out.extend(base + blocks.start..base + above.start * FANOUT);
        self.cover(level + 1, above.clone(), out);
        out.extend(base + above.end * FANOUT..base + blocks.end);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int32Array;
    use arrow::datatypes::Int64Type;
    use drumlin_types::Type;
    use itertools::Itertools;

    use super::*;

    #[test]
    fn the_tree_covers_every_run() {
        let state = crate::aggregate::sum_state(&Type::Integer);
        for rows in [1, 3, 4, 5, 16, 17, 63, 70] {
            let values: Vec<i32> = (1..=rows).map(|row| row * row * row).collect();
            let tree = Tree::new(&state, &[Arc::new(Int32Array::from(values.clone()))], &[DataType::Int32]).unwrap();
            let sums = tree.states[0].as_primitive::<Int64Type>();
            for (start, end) in (0..=values.len()).tuple_combinations() {
                let mut blocks = Vec::new();
                tree.cover(0, start..end, &mut blocks);
                let expected: i32 = values[start..end].iter().sum();
                assert_eq!(blocks.iter().map(|block| sums.value(*block)).sum::<i64>(), i64::from(expected));
            }
        }
    }
}
