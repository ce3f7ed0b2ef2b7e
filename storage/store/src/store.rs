//! Opening and closing a store, and the state that its transactions and threads share.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use drumlin_part::{Cache, Cancel, LocalDisk, NextPath, Part, Resources, UnlimitedMemory};
use parking_lot::{Mutex, RwLock};

use crate::background::{self, Jobs, Lane};
use crate::commit::Queue;
use crate::counters::Counters;
use crate::durable::folder::Folder;
use crate::durable::journal::Journal;
use crate::durable::{backup, recovery};
use crate::state::buffer::Buffer;
use crate::state::table::PartFile;
use crate::transaction::locks::{LockTable, Locks};
use crate::{
    ClientId, ClientLock, Counter, Error, Foreground, Layouts, Lock, LockMode, MergeInfo, Result, SourceId, StoredPart,
    TableId, Transaction, Version,
};

#[derive(Clone)]
pub struct Options {
    pub resources: Resources,
    /// A table's buffer becomes a part when it reaches either size.
    pub buffer_rows_max: u32,
    pub buffer_bytes_max: usize,
    /// A checkpoint is written when the log outgrows this, which bounds the time of recovery.
    pub log_bytes_max: u64,
}

impl Default for Options {
    fn default() -> Self {
        let cache = Arc::new(Cache::new(256 << 20));
        Self::new(Resources { disk: Arc::new(LocalDisk), cache, memory: Arc::new(UnlimitedMemory) })
    }
}

impl Options {
    pub fn new(resources: Resources) -> Self {
        Self { resources, buffer_rows_max: 32_768, buffer_bytes_max: 8 << 20, log_bytes_max: 32 << 20 }
    }

    pub(crate) fn is_full(&self, buffer: &Buffer) -> bool {
        buffer.len() >= self.buffer_rows_max || buffer.bytes() >= self.buffer_bytes_max
    }
}

pub(crate) struct Shared {
    pub options: Options,
    pub folder: Folder,
    pub current: RwLock<Arc<Version>>,
    /// Whoever holds it may replace `current`. `None` once the store is closed.
    pub journal: Mutex<Option<Journal>>,
    pub queue: Queue,
    pub counters: Mutex<Counters>,
    pub locks: Arc<LockTable>,
    pub jobs: Jobs,
    next_source: AtomicU32,
}

impl Shared {
    pub fn version(&self) -> Arc<Version> {
        self.current.read().clone()
    }

    pub fn allocate_source(&self) -> SourceId {
        self.next_source.fetch_add(1, Ordering::Relaxed)
    }

    /// Names the files of new parts.
    pub fn part_namer(self: &Arc<Self>, table: TableId) -> NextPath {
        let shared = self.clone();
        Box::new(move || shared.folder.part_path(table, shared.allocate_source()))
    }

    /// Takes charge of newly written parts: their files are removed unless they get committed.
    pub fn adopt(&self, parts: Vec<Arc<Part>>) -> Result<Vec<StoredPart>> {
        let adopt = |part: Arc<Part>| {
            let id = Folder::part_id(part.path()).ok_or_else(|| Error::internal("a part has a foreign name"))?;
            let file = PartFile::new(self.folder.disk.clone(), part.path().to_owned(), false);
            Ok(StoredPart::new(id, part, file))
        };
        let parts = parts.into_iter().map(adopt).collect::<Result<Vec<_>>>()?;
        if !parts.is_empty() {
            self.folder.sync(&self.folder.parts)?;
        }
        Ok(parts)
    }
}

/// An open data folder. Clones share it, and dropping the last one closes it.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    threads: Arc<Threads>,
}

struct Threads {
    shared: Arc<Shared>,
    handles: Mutex<Vec<JoinHandle<()>>>,
}

impl Store {
    /// Makes the folder, private to its owner, or recovers it. A second store on one folder is refused.
    pub fn open(folder: &Path, options: Options) -> Result<Self> {
        let folder = Folder::new(options.resources.disk.clone(), folder)?;
        let (recovered, journal) = recovery::open(&folder, &options.resources)?;
        let shared = Arc::new(Shared {
            options,
            folder,
            current: RwLock::new(Arc::new(recovered.version)),
            journal: Mutex::new(Some(journal)),
            queue: Queue::default(),
            counters: Mutex::new(recovered.counters),
            locks: Arc::default(),
            jobs: Jobs::default(),
            next_source: recovered.next_source.into(),
        });
        if let Err(error) = shared.with_journal(|journal| shared.checkpoint(journal)) {
            tracing::warn!(%error, "could not write a checkpoint");
        }
        let threads = Arc::new(Threads { shared: shared.clone(), handles: Mutex::default() });
        threads.spawn("commit", |shared| shared.run_committer())?;
        Ok(Self { shared, threads })
    }

    /// Whether `folder` is a data folder, which [`Self::open`] would not have to make.
    pub fn exists(folder: &Path) -> Result<bool> {
        Folder::new(Arc::new(LocalDisk), folder)?.has_format()
    }

    /// Starts background flushes and merges. It is apart from `open` because layouts come from the metadata.
    pub fn start_merges(&self, layouts: Arc<dyn Layouts>) -> Result<()> {
        self.shared.jobs.set_layouts(layouts);
        self.threads.spawn("flush", |shared| background::run(shared, Lane::Quick))?;
        self.threads.spawn("merge", |shared| background::run(shared, Lane::Slow))
    }

    /// The newest committed version.
    pub fn version(&self) -> Arc<Version> {
        self.shared.version()
    }

    pub fn begin(&self) -> Transaction {
        Transaction::new(self.shared.clone(), None)
    }

    pub fn begin_for(&self, client: ClientId) -> Transaction {
        Transaction::new(self.shared.clone(), Some(client))
    }

    /// Waits for a lock that belongs to no transaction.
    pub async fn lock_for(
        &self,
        client: ClientId,
        lock: Lock,
        mode: LockMode,
        timeout: Option<Duration>,
    ) -> Result<ClientLock> {
        let mut locks = Locks::new(&self.shared, Some(client));
        locks.timeout = timeout;
        locks.lock_for_client(lock, mode).await
    }

    /// The clients whose locks `client` waits for.
    pub fn blockers_of(&self, client: ClientId) -> Vec<ClientId> {
        self.shared.locks.blockers_of(client)
    }

    /// A permanent id, from 16384 up. It is durable with the commit that first uses it.
    pub fn allocate_id(&self) -> u32 {
        self.shared.counters.lock().allocate_id()
    }

    pub fn counter(&self, id: u32) -> Option<Counter> {
        self.shared.counters.lock().get(id)
    }

    /// Atomically replaces the counter of an id from [`Self::allocate_id`]. No rollback undoes this.
    pub fn update_counter<E>(
        &self,
        id: u32,
        update: impl FnOnce(Option<Counter>) -> Result<Counter, E>,
    ) -> Result<Counter, E> {
        let mut counters = self.shared.counters.lock();
        let counter = update(counters.get(id))?;
        counters.set(id, Some(counter));
        Ok(counter)
    }

    /// Forgets the counters of [`Self::update_counter`] that are not `is_wanted`. Call it while no transaction is open.
    pub fn retain_counters(&self, is_wanted: impl Fn(u32) -> bool) {
        self.shared.counters.lock().retain(is_wanted);
    }

    pub fn resources(&self) -> &Resources {
        &self.shared.options.resources
    }

    /// A folder for spilled query state, emptied at start-up.
    pub fn scratch_folder(&self) -> &Path {
        &self.shared.folder.scratch
    }

    /// Hold one while a query or a load runs: large merges then leave it most of the processor.
    pub fn foreground(&self) -> Foreground {
        self.shared.jobs.foreground()
    }

    /// Turns the table's buffers into parts and merges its parts: those worth merging or, if `fully`, each partition
    /// into one part that follows the table's layout and holds no deleted rows. Dropping the future cancels it.
    pub async fn optimize(&self, table: TableId, fully: bool) -> Result<()> {
        let shared = self.shared.clone();
        run_blocking(move |cancel| background::optimize(&shared, table, fully, cancel)).await
    }

    /// Writes a checkpoint, so that the next start has no log to replay.
    pub async fn checkpoint(&self) -> Result<()> {
        let shared = self.shared.clone();
        run_blocking(move |_| shared.with_journal(|journal| shared.checkpoint(journal))).await
    }

    /// The flushes and merges that are running.
    pub fn merges(&self) -> Vec<MergeInfo> {
        self.shared.jobs.running()
    }

    /// Copies the newest version to a new data folder, while commits go on. Dropping the future cancels it.
    pub async fn backup(&self, target: &Path) -> Result<()> {
        let (shared, target) = (self.shared.clone(), PathBuf::from(target));
        run_blocking(move |cancel| {
            let version = shared.version();
            // Read after the version, so that no row in it holds a later value.
            let counters = shared.counters.lock().describe().collect();
            backup::write(&shared.folder, &target, &version, counters, cancel)
        })
        .await
    }

    /// Stops merges, finishes the commits under way, writes a checkpoint and unlocks the folder.
    pub fn close(&self) -> Result<()> {
        self.threads.close()
    }
}

impl Threads {
    fn spawn(&self, name: &str, run: fn(&Arc<Shared>)) -> Result<()> {
        let shared = self.shared.clone();
        let handle = thread::Builder::new().name(name.to_owned()).spawn(move || run(&shared));
        self.handles.lock().push(handle.map_err(Error::internal)?);
        Ok(())
    }

    fn close(&self) -> Result<()> {
        let shared = &self.shared;
        shared.jobs.stop();
        shared.queue.close();
        let handles = std::mem::take(&mut *self.handles.lock());
        for handle in handles.into_iter().filter(|handle| handle.thread().id() != thread::current().id()) {
            handle.join().map_err(|_| Error::internal("a storage thread panicked"))?;
        }
        // The journal holds the folder's lock, so no other server can have begun to use the scratch folder.
        let Some(mut journal) = shared.journal.lock().take() else { return Ok(()) };
        shared.checkpoint(&mut journal)?;
        shared.folder.empty_scratch()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "could not close the data folder cleanly; the next start will recover it");
        }
    }
}

/// Runs `work` off the async threads, and cancels it if the future is dropped.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
) -> Result<T> {
    struct SetOnDrop(Arc<AtomicBool>);
    impl Drop for SetOnDrop {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_abandoned = Arc::new(AtomicBool::new(false));
    let _guard = SetOnDrop(is_abandoned.clone());
    let cancel = Cancel::when(move || is_abandoned.load(Ordering::Relaxed));
    tokio::task::spawn_blocking(move || work(&cancel)).await.map_err(Error::internal)?
}
