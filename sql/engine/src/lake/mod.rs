//! Files and lakehouse tables in SQL: who may reach them, and how long what was read of them is kept.
//!
//! `functions` serves `file()`, `s3()` and `iceberg()`, and `copy` serves COPY with a file. `attached` shows a catalog
//! as a schema, and `listing` shows its tables to `pg_catalog`. `follow` decides what a materialized view must read of
//! its Iceberg table, and `schedule` refreshes such views. The reading itself is `drumlin_lake`'s.

mod attached;
mod copy;
mod follow;
mod functions;
mod listing;
mod schedule;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use dashmap::DashMap;
use datafusion::datasource::provider_as_source;
use drumlin_binder::Table;
use drumlin_catalog::{Authority, Oid};
use drumlin_lake::{Argument, ByteCache, LakeScans, LakeTable, Target, Version};
use drumlin_part::Cache;
use drumlin_types::{Result, bail, error};
use parking_lot::Mutex;

pub(crate) use self::attached::{AttachedName, attach_statement, check_attachment, lake_table_names};
pub(crate) use self::copy::copy_with_file;
pub(crate) use self::follow::{Update, plan_update};
pub(crate) use self::functions::{is_table_function, loading_into, table_function};
pub(crate) use self::listing::{listed_relations, renew_listings};
pub(crate) use self::schedule::{RefreshStatus, refresh_views};
use crate::Column;
use crate::engine::Server;
use crate::scope::Scope;
use crate::settings::Settings;

/// What the server remembers of the lake between statements. None of it outlasts a restart.
#[derive(Default)]
pub(crate) struct Lake {
    /// By schema.
    catalogs: DashMap<Oid, Arc<attached::Attached>>,
    /// By materialized view.
    pub refreshes: DashMap<Oid, RefreshStatus>,
}

/// A table function's name or an attached schema's, with what picks a table in it.
type Address = (String, Vec<Argument>);

/// What one statement reads outside the data folder, and how far it has come.
pub(crate) struct Outside {
    pub scans: Arc<LakeScans>,
    pub loaded_table: OnceLock<String>,
    /// A statement sees one state of each table, however often it names or binds it.
    opened: Mutex<HashMap<Address, Arc<LakeTable>>>,
    /// Set while the source of an INSERT is bound.
    targets: Mutex<Vec<Target>>,
}

impl Outside {
    pub fn new(server: &Server, settings: &Settings) -> Self {
        let cache: Arc<dyn ByteCache> = Arc::new(SharedCache(server.store.resources().cache.clone()));
        let scans = Arc::new(LakeScans::new(settings.use_indexes, settings.use_remote_cache.then_some(cache)));
        Self { scans, loaded_table: OnceLock::new(), opened: Mutex::default(), targets: Mutex::default() }
    }
}

/// Remote bytes compete for room with the pages of stored tables.
struct SharedCache(Arc<Cache>);

impl ByteCache for SharedCache {
    fn get(&self, name: &str) -> Option<Bytes> {
        self.0.named(name)
    }

    fn keep(&self, name: String, bytes: Bytes) {
        self.0.keep_named(name, bytes.len(), bytes);
    }
}

impl Scope {
    /// Lets the binder, which cannot await, wait for a file or a server. A cancel or a timeout ends the wait.
    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::task::block_in_place(|| self.server.runtime.block_on(self.activity.guard(work)))
    }

    /// `open` runs unless the statement has opened `address` before.
    fn outside_table(&self, address: Address, open: impl FnOnce() -> Result<LakeTable>) -> Result<Table> {
        self.activity.note_outside_read();
        let opened = &self.activity.outside.opened;
        let known = opened.lock().get(&address).cloned();
        let table = known.map_or_else(|| open().map(Arc::new), Ok)?;
        opened.lock().insert(address, table.clone());
        let columns = table.columns().iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
        Ok(Table {
            ignore_case: true,
            system_columns: table.hidden_columns,
            ..Table::new(provider_as_source(table), columns)
        })
    }

    /// The snapshot of Iceberg tables that the settings ask for.
    fn iceberg_version(&self) -> Result<Version> {
        let setting = |name| self.settings.show(&self.catalog, name)?.parse().ok().filter(|value: &i64| *value != 0);
        Ok(match (setting("iceberg_snapshot_id"), setting("iceberg_timestamp_ms")) {
            (None, None) => Version::Current,
            (Some(id), None) => Version::Snapshot(id),
            (None, Some(time)) => Version::AsOf(time),
            _ => bail!(INVALID_PARAMETER_VALUE, "set only one of iceberg_snapshot_id and iceberg_timestamp_ms"),
        })
    }

    fn require_role(&self, authority: &Authority, role: Oid, action: &str) -> Result<()> {
        if authority.acts_as(role) {
            return Ok(());
        }
        let detail = format!("Only roles with privileges of the \"{}\" role may {action}.", self.role_name(role));
        Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied to {action}").with_detail(detail))
    }
}
