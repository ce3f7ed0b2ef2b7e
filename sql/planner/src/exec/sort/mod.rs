//! Sorts any number of rows, of any width, in bounded memory.
//!
//! The input is sorted a chunk at a time, and each chunk becomes a run of small blocks. When the runs outgrow the sort's
//! share of memory they are merged into a file. A refusal of memory only makes files smaller and merges narrower, so
//! sorts that run side by side slow each other down and do not fail.
//!
//! DataFusion's sort cannot promise that. Its merges reserve until they are refused, and take some refusals as fatal.
//! Its batches have a fixed number of rows however wide, and keep alive the strings of all that they were merged from.

mod block;
mod merge;
mod spill;

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, lexsort_to_indices, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use drumlin_types::{Error, Result};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use self::block::{BLOCK_BYTES, BLOCK_ROWS, block_bytes, block_of, cut, row_sizes};
use self::merge::merge;
use self::spill::SpilledRun;
use super::keys::KeyEncoder;
use super::{Batches, OperatorExec, memory_limit, read};
use crate::planning::Plan;

/// The name under which a sort reserves memory. The pool may refuse it any request.
pub const SORT_CONSUMER: &str = "Sort";

/// What is sorted at once, which cannot be interrupted.
const CHUNK_ROWS: usize = 1 << 15;
const CHUNK_BYTES: usize = 2 << 20;

/// What a sort takes even if it is refused: for the runs that make one file, and for the files of one merge.
const HELD_BYTES_MIN: usize = 2 << 20;
const MERGE_BYTES_MIN: usize = 4 << 20;

/// Each is an open file.
const SPILLED_RUNS_MAX: usize = 128;

/// Each row in the heap of DataFusion's top-k can keep the strings of a whole batch alive.
const HEAP_ROWS_MAX: usize = 100;

#[derive(Clone)]
pub(crate) struct Order {
    pub keys: LexOrdering,
    /// No more than so many of the first rows are wanted.
    pub fetch: Option<usize>,
}

impl Order {
    fn describe(&self) -> String {
        let fetch = self.fetch.map(|fetch| format!(", fetch={fetch}")).unwrap_or_default();
        format!("expr=[{}]{fetch}", self.keys)
    }

    /// Sorts each partition of `input` by itself. So many `sharers` sort at once, these partitions included.
    pub fn sort(self, input: Plan, sharers: usize) -> Plan {
        let (schema, partitions, shown) = (input.schema(), input.output_partitioning().partition_count(), self.clone());
        OperatorExec::new("SortExec", schema, partitions, vec![input], move |inputs, partition, context| {
            let batches = read(&inputs[0], partition, Arc::clone(&context))?;
            Ok(self.clone().sort_batches(batches, inputs[0].schema(), sharers, context))
        })
        .described(move || shown.describe())
    }

    pub(super) fn sort_batches(
        self,
        batches: Batches,
        schema: SchemaRef,
        sharers: usize,
        context: Arc<TaskContext>,
    ) -> Batches {
        let memory = MemoryConsumer::new(SORT_CONSUMER).with_can_spill(true).register(context.memory_pool());
        let sorter = Sorter {
            order: self,
            schema,
            share_bytes: memory_limit(&context) / 2 / sharers.max(1),
            memory: Arc::new(memory),
            context,
            chunk: Chunk::default(),
            held: Vec::new(),
            held_rows: 0,
            spilled: Vec::new(),
            cutoff: None,
        };
        sorter.sort(batches).try_flatten_stream().boxed()
    }

    /// Makes one partition of those of `input`, which are in this order. Each runs in a task of its own.
    pub fn merge(self, input: Plan) -> Plan {
        let shown = self.clone();
        OperatorExec::new("MergeSortedExec", input.schema(), 1, vec![input], move |inputs, _, context| {
            let mut runs = Vec::new();
            for partition in 0..inputs[0].output_partitioning().partition_count() {
                let run = spawn_buffered(inputs[0].execute(partition, Arc::clone(&context))?, 1);
                runs.push(run.map_err(Error::from).boxed());
            }
            merge(runs, &self, &inputs[0].schema())
        })
        .described(move || shown.describe())
    }
}

/// Puts this sort in the place of each top-k whose heap could hold too much. Scans must have seen the top-k first.
pub(crate) fn bound_heaps(plan: Plan) -> Result<Plan> {
    let bounded = plan.transform_up(|node| {
        let is_narrow = || node.schema().fields().iter().all(|field| field.data_type().is_primitive());
        let top = node.downcast_ref::<SortExec>().filter(|top| top.fetch() > Some(HEAP_ROWS_MAX) && !is_narrow());
        let Some(top) = top else { return Ok(Transformed::no(node)) };
        let order = Order { keys: top.expr().clone(), fetch: top.fetch() };
        Ok(Transformed::yes(order.sort(Arc::clone(top.input()), node.output_partitioning().partition_count())))
    })?;
    Ok(bounded.data)
}

/// Rows that are not sorted yet.
#[derive(Default)]
struct Chunk {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

struct Sorter {
    order: Order,
    schema: SchemaRef,
    share_bytes: usize,
    /// For the held runs or, when there are none, for the files that are being merged.
    memory: Arc<MemoryReservation>,
    context: Arc<TaskContext>,
    chunk: Chunk,
    held: Vec<Batches>,
    held_rows: usize,
    spilled: Vec<SpilledRun>,
    /// The key that a row must come before to be among those wanted.
    cutoff: Option<(KeyEncoder, Vec<u8>)>,
}

impl Sorter {
    async fn sort(mut self, mut input: Batches) -> Result<Batches> {
        while let Some(batch) = input.try_next().await? {
            self.push(batch).await?;
        }
        drop(input);
        self.sort_chunk().await?;
        if self.spilled.is_empty() {
            return self.merge_held();
        }
        self.spill().await?;
        loop {
            let merged = self.merge_smallest_files()?;
            if self.spilled.is_empty() {
                let release = futures::stream::poll_fn(move |_| {
                    self.memory.free();
                    Poll::Ready(None)
                });
                return Ok(merged.chain(release).boxed());
            }
            self.write(merged).await?;
        }
    }

    async fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some((encoder, cutoff)) = &self.cutoff {
            let is_wanted: Vec<_> = encoder.encode(&batch)?.iter().map(|key| key.data() < cutoff.as_slice()).collect();
            batch = filter_record_batch(&batch, &BooleanArray::from(is_wanted))?;
        }
        // A few rows may keep much more alive than they take.
        let kept_alive = get_record_batch_memory_size(&batch);
        for (rows, bytes) in cut(row_sizes(&batch), CHUNK_ROWS, CHUNK_BYTES) {
            self.chunk.batches.push(batch.slice(rows.start, rows.len()));
            self.chunk.rows += rows.len();
            self.chunk.bytes += bytes.max(kept_alive);
            if self.chunk.rows >= CHUNK_ROWS || self.chunk.bytes >= CHUNK_BYTES {
                self.sort_chunk().await?;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn sort_chunk(&mut self) -> Result<()> {
        let rows = match &std::mem::take(&mut self.chunk).batches[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            several => concat_batches(&self.schema, several)?,
        };
        let run = sorted_blocks(rows, &self.order)?;
        let mut has_room = self.hold(run);
        if self.order.fetch.is_some_and(|fetch| self.held_rows / 2 >= fetch) {
            let wanted: Vec<_> = self.merge_held()?.try_collect().await?;
            if let Some(last) = wanted.last() {
                let encoder = KeyEncoder::new(&self.order.keys, &self.schema)?;
                let key = encoder.encode(&last.slice(last.num_rows() - 1, 1))?.row(0).data().to_vec();
                self.cutoff = Some((encoder, key));
            }
            self.memory.free();
            has_room = self.hold(wanted);
        }
        if !has_room && self.memory.size() >= HELD_BYTES_MIN {
            self.spill().await?;
        }
        Ok(())
    }

    fn try_reserve(&self, bytes: usize) -> bool {
        self.memory.size() + bytes <= self.share_bytes && self.memory.try_grow(bytes).is_ok()
    }

    /// Keeps a run in memory, and tells whether there was room for it.
    fn hold(&mut self, run: Vec<RecordBatch>) -> bool {
        let sizes: Vec<_> = run.iter().map(block_bytes).collect();
        let bytes = sizes.iter().sum();
        let has_room = self.try_reserve(bytes);
        if !has_room {
            self.memory.grow(bytes);
        }
        self.held_rows += run.iter().map(RecordBatch::num_rows).sum::<usize>();
        let memory = Arc::clone(&self.memory);
        let release = move |(block, bytes)| {
            memory.shrink(bytes);
            Ok(block)
        };
        self.held.push(futures::stream::iter(run.into_iter().zip(sizes).map(release)).boxed());
        has_room
    }

    fn merge_held(&mut self) -> Result<Batches> {
        self.held_rows = 0;
        merge(std::mem::take(&mut self.held), &self.order, &self.schema)
    }

    /// Moves the held runs to a file.
    async fn spill(&mut self) -> Result<()> {
        let merged = self.merge_held()?;
        self.write(merged).await?;
        if self.spilled.len() > SPILLED_RUNS_MAX {
            let merged = self.merge_smallest_files()?;
            self.write(merged).await?;
        }
        Ok(())
    }

    async fn write(&mut self, run: Batches) -> Result<()> {
        self.spilled.push(SpilledRun::write(run, &self.schema, &self.context).await?);
        self.memory.free();
        Ok(())
    }

    /// Takes as many as there is memory for, and at least two.
    fn merge_smallest_files(&mut self) -> Result<Batches> {
        self.spilled.sort_by_key(|run| Reverse(run.bytes));
        let mut runs = Vec::new();
        while let Some(run) = self.spilled.pop() {
            // A block and its keys.
            let bytes = 2 * run.block_bytes_max;
            if runs.len() < 2 || self.memory.size() + bytes <= MERGE_BYTES_MIN {
                self.memory.grow(bytes);
            } else if !self.try_reserve(bytes) {
                self.spilled.push(run);
                break;
            }
            runs.push(run.read()?);
        }
        merge(runs, &self.order, &self.schema)
    }
}

fn sorted_blocks(rows: RecordBatch, order: &Order) -> Result<Vec<RecordBatch>> {
    let keys = order.keys.iter().map(|key| key.evaluate_to_sort_column(&rows)).collect::<Result<Vec<_>, _>>()?;
    let (positions, sizes) = (lexsort_to_indices(&keys, order.fetch)?, row_sizes(&rows));
    let ranges = cut(positions.values().iter().map(|row| sizes[*row as usize]), BLOCK_ROWS, BLOCK_BYTES);
    let mut blocks = Vec::with_capacity(ranges.len());
    for (range, _) in ranges {
        let columns = take_arrays(rows.columns(), &positions.slice(range.start, range.len()), None)?;
        blocks.push(block_of(rows.schema_ref(), &columns, range.len())?);
    }
    Ok(blocks)
}
