//! Window functions over sorted rows.
//!
//! DataFusion's operator for whole partitions holds all its input at once, outside the memory budget. This one holds
//! only the partition that has not ended yet.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use drumlin_functions::{QueryContext, with_window_session};
use drumlin_types::Result;
use futures::{StreamExt, TryStreamExt};

use super::{Batches, HeldRows, OperatorExec, batch_of, evaluate_all, read};
use crate::planning::Plan;

/// Over more rows than this, other work and a cancellation get their turn before each function.
const PAUSE_ROWS: usize = 1 << 15;

/// Adds the results of `calls` to `input`, in which rows with equal `partition_by` come together and in their order.
pub(crate) fn window(input: Plan, partition_by: Vec<PhysicalExprRef>, calls: Vec<Arc<dyn WindowExpr>>) -> Result<Plan> {
    let added = calls.iter().map(|call| Ok(call.field()?)).collect::<Result<Vec<_>>>()?;
    let schema = Arc::new(Schema::new([&input.schema().fields()[..], &added].concat()));
    let names: Vec<_> = calls.iter().map(|call| call.name()).collect();
    let description = names.join(", ");
    let partitions = input.output_partitioning().partition_count();
    let operator = OperatorExec::new(
        "WindowExec",
        Arc::clone(&schema),
        partitions,
        vec![input],
        move |inputs, partition, context| {
            let batch_rows = context.session_config().batch_size();
            let windows = Windows {
                input: read(&inputs[0], partition, Arc::clone(&context))?.fuse().boxed(),
                open: HeldRows::new(inputs[0].schema(), &context),
                partition_by: partition_by.clone(),
                calls: calls.clone(),
                schema: Arc::clone(&schema),
                context,
            };
            let step = async |mut windows: Windows| {
                Ok::<_, drumlin_types::Error>(windows.next_rows().await?.map(|rows| (rows, windows)))
            };
            let in_batches = move |rows: RecordBatch| {
                let starts = (0..rows.num_rows()).step_by(batch_rows);
                futures::stream::iter(
                    starts.map(move |start| Ok(rows.slice(start, batch_rows.min(rows.num_rows() - start)))),
                )
            };
            Ok(futures::stream::try_unfold(windows, step).map_ok(in_batches).try_flatten().boxed())
        },
    );
    Ok(operator.described(move || description.clone()))
}

struct Windows {
    input: Batches,
    /// The rows that have come since the last result.
    open: HeldRows,
    partition_by: Vec<PhysicalExprRef>,
    calls: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    context: Arc<TaskContext>,
}

impl Windows {
    /// The results for one or more whole partitions.
    async fn next_rows(&mut self) -> Result<Option<RecordBatch>> {
        let mut rest = HeldRows::new(Arc::clone(self.open.schema()), &self.context);
        while let Some(batch) = self.input.try_next().await? {
            let last_start = self.partitions(&batch)?.last().map_or(0, |last| last.start);
            if last_start > 0 {
                self.open.push(batch.slice(0, last_start))?;
                rest.push(batch.slice(last_start, batch.num_rows() - last_start))?;
                break;
            }
            self.open.push(batch)?;
        }
        let ended = std::mem::replace(&mut self.open, rest);
        if ended.row_count() == 0 {
            return Ok(None);
        }
        let rows = concat_batches(ended.schema(), ended.batches())?;
        let partitions: Vec<_> =
            self.partitions(&rows)?.into_iter().map(|range| rows.slice(range.start, range.len())).collect();
        let mut columns = rows.columns().to_vec();
        for call in &self.calls {
            if rows.num_rows() > PAUSE_ROWS {
                tokio::task::yield_now().await;
            }
            let query = self.context.session_config().options().extensions.get::<QueryContext>();
            let session = query.map(|query| Arc::clone(&query.hooks));
            columns.push(with_window_session(session, || evaluate(call.as_ref(), &partitions))?);
        }
        batch_of(&self.schema, columns, rows.num_rows()).map(Some)
    }

    fn partitions(&self, rows: &RecordBatch) -> Result<Vec<std::ops::Range<usize>>> {
        if self.partition_by.is_empty() {
            return Ok(std::iter::once(0..rows.num_rows()).collect());
        }
        Ok(partition(&evaluate_all(&self.partition_by, rows)?)?.ranges())
    }
}

fn evaluate(call: &dyn WindowExpr, partitions: &[RecordBatch]) -> Result<ArrayRef> {
    let results = partitions.iter().map(|rows| call.evaluate(rows)).collect::<Result<Vec<ArrayRef>, _>>()?;
    Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
