//! The scan as a node of a physical plan.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::stats::Precision;
use datafusion::common::{Result as PlanResult, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::{fmt_sql, is_dynamic_physical_expr, snapshot_physical_expr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::aggregate::{AggregateWorker, Aggregation};
use crate::columns::inline;
use crate::error::Result;
use crate::filter;
use crate::rows::{Batches, RowWorker};
use crate::scan::Scan;
use crate::top_k::{Contest, TopK, TopKWorker};
use crate::work::{Cursor, Work};

pub(crate) const BATCH_ROWS: usize = 8192;

/// A smaller share does not repay a thread.
const THREAD_ROWS_MIN: u64 = 32_768;

/// How long a scan holds its thread before other queries, and a cancel, get their turn.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// What one thread does with its granules.
pub(crate) trait Worker: Send {
    /// Does about one granule's work.
    fn step(&mut self, cursor: &mut Cursor) -> Result<Step>;
}

pub(crate) enum Step {
    Continue,
    Emit(RecordBatch),
    Done,
}

/// What a scan makes of the rows that pass its filter.
#[derive(Debug, Clone)]
pub(crate) enum Output {
    /// Each thread may stop after `limit` rows.
    Rows {
        exprs: Vec<PhysicalExprRef>,
        limit: Option<usize>,
    },
    TopK {
        exprs: Vec<PhysicalExprRef>,
        top: TopK,
    },
    Aggregate(Aggregation),
}

#[derive(Debug)]
pub(crate) struct ScanExec {
    pub scan: Arc<Scan>,
    pub output: Output,
    /// Filters that joins fill in while the query runs, each with the output that it refers to.
    late_filters: Vec<(PhysicalExprRef, Vec<PhysicalExprRef>)>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that partitions join, and which of them have.
    run: Mutex<(Arc<Run>, Vec<usize>)>,
}

/// One execution of all partitions.
#[derive(Default)]
struct Run {
    work: OnceLock<Result<Arc<Work>>>,
    contest: Arc<Contest>,
}

impl fmt::Debug for Run {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Run").finish_non_exhaustive()
    }
}

impl ScanExec {
    pub fn new(scan: Scan, projection: &[usize], limit: Option<usize>, threads: usize) -> Result<Self> {
        let schema = Arc::new(scan.columns.schema.project(projection)?);
        let rows = match limit {
            Some(limit) if scan.conditions.is_empty() => scan.data.live_rows().min(limit as u64),
            _ => scan.data.live_rows(),
        };
        let partitioning = Partitioning::UnknownPartitioning(((rows / THREAD_ROWS_MIN) as usize).clamp(1, threads));
        let equivalences = EquivalenceProperties::new(schema);
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        let exprs = projection.iter().map(|&position| scan.columns.column(position)).collect();
        Ok(Self {
            scan: Arc::new(scan),
            output: Output::Rows { exprs, limit },
            late_filters: Vec::new(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
            run: Mutex::default(),
        })
    }

    /// The same scan in the place of a node with these `properties`. Threads take granules as they go,
    /// so any number of partitions will do.
    pub fn with_output(&self, output: Output, properties: &Arc<PlanProperties>) -> Self {
        Self {
            scan: self.scan.clone(),
            output,
            late_filters: self.late_filters.clone(),
            properties: properties.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
            run: Mutex::default(),
        }
    }

    fn fresh_copy(&self) -> Self {
        self.with_output(self.output.clone(), &self.properties)
    }

    /// A partition that comes a second time starts a new run.
    fn join_run(&self, partition: usize) -> Arc<Run> {
        let mut run = self.run.lock();
        if run.1.contains(&partition) {
            *run = Default::default();
        }
        run.1.push(partition);
        run.0.clone()
    }

    /// Called when the first rows are wanted, by when a join above has filled in its filter.
    fn prepare(&self) -> Result<Arc<Work>> {
        let scan = &self.scan;
        let mut filter = scan.filter.clone();
        if !self.late_filters.is_empty() {
            let mut conditions = scan.conditions.clone();
            for (late, outputs) in &self.late_filters {
                let condition = inline(&snapshot_physical_expr(late.clone())?, outputs)?;
                if collect_columns(&condition).iter().all(|column| scan.columns.id(column.index()).is_some()) {
                    conditions.push(condition);
                }
            }
            filter = Arc::new(filter::translate(&conditions, &scan.columns)?);
        }
        Ok(Arc::new(Work::new(scan.clone(), filter)))
    }

    fn start(&self, run: &Run, task: &TaskContext) -> Result<(Box<dyn Worker>, Cursor)> {
        let work = run.work.get_or_init(|| self.prepare()).clone()?;
        let batches = |exprs| Batches::new(exprs, &self.scan, self.schema());
        let worker: Box<dyn Worker> = match &self.output {
            Output::Rows { exprs, limit } => Box::new(RowWorker::new(batches(exprs)?, *limit)),
            Output::TopK { exprs, top } => {
                Box::new(TopKWorker::new(top.clone(), run.contest.clone(), &work, batches(exprs)?)?)
            }
            Output::Aggregate(aggregation) => {
                let memory = MemoryConsumer::new(self.name()).with_can_spill(true).register(task.memory_pool());
                Box::new(AggregateWorker::new(aggregation, &self.scan, self.schema(), memory)?)
            }
        };
        Ok((worker, Cursor::new(work)))
    }
}

async fn next_batch(
    worker: &mut dyn Worker,
    cursor: &mut Cursor,
    metrics: &BaselineMetrics,
) -> Result<Option<RecordBatch>> {
    loop {
        let started = Instant::now();
        let mut step = worker.step(cursor);
        while matches!(step, Ok(Step::Continue)) && started.elapsed() < TIME_SLICE {
            step = worker.step(cursor);
        }
        cursor.report_reads();
        metrics.elapsed_compute().add_elapsed(started);
        match step? {
            Step::Continue => tokio::task::yield_now().await,
            Step::Done => return Ok(None),
            Step::Emit(batch) => {
                metrics.record_output(batch.num_rows());
                tokio::task::consume_budget().await;
                return Ok(Some(batch));
            }
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "MergeTreeScan"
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
        // A join that is reset no longer updates its filter.
        Ok(Arc::new(Self { late_filters: Vec::new(), ..self.fresh_copy() }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (exec, run) = (self.fresh_copy(), self.join_run(partition));
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = async move {
            let (worker, cursor) = exec.start(&run, &task)?;
            let next = async |(mut worker, mut cursor, metrics): (Box<dyn Worker>, Cursor, BaselineMetrics)| {
                let batch = next_batch(&mut *worker, &mut cursor, &metrics).await?;
                PlanResult::Ok(batch.map(|batch| (batch, (worker, cursor, metrics))))
            };
            PlanResult::Ok(futures::stream::try_unfold((worker, cursor, metrics), next))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::TryFutureExt::try_flatten_stream(batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> PlanResult<Arc<Statistics>> {
        let shares = if partition.is_some() { self.properties.partitioning.partition_count() } else { 1 };
        let (rows, schema) = (self.scan.estimated_rows() / shares, self.schema());
        let width: usize = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(32)).sum();
        let statistics = Statistics::new_unknown(&schema).with_num_rows(Precision::Inexact(rows));
        Ok(Arc::new(statistics.with_total_byte_size(Precision::Inexact(rows * width))))
    }

    /// Takes the filters of joins as hints: the join still tests every row.
    fn handle_child_pushdown_result(
        &self,
        _phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        _config: &ConfigOptions,
    ) -> PlanResult<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut exec = self.fresh_copy();
        if let (Output::Rows { exprs, limit: None }, true) = (&self.output, self.scan.context.use_pushdown) {
            let late =
                pushed.parent_filters.iter().map(|parent| &parent.filter).filter(|f| is_dynamic_physical_expr(f));
            exec.late_filters.extend(late.map(|filter| (filter.clone(), exprs.clone())));
        }
        let propagation = FilterPushdownPropagation::all_unsupported(pushed);
        let is_changed = exec.late_filters.len() > self.late_filters.len();
        Ok(if is_changed { propagation.with_updated_node(Arc::new(exec)) } else { propagation })
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        let list = |exprs: &[PhysicalExprRef], between| exprs.iter().map(|expr| fmt_sql(&**expr)).join(between);
        write!(out, "{}: table={}", self.name(), self.scan.table.name)?;
        if !self.scan.conditions.is_empty() {
            write!(out, ", filter=[{}]", list(&self.scan.conditions, " AND "))?;
        }
        match &self.output {
            Output::Rows { exprs, .. } => write!(out, ", output=[{}]", list(exprs, ", "))?,
            Output::TopK { exprs, top } => {
                write!(out, ", top={} by {}, output=[{}]", top.count, fmt_sql(&*top.key), list(exprs, ", "))?;
            }
            Output::Aggregate(aggregation) => {
                let functions = aggregation.calls.iter().map(|call| call.function.fun().name()).join(", ");
                write!(out, ", group_by=[{}], aggregates=[{functions}]", list(&aggregation.keys, ", "))?;
            }
        }
        match self.scan.describe_pruning() {
            Ok(pruning) => write!(out, ", {pruning}"),
            Err(failure) => write!(out, ", granules unknown: {}", datafusion::error::DataFusionError::from(failure)),
        }
    }
}
