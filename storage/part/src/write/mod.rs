//! Writing parts.
//!
//! Rows gather in a `buffer` per column, as ordinals, dictionary codes or flat values (`data`). `sort` finds their
//! order from small integers. `part` then encodes each `column` in that order, so no sorted copy of the rows is made.

mod buffer;
mod column;
mod data;
mod drafted;
mod interner;
mod part;
mod paths;
mod sort;
mod summary;
mod writer;
mod zones;

pub(crate) use buffer::ColumnBuffer;
pub(crate) use data::ColumnData;
pub(crate) use drafted::TextPiece;
pub(crate) use part::{EncodedSegment, PartBuilder, SEGMENT_BYTES_MAX, Source, segment_rows_max};
pub(crate) use sort::sort;
pub(crate) use summary::TextBounds;
pub use writer::{NextPath, PartWriter, write_placed};
