//! Where a merge put each row.

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::MergeInput;

/// Takes at most two bytes a row, and four more for an input that was sorted again.
#[derive(Default)]
pub struct RowMoves {
    inputs: Vec<(Option<Arc<RoaringBitmap>>, Origin)>,
    /// For each sorted run, the rows of the new part that came from it. A run's rows keep their order.
    targets: Vec<RoaringBitmap>,
}

/// How the live rows of an input, numbered from 0, became rows of sorted runs.
pub enum Origin {
    InOrder { run: usize },
    Sorted(Vec<SortedStretch>),
}

pub struct SortedStretch {
    first_rank: u32,
    run: usize,
    places: Vec<u32>,
}

impl SortedStretch {
    pub fn new(first_rank: u32, run: usize, order: &[u32]) -> Self {
        let mut places = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&from, to)| places[from as usize] = to);
        Self { first_rank, run, places }
    }
}

/// Adds rows that lie after all those in `targets`.
pub fn record(targets: &mut RoaringBitmap, first: u32, rows: u32) {
    /// From this length on, adding a range beats adding each row.
    const RANGE_ROWS_MIN: u32 = 16;
    if rows >= RANGE_ROWS_MIN || targets.append(first..first + rows).is_err() {
        targets.insert_range(first..first + rows);
    }
}

impl RowMoves {
    pub(super) fn new(inputs: &[MergeInput], origins: Vec<Origin>, targets: Vec<RoaringBitmap>) -> Self {
        Self { inputs: inputs.iter().map(|input| input.deleted.clone()).zip(origins).collect(), targets }
    }

    /// The row of the new part that a row of an input became. `None` if it was deleted.
    pub fn target(&self, input: usize, row: u32) -> Option<u32> {
        let (deleted, origin) = self.inputs.get(input)?;
        let rank = match deleted {
            Some(deleted) if deleted.contains(row) => return None,
            Some(deleted) => row - deleted.rank(row) as u32,
            None => row,
        };
        let (run, place) = match origin {
            Origin::InOrder { run } => (*run, rank),
            Origin::Sorted(stretches) => {
                let stretch = &stretches[stretches.partition_point(|s| s.first_rank <= rank).checked_sub(1)?];
                (stretch.run, *stretch.places.get((rank - stretch.first_rank) as usize)?)
            }
        };
        self.targets[run].select(place)
    }
}
