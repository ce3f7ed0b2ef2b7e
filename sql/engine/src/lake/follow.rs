//! Decides how much of its query a materialized view must run to be current.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, Volatility};
use drumlin_binder::plan::{Subquery, any_expr, any_node, is_volatile};
use drumlin_catalog::Followed;
use drumlin_lake::{Changes, IcebergTable, LakeTable, Position};
use drumlin_types::{Result, error};

use crate::scope::Scope;

/// What a refresh does with the view's rows.
pub(crate) enum Update {
    Keep,
    Append(LogicalPlan),
    Replace(LogicalPlan),
}

/// Also gives the state of the Iceberg table that the view's rows then stem from, if they stem from nothing else.
pub(crate) fn plan_update(
    scope: &Scope,
    plan: LogicalPlan,
    before: Option<&Followed>,
) -> Result<(Update, Option<Followed>)> {
    let Some(table) = only_input(&plan) else { return Ok((Update::Replace(plan), None)) };
    let position = table.position()?;
    let now = Followed {
        table: table.name().to_owned(),
        snapshot_id: position.snapshot_id,
        position: serde_json::to_string(&position).map_err(|cause| error!(INTERNAL_ERROR, "{cause}"))?,
        settings: any_expr(&plan, &mut is_stable_call).then(|| format_settings(scope)),
    };
    let before = before.filter(|before| before.settings == now.settings);
    let before: Option<Position> = before.and_then(|before| serde_json::from_str(&before.position).ok());
    let update = match table.changes_since(before.as_ref())? {
        Changes::None => Update::Keep,
        Changes::Appended(rows) if is_row_by_row(&plan) => Update::Append(with_input(plan, rows)?),
        Changes::Appended(_) | Changes::Unknown => Update::Replace(plan),
    };
    Ok((update, Some(now)))
}

fn is_stable_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable)
}

/// The settings that stable functions of a row's values may read.
fn format_settings(scope: &Scope) -> String {
    let names = ["timezone", "datestyle", "intervalstyle", "extra_float_digits", "bytea_output"];
    names.map(|name| scope.settings.show(&scope.catalog, name).unwrap_or_default()).join(";")
}

/// The Iceberg table whose current rows alone decide the plan's.
fn only_input(plan: &LogicalPlan) -> Option<Arc<IcebergTable>> {
    let mut scans = Vec::new();
    let hides_inputs = any_node(plan, &mut |node| {
        if let LogicalPlan::TableScan(scan) = node {
            scans.push(scan.source.clone());
        }
        matches!(node, LogicalPlan::Extension(_))
    });
    // Such as `now()` and `current_user`.
    let reads_session = |expr: &Expr| is_stable_call(expr) && !expr.any_column_refs();
    if hides_inputs
        || is_volatile(plan)
        || any_expr(plan, &mut |expr| Subquery::of(expr).is_some() || reads_session(expr))
    {
        return None;
    }
    let [source] = scans.as_slice() else { return None };
    source_as_provider(source).ok()?.downcast_ref::<LakeTable>()?.current_rows_of().cloned()
}

/// Whether more input rows only add to the result.
fn is_row_by_row(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Projection, Sort, SubqueryAlias, TableScan, Unnest};
    !any_node(plan, &mut |node| match node {
        Sort(sort) => sort.fetch.is_some(),
        _ => !matches!(node, Projection(_) | Filter(_) | SubqueryAlias(_) | Unnest(_) | TableScan(_)),
    })
}

fn with_input(plan: LogicalPlan, rows: LakeTable) -> Result<LogicalPlan> {
    let source = provider_as_source(Arc::new(rows));
    let replaced = plan.transform_up(|node| {
        Ok(match node {
            LogicalPlan::TableScan(scan) => {
                Transformed::yes(LogicalPlan::TableScan(TableScan { source: source.clone(), ..scan }))
            }
            other => Transformed::no(other),
        })
    });
    Ok(replaced?.data)
}
