//! How far a scan has come, and what it has skipped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use parking_lot::Mutex;

use crate::ByteCache;

/// The live counters of one scan.
#[derive(Debug)]
pub(crate) struct Progress {
    pub metrics: ExecutionPlanMetricsSet,
    pub rows_read: Count,
    pub bytes_read: Count,
    pub output_rows: Count,
    pub row_groups_read: Count,
    pub row_groups_pruned: Count,
    pub page_rows_pruned: Count,
    /// The size of the files to scan, and the part of it that is behind us, read or skipped.
    file_bytes: u64,
    passed_bytes: AtomicU64,
}

impl Progress {
    pub(crate) fn new(file_bytes: u64) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        Self {
            output_rows: MetricBuilder::new(&metrics).output_rows(0),
            rows_read: Count::new(),
            bytes_read: Count::new(),
            row_groups_read: Count::new(),
            row_groups_pruned: Count::new(),
            page_rows_pruned: Count::new(),
            metrics,
            file_bytes,
            passed_bytes: AtomicU64::new(0),
        }
    }
}

/// The lake scans of one statement. They find it among the extensions of their session's configuration.
pub struct LakeScans {
    /// Without pruning, every file, row group and page is read. The answer is the same.
    pub(crate) prunes: bool,
    pub(crate) cache: Option<Arc<dyn ByteCache>>,
    scans: Mutex<Vec<Arc<Progress>>>,
}

impl LakeScans {
    pub fn new(prunes: bool, cache: Option<Arc<dyn ByteCache>>) -> Self {
        Self { prunes, cache, scans: Mutex::default() }
    }

    pub(crate) fn add(&self, scan: &Arc<Progress>) {
        self.scans.lock().push(Arc::clone(scan));
    }

    fn sum(&self, count: impl Fn(&Progress) -> u64) -> u64 {
        self.scans.lock().iter().map(|scan| count(scan)).fold(0, u64::saturating_add)
    }

    /// The rows read so far, whether or not they passed the filter.
    pub fn rows(&self) -> u64 {
        self.sum(|scan| scan.rows_read.value() as u64)
    }

    /// The bytes read from storage so far.
    pub fn bytes(&self) -> u64 {
        self.sum(|scan| scan.bytes_read.value() as u64)
    }

    /// From 0 to 100. Unknown if there are no files, or only empty ones.
    pub fn percent(&self) -> Option<f64> {
        let passed = self.sum(|scan| scan.passed_bytes.load(Relaxed).min(scan.file_bytes));
        let all = self.sum(|scan| scan.file_bytes);
        (all > 0).then(|| 100.0 * passed as f64 / all as f64)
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
