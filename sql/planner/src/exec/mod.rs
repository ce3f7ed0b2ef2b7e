//! The operators that DataFusion lacks or cannot bound. Each is a function from input streams to a stream, inside one plan node.

mod arrange;
mod expand;
mod held;
mod join;
mod junction;
mod key_filter;
mod keys;
mod lateral;
mod leaders;
mod recursion;
mod series;
mod sort;
mod window;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result as PlanResult;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use drumlin_types::{Error, Result, error};
use futures::stream::{BoxStream, Fuse};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

pub(crate) use arrange::{WindowKeys, arrange};
pub(crate) use expand::expand;
pub(crate) use held::HeldRows;
pub(crate) use join::KeyedJoin;
pub(crate) use junction::guard_junctions;
pub(crate) use key_filter::ScanFilter;
pub(crate) use lateral::Lateral;
pub(crate) use leaders::{Ranks, leaders};
pub(crate) use recursion::recursion;
pub(crate) use series::Series;
pub use sort::SORT_CONSUMER;
pub(crate) use sort::{Order, bound_heaps};
pub(crate) use window::window;

use crate::planning::{Plan, with_stack_for_stream};

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Starts one partition of an operator, given its inputs.
type Start = dyn Fn(&[Plan], usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync;

#[derive(Clone)]
struct OperatorExec {
    name: &'static str,
    detail: Arc<dyn Fn() -> String + Send + Sync>,
    inputs: Vec<Plan>,
    start: Arc<Start>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl OperatorExec {
    fn new(
        name: &'static str,
        schema: SchemaRef,
        partitions: usize,
        inputs: Vec<Plan>,
        start: impl Fn(&[Plan], usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(partitions);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self {
            name,
            detail: Arc::new(String::new),
            inputs,
            start: Arc::new(start),
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// What EXPLAIN shows after the name.
    fn described(self, detail: impl Fn() -> String + Send + Sync + 'static) -> Plan {
        Arc::new(Self { detail: Arc::new(detail), ..self })
    }
}

impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name, (self.detail)())
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> PlanResult<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        // DataFusion's cooperative streams take from the task's budget on the way down, so that a deep plan never gets to
        // its leaves. These take from it for each batch on the way up.
        let batches = with_stack_for_stream((self.start)(&self.inputs, partition, context)?)
            .inspect_ok(move |batch| metrics.record_output(batch.num_rows()))
            .then(async |batch| {
                tokio::task::consume_budget().await;
                batch.map_err(Into::into)
            });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

fn read(plan: &Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
    Ok(plan.execute(partition, context)?.map_err(Error::from).boxed())
}

/// The most that the statement may reserve.
fn memory_limit(context: &TaskContext) -> usize {
    match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => limit,
        _ => usize::MAX,
    }
}

/// The same rows in batches that own their memory. A slice counts as all that it was cut from.
fn compacted(stream: SendableRecordBatchStream, context: &TaskContext) -> Batches {
    let pending = BatchCoalescer::new(stream.schema(), context.session_config().batch_size());
    let step = async |(mut stream, mut pending): (Fuse<SendableRecordBatchStream>, BatchCoalescer)| {
        while !pending.has_completed_batch() && !stream.is_done() {
            match stream.try_next().await? {
                Some(batch) => pending.push_batch(batch)?,
                None => pending.finish_buffered_batch()?,
            }
        }
        Ok(pending.next_completed_batch().map(|batch| (batch, (stream, pending))))
    };
    if stream.schema().fields().is_empty() {
        return stream.map_err(Error::from).boxed();
    }
    futures::stream::try_unfold((stream.fuse(), pending), step).fuse().boxed()
}

/// A batch that may have no columns.
pub(crate) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

fn relabel(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    batch_of(schema, batch.columns().to_vec(), batch.num_rows())
}

pub(crate) fn evaluate_all(exprs: &[PhysicalExprRef], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)).collect()
}

/// Lets a cancellation through an operator that can give many batches without reading one.
pub(crate) fn interruptible(input: Plan) -> Plan {
    let (schema, partitions) = (input.schema(), input.output_partitioning().partition_count());
    Arc::new(OperatorExec::new("InterruptibleExec", schema, partitions, vec![input], |inputs, partition, context| {
        read(&inputs[0], partition, context)
    }))
}

/// The rows of `inputs`, one input after the other. Each has one partition.
pub(crate) fn concatenate(inputs: Vec<Plan>, schema: SchemaRef) -> Plan {
    let count = inputs.len();
    OperatorExec::new("ConcatenateExec", Arc::clone(&schema), 1, inputs, move |inputs, _, context| {
        let schema = Arc::clone(&schema);
        let streams = futures::stream::iter(inputs.to_vec()).map(move |input| read(&input, 0, Arc::clone(&context)));
        Ok(streams.try_flatten().map(move |batch| relabel(&batch?, &schema)).boxed())
    })
    .described(move || format!("inputs={count}"))
}

/// A plan that can be run once.
fn once(batches: Batches, schema: SchemaRef) -> Plan {
    let batches = Mutex::new(Some(batches));
    Arc::new(OperatorExec::new("CollectedExec", schema, 1, Vec::new(), move |_, _, _| {
        batches.lock().take().ok_or_else(|| error!(INTERNAL_ERROR, "an operator has run twice"))
    }))
}
