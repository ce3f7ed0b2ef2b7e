//! The plan node. Its partitions take units from one queue, which opens files and fetches units ahead of them.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::stats::Precision;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column as ColumnExpr;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{Count, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use drumlin_types::{Result, error};
use futures::future::{BoxFuture, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{
    Column, Condition, DataFile, Frame, Frames, LOAD_BATCH_ROWS, LakeScans, Listing, Predicate, Progress, Request,
    Share, Units,
};

/// Less than this is read by one partition, which keeps the rows in their files' order.
const PARALLEL_BYTES_MIN: u64 = 1 << 20;
/// Files whose footers are fetched at once.
const OPENING_FILES_MAX: usize = 8;
/// Units fetched ahead, for each partition.
const LOOKAHEAD_UNITS: usize = 2;

/// What planning has settled.
pub(super) struct ScanPlan {
    pub name: String,
    pub columns: Arc<[Column]>,
    pub listing: Listing,
    pub filters: Vec<Expr>,
    pub conditions: Vec<Condition>,
    pub predicate: Predicate,
    pub limit: Option<usize>,
}

pub(super) struct LakeScanExec {
    plan: Arc<ScanPlan>,
    projection: Vec<usize>,
    keeps_dictionaries: bool,
    properties: Arc<PlanProperties>,
    pub progress: Arc<Progress>,
    run: Mutex<Run>,
}

/// One pass over the files. A partition that starts a second time, as in a recursive query, begins the next.
#[derive(Default)]
struct Run {
    started_partitions: Vec<usize>,
    /// Kept here only until the last partition has started, so that dropping the streams stops the fetches.
    queue: Option<Arc<Queue>>,
}

struct Queue {
    request: Arc<Request>,
    schema: SchemaRef,
    units: tokio::sync::Mutex<BoxStream<'static, Result<Frames>>>,
}

impl LakeScanExec {
    pub fn new(plan: ScanPlan, projection: Vec<usize>, schema: SchemaRef, threads: usize) -> Self {
        let bytes = plan.listing.files.iter().map(|file| file.size()).fold(0, u64::saturating_add);
        let is_sample = plan.conditions.is_empty() && plan.limit.is_some_and(|limit| limit <= LOAD_BATCH_ROWS);
        let partitions = if is_sample || bytes < PARALLEL_BYTES_MIN { 1 } else { threads };
        let (plan, progress) = (Arc::new(plan), Arc::new(Progress::new(bytes)));
        let properties = properties(schema, partitions);
        Self { plan, projection, keeps_dictionaries: false, properties, progress, run: Mutex::default() }
    }

    fn restarted(&self) -> Self {
        Self {
            plan: Arc::clone(&self.plan),
            projection: self.projection.clone(),
            keeps_dictionaries: self.keeps_dictionaries,
            properties: Arc::clone(&self.properties),
            progress: Arc::clone(&self.progress),
            run: Mutex::default(),
        }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn join_run(&self, partition: usize, context: &TaskContext) -> Arc<Queue> {
        let mut run = self.run.lock();
        if run.started_partitions.contains(&partition) {
            *run = Run::default();
        }
        run.started_partitions.push(partition);
        let queue = run.queue.take().unwrap_or_else(|| Arc::new(self.queue(context)));
        run.queue = (run.started_partitions.len() < self.partitions()).then(|| Arc::clone(&queue));
        queue
    }

    fn queue(&self, context: &TaskContext) -> Queue {
        let request = Arc::new(Request {
            projection: self.projection.clone(),
            conditions: self.plan.conditions.clone(),
            predicate: self.plan.predicate.clone(),
            keeps_dictionaries: self.keeps_dictionaries,
            batch_rows: if self.keeps_dictionaries { LOAD_BATCH_ROWS } else { context.session_config().batch_size() },
            progress: Arc::clone(&self.progress),
            memory: Arc::clone(context.memory_pool()),
            // A load reads its source once.
            cache: (context.session_config().get_extension::<LakeScans>())
                .and_then(|scans| scans.cache.clone().filter(|_| !self.keeps_dictionaries)),
        });
        let (files_ahead, units_ahead) = match self.plan.limit {
            Some(_) if self.plan.conditions.is_empty() => (1, self.partitions()),
            _ => (OPENING_FILES_MAX, LOOKAHEAD_UNITS * self.partitions()),
        };
        let opening = Arc::clone(&request);
        let files = stream::iter(self.plan.listing.files.clone());
        let files = files.map(move |file| spawn(open(file, Arc::clone(&opening)).boxed())).boxed();
        let units = files.buffered(files_ahead).try_flatten().map_ok(spawn).boxed().try_buffered(units_ahead);
        Queue { request, schema: self.schema(), units: units.fuse().boxed().into() }
    }
}

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (equivalences, partitioning) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    let properties = PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// Starts work that goes on while the partitions decode, and stops when its future is dropped.
fn spawn<T: Send + 'static>(work: BoxFuture<'static, Result<T>>) -> BoxFuture<'static, Result<T>> {
    let task = SpawnedTask::spawn(work);
    async move { task.join().await.map_err(|cause| error!(INTERNAL_ERROR, "reading a file failed: {cause}"))? }.boxed()
}

async fn open(file: Arc<dyn DataFile>, request: Arc<Request>) -> Result<Units> {
    let share = Share::new(&request.progress, file.size());
    match file.rows() {
        Some(rows) if request.projection.is_empty() && request.conditions.is_empty() => {
            let frames: Frames = Box::new(Frame::without_columns(rows as usize).map(Ok));
            Ok(stream::once(ready(Ok(ready(Ok(frames)).boxed()))).boxed())
        }
        _ => file.open(request, share).await,
    }
}

struct Partition {
    queue: Arc<Queue>,
    frames: Frames,
    rows_left: usize,
}

impl Partition {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while self.rows_left > 0 {
            // Lets a cancel in, however long a filter finds nothing.
            tokio::task::yield_now().await;
            match self.frames.next().transpose()? {
                Some(frame) if frame.rows == 0 => {}
                Some(frame) => {
                    let batch =
                        self.queue.request.batch(&frame, &self.queue.schema)?.slice(0, frame.rows.min(self.rows_left));
                    self.rows_left -= batch.num_rows();
                    self.queue.request.progress.output_rows.add(batch.num_rows());
                    return Ok(Some((batch, self)));
                }
                None => {
                    self.frames = Box::new(std::iter::empty());
                    let Some(frames) = self.queue.units.lock().await.try_next().await? else { break };
                    self.frames = frames;
                }
            }
        }
        Ok(None)
    }
}

impl ExecutionPlan for LakeScanExec {
    fn name(&self) -> &str {
        "LakeScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.restarted()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (queue, rows_left) = (self.join_run(partition, &context), self.plan.limit.unwrap_or(usize::MAX));
        let batches =
            stream::try_unfold(Partition { queue, frames: Box::new(std::iter::empty()), rows_left }, Partition::next);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.progress.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> PlanResult<Arc<Statistics>> {
        let total = |rows: fn(&dyn DataFile) -> Option<u64>| {
            self.plan.listing.files.iter().try_fold(0usize, |sum, file| sum.checked_add(rows(file.as_ref())? as usize))
        };
        let is_whole = self.plan.conditions.is_empty() && self.plan.limit.is_none();
        let mut statistics = Statistics::new_unknown(&self.schema());
        statistics.num_rows = match (total(|file| file.rows()), total(|file| file.estimated_rows())) {
            _ if partition.is_some() && self.partitions() > 1 => Precision::Absent,
            (Some(rows), _) if is_whole => Precision::Exact(rows),
            (_, Some(rows)) => Precision::Inexact(rows),
            _ => Precision::Absent,
        };
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for LakeScanExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ScanPlan { name, columns, listing, filters, .. } = self.plan.as_ref();
        let columns = self.projection.iter().map(|&column| &columns[column].name).join(", ");
        write!(
            formatter,
            "LakeScan: {name}, files: {}/{}, columns: [{columns}]",
            listing.files.len(),
            listing.total_files
        )?;
        if !filters.is_empty() {
            write!(formatter, ", filter: {}", filters.iter().join(" AND "))?;
        }
        let Progress { row_groups_read, row_groups_pruned, page_rows_pruned, .. } = self.progress.as_ref();
        let [read, pruned, skipped] = [row_groups_read, row_groups_pruned, page_rows_pruned].map(Count::value);
        if read + pruned > 0 {
            write!(formatter, ", row groups: {read}/{}, rows in skipped pages: {skipped}", read + pruned)?;
        }
        Ok(())
    }
}

impl fmt::Debug for LakeScanExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, formatter)
    }
}

/// For loads. If `plan` only passes on columns of one lake scan, gives a plan whose batches carry a text column as
/// `Dictionary(Int32, Utf8View)` wherever a Parquet file stores it so. That varies from batch to batch, and the plan's
/// schema does not show it. The batches of one row group share their dictionary. Other plans come back unchanged.
pub fn keep_dictionaries(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    match as_plain_scan(&plan) {
        Some(scan) => Arc::new(LakeScanExec { keeps_dictionaries: true, ..scan }),
        None => plan,
    }
}

fn as_plain_scan(plan: &Arc<dyn ExecutionPlan>) -> Option<LakeScanExec> {
    if let Some(scan) = plan.downcast_ref::<LakeScanExec>() {
        return Some(scan.restarted());
    }
    let [child] = plan.children()[..] else { return None };
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let scan = as_plain_scan(child)?;
        let columns = projection.expr().iter().map(|output| output.expr.downcast_ref::<ColumnExpr>());
        let columns = columns.map(|column| Some(scan.projection[column?.index()])).collect::<Option<_>>()?;
        return Some(LakeScanExec {
            projection: columns,
            properties: properties(plan.schema(), scan.partitions()),
            ..scan
        });
    }
    let only_moves_rows = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>();
    if only_moves_rows && plan.fetch().is_none() { as_plain_scan(child) } else { None }
}
