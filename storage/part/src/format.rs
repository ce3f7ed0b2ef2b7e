//! The layout of a part's file. Structures are serialized with postcard, so the order of fields and variants is part
//! of the format.
//!
//! ```text
//! file     extent... footer trailer
//! extent   block... head           one column or index of one segment
//! head     (length and checksum of each block), ColumnHead or the index's own head
//! trailer  footer length: u64, footer checksum: u64, version: u32, magic: 8 bytes
//! ```
//! The trailer holds the footer's checksum, the footer each head's, and a head each block's.

use drumlin_text::Tokenizer;
use serde::{Deserialize, Serialize};

use crate::curve::CurveScale;
use crate::{ColumnId, DocumentPath, IndexKind, KeyElement};

pub const MAGIC: [u8; 8] = *b"DRUMPART";
pub const VERSION: u32 = 1;
pub const TRAILER_BYTES: usize = 28;

pub const PART_ROWS_MAX: u64 = u32::MAX as u64;

/// The primary index divides each granule into this many zones.
pub const KEY_ZONES: usize = 3;

#[derive(Serialize, Deserialize)]
pub struct Footer {
    /// The stored columns' ids and types, as `Rows` with no row.
    pub schema: Vec<u8>,
    pub key: Vec<KeyElement>,
    /// For each curve of the key, the cut points that give values their ranks.
    pub curve_scales: Vec<CurveScale>,
    /// Bytes that identify the partition.
    pub partition: Vec<u8>,
    pub partition_columns: Vec<ColumnId>,
    pub segments: Vec<SegmentEntry>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SegmentEntry {
    pub rows: u32,
    /// Of every granule but the last.
    pub granule_rows: u32,
    /// Roughly what the rows take in a writer's memory.
    pub decoded_bytes: u64,
    pub columns: Vec<ColumnEntry>,
    pub indexes: Vec<IndexEntry>,
    pub paths: Vec<PathEntry>,
}

/// A text column of the values at one path of a column of documents.
#[derive(Serialize, Deserialize)]
pub struct PathEntry {
    pub column: ColumnId,
    pub path: DocumentPath,
    pub extent: Extent,
}

#[derive(Serialize, Deserialize)]
pub struct ColumnEntry {
    pub id: ColumnId,
    pub extent: Extent,
    pub text_index: Option<Tokenizer>,
    /// The share of the extent that belongs to the text index.
    pub text_index_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct IndexEntry {
    pub columns: Vec<ColumnId>,
    pub kind: IndexKind,
    pub granularity: usize,
    pub extent: Extent,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub block_bytes: u64,
    pub head: Checked,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Checked {
    pub len: u64,
    pub checksum: [u8; 8],
}

#[derive(Serialize, Deserialize)]
pub struct ColumnHead {
    pub form: Form,
    /// One per granule, except for text, which finds its own blocks.
    pub pages: Vec<Page>,
    pub granules: Summary,
    /// The primary index, for the columns of a compound key or a curve.
    pub key_zones: Option<Summary>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Form {
    /// A page is a bitmap of the rows that are not NULL, if some are, and then ordinals.
    Numbers,
    /// A page is codes into a sorted dictionary, in which NULL is the last entry.
    Coded { entries: u32, has_null: bool, dictionary_block: u32, presence_block: Option<u32> },
    /// A page is the same bitmap, and then flat values.
    Strings,
    /// The blocks belong to `drumlin_text`.
    Text,
}

/// A granule's bytes within a block. A granule of one repeated number or code has none.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Page {
    pub block: u32,
    pub start: u32,
    pub len: u64,
}

/// What is known of each of a run of zones, without reading them.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub rows: Vec<u32>,
    pub nulls: Vec<u32>,
    pub extremes: Extremes,
}

/// The least and greatest values that are not NULL.
#[derive(Serialize, Deserialize)]
pub enum Extremes {
    /// Ordinals or codes.
    Integers(Vec<(i64, i64)>),
    /// Flat values. Long ones are replaced by shorter ones that enclose them, or by `None` for no bound.
    Strings { min: Vec<Option<Vec<u8>>>, max: Vec<Option<Vec<u8>>>, exact: bool },
}

impl Extent {
    pub fn bytes(&self) -> u64 {
        self.block_bytes.saturating_add(self.head.len)
    }
}

impl Checked {
    pub fn of(bytes: &[u8]) -> Self {
        Self { len: bytes.len() as u64, checksum: xxhash_rust::xxh3::xxh3_64(bytes).to_le_bytes() }
    }
}

impl Summary {
    pub fn has_len(&self, zones: usize) -> bool {
        let extremes_fit = match &self.extremes {
            Extremes::Integers(pairs) => pairs.len() == zones,
            Extremes::Strings { min, max, .. } => min.len() == zones && max.len() == zones,
        };
        extremes_fit && self.rows.len() == zones && self.nulls.len() == zones
    }
}
