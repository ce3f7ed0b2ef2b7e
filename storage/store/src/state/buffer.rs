//! Small inserts, held in memory (and in the log) until there are enough for a part.
//!
//! A buffer numbers its rows in the order of arrival. It keeps them in chunks, and joins chunks of like size, so
//! that a row is copied a few times at most and a scan meets few pieces. Joining changes no row's number.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use arrow::array::{Array, BooleanArray};
use drumlin_part::{Column, ColumnId, Rows, TableLayout};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::row_set::Lineage;
use super::table::deleted_count;
use crate::transaction::unique::KeyIndex;
use crate::{Result, SourceId};

/// This many chunks of one order of size are joined.
const CHUNKS_PER_JOIN: usize = 8;

/// A run of buffered rows. Row `i` has the address `(id, first_row + i)`, and `deleted` counts in the same way.
///
/// `rows` hold neither derived columns nor dictionary arrays, and lack the columns that were added after them.
#[derive(Clone, Copy)]
pub struct Buffered<'a> {
    pub id: SourceId,
    pub first_row: u32,
    pub rows: &'a Rows,
    pub deleted: Option<&'a Arc<RoaringBitmap>>,
}

#[derive(Clone)]
pub(crate) struct Buffer {
    pub id: SourceId,
    pub chunks: Vec<Arc<Chunk>>,
    pub deleted: Option<Arc<RoaringBitmap>>,
    pub lineage: Arc<Lineage>,
    pub created_at: Instant,
    pub grew_at: Instant,
    /// Shared by all versions of the buffer.
    is_sealed: Arc<AtomicBool>,
}

pub(crate) struct Chunk {
    pub first_row: u32,
    pub rows: Rows,
    bytes: usize,
    /// One per unique key, made on first use.
    pub key_indexes: Mutex<Vec<(Vec<ColumnId>, Arc<KeyIndex>)>>,
}

impl Chunk {
    fn new(first_row: u32, rows: Rows) -> Arc<Self> {
        Arc::new(Self { first_row, bytes: rows.bytes(), rows, key_indexes: Mutex::default() })
    }

    fn size_order(&self) -> u32 {
        self.rows.len().max(1).ilog(CHUNKS_PER_JOIN)
    }
}

impl Buffer {
    pub fn new(id: SourceId, rows: Rows) -> Self {
        let now = Instant::now();
        Self {
            id,
            chunks: vec![Chunk::new(0, rows)],
            deleted: None,
            lineage: Arc::default(),
            created_at: now,
            grew_at: now,
            is_sealed: Arc::default(),
        }
    }

    pub fn len(&self) -> u32 {
        self.chunks.last().map_or(0, |chunk| chunk.first_row + chunk.rows.len() as u32)
    }

    pub fn live_rows(&self) -> u64 {
        u64::from(self.len()) - deleted_count(&self.deleted)
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes).sum()
    }

    /// Sends later inserts to a new buffer. The caller holds the log, so that no commit is under way.
    pub fn seal(&self) {
        self.is_sealed.store(true, Ordering::Relaxed);
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed.load(Ordering::Relaxed)
    }

    pub fn pieces(&self) -> impl Iterator<Item = Buffered<'_>> {
        let (id, deleted) = (self.id, self.deleted.as_ref());
        self.chunks.iter().map(move |chunk| Buffered { id, first_row: chunk.first_row, rows: &chunk.rows, deleted })
    }

    /// The rows that are not deleted, in order.
    pub fn live_pieces(&self) -> Result<Vec<Rows>> {
        let mut pieces = Vec::with_capacity(self.chunks.len());
        for piece in self.pieces() {
            let rows = match piece.deleted {
                None => piece.rows.clone(),
                Some(deleted) => {
                    let is_live = |row| !deleted.contains(piece.first_row + row as u32);
                    piece.rows.filter(&BooleanArray::from((0..piece.rows.len()).map(is_live).collect::<Vec<_>>()))?
                }
            };
            pieces.extend((!rows.is_empty()).then_some(rows));
        }
        Ok(pieces)
    }

    pub fn append(&mut self, rows: Rows) -> Result<()> {
        self.grew_at = Instant::now();
        self.chunks.push(Chunk::new(self.len(), rows));
        while let Some(last) = self.chunks.last() {
            let joins_last =
                |chunk: &&Arc<Chunk>| chunk.size_order() <= last.size_order() && same_columns(&chunk.rows, &last.rows);
            let count = self.chunks.iter().rev().take_while(joins_last).count();
            if count < CHUNKS_PER_JOIN {
                break;
            }
            let start = self.chunks.len() - count;
            let pieces: Vec<_> = self.chunks[start..].iter().map(|chunk| chunk.rows.clone()).collect();
            let joined = Chunk::new(self.chunks[start].first_row, concat_alike(&pieces)?);
            self.chunks.truncate(start);
            self.chunks.push(joined);
        }
        Ok(())
    }
}

pub(crate) fn same_columns(left: &Rows, right: &Rows) -> bool {
    left.columns().iter().map(|(id, _)| id).eq(right.columns().iter().map(|(id, _)| id))
}

/// Joins pieces that have the same columns.
pub(crate) fn concat_alike(pieces: &[Rows]) -> Result<Rows> {
    if let [rows] = pieces {
        return Ok(rows.clone());
    }
    let columns = pieces.first().map_or(&[][..], Rows::columns);
    let columns = columns.iter().map(|(id, array)| Column::new(*id, array.data_type().clone())).collect();
    Ok(Rows::concat(&TableLayout::new(columns), pieces)?)
}
