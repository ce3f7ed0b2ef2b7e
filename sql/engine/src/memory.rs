//! The one memory budget, as DataFusion and storage see it.
//!
//! The cache has a fixed share of the limit, and queries, loads and merges reserve from the rest. Reservations are
//! estimates that err both ways, so what the process has really allocated has the last word: an operator spills early
//! when that is near the limit, and one that cannot spill may overdraw while it is below.
//! Past the limit and a margin, `require_memory` and the `watchdog` fail statements.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::resources_err;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use drumlin_part::MemoryBudget;
use drumlin_planner::SORT_CONSUMER;
use parking_lot::Mutex;

/// The rest is left to the page cache, and to allocations that nobody counts.
const MACHINE_PERCENT: usize = 70;

/// Sorts spill here, which leaves room for the operators that cannot.
const SORT_SPILL_PERCENT: usize = 70;

/// Groupings spill sooner, since they grow and sort their tables by copying them.
const SPILL_PERCENT: usize = 55;

/// The share that caches pages, dictionaries and indexes.
const CACHE_PERCENT: usize = 25;

/// Operators also spill once the process has allocated this much of the limit.
const PRESSURE_PERCENT: usize = 85;

/// An operator is told to spill only if it holds this much. Just after a spill, DataFusion takes a refusal as fatal.
const SPILLED_SHARE_MIN: usize = 32;
const SPILLED_BYTES_MIN: usize = 8 << 20;
const SPILLED_BYTES_MAX: usize = 64 << 20;

/// Batches that share buffers are reserved several times over, so reservations may reach this while memory is free.
const OVERDRAFT_PERCENT: usize = 200;

/// About the least that one more batch adds to a part writer.
const WRITER_STEP_BYTES_MIN: usize = 256 << 10;

/// How far allocations may overshoot the limit before a statement is failed: spilling itself takes memory.
const MARGIN_PERCENT: usize = 15;
const MARGIN_BYTES_MIN: usize = 128 << 20;

/// For systems that do not say how much memory they have.
const ASSUMED_MACHINE_BYTES: usize = 4 << 30;

pub(crate) fn default_budget() -> usize {
    let first_number =
        |path: &str| std::fs::read_to_string(path).ok()?.split_whitespace().find_map(|word| word.parse().ok());
    let installed = first_number("/proc/meminfo").map(|kilobytes: usize| kilobytes << 10);
    // A service's limit may be set on its own cgroup or on any above it.
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/"));
    let limit_files = group.ancestors().map(|group| format!("/sys/fs/cgroup{}/memory.max", group.display()));
    let limit_files = limit_files.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".to_owned()]);
    let limits = limit_files.filter_map(|path| first_number(&path));
    let available = limits.fold(installed.unwrap_or(ASSUMED_MACHINE_BYTES), usize::min);
    available / 100 * MACHINE_PERCENT
}

/// A count of bytes under a limit.
#[derive(Debug)]
struct Pool {
    bytes_max: usize,
    used: AtomicUsize,
}

impl Pool {
    fn new(bytes_max: usize) -> Self {
        Self { bytes_max, used: AtomicUsize::new(0) }
    }

    fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    fn release(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    /// Takes `bytes` if that keeps the count within `percent` of the limit.
    fn try_take(&self, bytes: usize, percent: usize) -> bool {
        let limit = (self.bytes_max / 100).saturating_mul(percent);
        self.used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|used| *used <= limit)).is_ok()
    }
}

#[derive(Debug)]
pub(crate) struct Memory {
    pub process_bytes_max: usize,
    pool: Pool,
}

impl Memory {
    pub fn new(process_bytes_max: usize) -> Self {
        let margin = (process_bytes_max / 100 * MARGIN_PERCENT).max(MARGIN_BYTES_MIN);
        drumlin_heap::set_limit(process_bytes_max.saturating_add(margin));
        Self { process_bytes_max, pool: Pool::new(process_bytes_max / 100 * (100 - CACHE_PERCENT)) }
    }

    pub fn cache_bytes_max(&self) -> usize {
        self.process_bytes_max - self.pool.bytes_max
    }

    pub fn used(&self) -> usize {
        self.pool.used()
    }

    /// One statement's share, under its own limit if it has one.
    pub fn for_query(self: &Arc<Self>, bytes_max: Option<usize>) -> Arc<QueryMemory> {
        let own = Pool::new(bytes_max.unwrap_or(usize::MAX).min(self.pool.bytes_max));
        Arc::new(QueryMemory { shared: self.clone(), own, peak: AtomicUsize::new(0), spilled_at: Mutex::default() })
    }

    fn is_under_pressure(&self) -> bool {
        drumlin_heap::used() > (self.process_bytes_max / 100 * PRESSURE_PERCENT).max(MARGIN_BYTES_MIN)
    }
}

impl MemoryBudget for Memory {
    fn try_reserve(&self, bytes: usize) -> bool {
        // A writer answers a refusal with a smaller part. Small requests, such as for locks, have no such way out.
        let is_over_limit = drumlin_heap::used() > self.process_bytes_max.max(MARGIN_BYTES_MIN);
        !(is_over_limit && bytes >= WRITER_STEP_BYTES_MIN) && self.pool.try_take(bytes, 100)
    }

    fn release(&self, bytes: usize) {
        self.pool.release(bytes);
    }
}

#[derive(Debug)]
pub(crate) struct QueryMemory {
    shared: Arc<Memory>,
    own: Pool,
    peak: AtomicUsize,
    /// For each consumer that has been told to spill, the most that it held then.
    spilled_at: Mutex<HashMap<usize, usize>>,
}

impl QueryMemory {
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// How far reservations may go for a consumer that has found them used up.
    fn overdraft_percent(&self, consumer: &MemoryConsumer, is_large: bool, bytes: usize) -> usize {
        let has_own_limit = self.own.bytes_max < self.shared.pool.bytes_max;
        if consumer.can_spill() || !(is_large || has_own_limit) {
            return if drumlin_heap::has_room(bytes) { usize::MAX } else { 0 };
        }
        let fits = drumlin_heap::used().saturating_add(bytes) <= self.shared.process_bytes_max;
        if fits && !has_own_limit { OVERDRAFT_PERCENT } else { 0 }
    }

    /// Whether a large reservation that could spill is to be told so.
    ///
    /// A grouping merges its files under the name that filled them. If it is refused the second file it asks again for
    /// half as much, and fails if that is refused too. So a consumer may keep half of what it once had to give up.
    fn must_spill(&self, reservation: &MemoryReservation) -> bool {
        let mut spilled_at = self.spilled_at.lock();
        let most = spilled_at.entry(reservation.consumer().id()).or_default();
        *most = reservation.size().max(*most);
        reservation.size() > *most / 2
    }

    fn try_take(&self, bytes: usize, percent: usize) -> bool {
        if !self.own.try_take(bytes, percent) {
            return false;
        }
        if !self.shared.pool.try_take(bytes, percent) {
            self.own.release(bytes);
            return false;
        }
        self.peak.fetch_max(self.own.used(), Relaxed);
        true
    }
}

impl MemoryBudget for QueryMemory {
    fn try_reserve(&self, bytes: usize) -> bool {
        self.try_take(bytes, 100)
    }

    fn release(&self, bytes: usize) {
        self.own.release(bytes);
        self.shared.release(bytes);
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query"
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        if consumer.can_spill() {
            self.spilled_at.lock().remove(&consumer.id());
        }
    }

    fn grow(&self, _reservation: &MemoryReservation, bytes: usize) {
        self.shared.pool.used.fetch_add(bytes, Relaxed);
        self.peak.fetch_max(self.own.used.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    fn shrink(&self, _reservation: &MemoryReservation, bytes: usize) {
        self.release(bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> datafusion::common::Result<()> {
        let consumer = reservation.consumer();
        let worth_spilling = (self.own.bytes_max / SPILLED_SHARE_MIN).clamp(SPILLED_BYTES_MIN, SPILLED_BYTES_MAX);
        let is_large = reservation.size() >= worth_spilling;
        let take_calmly = |percent| !self.shared.is_under_pressure() && self.try_take(bytes, percent);
        let take_or_overdraw =
            || self.try_take(bytes, 100) || self.try_take(bytes, self.overdraft_percent(consumer, is_large, bytes));
        let is_granted = if consumer.name() == SORT_CONSUMER {
            take_calmly(if is_large { SORT_SPILL_PERCENT } else { 100 })
        } else if consumer.can_spill() && is_large {
            take_calmly(SPILL_PERCENT) || !self.must_spill(reservation) && take_or_overdraw()
        } else {
            take_or_overdraw()
        };
        if is_granted {
            return Ok(());
        }
        resources_err!("{} needed {bytes} more bytes, and {self}.", consumer.name())
    }

    fn reserved(&self) -> usize {
        self.own.used()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.own.bytes_max)
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { own, shared, .. } = self;
        write!(
            f,
            "the statement holds {} of its {}; the server {} of {}",
            own.used(),
            own.bytes_max,
            shared.used(),
            shared.pool.bytes_max
        )
    }
}
