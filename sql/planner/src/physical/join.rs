//! One join: its algorithm, which side is held in memory, and its partitioning.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{JoinType, NullEquality};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::{Expr, Join};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec,
};
use drumlin_binder::plan;
use drumlin_types::Result;

use super::estimate::selectivity;
use super::{Flow, Needed, PARALLEL_ROWS_MIN};
use crate::logical::{all_columns, conjuncts, equality};
use crate::planning::{Plan, Planning};

/// From this many rows on, the hash table is built in parts, on all threads.
const PARTITIONED_BUILD_ROWS_MIN: f64 = 1_000_000.0;
/// A hash table cannot spill, so a join is sorted and merged if its table would take more than this share of the memory.
const HASH_TABLE_MEMORY_SHARE: f64 = 0.25;
const HASH_ENTRY_BYTES: usize = 32;
/// A guess at the size of a value of variable length.
const VARIABLE_VALUE_BYTES: usize = 48;

/// A join's conditions: pairs of keys, left and right, and the rest.
pub(super) struct Matching<'e> {
    pub keys: Vec<(&'e Expr, &'e Expr)>,
    others: Vec<&'e Expr>,
}

impl<'e> Matching<'e> {
    pub fn new(conditions: &[&'e Expr], left: &Flow, right: &Flow) -> Self {
        let is_of = |key: &Expr, side: &Flow| {
            let schema = side.schema();
            key.any_column_refs()
                && !key.is_volatile()
                && all_columns(key, &|name| schema.fields().find(name).is_some())
        };
        let mut matching = Self { keys: Vec::new(), others: Vec::new() };
        for condition in conditions {
            match equality(condition) {
                Some((a, b)) if is_of(a, left) && is_of(b, right) => matching.keys.push((a, b)),
                Some((a, b)) if is_of(b, left) && is_of(a, right) => matching.keys.push((b, a)),
                _ => matching.others.push(condition),
            }
        }
        matching
    }

    /// How many pairs of rows are expected to match.
    pub fn pairs(&self, left: &Flow, right: &Flow) -> f64 {
        left.estimate.matches(&right.estimate, &self.keys)
            * self.others.iter().map(|other| selectivity(other)).product::<f64>()
    }
}

impl Planning {
    pub(super) async fn join(&self, join: &Join, needed: &Needed<'_>) -> Result<Flow> {
        if join.join_type == JoinType::Inner {
            return self.inner_joins(join, needed).await;
        }
        let mark = join.schema.fields().last().filter(|_| join.join_type == JoinType::LeftMark);
        if mark.is_some_and(|mark| !needed.has(mark.name())) {
            return self.lower(&join.left, needed, None).await;
        }
        let of_inputs = needed.clone().and(&join.filter);
        let left = self.lower(&join.left, &of_inputs, None).await?;
        let right = self.lower(&join.right, &of_inputs, None).await?;
        self.join_pair(left, right, join.join_type, &conjuncts(join.filter.as_ref()), needed, mark)
    }

    pub(super) fn join_pair(
        &self,
        left: Flow,
        right: Flow,
        mut join_type: JoinType,
        conditions: &[&Expr],
        needed: &Needed,
        mark: Option<&FieldRef>,
    ) -> Result<Flow> {
        let mut matching = Matching::new(conditions, &left, &right);
        let rows = result_rows(join_type, left.estimate.rows, right.estimate.rows, matching.pairs(&left, &right));
        let estimate = left.estimate.clone().joined(right.estimate.clone(), rows);
        // DataFusion holds its left input in memory.
        let (build, probe) = if left.estimate.rows <= right.estimate.rows {
            (left, right)
        } else {
            join_type = join_type.swap();
            matching.keys.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
            (right, left)
        };
        let (joined, _) = build_join_schema(&build.schema(), &probe.schema(), &join_type);
        let columns = joined.fields().len() - usize::from(mark.is_some());
        let kept: Vec<_> =
            needed.positions(&joined.fields()[..columns]).into_iter().chain(mark.map(|_| columns)).collect();

        let (plan, is_projected) = self.join_operator(build, probe, join_type, &matching, &kept)?;
        let result = |(index, position): (usize, &usize)| {
            let name = joined.field(*position).name();
            let column: PhysicalExprRef = Arc::new(Column::new(name, if is_projected { index } else { *position }));
            (column, mark.filter(|_| *position == columns).map_or(name, |mark| mark.name()).clone())
        };
        Flow { plan, estimate, is_ordered: false }.project(kept.iter().enumerate().map(result).collect())
    }

    /// Also tells whether the operator gives only the columns at `kept`.
    fn join_operator(
        &self,
        build: Flow,
        probe: Flow,
        join_type: JoinType,
        matching: &Matching,
        kept: &[usize],
    ) -> Result<(Plan, bool)> {
        let filter = self.join_filter(&matching.others, &build, &probe)?;
        let threads = self.session.threads();
        let spread = |probe: Flow, work: f64| match probe.partitions() {
            1 if threads > 1 && work >= PARALLEL_ROWS_MIN && !probe.is_ordered => {
                probe.repartitioned(Partitioning::RoundRobinBatch(threads))
            }
            _ => Ok(probe),
        };
        if matching.keys.is_empty() {
            let rows = probe.estimate.rows;
            let (build, probe) = (build.gathered().plan, spread(probe, rows)?.plan);
            let plan: Plan = match (join_type, filter) {
                (JoinType::Inner, None) => Arc::new(CrossJoinExec::new(build, probe)),
                (_, filter) => Arc::new(NestedLoopJoinExec::try_new(build, probe, filter, &join_type, None)?),
            };
            // It can give many batches without reading one, and must still notice a cancellation.
            return Ok((Arc::new(CooperativeExec::new(plan)), false));
        }
        let build_keys = self.session.compile_all(matching.keys.iter().map(|(key, _)| *key), &build.schema())?;
        let probe_keys = self.session.compile_all(matching.keys.iter().map(|(_, key)| *key), &probe.schema())?;
        let on: Vec<_> = build_keys.iter().cloned().zip(probe_keys.iter().cloned()).collect();
        let hashed =
            |side: Flow, keys: &[PhysicalExprRef]| side.repartitioned(Partitioning::Hash(keys.to_vec(), threads));
        if self.is_too_large_to_hash(&build) {
            let sorted = |side, keys: &[PhysicalExprRef]| {
                hashed(side, keys)?
                    .sorted_apart(keys.iter().cloned().map(PhysicalSortExpr::new_default).collect(), None)
            };
            let (build, probe) = (sorted(build, &build_keys)?.plan, sorted(probe, &probe_keys)?.plan);
            let options = vec![SortOptions::default(); on.len()];
            return Ok((
                Arc::new(SortMergeJoinExec::try_new(
                    build,
                    probe,
                    on,
                    filter,
                    join_type,
                    options,
                    NullEquality::NullEqualsNothing,
                )?),
                false,
            ));
        }
        let (build, probe, mode) = if threads > 1 && build.estimate.rows >= PARTITIONED_BUILD_ROWS_MIN {
            (hashed(build, &build_keys)?, hashed(probe, &probe_keys)?, PartitionMode::Partitioned)
        } else {
            let rows = probe.estimate.rows;
            (build.gathered(), spread(probe, rows)?, PartitionMode::CollectLeft)
        };
        let join = HashJoinExecBuilder::new(build.plan, probe.plan, on, join_type);
        Ok((
            join.with_filter(filter).with_partition_mode(mode).with_projection(Some(kept.to_vec())).build_exec()?,
            true,
        ))
    }

    fn join_filter(&self, conditions: &[&Expr], build: &Flow, probe: &Flow) -> Result<Option<JoinFilter>> {
        let Some(condition) = plan::all_of(conditions.iter().copied().cloned().collect()) else { return Ok(None) };
        let used = Needed::default().and([&condition]);
        let (build, probe) = (build.schema(), probe.schema());
        let sources = JoinFilter::build_column_indices(used.positions(build.fields()), used.positions(probe.fields()));
        let fields = [used.schema(build.fields()), used.schema(probe.fields())].map(|side| side.fields().to_vec());
        let schema = Arc::new(Schema::new(fields.concat()));
        Ok(Some(JoinFilter::new(self.session.compile(&condition, &schema)?, sources, schema)))
    }

    fn is_too_large_to_hash(&self, build: &Flow) -> bool {
        let MemoryLimit::Finite(limit) = self.session.task.memory_pool().memory_limit() else { return false };
        let schema = build.schema();
        let row_bytes: usize = schema
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width().unwrap_or(VARIABLE_VALUE_BYTES))
            .sum();
        build.estimate.rows * (row_bytes + HASH_ENTRY_BYTES) as f64 > limit as f64 * HASH_TABLE_MEMORY_SHARE
    }
}

fn result_rows(join_type: JoinType, left: f64, right: f64, pairs: f64) -> f64 {
    match join_type {
        JoinType::Inner => pairs,
        JoinType::Left => pairs.max(left),
        JoinType::Right => pairs.max(right),
        JoinType::Full => pairs.max(left).max(right),
        JoinType::LeftSemi => pairs.min(left),
        _ => left,
    }
}
