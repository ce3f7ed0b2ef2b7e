//! Aggregates a large table before it is joined, so that the scan does the work and the joins see only groups.
//!
//! The table is grouped by whatever the joins and the keys need of it. The joins then drop and repeat its partial states
//! as they would have dropped and repeated its rows, and the final stage merges what is left.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use datafusion::physical_plan::aggregates::AggregateMode;
use drumlin_binder::plan::{self, Computed, Operation, OperationKind};
use drumlin_scan::MergeTreeTable;
use drumlin_types::Result;

use super::aggregate::{Aggregates, Call};
use super::{Flow, Needed};
use crate::logical::{Definitions, is_over, is_plain, map_inputs, peel};
use crate::planning::Planning;

/// It pays only if the groups are few, and so many times fewer than the rows.
const GROUPS_MAX: f64 = 200_000.0;
const ROWS_PER_GROUP_MIN: f64 = 16.0;

/// A table whose rows no join replaces by NULLs, and the conditions above it.
struct Candidate<'p> {
    table: &'p LogicalPlan,
    conditions: Vec<&'p Expr>,
}

fn is_stored_table(plan: &LogicalPlan) -> bool {
    !plan::any_node(plan, &mut |node| match node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => false,
        LogicalPlan::TableScan(scan) => {
            !datafusion::datasource::source_as_provider(&scan.source).is_ok_and(|table| table.is::<MergeTreeTable>())
        }
        _ => true,
    })
}

#[recursive::recursive]
fn find_candidates<'p>(plan: &'p LogicalPlan, mut conditions: Vec<&'p Expr>, found: &mut Vec<Candidate<'p>>) {
    match plan {
        _ if is_stored_table(plan) => found.push(Candidate { table: plan, conditions }),
        LogicalPlan::Filter(filter) => {
            conditions.push(&filter.predicate);
            find_candidates(&filter.input, conditions, found);
        }
        LogicalPlan::Join(join) => {
            conditions.extend(&join.filter);
            if matches!(join.join_type, JoinType::Inner | JoinType::Right) {
                find_candidates(&join.right, conditions.clone(), found);
            }
            if !matches!(join.join_type, JoinType::Right | JoinType::Full) {
                find_candidates(&join.left, conditions, found);
            }
        }
        _ => {}
    }
}

#[recursive::recursive]
fn replace_table(plan: LogicalPlan, table: &LogicalPlan, replacement: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        _ if Arc::ptr_eq(plan.schema(), table.schema()) => Ok(replacement.clone()),
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            map_inputs(plan, &mut |input| replace_table(input, table, replacement))
        }
        _ => Ok(plan),
    }
}

impl Candidate<'_> {
    /// What the table must be grouped by. Those of `keys` that it can compute itself become its columns.
    fn keys(&self, keys: &mut [Expr], key_fields: &[arrow::datatypes::FieldRef]) -> Result<Vec<Computed>> {
        let (schema, mut own) = (self.table.schema(), Vec::new());
        for (key, field) in keys.iter_mut().zip(key_fields) {
            if key.try_as_col().is_none() && is_over(key, schema) && is_plain(key) {
                let field = plan::field(format!("{} early", field.name()), key.get_type(schema)?);
                own.push((std::mem::replace(key, plan::column(&field)), field));
            }
        }
        let used = Needed::default().and(&*keys).and(self.conditions.iter().copied());
        own.extend(plan::columns_of(self.table).filter(|field| used.has(field.name())).map(plan::pass_through));
        Ok(own)
    }
}

impl Planning {
    /// The finished aggregation, if its input joins a table for which this pays.
    pub(super) async fn aggregate_before_joins(
        &self,
        aggregate: &Aggregate,
        calls: &[Call<'_>],
    ) -> Result<Option<Flow>> {
        let (joins, results) = peel(LogicalPlan::clone(&aggregate.input))?;
        let mut candidates = Vec::new();
        find_candidates(&joins, Vec::new(), &mut candidates);
        if candidates.is_empty() || is_stored_table(&joins) {
            return Ok(None);
        }
        let definitions = Definitions::new(aggregate.input.schema(), &results);
        let keys = definitions.inline_all(aggregate.group_expr.clone())?;
        let functions = definitions.inline_all(calls.iter().map(|(call, _)| Expr::clone(call)).collect())?;
        // The arguments are computed also for rows that the joins will drop.
        if !functions.iter().all(is_plain) || keys.iter().any(Expr::is_volatile) {
            return Ok(None);
        }
        let key_fields = &aggregate.schema.fields()[..keys.len()];
        let calls: Vec<_> = functions.iter().zip(calls.iter().map(|(_, field)| *field)).collect();
        for candidate in candidates {
            if !functions.iter().all(|call| is_over(call, candidate.table.schema()))
                || candidate.conditions.iter().any(|condition| condition.is_volatile())
            {
                continue;
            }
            let mut keys = keys.clone();
            let own_keys = candidate.keys(&mut keys, key_fields)?;
            let key_count = own_keys.len();
            let Some((partial, aggregates)) = self.partial_states(candidate.table, own_keys, &calls).await? else {
                continue;
            };
            let (name, columns) = (format!("{} early", aggregate.schema.field(0).name()), partial.schema());
            let states = &columns.fields()[key_count..];
            let stand_in =
                Operation::plan(OperationKind::WorkTable(name.clone()), Vec::new(), None, columns.fields().to_vec())?;
            let mut planning = self.clone();
            planning.lowered.insert(name, partial);
            let needed = Needed(states.iter().map(|state| state.name().as_str()).collect()).and(&keys);
            let joins = replace_table(joins.clone(), candidate.table, &stand_in)?;
            let mut joined = planning.lower(&joins, &needed, None).await?;

            joined.estimate.rows = joined.estimate.groups(&keys);
            let mut results = self.keys(&keys, key_fields, &joined)?;
            for state in states {
                results.push((joined.column(state.name())?, state.name().clone()));
            }
            return aggregates.merge(joined.project(results)?, key_fields, self.session.threads()).map(Some);
        }
        Ok(None)
    }

    async fn partial_states(
        &self,
        table: &LogicalPlan,
        keys: Vec<Computed>,
        calls: &[Call<'_>],
    ) -> Result<Option<(Flow, Aggregates)>> {
        let (keys, fields): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let needed = Needed::default().and(&keys).and(calls.iter().map(|(call, _)| *call));
        let mut rows = self.lower(table, &needed, None).await?;
        // Without keys there would be a state even if there is no row.
        if keys.is_empty() || rows.partitions() == 1 && !rows.is_large() {
            return Ok(None);
        }
        // The final result is cut as finely by the computed keys anyway, so those do not count against it.
        let groups = rows.estimate.groups(keys.iter().filter(|key| key.try_as_col().is_some()));
        if groups > GROUPS_MAX || groups * ROWS_PER_GROUP_MIN > rows.estimate.rows {
            return Ok(None);
        }
        rows.estimate.rows = rows.estimate.groups(&keys);
        let aggregates = Aggregates::compile(calls, rows.schema(), &self.session)?;
        let partial = aggregates.stage(AggregateMode::Partial, self.keys(&keys, &fields, &rows)?, rows)?;
        Ok(Some((partial, aggregates)))
    }
}
