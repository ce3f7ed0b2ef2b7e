//! Reading values and lengths back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int32Array, StringViewArray, make_view};
use arrow::buffer::{Buffer, NullBuffer};

use crate::column::Column;
use crate::column::cursor::Cursor;
use crate::column::rows::pages_of;
use crate::{BlockSource, Error, Result, TextQuery, TextSearch};

/// A new buffer of rebuilt values starts beyond this size, which keeps offsets within a view's 31 bits.
const BUFFER_BYTES_MAX: usize = 1 << 30;

/// A view holds a value up to this long in itself.
const INLINE_BYTES_MAX: usize = 12;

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
        let count = rows.map_or(range.len(), <[u32]>::len);
        let (mut views, mut buffers, mut text) = (Vec::with_capacity(count), Vec::new(), Vec::new());
        for index in 0..count {
            let start = text.len();
            self.cursor.append(range.start + rows.map_or(index, |rows| rows[index] as usize), &mut text)?;
            views.push(make_view(&text[start..], buffers.len() as u32, start as u32));
            if text.len() - start <= INLINE_BYTES_MAX {
                text.truncate(start);
            } else if text.len() > BUFFER_BYTES_MAX {
                u32::try_from(text.len()).map_err(|_| Error::TooLarge("a value"))?;
                buffers.push(Buffer::from_vec(std::mem::take(&mut text)));
            }
        }
        buffers.extend((!text.is_empty()).then(|| Buffer::from_vec(text)));
        // SAFETY: each view was made from the bytes that it points at. They are UTF-8, being a concatenation of pieces
        // that were validated when their dictionary pages were decoded. Validating again would add a quarter to the time.
        Ok(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) })
    }

    /// The rows as they are stored, for a merge.
    pub fn read_encoded(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<EncodedRows> {
        let range = self.cursor.column.granule_range(granule, rows)?;
        let rows = match rows {
            Some(rows) => rows.iter().map(|row| range.start as u32 + row).collect(),
            None => (range.start as u32..range.end as u32).collect(),
        };
        Ok(EncodedRows { column: self.cursor.column.clone(), rows })
    }

    /// The lengths of values, which are stored apart from them.
    pub fn lengths(&mut self, granule: usize, rows: Option<&[u32]>, unit: LengthUnit) -> Result<Int32Array> {
        let (range, nulls) = self.locate(granule, rows)?;
        let pages = pages_of(range)
            .map(|(page, within)| Ok(self.cursor.column.lengths(page, unit)?.slice(within.start, within.len())));
        let all = match &pages.collect::<Result<Vec<_>>>()?[..] {
            [only] => only.clone(),
            several => several.iter().flat_map(|page| page.iter().copied()).collect(),
        };
        let lengths = match rows {
            Some(rows) => rows.iter().map(|&row| all[row as usize]).collect(),
            None => all,
        };
        Ok(Int32Array::new(lengths, nulls))
    }

    /// The NULLs of a granule, if it has any.
    pub fn nulls(&mut self, granule: usize) -> Result<Option<NullBuffer>> {
        Ok(self.locate(granule, None)?.1)
    }

    /// Prepares to answer `query` for this segment. The work on dictionaries is done once, when first needed.
    pub fn search(&self, query: &TextQuery, use_index: bool) -> Result<TextSearch> {
        Ok(TextSearch::new(self.cursor.column.clone(), query.clone(), use_index))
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
