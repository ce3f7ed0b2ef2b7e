//! What a column keeps for each row: codes, lengths and NULLs.
//!
//! Rows come in pages of [`PAGE_ROWS`], whatever the size of a granule. A page has a block of codes for each kind of
//! entry, and blocks of lengths. Since entries are numbered as they first appear, a first appearance is written as
//! zero and any other code as one more than itself.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::util::bit_util::get_bit;
use serde::{Deserialize, Serialize};

use super::codec::{BlockReader, BlockWriter};
use super::dictionary::BAD_CODE;
use super::prose::ProseLayout;
use super::{Column, KINDS, Kind, NUMBERS, TEMPLATES, WORDS};
use crate::{Error, LengthUnit, Result};

pub(crate) const PAGE_ROWS: usize = 8192;

const OTHER_FORM: Error = Error::Corrupt("a block of another form");

/// How many variables of each kind a template takes. Its own count is one.
pub(crate) type Shape = [u32; KINDS];

/// The first block of each sequence of blocks.
#[derive(Serialize, Deserialize)]
pub(crate) struct RowLayout {
    pub count: u32,
    pub codes: CodeLayout,
    byte_lengths: u32,
    /// How many more bytes than characters each row has, unless all text is ASCII.
    extra_bytes: Option<u32>,
    nulls: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum CodeLayout {
    Plain { codes: u32 },
    Templates { shapes: u32, codes: [u32; KINDS] },
    Prose(ProseLayout),
}

/// What is kept of each row besides its codes.
pub(crate) struct RowFacts {
    byte_lengths: Vec<u32>,
    /// It ends with the last row that has any.
    extra_bytes: Vec<u32>,
    nulls: NullBufferBuilder,
}

impl RowFacts {
    pub fn new() -> Self {
        Self { byte_lengths: Vec::new(), extra_bytes: Vec::new(), nulls: NullBufferBuilder::new(0) }
    }

    #[inline]
    pub fn push_lengths(&mut self, bytes: u32, chars: u32) {
        if bytes != chars {
            self.extra_bytes.resize(self.byte_lengths.len(), 0);
            self.extra_bytes.push(bytes.wrapping_sub(chars));
        }
        self.byte_lengths.push(bytes);
    }

    pub fn memory_bytes(&self) -> usize {
        4 * (self.byte_lengths.capacity() + self.extra_bytes.capacity())
    }

    pub fn push_nulls(&mut self, nulls: Option<&NullBuffer>, rows: usize) {
        match nulls {
            Some(nulls) => self.nulls.append_buffer(nulls),
            None => self.nulls.append_n_non_nulls(rows),
        }
    }
}

impl RowLayout {
    /// Writes the facts of the rows `order`.
    pub fn write(out: &mut BlockWriter, codes: CodeLayout, facts: &RowFacts, order: &[u32]) -> Result<Self> {
        let byte_lengths = write_lengths(out, &facts.byte_lengths, order)?;
        let extra_bytes = (!facts.extra_bytes.is_empty()).then(|| write_lengths(out, &facts.extra_bytes, order));
        let (count, extra_bytes) = (order.len() as u32, extra_bytes.transpose()?);
        let mut layout = Self { count, codes, byte_lengths, extra_bytes, nulls: None };
        if let Some(valid) = facts.nulls.as_slice() {
            let valid = BooleanBuffer::collect_bool(order.len(), |row| get_bit(valid, order[row] as usize));
            layout.nulls = Some(out.block_number());
            out.put_bytes(&valid.sliced()[..order.len().div_ceil(8)])?;
            out.end_block()?;
        }
        Ok(layout)
    }

    pub(super) fn is_sound(&self) -> bool {
        !matches!(&self.codes, CodeLayout::Prose(layout) if !layout.is_sound(self.count))
    }
}

impl CodeLayout {
    /// `codes` are the first blocks of each kind's codes.
    pub fn with_shapes(out: &mut BlockWriter, codes: [u32; KINDS], shapes: &[Shape]) -> Result<Self> {
        let layout = Self::Templates { codes, shapes: out.block_number() };
        for kind in [WORDS, NUMBERS] {
            out.put_integers(&shapes.iter().map(|shape| shape[kind]).collect::<Vec<_>>())?;
        }
        out.end_block()?;
        Ok(layout)
    }

    fn first_block(&self, kind: Kind) -> Result<u32> {
        match self {
            Self::Plain { codes } if kind == TEMPLATES => Ok(*codes),
            Self::Templates { codes, .. } => Ok(codes[kind]),
            _ => Err(OTHER_FORM),
        }
    }
}

/// `unseen` is the least code that has not appeared yet.
pub(crate) fn put_codes(out: &mut BlockWriter, codes: &[u32], unseen: &mut u32) -> Result<()> {
    out.put_varint(*unseen as usize);
    let mut next = *unseen;
    let stored = codes.iter().map(|&code| {
        let is_first = code == next;
        next += u32::from(is_first);
        std::hint::select_unpredictable(is_first, 0, code + 1)
    });
    out.put_integers(&stored.collect::<Vec<_>>())?;
    *unseen = next;
    Ok(())
}

/// Reads `count` codes, which must be less than `entries`.
pub(super) fn read_codes(block: &mut BlockReader, count: usize, entries: u32) -> Result<Vec<u32>> {
    let mut unseen = block.varint()?;
    let mut codes = block.integers(count)?;
    for code in &mut codes {
        let is_first = *code == 0;
        *code = std::hint::select_unpredictable(is_first, unseen, code.wrapping_sub(1));
        unseen = unseen.wrapping_add(u32::from(is_first));
    }
    if codes.iter().fold(false, |any, &code| any | (code >= entries)) { Err(BAD_CODE) } else { Ok(codes) }
}

fn write_lengths(out: &mut BlockWriter, lengths: &[u32], order: &[u32]) -> Result<u32> {
    let first_block = out.block_number();
    for rows in order.chunks(PAGE_ROWS) {
        let length = |&row: &u32| lengths.get(row as usize).copied().unwrap_or(0);
        out.put_integers(&rows.iter().map(length).collect::<Vec<_>>())?;
        out.end_block()?;
    }
    Ok(first_block)
}

/// Codes, or other numbers, in the narrowest type that holds them: a search is bound by how fast memory delivers them.
pub(crate) enum Codes {
    Narrow(Vec<u16>),
    Wide(Vec<u32>),
}

impl Codes {
    fn decode(bytes: &[u8], count: usize, entries: u32) -> Result<Self> {
        read_codes(&mut BlockReader(bytes), count, entries).map(Self::new)
    }

    fn new(codes: Vec<u32>) -> Self {
        match u16::try_from(codes.iter().fold(0, |bits, code| bits | code)) {
            Ok(_) => Self::Narrow(codes.iter().map(|&code| code as u16).collect()),
            Err(_) => Self::Wide(codes),
        }
    }

    #[inline]
    pub fn append_to(&self, positions: Range<usize>, out: &mut Vec<u32>) {
        match self {
            _ if positions.len() == 1 => out.push(self.get(positions.start)),
            Self::Narrow(codes) => out.extend(codes[positions].iter().map(|&code| u32::from(code))),
            Self::Wide(codes) => out.extend_from_slice(&codes[positions]),
        }
    }

    #[inline]
    pub fn get(&self, position: usize) -> u32 {
        match self {
            Self::Narrow(codes) => codes[position].into(),
            Self::Wide(codes) => codes[position],
        }
    }

    /// The code at `position`, or zero at the end.
    #[inline]
    pub fn near(&self, position: usize) -> u32 {
        match self {
            Self::Narrow(codes) => codes.get(position).map_or(0, |&code| code.into()),
            Self::Wide(codes) => codes.get(position).copied().unwrap_or(0),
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
    /// Where the codes of each row start, and the end.
    pub starts: Codes,
}

impl Variables {
    /// The positions of the variables of `rows`.
    #[inline]
    pub fn of_rows(&self, rows: &Range<usize>) -> Range<usize> {
        self.starts.get(rows.start) as usize..self.starts.get(rows.end) as usize
    }
}

impl Column {
    /// A hint that the codes of the first `kinds` will be loaded for `page`.
    pub fn will_load_codes(&self, page: usize, kinds: usize) {
        self.will_load((0..kinds).filter_map(|kind| Some((self.header.rows.codes.first_block(kind).ok()?, page))));
    }

    pub fn templates(&self, page: usize) -> Result<Arc<Codes>> {
        let header = &self.header;
        self.load(header.rows.codes.first_block(TEMPLATES)?, page, |bytes| {
            let codes = Codes::decode(bytes, self.rows_in_page(page), header.dictionaries[TEMPLATES].entries)?;
            let size_bytes = codes.size_bytes();
            Ok((codes, size_bytes))
        })
    }

    /// `templates` are those of the same page.
    pub fn variables(&self, kind: Kind, page: usize, templates: &Codes) -> Result<Arc<Variables>> {
        let slots = self.slot_counts()?;
        self.load(self.header.rows.codes.first_block(kind)?, page, |bytes| {
            let counts = (0..self.rows_in_page(page)).map(|row| slots[kind][templates.get(row) as usize]);
            let starts = running_totals(counts);
            let count = starts.last().map_or(0, |&count| count as usize);
            let codes = Codes::decode(bytes, count, self.header.dictionaries[kind].entries)?;
            let variables = Variables { codes, starts: Codes::new(starts) };
            let size_bytes = variables.codes.size_bytes() + variables.starts.size_bytes();
            Ok((variables, size_bytes))
        })
    }

    pub fn lengths(&self, page: usize, unit: LengthUnit) -> Result<Arc<Codes>> {
        let (layout, count) = (&self.header.rows, self.rows_in_page(page));
        let sized = |lengths: Vec<u32>| {
            let lengths = Codes::new(lengths);
            let size_bytes = lengths.size_bytes();
            Ok((lengths, size_bytes))
        };
        let byte_lengths = self.load(layout.byte_lengths, page, |bytes| sized(BlockReader(bytes).integers(count)?))?;
        let Some(first_block) = layout.extra_bytes.filter(|_| unit == LengthUnit::Chars) else {
            return Ok(byte_lengths);
        };
        self.load(first_block, page, |bytes| {
            let extra = BlockReader(bytes).integers(count)?.into_iter().enumerate();
            sized(extra.map(|(row, extra)| byte_lengths.get(row).wrapping_sub(extra)).collect())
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
        let CodeLayout::Templates { shapes: block, .. } = self.header.rows.codes else { return Err(OTHER_FORM) };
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

/// Zero, and then the sum up to each of `counts`.
pub(crate) fn running_totals(counts: impl ExactSizeIterator<Item = u32>) -> Vec<u32> {
    let (mut totals, mut total) = (Vec::with_capacity(counts.len() + 1), 0u32);
    totals.push(total);
    totals.extend(counts.map(|count| {
        total = total.saturating_add(count);
        total
    }));
    totals
}

/// Cuts `rows` at the ends of pages, giving each page and the rows within it.
pub(crate) fn pages_of(rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    (rows.start / PAGE_ROWS..rows.end.div_ceil(PAGE_ROWS)).map(move |page| {
        let first = page * PAGE_ROWS;
        (page, rows.start.saturating_sub(first)..PAGE_ROWS.min(rows.end - first))
    })
}
