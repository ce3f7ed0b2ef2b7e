//! Which table's column a result is. Drivers ask the catalog about it, for its name and whether it may be NULL.

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::BoundQuery;
use drumlin_catalog::{Oid, Reference};
use drumlin_scan::MergeTreeTable;

use crate::scope::Scope;

/// Only for the tables that the statement itself names, so that a view's tables stay behind it.
pub(crate) fn mark_origins(scope: &Scope, query: &mut BoundQuery, named: &[Reference]) {
    if named.is_empty() {
        return;
    }
    for (position, result) in query.columns.iter_mut().enumerate() {
        let scanned = scanned_column(&query.plan, position);
        result.origin =
            scanned.filter(|(table, _)| named.iter().any(|name| name.relation == *table)).and_then(|(table, id)| {
                let column = scope.catalog.relation(table)?.columns.iter().find(|column| column.id == id)?;
                (column.ty == result.ty).then_some((table, column.number))
            });
    }
}

/// The table and the id of the column that reaches `position` unchanged.
fn scanned_column(mut plan: &LogicalPlan, mut position: usize) -> Option<(Oid, drumlin_part::ColumnId)> {
    loop {
        let name = match plan {
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source).ok()?;
                let info = provider.downcast_ref::<MergeTreeTable>()?.info();
                return Some((info.id, *info.column_ids.get(position)?));
            }
            LogicalPlan::Projection(select) => column_name(select.expr.get(position)?)?,
            LogicalPlan::Aggregate(groups) => column_name(groups.group_expr.get(position)?)?,
            LogicalPlan::Filter(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Join(_) => plan.schema().fields().get(position)?.name().as_str(),
            _ => return None,
        };
        (plan, position) =
            plan.inputs().into_iter().find_map(|input| Some((input, input.schema().fields().find(name)?.0)))?;
    }
}

fn column_name(expr: &Expr) -> Option<&str> {
    Some(expr.try_as_col()?.name.as_str())
}
