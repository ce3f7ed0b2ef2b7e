//! The table functions that read outside the data folder.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::datasource::{MemTable, provider_as_source};
use drumlin_binder::{Constant, Dialect, Table, bind_type};
use drumlin_catalog::{Authority, READ_NETWORK, READ_SERVER_FILES};
use drumlin_lake::{Argument, SnapshotInfo, TABLE_FUNCTIONS, TableFunction, Target};
use drumlin_syntax::{parse_columns, parse_name};
use drumlin_types::{ColumnWriter, Format, Result, Type, bail, error};
use sqlparser::ast;

use super::AttachedName;
use crate::Column;
use crate::namespace::undefined_table;
use crate::outcome::batch_of;
use crate::plan::without_position;
use crate::scope::Scope;

const SNAPSHOTS: &str = "iceberg_snapshots";

pub(crate) fn is_table_function(name: &str) -> bool {
    TABLE_FUNCTIONS.contains(&name) || name == SNAPSHOTS
}

/// `authority` is the owner's if the call stands in a view.
pub(crate) fn table_function(
    scope: &Scope,
    authority: &Authority,
    name: &str,
    arguments: &[Constant],
) -> Result<Table> {
    let format = scope.format();
    let arguments = arguments.iter().map(|argument| as_text(argument, &format)).collect::<Result<Vec<_>>>()?;
    if name == SNAPSHOTS {
        return snapshots(scope, authority, &arguments);
    }
    let mut function = TableFunction::parse(name, arguments.clone(), &format, &structure)?;
    function.load_into(scope.activity.outside.targets.lock().clone());
    match function.is_remote() {
        true => scope.require_role(authority, READ_NETWORK, "read from the network")?,
        false => scope.require_role(authority, READ_SERVER_FILES, "read the server's files")?,
    }
    scope.outside_table((name.to_owned(), arguments), || scope.wait(function.open(&scope.iceberg_version()?)))
}

/// Runs `bind` on the source of an INSERT. A file whose columns go straight into `columns` learns their types.
pub(crate) fn loading_into<T>(scope: &Scope, query: &ast::Query, columns: &[Column], bind: impl FnOnce() -> T) -> T {
    let targets = &scope.activity.outside.targets;
    *targets.lock() = plain_targets(query, columns).unwrap_or_default();
    let bound = bind();
    targets.lock().clear();
    bound
}

/// `None` unless the query only picks columns of one function, so that their types can change nothing else in it.
fn plain_targets(query: &ast::Query, columns: &[Column]) -> Option<Vec<Target>> {
    let select = query.body.as_select().filter(|_| query.with.is_none() && query.order_by.is_none())?;
    let [ast::TableWithJoins { relation: ast::TableFactor::Table { args: Some(_), alias, .. }, joins }] =
        &select.from[..]
    else {
        return None;
    };
    let is_plain = joins.is_empty()
        && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
        && select.selection.is_none()
        && select.distinct.is_none()
        && matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let name = |item: &ast::SelectItem| match item {
        ast::SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => Some(Some(name.value.clone())),
        _ => None,
    };
    let names: Vec<Option<String>> = match &select.projection[..] {
        _ if !is_plain => return None,
        [all @ ast::SelectItem::Wildcard(_)] if all.to_string() == "*" => vec![None; columns.len()],
        items => items.iter().map(name).collect::<Option<_>>()?,
    };
    Some(names.into_iter().zip(columns).map(|(name, column)| Target { name, ty: column.ty.clone() }).collect())
}

fn as_text(argument: &Constant, format: &Format) -> Result<Argument> {
    if argument.value.is_null() {
        bail!(NULL_VALUE_NOT_ALLOWED, "an argument of a table function cannot be null");
    }
    let (value, mut text) = (argument.value.to_array()?, Vec::new());
    ColumnWriter::text(&value, &argument.ty, format)?.write(0, &mut text);
    Ok((argument.name.clone(), String::from_utf8_lossy(&text).into_owned()))
}

fn structure(text: &str) -> Result<Vec<drumlin_lake::Column>> {
    let column = |(name, data_type)| {
        let bound = bind_type(&data_type, Dialect::ClickHouse)?;
        Ok(drumlin_lake::Column { name, ty: bound.ty, is_nullable: bound.nullable })
    };
    parse_columns(text).map_err(without_position)?.into_iter().map(column).collect()
}

/// The history of a table in an attached catalog.
fn snapshots(scope: &Scope, authority: &Authority, arguments: &[Argument]) -> Result<Table> {
    let [(None, name)] = arguments else {
        return Err(error!(UNDEFINED_FUNCTION, "{SNAPSHOTS}() takes the name of a table"));
    };
    let name = parse_name(name).map_err(without_position)?;
    let table = AttachedName::find(scope, &name).ok_or_else(|| undefined_table(&name))?.load(authority)?;
    let columns = [
        ("snapshot_id", Type::BigInt),
        ("parent_id", Type::BigInt),
        ("committed_at", Type::TIMESTAMPTZ),
        ("operation", Type::Text),
        ("is_current", Type::Bool),
    ];
    let columns = Vec::from(columns.map(|(name, ty)| Column::new(name, ty)));
    let row = |SnapshotInfo { id, parent_id, committed_at, operation, is_current }| -> Vec<ScalarValue> {
        let micros = committed_at.saturating_mul(1000);
        vec![id.into(), parent_id.into(), micros.into(), operation.as_deref().into(), is_current.into()]
    };
    let batch = batch_of(&columns, table.history().into_iter().map(row).collect())?;
    Ok(Table::new(provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)), columns))
}
