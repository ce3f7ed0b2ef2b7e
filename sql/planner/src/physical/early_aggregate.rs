//! Aggregates a large table before it is joined, so that the scan does the work and the joins see only groups.
//!
//! The table is grouped by whatever the joins and the keys need of it. The joins then drop and repeat its partial states
//! as they would have dropped and repeated its rows, and the final stage merges what is left.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::JoinType;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::physical_plan::aggregates::AggregateMode;
use drumlin_binder::plan::{self, Computed, Operation, OperationKind};
use drumlin_scan::MergeTreeTable;
use drumlin_types::Result;

use super::aggregate::{Aggregates, Call};
use super::{Flow, Needed};
use crate::logical::{Definitions, conjuncts, equality, follows_nulls, is_over, is_plain, map_exprs, map_inputs, peel};
use crate::planning::Planning;

/// It pays only if the groups are few, and so many times fewer than the rows.
const GROUPS_MAX: f64 = 200_000.0;
const ROWS_PER_GROUP_MIN: f64 = 8.0;

/// A table, and what the joins above do with it.
#[derive(Clone)]
struct Candidate<'p> {
    table: &'p LogicalPlan,
    conditions: Vec<&'p Expr>,
    /// An outer join may make up a row of NULLs for it.
    is_optional: bool,
}

fn is_stored_table(plan: &LogicalPlan) -> bool {
    !plan::any_node(plan, &mut |node| match node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => false,
        LogicalPlan::TableScan(scan) => !source_as_provider(&scan.source).is_ok_and(|it| it.is::<MergeTreeTable>()),
        _ => true,
    })
}

/// The tables under `here`, which may be a join.
#[recursive::recursive]
fn find_candidates<'p>(mut here: Candidate<'p>, found: &mut Vec<Candidate<'p>>) {
    match here.table {
        table if is_stored_table(table) => found.push(here),
        LogicalPlan::Filter(filter) => {
            here.conditions.extend(conjuncts(Some(&filter.predicate)));
            find_candidates(Candidate { table: &filter.input, ..here }, found);
        }
        LogicalPlan::Join(join) => {
            use JoinType::{Full, Inner, Left, Right};
            here.conditions.extend(conjuncts(join.filter.as_ref()));
            if matches!(join.join_type, Inner | Left | Right | Full) {
                let is_optional = here.is_optional || matches!(join.join_type, Left | Full);
                find_candidates(Candidate { table: &join.right, is_optional, ..here.clone() }, found);
            }
            let is_optional = here.is_optional || matches!(join.join_type, Right | Full);
            find_candidates(Candidate { table: &join.left, is_optional, ..here }, found);
        }
        _ => {}
    }
}

/// `expr` with the columns of `computed` in the place of their expressions.
fn with_columns(expr: Expr, computed: &[Computed]) -> Result<Expr> {
    plan::replace(expr, &mut |part| {
        Ok(computed.iter().find(|(known, _)| known == part).map(|(_, field)| plan::column(field)))
    })
}

impl Candidate<'_> {
    /// Those of `exprs` that the table can compute by itself, under names made from `stem`.
    fn computed<'e>(&self, exprs: impl Iterator<Item = &'e Expr>, stem: &str) -> Result<Vec<Computed>> {
        let schema = self.table.schema();
        let is_own = |expr: &&Expr| {
            let is_function = expr.try_as_col().is_none() && expr.any_column_refs();
            is_function && is_over(expr, schema) && is_plain(expr) && (!self.is_optional || follows_nulls(expr))
        };
        let computed = |(number, expr): (usize, &Expr)| {
            Ok((expr.clone(), plan::field(format!("{stem} {number}"), expr.get_type(schema)?)))
        };
        exprs.filter(is_own).enumerate().map(computed).collect()
    }

    /// What the table must be grouped by, and how many of those come first because the joins alone ask for them.
    fn keys(&self, keys: &[Expr], stem: &str) -> Result<(Vec<Computed>, usize)> {
        let sides = self.conditions.iter().copied().filter_map(equality).flat_map(|(left, right)| [left, right]);
        let for_joins = self.computed(sides, &format!("{stem} join"))?;
        let for_result = self.computed(keys.iter(), &format!("{stem} key"))?;
        let computed = [&for_joins[..], &for_result].concat();
        let users =
            keys.iter().chain(self.conditions.iter().copied()).map(|expr| with_columns(expr.clone(), &computed));
        let users = users.collect::<Result<Vec<_>>>()?;
        let used = Needed::default().and(&users);
        let columns = plan::columns_of(self.table).filter(|field| used.has(field.name())).map(plan::pass_through);
        let mut all: Vec<_> = columns.chain(for_joins).collect();
        let count = all.len();
        all.extend(for_result);
        Ok((all, count))
    }

    /// `joins` over `groups` in the place of the table.
    #[recursive::recursive]
    fn replace_in(&self, joins: LogicalPlan, groups: &LogicalPlan, keys: &[Computed]) -> Result<LogicalPlan> {
        let is_table = |node: &LogicalPlan| Arc::ptr_eq(node.schema(), self.table.schema());
        match joins {
            _ if is_table(&joins) => Ok(groups.clone()),
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) if plan::any_node(&joins, &mut |node| is_table(node)) => {
                let joins = map_exprs(joins, &mut |condition| with_columns(condition, keys))?;
                map_inputs(joins, &mut |input| self.replace_in(input, groups, keys))
            }
            _ => Ok(joins),
        }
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
        find_candidates(Candidate { table: &joins, conditions: Vec::new(), is_optional: false }, &mut candidates);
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
        let calls: Vec<_> = functions.iter().zip(calls.iter().map(|(_, field)| *field)).collect();
        let (key_fields, stem) =
            (&aggregate.schema.fields()[..keys.len()], format!("{} early", aggregate.schema.field(0).name()));
        for candidate in candidates {
            if functions.iter().all(|call| is_over(call, candidate.table.schema()))
                && !candidate.conditions.iter().any(|condition| condition.is_volatile())
                && let Some(groups) = self.groups(&candidate, &keys, &calls, &stem).await?
            {
                return self.join_groups(&joins, &candidate, groups, &keys, key_fields).await.map(Some);
            }
        }
        Ok(None)
    }

    async fn groups(
        &self,
        candidate: &Candidate<'_>,
        keys: &[Expr],
        calls: &[Call<'_>],
        stem: &str,
    ) -> Result<Option<Groups>> {
        let (keys, added_count) = candidate.keys(keys, stem)?;
        let (exprs, fields): (Vec<_>, Vec<_>) = keys.iter().cloned().unzip();
        let needed = Needed::default().and(&exprs).and(calls.iter().map(|(call, _)| *call));
        let mut rows = self.lower(candidate.table, &needed, None).await?;
        // Without keys there would be a state even if there is no row.
        if keys.is_empty() || !rows.is_large() {
            return Ok(None);
        }
        // The result is cut as finely by its own computed keys anyway, so those do not count against it.
        let groups = rows.estimate.groups(&exprs[..added_count]);
        if groups > GROUPS_MAX || groups * ROWS_PER_GROUP_MIN > rows.estimate.rows {
            return Ok(None);
        }
        rows.estimate.rows = rows.estimate.groups(&exprs);
        let aggregates = Aggregates::compile(calls, rows.schema(), &self.session)?;
        let flow = aggregates.stage(AggregateMode::Partial, self.keys(&exprs, &fields, &rows)?, rows)?;
        Ok(Some(Groups { name: stem.to_owned(), keys, aggregates, flow }))
    }

    async fn join_groups(
        &self,
        joins: &LogicalPlan,
        candidate: &Candidate<'_>,
        groups: Groups,
        keys: &[Expr],
        key_fields: &[FieldRef],
    ) -> Result<Flow> {
        let Groups { name, keys: early_keys, aggregates, flow } = groups;
        let columns = flow.schema().fields().to_vec();
        let state_fields = columns[early_keys.len()..].to_vec();
        let mut states: Vec<_> = state_fields.iter().map(|field| plan::column(field)).collect();
        let mut groups = Operation::plan(OperationKind::WorkTable(name.clone()), Vec::new(), None, columns)?;
        if candidate.is_optional {
            let present = plan::field(format!("{name} present"), DataType::Boolean);
            let or_made_up = |(state, of_nulls)| plan::case(vec![(plan::column(&present), state)], Some(lit(of_nulls)));
            states = states.into_iter().zip(aggregates.states_of_nulls()?).map(or_made_up).collect();
            groups = plan::extend(groups, vec![(lit(true), present)])?;
        }
        let keys = keys.iter().map(|key| with_columns(key.clone(), &early_keys)).collect::<Result<Vec<_>>>()?;
        let results = [&keys[..], &states].concat();

        let mut planning = self.clone();
        planning.lowered.insert(name, flow);
        let joins = candidate.replace_in(joins.clone(), &groups, &early_keys)?;
        let mut joined = planning.lower(&joins, &Needed::default().and(&results), None).await?;
        joined.estimate.rows = joined.estimate.groups(&keys);
        let results = self.keys(&results, &[key_fields, &state_fields].concat(), &joined)?;
        aggregates.merge(joined.project(results)?, key_fields, self.session.threads())
    }
}

/// A table's partial states.
struct Groups {
    name: String,
    keys: Vec<Computed>,
    aggregates: Aggregates,
    flow: Flow,
}
