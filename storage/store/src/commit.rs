//! Group commit: the transactions that arrive while the log is being synced share the next record.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use drumlin_part::Rows;
use foldhash::HashSet;
use futures::channel::oneshot;
use parking_lot::{Condvar, Mutex};

use crate::durable::journal::Journal;
use crate::state::buffer::{concat_alike, same_columns};
use crate::state::change::{Change, TableChange};
use crate::state::table::PartFile;
use crate::store::Shared;
use crate::transaction::changes::Changes;
use crate::transaction::locks::Locks;
use crate::{ClientId, Error, Result, TableId, Version};

const LONE_COMMITS_MIN: u32 = 8;

/// A sync costs as much processor time as several inserts. Where many clients write, the committer therefore waits a
/// moment for half of them, while the other half keeps the processor busy. They are counted over this many commits.
const COUNTED_COMMITS: u32 = 256;
const GROUP_WAIT_MAX: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    requests: Vec<Request>,
    is_closed: bool,
    /// The client of the last commit, and how many in a row it has made.
    streak: (ClientId, u32),
    writers: HashSet<ClientId>,
    counted_commits: u32,
    /// How many requests are worth waiting for.
    group_size: usize,
}

/// It owns the transaction's locks, so they outlast the commit even if the caller stops waiting.
struct Request {
    changes: Changes,
    locks: Locks,
    reply: oneshot::Sender<Result<()>>,
}

impl Queue {
    /// Unless it `wakes` the committer, follow it with [`Shared::commit_waiting`] to do the work on this thread.
    pub fn push(&self, changes: Changes, locks: Locks, wakes: bool) -> impl Future<Output = Result<()>> + use<> {
        let (reply, replied) = oneshot::channel();
        let mut state = self.state.lock();
        if !state.is_closed {
            state.requests.push(Request { changes, locks, reply });
        }
        let is_awaited = state.requests.len() == 1 || state.requests.len() >= state.group_size;
        drop(state);
        if wakes && is_awaited {
            self.changed.notify_one();
        }
        async { replied.await.unwrap_or(Err(Error::Closed)) }
    }

    /// Counts a commit of `client`, and returns whether no other client has committed lately.
    pub fn note_writer(&self, client: ClientId) -> bool {
        let state = &mut *self.state.lock();
        state.writers.insert(client);
        state.counted_commits = (state.counted_commits + 1) % COUNTED_COMMITS;
        if state.counted_commits == 0 {
            state.group_size = state.writers.drain().count() / 2;
        }
        let (last, count) = &mut state.streak;
        *count = if std::mem::replace(last, client) == client { count.saturating_add(1) } else { 0 };
        *count >= LONE_COMMITS_MIN
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Returns false once the queue is closed and empty.
    fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.requests.is_empty() && !state.is_closed);
        let is_small = |state: &mut QueueState| state.requests.len() < state.group_size && !state.is_closed;
        if self.changed.wait_while_for(&mut state, is_small, GROUP_WAIT_MAX).timed_out() {
            // The others are idle, or wait for the locks of these.
            state.group_size = state.requests.len();
        }
        !(state.requests.is_empty() && state.is_closed)
    }
}

/// A log record in the making, and the version that it leads to.
#[derive(Default)]
pub(crate) struct Draft {
    pub version: Version,
    pub dropped_counters: Vec<u32>,
    changes: Vec<Change>,
    added_files: Vec<Arc<PartFile>>,
    removed_files: Vec<Arc<PartFile>>,
    drops_table: bool,
    /// Rows for buffers. They are held back so that a table's rows from all transactions make one change.
    appends: Vec<(TableId, Vec<Rows>)>,
}

impl Draft {
    pub fn new(version: &Version) -> Self {
        Self { version: version.clone(), ..Self::default() }
    }

    pub fn push(&mut self, change: Change) -> Result<()> {
        match &change {
            Change::ResetTable(id) | Change::DropTable(id) => {
                self.drops_table |= self.version.table(*id).is_some();
                self.appends.retain(|(table, _)| table != id);
                self.removed_files.extend(self.version.table(*id).into_iter().flat_map(|table| table.files()).cloned());
            }
            Change::Table(_, TableChange::AddPart { opened: Some(part), .. }) => {
                self.added_files.push(part.file.clone());
            }
            Change::Table(table, TableChange::RemoveSource(id)) => {
                let part = self.version.table(*table).and_then(|table| table.part(*id));
                self.removed_files.extend(part.map(|part| part.file.clone()));
            }
            _ => {}
        }
        self.version.apply(&change)?;
        self.changes.push(change);
        Ok(())
    }

    pub fn append(&mut self, table: TableId, rows: Rows) {
        match self.appends.iter_mut().rfind(|(id, _)| *id == table) {
            Some((_, pieces)) if same_columns(&pieces[0], &rows) => pieces.push(rows),
            _ => self.appends.push((table, vec![rows])),
        }
    }
}

impl Shared {
    /// The committer's thread.
    pub fn run_committer(&self) {
        while self.queue.wait() {
            self.commit_waiting();
        }
    }

    /// Commits whatever is in the queue as one record, and answers each request.
    pub fn commit_waiting(&self) {
        let mut journal = self.journal.lock();
        let mut requests = std::mem::take(&mut self.queue.state.lock().requests);
        let Some(open_journal) = journal.as_mut().filter(|_| !requests.is_empty()) else { return };

        let mut refusals = Vec::with_capacity(requests.len());
        let mut commit = || {
            let mut draft = Draft::new(&self.version());
            for request in &mut requests {
                let refusal = request.changes.validate(&draft.version).err();
                if refusal.is_none() {
                    request.changes.record(&mut draft)?;
                }
                refusals.push(refusal);
            }
            self.publish(open_journal, draft, || {})
        };
        let outcome = catch_unwind(AssertUnwindSafe(&mut commit))
            .unwrap_or_else(|_| Err(Error::internal("a commit panicked")))
            .map_err(Arc::new);
        drop(journal);

        refusals.resize_with(requests.len(), || None);
        for (Request { changes, locks, reply }, refusal) in requests.into_iter().zip(refusals) {
            drop((changes, locks));
            // A caller that has stopped waiting needs no answer.
            let _ = reply.send(refusal.map_or_else(|| outcome.clone().map_err(Error::Shared), Err));
        }
    }

    /// Makes a draft durable and then visible. `when_durable` runs between the two.
    pub fn publish(&self, journal: &mut Journal, mut draft: Draft, when_durable: impl FnOnce()) -> Result<()> {
        let mut needs_flush = false;
        for (table, pieces) in std::mem::take(&mut draft.appends) {
            let open = draft.version.table(table).and_then(|data| data.buffers.last()).filter(|last| !last.is_sealed());
            needs_flush |= open.is_some_and(|buffer| self.options.is_full(buffer));
            let id = open.map_or_else(|| self.allocate_source(), |buffer| buffer.id);
            draft.push(Change::Table(table, TableChange::Append { id, rows: concat_alike(&pieces)? }))?;
        }
        draft.changes.extend(self.counters.lock().take_unlogged());

        let makes_room = draft.drops_table || (draft.added_files.is_empty() && !draft.removed_files.is_empty());
        let appended = journal.append(draft.version.sequence, &draft.changes, &draft.added_files, makes_room);
        appended.inspect_err(|_| self.counters.lock().mark_all_unlogged())?;
        when_durable();
        draft.dropped_counters.iter().for_each(|&id| self.counters.lock().set(id, None));
        draft.removed_files.iter().for_each(|file| file.set_committed(false));
        draft.version.sequence += 1;
        let replaced = std::mem::replace(&mut *self.current.write(), Arc::new(draft.version));
        drop(replaced);
        for change in &draft.changes {
            if let Change::ResetTable(table) | Change::DropTable(table) = change {
                self.jobs.cancel_merges(*table);
            }
        }

        if needs_flush || !draft.added_files.is_empty() || journal.log_bytes() > self.options.log_bytes_max {
            self.jobs.wake();
        }
        Ok(())
    }

    /// Runs `work` while no commit is under way.
    pub fn with_journal<T>(&self, work: impl FnOnce(&mut Journal) -> Result<T>) -> Result<T> {
        work(self.journal.lock().as_mut().ok_or(Error::Closed)?)
    }

    pub fn checkpoint(&self, journal: &mut Journal) -> Result<()> {
        let counters = self.counters.lock().describe().collect();
        journal.checkpoint(&self.version(), counters)
    }
}
