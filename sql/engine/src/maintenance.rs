//! OPTIMIZE, VACUUM, LOCK, BACKUP and their kin.

use std::path::Path;
use std::sync::Arc;

use drumlin_catalog::{Privileges, Relation};
use drumlin_scan::store_error;
use drumlin_store::LockMode;
use drumlin_syntax::{Maintenance, Name};
use drumlin_types::{Result, error};
use futures::FutureExt;

use crate::context::StatementContext;
use crate::expiry;
use crate::namespace::undefined_table;
use crate::scope::Scope;

pub(crate) async fn run(cx: &mut StatementContext, command: &Maintenance) -> Result<&'static str> {
    let scope = cx.scope.clone();
    match command {
        Maintenance::Optimize { table, fully } => {
            let table = scope.relation(table)?;
            scope.require(&table, Privileges::MAINTAIN)?;
            optimize(&scope, &table, *fully).await.map(|()| "OPTIMIZE")
        }
        Maintenance::Vacuum { tables, fully } => {
            for table in maintained_tables(&scope, tables)? {
                optimize(&scope, &table, *fully).await?;
            }
            Ok("VACUUM")
        }
        // Parts carry their own statistics, which are never out of date.
        Maintenance::Analyze { tables } => maintained_tables(&scope, tables).map(|_| "ANALYZE"),
        Maintenance::Reindex { name, is_index } => {
            let table = match is_index {
                true => scope.find_index(name)?.ok_or_else(|| undefined_table(name))?.0,
                false => scope.relation(name)?,
            };
            table.table()?;
            scope.require(&table, Privileges::MAINTAIN)?;
            bring_up_to_date(&scope, &table).await.map(|()| "REINDEX")
        }
        Maintenance::Lock { tables, blocks_writers, no_wait } => {
            for table in tables {
                lock(cx, table, *blocks_writers, *no_wait).await?;
            }
            Ok("LOCK TABLE")
        }
        Maintenance::Backup { folder } => {
            scope.require_superuser("make a backup")?;
            scope.server.store.backup(Path::new(folder)).await.map(|()| "BACKUP").map_err(store_error)
        }
        Maintenance::Checkpoint => {
            scope.require_superuser("do CHECKPOINT")?;
            scope.server.store.checkpoint().await.map(|()| "CHECKPOINT").map_err(store_error)
        }
        // The query log is never buffered.
        Maintenance::FlushLogs => Ok("SYSTEM"),
    }
}

/// The named tables, or all of the database's, less those that the role may not maintain.
fn maintained_tables(scope: &Scope, names: &[Name]) -> Result<Vec<Arc<Relation>>> {
    let mut tables = match names {
        [] => scope.catalog.relations_in_database(scope.database).cloned().collect(),
        _ => names.iter().map(|name| scope.relation(name)).collect::<Result<Vec<_>>>()?,
    };
    tables.retain(|table| table.as_table().is_some() && scope.require(table, Privileges::MAINTAIN).is_ok());
    Ok(tables)
}

/// Merges work on committed rows, apart from the caller's transaction.
async fn optimize(scope: &Arc<Scope>, table: &Relation, fully: bool) -> Result<()> {
    let store = &scope.server.store;
    if store.version().table(table.oid).is_none() {
        return table.table().map(|_| ());
    }
    if table.table()?.ttl.is_some() {
        // It gives way rather than wait for a lock that the caller itself may hold.
        if let Err(error) = expiry::expire(&scope.server, table.oid).await {
            scope.notice(error!(WARNING, "expired rows were not deleted: {error}"));
        }
    }
    store.optimize(table.oid, fully).await.map_err(store_error)
}

/// Waits until every committed part has the table's committed key and indexes.
pub(crate) async fn bring_up_to_date(scope: &Scope, table: &Relation) -> Result<()> {
    let (server, version) = (&scope.server, scope.server.store.version());
    let catalog = server.catalog(version.metadata(), None)?;
    let (Some(committed), Some(data)) = (catalog.relation(table.oid), version.table(table.oid)) else { return Ok(()) };
    let layout = server.open_table(committed)?.layout.clone();
    if data.parts().iter().all(|stored| stored.part.is_current(&layout)) {
        return Ok(());
    }
    server.store.optimize(table.oid, true).await.map_err(store_error)
}

async fn lock(cx: &mut StatementContext, name: &Name, blocks_writers: bool, no_wait: bool) -> Result<()> {
    let table = cx.scope.relation(name)?;
    let (mode, privilege) = match blocks_writers {
        true if cx.scope.require(&table, Privileges::DELETE).is_ok() => (LockMode::Exclusive, Privileges::DELETE),
        true => (LockMode::Exclusive, Privileges::UPDATE),
        false => (LockMode::Shared, Privileges::SELECT),
    };
    cx.scope.require(&table, privilege)?;
    let locking = cx.lock_object(table.oid, mode);
    if !no_wait {
        return locking.await;
    }
    locking
        .now_or_never()
        .unwrap_or_else(|| Err(error!(LOCK_NOT_AVAILABLE, "could not obtain lock on relation \"{}\"", table.name)))
}
