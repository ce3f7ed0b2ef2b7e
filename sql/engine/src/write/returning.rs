//! RETURNING: gathers the rows that a step writes, and computes the list over them once the step is done.

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use drumlin_binder::Column;
use drumlin_part::{Reservation, Rows};
use drumlin_scan::part_error;
use drumlin_types::Result;

use super::run::Run;
use super::slot::{SlotId, batch_of};

pub(super) struct Returning {
    /// Takes the table's columns, whatever else the statement has in scope, then the table's old and new columns.
    pub slot: SlotId,
    pub table: SchemaRef,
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

    /// `found` are the columns that the statement read, the table's first. An insert has found none, and a delete
    /// has written none.
    pub fn push(&mut self, written: Option<&Rows>, found: &[ArrayRef], rows: usize) -> Result<()> {
        let Some(returning) = self.returning.filter(|_| rows > 0) else { return Ok(()) };
        let fields = returning.table.fields();
        let (width, in_scope) = (fields.len(), fields.len().max(found.len()));
        let new = |position: usize| Some(&written?.columns().get(position)?.1);
        let column = |position: usize| {
            let (array, position) = match position.checked_sub(in_scope) {
                None => (new(position).or(found.get(position)), position),
                Some(old) if old < width => (found.get(old), old),
                Some(later) => (new(later - width), later - width),
            };
            array.cloned().unwrap_or_else(|| new_null_array(fields[position].data_type(), rows))
        };
        let columns = match &returning.picks {
            Some(picks) => picks.iter().copied().map(column).collect(),
            None => (0..in_scope + 2 * width).map(column).collect(),
        };
        let batch = batch_of(columns, rows)?;
        self.memory.resize(self.memory.bytes() + batch.get_array_memory_size()).map_err(part_error)?;
        self.batches.push(batch);
        Ok(())
    }

    pub async fn finish(self, run: &Run) -> Result<Vec<RecordBatch>> {
        match self.returning {
            Some(returning) if returning.picks.is_none() && !self.batches.is_empty() => {
                run.over_slot(&returning.plan, returning.slot, self.batches).await
            }
            _ => Ok(self.batches),
        }
    }
}
