//! Tables that a kept plan reads and each run fills anew: the written rows for RETURNING, the conflicting rows for
//! ON CONFLICT, and the result of a CTE that writes.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use drumlin_binder::{Column, Table};
use drumlin_types::Result;
use parking_lot::Mutex;

pub(super) type SlotId = usize;

/// One run's contents, as an extension of its session configuration.
#[derive(Debug, Default)]
pub(super) struct Slots(Mutex<HashMap<SlotId, Vec<RecordBatch>>>);

impl Slots {
    pub fn fill(&self, id: SlotId, batches: Vec<RecordBatch>) {
        self.0.lock().insert(id, batches);
    }
}

/// A slot whose fields have `types`, and whose leading fields can be named as `columns`.
pub(super) fn slot_table(id: SlotId, types: impl IntoIterator<Item = DataType>, columns: Vec<Column>) -> Table {
    Table::new(provider_as_source(Arc::new(SlotTable { id, schema: numbered_schema(types) })), columns)
}

fn numbered_schema(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(position, ty)| Field::new(position.to_string(), ty, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A batch whose columns are known by position alone.
pub(super) fn batch_of(arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    batch_with(numbered_schema(arrays.iter().map(|array| array.data_type().clone())), arrays, rows)
}

/// Works without columns too.
pub(super) fn batch_with(schema: SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, arrays, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

#[derive(Debug)]
struct SlotTable {
    id: SlotId,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for SlotTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let batches = state.config().get_extension::<Slots>().and_then(|slots| slots.0.lock().get(&self.id).cloned());
        let batches = batches.ok_or_else(|| internal_datafusion_err!("rows are read before they are written"))?;
        let renamed = |batch: &RecordBatch| batch_with(self.schema(), batch.columns().to_vec(), batch.num_rows());
        let batches = batches.iter().map(renamed).collect::<Result<_>>()?;
        Ok(MemorySourceConfig::try_new_exec(&[batches], self.schema(), projection.cloned())?)
    }
}
