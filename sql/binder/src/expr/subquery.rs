//! Subqueries inside expressions.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Limit, LogicalPlan, Operator, Sort, binary_expr, lit};
use drumlin_functions::{self as functions, AggregateCall, Quantifier, Typed};
use drumlin_types::{Result, bail};
use sqlparser::ast;

use super::column::record;
use super::compare::{compare_rows, fields_of, is_row, values};
use super::{Context, boolean, negate_if};
use crate::Binder;
use crate::plan::{self, Captures, Subquery, SubqueryKind};
use crate::query::Output;
use crate::scope::Enclosing;

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    Subquery::of(expr).is_some()
}

impl Binder<'_> {
    fn subquery(&mut self, query: &ast::Query, context: Context) -> Result<(Output, Captures)> {
        self.subquery_with(query, context, Self::materialize)
    }

    fn subquery_with(
        &mut self,
        query: &ast::Query,
        context: Context,
        finish: fn(&mut Self, Output) -> Result<Output>,
    ) -> Result<(Output, Captures)> {
        if !context.clause.subqueries {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use subquery in {}", context.clause.name);
        }
        let enclosing = Enclosing::expression(context.scope.clone(), context.clause.aggregates);
        let (output, enclosing) = self.enclosed(enclosing, |binder| {
            let output = binder.apart_from_collation(|binder| binder.bind_query(query))?;
            finish(binder, output)
        })?;
        self.checked_depth(&output.plan)?;
        Ok((output, enclosing.captures))
    }

    /// Its select list is never computed.
    pub(super) fn exists(&mut self, query: &ast::Query, context: Context) -> Result<Typed> {
        let (output, captures) = self.subquery_with(query, context, |binder, Output { plan, items }| {
            items.into_iter().try_for_each(|item| binder.settle(item.value).map(drop))?;
            Ok(Output { plan: plan::project(plan, Vec::new())?, items: Vec::new() })
        })?;
        Ok(boolean(captures.call(SubqueryKind::Exists, output.plan)))
    }

    pub(super) fn scalar_subquery(&mut self, query: &ast::Query, context: Context) -> Result<Typed> {
        let (output, captures) = self.subquery(query, context)?;
        let ty = only_column(&output)?.ty.clone();
        Ok(Typed::new(captures.call(SubqueryKind::Scalar, output.plan), ty))
    }

    /// Binds a form that holds a subquery. Where keys are matched, one that is written twice gives the same value.
    pub(super) fn same_subquery(
        &mut self,
        written: &ast::Expr,
        context: Context,
        bind: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        let Some(known) = context.subqueries else { return bind(self) };
        if let Some((_, value)) = known.borrow().iter().find(|(earlier, _)| earlier == written) {
            return Ok(value.clone());
        }
        let value = bind(self)?;
        let is_volatile =
            |part: &Expr| Subquery::of(part).is_some_and(|(subquery, _)| plan::is_volatile(&subquery.plan));
        if !value.expr.is_volatile() && !plan::contains(&value.expr, &mut |part| is_volatile(part)) {
            known.borrow_mut().push((written.clone(), value.clone()));
        }
        Ok(value)
    }

    /// The columns of a subquery's only row.
    pub(super) fn row_subquery(&mut self, query: &ast::Query, context: Context) -> Result<Vec<Typed>> {
        let (Output { plan, items }, captures) = self.subquery(query, context)?;
        let row = self.value_of(plan, record(items)?, captures)?;
        Ok(values(fields_of(&row)?).collect())
    }

    /// `ARRAY(SELECT ...)`.
    pub(super) fn array_subquery(&mut self, query: &ast::Query, context: Context) -> Result<Typed> {
        let (output, captures) = self.subquery(query, context)?;
        let call = AggregateCall { args: vec![only_column(&output)?.clone()], ..AggregateCall::default() };
        let collected = self.resolver.registry().aggregate("array_agg", call)?;
        let (plan, array) = self.aggregate_all(output.plan, collected)?;
        let empty = Typed::zero_of(array.ty.clone())?;
        self.value_of(plan, functions::scalar("coalesce", [array, empty])?, captures)
    }

    /// `value` in the only row of `plan`.
    fn value_of(&mut self, plan: LogicalPlan, value: Typed, captures: Captures) -> Result<Typed> {
        let plan = plan::project(plan, vec![(value.expr, self.new_field("value", value.ty.arrow()))])?;
        Ok(Typed::new(captures.call(SubqueryKind::Scalar, plan), value.ty))
    }

    /// `left op ANY (SELECT ...)`, `ALL` and `IN`.
    pub(super) fn quantified_subquery(
        &mut self,
        left: &ast::Expr,
        symbol: &str,
        quantifier: Quantifier,
        query: &ast::Query,
        context: Context,
    ) -> Result<Typed> {
        let is_all = matches!(quantifier, Quantifier::All);
        if is_all && symbol == "<>" {
            return Ok(negate_if(true, self.quantified_subquery(left, "=", Quantifier::Any, query, context)?));
        }
        let operands = if is_row(left) { self.bind_fields(left, context)? } else { self.bind_all([left], context)? };
        let (Output { plan, items }, mut captures) = self.subquery(query, context)?;
        let columns: Vec<_> = values(items).collect();
        if columns.len() != operands.len() {
            bail!(
                SYNTAX_ERROR,
                "subquery has too {} columns",
                if columns.len() > operands.len() { "many" } else { "few" }
            );
        }
        let is_correlated = !captures.is_empty();
        let operands = operands.into_iter().map(|operand| self.pass_to_subquery(operand, &mut captures)).collect();
        let test = compare_rows(operands, symbol, columns)?.expr;
        self.learn_parameter_types(&test)?;
        if !is_correlated && let Some((probe, op, key)) = outer_against_inner(&test) {
            let field = self.new_field("key", key.get_type(plan.schema())?);
            let keys = plan::project(plan.clone(), vec![(key.clone(), field)])?;
            let probe = captures.resolve(probe.clone())?;
            match op {
                Operator::Eq if !is_all => {
                    return Ok(boolean(Subquery::call(SubqueryKind::In, keys, Vec::new(), vec![probe])));
                }
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq
                    if !probe.is_volatile() && !plan::is_volatile(&keys) =>
                {
                    return against_extreme(probe, op, is_all, keys).map(boolean);
                }
                _ => {}
            }
        }
        // ALL holds unless some row fails the test. Without a deciding row, one unknown test makes the answer unknown.
        let deciding = if is_all { !test.clone() } else { test.clone() };
        let decided = captures.clone().call(SubqueryKind::Exists, plan::filter(plan.clone(), vec![deciding])?);
        let unknown = captures.call(SubqueryKind::Exists, plan::filter(plan, vec![test.is_null()])?);
        Ok(negate_if(is_all, boolean(decided.or(unknown.and(plan::null(&DataType::Boolean)?)))))
    }

    /// Makes an outer value a parameter of a subquery that is already bound.
    fn pass_to_subquery(&mut self, value: Typed, captures: &mut Captures) -> Typed {
        if matches!(value.expr, Expr::Literal(..) | Expr::Placeholder(_)) {
            return value;
        }
        let parameter = self.new_field("outer", value.ty.arrow());
        Typed::new(captures.add(&parameter, value.expr), value.ty)
    }
}

/// The parts of `test`, if it compares a value from outside the subquery with one of its own.
fn outer_against_inner(test: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
    let is_apart = !left.any_column_refs() && right.any_column_refs() && !right.contains_outer();
    is_apart.then_some((left, *op, right))
}

/// `probe < ANY (keys)` and its kin, which only the least or greatest key can decide.
fn against_extreme(probe: Expr, op: Operator, is_all: bool, keys: LogicalPlan) -> Result<Expr> {
    let key = plan::column(keys.schema().field(0));
    let wants_least = matches!(op, Operator::Gt | Operator::GtEq) != is_all;
    let sorted = LogicalPlan::Sort(Sort {
        expr: vec![key.clone().sort(wants_least, false)],
        input: Arc::new(keys.clone()),
        fetch: None,
    });
    let first = LogicalPlan::Limit(Limit { skip: None, fetch: Some(Box::new(lit(1_i64))), input: Arc::new(sorted) });
    let call = |kind, plan| Subquery::call(kind, plan, Vec::new(), Vec::new());
    let compared = binary_expr(probe, op, call(SubqueryKind::Scalar, first));
    let has_null = call(SubqueryKind::Exists, plan::filter(keys.clone(), vec![key.is_null()])?);
    let (has_rows, unknown) = (call(SubqueryKind::Exists, keys), plan::null(&DataType::Boolean)?);
    Ok(if is_all {
        (!has_rows).or(compared.and((!has_null).or(unknown)))
    } else {
        has_rows.and(compared.or(has_null.and(unknown)))
    })
}

fn only_column(output: &Output) -> Result<&Typed> {
    match &output.items[..] {
        [only] => Ok(&only.value),
        _ => bail!(SYNTAX_ERROR, "subquery must return only one column"),
    }
}
