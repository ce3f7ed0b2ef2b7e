//! Reading values and lengths back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int32Array, StringViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer};

use crate::column::Column;
use crate::column::cursor::{Cursor, FILLED_ROWS};
use crate::column::rows::pages_of;
use crate::{BlockSource, Error, Result, TextQuery, TextSearch};

/// A new buffer of rebuilt values starts beyond this size, which keeps offsets within a view's 31 bits.
const BUFFER_BYTES_MAX: usize = 1 << 30;

/// The first rows tell how much room to make for the rest, up to this much.
const RESERVED_BYTES_MAX: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LengthUnit {
    Bytes,
    Chars,
}

/// Reads one text column of one segment. It is cheap to open, and meant for one thread.
///
/// Where a method takes `rows`, they are ascending positions within the granule, and `None` is all of it.
pub struct TextReader {
    cursor: Cursor,
}

/// Rows that a [`TextWriter`](crate::TextWriter) can take over without splitting them again. Cloning is cheap.
#[derive(Clone)]
pub struct EncodedRows {
    pub(crate) column: Column,
    /// Numbered within the segment.
    pub(crate) rows: Arc<[u32]>,
}

impl EncodedRows {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl TextReader {
    pub fn open(source: Arc<dyn BlockSource>) -> Result<Self> {
        Ok(Self { cursor: Cursor::new(&Column::open(source)?) })
    }

    pub fn read(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<StringViewArray> {
        let (range, nulls) = self.locate(granule, rows)?;
        let rows = rows_in_segment(range, rows);
        let (mut text, mut ends) = (Vec::new(), Vec::with_capacity(rows.len()));
        for step in rows.chunks(FILLED_ROWS) {
            self.cursor.append_all(step, &mut text, &mut ends)?;
            if ends.len() == FILLED_ROWS {
                text.reserve((text.len() * (rows.len() / FILLED_ROWS)).min(RESERVED_BYTES_MAX));
            }
        }
        let (text, mut views, mut buffers) = (Buffer::from_vec(text), Vec::with_capacity(rows.len()), Vec::new());
        let (mut buffer_start, mut start) = (0, 0);
        for end in ends {
            if start - buffer_start > BUFFER_BYTES_MAX {
                buffers.push(text.slice_with_length(buffer_start, start - buffer_start));
                buffer_start = start;
            }
            u32::try_from(end - buffer_start).map_err(|_| Error::TooLarge("a value"))?;
            views.push(make_view(&text[start..end], buffers.len() as u32, (start - buffer_start) as u32));
            start = end;
        }
        buffers.push(text.slice(buffer_start));
        // SAFETY: each view was made from the bytes that it points at. They are UTF-8, being a concatenation of pieces
        // that were validated when their dictionary pages were decoded. Validating again would add a quarter to the time.
        Ok(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) })
    }

    /// The rows as they are stored, for a merge.
    pub fn read_encoded(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<EncodedRows> {
        let range = self.cursor.column.granule_range(granule, rows)?;
        Ok(EncodedRows { column: self.cursor.column.clone(), rows: rows_in_segment(range, rows).into() })
    }

    /// The lengths of values, which are stored apart from them.
    pub fn lengths(&mut self, granule: usize, rows: Option<&[u32]>, unit: LengthUnit) -> Result<Int32Array> {
        let (range, nulls) = self.locate(granule, rows)?;
        let (mut lengths, mut first) = (Vec::with_capacity(rows.map_or(range.len(), <[u32]>::len)), 0);
        for (page, within) in pages_of(range) {
            let (all, end) = (self.cursor.column.lengths(page, unit)?, first + within.len());
            match rows.map(|rows| &rows[lengths.len()..rows.partition_point(|&row| (row as usize) < end)]) {
                Some(rows) => lengths.extend(rows.iter().map(|&row| all.get(within.start + row as usize - first))),
                None => all.append_to(within, &mut lengths),
            }
            first = end;
        }
        Ok(Int32Array::new(Buffer::from_vec(lengths).into(), nulls))
    }

    /// The NULLs of a granule, if it has any.
    pub fn nulls(&mut self, granule: usize) -> Result<Option<NullBuffer>> {
        Ok(self.locate(granule, None)?.1)
    }

    /// Prepares to answer `query` for this segment. The work on dictionaries is done once, when first needed.
    /// `rows_max` is how many rows may be asked about, which only decides how they are found.
    pub fn search(&self, query: &TextQuery, use_index: bool, rows_max: usize) -> TextSearch {
        TextSearch::new(self.cursor.column.clone(), query.clone(), use_index, rows_max)
    }

    /// The rows of `granule`, and the NULLs among `rows`.
    fn locate(&self, granule: usize, rows: Option<&[u32]>) -> Result<(Range<usize>, Option<NullBuffer>)> {
        let range = self.cursor.column.granule_range(granule, rows)?;
        let nulls = self.cursor.column.nulls(range.clone())?.map(|nulls| match rows {
            Some(rows) => rows.iter().map(|&row| nulls.is_valid(row as usize)).collect(),
            None => nulls,
        });
        Ok((range, nulls))
    }
}

fn rows_in_segment(granule: Range<usize>, rows: Option<&[u32]>) -> Vec<u32> {
    match rows {
        Some(rows) => rows.iter().map(|row| granule.start as u32 + row).collect(),
        None => (granule.start as u32..granule.end as u32).collect(),
    }
}
