//! Indexes beyond a column's bounds. The text index is not here: it lives inside its column.

pub mod presence;
pub mod skip;
pub mod unique;

use arrow::array::ArrayRef;

use crate::encoding::ordinal::Number;
use crate::file::EncodedExtent;
use crate::{ColumnId, Index, IndexKind, Result, TableLayout};

/// Whether each segment stores an extent for the index.
pub fn has_extent(layout: &TableLayout, index: &Index) -> bool {
    let is_number =
        |&column: &ColumnId| layout.data_type(column).is_ok_and(|data_type| Number::of(data_type).is_some());
    // Numbers that lead the key are found as quickly through their bounds.
    let leads_key = layout.plain_key_prefix().take(index.columns.len()).eq(index.columns.iter().copied());
    match &index.kind {
        IndexKind::Unique => !(leads_key && index.columns.iter().all(is_number)),
        kind => skip::is_skip_index(kind),
    }
}

/// The extent of an index that has one. `columns` hold the index's columns, for all rows of a segment in their order.
pub fn build(index: &Index, columns: &[ArrayRef], granule_rows: usize) -> Result<EncodedExtent> {
    if index.kind == IndexKind::Unique { unique::build(columns) } else { skip::build(index, columns, granule_rows) }
}
