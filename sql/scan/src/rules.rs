//! The optimizer rule that folds projections, aggregations and top-k sorts into the scan below them.

use std::sync::Arc;

use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::aggregate::{Aggregation, Call, MergeGroupsExec};
use crate::columns::inline;
use crate::error::Result;
use crate::exec::{Output, ScanExec};
use crate::top_k::{TOP_K_MAX, TopK};

type Plan = Arc<dyn ExecutionPlan>;

/// To be run after all other rules.
pub fn fold_into_scans(plan: Plan) -> PlanResult<Plan> {
    Ok(plan.transform_up(|node| Ok(fold(&node)?.map_or_else(|| Transformed::no(node), Transformed::yes)))?.data)
}

fn fold(node: &Plan) -> Result<Option<Plan>> {
    let [child] = node.children()[..] else { return Ok(None) };
    if let Some(merge) = MergeGroupsExec::replacing(node) {
        return Ok(Some(merge));
    }
    let Some(exec) = child.downcast_ref::<ScanExec>().filter(|exec| exec.scan.context.use_pushdown) else {
        return Ok(None);
    };
    let Output::Rows { exprs, limit } = &exec.output else { return Ok(None) };
    let replace = |output| Ok(Some(Arc::new(exec.with_output(output, node.properties())) as Plan));

    if let Some(repartition) = node.downcast_ref::<RepartitionExec>()
        && matches!(repartition.partitioning(), Partitioning::RoundRobinBatch(_))
    {
        return replace(exec.output.clone());
    }
    if let Some(projection) = node.downcast_ref::<ProjectionExec>()
        // A later fold may compute an output twice.
        && !projection.expr().iter().any(|output| is_volatile(&output.expr))
    {
        let exprs = inline_all(projection.expr().iter().map(|output| &output.expr), exprs)?;
        return replace(Output::Rows { exprs, limit: *limit });
    }
    if limit.is_some() {
        return Ok(None);
    }
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        return fold_aggregate(aggregate, exec, exprs);
    }
    if let Some(sort) = node.downcast_ref::<SortExec>()
        && let Some(count @ 1..=TOP_K_MAX) = sort.fetch()
        && let first = sort.expr().first()
        && !is_volatile(&first.expr)
        && !first.expr.data_type(&exec.schema())?.is_nested()
    {
        let top = TopK { key: inline(&first.expr, exprs)?, options: first.options, count };
        let exec = exec.with_output(Output::TopK { exprs: exprs.clone(), top }, exec.properties());
        return Ok(Some(node.clone().with_new_children(vec![Arc::new(exec)])?));
    }
    Ok(None)
}

/// The scan takes the partial stage.
fn fold_aggregate(aggregate: &AggregateExec, exec: &ScanExec, exprs: &[PhysicalExprRef]) -> Result<Option<Plan>> {
    let (group_by, functions) = (aggregate.group_expr(), aggregate.aggr_expr());
    if group_by.has_grouping_set() || functions.iter().any(|function| !function.order_bys().is_empty()) {
        return Ok(None);
    }
    let mut calls = Vec::new();
    for (function, filter) in functions.iter().zip(aggregate.filter_expr()) {
        let arguments = inline_all(function.expressions().iter(), exprs)?;
        let filter = filter.as_ref().map(|filter| inline(filter, exprs)).transpose()?;
        calls.push(Call { function: function.clone(), arguments, filter });
    }
    let output = Output::Aggregate(Aggregation { keys: inline_all(group_by.input_exprs().iter(), exprs)?, calls });
    let stage = |mode, group_by, input| {
        let filters = aggregate.filter_expr().to_vec();
        AggregateExec::try_new(mode, group_by, functions.to_vec(), filters, input, aggregate.input_schema())
    };
    Ok(match aggregate.mode() {
        AggregateMode::Partial => Some(Arc::new(exec.with_output(output, aggregate.properties()))),
        AggregateMode::Single => {
            let partial = stage(AggregateMode::Partial, group_by.clone(), aggregate.input().clone())?;
            let partial = Arc::new(exec.with_output(output, partial.properties()));
            let last: Plan = Arc::new(stage(AggregateMode::Final, group_by.as_final(), partial)?);
            Some(MergeGroupsExec::replacing(&last).unwrap_or(last))
        }
        _ => None,
    })
}

fn inline_all<'a>(
    exprs: impl Iterator<Item = &'a PhysicalExprRef>,
    outputs: &[PhysicalExprRef],
) -> Result<Vec<PhysicalExprRef>> {
    exprs.map(|expr| inline(expr, outputs)).collect()
}
