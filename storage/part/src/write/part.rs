//! Writes one part, a segment at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_empty_array;
use rayon::prelude::*;

use super::column::ColumnJob;
use super::{ColumnData, TextPiece};
use crate::curve::CurveScale;
use crate::file::NewFile;
use crate::format::{ColumnEntry, Footer, IndexEntry, KEY_ZONES, PathEntry, SegmentEntry};
use crate::{Cancel, ColumnId, DocumentFormat, Part, Resources, Result, Rows, TableLayout, index};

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

    /// Adds the rows of `source` that `order` names, in that order.
    pub fn push_segment(
        &mut self,
        source: &dyn Source,
        order: &[u32],
        decoded_bytes: u64,
        cancel: &Cancel,
    ) -> Result<()> {
        let (layout, granule_rows) = (self.layout, self.layout.rows_per_granule());
        let zones = key_zones(layout, source, order)?;
        let job = ColumnJob { order, granule_rows, key_zones: None, text_index: None, cancel };
        let encode_column = |&(id, _): &(ColumnId, _)| {
            let key_zones = zones.as_deref().filter(|_| layout.key_columns().any(|key| key == id));
            let job = ColumnJob { key_zones, text_index: layout.text_index(id).map(|(_, tokenizer)| tokenizer), ..job };
            // Carried text has looser bounds.
            match if layout.prunes_by(id) { None } else { source.encoded_text(id)? } {
                Some(pieces) => job.carry_text(&pieces),
                None => job.encode(&*source.column(id)?),
            }
        };
        let encode_paths =
            |(id, format): &(ColumnId, Arc<dyn DocumentFormat>)| job.paths(&*source.column(*id)?, &**format);
        let stored = layout.stored_columns();
        let (columns, paths): (Result<Vec<_>>, Result<Vec<_>>) = match order.len() >= PARALLEL_ROWS_MIN {
            true => rayon::join(
                || stored.par_iter().with_max_len(1).map(encode_column).collect(),
                || layout.documents.par_iter().map(encode_paths).collect(),
            ),
            false => (stored.iter().map(encode_column).collect(), layout.documents.iter().map(encode_paths).collect()),
        };

        let (rows, granule_rows) = (order.len() as u32, granule_rows as u32);
        let mut segment = SegmentEntry { rows, granule_rows, decoded_bytes, ..SegmentEntry::default() };
        for (&(id, _), column) in stored.iter().zip(columns?) {
            segment.columns.push(ColumnEntry {
                id,
                extent: self.file.append(&column.extent)?,
                text_index: layout.text_index(id).map(|(_, tokenizer)| tokenizer.clone()),
                text_index_bytes: column.text_index_bytes as u64,
            });
        }
        for (&(column, _), paths) in layout.documents.iter().zip(paths?) {
            for (path, encoded) in paths {
                segment.paths.push(PathEntry { column, path, extent: self.file.append(&encoded.extent)? });
            }
        }
        for index in layout.indexes.iter().filter(|index| index::has_extent(layout, index)) {
            cancel.check()?;
            let columns =
                index.columns.iter().map(|&id| source.column(id)?.array(order)).collect::<Result<Vec<_>>>()?;
            let extent = self.file.append(&index::build(index, &columns, granule_rows as usize)?)?;
            let (columns, kind) = (index.columns.clone(), index.kind.clone());
            segment.indexes.push(IndexEntry { columns, kind, granularity: index.granularity, extent });
        }
        self.footer.segments.push(segment);
        Ok(())
    }

    pub fn finish(self, resources: &Resources, is_durable: bool) -> Result<Arc<Part>> {
        Part::open(resources, &self.file.finish(&self.footer, is_durable)?)
    }
}

/// Cuts each granule where the first key column that changes in it leaves its first value and reaches its last.
/// `None` if the key has no later column that would gain from this.
fn key_zones(layout: &TableLayout, source: &dyn Source, order: &[u32]) -> Result<Option<Vec<Range<usize>>>> {
    let leading = layout.plain_key_prefix().take(layout.key.len().saturating_sub(1));
    let leading = leading.map(|id| source.column(id)).collect::<Result<Vec<_>>>()?;
    if leading.is_empty() {
        return Ok(None);
    }
    let equalities: Vec<_> = leading.iter().map(|column| column.equality()).collect();
    let (mut zones, mut start) = (vec![], 0);
    for rows in order.chunks(layout.rows_per_granule()) {
        let (first, last, end) = (rows[0], rows[rows.len() - 1], start + rows.len());
        let cut: [_; KEY_ZONES] = match equalities.iter().find(|are_equal| !are_equal(first, last)) {
            None => std::array::from_fn(|_| start..end),
            Some(are_equal) => {
                let head_end = start + rows.partition_point(|&row| are_equal(row, first));
                let tail_start = start + rows.partition_point(|&row| !are_equal(row, last));
                // An empty zone would have no bounds, so it repeats its neighbour.
                [
                    start..head_end,
                    if head_end < tail_start { head_end..tail_start } else { start..head_end },
                    tail_start..end,
                ]
            }
        };
        zones.extend(cut);
        start = end;
    }
    Ok(Some(zones))
}
