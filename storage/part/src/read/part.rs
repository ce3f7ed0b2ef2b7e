//! An open part.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::curve::CurveScale;
use crate::file::PartFile;
use crate::layout::GRANULE_ROWS_MAX;
use crate::{ColumnId, Index, IndexKind, KeyElement, Resources, Result, Rows, Segment, TableLayout, index};

/// An immutable file of sorted rows. It stays open as long as this lives, and is never removed by it.
pub struct Part {
    file: Arc<PartFile>,
    rows: u32,
    key: Vec<KeyElement>,
    curve_scales: Vec<CurveScale>,
    partition: Vec<u8>,
    partition_columns: Vec<ColumnId>,
    schema: Arc<Rows>,
    segments: Vec<Arc<Segment>>,
}

impl Part {
    /// Reads the footer alone.
    pub fn open(resources: &Resources, path: &Path) -> Result<Arc<Self>> {
        let file = Arc::new(PartFile::open(resources, path)?);
        let footer = file.footer()?;
        let schema = Arc::new(Rows::from_bytes(&footer.schema).map_err(|error| file.damaged(error))?);
        let (mut segments, mut rows) = (vec![], 0u32);
        for entry in footer.segments {
            if entry.rows == 0 || !(1..=GRANULE_ROWS_MAX).contains(&(entry.granule_rows as usize)) {
                return Err(file.damaged("a segment has an impossible size"));
            }
            let first_row = rows;
            rows = rows.checked_add(entry.rows).ok_or_else(|| file.damaged("it has too many rows"))?;
            segments.push(Arc::new(Segment { file: file.clone(), schema: schema.clone(), entry, first_row }));
        }
        Ok(Arc::new(Self {
            file,
            rows,
            key: footer.key,
            curve_scales: footer.curve_scales,
            partition: footer.partition,
            partition_columns: footer.partition_columns,
            schema,
            segments,
        }))
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// The size of the file.
    pub fn bytes(&self) -> u64 {
        self.file.size
    }

    pub fn granules(&self) -> usize {
        self.segments.iter().map(|segment| segment.granules()).sum()
    }

    pub fn segments(&self) -> &[Arc<Segment>] {
        &self.segments
    }

    /// Equal for the parts of one partition, and empty in a table without partitions.
    pub fn partition(&self) -> &[u8] {
        &self.partition
    }

    /// One row of the partition's columns.
    pub fn partition_values(&self) -> Result<Rows> {
        let stored = self.schema.columns().iter().map(|(id, array)| crate::Column::new(*id, array.data_type().clone()));
        self.fetch(&Arc::new(TableLayout::new(stored.collect())), &self.partition_columns, &[0])
    }

    pub fn is_sorted_by(&self, layout: &TableLayout) -> bool {
        self.key.starts_with(&layout.key)
    }

    /// Whether it has the layout's key and all of its indexes, so that rewriting it would add nothing.
    pub fn is_current(&self, layout: &TableLayout) -> bool {
        let has_index = |segment: &Segment, index: &Index| match &index.kind {
            // A column that the part predates has one value, and needs no bounds.
            IndexKind::MinMax => index.columns.iter().all(|&id| layout.column(id).is_some() || segment.stores(id)),
            IndexKind::Text(_) => index.columns.iter().all(|&id| {
                let wanted = layout.text_index(id).map(|(_, tokenizer)| tokenizer);
                segment.column_entry(id).is_some_and(|entry| entry.text_index.as_ref() == wanted)
            }),
            _ => !index::has_extent(layout, index) || segment.index_entry(index).is_some(),
        };
        self.is_sorted_by(layout)
            && self.segments.iter().all(|segment| layout.indexes.iter().all(|index| has_index(segment, index)))
    }

    /// The size of each stored column, with its stored paths but without its text index.
    pub fn column_bytes(&self) -> Vec<(ColumnId, u64)> {
        let mut sizes = BTreeMap::new();
        for column in self.segments.iter().flat_map(|segment| &segment.entry.columns) {
            *sizes.entry(column.id).or_default() += column.extent.bytes().saturating_sub(column.text_index_bytes);
        }
        for path in self.segments.iter().flat_map(|segment| &segment.entry.paths) {
            *sizes.entry(path.column).or_default() += path.extent.bytes();
        }
        sizes.into_iter().collect()
    }

    pub fn index_bytes(&self, index: &Index) -> u64 {
        let bytes = |segment: &Arc<Segment>| match index.kind {
            IndexKind::Text(_) => Some(segment.column_entry(*index.columns.first()?)?.text_index_bytes),
            _ => Some(segment.index_entry(index)?.extent.bytes()),
        };
        self.segments.iter().filter_map(bytes).sum()
    }

    /// Reads every byte from the disk and checks it.
    pub fn verify(&self) -> Result<()> {
        for segment in self.file.footer()?.segments {
            segment.columns.iter().try_for_each(|column| self.file.verify(&column.extent))?;
            segment.paths.iter().try_for_each(|path| self.file.verify(&path.extent))?;
            segment.indexes.iter().try_for_each(|index| self.file.verify(&index.extent))?;
        }
        Ok(())
    }

    pub(crate) fn curve_scales(&self) -> &[CurveScale] {
        &self.curve_scales
    }

    pub(crate) fn partition_columns(&self) -> &[ColumnId] {
        &self.partition_columns
    }

    /// The segment that holds a row, the granule within it, and the row's place in that.
    pub(crate) fn locate(&self, row: u32) -> (&Arc<Segment>, usize, u32) {
        let segment = &self.segments[self.segments.partition_point(|segment| segment.first_row <= row) - 1];
        let (offset, granule_rows) = (row - segment.first_row, segment.entry.granule_rows);
        (segment, (offset / granule_rows) as usize, offset % granule_rows)
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Part").field("path", &self.file.path).field("rows", &self.rows).finish()
    }
}
