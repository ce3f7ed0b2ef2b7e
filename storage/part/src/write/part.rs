//! Writes one part, a segment at a time.

use std::sync::Arc;

use arrow::array::new_empty_array;
use rayon::prelude::*;

use super::column::{ColumnJob, EncodedColumn};
use super::drafted::{DraftedColumn, TextBuffer};
use super::zones::key_zones;
use super::{ColumnData, TextPiece};
use crate::curve::CurveScale;
use crate::file::{EncodedExtent, NewFile};
use crate::format::{ColumnEntry, Footer, IndexEntry, PathEntry, SegmentEntry};
use crate::{Cancel, ColumnId, DocumentFormat, DocumentPath, Index, Part, Resources, Result, Rows, TableLayout, index};

const SEGMENT_ROWS_MAX: usize = 1 << 20;
const SEGMENT_GRANULES_MAX: usize = 1 << 12;
/// A limit on the memory of a segment's rows before they are encoded.
pub const SEGMENT_BYTES_MAX: usize = 320 << 20;
/// A smaller segment is encoded by its own thread, so that it never queues behind a large one.
const PARALLEL_ROWS_MIN: usize = 1 << 17;

/// A whole number of granules.
pub fn segment_rows_max(layout: &TableLayout) -> usize {
    let granule_rows = layout.rows_per_granule();
    granule_rows * (SEGMENT_ROWS_MAX / granule_rows).min(SEGMENT_GRANULES_MAX)
}

/// The unsorted rows from which a segment is made.
pub trait Source: Sync {
    /// Any column of the layout, derived ones too.
    fn column(&self, id: ColumnId) -> Result<Arc<ColumnData>>;

    /// A text column that is here in this form alone.
    fn drafted_text(&self, _id: ColumnId) -> Option<&DraftedColumn> {
        None
    }

    /// A text column whose rows need not be taken apart again.
    fn encoded_text(&self, _id: ColumnId) -> Result<Option<Vec<TextPiece>>> {
        Ok(None)
    }
}

pub struct PartBuilder<'a> {
    file: NewFile,
    layout: &'a TableLayout,
    footer: Footer,
}

impl<'a> PartBuilder<'a> {
    /// `partition` is the bytes that identify it, and its columns.
    pub fn new(
        file: NewFile,
        layout: &'a TableLayout,
        scales: &[CurveScale],
        partition: (&[u8], &[ColumnId]),
    ) -> Result<Self> {
        let schema = layout.stored_columns().into_iter().map(|(id, data_type)| (id, new_empty_array(data_type)));
        let footer = Footer {
            schema: Rows::new(0, schema.collect())?.to_bytes()?,
            key: layout.key.clone(),
            curve_scales: scales.to_vec(),
            partition: partition.0.to_vec(),
            partition_columns: partition.1.to_vec(),
            segments: vec![],
        };
        Ok(Self { file, layout, footer })
    }

    pub fn push(&mut self, encoded: EncodedSegment) -> Result<()> {
        let EncodedSegment { mut entry, columns, paths, indexes } = encoded;
        for (id, column) in columns {
            entry.columns.push(ColumnEntry {
                id,
                extent: self.file.append(&column.extent)?,
                text_index: self.layout.text_index(id).map(|(_, tokenizer)| tokenizer.clone()),
                text_index_bytes: column.text_index_bytes as u64,
            });
        }
        for (column, path, encoded) in paths {
            entry.paths.push(PathEntry { column, path, extent: self.file.append(&encoded.extent)? });
        }
        for (Index { columns, kind, granularity, .. }, extent) in indexes {
            entry.indexes.push(IndexEntry { columns, kind, granularity, extent: self.file.append(&extent)? });
        }
        self.footer.segments.push(entry);
        Ok(())
    }

    pub fn finish(self, resources: &Resources, is_durable: bool) -> Result<Arc<Part>> {
        Part::open(resources, &self.file.finish(&self.footer, is_durable)?)
    }
}

/// A segment in memory. It does not know its place in the file, so segments can be made in parallel.
pub struct EncodedSegment {
    entry: SegmentEntry,
    columns: Vec<(ColumnId, EncodedColumn)>,
    paths: Vec<(ColumnId, DocumentPath, EncodedColumn)>,
    indexes: Vec<(Index, EncodedExtent)>,
}

impl EncodedSegment {
    /// The rows of `source` that `order` names, in that order.
    pub fn new(
        layout: &TableLayout,
        scales: &[CurveScale],
        source: &dyn Source,
        order: &[u32],
        decoded_bytes: u64,
        cancel: &Cancel,
    ) -> Result<Self> {
        let (granule_rows, zones) = (layout.rows_per_granule(), key_zones(layout, scales, source, order)?);
        let job = ColumnJob { order, granule_rows, key_zones: None, text_index: None, cancel };
        let encode_column = |&(id, _): &(ColumnId, _)| {
            let key_zones = zones.as_deref().filter(|_| layout.key_columns().any(|key| key == id));
            let job = ColumnJob { key_zones, text_index: layout.text_index(id).map(|(_, tokenizer)| tokenizer), ..job };
            if let Some(column) = source.drafted_text(id) {
                return Ok((id, job.drafted_text(column)?));
            }
            // Carried text has looser bounds.
            match if layout.prunes_by(id) { None } else { source.encoded_text(id)? } {
                Some(pieces) => {
                    Ok((id, job.drafted_text(&TextBuffer::new(pieces, job.text_index, cancel)?.finish()?)?))
                }
                None => Ok((id, job.encode(&*source.column(id)?)?)),
            }
        };
        let encode_paths = |(id, format): &(ColumnId, Arc<dyn DocumentFormat>)| {
            let paths = job.paths(&*source.column(*id)?, &**format)?;
            Ok(paths.into_iter().map(|(path, column)| (*id, path, column)).collect::<Vec<_>>())
        };
        let encode_index = |&index: &&Index| {
            cancel.check()?;
            let columns = index.columns.iter().map(|&id| source.column(id)?.array(order));
            Ok((index.clone(), index::build(index, &columns.collect::<Result<Vec<_>>>()?, granule_rows)?))
        };
        let mut stored = layout.stored_columns();
        // The longest job starts first.
        stored.sort_by_key(|(id, _)| layout.text_index(*id).is_none());
        let indexes: Vec<_> = layout.indexes.iter().filter(|index| index::has_extent(layout, index)).collect();
        let (rows, is_parallel) = (order.len() as u32, order.len() >= PARALLEL_ROWS_MIN);
        Ok(Self {
            entry: SegmentEntry { rows, granule_rows: granule_rows as u32, decoded_bytes, ..SegmentEntry::default() },
            columns: map_all(&stored, is_parallel, encode_column)?,
            paths: map_all(&layout.documents, is_parallel, encode_paths)?.into_iter().flatten().collect(),
            indexes: map_all(&indexes, is_parallel, encode_index)?,
        })
    }
}

fn map_all<T: Sync, U: Send>(items: &[T], is_parallel: bool, map: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    if is_parallel { items.par_iter().with_max_len(1).map(&map).collect() } else { items.iter().map(map).collect() }
}
