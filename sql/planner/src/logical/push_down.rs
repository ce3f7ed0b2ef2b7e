//! Moves each condition as far towards the scans as it keeps its meaning.
//!
//! Conditions keep their order, inner ones first, so one that guards another against an error still does.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableProviderFilterPushDown, TableScan};
use drumlin_binder::plan::{self, Operation, Subquery};
use drumlin_types::Result;

use super::condition::{implied_for, rejects_nulls, split, transferred, truth};
use super::distinct::split_distinct;
use super::top_rows::repeat_limit;
use super::{Definitions, all_columns, is_over, map_inputs, own};

pub(crate) fn push_down(plan: LogicalPlan) -> Result<LogicalPlan> {
    push(plan, Vec::new())
}

/// Removes the conditions that pass `test`, and returns them.
fn take(conditions: &mut Vec<Expr>, test: &dyn Fn(&Expr) -> bool) -> Vec<Expr> {
    conditions.extract_if(.., |condition| test(condition)).collect()
}

/// `plan` restricted by `conditions`, none of which is volatile.
#[recursive::recursive]
fn push(plan: LogicalPlan, mut conditions: Vec<Expr>) -> Result<LogicalPlan> {
    if conditions.iter().any(|condition| matches!(truth(condition), Some(None | Some(false)))) {
        return Ok(plan::empty(Arc::clone(plan.schema())));
    }
    let has_conditions = !conditions.is_empty();
    let mut inline = |definitions: Definitions| -> Result<Vec<Expr>> {
        let inlined = definitions.inline_all(take(&mut conditions, &|condition| definitions.can_inline(condition)))?;
        Ok(inlined.into_iter().flat_map(split).collect())
    };
    let mut below = match plan {
        LogicalPlan::Filter(filter) => {
            let mut own_conditions = split(filter.predicate);
            let volatile = take(&mut own_conditions, &Expr::is_volatile);
            own_conditions.append(&mut conditions);
            return plan::filter(push(own(filter.input), own_conditions)?, volatile);
        }
        LogicalPlan::Join(join) => return push_into_join(join, conditions),
        LogicalPlan::TableScan(scan) => return push_into_scan(scan, conditions),
        LogicalPlan::Union(ref union) => {
            let schema = Arc::clone(&union.schema);
            return map_inputs(plan, &mut |input| {
                let columns: Vec<_> = input.schema().fields().iter().map(|field| plan::column(field)).collect();
                push(input, Definitions::new(&schema, &columns).inline_all(conditions.clone())?)
            });
        }
        _ if !has_conditions => Vec::new(),
        LogicalPlan::Projection(ref projection) => inline(Definitions::new(&projection.schema, &projection.expr))?,
        LogicalPlan::Aggregate(ref aggregate) if !aggregate.group_expr.is_empty() => {
            inline(Definitions::new(&aggregate.schema, &aggregate.group_expr))?
        }
        LogicalPlan::Sort(_) => std::mem::take(&mut conditions),
        LogicalPlan::Window(ref window) => take(&mut conditions, &|condition| {
            all_columns(condition, &|name| partitions_all(&window.window_expr, name))
        }),
        _ => match Operation::of(&plan).and_then(|operation| operation.input.as_ref()) {
            Some(input) => take(&mut conditions, &|condition| is_over(condition, input.schema())),
            None => Vec::new(),
        },
    };
    let plan = match map_inputs(plan, &mut |input| push(input, std::mem::take(&mut below)))? {
        LogicalPlan::Aggregate(aggregate) => split_distinct(aggregate)?,
        LogicalPlan::Limit(limit) => repeat_limit(limit)?,
        plan => plan,
    };
    plan::filter(plan, conditions)
}

/// Whether all the window functions partition by the column `name`.
fn partitions_all(calls: &[Expr], name: &str) -> bool {
    let is_it = |key: &Expr| matches!(key, Expr::Column(column) if column.name == name);
    calls
        .iter()
        .all(|call| matches!(call, Expr::WindowFunction(function) if function.params.partition_by.iter().any(is_it)))
}

fn push_into_scan(mut scan: TableScan, mut conditions: Vec<Expr>) -> Result<LogicalPlan> {
    let is_offered = |condition: &Expr| {
        condition.any_column_refs() && !plan::contains(condition, &mut |part| Subquery::of(part).is_some())
    };
    let offered = take(&mut conditions, &is_offered);
    let support = scan.source.supports_filters_pushdown(&offered.iter().collect::<Vec<_>>())?;
    for (condition, support) in offered.into_iter().zip(support) {
        match support {
            TableProviderFilterPushDown::Exact => scan.filters.push(condition),
            TableProviderFilterPushDown::Unsupported => conditions.push(condition),
            TableProviderFilterPushDown::Inexact => {
                scan.filters.push(condition.clone());
                conditions.push(condition);
            }
        }
    }
    plan::filter(LogicalPlan::TableScan(scan), conditions)
}

fn push_into_join(mut join: Join, mut above: Vec<Expr>) -> Result<LogicalPlan> {
    let (left, right) = (Arc::clone(join.left.schema()), Arc::clone(join.right.schema()));
    let rejects = |side| above.iter().any(|condition| rejects_nulls(condition, side));
    join.join_type = match (join.join_type, rejects(&left), rejects(&right)) {
        (JoinType::Left, _, true) | (JoinType::Right, true, _) | (JoinType::Full, true, true) => JoinType::Inner,
        (JoinType::Full, true, false) => JoinType::Left,
        (JoinType::Full, false, true) => JoinType::Right,
        (kind, ..) => kind,
    };
    // Whether the rows of a side that match nothing are dropped, and whether its columns are never made up as NULLs.
    let (drops_left, drops_right, keeps_left, keeps_right) = match join.join_type {
        JoinType::Inner => (true, true, true, true),
        JoinType::LeftSemi => (true, true, true, false),
        JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => (false, true, true, false),
        JoinType::Right => (true, false, false, true),
        _ => (false, false, false, false),
    };
    let mut on = join.filter.take().map(split).unwrap_or_default();
    let volatile = take(&mut on, &Expr::is_volatile);
    if join.join_type == JoinType::Inner {
        on.append(&mut above);
    }
    let holds_before_join =
        |fact: &&Expr| (keeps_left && is_over(fact, &left)) || (keeps_right && is_over(fact, &right));
    let derived = transferred(&on, on.iter().chain(above.iter().filter(holds_before_join)));
    let [to_left, to_right] =
        [(&left, drops_left, keeps_left), (&right, drops_right, keeps_right)].map(|(side, drops, keeps)| {
            let mut pushed = take(&mut on, &|condition| drops && is_over(condition, side));
            if drops {
                pushed.extend(derived.iter().filter(|fact| is_over(fact, side)).cloned());
                pushed.extend(on.iter().filter_map(|condition| implied_for(condition, side)));
            }
            pushed.extend(take(&mut above, &|condition| keeps && is_over(condition, side)));
            pushed
        });
    join.left = Arc::new(push(own(join.left), to_left)?);
    join.right = Arc::new(push(own(join.right), to_right)?);
    if join.join_type == JoinType::Inner {
        above.extend(volatile)
    } else {
        on.extend(volatile)
    }
    join.filter = plan::all_of(on);
    plan::filter(LogicalPlan::Join(join), above)
}
