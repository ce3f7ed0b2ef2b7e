//! Merges sorted runs into one, a block at a time, by a tournament among their next rows.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use arrow::row::Rows;
use drumlin_types::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::Order;
use super::block::{BLOCK_BYTES, BLOCK_ROWS, block_of, row_sizes};
use crate::exec::Batches;
use crate::exec::keys::{KeyEncoder, prefix};

/// A match of the tournament that nobody has reached yet.
const UNPLAYED: usize = usize::MAX;

/// Of equal rows, those of an earlier run come first. A single run is passed on as it is.
pub(super) fn merge(mut runs: Vec<Batches>, order: &Order, schema: &SchemaRef) -> Result<Batches> {
    if runs.len() < 2 {
        return Ok(runs.pop().unwrap_or_else(|| futures::stream::empty().boxed()));
    }
    let encoder = Arc::new(KeyEncoder::new(&order.keys, schema)?);
    let cursors: Vec<_> = runs.into_iter().map(|run| Cursor::open(run, Arc::clone(&encoder))).collect();
    let (schema, rows_left) = (Arc::clone(schema), order.fetch.unwrap_or(usize::MAX));
    let blocks = try_join_all(cursors).map_ok(move |cursors| Merge::new(cursors, schema, rows_left).into_blocks());
    Ok(blocks.try_flatten_stream().boxed())
}

struct Block {
    rows: RecordBatch,
    keys: Rows,
    sizes: Vec<usize>,
    /// Its position among the blocks that the next merged one draws on.
    source: Option<usize>,
}

struct Cursor {
    rest: Batches,
    encoder: Arc<KeyEncoder>,
    /// Nothing once the run has ended.
    block: Option<Block>,
    row: usize,
}

impl Cursor {
    async fn open(rest: Batches, encoder: Arc<KeyEncoder>) -> Result<Self> {
        let mut cursor = Self { rest, encoder, block: None, row: 0 };
        cursor.load().await?;
        Ok(cursor)
    }

    async fn load(&mut self) -> Result<()> {
        (self.block, self.row) = (None, 0);
        while let Some(rows) = self.rest.try_next().await? {
            tokio::task::consume_budget().await;
            if rows.num_rows() > 0 {
                let (keys, sizes) = (self.encoder.encode(&rows)?, row_sizes(&rows));
                self.block = Some(Block { rows, keys, sizes, source: None });
                break;
            }
        }
        Ok(())
    }

    fn key(&self) -> Option<&[u8]> {
        self.block.as_ref().map(|block| block.keys.row(self.row).data())
    }
}

struct Merge {
    schema: SchemaRef,
    cursors: Vec<Cursor>,
    /// The start of each cursor's key, which decides most matches.
    prefixes: Vec<u128>,
    /// The winner, and then the loser of each match. The winner of match `n` goes on to match `n / 2`.
    tree: Vec<usize>,
    rows_left: usize,
}

impl Merge {
    fn new(cursors: Vec<Cursor>, schema: SchemaRef, rows_left: usize) -> Self {
        let runs = cursors.len();
        let mut merge = Self { schema, cursors, prefixes: vec![0; runs], tree: vec![UNPLAYED; runs], rows_left };
        (0..runs).for_each(|run| merge.play(run));
        merge
    }

    fn into_blocks(self) -> Batches {
        let step = async |mut merge: Merge| Ok(merge.next_block().await?.map(|block| (block, merge)));
        futures::stream::try_unfold(self, step).boxed()
    }

    fn precedes(&self, a: usize, b: usize) -> bool {
        let by_keys = || match (self.cursors[a].key(), self.cursors[b].key()) {
            (Some(a), Some(b)) => a.cmp(b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        self.prefixes[a].cmp(&self.prefixes[b]).then_with(by_keys).then(a.cmp(&b)).is_lt()
    }

    /// Enters the next row of `run`.
    fn play(&mut self, run: usize) {
        self.prefixes[run] = self.cursors[run].key().map_or(u128::MAX, prefix);
        let (mut winner, mut node) = (run, (run + self.tree.len()) / 2);
        while node > 0 && self.tree[node] != UNPLAYED {
            if self.precedes(self.tree[node], winner) {
                std::mem::swap(&mut self.tree[node], &mut winner);
            }
            node /= 2;
        }
        self.tree[node] = winner;
    }

    async fn next_block(&mut self) -> Result<Option<RecordBatch>> {
        let (mut sources, mut picks, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < BLOCK_BYTES && picks.len() < BLOCK_ROWS.min(self.rows_left) {
            let run = self.tree[0];
            let cursor = &mut self.cursors[run];
            let Some(block) = &mut cursor.block else { break };
            let source = *block.source.get_or_insert(sources.len());
            if source == sources.len() {
                sources.push(block.rows.clone());
            }
            picks.push((source, cursor.row));
            bytes += block.sizes[cursor.row];
            cursor.row += 1;
            if cursor.row == block.sizes.len() {
                cursor.load().await?;
            }
            self.play(run);
        }
        if picks.is_empty() {
            return Ok(None);
        }
        if bytes >= BLOCK_BYTES || picks.len() == BLOCK_ROWS {
            tokio::task::yield_now().await;
        }
        self.gather(&sources, &picks).map(Some)
    }

    fn gather(&mut self, sources: &[RecordBatch], picks: &[(usize, usize)]) -> Result<RecordBatch> {
        self.rows_left -= picks.len();
        self.cursors.iter_mut().filter_map(|cursor| cursor.block.as_mut()).for_each(|block| block.source = None);
        let column = |position: usize| {
            let arrays: Vec<&dyn Array> = sources.iter().map(|rows| rows.column(position).as_ref()).collect();
            interleave(&arrays, picks)
        };
        let columns = (0..self.schema.fields().len()).map(column).collect::<Result<Vec<_>, _>>()?;
        block_of(&self.schema, &columns, picks.len())
    }
}
