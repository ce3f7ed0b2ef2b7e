//! A join on keys, which chooses its algorithm once it has seen the smaller side.
//!
//! If that side fits in memory, its keys go to the scans of the other side, which has not started yet, and DataFusion's
//! hash join runs. That cannot spill, so otherwise both sides are sorted and merged.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, new_empty_array};
use arrow::compute::{SortOptions, concat};
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, NullEquality};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExecBuilder, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use drumlin_types::{Error, Result, error};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use super::held::Collected;
use super::key_filter::{KeySummary, ScanFilter};
use super::{HeldRows, OperatorExec, Order, evaluate_all, once, read, relabel};
use crate::planning::{Plan, with_stack};

/// From this many rows on, the hash table is built in parts, on all threads.
const PARTITIONED_BUILD_ROWS_MIN: usize = 2_000_000;
const HASH_ENTRY_BYTES: usize = 32;

pub(crate) struct KeyedJoin {
    pub join_type: JoinType,
    /// The keys of the build side, which is the left one, and of the probe side.
    pub on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    pub nulls: NullEquality,
    pub filter: Option<JoinFilter>,
    /// For each key, the scans that need only its values on the build side, each with the key in its own terms.
    pub scans: Vec<Vec<(Arc<ScanFilter>, PhysicalExprRef)>>,
    /// The result has the joined columns at these positions, as the fields of `schema`.
    pub kept: Vec<usize>,
    pub schema: SchemaRef,
    pub may_hash: bool,
}

/// The operators that were chosen, and whether they hash. If so, they give only the columns that are kept.
type Chosen = Result<(Plan, bool)>;

impl KeyedJoin {
    pub fn plan(self, build: Plan, probe: Plan) -> Plan {
        let (join, partitions) = (Arc::new(self), probe.output_partitioning().partition_count());
        let (shown, schema) = (Arc::clone(&join), Arc::clone(&join.schema));
        let choice = OnceLock::<Shared<BoxFuture<'static, Chosen>>>::new();
        OperatorExec::new("JoinExec", schema, partitions, vec![build, probe], move |inputs, partition, context| {
            let choose = || Arc::clone(&join).choose(inputs.to_vec(), Arc::clone(&context));
            let (choice, join) =
                (choice.get_or_init(|| with_stack(choose().boxed()).shared()).clone(), Arc::clone(&join));
            let batches = async move {
                let (plan, is_hashed) = choice.await?;
                Ok::<_, Error>(read(&plan, partition, context)?.map(move |batch| {
                    relabel(&if is_hashed { batch? } else { batch?.project(&join.kept)? }, &join.schema)
                }))
            };
            Ok(batches.try_flatten_stream().boxed())
        })
        .described(move || shown.describe())
    }

    fn describe(&self) -> String {
        let on: Vec<_> = self.on.iter().map(|(build, probe)| format!("{build} = {probe}")).collect();
        let filter = self.filter.as_ref().map(|filter| format!(", filter={}", filter.expression())).unwrap_or_default();
        let scans = self.scans.iter().flatten().count();
        format!("join_type={}, on=[{}]{filter}, filtered_scans={scans}", self.join_type, on.join(", "))
    }

    async fn choose(self: Arc<Self>, inputs: Vec<Plan>, context: Arc<TaskContext>) -> Chosen {
        let (build, probe) = (&inputs[0], Arc::clone(&inputs[1]));
        let stream = execute_stream(Arc::clone(build), Arc::clone(&context))?;
        let collected = match self.may_hash {
            true => HeldRows::collect_if_small(stream, HASH_ENTRY_BYTES, &context, 1).await?,
            false => Collected::TooMany(stream.map_err(Error::from).boxed()),
        };
        let held = match collected {
            Collected::All(held) => held,
            Collected::TooMany(batches) => {
                return Ok((self.sort_and_merge(once(batches, build.schema()), probe)?, false));
            }
        };
        let rows = held.row_count();
        self.filter_scans(&held)?;
        let build = once(held.drain(), build.schema());
        let is_shared = rows < PARTITIONED_BUILD_ROWS_MIN || probe.output_partitioning().partition_count() == 1;
        let (mode, [build, probe]) = match is_shared {
            true => (PartitionMode::CollectLeft, [build, probe]),
            false => (PartitionMode::Partitioned, self.each_side(build, probe, partitioned)?),
        };
        let join = HashJoinExecBuilder::new(build, probe, self.on.clone(), self.join_type)
            .with_filter(self.filter.clone())
            .with_null_equality(self.nulls)
            .with_partition_mode(mode)
            .with_projection(Some(self.kept.clone()));
        Ok((join.build_exec()?, true))
    }

    fn filter_scans(&self, build: &HeldRows) -> Result<()> {
        for ((key, _), scans) in self.on.iter().zip(&self.scans).filter(|(_, scans)| !scans.is_empty()) {
            let mut pieces = vec![new_empty_array(&key.data_type(build.schema())?)];
            for batch in build.batches() {
                pieces.extend(evaluate_all(std::slice::from_ref(key), batch)?);
            }
            let keys = KeySummary::of(&concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)?;
            scans.iter().try_for_each(|(scan, key)| scan.restrict(key, &keys))?;
        }
        Ok(())
    }

    fn sort_and_merge(&self, build: Plan, probe: Plan) -> Result<Plan> {
        let [build, probe] = self.each_side(build, probe, |side, keys, partitions| {
            let order = LexOrdering::new(keys.iter().cloned().map(PhysicalSortExpr::new_default));
            let order = order.ok_or_else(|| error!(INTERNAL_ERROR, "a join has no keys"))?;
            Ok(Order { keys: order, fetch: None }.sort(partitioned(side, keys, partitions)?, 2 * partitions))
        })?;
        let (on, filter, options) = (self.on.clone(), self.filter.clone(), vec![SortOptions::default(); self.on.len()]);
        Ok(Arc::new(SortMergeJoinExec::try_new(build, probe, on, filter, self.join_type, options, self.nulls)?))
    }

    /// Hands each side to `prepare`, with its keys and the number of partitions that the join has.
    fn each_side(
        &self,
        build: Plan,
        probe: Plan,
        prepare: fn(Plan, Vec<PhysicalExprRef>, usize) -> Result<Plan>,
    ) -> Result<[Plan; 2]> {
        let (build_keys, probe_keys) = self.on.iter().cloned().unzip();
        let partitions = probe.output_partitioning().partition_count();
        Ok([prepare(build, build_keys, partitions)?, prepare(probe, probe_keys, partitions)?])
    }
}

fn partitioned(side: Plan, keys: Vec<PhysicalExprRef>, partitions: usize) -> Result<Plan> {
    if partitions == 1 {
        return Ok(side);
    }
    Ok(Arc::new(RepartitionExec::try_new(side, Partitioning::Hash(keys, partitions))?))
}
