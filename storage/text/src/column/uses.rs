//! For each entry of one kind, the rows that use it. With the index, which leads from a token to its entries, this
//! finds the rows of a common word in time that follows their number, and not that of all rows.
//!
//! A page holds the lists of consecutive entries. Layout: how many gaps each list has; how far each list's first row
//! lies after that of the list before; and the gaps, two bytes each. They are not compressed, since a common word has
//! entries in nearly every page.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Column;
use super::codec::{BlockReader, BlockWriter};
use super::dictionary::BAD_CODE;
use crate::{Error, Result};

/// A page ends with the list that takes it to this size in memory.
const PAGE_BYTES: usize = 48 * 1024;

const CACHE_LINE_GAPS: usize = 32;

/// A gap that leads to no row, but only part of the way to one.
const FAR: u16 = u16::MAX;

#[derive(Serialize, Deserialize)]
pub(crate) struct UsesLayout {
    first_block: u32,
    /// The first entry of each page, and the number of entries.
    first_codes: Vec<u32>,
}

impl UsesLayout {
    /// The lists ascend and are not empty. So do their first rows, as entries are numbered by first appearance.
    pub fn write<'a>(out: &mut BlockWriter, lists: impl Iterator<Item = &'a [u32]>) -> Result<Self> {
        let (mut layout, mut lists) =
            (Self { first_block: out.block_number(), first_codes: vec![0] }, lists.peekable());
        let mut code = 0;
        while lists.peek().is_some() {
            let (mut lengths, mut first_gaps, mut gaps, mut last_first) = (Vec::new(), Vec::new(), Vec::new(), 0);
            while let Some(rows) = lists.next_if(|_| size_of::<List>() * lengths.len() + 2 * gaps.len() < PAGE_BYTES) {
                let start = gaps.len();
                for pair in rows.windows(2) {
                    let mut gap = pair[1] - pair[0];
                    while gap >= u32::from(FAR) {
                        gaps.push(FAR.to_le_bytes());
                        gap -= u32::from(FAR);
                    }
                    gaps.push((gap as u16).to_le_bytes());
                }
                lengths.push((gaps.len() - start) as u32);
                first_gaps.push(rows[0] - std::mem::replace(&mut last_first, rows[0]));
            }
            out.put_integers(&lengths)?;
            out.put_integers(&first_gaps)?;
            out.put_rest(gaps.as_flattened());
            out.end_block()?;
            code += lengths.len() as u32;
            layout.first_codes.push(code);
        }
        Ok(layout)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.first_codes.first() == Some(&0) && self.first_codes.is_sorted_by(|first, next| first < next)
    }

    /// Sets the bits of the rows that use any of `codes`, which ascend.
    pub fn mark(&self, column: &Column, mut codes: &[u32], bits: &mut [u64]) -> Result<()> {
        let page_of = |code: u32| self.first_codes.partition_point(|&first| first <= code) - 1;
        let pages = codes.chunk_by(|code, next| page_of(*code) == page_of(*next));
        column.will_load(pages.map(|codes| (self.first_block, page_of(codes[0]))));
        while let Some(&code) = codes.first() {
            let number = page_of(code);
            let Some(&[first, end]) = self.first_codes.get(number..number + 2) else { return Err(BAD_CODE) };
            let (inside, rest) = codes.split_at(codes.partition_point(|&code| code < end));
            let page = self.page(column, number, (end - first) as usize)?;
            page.mark(inside.iter().map(|code| (code - first) as usize), bits)?;
            codes = rest;
        }
        Ok(())
    }

    fn page(&self, column: &Column, number: usize, entries: usize) -> Result<Arc<UsesPage>> {
        column.load(self.first_block, number, |bytes| {
            let page = UsesPage::decode(bytes, entries)?;
            let size_bytes = size_of_val(&page.lists[..]) + size_of_val(&page.gaps[..]);
            Ok((page, size_bytes))
        })
    }
}

struct UsesPage {
    lists: Vec<List>,
    gaps: Vec<[u8; 2]>,
}

struct List {
    first_row: u32,
    start: u32,
    end: u32,
}

impl UsesPage {
    fn decode(bytes: &[u8], entries: usize) -> Result<Self> {
        let mut block = BlockReader(bytes);
        let (lengths, first_gaps) = (block.integers(entries)?, block.integers(entries)?);
        let (mut first_row, mut end) = (0u32, 0u32);
        let list = |(length, gap): (u32, u32)| {
            let start = end;
            (first_row, end) = (first_row.wrapping_add(gap), end.saturating_add(length));
            List { first_row, start, end }
        };
        let (lists, gaps) = (lengths.into_iter().zip(first_gaps).map(list).collect(), block.0.as_chunks().0.to_vec());
        if end as usize == gaps.len() { Ok(Self { lists, gaps }) } else { Err(Error::Corrupt("uses are missing")) }
    }

    fn gaps_of(&self, list: &List) -> &[[u8; 2]] {
        &self.gaps[list.start as usize..list.end as usize]
    }

    fn mark(&self, places: impl Iterator<Item = usize> + Clone, bits: &mut [u64]) -> Result<()> {
        const OUTSIDE: Error = Error::Corrupt("a use lies outside its column");
        // Touching the lists first, in a loop whose branches do not wait for them, lets their cache misses overlap.
        let lists = places.map(|place| &self.lists[place]);
        let lines = lists.clone().flat_map(|list| self.gaps_of(list).iter().step_by(CACHE_LINE_GAPS));
        std::hint::black_box(lines.fold(0, |sum, gap| sum ^ gap[0]));
        for list in lists {
            let mut row = list.first_row as usize;
            let Some(word) = bits.get_mut(row / 64) else { return Err(OUTSIDE) };
            *word |= 1 << (row % 64);
            for gap in self.gaps_of(list).iter().map(|gap| u16::from_le_bytes(*gap)) {
                row += usize::from(gap);
                let Some(word) = bits.get_mut(row / 64) else { return Err(OUTSIDE) };
                *word |= u64::from(gap != FAR) << (row % 64);
            }
        }
        Ok(())
    }
}
