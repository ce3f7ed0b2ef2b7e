//! What the scans of one statement share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use drumlin_store::TableSnapshots;

/// A `SessionConfig` extension. It keeps the snapshot out of logical plans, so that they can be reused.
pub struct ScanContext {
    pub tables: Arc<dyn TableSnapshots>,
    /// Off, every granule is read and tested.
    pub use_indexes: bool,
    /// Off, DataFusion filters, aggregates and sorts: the plain path that tests compare with.
    pub use_pushdown: bool,
    /// The rows of the granules from which any column was read.
    pub read_rows: AtomicU64,
    pub read_bytes: AtomicU64,
}

impl ScanContext {
    pub fn new(tables: Arc<dyn TableSnapshots>, use_indexes: bool, use_pushdown: bool) -> Self {
        Self { tables, use_indexes, use_pushdown, read_rows: AtomicU64::new(0), read_bytes: AtomicU64::new(0) }
    }

    pub fn count_read(&self, rows: u64, bytes: u64) {
        self.read_rows.fetch_add(rows, Ordering::Relaxed);
        self.read_bytes.fetch_add(bytes, Ordering::Relaxed);
    }
}
