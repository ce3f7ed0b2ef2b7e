//! Deletes the rows whose TTL has passed.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use drumlin_catalog::{Catalog, Object, Oid, Relation};
use drumlin_types::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::Session;
use crate::engine::Server;

/// The table setting that gives the seconds between two sweeps.
pub(crate) const INTERVAL_SETTING: &str = "merge_with_ttl_timeout";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(600);

/// How often tables are looked at to see whether a sweep is due.
const TICK: Duration = Duration::from_secs(1);

/// A sweep skips a table that DDL holds for longer.
const LOCK_TIMEOUT: &str = "1s";

/// The DELETE that removes a table's expired rows. It must run in UTC, as keys and partitions do.
pub(crate) fn delete_statement(catalog: &Catalog, table: &Relation) -> Option<String> {
    let ttl = table.as_table()?.ttl.as_ref()?;
    Some(format!("DELETE FROM {} WHERE ({ttl}) <= now()", catalog.qualified_name(table.schema, &table.name)))
}

/// Runs for as long as the server does.
pub(crate) async fn delete_expired_rows(server: Weak<Server>) {
    let mut last_sweeps: HashMap<Oid, Instant> = HashMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let Some(server) = server.upgrade() else { return };
        let Ok(catalog) = server.latest_catalog() else { continue };
        last_sweeps.retain(|table, _| catalog.relation(*table).is_some());
        for object in catalog.objects() {
            let Object::Relation(relation) = object else { continue };
            let Some(table) = relation.as_table().filter(|table| table.ttl.is_some()) else { continue };
            let seconds = table
                .settings
                .iter()
                .find(|(name, _)| name == INTERVAL_SETTING)
                .and_then(|(_, value)| value.parse().ok());
            let interval = seconds.map_or(DEFAULT_INTERVAL, Duration::from_secs);
            if last_sweeps.get(&relation.oid).is_none_or(|last| last.elapsed() >= interval) {
                if let Err(error) = expire(&server, relation.oid).await {
                    tracing::warn!(table = relation.name, %error, "could not delete expired rows");
                }
                last_sweeps.insert(relation.oid, Instant::now());
            }
        }
    }
}

/// Sweeps one table in a transaction of its own, as the table's owner. Boxed, because OPTIMIZE calls it.
pub(crate) fn expire(server: &Arc<Server>, table: Oid) -> BoxFuture<'_, Result<()>> {
    let sweep = async move {
        let catalog = server.latest_catalog()?;
        let Some(table) = catalog.relation(table) else { return Ok(()) };
        let Some(sql) = delete_statement(&catalog, table) else { return Ok(()) };
        Session::run_as_owner(server, &catalog, table, ("lock_timeout", LOCK_TIMEOUT), &sql).await
    };
    sweep.boxed()
}
