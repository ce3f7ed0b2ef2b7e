//! The one scan of all outside tables. A table is a set of files, and a file is cut into units that run in parallel.

mod exec;
mod filter;
mod monotonic;
mod predicate;
mod progress;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use drumlin_types::Result;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

pub use exec::keep_dictionaries;
pub(crate) use filter::{Condition, Evaluator, Frame, expand_dictionary, filter_frame};
use monotonic::Monotonic;
pub(crate) use predicate::{Bounds, Predicate, Test};
pub use progress::LakeScans;
pub(crate) use progress::{Progress, Share};
pub use table::{Column, LakeTable};

use crate::ByteCache;

/// Loads take larger batches than queries, since they pay for each one in every column.
const LOAD_BATCH_ROWS: usize = 32 << 10;

/// The files of a table.
#[async_trait]
pub(crate) trait FileSet: Debug + Send + Sync {
    /// Those that may hold a row that matches.
    async fn files(&self, predicate: &Predicate) -> Result<Listing>;
}

pub(crate) struct Listing {
    pub files: Vec<Arc<dyn DataFile>>,
    /// How many there are without pruning.
    pub total_files: usize,
}

#[async_trait]
pub(crate) trait DataFile: Send + Sync {
    fn size(&self) -> u64;

    /// How many rows the file gives, if that is known without opening it.
    fn rows(&self) -> Option<u64>;

    /// A guess at the same, for the planner.
    fn estimated_rows(&self) -> Option<u64>;

    async fn open(self: Arc<Self>, request: Arc<Request>, share: Share) -> Result<Units>;
}

/// The pieces of a file, in order.
pub(crate) type Units = BoxStream<'static, Result<Unit>>;

/// Fetches a piece of a file, ahead of the partition that will decode it.
pub(crate) type Unit = BoxFuture<'static, Result<Frames>>;

/// Decodes and filters a piece of a file. Each step is short, so a frame may be empty.
pub(crate) type Frames = Box<dyn Iterator<Item = Result<Frame>> + Send>;

/// What one run of a scan wants of every file. Columns go by their position in the table.
pub(crate) struct Request {
    pub projection: Vec<usize>,
    /// The whole filter, in the order written.
    pub conditions: Vec<Condition>,
    pub predicate: Predicate,
    pub keeps_dictionaries: bool,
    pub batch_rows: usize,
    pub progress: Arc<Progress>,
    pub memory: Arc<dyn MemoryPool>,
    pub cache: Option<Arc<dyn ByteCache>>,
}

impl Request {
    /// For all rows of the first `columns` columns, apart from any query's counters.
    pub fn unfiltered(columns: usize, memory: &Arc<dyn MemoryPool>) -> Self {
        Self {
            projection: (0..columns).collect(),
            conditions: Vec::new(),
            predicate: Predicate::Unknown,
            keeps_dictionaries: false,
            batch_rows: LOAD_BATCH_ROWS,
            progress: Arc::new(Progress::new(0)),
            memory: Arc::clone(memory),
            cache: None,
        }
    }

    /// The columns that are returned or tested, in order and once each.
    pub fn needed_columns(&self) -> Vec<usize> {
        needed_columns(&self.projection, &self.conditions)
    }

    pub fn reserve(&self, bytes: usize) -> Result<MemoryReservation> {
        let reservation = MemoryConsumer::new("LakeScan").register(&self.memory);
        reservation.try_grow(bytes)?;
        Ok(reservation)
    }

    fn batch(&self, frame: &Frame, schema: &SchemaRef) -> Result<RecordBatch> {
        let array = |column| match &frame.columns[column] {
            array if self.keeps_dictionaries => Ok(Arc::clone(array)),
            array => expand_dictionary(array),
        };
        let mut arrays = self.projection.iter().map(array).collect::<Result<Vec<_>>>()?;
        if !self.conditions.is_empty() {
            arrays.iter_mut().for_each(release_unused_text);
        }
        let mut schema = Arc::clone(schema);
        if self.keeps_dictionaries {
            let field =
                |(field, array): (&Arc<Field>, &ArrayRef)| Field::new(field.name(), array.data_type().clone(), true);
            schema = Arc::new(Schema::new(schema.fields().iter().zip(&arrays).map(field).collect::<Vec<_>>()));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(frame.rows));
        Ok(RecordBatch::try_new_with_options(schema, arrays, &options)?)
    }
}

pub(crate) fn needed_columns(projection: &[usize], conditions: &[Condition]) -> Vec<usize> {
    let mut columns = projection.to_vec();
    columns.extend(conditions.iter().flat_map(|condition| &condition.columns));
    columns.sort_unstable();
    columns.dedup();
    columns
}

/// A few strings that passed a filter would keep whole pages alive in a sort or a join.
fn release_unused_text(array: &mut ArrayRef) {
    if let Some(strings) = array.as_string_view_opt() {
        let held_bytes: usize = strings.data_buffers().iter().map(|buffer| buffer.len()).sum();
        if strings.total_buffer_bytes_used() < held_bytes / 4 {
            *array = Arc::new(strings.gc());
        }
    }
}
