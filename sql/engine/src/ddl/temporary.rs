//! Temporary tables. They are ordinary tables in a schema that belongs to one session and goes with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use drumlin_catalog::{Privileges, Schema};
use drumlin_syntax::OnCommit;
use drumlin_types::{Result, bail};

use super::drop::drop_relations;
use crate::context::StatementContext;

/// The session's temporary schema, made on first use.
pub(super) fn schema(cx: &mut StatementContext) -> Result<Arc<Schema>> {
    let scope = cx.scope.clone();
    let database = scope.catalog.require_database(scope.database_name())?;
    if !scope.authority.on_database(database).contains(Privileges::TEMPORARY) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create temporary tables in database \"{}\"", database.name);
    }
    if let Some(schema) = scope.temporary_schema() {
        return Ok(schema.clone());
    }
    let (oid, name) = (scope.server.store.allocate_id(), scope.session.temporary_schema.clone());
    let schema = Schema { temporary: true, ..Schema::new(oid, scope.database, name, scope.authority.role) };
    scope.session.has_temporary_schema.store(true, Relaxed);
    cx.save(schema.clone()).map(|()| Arc::new(schema))
}

pub(crate) async fn drop_temporary_schema(cx: &mut StatementContext) -> Result<()> {
    let scope = cx.scope.clone();
    let Some(schema) = scope.temporary_schema() else { return Ok(()) };
    drop_relations(cx, scope.catalog.relations(schema.oid).cloned().collect(), true).await?;
    drumlin_catalog::remove(&mut cx.transaction, schema.oid);
    Ok(())
}

/// Carries out ON COMMIT DROP and ON COMMIT DELETE ROWS.
pub(crate) async fn before_commit(cx: &mut StatementContext) -> Result<()> {
    let scope = cx.scope.clone();
    let mut dropped = Vec::new();
    for relation in scope.temporary_schema().into_iter().flat_map(|schema| scope.catalog.relations(schema.oid)) {
        match relation.as_table().map(|table| table.on_commit) {
            Some(OnCommit::Drop) => dropped.push(relation.clone()),
            Some(OnCommit::DeleteRows)
                if scope.version.table(relation.oid).is_some_and(|data| data.live_rows() > 0) =>
            {
                cx.transaction.truncate_table(relation.oid);
            }
            _ => {}
        }
    }
    if dropped.is_empty() { Ok(()) } else { drop_relations(cx, dropped, true).await }
}
