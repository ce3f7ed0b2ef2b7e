//! Locks on tables, names, rows and unique keys, with deadlock detection.
//!
//! Locks are filed by their holder, so a request looks at each other writer once, and a commit releases everything
//! in one step. Readers take none. Whoever is about to wait records for whom; the one who closes a cycle fails.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use drumlin_part::Reservation;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::unique::KeyHash;
use crate::store::Shared;
use crate::{ClientId, Error, Result, RowSet, TableData, TableId};

/// An entry of a hash table of keys, at the table's lowest load.
const BYTES_PER_KEY: usize = 40;
const FEW_KEYS_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Lock {
    Table(TableId),
    Name(Vec<u8>),
    /// One whose meaning is the client's own.
    Advisory {
        space: u32,
        key: i64,
        is_pair: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// How firmly a transaction holds a row. Only shared holds go together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    Locked(LockMode),
    /// Until its holder ends, nobody can tell whether the row's unique keys are free.
    Deleted,
}

impl Hold {
    fn clashes_with(self, other: Self) -> bool {
        self.max(other) > Self::Locked(LockMode::Shared)
    }
}

/// A lock outside of any transaction. Dropping it releases the lock.
pub struct ClientLock {
    table: Arc<LockTable>,
    holder: HolderId,
    held: (Lock, LockMode),
}

impl Drop for ClientLock {
    fn drop(&mut self) {
        let mut holders = self.table.holders.lock();
        let Some(holder) = holders.get_mut(&self.holder) else { return };
        match holder.client_locks.get_mut(&self.held) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                holder.client_locks.remove(&self.held);
                if holder.client_locks.is_empty() {
                    holders.remove(&self.holder);
                }
                self.table.wake_waiters(&mut holders, self.holder);
            }
        }
    }
}

type HeldRows = BTreeMap<(TableId, Hold), Arc<RowSet>>;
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
    /// The holders of one client never wait for each other, and count as one in a deadlock.
    client: Option<ClientId>,
    named: Vec<(Lock, LockMode)>,
    /// How often each [`ClientLock`] is held. One holder has all those of a client, so thousands slow no request.
    client_locks: HashMap<(Lock, LockMode), usize>,
    rows: HeldRows,
    /// Each key with the epoch in which it was claimed.
    keys: HashMap<KeyHash, u32>,
    /// Uncommitted rows that stand in for the claims to their keys, each with the epoch in which it took their place.
    shown: Vec<(u32, TableId, Arc<TableData>)>,
    priority: Option<TableId>,
    waits_for: Vec<HolderId>,
    awaited_exclusive: Option<Lock>,
}

impl Holder {
    /// Whether it holds something that another writer of rows may be waiting for.
    fn blocks_writers(&self) -> bool {
        !self.rows.is_empty()
            || !self.keys.is_empty()
            || !self.shown.is_empty()
            || self.named.iter().any(|(_, mode)| *mode == LockMode::Exclusive)
    }

    /// `rows` are addresses in `newest`, to which the held rows are brought first.
    fn holds_any(&mut self, table: TableId, newest: &TableData, rows: &RowSet, counts: impl Fn(Hold) -> bool) -> bool {
        self.rows.iter_mut().filter(|((id, hold), _)| *id == table && counts(*hold)).any(|(_, held)| {
            if !held.is_within(newest) {
                Arc::make_mut(held).follow(newest);
            }
            held.overlaps(rows)
        })
    }

    fn deletes_any(&mut self, table: TableId, newest: &TableData, rows: &RowSet) -> bool {
        self.holds_any(table, newest, rows, |hold| hold == Hold::Deleted)
    }

    fn has_client_lock_against(&self, lock: &Lock, mode: LockMode) -> bool {
        let has = |held_mode| self.client_locks.contains_key(&(lock.clone(), held_mode));
        !self.client_locks.is_empty()
            && (has(LockMode::Exclusive) || (mode == LockMode::Exclusive && has(LockMode::Shared)))
    }

    fn is_with(&self, other: &Self) -> bool {
        self.client.is_some() && self.client == other.client
    }
}

/// One transaction's locks. Dropping it releases them.
pub(crate) struct Locks {
    table: Arc<LockTable>,
    /// Given at the first request, so that a reader costs nothing.
    id: Option<HolderId>,
    pub client: Option<ClientId>,
    epoch: u32,
    /// The epoch of the latest savepoint.
    marked_epoch: u32,
    memory: Reservation,
    /// Its claims take over a third of the memory that was free.
    pub has_many_keys: bool,
    /// How long one request may wait.
    pub timeout: Option<Duration>,
}

/// The locks that were held at some moment.
#[derive(Clone, Default)]
pub(super) struct LockMark {
    named: usize,
    rows: HeldRows,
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
    let blocker = |(&id, other): (&HolderId, &mut Holder)| (!me.is_with(other) && blocks(me, other)).then_some(id);
    let blockers: Vec<_> = others.iter_mut().filter_map(blocker).collect();
    if blockers.is_empty() { Attempt::Granted(grant(me)) } else { Attempt::BlockedBy(blockers) }
}

impl Locks {
    pub fn new(shared: &Shared, client: Option<ClientId>) -> Self {
        let memory = Reservation::new(shared.options.resources.memory.clone());
        Self {
            table: shared.locks.clone(),
            id: None,
            client,
            epoch: 0,
            marked_epoch: 0,
            has_many_keys: false,
            memory,
            timeout: None,
        }
    }

    pub async fn lock(&mut self, lock: Lock, mode: LockMode) -> Result<()> {
        self.acquire(|me, others| {
            if me.named.iter().any(|(held, held_mode)| *held == lock && *held_mode >= mode) {
                return Ok(Attempt::Granted(()));
            }
            me.awaited_exclusive = (mode == LockMode::Exclusive).then(|| lock.clone());
            // A newcomer lines up behind a waiting ALTER, which a stream of writers would otherwise starve.
            let lines_up = mode == LockMode::Shared && me.named.is_empty() && matches!(lock, Lock::Table(_));
            let blocks = |_: &Holder, other: &mut Holder| {
                other.named.iter().any(|(held, held_mode)| *held == lock && mode.max(*held_mode) == LockMode::Exclusive)
                    || other.has_client_lock_against(&lock, mode)
                    || (lines_up && other.awaited_exclusive.as_ref() == Some(&lock))
            };
            Ok(attempt(me, others, blocks, |me| me.named.push((lock.clone(), mode))))
        })
        .await
    }

    /// Takes a lock, and hands it to the holder of the client's other locks outside of transactions.
    pub async fn lock_for_client(mut self, lock: Lock, mode: LockMode) -> Result<ClientLock> {
        self.lock(lock.clone(), mode).await?;
        let (table, client, held) = (self.table.clone(), self.client, (lock, mode));
        let mut holders = table.holders.lock();
        let found = holders.iter().find(|(_, holder)| holder.client == client && !holder.client_locks.is_empty());
        let id = found.map_or_else(|| table.next_holder.fetch_add(1, Ordering::Relaxed), |(id, _)| *id);
        let holder = holders.entry(id).or_insert_with(|| Holder { client, ..Holder::default() });
        *holder.client_locks.entry(held.clone()).or_default() += 1;
        drop(holders);
        Ok(ClientLock { table, holder: id, held })
    }

    pub(super) async fn lock_rows(
        &mut self,
        shared: &Shared,
        table: TableId,
        mut rows: RowSet,
        hold: Hold,
    ) -> Result<()> {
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
                (other.priority == Some(table) && !me.blocks_writers())
                    || other.holds_any(table, newest, &rows, |held| held.clashes_with(hold))
            };
            Ok(attempt(me, others, blocks, |me| Arc::make_mut(me.rows.entry((table, hold)).or_default()).union(&rows)))
        })
        .await
    }

    /// The rows that could not be locked in `mode` without waiting.
    pub fn rows_of_others(&self, table: TableId, mode: LockMode) -> RowSet {
        let mut rows = RowSet::default();
        let holders = self.table.holders.lock();
        let others = holders.iter().filter(|(id, _)| Some(**id) != self.id);
        for (&(id, hold), held) in others.flat_map(|(_, other)| &other.rows) {
            if id == table && hold.clashes_with(Hold::Locked(mode)) {
                rows.union(held);
            }
        }
        rows
    }

    /// Whether the rows are all alive, and nobody else is deleting one.
    pub fn are_rows_settled(&self, shared: &Shared, table: TableId, mut rows: RowSet) -> bool {
        let mut holders = self.table.holders.lock();
        let version = shared.version();
        let mut others = holders.iter_mut().filter(|(id, _)| Some(**id) != self.id);
        version.table(table).is_some_and(|newest| {
            rows.follow(newest) && !others.any(|(_, other)| other.deletes_any(table, newest, &rows))
        })
    }

    /// Waits until nobody else is deleting any of the rows, or one of them is deleted.
    pub async fn wait_for_rows(&mut self, shared: &Shared, table: TableId, mut rows: RowSet) -> Result<()> {
        self.acquire(|me, others| {
            let version = shared.version();
            let newest = version.table(table).ok_or(Error::NoSuchTable(table))?;
            let are_alive = rows.follow(newest);
            Ok(attempt(me, others, |_, other| are_alive && other.deletes_any(table, newest, &rows), |_| ()))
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
        let bytes = self.memory.bytes() + keys.len() * BYTES_PER_KEY;
        self.has_many_keys = bytes > FEW_KEYS_BYTES && self.memory.resize(bytes * 3).is_err();
        self.memory.resize(bytes)?;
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

    /// Gives up the claims since the latest savepoint. `own` must hold every row that they were made for.
    pub fn show_rows(&mut self, own: impl Iterator<Item = (TableId, Arc<TableData>)>) -> Result<()> {
        let (epoch, marked_epoch, mut kept) = (self.epoch, self.marked_epoch, 0);
        self.release(|me| {
            me.shown.retain(|(shown_in, ..)| *shown_in < marked_epoch);
            me.shown.extend(own.map(|(table, rows)| (epoch, table, rows)));
            me.keys.retain(|_, claimed_in| *claimed_in < marked_epoch);
            me.keys.shrink_to_fit();
            kept = me.keys.len();
        });
        self.has_many_keys = false;
        Ok(self.memory.resize(kept * BYTES_PER_KEY)?)
    }

    pub fn shown_by_others(&self, table: TableId) -> Vec<Arc<TableData>> {
        let holders = self.table.holders.lock();
        let shown = holders.iter().filter(|(id, _)| Some(**id) != self.id).flat_map(|(_, other)| &other.shown);
        shown.filter(|(_, id, _)| *id == table).map(|(.., rows)| rows.clone()).collect()
    }

    /// Waits until `rows` are committed, rolled back or shown anew.
    pub async fn wait_for_shown(&mut self, rows: &Arc<TableData>) -> Result<()> {
        let blocks = |_: &Holder, other: &mut Holder| other.shown.iter().any(|(.., shown)| Arc::ptr_eq(shown, rows));
        self.acquire(|me, others| Ok(attempt(me, others, blocks, |_| ()))).await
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
        self.marked_epoch = epoch;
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
            me.shown.retain(|(epoch, ..)| *epoch < mark.epoch);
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
        let (table, client) = (&*self.table, self.client);
        let id = *self.id.get_or_insert_with(|| table.next_holder.fetch_add(1, Ordering::Relaxed));
        let _waiting = Waiting { table, id };
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let released = table.released.notified();
            {
                let mut holders = table.holders.lock();
                let mut me = holders.remove(&id).unwrap_or_else(|| Holder { client, ..Holder::default() });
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
                Some(deadline) => Box::pin(timeout_at(deadline, released)).await.map_err(|_| Error::LockTimeout)?,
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
    /// The clients that `client` waits for.
    pub fn blockers_of(&self, client: ClientId) -> Vec<ClientId> {
        let holders = self.holders.lock();
        let own = holders.values().filter(|holder| holder.client == Some(client));
        own.flat_map(|holder| &holder.waits_for).filter_map(|id| holders.get(id)?.client).sorted().dedup().collect()
    }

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
        let Some(holder) = holders.get(&id) else { continue };
        for &blocker in &holder.waits_for {
            let Some(blocking) = holders.get(&blocker) else { continue };
            if blocker == start || blocking.is_with(&holders[&start]) {
                return true;
            }
            let same_client = holders.iter().filter(|(_, other)| other.is_with(blocking)).map(|(&id, _)| id);
            if seen.insert(blocker) {
                pending.push(blocker);
                pending.extend(same_client.filter(|&id| seen.insert(id)));
            }
        }
    }
    false
}
