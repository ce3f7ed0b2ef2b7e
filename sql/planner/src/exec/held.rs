//! Rows that are kept in memory and count against the budget.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use drumlin_types::Result;
use futures::{StreamExt, TryStreamExt};

use super::{Batches, OperatorExec, batch_of, compacted};
use crate::planning::Plan;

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

    pub fn bytes(&self) -> usize {
        self.memory.size()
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
