//! A transaction: a snapshot, the changes laid over it, and the locks that it holds.

pub(crate) mod changes;
pub(crate) mod loader;
pub(crate) mod locks;
pub(crate) mod unique;

use std::sync::Arc;
use std::time::Duration;

use drumlin_part::{Cancel, Rows, TableLayout};

use self::changes::{Changes, Fate, MetadataChange, OWN_BUFFER, TableChanges};
use self::locks::{Hold, LockMark, Locks};
use crate::background::write_delay;
use crate::state::change::TableChange;
use crate::store::{Shared, run_blocking};
use crate::{ClientId, Error, Loader, Lock, LockMode, Metadata, NewParts, Result, RowSet, TableData, TableId, Version};

/// A single row that keeps no more than this alive is not worth copying.
const LEAN_ROW_BYTES_MAX: usize = 16 << 10;

fn is_lean_row(rows: &Rows, layout: &TableLayout) -> bool {
    let found = rows.columns().iter().map(|(id, array)| (*id, array.data_type()));
    rows.len() == 1
        && found.eq(layout.columns.iter().map(|column| (column.id, &column.data_type)))
        && rows.bytes() <= LEAN_ROW_BYTES_MAX
}

/// Dropping a transaction rolls it back.
pub struct Transaction {
    shared: Arc<Shared>,
    snapshot: Arc<Version>,
    changes: Changes,
    locks: Locks,
    /// `snapshot` with `changes`, until either changes.
    view: Option<Arc<Version>>,
    /// The metadata of the view. It is kept apart so that changes to rows leave it the same `Arc`.
    metadata_view: Option<Arc<Metadata>>,
    has_moved_counter: bool,
}

/// A state that a transaction can return to.
#[derive(Clone)]
pub struct Savepoint {
    changes: Changes,
    locks: LockMark,
}

impl Transaction {
    pub(crate) fn new(shared: Arc<Shared>, client: Option<ClientId>) -> Self {
        Self {
            snapshot: shared.version(),
            changes: Changes::default(),
            locks: Locks::new(&shared, client),
            view: None,
            metadata_view: None,
            has_moved_counter: false,
            shared,
        }
    }

    /// Moves to the newest committed version, as READ COMMITTED does for each statement.
    pub fn refresh(&mut self) {
        let newest = self.shared.version();
        if Arc::ptr_eq(&newest, &self.snapshot) {
            return;
        }
        if !Arc::ptr_eq(&newest.metadata, &self.snapshot.metadata) {
            self.metadata_view = None;
        }
        self.changes.follow(&newest);
        self.snapshot = newest;
        self.view = None;
    }

    /// The snapshot with this transaction's own changes laid over it.
    pub fn view(&mut self) -> Result<Arc<Version>> {
        if self.changes.is_empty() {
            return Ok(self.snapshot.clone());
        }
        if let Some(view) = &self.view {
            return Ok(view.clone());
        }
        let mut view = Version::clone(&self.snapshot);
        view.metadata = self.metadata();
        for (&id, changes) in &self.changes.tables {
            view.set_table(id, changes.overlay(self.snapshot.table(id))?);
        }
        Ok(self.view.insert(Arc::new(view)).clone())
    }

    /// The metadata of [`Self::view`]: the same `Arc` until some key changes.
    pub fn metadata(&mut self) -> Arc<Metadata> {
        let overlay = || {
            let mut metadata = self.snapshot.metadata.clone();
            for (key, change) in self.changes.metadata.iter() {
                match &change.value {
                    Some(value) => Arc::make_mut(&mut metadata).insert(key.clone(), value.as_slice().into()),
                    None => Arc::make_mut(&mut metadata).remove(key),
                };
            }
            metadata
        };
        self.metadata_view.get_or_insert_with(overlay).clone()
    }

    /// Whether someone has committed a change to the metadata since the snapshot was taken.
    pub fn has_stale_metadata(&self) -> bool {
        !Arc::ptr_eq(&self.shared.version().metadata, &self.snapshot.metadata)
    }

    /// The newest committed rows of a table, with this transaction's changes.
    fn newest_table(&self, id: TableId) -> Result<Arc<TableData>> {
        let newest = self.shared.version();
        let table = match self.changes.tables.get(&id) {
            Some(changes) => changes.overlay(newest.table(id))?.map(Arc::new),
            None => newest.table(id).cloned(),
        };
        table.ok_or(Error::NoSuchTable(id))
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || self.has_moved_counter
    }

    /// The commit fails with [`Error::Conflict`] if another transaction changes the key first.
    pub fn put(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.set_metadata(key, Some(value));
    }

    pub fn remove(&mut self, key: Vec<u8>) {
        self.set_metadata(key, None);
    }

    fn set_metadata(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let seen = self.snapshot.metadata.get(&key).cloned();
        Arc::make_mut(&mut self.changes.metadata).entry(key).or_insert(MetadataChange { seen, value: None }).value =
            value;
        self.view = None;
        self.metadata_view = None;
    }

    /// Makes the commit wait for the log even if nothing else changed, so that no sequence value is given twice.
    pub fn note_counter_moved(&mut self) {
        self.has_moved_counter = true;
    }

    /// Forgets a counter, on commit.
    pub fn drop_counter(&mut self, id: u32) {
        self.changes.dropped_counters.push(id);
    }

    fn table_mut(&mut self, id: TableId) -> &mut TableChanges {
        self.view = None;
        self.changes.table_mut(id)
    }

    pub fn create_table(&mut self, id: TableId) {
        *self.table_mut(id) = TableChanges { fate: Fate::Created, ..TableChanges::default() };
    }

    /// Lock the table exclusively first.
    pub fn drop_table(&mut self, id: TableId) {
        *self.table_mut(id) = TableChanges { fate: Fate::Dropped, ..TableChanges::default() };
    }

    /// Lock the table exclusively first.
    pub fn truncate_table(&mut self, id: TableId) {
        let table = self.table_mut(id);
        let fate = if table.fate == Fate::Kept { Fate::Truncated } else { table.fate };
        *table = TableChanges { fate, ..TableChanges::default() };
    }

    /// Inserts a few rows, which reach the disk in the commit's log record. Use a [`Loader`] for many.
    pub fn insert(&mut self, table: TableId, layout: &Arc<TableLayout>, pieces: &[Rows]) -> Result<()> {
        let rows = match pieces {
            [only] if is_lean_row(only, layout) => only.clone(),
            _ => Rows::concat(layout, pieces)?,
        };
        if rows.is_empty() {
            return Ok(());
        }
        // A key or index expression that fails must fail now, and not in the background.
        for derived in &layout.derived {
            rows.column(layout, derived.id)?;
        }
        let changes = self.table_mut(table);
        changes.layout = Some(layout.clone());
        changes.own.apply(&TableChange::Append { id: OWN_BUFFER, rows })
    }

    /// Writes parts for [`Self::add_parts`]. Several loaders can run at once, each on its own thread.
    pub fn loader(&self, table: TableId, layout: Arc<TableLayout>, cancel: Cancel) -> Loader {
        Loader::new(self.shared.clone(), table, layout, cancel)
    }

    pub fn add_parts(&mut self, new: NewParts) {
        if !new.parts.is_empty() {
            Arc::make_mut(&mut self.table_mut(new.table).own.parts).extend(new.parts);
        }
    }

    /// Moves this transaction's small inserts to parts, where they have added up. This changes their addresses.
    pub async fn spill(&mut self) -> Result<()> {
        let is_full = |changes: &TableChanges| changes.own.buffers.iter().any(|own| self.shared.options.is_full(own));
        let full: Vec<_> =
            self.changes.tables.iter().filter(|(_, changes)| is_full(changes)).map(|(&id, _)| id).collect();
        for table in full {
            let (shared, changes) = (self.shared.clone(), self.changes.tables[&table].clone());
            let Some(layout) = changes.layout.clone() else { continue };
            let parts = run_blocking(move |cancel| {
                let mut loader = Loader::new(shared, table, layout, cancel.clone());
                for buffer in &changes.own.buffers {
                    buffer.live_pieces()?.into_iter().try_for_each(|rows| loader.write(rows))?;
                }
                loader.finish()
            });
            self.add_parts(Box::pin(parts).await?);
            self.table_mut(table).own.buffers.clear();
        }
        Ok(())
    }

    /// Bounds each later wait for a lock.
    pub fn set_lock_timeout(&mut self, timeout: Option<Duration>) {
        self.locks.timeout = timeout;
    }

    /// `version` without the rows of `table` that cannot be locked in `mode` at once.
    pub fn without_locked_rows(&self, version: &Version, table: TableId, mode: LockMode) -> Result<Version> {
        let mut version = version.clone();
        version.table_mut(table)?.delete_set(self.locks.rows_of_others(table, mode))?;
        Ok(version)
    }

    /// Waits for a lock, which is held to the end of the transaction or until it rolls back past this point.
    pub async fn lock(&mut self, lock: Lock, mode: LockMode) -> Result<()> {
        self.locks.lock(lock, mode).await
    }

    /// Locks rows of this transaction's view, all at once, after waiting for those who hold any.
    /// Fails with [`Error::Conflict`] if another transaction has deleted one.
    pub async fn lock_rows(&mut self, table: TableId, rows: RowSet, mode: LockMode) -> Result<()> {
        self.hold_rows(table, rows, Hold::Locked(mode)).await
    }

    async fn hold_rows(&mut self, table: TableId, mut rows: RowSet, hold: Hold) -> Result<()> {
        if let Some(changes) = self.changes.tables.get(&table) {
            rows.split_off_within(&changes.own);
        }
        self.locks.lock_rows(&self.shared, table, rows, hold).await
    }

    /// Locks rows as [`Self::lock_rows`] does, and deletes them.
    pub async fn delete_rows(&mut self, table: TableId, mut rows: RowSet) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.hold_rows(table, rows.clone(), Hold::Deleted).await?;
        let snapshot = self.snapshot.clone();
        let changes = self.table_mut(table);
        for (id, own) in rows.split_off_within(&changes.own).iter() {
            changes.own.delete_rows(id, own)?;
        }
        if let Some(committed) = snapshot.table(table) {
            rows.follow(committed);
            changes.deleted.union(&rows);
        }
        Ok(())
    }

    /// Makes other transactions wait before they lock their first row of `table`, until [`Self::yield_priority`].
    /// It lets through a statement that keeps losing its rows to quicker ones.
    pub async fn take_priority(&mut self, table: TableId) -> Result<()> {
        self.locks.take_priority(table).await
    }

    pub fn yield_priority(&mut self) {
        self.locks.yield_priority();
    }

    pub fn savepoint(&mut self) -> Savepoint {
        Savepoint { changes: self.changes.clone(), locks: self.locks.mark() }
    }

    /// Undoes the changes, and releases the locks, that came after `savepoint`. The snapshot stays.
    pub fn rollback_to(&mut self, savepoint: &Savepoint) {
        if !Arc::ptr_eq(&self.changes.metadata, &savepoint.changes.metadata) {
            self.metadata_view = None;
        }
        self.changes = savepoint.changes.clone();
        self.changes.follow(&self.snapshot);
        self.view = None;
        self.locks.release_since(&savepoint.locks);
    }

    /// Waits while flushes and merges are behind on the tables that this transaction adds to. Call it before a commit.
    pub async fn throttle(&self) {
        let newest = self.shared.version();
        let delay = |(&id, changes): (&TableId, &Arc<TableChanges>)| {
            Some(write_delay(&self.shared.options, newest.table(id)?, &changes.own))
        };
        if let Some(delay) = self.changes.tables.iter().filter_map(delay).max().filter(|delay| !delay.is_zero()) {
            Box::pin(tokio::time::sleep(delay)).await;
        }
    }

    /// Returns once the changes are durable and visible. Dropping the future does not stop the commit.
    ///
    /// A client that writes alone has nobody to share a sync with, so its small commits are made on this thread, which
    /// saves two thread switches each.
    pub async fn commit(self) -> Result<()> {
        let is_small = self.has_changes() && self.changes.tables.values().all(|table| table.fate == Fate::Kept);
        let is_alone = |client| self.shared.queue.note_writer(client) && !self.shared.journal.is_locked();
        if is_small && self.locks.client.is_some_and(is_alone) {
            return self.commit_blocking();
        }
        let Some((_, committed)) = self.enqueue(true) else { return Ok(()) };
        committed.await
    }

    /// Like [`Self::commit`], but syncs the log on this thread.
    pub fn commit_blocking(self) -> Result<()> {
        let Some((shared, committed)) = self.enqueue(false) else { return Ok(()) };
        shared.commit_waiting();
        futures::executor::block_on(committed)
    }

    /// Lets go of the snapshot first, so that the files of a dropped table are gone when the commit returns.
    fn enqueue(self, wakes_committer: bool) -> Option<(Arc<Shared>, impl Future<Output = Result<()>>)> {
        if !self.has_changes() {
            return None;
        }
        let Self { shared, changes, locks, snapshot, view, .. } = self;
        drop((snapshot, view));
        let committed = shared.queue.push(changes, locks, wakes_committer);
        Some((shared, committed))
    }
}
