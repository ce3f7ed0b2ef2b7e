//! A query's findings in the dictionaries, carried over to all rows at once by the lists of each entry's uses.

use arrow::buffer::BooleanBuffer;

use super::entries::{EntrySet, Findings};
use crate::Result;
use crate::column::uses::UsesLayout;
use crate::column::{Column, LISTED_KINDS};

/// A bit for each of some rows.
pub(super) struct Marks {
    /// The rows that meet every clause.
    pub candidates: BooleanBuffer,
    /// The rows that match whatever else they hold. `None` for no row.
    pub sure: Option<BooleanBuffer>,
}

impl Marks {
    /// No number may be among the findings, as numbers have no lists.
    pub fn of_column(column: &Column, uses: &[UsesLayout; LISTED_KINDS], findings: &Findings) -> Result<Self> {
        let rows_of = |entries: &EntrySet| {
            let mut bits = vec![0; column.row_count().div_ceil(64)];
            uses.iter().zip(entries).try_for_each(|(uses, codes)| uses.mark(column, codes, &mut bits))?;
            Result::Ok(BooleanBuffer::new(bits.into(), 0, column.row_count()))
        };
        let mut clauses = findings.clauses.iter().map(rows_of);
        let first = clauses.next().unwrap_or_else(|| Ok(BooleanBuffer::new_set(column.row_count())))?;
        let candidates = clauses.try_fold(first, |all, next| next.map(|next| &all & &next))?;
        let has_sure = findings.sure.iter().any(|codes| !codes.is_empty());
        Ok(Self { candidates, sure: has_sure.then(|| rows_of(&findings.sure)).transpose()? })
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        let sure = self.sure.as_ref().map(|sure| sure.slice(start, rows));
        Self { candidates: self.candidates.slice(start, rows), sure }
    }
}
