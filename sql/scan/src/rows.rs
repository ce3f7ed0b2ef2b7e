//! The scan that emits its rows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;

use crate::columns::batch;
use crate::error::Result;
use crate::exec::{BATCH_ROWS, Step, Worker};
use crate::granule::Granule;
use crate::operand::Operand;
use crate::scan::Scan;
use crate::work::Cursor;

/// Computes the output for granules, and gathers it into full batches that hold no more text than their own.
pub(crate) struct Batches {
    outputs: Vec<Operand>,
    pending: BatchCoalescer,
}

impl Batches {
    pub fn new(outputs: &[PhysicalExprRef], scan: &Arc<Scan>, schema: SchemaRef) -> Result<Self> {
        Ok(Self { outputs: Operand::for_each(outputs, scan)?, pending: BatchCoalescer::new(schema, BATCH_ROWS) })
    }

    pub fn push(&mut self, granule: &mut Granule) -> Result<()> {
        let columns = Operand::arrays(&mut self.outputs, granule)?;
        Ok(self.pending.push_batch(batch(&self.pending.schema(), columns, granule.rows())?)?)
    }

    pub fn next_full(&mut self) -> Option<RecordBatch> {
        self.pending.next_completed_batch()
    }

    pub fn finish(&mut self) -> Result<Step> {
        self.pending.finish_buffered_batch()?;
        Ok(self.next_full().map_or(Step::Done, Step::Emit))
    }
}

pub(crate) struct RowWorker {
    batches: Batches,
    rows_wanted: usize,
}

impl RowWorker {
    pub fn new(batches: Batches, limit: Option<usize>) -> Self {
        Self { batches, rows_wanted: limit.unwrap_or(usize::MAX) }
    }
}

impl Worker for RowWorker {
    fn step(&mut self, cursor: &mut Cursor) -> Result<Step> {
        if let Some(batch) = self.batches.next_full() {
            return Ok(Step::Emit(batch));
        }
        let place = if self.rows_wanted > 0 { cursor.advance()? } else { None };
        let Some(place) = place else { return self.batches.finish() };
        if let Some(mut granule) = cursor.select(place)? {
            granule.keep_first(self.rows_wanted);
            self.rows_wanted -= granule.rows();
            self.batches.push(&mut granule)?;
        }
        Ok(Step::Continue)
    }
}
