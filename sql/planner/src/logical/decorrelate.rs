//! Makes joins of correlated subqueries.
//!
//! One that cannot be taken apart (see `pull_up`) becomes a lateral operator, which runs it for each distinct outer value.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::JoinType;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, FetchType, Join, LogicalPlan, Operator, SkipType, lit};
use drumlin_binder::plan::{self, Captures, Operation, OperationKind, Subquery, SubqueryKind};
use drumlin_functions::{AggregateCall, Registry, Typed};
use drumlin_types::{Result, Type, bail};

use super::condition::{equality, split};
use super::pull_up::{Names, Pulled, export, is_sorted, peel, pull, pull_through, values_without_rows};
use super::results::raise;
use super::{Definitions, is_over, map_exprs, map_inputs, map_operands, own};
use crate::planning::too_many_rows;
use crate::session::QuerySession;

pub(crate) fn decorrelate(plan: LogicalPlan, session: &QuerySession) -> Result<LogicalPlan> {
    Decorrelator { session, names: session.names.clone() }.node(plan)
}

struct Decorrelator<'s> {
    session: &'s QuerySession,
    names: Names,
}

/// A subquery as the right side of a join, with its results as expressions over that join.
struct JoinSide {
    plan: LogicalPlan,
    conditions: Vec<Expr>,
    results: Vec<Expr>,
}

fn correlated(expr: &Expr) -> Option<(&Subquery, Captures)> {
    let (subquery, arguments) = Subquery::of(expr).filter(|(subquery, _)| !subquery.parameters.is_empty())?;
    Some((subquery, Captures::of(subquery, arguments)))
}

fn has_correlated(expr: &Expr) -> bool {
    plan::contains(expr, &mut |part| Subquery::of(part).is_some_and(|(subquery, _)| !subquery.parameters.is_empty()))
}

/// `condition`, evaluated only where `guard` holds.
fn within(guard: Option<&Expr>, condition: Expr) -> Expr {
    match guard {
        Some(guard) => plan::case(vec![(guard.clone(), condition)], None),
        None => condition,
    }
}

impl Decorrelator<'_> {
    fn makes_joins(&self) -> bool {
        self.session.options.use_optimizer
    }

    #[recursive::recursive]
    fn node(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = map_inputs(plan, &mut |input| self.node(input))?;
        if let Some(Operation {
            kind: OperationKind::Lateral { keep_empty }, exprs, input: Some(input), added, ..
        }) = Operation::of(&plan)
        {
            let joined = self.makes_joins().then(|| self.lateral(input, &exprs[0], *keep_empty, added));
            return Ok(joined.transpose()?.flatten().unwrap_or(plan));
        }
        if !plan.expressions().iter().any(has_correlated) {
            return Ok(plan);
        }
        match plan {
            LogicalPlan::Filter(filter) => self.filter(own(filter.input), filter.predicate),
            LogicalPlan::Join(join) => self.join(join),
            _ => {
                let [input] = plan.inputs()[..] else {
                    bail!(INTERNAL_ERROR, "a correlated subquery has no outer rows")
                };
                let mut input = input.clone();
                let plan = map_exprs(plan, &mut |expr| self.hoist(expr, None, &mut input))?;
                map_inputs(plan, &mut |_| Ok(input.clone()))
            }
        }
    }

    fn filter(&mut self, input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let (with_subqueries, plain): (Vec<_>, Vec<_>) = split(predicate).into_iter().partition(has_correlated);
        let mut plan = plan::filter(input, plain)?;
        for condition in with_subqueries {
            let (test, join_type) = match &condition {
                Expr::Not(test) => (&**test, JoinType::LeftAnti),
                test => (test, JoinType::LeftSemi),
            };
            let exists = correlated(test).filter(|(subquery, captures)| {
                self.makes_joins()
                    && subquery.kind == SubqueryKind::Exists
                    && !captures.0.iter().any(|(_, argument)| has_correlated(argument))
            });
            plan = match exists.map(|(subquery, captures)| self.exists(subquery, &captures)).transpose()?.flatten() {
                Some(side) => plan::join(plan, side.plan, join_type, side.conditions, None)?,
                None => {
                    let condition = self.hoist(condition, None, &mut plan)?;
                    plan::filter(plan, vec![condition])?
                }
            };
        }
        Ok(plan)
    }

    /// A join with subqueries in its condition.
    fn join(&mut self, join: Join) -> Result<LogicalPlan> {
        let Join { left, right, join_type, filter: Some(on), .. } = join else { return Ok(LogicalPlan::Join(join)) };
        let mut sides = [own(left), own(right)];
        if join_type == JoinType::Inner {
            let [left, right] = sides;
            return self.filter(plan::join(left, right, join_type, Vec::new(), None)?, on);
        }
        let on = plan::replace(on, &mut |part| match sides
            .iter_mut()
            .find(|side| correlated(part).is_some() && is_over(part, side.schema()))
        {
            Some(side) => self.hoist(part.clone(), None, side).map(Some),
            None => Ok(None),
        })?;
        let [left, right] = sides;
        let (kept, optional) = match join_type {
            _ if !has_correlated(&on) => return plan::join(left, right, join_type, vec![on], None),
            JoinType::Left => (left, right),
            JoinType::Right => (right, left),
            _ => bail!(FEATURE_NOT_SUPPORTED, "a subquery in the condition of a FULL JOIN may refer to only one side"),
        };
        let mut captures = Captures::default();
        let added = plan::columns_of(&optional).collect();
        let matches = plan::filter(optional, vec![captures.enclose(on, kept.schema())?])?;
        Operation::plan(
            OperationKind::Lateral { keep_empty: true },
            vec![captures.call(SubqueryKind::Rows, matches)],
            Some(kept),
            added,
        )
    }

    /// Replaces the subqueries in `expr` by columns that it joins to `input`. `guard` holds where `expr` is evaluated.
    #[recursive::recursive]
    fn hoist(&mut self, expr: Expr, guard: Option<&Expr>, input: &mut LogicalPlan) -> Result<Expr> {
        if !has_correlated(&expr) {
            return Ok(expr);
        }
        // A guard is evaluated a second time, so it must give the same answer.
        let narrowed = |guard: Option<&Expr>, condition: Expr| {
            if condition.is_volatile() { guard.cloned() } else { Some(within(guard, condition)) }
        };
        match expr {
            Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
                let (mut guard, mut branches) = (guard.cloned(), Vec::new());
                for (when, then) in when_then_expr {
                    let when = self.hoist(*when, guard.as_ref(), input)?;
                    let then = self.hoist(*then, narrowed(guard.as_ref(), when.clone()).as_ref(), input)?;
                    guard = narrowed(guard.as_ref(), when.clone().is_not_true());
                    branches.push((when, then));
                }
                Ok(plan::case(
                    branches,
                    else_expr.map(|otherwise| self.hoist(*otherwise, guard.as_ref(), input)).transpose()?,
                ))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let left = self.hoist(*left, guard, input)?;
                let undecided =
                    if op == Operator::And { left.clone().is_not_false() } else { left.clone().is_not_true() };
                let right = self.hoist(*right, narrowed(guard, undecided).as_ref(), input)?;
                Ok(Expr::BinaryExpr(BinaryExpr::new(Box::new(left), op, Box::new(right))))
            }
            _ => {
                let expr = map_operands(expr, &mut |operand| self.hoist(operand, guard, input))?;
                if correlated(&expr).is_some() { self.attach(expr, guard, input) } else { Ok(expr) }
            }
        }
    }

    /// Joins the subquery of `call` to `input`, and gives its value.
    fn attach(&mut self, call: Expr, guard: Option<&Expr>, input: &mut LogicalPlan) -> Result<Expr> {
        let Some((subquery, captures)) = correlated(&call) else { return Ok(call) };
        let value = self.names.field("subquery", subquery.result_type());
        let is_exists = subquery.kind == SubqueryKind::Exists;
        if !is_exists
            && let (LogicalPlan::EmptyRelation(from), results) = peel(LogicalPlan::clone(&subquery.plan))?
            && from.produce_one_row
        {
            return self.hoist(captures.resolve(results[0].clone())?, guard, input);
        }
        let side = match (is_sorted(input) || !self.makes_joins(), is_exists) {
            (true, _) => None,
            (_, true) => self.exists(subquery, &captures)?,
            (_, false) => self.single_row(subquery, &captures)?,
        };
        let left = std::mem::take(input);
        match side {
            Some(side) if is_exists => {
                *input = plan::join(left, side.plan, JoinType::LeftMark, side.conditions, Some(Arc::clone(&value)))?
            }
            Some(mut side) => {
                *input = plan::join(left, side.plan, JoinType::Left, side.conditions, None)?;
                return self.hoist(side.results.remove(0), guard, input);
            }
            None => {
                let exprs = std::iter::once(call).chain(guard.cloned()).collect();
                *input = Operation::plan(
                    OperationKind::Lateral { keep_empty: true },
                    exprs,
                    Some(left),
                    vec![Arc::clone(&value)],
                )?;
            }
        }
        Ok(plan::column(&value))
    }

    /// Renames what the outer query will use of the subquery, since the same one may be joined twice.
    fn join_side(&mut self, pulled: Pulled, mut results: Vec<Expr>, captures: &Captures) -> Result<JoinSide> {
        let Pulled { plan, mut conditions } = pulled;
        let exported = export(&plan, conditions.iter_mut().chain(&mut results), &mut self.names)?;
        let resolve = |exprs: Vec<Expr>| exprs.into_iter().map(|expr| captures.resolve(expr)).collect::<Result<_>>();
        Ok(JoinSide {
            plan: plan::project(self.node(plan)?, exported)?,
            conditions: resolve(conditions)?,
            results: resolve(results)?,
        })
    }

    fn exists(&mut self, subquery: &Subquery, captures: &Captures) -> Result<Option<JoinSide>> {
        let mut inner = &*subquery.plan;
        loop {
            inner = match inner {
                LogicalPlan::Projection(projection) => &projection.input,
                LogicalPlan::Sort(sort) => &sort.input,
                LogicalPlan::Limit(limit)
                    if matches!(
                        (limit.get_skip_type(), limit.get_fetch_type()),
                        (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(None | Some(1..))))
                    ) =>
                {
                    &limit.input
                }
                _ => break,
            };
        }
        let Some(pulled) = pull(inner.clone(), &mut self.names)? else { return Ok(None) };
        let mut side = self.join_side(pulled, Vec::new(), captures)?;
        // A join visits every pair of rows with equal keys, though one would do.
        let columns: Vec<_> = plan::columns_of(&side.plan).collect();
        if side.conditions.iter().all(|condition| equality(condition).is_some())
            && !columns.is_empty()
            && columns.iter().all(|column| !column.data_type().is_nested())
        {
            side.plan = plan::aggregate(side.plan, columns.into_iter().map(plan::pass_through).collect(), Vec::new())?;
        }
        Ok(Some(side))
    }

    /// A subquery as the right side of a left join that matches each outer row at most once.
    fn single_row(&mut self, subquery: &Subquery, captures: &Captures) -> Result<Option<JoinSide>> {
        let (inner, mut results) = peel(LogicalPlan::clone(&subquery.plan))?;
        if matches!(&inner, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty()) {
            return self.aggregate_row(inner, results, captures);
        }
        let Some(pulled) = pull(inner, &mut self.names)? else { return Ok(None) };
        let mut calls = Vec::new();
        for (value, field) in export(&pulled.plan, results.iter_mut(), &mut self.names)? {
            let Some(ty) = Type::for_arrow(field.data_type()).ok().filter(|ty| ty.arrow() == *field.data_type()) else {
                return Ok(None);
            };
            let call = AggregateCall { args: vec![Typed::new(value, ty)], ..AggregateCall::default() };
            calls.push((Registry::builtin().aggregate("any_value", call)?.expr, field));
        }
        let rows = self.names.field("rows", DataType::Int64);
        calls.push((count(lit(1_i64)), Arc::clone(&rows)));
        let Some(pulled) = pulled.grouped(Vec::new(), calls, &mut self.names)? else { return Ok(None) };
        let rows = plan::column(&rows);
        let too_many = (rows.clone().gt(lit(1_i64)), raise(too_many_rows(), subquery.result_type()));
        let value = plan::case(vec![(rows.eq(lit(1_i64)), results.remove(0)), too_many], None);
        self.join_side(pulled, vec![value], captures).map(Some)
    }

    /// An aggregation without GROUP BY, which gives a row even to an outer row that matches nothing.
    fn aggregate_row(
        &mut self,
        inner: LogicalPlan,
        results: Vec<Expr>,
        captures: &Captures,
    ) -> Result<Option<JoinSide>> {
        let LogicalPlan::Aggregate(aggregate) = inner else { return Ok(None) };
        let Some(Pulled { plan, conditions }) = pull_through(aggregate.clone(), &mut self.names)? else {
            return Ok(None);
        };
        let matched = self.names.field("matched", DataType::Boolean);
        let values = values_without_rows(&aggregate, &plan::column(&matched), self.session)?;
        let results = Definitions::new(&aggregate.schema, &values).inline_all(results)?;
        let plan = plan::extend(plan, vec![(lit(true), matched)])?;
        self.join_side(Pulled { plan, conditions }, results, captures).map(Some)
    }

    /// A LATERAL item as an ordinary join, or as more columns and rows of `left`.
    fn lateral(
        &mut self,
        left: &LogicalPlan,
        call: &Expr,
        keep_empty: bool,
        added: &[FieldRef],
    ) -> Result<Option<LogicalPlan>> {
        let Some((subquery, arguments)) =
            Subquery::of(call).filter(|(subquery, _)| subquery.kind == SubqueryKind::Rows)
        else {
            return Ok(None);
        };
        let captures = Captures::of(subquery, arguments);
        if let Some((plan, _)) = self.graft(&subquery.plan, left, &captures, keep_empty)? {
            return self.node(plan).map(Some);
        }
        let (inner, results) = peel(LogicalPlan::clone(&subquery.plan))?;
        let (side, join_type) = if matches!(&inner, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty())
        {
            (self.aggregate_row(inner, results, &captures)?, JoinType::Left)
        } else {
            let Some(Pulled { plan, conditions }) = pull(inner, &mut self.names)? else { return Ok(None) };
            let matched = self.names.field("matched", DataType::Boolean);
            let if_matched = |result: Expr| {
                if keep_empty && !matches!(result, Expr::Column(_)) {
                    within(Some(&plan::column(&matched)), result)
                } else {
                    result
                }
            };
            let results = results.into_iter().map(if_matched).collect();
            let pulled = Pulled { plan: plan::extend(plan, vec![(lit(true), matched)])?, conditions };
            (
                Some(self.join_side(pulled, results, &captures)?),
                if keep_empty { JoinType::Left } else { JoinType::Inner },
            )
        };
        let Some(side) = side else { return Ok(None) };
        let mut plan = plan::join(left.clone(), side.plan, join_type, side.conditions, None)?;
        let results =
            side.results.into_iter().map(|result| self.hoist(result, None, &mut plan)).collect::<Result<Vec<_>>>()?;
        plan::extend(plan, results.into_iter().zip(added.iter().cloned()).collect()).map(Some)
    }

    /// Puts `left` in place of the single row from which a subquery without tables starts.
    /// Also gives a condition that is false in the rows that were kept although they were empty.
    #[recursive::recursive]
    fn graft(
        &mut self,
        inner: &LogicalPlan,
        left: &LogicalPlan,
        captures: &Captures,
        keep_empty: bool,
    ) -> Result<Option<(LogicalPlan, Option<Expr>)>> {
        let input = match (inner, &inner.inputs()[..]) {
            (LogicalPlan::EmptyRelation(from), _) if from.produce_one_row => return Ok(Some((left.clone(), None))),
            (_, [input]) => self.graft(input, left, captures, keep_empty)?,
            _ => None,
        };
        let Some((input, is_real)) = input else { return Ok(None) };
        Ok(match (inner, Operation::of(inner)) {
            (LogicalPlan::Filter(filter), _) if !keep_empty => {
                Some((plan::filter(input, vec![captures.resolve(filter.predicate.clone())?])?, None))
            }
            (LogicalPlan::Projection(projection), _) => {
                let results = projection
                    .expr
                    .iter()
                    .zip(projection.schema.fields())
                    .filter(|(expr, field)| **expr != plan::column(field));
                let results = results.map(|(expr, field)| {
                    Ok((within(is_real.as_ref(), captures.resolve(expr.clone())?), Arc::clone(field)))
                });
                Some((plan::extend(input, results.collect::<Result<_>>()?)?, is_real))
            }
            (
                _,
                Some(Operation { kind: OperationKind::Expand { ordinality, keep_empty: false }, exprs, added, .. }),
            ) if is_real.is_none() => {
                let mut added = added.clone();
                added.extend((keep_empty && !ordinality).then(|| self.names.field("ordinality", DataType::Int64)));
                let is_real = added.last().filter(|_| keep_empty).map(|number| plan::column(number).is_not_null());
                let lists = exprs.iter().map(|list| captures.resolve(list.clone())).collect::<Result<_>>()?;
                let kind = OperationKind::Expand { ordinality: *ordinality || keep_empty, keep_empty };
                Some((Operation::plan(kind, lists, Some(input), added)?, is_real))
            }
            _ => None,
        })
    }
}
