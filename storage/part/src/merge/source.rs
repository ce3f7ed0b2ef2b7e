//! Reads stretches of the inputs' live rows, a column at a time.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};

use crate::format::{Extremes, Form};
use crate::read::select_nulls;
use crate::rows::concat_arrays;
use crate::write::{ColumnBuffer, ColumnData, Source, TextBounds, TextPiece};
use crate::{Cancel, ColumnId, MergeInput, Result, Segment, SegmentReader, Selection, TableLayout, Values};

/// Text is carried over from a segment at least this share of the new one's size. Among the rows of a smaller one,
/// values may look distinct that repeat enough for a dictionary in the new one.
const CARRIED_SHARE_MIN: usize = 8;

/// Some rows of one granule.
pub struct Slice<'a> {
    segment: &'a Arc<Segment>,
    granule: usize,
    selection: Selection,
    pub rows: usize,
}

/// Goes through the rows of an input that are not deleted.
pub struct LiveRows<'a> {
    input: &'a MergeInput,
    next_row: u32,
}

impl<'a> LiveRows<'a> {
    pub fn new(input: &'a MergeInput) -> Self {
        Self { input, next_row: 0 }
    }

    /// The next `rows` rows, or all that are left.
    pub fn take(&mut self, mut rows: usize) -> Vec<Slice<'a>> {
        let mut slices = vec![];
        while rows > 0 && self.next_row < self.input.part.rows() {
            let (segment, granule, offset) = self.input.part.locate(self.next_row);
            let (first, len) = (segment.first_row(granule), segment.granule_rows(granule));
            let mut deleted =
                self.input.deleted.iter().flat_map(|d| d.range(self.next_row..first + len as u32)).peekable();
            let selection = if offset == 0 && len <= rows && deleted.peek().is_none() {
                Selection::All
            } else {
                let live = (offset..len as u32).filter(|row| deleted.next_if_eq(&(first + row)).is_none());
                Selection::Rows(live.take(rows).collect())
            };
            let taken = selection.len(len);
            rows -= taken;
            let last = selection.rows().and_then(<[u32]>::last).filter(|_| rows == 0);
            self.next_row = first + last.map_or(len as u32, |last| last + 1);
            slices.extend((taken > 0).then_some(Slice { segment, granule, selection, rows: taken }));
        }
        slices
    }
}

fn for_each_slice(
    layout: &Arc<TableLayout>,
    slices: &[Slice],
    visit: &mut dyn FnMut(&mut SegmentReader, &Slice) -> Result<()>,
) -> Result<()> {
    for slices in slices.chunk_by(|a, b| Arc::ptr_eq(a.segment, b.segment)) {
        let mut reader = SegmentReader::new(slices[0].segment.clone(), layout.clone());
        slices.iter().try_for_each(|slice| visit(&mut reader, slice))?;
    }
    Ok(())
}

pub fn read_arrays(layout: &Arc<TableLayout>, slices: &[Slice], column: ColumnId) -> Result<ArrayRef> {
    let mut arrays = vec![];
    for_each_slice(layout, slices, &mut |reader, slice| {
        arrays.push(reader.read_array(column, slice.granule, &slice.selection)?);
        Ok(())
    })?;
    concat_arrays(&arrays, layout.data_type(column)?)
}

pub struct SliceSource<'a> {
    layout: &'a Arc<TableLayout>,
    slices: Vec<Slice<'a>>,
    cancel: &'a Cancel,
    /// These are asked for more than once.
    key_columns: Vec<(ColumnId, OnceLock<Arc<ColumnData>>)>,
}

impl<'a> SliceSource<'a> {
    pub fn new(layout: &'a Arc<TableLayout>, slices: Vec<Slice<'a>>, cancel: &'a Cancel) -> Self {
        Self { layout, slices, cancel, key_columns: layout.key_columns().map(|id| (id, OnceLock::new())).collect() }
    }

    pub fn rows(&self) -> usize {
        self.slices.iter().map(|slice| slice.rows).sum()
    }

    fn read(&self, id: ColumnId) -> Result<ColumnData> {
        let mut buffer =
            ColumnBuffer::new(self.layout.data_type(id)?, self.layout.text_index(id).is_some(), self.rows());
        for_each_slice(self.layout, &self.slices, &mut |reader, Slice { granule, selection, rows, .. }| {
            self.cancel.check()?;
            let ordinals = reader.with_pages(id, *granule, |pages| match pages.column.head().form {
                Form::Numbers => pages.ordinals(*granule, selection.rows()).map(Some),
                _ => Ok(None),
            })?;
            if let Some((ordinals, nulls)) = ordinals.flatten() {
                return buffer.push_ordinals(ordinals, nulls);
            }
            match reader.read(id, *granule, selection)? {
                Values::Coded { codes, dictionary } => buffer.push_coded(&codes, None, dictionary.values()),
                values => buffer.push(values.into_array(*rows)?),
            }
        })?;
        buffer.finish()
    }
}

impl Source for SliceSource<'_> {
    fn column(&self, id: ColumnId) -> Result<Arc<ColumnData>> {
        let kept = self.key_columns.iter().find(|(key, _)| *key == id).map(|(_, kept)| kept);
        if let Some(data) = kept.and_then(OnceLock::get) {
            return Ok(data.clone());
        }
        let data = Arc::new(self.read(id)?);
        Ok(kept.map_or_else(|| data.clone(), |kept| kept.get_or_init(|| data.clone()).clone()))
    }

    fn encoded_text(&self, id: ColumnId) -> Result<Option<Vec<TextPiece>>> {
        let (rows, mut carried) = (self.rows(), 0);
        for slices in self.slices.chunk_by(|a, b| Arc::ptr_eq(a.segment, b.segment)) {
            let is_text = slices[0]
                .segment
                .column(self.layout, id)?
                .is_some_and(|column| matches!(column.head().form, Form::Text));
            if is_text && slices[0].segment.rows() as usize * CARRIED_SHARE_MIN >= rows {
                carried += slices.iter().map(|slice| slice.rows).sum::<usize>();
            }
        }
        if carried * 2 < rows {
            return Ok(None);
        }
        let mut pieces = vec![];
        for_each_slice(self.layout, &self.slices, &mut |reader, slice| {
            self.cancel.check()?;
            pieces.push(match encoded_piece(reader, id, slice)? {
                Some(piece) => piece,
                None => {
                    TextPiece::Values(reader.read_array(id, slice.granule, &slice.selection)?.as_string_view().clone())
                }
            });
            Ok(())
        })?;
        Ok(Some(pieces))
    }
}

fn encoded_piece(reader: &mut SegmentReader, id: ColumnId, slice: &Slice) -> Result<Option<TextPiece>> {
    let (granule, selected) = (slice.granule, slice.selection.rows());
    let piece = reader.with_pages(id, granule, |pages| {
        let (min, max) = match (pages.column.head().form, &pages.column.head().granules.extremes) {
            (Form::Text, Extremes::Strings { min, max, .. }) => (min[granule].clone(), max[granule].clone()),
            _ => return Ok(None),
        };
        let nulls = select_nulls(pages.present(granule)?, selected);
        let rows = pages.with_text(|text| text.read_encoded(granule, selected))?;
        Ok(Some(TextPiece::Stored(rows, nulls, TextBounds { min, max })))
    })?;
    Ok(piece.flatten())
}
