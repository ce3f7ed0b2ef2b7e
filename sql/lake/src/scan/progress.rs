//! How far a scan has come, and what it has skipped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};

/// The live counters of one scan.
#[derive(Debug)]
pub struct Progress {
    pub(crate) metrics: ExecutionPlanMetricsSet,
    pub(crate) rows_read: Count,
    pub(crate) bytes_read: Count,
    pub(crate) output_rows: Count,
    pub(crate) row_groups_read: Count,
    pub(crate) row_groups_pruned: Count,
    pub(crate) page_rows_pruned: Count,
    /// The size of the files to scan, and the part of it that is behind us, read or skipped.
    file_bytes: u64,
    passed_bytes: AtomicU64,
}

impl Progress {
    pub(crate) fn new(file_bytes: u64) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        let counter = |name: &'static str| MetricBuilder::new(&metrics).global_counter(name);
        Self {
            output_rows: MetricBuilder::new(&metrics).output_rows(0),
            rows_read: counter("rows_read"),
            bytes_read: counter("bytes_read"),
            row_groups_read: counter("row_groups_read"),
            row_groups_pruned: counter("row_groups_pruned"),
            page_rows_pruned: counter("page_rows_pruned"),
            metrics,
            file_bytes,
            passed_bytes: AtomicU64::new(0),
        }
    }

    /// The rows read so far, whether or not they passed the filter.
    pub fn rows(&self) -> u64 {
        self.rows_read.value() as u64
    }

    /// The bytes read from storage so far.
    pub fn bytes(&self) -> u64 {
        self.bytes_read.value() as u64
    }

    /// From 0 to 100. Unknown if the files are empty.
    pub fn percent(&self) -> Option<f64> {
        let passed = self.passed_bytes.load(Relaxed).min(self.file_bytes);
        (self.file_bytes > 0).then(|| 100.0 * passed as f64 / self.file_bytes as f64)
    }
}

/// The bytes of a file that stand for a piece of work. They count as passed when it is dropped.
pub(crate) struct Share {
    progress: Arc<Progress>,
    bytes: u64,
}

impl Share {
    pub fn new(progress: &Arc<Progress>, bytes: u64) -> Self {
        Self { progress: Arc::clone(progress), bytes }
    }

    /// Splits off `part` in `whole` of what is left.
    pub fn take(&mut self, part: u64, whole: u64) -> Self {
        let bytes = (u128::from(self.bytes) * u128::from(part.min(whole)) / u128::from(whole.max(1))) as u64;
        self.bytes -= bytes;
        Self::new(&self.progress, bytes)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.progress.passed_bytes.fetch_add(self.bytes, Relaxed);
    }
}
