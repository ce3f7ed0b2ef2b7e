//! Who is rewriting what, so that no two jobs take the same rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use drumlin_part::Cancel;
use parking_lot::{Condvar, Mutex};

use crate::{Error, Layouts, Result, SourceId, StoredPart, TableId};

/// While queries or loads run, a large merge works for a slice and then rests this many times as long.
const WORK_SLICE: Duration = Duration::from_millis(5);
const REST_PER_WORK: u32 = 9;

/// How soon a job that rests or waits notices that it is canceled.
const POLL: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Default)]
pub struct MergeInfo {
    pub table: TableId,
    pub parts: usize,
    pub rows: u64,
    pub bytes: u64,
    pub elapsed: Duration,
}

#[derive(Default)]
pub(crate) struct Jobs {
    state: Mutex<State>,
    changed: Condvar,
    activity: Arc<Activity>,
}

#[derive(Default)]
struct State {
    running: Vec<Arc<Job>>,
    layouts: Option<Arc<dyn Layouts>>,
    wakes: u64,
    is_stopped: bool,
}

enum Scope {
    Buffer(SourceId),
    Parts(Vec<SourceId>),
    AllParts,
}

struct Job {
    table: TableId,
    scope: Scope,
    started_at: Instant,
    info: Mutex<MergeInfo>,
    is_canceled: AtomicBool,
}

impl Job {
    fn clashes_with(&self, table: TableId, scope: &Scope) -> bool {
        self.table == table
            && match (&self.scope, scope) {
                (Scope::Buffer(mine), Scope::Buffer(other)) => mine == other,
                (Scope::Buffer(_), _) | (_, Scope::Buffer(_)) => false,
                (Scope::Parts(mine), Scope::Parts(others)) => mine.iter().any(|id| others.contains(id)),
                (Scope::AllParts, _) | (_, Scope::AllParts) => true,
            }
    }

    fn is_canceled(&self) -> bool {
        self.is_canceled.load(Ordering::Relaxed)
    }
}

/// The right to rewrite some rows, until it is dropped.
pub(super) struct Claim<'a> {
    jobs: &'a Jobs,
    job: Arc<Job>,
}

#[derive(Default)]
struct Activity {
    running: AtomicUsize,
    started: AtomicU64,
}

/// Tells background merges that a query or a load is running.
pub struct Foreground(Arc<Activity>);

impl Drop for Foreground {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Jobs {
    pub fn foreground(&self) -> Foreground {
        self.activity.running.fetch_add(1, Ordering::Relaxed);
        self.activity.started.fetch_add(1, Ordering::Relaxed);
        Foreground(self.activity.clone())
    }

    pub fn set_layouts(&self, layouts: Arc<dyn Layouts>) {
        self.state.lock().layouts = Some(layouts);
    }

    pub(super) fn layouts(&self) -> Option<Arc<dyn Layouts>> {
        self.state.lock().layouts.clone()
    }

    pub fn wake(&self) {
        self.state.lock().wakes += 1;
        self.changed.notify_all();
    }

    /// Cancels every job, and refuses new ones.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.running.iter().for_each(|job| job.is_canceled.store(true, Ordering::Relaxed));
        self.changed.notify_all();
        self.changed.wait_while(&mut state, |state| !state.running.is_empty());
        state.layouts = None;
    }

    /// Waits for a wake that the caller has not seen. Returns false once the jobs are stopped.
    pub(super) fn wait(&self, wakes_seen: &mut u64, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.wakes == *wakes_seen && !state.is_stopped, timeout);
        *wakes_seen = state.wakes;
        !state.is_stopped
    }

    pub fn running(&self) -> Vec<MergeInfo> {
        let info =
            |job: &Arc<Job>| MergeInfo { table: job.table, elapsed: job.started_at.elapsed(), ..*job.info.lock() };
        self.state.lock().running.iter().map(info).collect()
    }

    /// The parts of `table` that background merges are reading.
    pub(super) fn claimed(&self, table: TableId) -> Vec<SourceId> {
        let state = self.state.lock();
        let parts = state.running.iter().filter(|job| job.table == table).filter_map(|job| match &job.scope {
            Scope::Parts(parts) => Some(parts),
            _ => None,
        });
        parts.flatten().copied().collect()
    }

    fn start(&self, state: &mut State, table: TableId, scope: Scope) -> Claim<'_> {
        let (info, is_canceled) = Default::default();
        let job = Arc::new(Job { table, scope, started_at: Instant::now(), info, is_canceled });
        state.running.push(job.clone());
        Claim { jobs: self, job }
    }

    fn try_claim(&self, table: TableId, scope: Scope) -> Option<Claim<'_>> {
        let mut state = self.state.lock();
        let is_free = !state.is_stopped && !state.running.iter().any(|job| job.clashes_with(table, &scope));
        is_free.then(|| self.start(&mut state, table, scope))
    }

    pub(super) fn claim_buffer(&self, table: TableId, id: SourceId) -> Option<Claim<'_>> {
        self.try_claim(table, Scope::Buffer(id))
    }

    pub(super) fn claim_parts(&self, table: TableId, parts: &[StoredPart]) -> Option<Claim<'_>> {
        let claim = self.try_claim(table, Scope::Parts(parts.iter().map(|part| part.id).collect()))?;
        claim.describe(parts);
        Some(claim)
    }

    pub(super) fn wait_for_buffer(&self, table: TableId, id: SourceId, cancel: &Cancel) -> Result<Claim<'_>> {
        self.wait_for(table, Scope::Buffer(id), cancel)
    }

    pub(super) fn claim_table(&self, table: TableId, cancel: &Cancel) -> Result<Claim<'_>> {
        self.wait_for(table, Scope::AllParts, cancel)
    }

    /// Cancels the background merges that are in the way, and waits for any other job that is.
    fn wait_for(&self, table: TableId, scope: Scope, cancel: &Cancel) -> Result<Claim<'_>> {
        let mut state = self.state.lock();
        loop {
            cancel.check()?;
            if state.is_stopped {
                return Err(Error::Closed);
            }
            let clashing: Vec<_> = state.running.iter().filter(|job| job.clashes_with(table, &scope)).collect();
            if clashing.is_empty() {
                return Ok(self.start(&mut state, table, scope));
            }
            for job in clashing.into_iter().filter(|job| matches!(job.scope, Scope::Parts(_))) {
                job.is_canceled.store(true, Ordering::Relaxed);
            }
            self.changed.wait_for(&mut state, POLL);
        }
    }

    /// Stops the merges of a table whose parts are gone.
    pub fn cancel_merges(&self, table: TableId) {
        for job in self.state.lock().running.iter().filter(|job| job.table == table) {
            job.is_canceled.fetch_or(matches!(job.scope, Scope::Parts(_)), Ordering::Relaxed);
        }
    }
}

impl Claim<'_> {
    pub fn describe(&self, parts: &[StoredPart]) {
        let mut info = self.job.info.lock();
        info.parts = parts.len();
        info.rows = parts.iter().map(StoredPart::live_rows).sum();
        info.bytes = parts.iter().map(|stored| stored.part.bytes()).sum();
    }

    pub fn cancel(&self) -> Cancel {
        self.cancel_or(Cancel::default())
    }

    pub fn cancel_or(&self, other: Cancel) -> Cancel {
        let job = self.job.clone();
        Cancel::when(move || job.is_canceled() || other.check().is_err())
    }

    /// A merge polls for cancellation often, so that is also where it rests.
    pub fn cancel_and_give_way(&self) -> Cancel {
        let (job, activity) = (self.job.clone(), self.jobs.activity.clone());
        let last_rest = Mutex::new((Instant::now(), activity.started.load(Ordering::Relaxed)));
        Cancel::when(move || {
            // Other threads of the same merge queue up here, and so rest as well.
            let (rested_at, started) = &mut *last_rest.lock();
            let worked = rested_at.elapsed();
            if worked >= WORK_SLICE {
                let rest_until = Instant::now() + worked * REST_PER_WORK;
                let mut is_wanted = || {
                    let now_started = activity.started.load(Ordering::Relaxed);
                    std::mem::replace(started, now_started) != now_started
                        || activity.running.load(Ordering::Relaxed) > 0
                };
                while is_wanted() && Instant::now() < rest_until && !job.is_canceled() {
                    std::thread::sleep(POLL);
                }
                *rested_at = Instant::now();
            }
            job.is_canceled()
        })
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.jobs.state.lock().running.retain(|job| !Arc::ptr_eq(job, &self.job));
        self.jobs.changed.notify_all();
    }
}
