//! Locks on tables, names, rows and unique keys, with deadlock detection.
//!
//! Locks are filed by their holder, so a request looks at each other writer once, and a commit releases everything
//! in one step. Readers take none. Whoever is about to wait records for whom; the one who closes a cycle fails.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drumlin_part::{MemoryBudget, Reservation};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::unique::KeyHash;
use crate::store::Shared;
use crate::{Error, Result, RowSet, TableData, TableId};

/// An entry of a hash table of keys, at the table's lowest load.
const BYTES_PER_KEY: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lock {
    Table(TableId),
    Name(Vec<u8>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    Shared,
    Exclusive,
}

type HolderId = u64;
type Holders = HashMap<HolderId, Holder>;

#[derive(Default)]
pub(crate) struct LockTable {
    holders: Mutex<Holders>,
    released: Notify,
    next_holder: AtomicU64,
}

#[derive(Default)]
struct Holder {
    named: Vec<(Lock, LockMode)>,
    rows: BTreeMap<TableId, Arc<RowSet>>,
    /// Each key with the epoch in which it was claimed.
    keys: HashMap<KeyHash, u32>,
    priority: Option<TableId>,
    waits_for: Vec<HolderId>,
    awaited_exclusive: Option<Lock>,
}

impl Holder {
    /// Whether it holds something that another writer of rows may be waiting for.
    fn blocks_writers(&self) -> bool {
        !self.rows.is_empty()
            || !self.keys.is_empty()
            || self.named.iter().any(|(_, mode)| *mode == LockMode::Exclusive)
    }

    /// `rows` are addresses in `newest`, to which the held rows are brought first.
    fn holds_any(&mut self, table: TableId, newest: &TableData, rows: &RowSet) -> bool {
        self.rows.get_mut(&table).is_some_and(|held| {
            if !held.is_within(newest) {
                Arc::make_mut(held).follow(newest);
            }
            held.overlaps(rows)
        })
    }
}

/// One transaction's locks. Dropping it releases them.
pub(crate) struct Locks {
    table: Arc<LockTable>,
    /// Given at the first request, so that a reader costs nothing.
    id: Option<HolderId>,
    epoch: u32,
    memory: Reservation,
    /// How long one request may wait.
    pub timeout: Option<Duration>,
}

/// The locks that were held at some moment.
#[derive(Clone, Default)]
pub(super) struct LockMark {
    named: usize,
    rows: BTreeMap<TableId, Arc<RowSet>>,
    epoch: u32,
}

/// What one try at a lock came to.
enum Attempt<T> {
    Granted(T),
    BlockedBy(Vec<HolderId>),
}

/// Grants, by calling `grant`, unless `blocks` is true of another holder.
fn attempt<T>(
    me: &mut Holder,
    others: &mut Holders,
    mut blocks: impl FnMut(&Holder, &mut Holder) -> bool,
    grant: impl FnOnce(&mut Holder) -> T,
) -> Attempt<T> {
    let blockers: Vec<_> = others.iter_mut().filter_map(|(&id, other)| blocks(me, other).then_some(id)).collect();
    if blockers.is_empty() { Attempt::Granted(grant(me)) } else { Attempt::BlockedBy(blockers) }
}

impl Locks {
    pub fn new(table: Arc<LockTable>, memory: Arc<dyn MemoryBudget>) -> Self {
        Self { table, id: None, epoch: 0, memory: Reservation::new(memory), timeout: None }
    }

    pub async fn lock(&mut self, lock: Lock, mode: LockMode) -> Result<()> {
        self.acquire(|me, others| {
            if me.named.iter().any(|(held, held_mode)| *held == lock && *held_mode >= mode) {
                return Ok(Attempt::Granted(()));
            }
            me.awaited_exclusive = (mode == LockMode::Exclusive).then(|| lock.clone());
            // A newcomer lines up behind a waiting ALTER, which a stream of writers would otherwise starve.
            let lines_up = mode == LockMode::Shared && me.named.is_empty();
            let blocks = |_: &Holder, other: &mut Holder| {
                other.named.iter().any(|(held, held_mode)| *held == lock && mode.max(*held_mode) == LockMode::Exclusive)
                    || (lines_up && other.awaited_exclusive.as_ref() == Some(&lock))
            };
            Ok(attempt(me, others, blocks, |me| me.named.push((lock.clone(), mode))))
        })
        .await
    }

    pub async fn lock_rows(&mut self, shared: &Shared, table: TableId, mut rows: RowSet) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.acquire(|me, others| {
            // A commit publishes before it releases, so this version has the deletes of every earlier holder.
            let version = shared.version();
            let newest = version.table(table).ok_or(Error::NoSuchTable(table))?;
            if !rows.follow(newest) {
                return Err(Error::Conflict);
            }
            let blocks = |me: &Holder, other: &mut Holder| {
                (other.priority == Some(table) && !me.blocks_writers()) || other.holds_any(table, newest, &rows)
            };
            Ok(attempt(me, others, blocks, |me| Arc::make_mut(me.rows.entry(table).or_default()).union(&rows)))
        })
        .await
    }

    pub fn rows_of_others(&self, table: TableId) -> RowSet {
        let mut rows = RowSet::default();
        let holders = self.table.holders.lock();
        let others = holders.iter().filter(|(id, _)| Some(**id) != self.id);
        others.filter_map(|(_, other)| other.rows.get(&table)).for_each(|held| rows.union(held));
        rows
    }

    /// Whether the rows are all alive, and nobody else holds one.
    pub fn are_rows_settled(&self, shared: &Shared, table: TableId, mut rows: RowSet) -> bool {
        let mut holders = self.table.holders.lock();
        let version = shared.version();
        let mut others = holders.iter_mut().filter(|(id, _)| Some(**id) != self.id);
        version.table(table).is_some_and(|newest| {
            rows.follow(newest) && !others.any(|(_, other)| other.holds_any(table, newest, &rows))
        })
    }

    /// Waits until nobody else holds any of the rows, or one of them is deleted.
    pub async fn wait_for_rows(&mut self, shared: &Shared, table: TableId, mut rows: RowSet) -> Result<()> {
        self.acquire(|me, others| {
            let version = shared.version();
            let newest = version.table(table).ok_or(Error::NoSuchTable(table))?;
            let are_alive = rows.follow(newest);
            Ok(attempt(me, others, |_, other| are_alive && other.holds_any(table, newest, &rows), |_| ()))
        })
        .await
    }

    pub fn release_keys<'a>(&mut self, keys: impl Iterator<Item = &'a KeyHash>) {
        self.release(|me| {
            for key in keys {
                me.keys.remove(key);
            }
        });
    }

    /// Claims unique keys, and tells for each the epoch of this transaction's earlier claim to it, if any.
    pub async fn claim_keys(&mut self, keys: &[KeyHash], epoch: u32) -> Result<Vec<Option<u32>>> {
        self.memory.resize(self.memory.bytes() + keys.len() * BYTES_PER_KEY)?;
        self.acquire(|me, others| {
            let blocks = |_: &Holder, other: &mut Holder| {
                !other.keys.is_empty() && keys.iter().any(|key| other.keys.contains_key(key))
            };
            let claim = |me: &mut Holder| {
                let claim_one = |&key| match me.keys.entry(key) {
                    Entry::Occupied(earlier) => Some(*earlier.get()),
                    Entry::Vacant(free) => {
                        free.insert(epoch);
                        None
                    }
                };
                keys.iter().map(claim_one).collect()
            };
            Ok(attempt(me, others, blocks, claim))
        })
        .await
    }

    pub async fn take_priority(&mut self, table: TableId) -> Result<()> {
        self.acquire(|me, others| {
            // To wait while holding rows could make a deadlock where the statements themselves have none.
            let blocks = |me: &Holder, other: &mut Holder| other.priority == Some(table) && !me.blocks_writers();
            Ok(attempt(me, others, blocks, |me| me.priority = Some(table)))
        })
        .await
    }

    pub fn yield_priority(&mut self) {
        self.release(|me| me.priority = None);
    }

    /// Starts a new epoch, and returns it.
    pub fn next_epoch(&mut self) -> u32 {
        self.epoch += 1;
        self.epoch
    }

    pub(super) fn mark(&mut self) -> LockMark {
        let epoch = self.next_epoch();
        let Some(id) = self.id else { return LockMark { epoch, ..LockMark::default() } };
        let holders = self.table.holders.lock();
        let (named, rows) = holders.get(&id).map(|me| (me.named.len(), me.rows.clone())).unwrap_or_default();
        LockMark { named, rows, epoch }
    }

    pub(super) fn release_since(&mut self, mark: &LockMark) {
        self.release(|me| {
            me.named.truncate(mark.named);
            me.rows.clone_from(&mark.rows);
            me.keys.retain(|_, epoch| *epoch < mark.epoch);
            me.priority = None;
        });
    }

    fn release(&self, release: impl FnOnce(&mut Holder)) {
        let Some(id) = self.id else { return };
        let mut holders = self.table.holders.lock();
        holders.get_mut(&id).map(release);
        self.table.wake_waiters(&mut holders, id);
    }

    /// Repeats `try_once` after each release by a blocker, until it is granted, fails or would deadlock.
    async fn acquire<T>(
        &mut self,
        mut try_once: impl FnMut(&mut Holder, &mut Holders) -> Result<Attempt<T>>,
    ) -> Result<T> {
        let table = &*self.table;
        let id = *self.id.get_or_insert_with(|| table.next_holder.fetch_add(1, Ordering::Relaxed));
        let _waiting = Waiting { table, id };
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let released = table.released.notified();
            {
                let mut holders = table.holders.lock();
                let mut me = holders.remove(&id).unwrap_or_default();
                let outcome = try_once(&mut me, &mut holders);
                let me = holders.entry(id).or_insert(me);
                match outcome? {
                    Attempt::Granted(value) => return Ok(value),
                    Attempt::BlockedBy(blockers) => me.waits_for = blockers,
                }
                if waits_for_itself(&holders, id) {
                    holders.entry(id).or_default().waits_for.clear();
                    return Err(Error::Deadlock);
                }
            }
            match deadline {
                Some(deadline) => timeout_at(deadline, released).await.map_err(|_| Error::LockTimeout)?,
                None => released.await,
            }
        }
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let mut holders = self.table.holders.lock();
        let held = holders.remove(&id);
        self.table.wake_waiters(&mut holders, id);
        drop(holders);
        drop(held);
    }
}

impl LockTable {
    fn wake_waiters(&self, holders: &mut Holders, blocker: HolderId) {
        let mut has_waiter = false;
        for holder in holders.values_mut().filter(|holder| holder.waits_for.contains(&blocker)) {
            holder.waits_for.retain(|&id| id != blocker);
            has_waiter = true;
        }
        if has_waiter {
            self.released.notify_waiters();
        }
    }
}

/// Takes a request out of line when it ends, also if it is canceled.
struct Waiting<'a> {
    table: &'a LockTable,
    id: HolderId,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut holders = self.table.holders.lock();
        let Some(me) = holders.get_mut(&self.id) else { return };
        me.waits_for.clear();
        if me.awaited_exclusive.take().is_some() {
            self.table.wake_waiters(&mut holders, self.id);
        }
    }
}

fn waits_for_itself(holders: &Holders, start: HolderId) -> bool {
    let mut seen = HashSet::default();
    let mut pending = vec![start];
    while let Some(id) = pending.pop() {
        let blockers = holders.get(&id).map_or(&[][..], |holder| &holder.waits_for);
        if blockers.contains(&start) {
            return true;
        }
        pending.extend(blockers.iter().filter(|&&blocker| seen.insert(blocker)));
    }
    false
}
