//! One thread's view of a segment.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int32Type};
use drumlin_text::LengthUnit;

use super::pages::PageReader;
use crate::encoding::flat;
use crate::format::Form;
use crate::layout::unknown_column;
use crate::rows::{conform, repeat, take_rows};
use crate::{ColumnId, Error, Result, Runs, Segment, SegmentFilter, Selection, TableLayout, Values};

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadCounters {
    /// The rows of the granules from which any column was read.
    pub rows: u64,
    /// Stored bytes, whether they came from the disk or the cache.
    pub bytes: u64,
}

/// Reads the granules of one segment, in any order. It loads nothing before it is needed.
pub struct SegmentReader {
    segment: Arc<Segment>,
    layout: Arc<TableLayout>,
    /// `None` for a column that the segment does not store.
    columns: Vec<(ColumnId, Option<PageReader>)>,
    entry_lengths: Vec<(ColumnId, LengthUnit, Int32Array)>,
    expected: Arc<[u32]>,
    was_read: Vec<bool>,
    counters: ReadCounters,
}

impl SegmentReader {
    pub fn new(segment: Arc<Segment>, layout: Arc<TableLayout>) -> Self {
        let (was_read, expected, counters) = (vec![false; segment.granules()], Arc::default(), ReadCounters::default());
        Self { segment, layout, columns: vec![], entry_lengths: vec![], expected, was_read, counters }
    }

    /// A hint that these granules, which ascend, will be read next.
    pub fn expect(&mut self, granules: Arc<[u32]>) {
        self.columns.iter_mut().flat_map(|(_, pages)| pages).for_each(|pages| pages.expect(granules.clone()));
        self.expected = granules;
    }

    pub fn segment(&self) -> &Arc<Segment> {
        &self.segment
    }

    pub fn counters(&self) -> ReadCounters {
        self.counters
    }

    /// The rows of `among` that pass the filter, which must have been made for this segment. No test that can fail
    /// is blamed for a row outside `among`.
    pub fn select(&mut self, filter: &SegmentFilter, granule: usize, among: Selection) -> Result<Selection> {
        filter.select(self, granule, among)
    }

    /// As `select`, with a bit for each row of `among`.
    pub fn test(&mut self, filter: &SegmentFilter, granule: usize, among: &Selection) -> Result<BooleanBuffer> {
        let passed = filter.mask(self, granule, among)?;
        Ok(match among.rows() {
            Some(rows) => BooleanBuffer::collect_bool(rows.len(), |row| passed.value(rows[row] as usize)),
            None => passed,
        })
    }

    pub fn read(&mut self, column: ColumnId, granule: usize, selection: &Selection) -> Result<Values> {
        if let Some(values) = self.with_pages(column, granule, |pages| pages.read(granule, selection.rows()))? {
            return Ok(values);
        }
        let layout = self.layout.clone();
        if let Some(column) = layout.column(column) {
            return Ok(Values::Constant(column.missing_value()));
        }
        let derived = layout.derived_column(column).ok_or_else(|| unknown_column(column))?;
        let rows = selection.len(self.segment.granule_rows(granule));
        derived.compute(rows, |&input| self.read_array(input, granule, selection)).map(Values::Plain)
    }

    /// `None` unless the granule is stored as runs.
    pub fn read_runs(&mut self, column: ColumnId, granule: usize, selection: &Selection) -> Result<Option<Runs>> {
        Ok(self.with_pages(column, granule, |pages| pages.read_runs(granule, selection.rows()))?.flatten())
    }

    pub fn read_array(&mut self, column: ColumnId, granule: usize, selection: &Selection) -> Result<ArrayRef> {
        let array =
            self.read(column, granule, selection)?.into_array(selection.len(self.segment.granule_rows(granule)));
        conform(array?, self.layout.data_type(column)?)
    }

    /// The lengths of the values of a text column, without rebuilding them.
    pub fn text_lengths(
        &mut self,
        column: ColumnId,
        granule: usize,
        selection: &Selection,
        unit: LengthUnit,
    ) -> Result<Int32Array> {
        let from_text = self.with_pages(column, granule, |pages| match pages.column.head().form {
            Form::Text => pages.with_text(|text| text.lengths(granule, selection.rows(), unit)).map(Some),
            _ => Ok(None),
        })?;
        if let Some(lengths) = from_text.flatten() {
            return Ok(lengths);
        }
        let lengths = match self.read(column, granule, selection)? {
            Values::Plain(values) => return lengths(&values, unit),
            Values::Constant(value) => {
                repeat(&lengths(&value, unit)?, selection.len(self.segment.granule_rows(granule)))
            }
            Values::Coded { codes, dictionary } if codes.len() * self.segment.granules() < dictionary.len() => {
                return lengths(&take_rows(dictionary.values(), codes)?, unit);
            }
            Values::Coded { codes, dictionary } => {
                let known = self.entry_lengths.iter().position(|entry| (entry.0, entry.1) == (column, unit));
                if known.is_none() {
                    self.entry_lengths.push((column, unit, lengths(dictionary.values(), unit)?));
                }
                take_rows(&self.entry_lengths[known.unwrap_or(self.entry_lengths.len() - 1)].2, codes)
            }
        };
        Ok(lengths?.as_primitive::<Int32Type>().clone())
    }

    /// Runs `read` on a stored column, and counts the granule as read. `None` if the column is not stored.
    pub(crate) fn with_pages<T>(
        &mut self,
        column: ColumnId,
        granule: usize,
        read: impl FnOnce(&mut PageReader) -> Result<T>,
    ) -> Result<Option<T>> {
        self.count(granule, 0);
        let index = match self.columns.iter().position(|(id, _)| *id == column) {
            Some(index) => index,
            None => {
                let mut pages = self.segment.column(&self.layout, column)?.map(PageReader::new);
                pages.iter_mut().for_each(|pages| pages.expect(self.expected.clone()));
                self.columns.push((column, pages));
                self.columns.len() - 1
            }
        };
        let Some(pages) = &mut self.columns[index].1 else { return Ok(None) };
        let result = read(pages)?;
        self.counters.bytes += pages.take_bytes();
        Ok(Some(result))
    }

    pub(crate) fn count(&mut self, granule: usize, bytes: u64) {
        self.counters.bytes += bytes;
        if !std::mem::replace(&mut self.was_read[granule], true) {
            self.counters.rows += self.segment.granule_rows(granule) as u64;
        }
    }
}

fn lengths(values: &ArrayRef, unit: LengthUnit) -> Result<Int32Array> {
    let lengths = match (values.data_type(), unit) {
        (DataType::Utf8View, LengthUnit::Chars) => {
            values.as_string_view().iter().map(|text| text.map_or(0, |text| text.chars().count() as i32)).collect()
        }
        (DataType::Utf8View | DataType::BinaryView, _) => flat::as_bytes(values).lengths().map(|n| n as i32).collect(),
        (other, _) => return Err(Error::Invalid(format!("values of type {other} have no length"))),
    };
    Ok(Int32Array::new(lengths, values.nulls().cloned()))
}
