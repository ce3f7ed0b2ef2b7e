//! The prose form: a value is a sequence of **symbols**, each a token or a run of separators. A single space between
//! two tokens is left out.
//!
//! The three kinds of entries are here the common, the frequent and the rare symbols. Each symbol of a value has a
//! **head** of one byte: a common symbol's code, or a mark that the code is the next in the stream of another kind.
//! A search for a word then compares the codes of one stream, which takes a fifth of the bytes of the text or less.
//!
//! A page holds whole rows. Layout: the number of symbols in each row, the heads, the frequent codes, the rare codes.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::{BlockReader, BlockWriter};
use super::dictionary::{BAD_CODE, Entries};
use super::rows::{put_codes, read_codes, running_totals};
use super::{Column, KINDS, Kind};
use crate::bits::{count_ones, for_each_one, masks_of, ranks};
use crate::tokenizer::is_token_byte;
use crate::{Error, Result};

pub(crate) const COMMON: Kind = 0;
pub(crate) const FREQUENT: Kind = 1;
pub(crate) const RARE: Kind = 2;

const FREQUENT_HEAD: u8 = 254;
const RARE_HEAD: u8 = 255;
pub(crate) const COMMON_MAX: usize = FREQUENT_HEAD as usize;
pub(crate) const FREQUENT_MAX: usize = 1 << 16;

/// A page ends with the row that takes it to this many symbols or rows.
const PAGE_SYMBOLS: usize = 48 * 1024;

/// Where the symbols of each kind start in a writer's numbering.
const FIRST_SYMBOLS: [u32; KINDS] = [0, COMMON_MAX as u32, (COMMON_MAX + FREQUENT_MAX) as u32];

#[derive(Clone, Copy, Default)]
pub(crate) struct Symbol(u32);

impl Symbol {
    pub fn new(kind: Kind, code: u32) -> Self {
        Self(FIRST_SYMBOLS[kind] + code)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ProseLayout {
    first_block: u32,
    /// The first row of each page, and the number of rows.
    first_rows: Vec<u32>,
}

impl ProseLayout {
    /// Each row has `counts[row]` codes, which `gather` gives for any rows. They are positions in `symbols`.
    pub fn write(
        out: &mut BlockWriter,
        mut counts: &[u32],
        gather: impl Fn(Range<usize>, &mut Vec<u32>),
        symbols: &[Symbol],
    ) -> Result<Self> {
        let (mut layout, mut row, mut unseen) = (Self { first_block: out.block_number(), first_rows: vec![0] }, 0, 0);
        let (mut codes, mut heads, mut stream) = (Vec::<u32>::new(), Vec::<u8>::new(), Vec::<u32>::new());
        while !counts.is_empty() {
            let (mut rows, mut length) = (0, 0);
            while rows < counts.len() && length.max(rows) < PAGE_SYMBOLS {
                (length, rows) = (length + counts[rows] as usize, rows + 1);
            }
            gather(row..row + rows, &mut codes);
            codes.iter_mut().for_each(|code| *code = symbols[*code as usize].0);
            heads.clear();
            heads.extend(
                codes
                    .iter()
                    .map(|&symbol| symbol.min(FREQUENT_HEAD.into()) as u8 + u8::from(symbol >= FIRST_SYMBOLS[RARE])),
            );
            out.put_integers(&counts[..rows])?;
            out.put_bytes(&heads)?;
            for (kind, mark) in [(FREQUENT, FREQUENT_HEAD), (RARE, RARE_HEAD)] {
                stream.clear();
                let marked = masks_of(&heads, move |head| head == mark);
                for_each_one(&marked, |at| stream.push(codes[at] - FIRST_SYMBOLS[kind]));
                if kind == RARE { put_codes(out, &stream, &mut unseen)? } else { out.put_integers(&stream)? }
            }
            out.end_block()?;
            (counts, row) = (&counts[rows..], row + rows);
            layout.first_rows.push(row as u32);
        }
        Ok(layout)
    }

    pub(super) fn is_sound(&self, rows: u32) -> bool {
        self.first_rows.first() == Some(&0)
            && self.first_rows.last() == Some(&rows)
            && self.first_rows.is_sorted_by(|first, next| first < next)
    }

    /// Cuts `rows` at the ends of pages, giving each page and its share of the rows.
    pub fn pages_of(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first_page = self.first_rows.partition_point(|&first| first as usize <= rows.start) - 1;
        let pages = self.first_rows[first_page..].windows(2).zip(first_page..);
        let shares =
            pages.map(move |(ends, page)| (page, rows.start.max(ends[0] as usize)..rows.end.min(ends[1] as usize)));
        shares.take_while(|(_, share)| !share.is_empty())
    }

    pub fn page(&self, column: &Column, page: usize) -> Result<Arc<ProsePage>> {
        column.load(self.first_block, page, |bytes| {
            let rows = self.first_rows[page] as usize..self.first_rows[page + 1] as usize;
            let page = ProsePage::decode(bytes, rows, column.header.dictionaries.each_ref().map(|kind| kind.entries))?;
            let size_bytes =
                page.heads.len() + 2 * page.frequent.len() + 4 * (page.rare.len() + KINDS * page.rows.len());
            Ok((page, size_bytes))
        })
    }
}

pub(crate) struct ProsePage {
    pub rows: Range<usize>,
    pub heads: Vec<u8>,
    pub frequent: Vec<u16>,
    pub rare: Vec<u32>,
    /// For each kind, where each row starts in its stream, and the stream's end. The heads are the common kind's.
    starts: [Vec<u32>; KINDS],
}

impl ProsePage {
    fn decode(bytes: &[u8], rows: Range<usize>, entries: [u32; KINDS]) -> Result<Self> {
        let mut block = BlockReader(bytes);
        let (counts, heads) = (block.integers(rows.len())?, block.bytes()?);
        let head_starts = running_totals(counts.into_iter());
        if head_starts[rows.len()] as usize != heads.len() || entries[COMMON] as usize > COMMON_MAX {
            return Err(Error::Corrupt("rows and symbols do not agree"));
        }
        let marks = [FREQUENT_HEAD, RARE_HEAD].map(|mark| masks_of(&heads, |head| head == mark));
        let frequent = block.integers(count_ones(&marks[0]))?;
        let rare = read_codes(&mut block, count_ones(&marks[1]), entries[RARE])?;
        let unused_heads = entries[COMMON] as u8..FREQUENT_HEAD;
        if heads.iter().fold(false, |any, head| any | unused_heads.contains(head))
            || frequent.iter().max().is_some_and(|&code| code >= entries[FREQUENT].min(FREQUENT_MAX as u32))
        {
            return Err(BAD_CODE);
        }
        let [frequent_starts, rare_starts] = marks.map(|marks| ranks(&marks, 0, &head_starts));
        let frequent = frequent.iter().map(|&code| code as u16).collect();
        Ok(Self { rows, heads, frequent, rare, starts: [head_starts, frequent_starts, rare_starts] })
    }

    /// Where each of `rows` starts in the stream of `kind`, and where the last ends.
    pub fn starts(&self, kind: Kind, rows: Range<usize>) -> &[u32] {
        &self.starts[kind][rows.start - self.rows.start..=rows.end - self.rows.start]
    }

    /// Appends the symbols of `rows` to `out`, numbered across the kinds, which start at `firsts`.
    #[inline]
    pub fn append_symbols(&self, rows: Range<usize>, firsts: [u32; KINDS], out: &mut Vec<u32>) {
        let (first, end) = (rows.start - self.rows.start, rows.end - self.rows.start);
        let [start, mut frequent, mut rare] = self.starts.each_ref().map(|starts| starts[first] as usize);
        out.extend(self.heads[start..self.starts[COMMON][end] as usize].iter().map(|&head| {
            if head == RARE_HEAD {
                rare += 1;
                return firsts[RARE] + self.rare[rare - 1];
            }
            let next_frequent = firsts[FREQUENT] + u32::from(self.frequent.get(frequent).copied().unwrap_or(0));
            frequent += usize::from(head == FREQUENT_HEAD);
            std::hint::select_unpredictable(head == FREQUENT_HEAD, next_frequent, head.into())
        }));
    }
}

/// A short symbol's text, and in the last byte its length and [`IS_TOKEN`]. All zero until it is first used.
type Spelling = [u8; 16];
const IS_TOKEN: u8 = 0x80;

/// Turns symbols back into text.
#[derive(Default)]
pub(crate) struct Speller {
    /// For the common and the frequent symbols.
    spellings: Vec<Spelling>,
    /// Those of one value, fetched ahead so that their cache misses overlap.
    fetched: Vec<Spelling>,
    text: Vec<u8>,
}

impl Speller {
    pub fn spell(&mut self, symbols: &[u32], firsts: [u32; KINDS], entries: &mut [Entries; KINDS]) -> Result<&[u8]> {
        const ROOM_PER_SYMBOL: usize = size_of::<Spelling>() + 1;
        self.spellings.resize((firsts[RARE] as usize).min(COMMON_MAX + FREQUENT_MAX), Spelling::default());
        self.fetched.clear();
        self.fetched
            .extend(symbols.iter().map(|&symbol| self.spellings.get(symbol as usize).copied().unwrap_or_default()));
        let (mut length, mut after_token, mut rest) = (0, 0, &self.fetched[..]);
        loop {
            let room = length + ROOM_PER_SYMBOL * rest.len();
            self.text.resize(self.text.len().max(room), 0);
            let text = &mut self.text[..];
            // Whole spellings are copied, and the next overwrites what lies past a symbol's end.
            while let Some(spelling @ [.., tag @ 1..=u8::MAX]) = rest.first() {
                let (out, space) = (&mut text[length..length + ROOM_PER_SYMBOL], usize::from((tag & after_token) >> 7));
                out[0] = b' ';
                out[space..space + size_of::<Spelling>()].copy_from_slice(spelling);
                (length, after_token, rest) = (length + space + usize::from(tag & !IS_TOKEN), *tag, &rest[1..]);
            }
            let Some(&symbol) = symbols.get(symbols.len() - rest.len()) else { return Ok(&self.text[..length]) };
            rest = &rest[1..];
            let kind = kind_of_symbol(symbol, firsts);
            let entry = entries[kind].get(symbol - firsts[kind])?;
            let token_bit = if entry.first().is_some_and(|&byte| is_token_byte(byte)) { IS_TOKEN } else { 0 };
            if let Some([bytes @ .., tag]) = self.spellings.get_mut(symbol as usize)
                && let Some(bytes) = bytes.get_mut(..entry.len())
            {
                bytes.copy_from_slice(entry);
                *tag = entry.len() as u8 | token_bit;
            }
            self.text[length] = b' ';
            length += usize::from(token_bit & after_token != 0);
            self.text.resize(self.text.len().max(length + entry.len()), 0);
            self.text[length..length + entry.len()].copy_from_slice(entry);
            (length, after_token) = (length + entry.len(), token_bit);
        }
    }
}

#[inline]
pub(crate) fn kind_of_symbol(symbol: u32, firsts: [u32; KINDS]) -> Kind {
    usize::from(symbol >= firsts[FREQUENT]) + usize::from(symbol >= firsts[RARE])
}
