//! One open data folder, and what all of its sessions share.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicI64};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use drumlin_catalog::{Catalog, Oid, Relation, ScramVerifier};
use drumlin_part::{Cache, LocalDisk, Resources, TableLayout};
use drumlin_planner::{Planner, PlannerConfig};
use drumlin_scan::store_error;
use drumlin_store::{Layouts, Metadata, Store, TableId, Version};
use drumlin_types::Result;
use parking_lot::RwLock;

use crate::activity::now_micros;
use crate::handle::SessionHandle;
use crate::memory::{Memory, default_budget};
use crate::scheduler::{Pools, Scheduler};
use crate::system::{QueryLog, prometheus_text};
use crate::table::OpenTable;
use crate::{Session, Startup, bootstrap, expiry, lake, watchdog};

/// How long shutdown waits for statements to notice that they are cancelled.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(2);

pub struct Config {
    pub data_dir: PathBuf,
    /// The password of `postgres` if the folder is new. Without one, see [`Engine::generated_password`].
    pub password: Option<String>,
    /// One budget for queries, loads, merges and caches. By default, most of the machine's memory.
    pub memory_bytes_max: Option<usize>,
    /// Threads for query work. By default, one for each core.
    pub threads: Option<usize>,
    /// Statements that take this long are written to the server's log.
    pub slow_query_time: Option<Duration>,
}

impl Config {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), password: None, memory_bytes_max: None, threads: None, slow_query_time: None }
    }
}

/// Use it from a multi-threaded runtime whose threads have [`crate::STACK_BYTES`].
#[derive(Clone)]
pub struct Engine {
    server: Arc<Server>,
    pools: Arc<Pools>,
    generated_password: Option<String>,
    /// Makes the mock verifiers of unknown users.
    login_secret: Arc<[u8]>,
}

pub(crate) struct Server {
    pub store: Store,
    pub runtime: Scheduler,
    pub started: Instant,
    pub memory: Arc<Memory>,
    pub planner: Planner,
    pub threads: usize,
    pub sessions: DashMap<i32, Arc<SessionHandle>>,
    pub last_process_id: AtomicI32,
    pub query_log: Arc<QueryLog>,
    pub lake: lake::Lake,
    /// In microseconds since 1970.
    pub started_at: i64,
    /// What `txid_current` last gave out, and what it stood at when a definition last changed.
    pub last_transaction_number: AtomicI64,
    pub catalog_changed_in: AtomicI64,
    pub catalog_memos: drumlin_pg_catalog::Memos,
    /// The newest committed catalog that anyone has needed.
    catalog: RwLock<Arc<Catalog>>,
    tables: DashMap<Oid, Arc<OpenTable>>,
}

impl Engine {
    /// Creates or recovers the folder. It blocks.
    pub fn open(config: Config) -> Result<Self> {
        let budget = config.memory_bytes_max.unwrap_or_else(default_budget);
        let threads = config.threads.or(std::thread::available_parallelism().ok().map(usize::from)).unwrap_or(1).max(1);
        let memory = Arc::new(Memory::new(budget));
        let cache = Arc::new(Cache::new(memory.cache_bytes_max()));
        let resources = Resources { disk: Arc::new(LocalDisk), cache, memory: memory.clone() };
        let store = Store::open(&config.data_dir, drumlin_store::Options::new(resources)).map_err(store_error)?;
        let (login_secret, generated_password) = bootstrap::prepare(&store, config.password)?;

        let (pools, runtime) = Pools::start(threads)?;
        let spill_folder = store.scratch_folder().to_owned();
        // From the clock, so that a tool that remembers a number seldom sees a lower one after a restart.
        let first_number = now_micros() / 1_000_000;
        let server = Arc::new(Server {
            planner: Planner::new(PlannerConfig { memory_pool: memory.for_query(None), spill_folder, threads })?,
            catalog: RwLock::new(Arc::new(Catalog::load(store.version().metadata(), None)?)),
            store,
            runtime,
            started: Instant::now(),
            memory,
            threads,
            sessions: DashMap::new(),
            last_process_id: AtomicI32::new(0),
            lake: lake::Lake::default(),
            query_log: Arc::new(QueryLog::new(config.slow_query_time)),
            started_at: now_micros(),
            catalog_memos: Default::default(),
            last_transaction_number: first_number.into(),
            catalog_changed_in: first_number.into(),
            tables: DashMap::new(),
        });
        server.store.start_merges(Arc::new(CatalogLayouts(Arc::downgrade(&server)))).map_err(store_error)?;
        server.runtime.spawn(expiry::delete_expired_rows(Arc::downgrade(&server)));
        server.runtime.spawn(lake::refresh_views(Arc::downgrade(&server)));
        let watched = Arc::downgrade(&server);
        std::thread::Builder::new()
            .name("memory".to_owned())
            .spawn(move || watchdog::watch_memory(&watched, budget))?;
        Ok(Self { server, pools: Arc::new(pools), generated_password, login_secret })
    }

    /// The password that was made for `postgres`, on a first start without one.
    pub fn generated_password(&self) -> Option<&str> {
        self.generated_password.as_deref()
    }

    /// For a user who is unknown or has no valid password, this is a mock that no proof matches.
    pub fn credentials(&self, user: &str) -> ScramVerifier {
        let catalog = self.server.latest_catalog().ok();
        let role = catalog.as_ref().and_then(|catalog| catalog.role_named(user));
        let role = role.filter(|role| role.valid_until.is_none_or(|expiry| now_micros() < expiry));
        role.and_then(|role| role.password.clone()).unwrap_or_else(|| ScramVerifier::mock(&self.login_secret, user))
    }

    /// Starts the session of a user who has proved who they are.
    pub fn connect(&self, startup: Startup) -> Result<Session> {
        Session::connect(&self.server, startup)
    }

    /// Does nothing unless the secret is the session's.
    pub fn cancel(&self, process_id: i32, secret: i32) {
        if let Some(session) = self.server.sessions.get(&process_id).filter(|session| session.secret() == secret) {
            session.cancel();
        }
    }

    /// The server's figures, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        prometheus_text(&self.server)
    }

    /// Ends the sessions, stops merges and closes the folder. It blocks.
    pub fn shutdown(&self) -> Result<()> {
        self.server.sessions.iter().for_each(|session| session.terminate());
        self.pools.shut_down(SHUTDOWN_WAIT);
        self.server.store.close().map_err(store_error)
    }
}

impl Server {
    /// The decoded form of `metadata`. `hint` is the caller's last catalog, which may hold its uncommitted changes.
    pub fn catalog(&self, metadata: &Arc<Metadata>, hint: Option<&Arc<Catalog>>) -> Result<Arc<Catalog>> {
        let shared = self.catalog.read().clone();
        if let Some(known) = [Some(&shared), hint].into_iter().flatten().find(|known| known.describes(metadata)) {
            return Ok(known.clone());
        }
        if !Arc::ptr_eq(self.store.version().metadata(), metadata) {
            // A definition that was rolled back is in no catalog any more, and no commit need come to clear it away.
            self.tables.retain(|_, table| Arc::strong_count(&table.relation) > 1);
            return Ok(Arc::new(Catalog::load(metadata, Some(hint.unwrap_or(&shared)))?));
        }
        let catalog = Arc::new(Catalog::load(metadata, Some(&shared))?);
        *self.catalog.write() = catalog.clone();
        self.catalog_changed_in.store(self.last_transaction_number.fetch_add(1, Relaxed) + 1, Relaxed);
        self.tables.retain(|oid, _| catalog.relation(*oid).is_some());
        Ok(catalog)
    }

    pub fn latest_catalog(&self) -> Result<Arc<Catalog>> {
        self.catalog(self.store.version().metadata(), None)
    }

    /// Binds a table's expressions once for each definition.
    pub fn open_table(&self, relation: &Arc<Relation>) -> Result<Arc<OpenTable>> {
        if let Some(table) = self.tables.get(&relation.oid).filter(|table| Arc::ptr_eq(&table.relation, relation)) {
            return Ok(table.clone());
        }
        let table = Arc::new(OpenTable::new(relation, &self.planner)?);
        self.tables.insert(relation.oid, table.clone());
        Ok(table)
    }
}

/// Weak, because the server owns the store that holds this.
struct CatalogLayouts(Weak<Server>);

impl Layouts for CatalogLayouts {
    fn layout(&self, version: &Version, table: TableId) -> Option<Arc<TableLayout>> {
        let server = self.0.upgrade()?;
        let open = || -> Result<_> {
            let catalog = server.catalog(version.metadata(), None)?;
            catalog.relation(table).map(|relation| server.open_table(relation)).transpose()
        };
        let opened = open().inspect_err(|error| tracing::error!(table, %error, "cannot merge the table"));
        Some(opened.ok()??.layout.clone())
    }
}
