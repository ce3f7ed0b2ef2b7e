//! One segment of an open part.

use std::fmt;
use std::sync::Arc;

use arrow::array::Array;

use super::StoredColumn;
use crate::file::PartFile;
use crate::format::{ColumnEntry, IndexEntry, SegmentEntry};
use crate::rows::repeat;
use crate::{Bounds, ColumnId, Index, Result, Rows, TableLayout};

/// A run of granules that share their dictionaries and indexes.
pub struct Segment {
    pub(crate) file: Arc<PartFile>,
    pub(crate) schema: Arc<Rows>,
    pub(crate) entry: SegmentEntry,
    pub(crate) first_row: u32,
}

impl Segment {
    pub fn rows(&self) -> u32 {
        self.entry.rows
    }

    pub fn granules(&self) -> usize {
        self.entry.rows.div_ceil(self.entry.granule_rows) as usize
    }

    pub fn granule_rows(&self, granule: usize) -> usize {
        let full = self.entry.granule_rows as usize;
        full.min((self.entry.rows as usize).saturating_sub(granule * full))
    }

    /// Counted from the start of the part.
    pub fn first_row(&self, granule: usize) -> u32 {
        self.first_row + granule as u32 * self.entry.granule_rows
    }

    /// `None` for a nested type, and for a derived column that is not stored.
    pub fn bounds(&self, layout: &TableLayout, column: ColumnId) -> Result<Option<Arc<Bounds>>> {
        if layout.data_type(column)?.is_nested() {
            return Ok(None);
        }
        if let Some(stored) = self.column(layout, column)? {
            return stored.bounds().map(Some);
        }
        let Some(value) = layout.column(column).map(|column| column.missing_value()) else { return Ok(None) };
        let rows: Vec<u32> = (0..self.granules()).map(|granule| self.granule_rows(granule) as u32).collect();
        let nulls = if value.logical_null_count() > 0 { rows.clone() } else { vec![0; rows.len()] };
        let values = repeat(&value, rows.len())?;
        Ok(Some(Arc::new(Bounds { min: values.clone(), max: values, rows, nulls, exact: true })))
    }

    pub(crate) fn stores(&self, column: ColumnId) -> bool {
        self.column_entry(column).is_some()
    }

    pub(crate) fn column_entry(&self, column: ColumnId) -> Option<&ColumnEntry> {
        self.entry.columns.iter().find(|entry| entry.id == column)
    }

    pub(crate) fn index_entry(&self, index: &Index) -> Option<&IndexEntry> {
        let wanted = (&index.columns, &index.kind, index.granularity);
        self.entry.indexes.iter().find(|entry| (&entry.columns, &entry.kind, entry.granularity) == wanted)
    }

    /// `None` for a column that the segment predates, or must compute.
    pub(crate) fn column(&self, layout: &TableLayout, column: ColumnId) -> Result<Option<StoredColumn>> {
        if let Some(derived) = layout.derived_column(column)
            && !self.stores(column)
            && let Some(path) = derived.function.document_path()
        {
            let entry = self.entry.paths.iter().find(|entry| derived.inputs == [entry.column] && entry.path == *path);
            return entry.map(|entry| StoredColumn::open(self, &entry.extent, &derived.data_type)).transpose();
        }
        let Some(entry) = self.column_entry(column) else { return Ok(None) };
        let typed = self.schema.columns().iter().find(|(id, _)| *id == column);
        let (_, empty) = typed.ok_or_else(|| self.file.damaged("a column has no type"))?;
        StoredColumn::open(self, &entry.extent, empty.data_type()).map(Some)
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Segment").field("path", &self.file.path).field("first_row", &self.first_row).finish()
    }
}
