//! The one memory budget, as DataFusion and storage see it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::resources_err;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use drumlin_part::MemoryBudget;

/// The rest is left to the page cache, and to allocations that nobody counts.
const MACHINE_PERCENT: usize = 70;

/// Operators that can spill do so here, which leaves room for those that cannot.
const SPILL_PERCENT: usize = 70;

/// For systems that do not say how much memory they have.
const ASSUMED_MACHINE_BYTES: usize = 4 << 30;

pub(crate) fn default_budget() -> usize {
    let first_number =
        |path: &str| std::fs::read_to_string(path).ok()?.split_whitespace().find_map(|word| word.parse().ok());
    let installed = first_number("/proc/meminfo").map(|kilobytes: usize| kilobytes << 10);
    let container_limits =
        ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(first_number);
    let available = container_limits.into_iter().flatten().fold(installed.unwrap_or(ASSUMED_MACHINE_BYTES), usize::min);
    available / 100 * MACHINE_PERCENT
}

/// A count of bytes under a limit.
#[derive(Debug)]
pub(crate) struct Memory {
    pub bytes_max: usize,
    used: AtomicUsize,
}

impl Memory {
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, used: AtomicUsize::new(0) }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// One statement's share, under its own limit if it has one.
    pub fn for_query(self: &Arc<Self>, bytes_max: Option<usize>) -> Arc<QueryMemory> {
        let own = Self::new(bytes_max.map_or(self.bytes_max, |bytes| bytes.min(self.bytes_max)));
        Arc::new(QueryMemory { shared: self.clone(), own, peak: AtomicUsize::new(0) })
    }

    /// Takes `bytes` if that keeps the count within `percent` of the limit.
    fn try_take(&self, bytes: usize, percent: usize) -> bool {
        let limit = self.bytes_max / 100 * percent;
        self.used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|used| *used <= limit)).is_ok()
    }
}

impl MemoryBudget for Memory {
    fn try_reserve(&self, bytes: usize) -> bool {
        self.try_take(bytes, 100)
    }

    fn release(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

#[derive(Debug)]
pub(crate) struct QueryMemory {
    shared: Arc<Memory>,
    own: Memory,
    peak: AtomicUsize,
}

impl QueryMemory {
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    fn try_take(&self, bytes: usize, percent: usize) -> bool {
        if !self.own.try_take(bytes, percent) {
            return false;
        }
        if !self.shared.try_take(bytes, percent) {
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

    fn grow(&self, _reservation: &MemoryReservation, bytes: usize) {
        self.shared.used.fetch_add(bytes, Relaxed);
        self.peak.fetch_max(self.own.used.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }

    fn shrink(&self, _reservation: &MemoryReservation, bytes: usize) {
        self.release(bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> datafusion::common::Result<()> {
        let consumer = reservation.consumer();
        // An operator that holds nothing has nothing to spill.
        let can_spill = consumer.can_spill() && reservation.size() > 0;
        if self.try_take(bytes, if can_spill { SPILL_PERCENT } else { 100 }) {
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
            shared.bytes_max
        )
    }
}
