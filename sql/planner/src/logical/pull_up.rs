//! Takes a correlated subquery apart into a plan without outer references and the conditions that tie it to the outer row.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::JoinType;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Sort, lit};
use drumlin_binder::plan::{self, Computed, Operation, Subquery};
use drumlin_types::Result;

use super::condition::{equality, split};
use super::{Definitions, own};
use crate::session::QuerySession;

/// Makes up column names that neither the binder nor an earlier call has made. A statement's copies share their count,
/// since the plan of a lateral operator is rewritten again when it runs.
#[derive(Clone, Default)]
pub(crate) struct Names(Arc<AtomicUsize>);

impl Names {
    pub fn field(&mut self, stem: &str, data_type: DataType) -> FieldRef {
        plan::field(format!("{stem}##{}", self.0.fetch_add(1, Ordering::Relaxed)), data_type)
    }
}

/// The subquery's rows for an outer row are those of `plan` that satisfy `conditions`.
pub(super) struct Pulled {
    pub plan: LogicalPlan,
    pub conditions: Vec<Expr>,
}

pub(super) fn is_outer(expr: &Expr) -> bool {
    matches!(expr, Expr::OuterReferenceColumn(..))
}

fn uses_outer(expr: &Expr) -> bool {
    plan::contains(expr, &mut is_outer)
}

/// Whether the rows of `plan` come in an order that a join would lose.
pub(super) fn is_sorted(mut plan: &LogicalPlan) -> bool {
    loop {
        plan = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Sort(_), _) => return true,
            (LogicalPlan::Aggregate(_), _) => return false,
            (_, [input]) => input,
            _ => return false,
        };
    }
}

/// The results of an aggregation without keys: its columns where `has_rows`, and elsewhere what it gives for no rows.
pub(super) fn values_without_rows(aggregate: &Aggregate, has_rows: &Expr, session: &QuerySession) -> Result<Vec<Expr>> {
    let value = |(call, field): (&Expr, &FieldRef)| {
        let (function, _) = session.compile_aggregate(call, field.name(), aggregate.input.schema().inner())?;
        let (value, of_nothing) = (plan::column(field), function.create_accumulator()?.evaluate()?);
        Ok(if of_nothing.is_null() {
            value
        } else {
            plan::case(vec![(has_rows.clone(), value)], Some(lit(of_nothing)))
        })
    };
    aggregate.aggr_expr.iter().zip(aggregate.schema.fields()).map(value).collect()
}

/// The results of `plan` as expressions over what lies under its topmost projections.
pub(crate) fn peel(mut plan: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
    let mut results: Vec<_> = plan.schema().fields().iter().map(|field| plan::column(field)).collect();
    while let LogicalPlan::Projection(projection) = &plan {
        let definitions = Definitions::new(&projection.schema, &projection.expr);
        if !results.iter().all(|result| definitions.can_inline(result)) {
            break;
        }
        results = definitions.inline_all(results)?;
        plan = LogicalPlan::clone(&projection.input);
    }
    Ok((plan, results))
}

/// Nothing if the outer references lie where no join can take them from.
#[recursive::recursive]
pub(super) fn pull(plan: LogicalPlan, names: &mut Names) -> Result<Option<Pulled>> {
    if !plan::any_expr(&plan, &mut is_outer) {
        return Ok(Some(Pulled { plan, conditions: Vec::new() }));
    }
    let computes_from_outer = plan.expressions().iter().any(uses_outer);
    match plan {
        LogicalPlan::Filter(filter) => {
            pull(own(filter.input), names)?.map_or(Ok(None), |pulled| pulled.filtered(split(filter.predicate)))
        }
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            let (Some(left), Some(right)) = (pull(own(join.left), names)?, pull(own(join.right), names)?) else {
                return Ok(None);
            };
            let plan = plan::join(left.plan, right.plan, JoinType::Inner, Vec::new(), None)?;
            Pulled { plan, conditions: [left.conditions, right.conditions].concat() }
                .filtered(join.filter.map(split).unwrap_or_default())
        }
        _ if computes_from_outer => Ok(None),
        LogicalPlan::Join(join) if join.join_type == JoinType::Left && !plan::any_expr(&join.right, &mut is_outer) => {
            let on = join.filter.into_iter().collect();
            under(own(join.left), names, |left| plan::join(left, own(join.right), JoinType::Left, on, None))
        }
        LogicalPlan::Sort(sort) => under(own(sort.input), names, |input| {
            Ok(LogicalPlan::Sort(Sort { input: Arc::new(input), expr: sort.expr, fetch: None }))
        }),
        LogicalPlan::Projection(projection) => {
            let Some(Pulled { plan, mut conditions }) = pull(own(projection.input), names)? else { return Ok(None) };
            let mut results: Vec<_> =
                projection.expr.into_iter().zip(projection.schema.fields().iter().cloned()).collect();
            results.extend(export(&plan, conditions.iter_mut(), names)?);
            Ok(Some(Pulled { plan: plan::project(plan, results)?, conditions }))
        }
        LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty() => pull_through(aggregate, names),
        _ => match Operation::of(&plan).cloned() {
            Some(Operation { kind, exprs, input: Some(input), added, .. }) => {
                under(input, names, |input| Operation::plan(kind, exprs, Some(input), added))
            }
            _ => Ok(None),
        },
    }
}

/// Pulls through a node that passes its input's columns on and treats each row by itself.
fn under(
    input: LogicalPlan,
    names: &mut Names,
    rebuild: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Option<Pulled>> {
    pull(input, names)?.map(|Pulled { plan, conditions }| Ok(Pulled { plan: rebuild(plan)?, conditions })).transpose()
}

/// Aggregates for all outer rows at once, by grouping also by whatever is equated with the outer row.
pub(super) fn pull_through(aggregate: Aggregate, names: &mut Names) -> Result<Option<Pulled>> {
    if aggregate.group_expr.iter().chain(&aggregate.aggr_expr).any(uses_outer) {
        return Ok(None);
    }
    let mut computed =
        aggregate.group_expr.iter().chain(&aggregate.aggr_expr).cloned().zip(aggregate.schema.fields().iter().cloned());
    let keys = computed.by_ref().take(aggregate.group_expr.len()).collect();
    let calls = computed.collect();
    pull(own(aggregate.input), names)?.map_or(Ok(None), |pulled| pulled.grouped(keys, calls, names))
}

/// Gives new names to the columns of `plan` that `exprs` use, and points `exprs` at those.
pub(super) fn export<'e>(
    plan: &LogicalPlan,
    exprs: impl Iterator<Item = &'e mut Expr>,
    names: &mut Names,
) -> Result<Vec<Computed>> {
    let mut exported: Vec<Computed> = Vec::new();
    for expr in exprs {
        *expr = plan::replace(std::mem::take(expr), &mut |part| {
            let Expr::Column(column) = part else { return Ok(None) };
            if exported.iter().all(|(known, _)| known != part) {
                exported.push((part.clone(), names.field(&column.name, part.get_type(plan.schema())?)));
            }
            Ok(exported.iter().find(|(known, _)| known == part).map(|(_, field)| plan::column(field)))
        })?;
    }
    Ok(exported)
}

impl Pulled {
    fn filtered(mut self, conditions: Vec<Expr>) -> Result<Option<Self>> {
        let (correlated, local): (Vec<_>, Vec<_>) = conditions.into_iter().partition(uses_outer);
        let cannot_move = |part: &Expr| {
            part.is_volatile_node() || Subquery::of(part).is_some_and(|(subquery, _)| !subquery.parameters.is_empty())
        };
        if correlated.iter().any(|condition| plan::contains(condition, &mut |part| cannot_move(part))) {
            return Ok(None);
        }
        self.conditions.extend(correlated);
        Ok(Some(Self { plan: plan::filter(self.plan, local)?, conditions: self.conditions }))
    }

    /// Aggregates the rows of each outer row. That takes conditions that equate inner values with outer ones.
    pub fn grouped(self, mut keys: Vec<Computed>, calls: Vec<Computed>, names: &mut Names) -> Result<Option<Self>> {
        let mut conditions = Vec::new();
        for condition in self.conditions {
            if !condition.any_column_refs() {
                conditions.push(condition);
                continue;
            }
            let sides = equality(&condition).into_iter().flat_map(|(left, right)| [(left, right), (right, left)]);
            let Some((inner, outer)) =
                sides.into_iter().find(|(inner, outer)| !uses_outer(inner) && !outer.any_column_refs())
            else {
                return Ok(None);
            };
            // A column keeps its name, by which a join's dynamic filter finds it under the aggregation.
            let key = match (keys.iter().find(|(known, _)| known == inner), inner) {
                (Some((_, known)), _) => Arc::clone(known),
                (None, Expr::Column(column)) => plan::field(&column.name, inner.get_type(self.plan.schema())?),
                (None, _) => names.field("key", inner.get_type(self.plan.schema())?),
            };
            conditions.push(plan::column(&key).eq(outer.clone()));
            if keys.iter().all(|(_, known)| *known != key) {
                keys.push((inner.clone(), key));
            }
        }
        Ok(Some(Self { plan: plan::aggregate(self.plan, keys, calls)?, conditions }))
    }
}
