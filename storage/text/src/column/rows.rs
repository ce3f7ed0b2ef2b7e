//! What a column keeps for each row: codes, lengths and NULLs.
//!
//! Rows come in pages of [`PAGE_ROWS`], whatever the size of a granule. A page has a block of codes for each kind of
//! entry, and blocks of lengths. Since entries are numbered as they first appear, a first appearance is written as
//! zero and any other code as one more than itself.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use serde::{Deserialize, Serialize};

use super::codec::{BlockReader, BlockWriter};
use super::dictionary::BAD_CODE;
use super::{Column, KINDS, Kind, NUMBERS, TEMPLATES, WORDS};
use crate::{Error, LengthUnit, Result};

pub(crate) const PAGE_ROWS: usize = 8192;

/// How many variables of each kind a template takes. Its own count is one.
pub(crate) type Shape = [u32; KINDS];

/// The first block of each sequence of blocks.
#[derive(Serialize, Deserialize)]
pub(crate) struct RowLayout {
    pub count: u32,
    /// The plain form has no shapes, and no codes but those of templates.
    shapes: Option<u32>,
    codes: [u32; KINDS],
    byte_lengths: u32,
    char_lengths: u32,
    nulls: Option<u32>,
}

/// All rows of a column, ready to be written.
pub(crate) struct RowData<'a> {
    pub codes: &'a [Vec<u32>; KINDS],
    /// For each template, unless the form is plain.
    pub shapes: Option<&'a [Shape]>,
    pub byte_lengths: &'a [u32],
    /// Unless all text is ASCII.
    pub char_lengths: Option<&'a [u32]>,
    pub nulls: Option<&'a NullBuffer>,
}

impl RowLayout {
    pub fn write(out: &mut BlockWriter, data: &RowData) -> Result<Self> {
        let templates = &data.codes[TEMPLATES];
        let count = u32::try_from(templates.len()).map_err(|_| Error::TooLarge("a segment"))?;
        let mut layout = Self { count, shapes: None, codes: [0; KINDS], byte_lengths: 0, char_lengths: 0, nulls: None };
        layout.codes[TEMPLATES] = write_codes(out, templates, templates.chunks(PAGE_ROWS).map(<[u32]>::len))?;
        if let Some(shapes) = data.shapes {
            layout.shapes = Some(out.block_number());
            for kind in [WORDS, NUMBERS] {
                out.put_integers(&shapes.iter().map(|shape| shape[kind]).collect::<Vec<_>>())?;
            }
            out.end_block();
            for kind in [WORDS, NUMBERS] {
                let slots_of = |page: &[u32]| page.iter().map(|&code| shapes[code as usize][kind] as usize).sum();
                layout.codes[kind] = write_codes(out, &data.codes[kind], templates.chunks(PAGE_ROWS).map(slots_of))?;
            }
        }
        layout.byte_lengths = write_lengths(out, data.byte_lengths)?;
        layout.char_lengths =
            data.char_lengths.map_or(Ok(layout.byte_lengths), |lengths| write_lengths(out, lengths))?;
        if let Some(nulls) = data.nulls {
            layout.nulls = Some(out.block_number());
            out.put_bytes(&nulls.inner().sliced())?;
            out.end_block();
        }
        Ok(layout)
    }

    pub(super) fn is_plain(&self) -> bool {
        self.shapes.is_none()
    }
}

fn write_codes(out: &mut BlockWriter, mut codes: &[u32], page_lengths: impl Iterator<Item = usize>) -> Result<u32> {
    let first_block = out.block_number();
    let mut unseen = 0;
    for length in page_lengths {
        out.put_varint(unseen as usize);
        let (page, rest) = codes.split_at(length);
        let stored = page.iter().map(|&code| {
            let is_first = code == unseen;
            unseen += u32::from(is_first);
            std::hint::select_unpredictable(is_first, 0, code + 1)
        });
        out.put_integers(&stored.collect::<Vec<_>>())?;
        out.end_block();
        codes = rest;
    }
    Ok(first_block)
}

fn write_lengths(out: &mut BlockWriter, lengths: &[u32]) -> Result<u32> {
    let first_block = out.block_number();
    for page in lengths.chunks(PAGE_ROWS) {
        out.put_integers(page)?;
        out.end_block();
    }
    Ok(first_block)
}

/// Codes in the narrowest type that holds them: a search is bound by how fast memory delivers them.
pub(crate) enum Codes {
    Narrow(Vec<u16>),
    Wide(Vec<u32>),
}

impl Codes {
    fn decode(bytes: &[u8], count: usize, entries: u32) -> Result<Self> {
        let mut block = BlockReader(bytes);
        let mut unseen = block.varint()?;
        let mut codes = block.integers(count)?;
        for code in &mut codes {
            let is_first = *code == 0;
            *code = std::hint::select_unpredictable(is_first, unseen, code.wrapping_sub(1));
            unseen = unseen.wrapping_add(u32::from(is_first));
        }
        match codes.iter().copied().max() {
            Some(greatest) if greatest >= entries => Err(BAD_CODE),
            Some(greatest) if greatest > u16::MAX.into() => Ok(Self::Wide(codes)),
            _ => Ok(Self::Narrow(codes.iter().map(|&code| code as u16).collect())),
        }
    }

    #[inline]
    pub fn get(&self, position: usize) -> u32 {
        match self {
            Self::Narrow(codes) => codes[position].into(),
            Self::Wide(codes) => codes[position],
        }
    }

    fn size_bytes(&self) -> usize {
        match self {
            Self::Narrow(codes) => 2 * codes.len(),
            Self::Wide(codes) => 4 * codes.len(),
        }
    }
}

/// The variables of one kind in one page, in order of rows.
pub(crate) struct Variables {
    pub codes: Codes,
    /// The row of each, within the page.
    pub rows: Vec<u16>,
}

impl Variables {
    /// The position of the first variable of `row` or a later row, given that it is not before `from`.
    #[inline]
    pub fn seek(&self, row: usize, from: usize) -> usize {
        match self.rows.get(from) {
            Some(&next) if usize::from(next) < row => {
                from + self.rows[from..].partition_point(|&other| usize::from(other) < row)
            }
            _ => from,
        }
    }

    /// The positions of the variables of `row`.
    #[inline]
    pub fn of_row(&self, row: usize) -> Range<usize> {
        let start = self.seek(row, 0);
        start..start + self.rows[start..].iter().take_while(|&&other| usize::from(other) == row).count()
    }
}

impl Column {
    pub fn templates(&self, page: usize) -> Result<Arc<Codes>> {
        let header = &self.header;
        self.load(header.rows.codes[TEMPLATES], page, |bytes| {
            let codes = Codes::decode(bytes, self.rows_in_page(page), header.dictionaries[TEMPLATES].entries)?;
            let size_bytes = codes.size_bytes();
            Ok((codes, size_bytes))
        })
    }

    /// `templates` are those of the same page.
    pub fn variables(&self, kind: Kind, page: usize, templates: &Codes) -> Result<Arc<Variables>> {
        let slots = self.slot_counts()?;
        self.load(self.header.rows.codes[kind], page, |bytes| {
            let counts = (0..self.rows_in_page(page)).map(|row| slots[kind][templates.get(row) as usize] as usize);
            let codes = Codes::decode(bytes, counts.clone().sum(), self.header.dictionaries[kind].entries)?;
            let rows = rows_of_variables(counts);
            let size_bytes = codes.size_bytes() + 2 * rows.len();
            Ok((Variables { codes, rows }, size_bytes))
        })
    }

    pub fn lengths(&self, page: usize, unit: LengthUnit) -> Result<Arc<ScalarBuffer<i32>>> {
        let layout = &self.header.rows;
        let first_block = if unit == LengthUnit::Bytes { layout.byte_lengths } else { layout.char_lengths };
        self.load(first_block, page, |bytes| {
            let lengths = BlockReader(bytes).integers(self.rows_in_page(page))?;
            let size_bytes = 4 * lengths.len();
            Ok((Buffer::from_vec(lengths).into(), size_bytes))
        })
    }

    /// The NULLs among `rows`, if there are any.
    pub fn nulls(&self, rows: Range<usize>) -> Result<Option<NullBuffer>> {
        let Some(block) = self.header.rows.nulls else { return Ok(None) };
        let valid = self.load(block, 0, |bytes| {
            let bits = BlockReader(bytes).bytes()?;
            if bits.len() != self.row_count().div_ceil(8) {
                return Err(Error::Corrupt("the NULL mask has the wrong length"));
            }
            Ok((BooleanBuffer::new(Buffer::from_vec(bits), 0, self.row_count()), self.row_count() / 8))
        })?;
        Ok(Some(NullBuffer::new(valid.slice(rows.start, rows.len()))).filter(|nulls| nulls.null_count() > 0))
    }

    /// For each kind of variable, how many slots each template has.
    fn slot_counts(&self) -> Result<Arc<[Vec<u32>; KINDS]>> {
        let block = self.header.rows.shapes.ok_or(Error::Corrupt("a variable in plain text"))?;
        let templates = self.header.dictionaries[TEMPLATES].entries as usize;
        self.load(block, 0, |bytes| {
            let mut block = BlockReader(bytes);
            Ok(([Vec::new(), block.integers(templates)?, block.integers(templates)?], 8 * templates))
        })
    }

    fn rows_in_page(&self, page: usize) -> usize {
        self.row_count().saturating_sub(page * PAGE_ROWS).min(PAGE_ROWS)
    }
}

/// Repeats each row's number `counts[row]` times, without a branch per row.
fn rows_of_variables(counts: impl Iterator<Item = usize> + Clone) -> Vec<u16> {
    let mut rows = vec![0u16; counts.clone().sum::<usize>() + 1];
    let mut start = 0;
    for (row, count) in counts.enumerate() {
        rows[start] = row as u16;
        start += count;
    }
    rows.pop();
    let mut latest = 0;
    for row in &mut rows {
        latest = latest.max(*row);
        *row = latest;
    }
    rows
}

/// Cuts `rows` at the ends of pages, giving each page and the rows within it.
pub(crate) fn pages_of(rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (rows.start / PAGE_ROWS..rows.end.div_ceil(PAGE_ROWS)).map(move |page| {
        let first = page * PAGE_ROWS;
        (page, rows.start.saturating_sub(first)..PAGE_ROWS.min(rows.end - first))
    })
}
