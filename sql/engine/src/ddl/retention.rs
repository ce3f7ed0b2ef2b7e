//! Deleting old rows at once: DROP PARTITION, and the sweep of a TTL.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use drumlin_catalog::Relation;
use drumlin_scan::{part_error, store_error};
use drumlin_store::{RowAddress, RowSet};
use drumlin_syntax::Expression;
use drumlin_types::{Result, bail};
use itertools::Itertools;

use crate::context::StatementContext;
use crate::expiry;
use crate::plan::run_sql;
use crate::scope::Scope;
use crate::table::RowBinder;

/// The statement's scope in UTC, in which keys, partitions and TTLs are computed.
fn in_utc(scope: &Scope) -> Result<Arc<Scope>> {
    let settings =
        scope.settings.clone().for_statement(&scope.catalog, &[("timezone".to_owned(), "UTC".to_owned())])?;
    Ok(Arc::new(Scope { settings, ..scope.clone() }))
}

pub(super) async fn run_in_utc(cx: &mut StatementContext, sql: &str) -> Result<Vec<RecordBatch>> {
    let settings = cx.scope.settings.clone();
    cx.scope = in_utc(&cx.scope)?;
    let result = run_sql(cx, sql).await;
    cx.scope = Arc::new(Scope { settings, ..Scope::clone(&cx.scope) });
    result
}

pub(super) async fn delete_expired(cx: &mut StatementContext, table: &Relation) -> Result<()> {
    match expiry::delete_statement(&cx.scope.catalog, table) {
        Some(sql) => run_in_utc(cx, &sql).await.map(|_| ()),
        None => Ok(()),
    }
}

/// Whole parts go at a cost that does not grow with their rows. A DELETE then finds the rows that are in no part yet.
pub(super) async fn drop_partition(
    cx: &mut StatementContext,
    table: &Arc<Relation>,
    values: Option<&[Expression]>,
) -> Result<()> {
    let Some(values) = values else {
        cx.transaction.truncate_table(table.oid);
        return cx.look_again();
    };
    let terms = &table.table()?.partition;
    if terms.len() != values.len() {
        let (name, wanted, given) = (&table.name, terms.len(), values.len());
        bail!(INVALID_PARAMETER_VALUE, "the partition key of \"{name}\" has {wanted} values, not {given}");
    }
    let conditions = terms.iter().zip(values).map(|(term, value)| match value.text().eq_ignore_ascii_case("null") {
        true => format!("({}) IS NULL", term.expression),
        false => format!("({}) = ({value})", term.expression),
    });
    let condition = Expression::new(conditions.chain(terms.is_empty().then(|| "true".to_owned())).join(" AND "));
    let rows = rows_of_matching_parts(&in_utc(&cx.scope)?, table, &condition)?;
    cx.transaction.delete_rows(table.oid, rows).await.map_err(store_error)?;
    cx.look_again()?;
    let sql = format!("DELETE FROM {} WHERE {condition}", cx.scope.catalog.qualified_name(table.schema, &table.name));
    run_in_utc(cx, &sql).await.map(|_| ())
}

/// The rows of a part share their partition, so its first row answers for all.
fn rows_of_matching_parts(scope: &Arc<Scope>, relation: &Arc<Relation>, condition: &Expression) -> Result<RowSet> {
    let (table, mut rows) = (scope.open_table(relation)?, RowSet::default());
    let condition = RowBinder::new(relation).condition(condition, "PARTITION")?;
    let Some(data) = scope.version.table(relation.oid).filter(|_| condition.any_column_refs()) else { return Ok(rows) };
    let test = scope.planner().expr(&condition, &table.schema, &[])?;
    for parts in data.parts().iter().into_group_map_by(|stored| stored.part.partition()).into_values() {
        scope.activity.check()?;
        let row = data.fetch(&table.layout, &[RowAddress::new(parts[0].id, 0)]).map_err(store_error)?;
        let values = relation.columns.iter().map(|column| row.column(&table.layout, column.id).map_err(part_error));
        let row = RecordBatch::try_new(table.schema.clone(), values.collect::<Result<_>>()?)?;
        if test.evaluate(&row)?.into_array(1)?.as_boolean().true_count() == 1 {
            parts.into_iter().for_each(|stored| rows.add_live_rows(stored));
        }
    }
    Ok(rows)
}
