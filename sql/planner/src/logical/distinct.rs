//! Turns `count(DISTINCT x)` into two levels of GROUP BY, which can run in the scan, in parallel, and spill.

use std::sync::Arc;

use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, lit};
use drumlin_binder::plan;
use drumlin_types::Result;

use super::own;

/// The one value whose distinct instances are counted, if each other call can be computed in two steps.
fn counted_value(aggregate: &Aggregate) -> Option<Expr> {
    let mut counted = None;
    for call in &aggregate.aggr_expr {
        let Expr::AggregateFunction(call) = call else { return None };
        match (call.params.distinct, &call.params.args[..]) {
            (true, [value]) => {
                let value = match &call.params.filter {
                    Some(filter) => plan::case(vec![(Expr::clone(filter), value.clone())], None),
                    None => value.clone(),
                };
                if *counted.get_or_insert_with(|| value.clone()) != value {
                    return None;
                }
            }
            (false, _) if ["count", "min", "max"].contains(&call.func.name()) && is_native(&call.func) => {}
            _ => return None,
        }
    }
    counted
}

/// Whether the function is DataFusion's own, whose result has the type of its argument or is a count.
fn is_native(function: &datafusion::logical_expr::AggregateUDF) -> bool {
    use datafusion::functions_aggregate::count::Count;
    use datafusion::functions_aggregate::min_max::{Max, Min};
    let function = function.inner();
    function.is::<Count>() || function.is::<Min>() || function.is::<Max>()
}

pub(super) fn split_distinct(aggregate: Aggregate) -> Result<LogicalPlan> {
    let Some(counted) = counted_value(&aggregate) else { return Ok(LogicalPlan::Aggregate(aggregate)) };
    let (key_fields, call_fields) = aggregate.schema.fields().split_at(aggregate.group_expr.len());
    let value = plan::field(format!("{} value", call_fields[0].name()), counted.get_type(aggregate.input.schema())?);

    let (mut inner_calls, mut outer_calls) = (Vec::new(), Vec::new());
    let mut results: Vec<_> = key_fields.iter().cloned().map(plan::pass_through).collect();
    for (call, field) in aggregate.aggr_expr.into_iter().zip(call_fields) {
        let Expr::AggregateFunction(function) = &call else { continue };
        let step = |name: &str| plan::field(format!("{} {name}", field.name()), field.data_type().clone());
        let (partial, total) = (step("partial"), step("total"));
        let mut result = plan::column(&total);
        let outer = if function.params.distinct {
            function.func.call(vec![plan::column(&value)])
        } else if function.func.name() == "count" {
            result = plan::case(vec![(result.clone().is_null(), lit(0_i64))], Some(result));
            sum(plan::column(&partial))
        } else {
            function.func.call(vec![plan::column(&partial)])
        };
        if !function.params.distinct {
            inner_calls.push((call, partial));
        }
        outer_calls.push((outer, total));
        results.push((result, Arc::clone(field)));
    }
    let inner_keys =
        aggregate.group_expr.into_iter().zip(key_fields.iter().cloned()).chain([(counted, value)]).collect();
    let inner = plan::aggregate(own(aggregate.input), inner_keys, inner_calls)?;
    let outer = plan::aggregate(inner, key_fields.iter().cloned().map(plan::pass_through).collect(), outer_calls)?;
    plan::project(outer, results)
}
