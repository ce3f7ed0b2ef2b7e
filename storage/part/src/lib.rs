//! Parts: the immutable, sorted files that hold a table's rows.
//!
//! A [`Part`] is a run of [`Segment`]s of about a million rows, and a segment is a run of granules. Each column of a
//! segment has its own dictionary, bounds and pages, so memory never grows with the table. A [`TableLayout`] says what
//! the columns, the key and the indexes are; this crate knows nothing of SQL.
//!
//! - Writing: a [`PartWriter`] sorts [`Rows`] into parts (`write`), and [`merge`] joins parts (`merge`).
//! - Reading: a [`SegmentFilter`] binds a [`Filter`] to a segment and rules out granules (`filter`, `index`). A
//!   [`SegmentReader`] finds the matching rows of the rest on encoded data, and decodes only those (`read`).
//! - Bytes: `encoding` turns values into pages, `format` lays out the file, and `file` checks and caches its blocks.
//!
//! docs/storage-format.md says what each structure costs.

mod cache;
mod curve;
mod disk;
mod documents;
mod encoding;
mod error;
mod file;
mod filter;
mod format;
mod index;
mod layout;
mod merge;
mod order;
mod read;
mod resources;
mod rows;
#[cfg(test)]
mod tests;
mod warm;
mod write;

pub use cache::Cache;
pub use disk::{Disk, FileReader, FileWriter, LocalDisk};
pub use documents::{DocumentFormat, DocumentPath};
pub use drumlin_text::LengthUnit;
pub use encoding::integers::expand_runs;
pub use error::{Error, Result};
pub use filter::{Filter, MonotonicMap, PruneReport, PruneStep, RowTest, SegmentFilter, Side, Test, Verdict};
pub use format::PART_ROWS_MAX;
pub use layout::{
    Column, ColumnId, Curve, DEFAULT_GRANULE_ROWS, Derivation, DerivedColumn, Index, IndexKind, KeyElement, TableLayout,
};
pub use merge::{MergeInput, Merged, RowMoves, merge};
pub use order::comparable_keys;
pub use read::{Bounds, Dictionary, Part, ReadCounters, Runs, Segment, SegmentReader, Selection, Values};
pub use resources::{Cancel, MemoryBudget, Reservation, Resources, UnlimitedMemory};
pub use rows::Rows;
pub use write::{NextPath, PartWriter, write_placed};
