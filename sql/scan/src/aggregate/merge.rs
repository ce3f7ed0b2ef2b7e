//! The final stage of a grouping in a scan. Each thread merges its partial states into shards that all threads share,
//! so a key is hashed once and no rows move between threads.
//!
//! It cannot spill. Where memory runs out, the grouping starts again on DataFusion's final stage, which can.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result as PlanResult, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, reset_plan_states};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::hashes::hash_keys;
use super::shard::Shard;
use crate::error::{Failure, Result};
use crate::exec::{Output, ScanExec};

type Plan = Arc<dyn ExecutionPlan>;
type Run = Shared<BoxFuture<'static, Result<Outcome>>>;

const SHARDS_MAX: usize = 64;
/// Beyond this, the numbers of a shard's groups could overflow.
const SHARD_BYTES_MAX: usize = 1 << 35;
/// The bits of a hash that choose its shard. The lowest choose its place there.
const SHARD_SHIFT: u32 = 40;

pub(crate) struct MergeGroupsExec {
    input: Plan,
    /// The same grouping by DataFusion's operators.
    spilling: Plan,
    functions: Vec<Arc<AggregateFunctionExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The run that some partitions have joined, and how many.
    run: Mutex<Option<(Run, usize)>>,
}

#[derive(Clone)]
enum Outcome {
    Merged(Arc<Shards>),
    Spilling(Plan),
}

struct Shards {
    shards: Vec<Mutex<(Option<Shard>, MemoryReservation)>>,
    functions: Vec<Arc<AggregateFunctionExpr>>,
    keys: usize,
    is_abandoned: AtomicBool,
}

impl MergeGroupsExec {
    /// `None` unless `node` is the final stage of a grouping in a scan.
    pub fn replacing(node: &Plan) -> Option<Plan> {
        let last = node.downcast_ref::<AggregateExec>()?;
        let mut input = last.input();
        if input.is::<RepartitionExec>() || input.is::<CoalescePartitionsExec>() {
            input = input.children().pop()?;
        }
        let Output::Aggregate(partial) = &input.downcast_ref::<ScanExec>()?.output else { return None };
        let (schema, keys) = (node.schema(), partial.keys.len());
        let is_final = matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned);
        if !is_final || keys == 0 || schema.fields()[..keys].iter().any(|key| key.data_type().is_nested()) {
            return None;
        }
        let partitioning = Partitioning::UnknownPartitioning(node.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Some(Arc::new(Self {
            input: input.clone(),
            spilling: node.clone(),
            functions: last.aggr_expr().to_vec(),
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
            run: Mutex::default(),
        }))
    }

    /// Whichever partition is polled drives the run, so none waits for another to be asked.
    fn join_run(&self, task: &Arc<TaskContext>) -> Run {
        let mut current = self.run.lock();
        let (run, joined) = current.take().unwrap_or_else(|| (self.start(task.clone()).shared(), 0));
        *current = (joined + 1 < self.properties.partitioning.partition_count()).then(|| (run.clone(), joined + 1));
        run
    }

    fn start(&self, task: Arc<TaskContext>) -> BoxFuture<'static, Result<Outcome>> {
        let (input, spilling) = (self.input.clone(), self.spilling.clone());
        let threads = input.output_partitioning().partition_count();
        let memory = MemoryConsumer::new(self.name()).with_can_spill(true).register(task.memory_pool());
        let shards = if threads == 1 { 1 } else { (2 * threads).next_power_of_two().min(SHARDS_MAX) };
        let shards = Arc::new(Shards {
            shards: (0..shards).map(|_| Mutex::new((None, memory.new_empty()))).collect(),
            functions: self.functions.clone(),
            keys: self.schema().fields().len() - self.functions.len(),
            is_abandoned: AtomicBool::new(false),
        });
        Box::pin(async move {
            let streams = (0..threads).map(|thread| input.execute(thread, task.clone()));
            let streams = streams.collect::<PlanResult<Vec<_>>>()?;
            let merges = streams.into_iter().enumerate().map(|(thread, stream)| {
                let merge = shards.clone().merge_all(stream, thread);
                if threads == 1 {
                    return merge.boxed();
                }
                let joined = SpawnedTask::spawn(merge).join_unwind();
                async { joined.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))? }.boxed()
            });
            try_join_all(merges.collect::<Vec<_>>()).await?;
            Ok(match shards.is_abandoned.load(Ordering::Relaxed) {
                true => Outcome::Spilling(reset_plan_states(spilling)?),
                false => Outcome::Merged(shards),
            })
        })
    }
}

impl Shards {
    async fn merge_all(self: Arc<Self>, mut partial: SendableRecordBatchStream, thread: usize) -> Result<()> {
        while let Some(batch) = partial.try_next().await? {
            if self.is_abandoned.load(Ordering::Relaxed) || !self.merge(&batch, thread)? {
                self.is_abandoned.store(true, Ordering::Relaxed);
                break;
            }
        }
        Ok(())
    }

    /// False if the groups cannot be held.
    fn merge(&self, partial: &RecordBatch, thread: usize) -> Result<bool> {
        let (keys, states) = partial.columns().split_at(self.keys);
        let hashes = hash_keys(keys, partial.num_rows())?;
        let share = 2 * hashes.len() / self.shards.len();
        let mut rows: Vec<Vec<u32>> = self.shards.iter().map(|_| Vec::with_capacity(share)).collect();
        for (row, hash) in hashes.iter().enumerate() {
            rows[(hash >> SHARD_SHIFT) as usize & (self.shards.len() - 1)].push(row as u32);
        }
        let mut waiting: Vec<_> = self.shards.iter().zip(rows).filter(|(_, rows)| !rows.is_empty()).collect();
        while !waiting.is_empty() {
            let free = waiting.iter().enumerate().find_map(|(at, &(shard, _))| Some((at, shard.try_lock()?)));
            let (at, mut held) =
                free.unwrap_or_else(|| (thread % waiting.len(), waiting[thread % waiting.len()].0.lock()));
            let (shard, memory) = &mut *held;
            let shard = match shard {
                Some(shard) => shard,
                none => none.insert(Shard::new(&self.functions)?),
            };
            let is_merged = shard.merge(keys, states, &hashes, waiting.swap_remove(at).1)?;
            if !is_merged || shard.bytes() > SHARD_BYTES_MAX || memory.try_resize(shard.bytes()).is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl ExecutionPlan for MergeGroupsExec {
    fn name(&self) -> &str {
        "MergeGroups"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> PlanResult<Plan> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            spilling: self.spilling.clone(),
            functions: self.functions.clone(),
            properties: self.properties.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
            run: Mutex::default(),
        }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let (run, schema) = (self.join_run(&task), self.schema());
        let partitions = self.properties.partitioning.partition_count();
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = async move {
            let shards = match run.await? {
                Outcome::Merged(shards) => shards,
                Outcome::Spilling(plan) => return Ok(plan.execute(partition, task)?.boxed()),
            };
            let own = (partition..shards.shards.len()).step_by(partitions);
            let finished = futures::stream::iter(own).map(move |shard| {
                let shard = shards.shards[shard].lock().0.take();
                let batches = shard.map_or(Ok(Vec::new()), Shard::finish)?.into_iter();
                let batches = batches.map(|columns| Ok(RecordBatch::try_new(schema.clone(), columns)?));
                Ok::<_, DataFusionError>(futures::stream::iter(batches.collect::<Vec<PlanResult<_>>>()))
            });
            Ok::<_, Failure>(finished.try_flatten().boxed())
        };
        let batches = batches.map_err(DataFusionError::from).try_flatten_stream();
        let batches = batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> PlanResult<Arc<Statistics>> {
        self.spilling.partition_statistics(partition)
    }
}

impl fmt::Debug for MergeGroupsExec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct(self.name()).field("input", &self.input).finish_non_exhaustive()
    }
}

impl DisplayAs for MergeGroupsExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}
