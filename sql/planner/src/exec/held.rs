//! Rows that are kept in memory and count against the budget.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use drumlin_types::Result;
use futures::{StreamExt, TryStreamExt};

use super::{Batches, OperatorExec, batch_of, compacted, memory_limit};
use crate::planning::Plan;

/// One operator may hold one of so many parts of the memory limit. It copies its rows once more while it works.
const MEMORY_SHARES: usize = 5;

pub(super) enum Collected {
    All(HeldRows),
    /// All the rows again, from the first.
    TooMany(Batches),
}

pub(crate) struct HeldRows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl HeldRows {
    pub fn new(schema: SchemaRef, context: &TaskContext) -> Self {
        Self {
            schema,
            batches: Vec::new(),
            memory: MemoryConsumer::new("intermediate rows").register(context.memory_pool()),
        }
    }

    pub async fn collect(stream: SendableRecordBatchStream, context: &TaskContext) -> Result<Self> {
        let mut rows = Self::new(stream.schema(), context);
        let mut stream = compacted(stream, context);
        while let Some(batch) = stream.try_next().await? {
            rows.push(batch)?;
        }
        Ok(rows)
    }

    /// Reads `stream` for an operator that cannot spill, and that needs `row_bytes` more for each row. Its share of the
    /// memory is split among so many `sharers`.
    pub(super) async fn collect_if_small(
        stream: SendableRecordBatchStream,
        row_bytes: usize,
        context: &TaskContext,
        sharers: usize,
    ) -> Result<Collected> {
        let bytes_max = memory_limit(context) / MEMORY_SHARES / sharers;
        let (mut held, mut rows) = (Self::new(stream.schema(), context), 0);
        let mut rest = compacted(stream, context);
        while let Some(batch) = rest.try_next().await? {
            rows += batch.num_rows();
            if held.memory.size() + rows * row_bytes > bytes_max || held.push(batch.clone()).is_err() {
                let batches = held.drain().chain(futures::stream::iter([Ok(batch)])).chain(rest);
                return Ok(Collected::TooMany(batches.boxed()));
            }
        }
        Ok(Collected::All(held))
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            self.memory.try_grow(get_record_batch_memory_size(&batch))?;
            self.batches.push(batch);
        }
        Ok(())
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    pub fn row_count(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Hands the rows over, and the memory of each batch with it.
    pub fn drain(self) -> Batches {
        let Self { batches, memory, .. } = self;
        let release = move |batch| {
            memory.shrink(get_record_batch_memory_size(&batch));
            Ok(batch)
        };
        futures::stream::iter(batches.into_iter().map(release)).boxed()
    }

    /// The rows at `order`, in batches.
    pub(super) fn reordered(mut self, order: UInt32Array, batch_rows: usize) -> Result<Batches> {
        self.batches = vec![concat_batches(&self.schema, &self.batches)?];
        let starts = (0..order.len()).step_by(batch_rows);
        let batch = move |start: usize| {
            Ok(take_record_batch(&self.batches()[0], &order.slice(start, batch_rows.min(order.len() - start)))?)
        };
        Ok(futures::stream::iter(starts.map(batch)).boxed())
    }

    /// A plan that gives the columns at `positions`, as the fields of `schema`. One without a position is NULL.
    pub fn scan(self: Arc<Self>, positions: Vec<Option<usize>>, schema: SchemaRef) -> Plan {
        let row_count = self.row_count();
        OperatorExec::new("RowsExec", Arc::clone(&schema), 1, Vec::new(), move |_, _, _| {
            let (rows, positions, schema) = (Arc::clone(&self), positions.clone(), Arc::clone(&schema));
            let batch = move |index: usize| {
                let batch = &rows.batches[index];
                let column = |(position, field): (&Option<usize>, &FieldRef)| match position {
                    Some(position) => Arc::clone(batch.column(*position)),
                    None => new_null_array(field.data_type(), batch.num_rows()),
                };
                batch_of(&schema, positions.iter().zip(schema.fields()).map(column).collect(), batch.num_rows())
            };
            Ok(futures::stream::iter((0..self.batches.len()).map(batch)).boxed())
        })
        .described(move || format!("rows={row_count}"))
    }
}
