//! Which granules of a column to ask the disk for ahead of time. The operating system does this for a plain scan, but
//! cannot foresee the granules that indexes kept. Asked for together, scattered pages arrive four times as fast.

use std::sync::Arc;

const GRANULES_AHEAD: usize = 32;

#[derive(Default)]
pub struct ReadAhead {
    /// The granules from which some column will be read, ascending.
    expected: Arc<[u32]>,
    /// How many of them this column has visited, and the last.
    visits: (usize, Option<usize>),
    /// How many of them have been asked for.
    asked: usize,
}

impl ReadAhead {
    pub fn new(expected: Arc<[u32]>) -> Self {
        Self { expected, ..Self::default() }
    }

    pub fn visit(&mut self, granule: usize) {
        if self.visits.1 != Some(granule) {
            self.visits = (self.visits.0 + 1, Some(granule));
        }
    }

    /// The granules to ask for, now that `granule` is about to be read. There are none for a column that filters
    /// have spared most granules so far.
    pub fn after(&mut self, granule: usize) -> &[u32] {
        let passed = self.expected.partition_point(|&expected| expected as usize <= granule);
        if 2 * self.visits.0 < passed || passed + GRANULES_AHEAD / 2 < self.asked {
            return &[];
        }
        let start = passed.max(self.asked);
        self.asked = self.expected.len().min(passed + GRANULES_AHEAD).max(start);
        &self.expected[start..self.asked]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_reads_ahead_once_and_only_while_it_is_needed() {
        let mut ahead = ReadAhead::new((0..100).map(|position| 3 * position).collect());
        ahead.visit(0);
        assert!(ahead.after(0).iter().copied().eq((1..=32).map(|position| 3 * position)));
        ahead.visit(3);
        assert!(ahead.after(3).is_empty(), "it was asked for already");
        ahead.visit(150);
        assert!(ahead.after(150).is_empty(), "most granules were not read");
    }
}
