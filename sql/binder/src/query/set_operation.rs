//! UNION, INTERSECT and EXCEPT.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use drumlin_functions::{self as functions, AggregateCall, Typed};
use drumlin_types::{Result, bail};
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::Output;
use super::lift::Lifted;
use crate::plan::{self, Operation, OperationKind};
use crate::{Binder, Column};

/// Whether duplicates are kept.
pub(super) fn keeps_duplicates(quantifier: SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        _ => bail!(FEATURE_NOT_SUPPORTED, "set operations BY NAME are not supported"),
    }
}

pub(super) fn check_same_width(left: usize, right: usize, construct: &str) -> Result<()> {
    if left != right {
        bail!(SYNTAX_ERROR, "each {construct} query must have the same number of columns");
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, body: &SetExpr) -> Result<Output> {
        let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return self.bind_body(body) };
        let all = keeps_duplicates(*set_quantifier)?;
        if *op != SetOperator::Union {
            let sides = vec![self.bind_body(left)?, self.bind_body(right)?];
            return self.compare_sides(sides, *op == SetOperator::Intersect, all);
        }
        // A long chain of unions nests to the left, and becomes one node.
        let mut branches = vec![&**right];
        let mut first = &**left;
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = first
            && (keeps_duplicates(*set_quantifier)? || !all)
        {
            branches.push(right);
            first = left;
        }
        branches.push(first);
        let branches = branches.into_iter().rev().map(|branch| self.bind_body(branch)).collect::<Result<_>>()?;
        self.union(branches, all)
    }

    pub(super) fn union(&mut self, branches: Vec<Output>, all: bool) -> Result<Output> {
        let mut output = self.concatenate(branches, "UNION")?;
        if !all {
            output.plan = self.distinct(output.plan, &mut output.items)?;
        }
        Ok(output)
    }

    /// The rows of all branches, each column in its common type and under the first branch's name.
    fn concatenate(&mut self, branches: Vec<Output>, construct: &str) -> Result<Output> {
        let mut columns = branches.first().map(Output::columns).unwrap_or_default();
        let mut by_column = vec![Vec::with_capacity(branches.len()); columns.len()];
        let mut inputs = Vec::with_capacity(branches.len());
        for Output { plan, items } in branches {
            check_same_width(columns.len(), items.len(), construct)?;
            by_column.iter_mut().zip(items).for_each(|(values, item)| values.push(item.value));
            inputs.push((plan, Vec::new()));
        }
        for (column, values) in columns.iter_mut().zip(by_column) {
            let (exprs, ty) = self.unify(construct, values)?;
            inputs.iter_mut().zip(exprs).for_each(|((_, results), expr)| results.push(expr));
            column.ty = ty;
        }
        Ok(Output::of(self.union_all(inputs, &columns)?, &columns))
    }

    /// The union of some plans, each with the expressions that give `columns`.
    pub(super) fn union_all(
        &mut self,
        inputs: Vec<(LogicalPlan, Vec<Expr>)>,
        columns: &[Column],
    ) -> Result<LogicalPlan> {
        let fields = self.new_fields(columns);
        let project = |(plan, exprs): (_, Vec<Expr>)| {
            plan::project(plan, exprs.into_iter().zip(fields.iter().cloned()).collect())
        };
        let inputs = inputs.into_iter().map(project).collect::<Result<_>>()?;
        plan::union(inputs, fields)
    }

    /// INTERSECT and EXCEPT count how often each side has each row.
    fn compare_sides(&mut self, mut sides: Vec<Output>, is_intersect: bool, all: bool) -> Result<Output> {
        for (side, is_left) in sides.iter_mut().zip([true, false]) {
            side.items.push(crate::scope::Named { name: "is_left".to_owned(), value: Typed::boolean(is_left) });
        }
        let Output { plan, mut items } = self.concatenate(sides, if is_intersect { "INTERSECT" } else { "EXCEPT" })?;
        let is_left = items.pop().map_or_else(|| lit(true), |tag| tag.value.expr);
        let mut counts = Lifted::default();
        let mut count = |side: Expr| -> Result<Typed> {
            let call = AggregateCall { filter: Some(side), ..AggregateCall::default() };
            let mut count = self.resolver.registry().aggregate("count", call)?;
            self.lift_aggregates(&mut count.expr, &plan, &mut counts)?;
            Ok(count)
        };
        let (left, right) = (count(is_left.clone())?, count(!is_left)?);
        let plan = self.group_by_all(plan, &mut items, counts.calls)?;

        let plan = match (is_intersect, all) {
            (true, false) => plan::filter(plan, vec![left.expr.gt(lit(0_i64)), right.expr.gt(lit(0_i64))])?,
            (false, false) => plan::filter(plan, vec![right.expr.eq(lit(0_i64))])?,
            (true, true) => self.repeat_rows(plan, functions::scalar("least", [left, right])?)?,
            (false, true) => self.repeat_rows(plan, functions::operator("-", [left, right])?)?,
        };
        Ok(Output { plan, items })
    }

    fn repeat_rows(&mut self, plan: LogicalPlan, times: Typed) -> Result<LogicalPlan> {
        let series = self.resolver.registry().set_returning("generate_series", [Typed::int8(1), times])?;
        let lists = series.into_iter().map(|(_, list)| list.expr).collect();
        let kind = OperationKind::Expand { ordinality: false, keep_empty: false };
        Operation::plan(kind, lists, Some(plan), vec![self.new_field("copy", DataType::Int64)])
    }
}
