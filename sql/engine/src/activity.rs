//! One run of a statement: how it is stopped, and what it has cost.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use datafusion::execution::memory_pool::MemoryPool;
use drumlin_part::{Cancel, MemoryBudget};
use drumlin_scan::ScanContext;
use drumlin_types::{Error, Result, error};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::engine::Server;
use crate::handle::SessionHandle;
use crate::lake::Outside;
use crate::memory::QueryMemory;
use crate::scheduler::Meter;
use crate::settings::Settings;
use crate::system::{LoggedQuery, QueryLog};

/// Microseconds since 1970.
pub(crate) fn now_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

pub(crate) struct Activity {
    pub session: Arc<SessionHandle>,
    pub settings: Arc<Settings>,
    /// With its secrets masked.
    pub text: Arc<str>,
    pub started_at: i64,
    pub memory: Arc<QueryMemory>,
    pub outside: Outside,
    meter: Arc<Meter>,
    started: Instant,
    deadline: Mutex<Option<Instant>>,
    /// Why it must stop.
    stop: OnceLock<Error>,
    stopped: Notify,
    scans: Mutex<Vec<Arc<ScanContext>>>,
    written_rows: AtomicU64,
    written_bytes: AtomicU64,
    result_rows: AtomicU64,
    outside_reads: AtomicU64,
    log: Arc<QueryLog>,
    is_logged: AtomicBool,
}

/// What a statement has done so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub elapsed: Duration,
    pub read_rows: u64,
    pub read_bytes: u64,
    pub written_rows: u64,
    pub written_bytes: u64,
    pub result_rows: u64,
    pub peak_memory: u64,
}

impl Activity {
    /// Makes it the statement that a cancel request stops.
    pub fn start(server: &Server, session: &Arc<SessionHandle>, settings: Arc<Settings>, text: Arc<str>) -> Arc<Self> {
        let activity = Arc::new(Self {
            session: session.clone(),
            memory: server.memory.for_query(settings.memory_bytes_max),
            outside: Outside::new(server, &settings),
            settings,
            text,
            started_at: now_micros(),
            meter: server.runtime.meter(),
            started: Instant::now(),
            deadline: Mutex::new(None),
            stop: OnceLock::new(),
            stopped: Notify::new(),
            scans: Mutex::default(),
            written_rows: AtomicU64::new(0),
            written_bytes: AtomicU64::new(0),
            result_rows: AtomicU64::new(0),
            outside_reads: AtomicU64::new(0),
            log: server.query_log.clone(),
            is_logged: AtomicBool::new(false),
        });
        activity.resume();
        activity
    }

    /// Restarts the timeout, and makes this the session's running statement.
    pub fn resume(self: &Arc<Self>) {
        *self.deadline.lock() = self.settings.statement_timeout.map(|timeout| Instant::now() + timeout);
        self.session.set_running(self);
    }

    pub fn stop(&self, reason: Error) {
        self.stop.get_or_init(|| reason);
        self.stopped.notify_waiters();
    }

    /// Stops the work of a statement whose result nobody waits for any more.
    pub fn abandon(&self) {
        if self.stop.get().is_none() {
            self.stop(error!(QUERY_CANCELED, "the statement was abandoned"));
        }
    }

    /// Fails once the statement must stop.
    pub fn check(&self) -> Result<()> {
        self.stop.get().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    /// Like [`Activity::check`], for work that may keep the task that watches the deadline from running.
    pub fn check_deadline(&self) -> Result<()> {
        if self.deadline.lock().is_some_and(|deadline| deadline <= Instant::now()) {
            self.time_out();
        }
        self.check()
    }

    fn time_out(&self) {
        self.stop(error!(QUERY_CANCELED, "canceling statement due to statement timeout"));
    }

    /// For the loops of storage.
    pub fn cancel(self: &Arc<Self>) -> Cancel {
        let activity = self.clone();
        Cancel::when(move || activity.stop.get().is_some())
    }

    pub fn memory(&self) -> Arc<dyn MemoryBudget> {
        self.memory.clone()
    }

    /// What it has reserved or, if that is more, allocated since it last gave rows to its client.
    pub fn held_bytes(&self) -> usize {
        self.memory.reserved().max(self.meter.heap.bytes())
    }

    /// Waits for `work` until the statement is cancelled or times out. Whoever waits for a statement does so through
    /// this, outside the engine's runtime, so that a stop is prompt even when every query thread is busy.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped = self.stopped.notified();
        let deadline = *self.deadline.lock();
        self.check_deadline()?;
        let timeout = async {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            result = self.meter.track(catch_panic(work)) => return result.map_err(|error| self.check().err().unwrap_or(error)),
            () = stopped => {}
            () = timeout => self.time_out(),
        }
        Err(self.check().err().unwrap_or_else(|| error!(QUERY_CANCELED, "the statement was stopped")))
    }

    /// Tells that binding has looked at files or a lake, so that the plan must not be kept.
    pub fn note_outside_read(&self) {
        self.outside_reads.fetch_add(1, Relaxed);
    }

    pub fn outside_reads(&self) -> u64 {
        self.outside_reads.load(Relaxed)
    }

    pub fn watch(&self, scans: Arc<ScanContext>) {
        self.scans.lock().push(scans);
    }

    pub fn add_written(&self, rows: u64, bytes: u64) {
        self.written_rows.fetch_add(rows, Relaxed);
        self.written_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn add_result(&self, rows: usize) {
        self.result_rows.fetch_add(rows as u64, Relaxed);
        // Results are freed where no meter runs, and would add up.
        self.meter.heap.reset();
    }

    pub fn usage(&self) -> Usage {
        let scans = self.scans.lock();
        Usage {
            elapsed: self.started.elapsed(),
            read_rows: scans.iter().map(|scan| scan.read_rows.load(Relaxed)).sum::<u64>() + self.outside.scans.rows(),
            read_bytes: scans.iter().map(|scan| scan.read_bytes.load(Relaxed)).sum::<u64>()
                + self.outside.scans.bytes(),
            written_rows: self.written_rows.load(Relaxed),
            written_bytes: self.written_bytes.load(Relaxed),
            result_rows: self.result_rows.load(Relaxed),
            peak_memory: self.memory.peak() as u64,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.is_logged.load(Relaxed)
    }

    pub fn finish(&self) {
        self.log(None);
    }

    pub fn fail(&self, error: &Error) {
        self.stop(error.clone());
        self.log(Some(error));
    }

    /// For a step that is worth a line in the log only if it fails.
    pub fn finish_quietly(&self, error: Option<&Error>) {
        match error {
            Some(error) => self.fail(error),
            None => self.is_logged.store(true, Relaxed),
        }
    }

    /// The first call counts.
    fn log(&self, error: Option<&Error>) {
        if !self.is_logged.swap(true, Relaxed) {
            self.log.push(self.report(error), self.settings.log_queries);
        }
    }

    pub fn report(&self, error: Option<&Error>) -> LoggedQuery {
        LoggedQuery {
            text: self.text.clone(),
            process_id: self.session.process_id(),
            user: self.session.login_role,
            database: self.session.database,
            started_at: self.started_at,
            usage: self.usage(),
            error: error.cloned(),
        }
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        self.finish();
    }
}

/// A panic is a bug, but only its statement need fail.
pub(crate) fn catch_panic<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(work).catch_unwind().map(|result| result.unwrap_or_else(|panic| Err(panic_error(panic.as_ref()))))
}

pub(crate) fn panic_error(panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    error!(INTERNAL_ERROR, "internal error: {}", message.unwrap_or("a task panicked"))
}
