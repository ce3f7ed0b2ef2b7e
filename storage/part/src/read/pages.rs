//! Decoding and testing the granules of one stored column.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use drumlin_text::TextReader;

use super::ahead::ReadAhead;
use super::values::select_nulls;
use super::{StoredColumn, TextBlocks};
use crate::encoding::frame::SPARSE_RATIO;
use crate::encoding::integers::Integers;
use crate::encoding::ordinal::{self, Number};
use crate::encoding::set::IntegerSet;
use crate::encoding::{Cursor, Decoded, Malformed, bits, flat, strings};
use crate::format::{Extremes, Form};
use crate::{Dictionary, Error, Result, Runs, Selection, Values};

/// A reader that takes this many blocks in their order is scanning the column.
const SCAN_BLOCKS_MIN: u32 = 6;

pub struct PageReader {
    pub column: StoredColumn,
    ahead: ReadAhead,
    /// The block read last, which neighbouring granules share.
    block: Option<(u32, Arc<Vec<u8>>)>,
    blocks_in_a_row: u32,
    dictionary: Option<Arc<Dictionary>>,
    text: Option<(TextReader, Arc<TextBlocks>)>,
    bytes: u64,
}

/// One granule, with its block in memory.
struct Granule<'a> {
    column: &'a StoredColumn,
    index: usize,
    rows: usize,
    nulls: usize,
    bytes: &'a [u8],
}

impl<'a> Granule<'a> {
    /// The rows that are not NULL, and the rest of the page. Not for codes, among which NULL is one.
    fn split_nulls(&self) -> Decoded<(Option<BooleanBuffer>, Cursor<'a>)> {
        let mut cursor = Cursor(self.bytes);
        let present = match self.nulls {
            0 => None,
            nulls if nulls == self.rows => Some(BooleanBuffer::new_unset(self.rows)),
            _ => Some(BooleanBuffer::new(Buffer::from(cursor.take(self.rows.div_ceil(8))?), 0, self.rows)),
        };
        Ok((present, cursor))
    }

    /// The ordinals or codes, and for ordinals the rows that are not NULL.
    fn integers(&self) -> Decoded<(Integers<'a>, Option<BooleanBuffer>)> {
        let head = self.column.head();
        let (present, mut cursor) = match head.form {
            Form::Numbers => self.split_nulls()?,
            _ => (None, Cursor(self.bytes)),
        };
        let integers = match &head.granules.extremes {
            Extremes::Integers(pairs) if cursor.0.is_empty() => {
                Integers::Constant { value: pairs[self.index].0, len: self.rows }
            }
            _ => Integers::parse(&mut cursor, self.rows)?,
        };
        Ok((integers, present))
    }
}

impl PageReader {
    pub fn new(column: StoredColumn) -> Self {
        let ahead = ReadAhead::default();
        Self { column, ahead, block: None, blocks_in_a_row: 0, dictionary: None, text: None, bytes: 0 }
    }

    pub fn expect(&mut self, granules: Arc<[u32]>) {
        self.ahead = ReadAhead::new(granules);
    }

    /// The bytes read since the last call.
    pub fn take_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.bytes) + self.text.as_ref().map_or(0, |(_, blocks)| blocks.take_bytes())
    }

    fn granule(&mut self, index: usize) -> Result<Granule<'_>> {
        let (column, head) = (&self.column, self.column.head());
        let page = head.pages[index];
        self.bytes += page.len;
        self.ahead.visit(index);
        if page.len > 0 && self.block.as_ref().is_none_or(|(block, _)| *block != page.block) {
            let is_next = self.block.as_ref().is_some_and(|(block, _)| page.block.checked_sub(*block) == Some(1));
            self.blocks_in_a_row = if is_next { self.blocks_in_a_row + 1 } else { 1 };
            if column.file.is_cold() {
                let pages = self.ahead.after(index).iter().filter_map(|&granule| head.pages.get(granule as usize));
                column.file.will_read(column.blocks(), pages.filter(|page| page.len > 0).map(|page| page.block));
            }
            let is_scanned = self.blocks_in_a_row >= SCAN_BLOCKS_MIN;
            self.block = Some((page.block, column.file.plain_block(column.blocks(), page.block, is_scanned)?));
            column.file.warm_if_cold(column.blocks());
        }
        let bytes = match &self.block {
            Some((_, block)) if page.len > 0 => {
                block.get(page.start as usize..).and_then(|b| b.get(..page.len as usize))
            }
            _ => Some(&[][..]),
        };
        let bytes = bytes.ok_or_else(|| column.file.damaged("a page lies outside its block"))?;
        let (rows, nulls) = (head.granules.rows[index] as usize, head.granules.nulls[index] as usize);
        Ok(Granule { column, index, rows, nulls, bytes })
    }

    /// Runs `read` on the reader of a text column.
    pub fn with_text<T>(&mut self, read: impl FnOnce(&mut TextReader) -> drumlin_text::Result<T>) -> Result<T> {
        let (reader, _) = match &mut self.text {
            Some(text) => text,
            none => none.insert(self.column.text()?),
        };
        self.column.file.check_text(read(reader))
    }

    pub fn dictionary(&mut self) -> Result<Arc<Dictionary>> {
        if self.dictionary.is_none() {
            self.dictionary = self.column.dictionary()?;
        }
        self.dictionary.clone().ok_or_else(|| Error::Invalid("the column has no dictionary".into()))
    }

    pub fn read(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<Values> {
        match self.column.head().form {
            Form::Numbers => self.numbers(granule, rows),
            Form::Coded { entries, .. } => {
                Ok(Values::Coded { codes: self.codes(granule, rows, entries)?, dictionary: self.dictionary()? })
            }
            Form::Strings | Form::Text => {
                let flat = self.flat(granule, rows)?;
                Ok(Values::Plain(self.column.file.check(flat::unflatten(flat, &self.column.data_type))?))
            }
        }
    }

    fn numbers(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<Values> {
        let granule = self.granule(granule)?;
        let data_type = &granule.column.data_type;
        let (integers, present) = granule.column.file.check(granule.integers())?;
        if let (Integers::Constant { value, .. }, true) = (&integers, granule.bytes.is_empty()) {
            let nulls = present.map(|_| NullBuffer::new_null(1));
            return Ok(Values::Constant(ordinal::from_ordinals(vec![*value], nulls, data_type)?));
        }
        let nulls = select_nulls(present, rows);
        Ok(Values::Plain(match Number::of(data_type) {
            Some(Number::Int32) => ordinal::from_low_words(integers.select(rows), nulls, data_type)?,
            _ => ordinal::from_ordinals(integers.select(rows), nulls, data_type)?,
        }))
    }

    /// `None` unless the page is stored as runs.
    pub fn read_runs(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<Option<Runs>> {
        let form = self.column.head().form;
        if let Form::Strings | Form::Text = form {
            return Ok(None);
        }
        let granule = self.granule(granule)?;
        // Among numbers, the page of a granule with NULLs starts with those.
        let has_nulls = granule.nulls > 0 && matches!(form, Form::Numbers);
        if has_nulls || !(granule.bytes.is_empty() || Integers::have_runs(Cursor(granule.bytes), rows)) {
            return Ok(None);
        }
        let (integers, _) = granule.column.file.check(granule.integers())?;
        let (ends, values) = if let Form::Coded { entries, .. } = form {
            let Some((ends, codes)) = integers.runs(rows) else { return Ok(None) };
            (ends, Values::Coded { codes: self.checked_codes(codes, entries)?, dictionary: self.dictionary()? })
        } else {
            let Some((ends, ordinals)) = integers.runs(rows) else { return Ok(None) };
            (ends, Values::Plain(ordinal::from_ordinals(ordinals, None, &self.column.data_type)?))
        };
        Ok(Some(Runs { ends, values }))
    }

    /// For a column of the form `Numbers`.
    pub fn ordinals(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<(Vec<i64>, Option<NullBuffer>)> {
        let granule = self.granule(granule)?;
        let (integers, present) = granule.column.file.check(granule.integers())?;
        Ok((integers.select(rows), select_nulls(present, rows)))
    }

    fn codes(&mut self, granule: usize, rows: Option<&[u32]>, entries: u32) -> Result<Vec<u32>> {
        let granule = self.granule(granule)?;
        let codes = granule.column.file.check(granule.integers())?.0.select(rows);
        self.checked_codes(codes, entries)
    }

    fn checked_codes(&self, codes: Vec<u32>, entries: u32) -> Result<Vec<u32>> {
        if bits::largest(&codes) >= entries {
            return self.column.file.check(Err(Malformed("a code lies outside its dictionary")));
        }
        Ok(codes)
    }

    /// For a column of the form `Strings` or `Text`.
    pub fn flat(&mut self, granule: usize, rows: Option<&[u32]>) -> Result<ArrayRef> {
        if let Form::Text = self.column.head().form {
            return Ok(Arc::new(self.with_text(|text| text.read(granule, rows))?));
        }
        let granule = self.granule(granule)?;
        let decoded = granule.split_nulls().and_then(|(present, cursor)| {
            granule.column.flat_array(strings::decode(cursor, granule.rows, rows, select_nulls(present, rows))?)
        });
        granule.column.file.check(decoded)
    }

    /// The rows that are not NULL. `None` for all.
    pub fn present(&mut self, granule: usize) -> Result<Option<BooleanBuffer>> {
        if self.column.head().granules.nulls[granule] == 0 {
            return Ok(None);
        }
        match self.column.head().form {
            Form::Text => Ok(self.with_text(|text| text.nulls(granule))?.map(NullBuffer::into_inner)),
            Form::Coded { entries, .. } => {
                let all = BooleanBuffer::new_set(self.column.head().granules.rows[granule] as usize);
                self.matches(granule, &IntegerSet::Range { low: 0, high: i64::from(entries) - 2 }, &all).map(Some)
            }
            Form::Numbers | Form::Strings => {
                let granule = self.granule(granule)?;
                Ok(granule.column.file.check(granule.split_nulls())?.0)
            }
        }
    }

    /// The rows whose ordinal or code is in `set`. Bits outside `among`, and those of NULL ordinals, are arbitrary.
    pub fn matches(&mut self, granule: usize, set: &IntegerSet, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let granule = self.granule(granule)?;
        let (integers, _) = granule.column.file.check(granule.integers())?;
        // A range is tested many times faster than a lookup, so fetching single rows pays later.
        let ratio = if let IntegerSet::Range { .. } = set { 2 * SPARSE_RATIO } else { SPARSE_RATIO / 8 };
        if among.count_set_bits() * ratio >= granule.rows {
            return Ok(bits::into_buffer(integers.matches(set), granule.rows));
        }
        let rows = bits::positions(among);
        let matches = bits::into_buffer(set.matches(&integers.select(Some(&rows))), rows.len());
        Ok(Selection::Rows(rows).spread(matches, granule.rows))
    }
}
