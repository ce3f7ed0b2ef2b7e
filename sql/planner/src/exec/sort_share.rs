//! Keeps sorts that run side by side from starving each other. Left alone, each takes memory until it is refused.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result as PlanResult, resources_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::session::task_context;

/// A sort needs room to merge a few runs.
const SHARE_BYTES_MIN: usize = 8 << 20;

/// Like `context`, with half of its memory split evenly among so many `sorts`.
pub(super) fn shared_among(sorts: usize, context: Arc<TaskContext>) -> Arc<TaskContext> {
    let pool = Arc::clone(context.memory_pool());
    let MemoryLimit::Finite(limit) = pool.memory_limit() else { return context };
    let memory_pool = Arc::new(SortShares { pool, share_bytes: (limit / 2 / sorts).max(SHARE_BYTES_MIN) });
    let runtime = RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&context.runtime_env()) };
    task_context(context.session_config().clone(), Arc::new(runtime))
}

#[derive(Debug)]
struct SortShares {
    pool: Arc<dyn MemoryPool>,
    share_bytes: usize,
}

impl fmt::Display for SortShares {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "each sort of a join may hold {} bytes", self.share_bytes)
    }
}

impl MemoryPool for SortShares {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> PlanResult<()> {
        let name = reservation.consumer().name();
        // The rows that a sort holds must leave room for their merge.
        let share_bytes = if reservation.consumer().can_spill() { self.share_bytes / 2 } else { self.share_bytes };
        if name.starts_with("ExternalSorter") && reservation.size() > share_bytes {
            return resources_err!("{name} needed {bytes} more bytes, and {self}.");
        }
        self.pool.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}
