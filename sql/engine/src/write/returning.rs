//! RETURNING: gathers the rows that a step writes, and computes the list over them once the step is done.

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::logical_expr::LogicalPlan;
use drumlin_binder::Column;
use drumlin_part::{Reservation, Rows};
use drumlin_scan::part_error;
use drumlin_types::Result;
use futures::TryStreamExt;

use super::run::Run;
use super::slot::{SlotId, batch_of};

pub(super) struct Returning {
    /// Takes the table's columns, then whatever else the statement has in scope.
    pub slot: SlotId,
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
    /// If the list is of plain columns, their positions in the slot. It then needs no plan.
    pub picks: Option<Vec<usize>>,
}

pub(super) struct Returned<'a> {
    returning: Option<&'a Returning>,
    batches: Vec<RecordBatch>,
    memory: Reservation,
}

impl<'a> Returned<'a> {
    pub fn new(run: &Run, returning: Option<&'a Returning>) -> Self {
        Self { returning, batches: vec![], memory: Reservation::new(run.scope.activity.memory()) }
    }

    /// `found` are the columns that the statement read, the table's first. Those of `written` take their place.
    pub fn push(&mut self, written: Option<&Rows>, found: &[ArrayRef], rows: usize) -> Result<()> {
        let Some(returning) = self.returning.filter(|_| rows > 0) else { return Ok(()) };
        let written = written.map_or(&[][..], Rows::columns);
        let mut columns: Vec<_> =
            written.iter().map(|(_, array)| array).chain(found.iter().skip(written.len())).collect();
        if let Some(picks) = &returning.picks {
            columns = picks.iter().map(|&pick| columns[pick]).collect();
        }
        let batch = batch_of(columns.into_iter().cloned().collect(), rows)?;
        self.memory.resize(self.memory.bytes() + batch.get_array_memory_size()).map_err(part_error)?;
        self.batches.push(batch);
        Ok(())
    }

    pub async fn finish(self, run: &Run) -> Result<Vec<RecordBatch>> {
        match self.returning {
            Some(returning) if returning.picks.is_none() && !self.batches.is_empty() => {
                run.slots.fill(returning.slot, self.batches);
                Ok(run.stream(&returning.plan).await?.try_collect().await?)
            }
            _ => Ok(self.batches),
        }
    }
}
