//! Lifts aggregates, window functions and set-returning calls out of expressions into the nodes that compute them.

use std::collections::HashMap;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition};
use drumlin_functions::Typed;
use drumlin_types::{Result, Type, bail};

use crate::Binder;
use crate::plan::{self, Computed, Operation, OperationKind};

/// Calls that one node computes, each once.
#[derive(Default)]
pub(super) struct Lifted {
    pub calls: Vec<Computed>,
    positions: HashMap<Expr, usize>,
}

/// Rewrites `expr` where it stands.
pub(super) fn replace_in(expr: &mut Expr, replacement: &mut dyn FnMut(&Expr) -> Result<Option<Expr>>) -> Result<()> {
    *expr = plan::replace(std::mem::take(expr), replacement)?;
    Ok(())
}

pub(super) fn returns_set(expr: &Expr) -> bool {
    plan::contains(expr, &mut |part| matches!(part, Expr::Unnest(_)))
}

/// A lone `generate_series` over integers without FROM, as a stream instead of one list.
fn series(input: &LogicalPlan, lists: &[Expr], items: &[FieldRef]) -> Result<Option<LogicalPlan>> {
    let (LogicalPlan::EmptyRelation(_), [Expr::ScalarFunction(call)], [item]) = (input, lists, items) else {
        return Ok(None);
    };
    let is_constant = |bound: &Expr| matches!(bound, Expr::Literal(..) | Expr::Placeholder(_));
    if call.name() != "generate_series" || !item.data_type().is_signed_integer() || !call.args.iter().all(is_constant) {
        return Ok(None);
    }
    let ty = Type::for_arrow(item.data_type())?;
    let bounds = call.args.iter().map(|bound| Typed::new(bound.clone(), ty.clone())).chain([Typed::int8(1)]).take(3);
    let bounds = bounds.map(|bound| Ok(bound.cast_to(&Type::BigInt)?.expr)).collect::<Result<_>>()?;
    Operation::plan(OperationKind::Series { in_order: true }, bounds, None, items.to_vec()).map(Some)
}

impl Binder<'_> {
    /// The column that holds the result of `call`, an expression over `input`.
    pub(super) fn lift(&mut self, call: &Expr, input: &LogicalPlan, lifted: &mut Lifted) -> Result<Expr> {
        // Two calls of a volatile function are two values. The columns of one set-returning call differ anyway.
        if let Some(position) = lifted.positions.get(call).filter(|_| !call.is_volatile()) {
            return Ok(plan::column(&lifted.calls[*position].1));
        }
        let (name, data_type) = match call {
            Expr::AggregateFunction(function) => (function.func.name(), call.get_type(input.schema())?),
            Expr::WindowFunction(function) => match &function.fun {
                WindowFunctionDefinition::AggregateUDF(udf) => (udf.name(), call.get_type(input.schema())?),
                WindowFunctionDefinition::WindowUDF(udf) => (udf.name(), call.get_type(input.schema())?),
            },
            Expr::Unnest(unnest) => match unnest.expr.get_type(input.schema())? {
                DataType::List(item) => ("item", item.data_type().clone()),
                other => bail!(INTERNAL_ERROR, "a set-returning function gave {other}"),
            },
            _ => ("key", call.get_type(input.schema())?),
        };
        let field = self.new_field(name, data_type);
        let column = plan::column(&field);
        lifted.positions.insert(call.clone(), lifted.calls.len());
        lifted.calls.push((call.clone(), field));
        Ok(column)
    }

    /// Computes the aggregates in `value` over all rows of `input`.
    pub(crate) fn aggregate_all(&mut self, input: LogicalPlan, mut value: Typed) -> Result<(LogicalPlan, Typed)> {
        let mut lifted = Lifted::default();
        self.lift_aggregates(&mut value.expr, &input, &mut lifted)?;
        Ok((plan::aggregate(input, Vec::new(), lifted.calls)?, value))
    }

    pub(super) fn lift_aggregates(&mut self, expr: &mut Expr, input: &LogicalPlan, lifted: &mut Lifted) -> Result<()> {
        replace_in(expr, &mut |part| {
            matches!(part, Expr::AggregateFunction(_)).then(|| self.lift(part, input, lifted)).transpose()
        })
    }

    /// Adds one node for each way in which the window functions in `exprs` partition and order their rows.
    pub(super) fn lift_windows(&mut self, input: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
        let mut lifted = Lifted::default();
        for expr in
            exprs.iter_mut().filter(|expr| plan::contains(expr, &mut |part| matches!(part, Expr::WindowFunction(_))))
        {
            replace_in(expr, &mut |part| {
                matches!(part, Expr::WindowFunction(_)).then(|| self.lift(part, &input, &mut lifted)).transpose()
            })?;
        }
        // The keys become columns, so that sorting and the search for peers see the same values.
        let mut keys = Lifted::default();
        let mut windows = Vec::<(_, Vec<Computed>)>::new();
        for (mut call, field) in lifted.calls {
            let Expr::WindowFunction(function) = &mut call else { continue };
            let window = &mut function.params;
            for key in window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr)) {
                if !matches!(key, Expr::Column(_)) {
                    *key = self.lift(key, &input, &mut keys)?;
                }
            }
            let window = (window.partition_by.clone(), window.order_by.clone());
            match windows.iter_mut().find(|(known, _)| *known == window) {
                Some((_, calls)) => calls.push((call, field)),
                None => windows.push((window, vec![(call, field)])),
            }
        }
        let input = plan::extend(input, keys.calls)?;
        windows.into_iter().try_fold(input, |input, (_, calls)| plan::window(input, calls))
    }

    /// Expands the set-returning calls in `exprs` side by side, inner ones first. Equal calls in `others` follow.
    pub(super) fn lift_set_returning(
        &mut self,
        mut plan: LogicalPlan,
        exprs: &mut [&mut Expr],
        others: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        while exprs.iter().any(|expr| returns_set(expr)) {
            let mut lifted = Lifted::default();
            for expr in exprs.iter_mut() {
                replace_in(expr, &mut |part| match part {
                    Expr::Unnest(call) if !returns_set(&call.expr) => self.lift(part, &plan, &mut lifted).map(Some),
                    _ => Ok(None),
                })?;
            }
            for expr in others.iter_mut() {
                replace_in(expr, &mut |part| {
                    Ok(lifted.positions.get(part).map(|index| plan::column(&lifted.calls[*index].1)))
                })?;
            }
            let list = |call| if let Expr::Unnest(unnest) = call { *unnest.expr } else { call };
            let (lists, items): (Vec<_>, Vec<_>) =
                lifted.calls.into_iter().map(|(call, item)| (list(call), item)).unzip();
            let kind = OperationKind::Expand { ordinality: false, keep_empty: false };
            plan = match series(&plan, &lists, &items)? {
                Some(series) => series,
                None => Operation::plan(kind, lists, Some(plan), items)?,
            };
        }
        Ok(plan)
    }
}
