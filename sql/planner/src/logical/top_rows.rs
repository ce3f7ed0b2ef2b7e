//! Repeats `ORDER BY ... LIMIT` under outer joins and unions, where a scan can take it over.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, FetchType, Join, Limit, LogicalPlan, SkipType, Sort, SortExpr, lit};
use drumlin_binder::plan;
use drumlin_types::Result;

use super::{Definitions, is_over, map_inputs, own};

/// For more rows a second sort costs more than it saves.
const ROWS_MAX: usize = 10_000;

pub(super) fn repeat_limit(limit: Limit) -> Result<LogicalPlan> {
    let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch))), LogicalPlan::Sort(sort)) =
        (limit.get_skip_type(), limit.get_fetch_type(), &*limit.input)
    else {
        return Ok(LogicalPlan::Limit(limit));
    };
    let rows = skip.saturating_add(fetch);
    if rows > ROWS_MAX || sort.expr.iter().any(|key| key.expr.is_volatile()) {
        return Ok(LogicalPlan::Limit(limit));
    }
    let input = Arc::new(narrow(LogicalPlan::clone(&sort.input), sort.expr.clone(), rows, false)?);
    let sort = LogicalPlan::Sort(Sort { input, expr: sort.expr.clone(), fetch: None });
    Ok(LogicalPlan::Limit(Limit { input: Arc::new(sort), ..limit }))
}

/// `plan` without some rows that are not among its first `rows` by `keys`.
#[recursive::recursive]
fn narrow(plan: LogicalPlan, keys: Vec<SortExpr>, rows: usize, pays: bool) -> Result<LogicalPlan> {
    let are_over = |side: &LogicalPlan| keys.iter().all(|key| is_over(&key.expr, side.schema()));
    match plan {
        LogicalPlan::Projection(ref projection)
            if let definitions = Definitions::new(&projection.schema, &projection.expr)
                && keys.iter().all(|key| definitions.can_inline(&key.expr)) =>
        {
            let keys = inline(&keys, &definitions)?;
            map_inputs(plan, &mut |input| narrow(input, keys.clone(), rows, pays))
        }
        // Each row of the left side gives at least one row of the join.
        LogicalPlan::Join(join) if join.join_type == JoinType::Left && are_over(&join.left) => {
            Ok(LogicalPlan::Join(Join { left: Arc::new(narrow(own(join.left), keys, rows, true)?), ..join }))
        }
        LogicalPlan::Union(ref union) => {
            let schema = Arc::clone(&union.schema);
            map_inputs(plan, &mut |input| {
                let columns: Vec<Expr> = input.schema().fields().iter().map(|field| plan::column(field)).collect();
                narrow(input, inline(&keys, &Definitions::new(&schema, &columns))?, rows, true)
            })
        }
        LogicalPlan::TableScan(_) if pays => {
            let sort = LogicalPlan::Sort(Sort { expr: keys, input: Arc::new(plan), fetch: None });
            Ok(LogicalPlan::Limit(Limit { skip: None, fetch: Some(Box::new(lit(rows as i64))), input: Arc::new(sort) }))
        }
        _ => Ok(plan),
    }
}

fn inline(keys: &[SortExpr], definitions: &Definitions) -> Result<Vec<SortExpr>> {
    keys.iter().map(|key| Ok(key.with_expr(definitions.inline(key.expr.clone())?))).collect()
}
