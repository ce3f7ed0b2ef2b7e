//! A number for each selected row of a granule: of a key's value, or of a group.

use arrow::buffer::ScalarBuffer;
use drumlin_part::expand_runs;

pub(super) enum Ids {
    /// One for each run of rows. `ends` says how many rows lie in a run or before it.
    Runs {
        ends: Vec<u32>,
        ids: Vec<u32>,
    },
    Each(ScalarBuffer<u32>),
}

impl Ids {
    pub fn same(id: u32, rows: usize) -> Self {
        Self::Runs { ends: vec![rows as u32], ids: vec![id] }
    }

    /// Joins neighbouring runs that have the same number.
    pub fn of_runs(run_ends: &[u32], mut ids: Vec<u32>) -> Self {
        let (mut ends, mut last, mut previous) = (vec![0; ids.len()], 0, ids[0]);
        for (run, &end) in run_ends.iter().enumerate() {
            let id = ids[run];
            last += usize::from(id != previous);
            (ends[last], ids[last], previous) = (end, id, id);
        }
        ends.truncate(last + 1);
        ids.truncate(last + 1);
        Self::Runs { ends, ids }
    }

    /// Finds long runs that storage did not know of, such as those that a function makes of sorted rows.
    pub fn of_rows(ids: ScalarBuffer<u32>) -> Self {
        const PROBES: usize = 8;
        const RUN_ROWS_MIN: usize = 64;
        let repeats = |probe: usize| {
            let rest = &ids[probe * ids.len() / PROBES..];
            rest.get(..RUN_ROWS_MIN / 2).is_some_and(|rows| rows.iter().all(|&id| id == rows[0]))
        };
        if (0..PROBES).filter(|&probe| repeats(probe)).count() < PROBES - 2 {
            return Self::Each(ids);
        }
        let (mut ends, mut start) = (Vec::new(), 0);
        while let Some(&id) = ids.get(start) {
            if ends.len() * RUN_ROWS_MIN > ids.len() {
                return Self::Each(ids);
            }
            start += 16 * ids[start..].as_chunks::<16>().0.iter().take_while(|rows| **rows == [id; 16]).count();
            start += ids[start..].iter().take_while(|&&next| next == id).count();
            ends.push(start as u32);
        }
        Self::Runs { ids: ends.iter().map(|&end| ids[end as usize - 1]).collect(), ends }
    }

    /// One for each run, or for each row.
    pub fn numbers(&self) -> &[u32] {
        match self {
            Self::Runs { ids, .. } => ids,
            Self::Each(ids) => ids,
        }
    }

    pub fn into_each(self) -> ScalarBuffer<u32> {
        match self {
            Self::Runs { ends, ids } => expand_runs(&ends, &ids).into(),
            Self::Each(ids) => ids,
        }
    }
}

/// The rows of each run.
pub(super) fn spans(ends: &[u32]) -> impl Iterator<Item = std::ops::Range<usize>> {
    ends.iter().scan(0, |start, &end| Some(std::mem::replace(start, end as usize)..end as usize))
}
