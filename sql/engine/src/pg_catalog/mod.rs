//! Joins `pg_catalog` and `information_schema` to the engine: their tables, and what only a running server knows.

mod origins;
mod sessions;

use std::any::Any;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use async_trait::async_trait;
use datafusion::datasource::provider_as_source;
use drumlin_binder::Table;
use drumlin_catalog::{BuiltinSchema, Index, Privileges, Relation};
use drumlin_functions::QueryContext;
use drumlin_pg_catalog::{
    CatalogTable, Live, LiveTable, Memos, Rows, TableSize, Viewpoint, as_view, computed_relation, hidden_columns,
};
use drumlin_store::Version;
use drumlin_types::Result;

pub(crate) use self::origins::mark_origins;
pub(crate) use self::sessions::{Listed, Monitor};
use crate::engine::Server;
use crate::handle::SessionHandle;
use crate::namespace::Namespace;
use crate::scope::Scope;
use crate::write::sequence;
use crate::{Column, lake, system};

/// One of the catalogs, as the binder scans it.
pub(crate) fn table(schema: BuiltinSchema, relation: &Arc<Relation>) -> Table {
    let own = relation.columns.iter().map(|column| Column::new(&column.name, column.ty.clone()));
    let columns = own.chain(hidden_columns(relation).map(|(name, ty)| Column::new(name, ty))).collect();
    Table {
        system_columns: hidden_columns(relation).count(),
        schema: Some(schema.name().to_owned()),
        ..Table::new(provider_as_source(Arc::new(CatalogTable::new(relation))), columns)
    }
}

/// A scope's viewpoint. A copy starts empty, since scopes are copied in order to see something else.
#[derive(Default)]
pub(crate) struct LazyViewpoint(OnceLock<Arc<Viewpoint>>);

impl Clone for LazyViewpoint {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Scope {
    pub fn viewpoint(&self) -> &Arc<Viewpoint> {
        self.viewpoint.0.get_or_init(|| viewpoint(&self.server, &self.session, &self.namespace, self.version.clone()))
    }
}

pub(crate) fn viewpoint(
    server: &Arc<Server>,
    session: &Arc<SessionHandle>,
    namespace: &Arc<Namespace>,
    version: Arc<Version>,
) -> Arc<Viewpoint> {
    let live = Running { server: server.clone(), session: session.clone(), namespace: namespace.clone(), version };
    let Namespace { catalog, database, authority, path, .. } = &**namespace;
    Arc::new(Viewpoint::new(catalog.clone(), *database, authority.clone(), path.clone(), Box::new(live)))
}

/// The server, as one session sees it.
struct Running {
    server: Arc<Server>,
    session: Arc<SessionHandle>,
    namespace: Arc<Namespace>,
    version: Arc<Version>,
}

static SYSTEM_RELATIONS: LazyLock<Vec<Arc<Relation>>> = LazyLock::new(|| {
    let schema = BuiltinSchema::System;
    let relation = |(oid, name): (_, String)| {
        let columns = system::table(schema, &name)?.columns.into_iter().map(|column| (column.name, column.ty));
        Some(Arc::new(as_view(computed_relation(oid, schema.oid(), &name, columns))))
    };
    (schema.oid() + 1..).zip(system::table_names(schema)).filter_map(relation).collect()
});

#[async_trait]
impl Live for Running {
    fn memos(&self) -> &Memos {
        &self.server.catalog_memos
    }

    fn fill(&self, table: LiveTable, rows: &mut Rows) {
        match table {
            LiveTable::Settings => self.session.settings.lock().list(&self.namespace.catalog, rows),
            LiveTable::Activity => self.list_sessions(rows),
            LiveTable::Databases => self.list_databases(rows),
            LiveTable::Locks => self.list_locks(rows),
            LiveTable::PreparedStatements | LiveTable::Cursors => self.session.monitor.lock().list(table, rows),
        }
    }

    fn other_relations(&self) -> Vec<Arc<Relation>> {
        // pg_dump sets this. It would otherwise take lake tables for stored ones, and copy their rows.
        let restricted =
            self.session.current_settings().show(&self.namespace.catalog, "restrict_nonsystem_relation_kind");
        let mut relations = match restricted.is_some_and(|kinds| kinds.contains("foreign-table")) {
            true => Vec::new(),
            false => lake::listed_relations(&self.server.lake, &self.namespace),
        };
        // Only the tables that the role may read are listed.
        for table in
            relations.iter_mut().map(Arc::make_mut).filter(|table| !self.namespace.authority.acts_as(table.owner))
        {
            table.acl.grant(self.namespace.authority.role, table.owner, Privileges::SELECT, false);
        }
        relations.extend_from_slice(&SYSTEM_RELATIONS);
        relations
    }

    async fn refresh(&self, statement: &QueryContext) {
        if let Some(scope) = (statement.hooks.as_ref() as &dyn Any).downcast_ref::<Scope>() {
            lake::renew_listings(scope).await;
        }
    }

    fn table_size(&self, table: &Relation) -> TableSize {
        let Some(data) = self.version.table(table.oid) else { return TableSize::default() };
        let buffered = data.buffered().map(|chunk| chunk.rows.bytes() as u64);
        TableSize {
            rows: data.live_rows(),
            deleted_rows: data.parts().iter().filter_map(|stored| stored.deleted.as_ref()).map(|rows| rows.len()).sum(),
            bytes: data.parts().iter().map(|stored| stored.part.bytes()).chain(buffered).sum(),
        }
    }

    fn index_bytes(&self, table: &Relation, index: &Index) -> u64 {
        let bytes = || {
            let parts = Some(self.version.table(table.oid)?.parts()).filter(|parts| !parts.is_empty())?;
            let open = self.server.open_table(self.namespace.catalog.relation(table.oid)?).ok()?;
            let layout = open.layout.indexes.get(table.indexes().iter().position(|other| other.oid == index.oid)?)?;
            Some(parts.iter().map(|stored| stored.part.index_bytes(layout)).sum())
        };
        bytes().unwrap_or(0)
    }

    fn sequence_position(&self, sequence: &Relation) -> (i64, bool) {
        sequence::position(&self.server.store, sequence)
    }

    fn signal(&self, pid: i32, terminate: bool) -> Result<bool> {
        self.signal_session(pid, terminate)
    }

    fn client_address(&self) -> Option<SocketAddr> {
        self.session.client_address
    }

    fn server_address(&self) -> Option<SocketAddr> {
        self.session.monitor.lock().server_address
    }

    fn server_started_at(&self) -> i64 {
        self.server.started_at
    }

    fn catalog_version(&self) -> i64 {
        self.server.catalog_changed_in.load(Relaxed)
    }

    fn transaction_number(&self) -> i64 {
        self.session.monitor.lock().transaction_number(&self.server)
    }
}
