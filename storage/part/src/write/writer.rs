//! Turns unsorted rows into sorted parts.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};

use super::drafted::{DraftedColumn, TextBuffer};
use super::{ColumnBuffer, ColumnData, EncodedSegment, PartBuilder, SEGMENT_BYTES_MAX, Source, segment_rows_max, sort};
use crate::curve;
use crate::encoding::{flat, put_varint};
use crate::file::UnfinishedFiles;
use crate::layout::unknown_column;
use crate::order::{canonical, gallop};
use crate::rows::sample_rows;
use crate::{Cancel, ColumnId, KeyElement, Part, Reservation, Resources, Result, Rows, TableLayout, index};

const BUFFER_ROWS_MAX: usize = 1 << 20;
/// Limits are checked after this many rows.
const SLICE_ROWS: usize = 1 << 14;
/// A writer may hold this much without leave from the budget, so that a shortage does not make a flood of tiny parts.
const UNRESERVED_BYTES: usize = 8 << 20;
/// What sorting and encoding take beyond the rows themselves.
const WORK_BYTES_PER_ROW: usize = 64;

/// Names each new file. Its folder must exist.
pub type NextPath = Box<dyn FnMut() -> PathBuf + Send>;

/// Buffers rows, and writes one sorted part per partition whenever it holds about a million, or the memory budget
/// refuses more. Unless it is finished, it removes the files that it made.
pub struct PartWriter {
    resources: Resources,
    layout: Arc<TableLayout>,
    next_path: NextPath,
    cancel: Cancel,
    buffers: Vec<(ColumnId, ColumnBuffer)>,
    /// The columns that have left `buffers`.
    texts: Vec<(ColumnId, TextBuffer)>,
    rows: usize,
    reservation: Reservation,
    parts: Vec<Arc<Part>>,
    /// For each row written so far, if asked for.
    places: Option<Vec<(u32, u32)>>,
    files: UnfinishedFiles,
}

struct Buffered {
    columns: Vec<(ColumnId, Arc<ColumnData>)>,
    texts: Vec<(ColumnId, DraftedColumn)>,
}

impl Source for Buffered {
    fn column(&self, id: ColumnId) -> Result<Arc<ColumnData>> {
        let found = self.columns.iter().find(|(known, _)| *known == id);
        found.map(|(_, data)| data.clone()).ok_or_else(|| unknown_column(id))
    }

    fn drafted_text(&self, id: ColumnId) -> Option<&DraftedColumn> {
        self.texts.iter().find(|(known, _)| *known == id).map(|(_, column)| column)
    }
}

/// Whether sorting, an index or the paths of documents need the column's values.
fn needs_values(layout: &TableLayout, id: ColumnId) -> bool {
    layout.prunes_by(id)
        || layout.documents.iter().any(|(document, _)| *document == id)
        || layout.indexes.iter().any(|index| index.columns.contains(&id) && index::has_extent(layout, index))
}

/// Writes rows as [`PartWriter`] does, and also tells for each the index of its part and its row there.
#[expect(clippy::type_complexity, reason = "two plain lists")]
pub fn write_placed(
    resources: &Resources,
    layout: &Arc<TableLayout>,
    rows: &Rows,
    next_path: NextPath,
    cancel: &Cancel,
) -> Result<(Vec<Arc<Part>>, Vec<(u32, u32)>)> {
    let mut writer = PartWriter::new(resources.clone(), layout.clone(), next_path, cancel.clone());
    writer.places = Some(vec![]);
    writer.write(rows.clone())?;
    writer.flush()?;
    let places = writer.places.take().unwrap_or_default();
    Ok((writer.finish()?, places))
}

impl PartWriter {
    pub fn new(resources: Resources, layout: Arc<TableLayout>, next_path: NextPath, cancel: Cancel) -> Self {
        Self {
            reservation: Reservation::new(resources.memory.clone()),
            files: UnfinishedFiles::new(resources.disk.clone()),
            resources,
            layout,
            next_path,
            cancel,
            buffers: vec![],
            texts: vec![],
            rows: 0,
            parts: vec![],
            places: None,
        }
    }

    /// After an error, the writer is only fit to be dropped.
    pub fn write(&mut self, rows: Rows) -> Result<()> {
        let rows_max = BUFFER_ROWS_MAX - BUFFER_ROWS_MAX % self.layout.rows_per_granule();
        let mut done = 0;
        while done < rows.len() {
            self.cancel.check()?;
            let len = (rows.len() - done).min(SLICE_ROWS).min(rows_max - self.rows);
            self.buffer(&rows.slice(done, len))?;
            done += len;
            let bytes = self.bytes();
            let needed = bytes + self.rows * WORK_BYTES_PER_ROW;
            let is_refused = self.reservation.resize(needed.saturating_sub(UNRESERVED_BYTES)).is_err();
            if self.rows == rows_max || bytes >= SEGMENT_BYTES_MAX || is_refused {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// The files are synced. Their folder is not.
    pub fn finish(mut self) -> Result<Vec<Arc<Part>>> {
        self.flush()?;
        self.files.keep();
        Ok(self.parts)
    }

    fn bytes(&self) -> usize {
        let texts = self.texts.iter().map(|(_, text)| text.bytes());
        self.buffers.iter().map(|(_, buffer)| buffer.bytes()).chain(texts).sum()
    }

    fn buffer(&mut self, rows: &Rows) -> Result<()> {
        let layout = &self.layout;
        if self.rows == 0 {
            let mut ids: Vec<ColumnId> = layout.stored_columns().into_iter().map(|(id, _)| id).collect();
            ids.extend(layout.indexes.iter().filter(|index| index::has_extent(layout, index)).flat_map(|i| &i.columns));
            ids.sort_unstable();
            ids.dedup();
            let rows_expected = self.parts.last().map_or(0, |part| part.rows() as usize);
            for id in ids {
                let has_text_index = layout.text_index(id).is_some();
                self.buffers.push((id, ColumnBuffer::new(layout.data_type(id)?, has_text_index, rows_expected)));
            }
        }
        for (id, text) in &mut self.texts {
            text.push(rows.column(layout, *id)?.as_string_view());
        }
        for (id, buffer) in &mut self.buffers {
            buffer.push(rows.column_or_dictionary(layout, *id)?)?;
            if !needs_values(layout, *id)
                && let Some(first) = buffer.overflowed_text()
            {
                let tokenizer = layout.text_index(*id).map(|(_, tokenizer)| tokenizer);
                self.texts.push((*id, TextBuffer::new(first, tokenizer, &self.cancel)?));
            }
        }
        self.buffers.retain(|(id, _)| self.texts.iter().all(|(drafted, _)| drafted != id));
        self.rows += rows.len();
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let (layout, bytes, rows) = (self.layout.clone(), self.bytes(), std::mem::take(&mut self.rows));
        if rows == 0 {
            return Ok(());
        }
        let columns = self.buffers.drain(..).map(|(id, buffer)| Ok((id, Arc::new(buffer.finish()?))));
        let texts = self.texts.drain(..).map(|(id, text)| Ok((id, text.finish()?)));
        let source = Buffered { columns: columns.collect::<Result<_>>()?, texts: texts.collect::<Result<_>>()? };
        let sample = sample_rows(rows as u64, curve::SAMPLE_ROWS).map(|row| row as u32).collect::<Vec<_>>();
        let scales = self.resources.cache.curve_scales.choose(&layout, &|id| source.column(id)?.array(&sample))?;
        let key: Vec<_> = layout.partition.iter().map(|&id| KeyElement::Column(id)).chain(layout.key.clone()).collect();
        let order = sort(&source, rows, &key, &scales, &self.cancel)?;

        let partition = layout.partition.iter().map(|&id| source.column(id)).collect::<Result<Vec<_>>>()?;
        let equalities: Vec<_> = partition.iter().map(|column| column.equality()).collect();
        let first_place = self.places.as_ref().map_or(0, Vec::len);
        self.places.iter_mut().for_each(|places| places.resize(first_place + rows, (0, 0)));
        let mut rest = order.as_slice();
        while let Some(&first) = rest.first() {
            let len = gallop(rest.len(), |index| equalities.iter().all(|are_equal| are_equal(first, rest[index])));
            let order;
            (order, rest) = rest.split_at(len);
            let values = partition.iter().map(|column| column.array(&[first])).collect::<Result<Vec<_>>>()?;
            let file = self.files.create((self.next_path)())?;
            let mut part = PartBuilder::new(file, &layout, &scales, (&identify(&values)?, &layout.partition))?;
            for segment in order.chunks(segment_rows_max(&layout)) {
                let decoded_bytes = (bytes * segment.len() / rows) as u64;
                part.push(EncodedSegment::new(&layout, &scales, &source, segment, decoded_bytes, &self.cancel)?)?;
            }
            if let Some(places) = &mut self.places {
                let index = self.parts.len() as u32;
                order.iter().zip(0..).for_each(|(&from, to)| places[first_place + from as usize] = (index, to));
            }
            self.parts.push(part.finish(&self.resources, true)?);
        }
        self.reservation.resize(0)
    }
}

/// Bytes that differ for each partition.
fn identify(values: &[ArrayRef]) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    for value in values {
        let flat = flat::as_bytes(&flat::flatten(&canonical(value))?);
        let value = flat.iter().next().flatten();
        put_varint(&mut bytes, value.map_or(0, |value| value.len() as u64 + 1));
        bytes.extend_from_slice(value.unwrap_or_default());
    }
    Ok(bytes)
}
