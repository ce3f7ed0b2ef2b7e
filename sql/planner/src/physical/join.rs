//! One join: its algorithm, which side is held in memory, and its partitioning.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use drumlin_binder::plan;
use drumlin_types::Result;

use super::estimate::selectivity;
use super::reach::Reach;
use super::{Flow, Needed};
use crate::exec::{KeyedJoin, interruptible};
use crate::logical::{all_columns, conjuncts, equality, sameness};
use crate::planning::{Plan, Planning};

/// A join's conditions: pairs of keys, left and right, and the rest.
pub(super) struct Matching<'e> {
    pub keys: Vec<(&'e Expr, &'e Expr)>,
    others: Vec<&'e Expr>,
    nulls: NullEquality,
}

impl<'e> Matching<'e> {
    pub fn new(conditions: &[&'e Expr], left: &Flow, right: &Flow) -> Self {
        let is_of = |key: &Expr, side: &Flow| {
            let schema = side.schema();
            key.any_column_refs()
                && !key.is_volatile()
                && all_columns(key, &|name| schema.fields().find(name).is_some())
        };
        let by = |nulls, sides_of: fn(&Expr) -> Option<(&Expr, &Expr)>| {
            let mut matching = Self { keys: Vec::new(), others: Vec::new(), nulls };
            for condition in conditions {
                match sides_of(condition) {
                    Some((a, b)) if is_of(a, left) && is_of(b, right) => matching.keys.push((a, b)),
                    Some((a, b)) if is_of(b, left) && is_of(a, right) => matching.keys.push((b, a)),
                    _ => matching.others.push(condition),
                }
            }
            matching
        };
        // A join treats NULL alike in all its keys.
        let strict = by(NullEquality::NullEqualsNothing, equality);
        if strict.keys.is_empty() { by(NullEquality::NullEqualsNull, sameness) } else { strict }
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
        let mut reach = Reach::default();
        [&left, &right].into_iter().for_each(|side| reach.add(side.reach.clone(), &side.schema()));
        if matches!(join_type, JoinType::Inner | JoinType::LeftSemi) {
            matching.keys.iter().for_each(|(left, right)| reach.equate(left, right));
        }
        // DataFusion holds its left input in memory.
        let (build, mut probe) = if left.estimate.rows <= right.estimate.rows {
            (left, right)
        } else {
            join_type = join_type.swap();
            matching.keys.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
            (right, left)
        };
        if probe.partitions() == 1 && self.session.threads() > 1 && probe.is_large() && !probe.is_ordered {
            probe = probe.repartitioned(Partitioning::RoundRobinBatch(self.session.threads()))?;
        }
        let (joined, _) = build_join_schema(&build.schema(), &probe.schema(), &join_type);
        let columns = joined.fields().len() - usize::from(mark.is_some());
        let kept: Vec<_> =
            needed.positions(&joined.fields()[..columns]).into_iter().chain(mark.map(|_| columns)).collect();
        let result = |position: &usize| {
            let field = mark.filter(|_| *position == columns).unwrap_or(&joined.fields()[*position]);
            plan::field(field.name(), field.data_type().clone())
        };
        let schema = Arc::new(Schema::new(kept.iter().map(result).collect::<Vec<_>>()));
        let filter = self.join_filter(&matching.others, &build, &probe)?;

        if matching.keys.is_empty() {
            let result = |(position, field): (&usize, &FieldRef)| {
                (
                    Arc::new(Column::new(joined.field(*position).name(), *position)) as PhysicalExprRef,
                    field.name().clone(),
                )
            };
            let plan = all_pairs(build.gathered().plan, probe.plan, join_type, filter)?;
            return Flow { plan, estimate, reach, is_ordered: false }
                .project(kept.iter().zip(schema.fields()).map(result).collect());
        }
        let drops_unmatched = join_type.on_lr_is_preserved().1 && matching.nulls == NullEquality::NullEqualsNothing;
        let (mut on, mut scans) = (Vec::new(), Vec::new());
        for (build_key, probe_key) in &matching.keys {
            on.push((
                self.session.compile(build_key, &build.schema())?,
                self.session.compile(probe_key, &probe.schema())?,
            ));
            scans.push(if drops_unmatched { probe.reach.scans(probe_key, &self.session)? } else { Vec::new() });
        }
        let may_hash = self.session.options.enable_hashjoin;
        let join = KeyedJoin { join_type, on, nulls: matching.nulls, filter, scans, kept, schema, may_hash };
        Ok(Flow { plan: join.plan(build.plan, probe.plan), estimate, reach, is_ordered: false })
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
}

fn all_pairs(build: Plan, probe: Plan, join_type: JoinType, filter: Option<JoinFilter>) -> Result<Plan> {
    let plan: Plan = match (join_type, filter) {
        (JoinType::Inner, None) => Arc::new(CrossJoinExec::new(build, probe)),
        (_, filter) => Arc::new(NestedLoopJoinExec::try_new(build, probe, filter, &join_type, None)?),
    };
    Ok(interruptible(plan))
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
