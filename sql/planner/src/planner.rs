//! The planner as the engine sees it.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, execute_stream};
use datafusion::prelude::SessionConfig;
use drumlin_types::Result;

use crate::planning::{Mode, Planning};
use crate::session::QuerySession;

/// Each thread has batches in flight and a few megabytes that its operators cannot spill, so a statement gets no more
/// threads than its memory limit has room for.
const THREAD_BYTES_MIN: usize = 32 << 20;
const THREADS_MIN: usize = 2;

/// Integer keys index an array instead of being hashed, if they span at most so many values or fill this share of their span.
const DIRECT_JOIN_KEY_SPAN: usize = 1 << 18;
const DIRECT_JOIN_KEY_DENSITY_MIN: f64 = 0.005;

pub struct PlannerConfig {
    /// The one memory budget of all queries.
    pub memory_pool: Arc<dyn MemoryPool>,
    /// Where sorts and aggregations spill, inside the data folder.
    pub spill_folder: PathBuf,
    pub threads: usize,
}

/// A statement's switches, as a `SessionConfig` extension. No answer depends on them.
#[derive(Clone, Copy, Debug)]
pub struct PlanOptions {
    /// Off, a query runs as it is written: the plain path that tests compare with.
    pub use_optimizer: bool,
    /// Off, every join on keys sorts and merges.
    pub enable_hashjoin: bool,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self { use_optimizer: true, enable_hashjoin: true }
    }
}

/// What all queries of a server share.
pub struct Planner {
    runtime: Arc<RuntimeEnv>,
    config: SessionConfig,
}

impl Planner {
    pub fn new(config: PlannerConfig) -> Result<Self> {
        std::fs::create_dir_all(&config.spill_folder)?;
        let disk = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Directories(vec![config.spill_folder]))
            .with_max_temp_directory_size(u64::MAX);
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(config.memory_pool).with_disk_manager_builder(disk);

        let mut settings = SessionConfig::new().with_target_partitions(config.threads.max(1));
        let options = settings.options_mut();
        options.execution.perfect_hash_join_small_build_threshold = DIRECT_JOIN_KEY_SPAN;
        options.execution.perfect_hash_join_min_key_density = DIRECT_JOIN_KEY_DENSITY_MIN;
        // The scan does top-k and aggregation itself, and joins filter it through `exec::key_filter`.
        options.optimizer.enable_topk_dynamic_filter_pushdown = false;
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        Ok(Self { runtime: runtime.build_arc()?, config: settings })
    }

    /// A copy of the base settings, to which a statement adds its contexts before it calls [`Planner::query`].
    pub fn config(&self) -> SessionConfig {
        self.config.clone()
    }

    /// The planner of one statement. `memory_pool` replaces the shared pool, to track or cap that statement.
    pub fn query(&self, mut config: SessionConfig, memory_pool: Option<Arc<dyn MemoryPool>>) -> QueryPlanner {
        let runtime = match memory_pool {
            Some(memory_pool) => Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&self.runtime) }),
            None => Arc::clone(&self.runtime),
        };
        if let MemoryLimit::Finite(limit) = runtime.memory_pool.memory_limit() {
            let threads_max = (limit / THREAD_BYTES_MIN).max(THREADS_MIN);
            if config.target_partitions() > threads_max {
                config = config.with_target_partitions(threads_max);
            }
        }
        QueryPlanner { session: Arc::new(QuerySession::new(config, runtime)) }
    }
}

/// Plans and runs the parts of one statement. Parameter `$1` is always `parameters[0]`, in its type's Arrow form.
#[derive(Clone)]
pub struct QueryPlanner {
    session: Arc<QuerySession>,
}

impl QueryPlanner {
    /// Plans a query for one execution. Subqueries without outer references run here, and their results become
    /// constants that scans can use, so timeouts and cancellation must cover this call.
    pub async fn plan(&self, plan: &LogicalPlan, parameters: &[ScalarValue]) -> Result<Arc<dyn ExecutionPlan>> {
        let mut planning = self.planning(parameters, Mode::Run);
        planning.statement = self.session.options.use_optimizer.then(|| Arc::new(plan.clone()));
        planning.plan(plan.clone(), &[]).await
    }

    /// Like [`QueryPlanner::plan`], but it runs nothing, and its result is only for display.
    pub async fn explain(&self, plan: &LogicalPlan, parameters: &[ScalarValue]) -> Result<Arc<dyn ExecutionPlan>> {
        self.planning(parameters, Mode::Explain).plan(plan.clone(), &[]).await
    }

    /// Runs a plan as one stream, in order if it has one.
    pub fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<SendableRecordBatchStream> {
        Ok(execute_stream(plan, self.task_context())?)
    }

    pub fn task_context(&self) -> Arc<TaskContext> {
        Arc::clone(&self.session.task)
    }

    /// Compiles an expression without subqueries, for batches whose fields have the names of its columns.
    pub fn expr(&self, expr: &Expr, schema: &SchemaRef, parameters: &[ScalarValue]) -> Result<Arc<dyn PhysicalExpr>> {
        self.session.compile(&self.planning(parameters, Mode::Run).fold_expr(expr.clone())?, schema)
    }

    /// The value of an expression without columns or subqueries.
    pub fn evaluate(&self, expr: &Expr, parameters: &[ScalarValue]) -> Result<ScalarValue> {
        self.session.evaluate(&self.planning(parameters, Mode::Run).fold_expr(expr.clone())?)
    }

    fn planning(&self, parameters: &[ScalarValue], mode: Mode) -> Planning {
        Planning::new(Arc::clone(&self.session), parameters, mode)
    }
}
