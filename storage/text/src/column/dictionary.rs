//! A list of strings in compressed pages. Each page holds the same power of two of entries, so a shift finds it.
//!
//! A page is one byte string: its entries, each followed by [`ENTRY_END`]. In a sorted list, each entry leaves out
//! what it shares with the one before, and a byte string of those lengths comes first.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::codec::{BlockReader, BlockWriter};
use super::{Column, ENTRY_END, Form, KINDS, Kind, NUMBER_SLOT, TEMPLATES};
use crate::bits::{for_each_one, masks_of};
use crate::query::{ByteSet, Needle};
use crate::{Error, Result};

/// Pages hold between half of this and all of it, on average. Larger ones compress better, and cost more for one row.
const PAGE_BYTES: usize = 16 * 1024;
const PAGE_SHIFT_MAX: u32 = 9;

/// An [`Entries`] lets go of its pages once they take this much, so that the cache's bound holds.
const HELD_BYTES_MAX: usize = 32 << 20;

/// So many entries are looked up together.
const FILTERED_ENTRIES: usize = 256;

pub(crate) const BAD_CODE: Error = Error::Corrupt("a code is outside its dictionary");

#[derive(Serialize, Deserialize)]
pub(crate) struct DictionaryLayout {
    pub entries: u32,
    pub first_block: u32,
    page_shift: u32,
    is_sorted: bool,
    page_bytes: Vec<ByteSet>,
}

impl DictionaryLayout {
    /// Writes the entries `entry(0)` to `entry(count - 1)`, which take about `total_bytes`.
    pub fn write<'a>(
        out: &mut BlockWriter,
        count: usize,
        total_bytes: usize,
        is_sorted: bool,
        entry: impl Fn(usize) -> &'a [u8],
    ) -> Result<Self> {
        let page_shift = (PAGE_BYTES * count / total_bytes.max(1)).max(1).ilog2().min(PAGE_SHIFT_MAX);
        let first_block = out.block_number();
        let mut layout = Self { entries: count as u32, first_block, page_shift, is_sorted, page_bytes: Vec::new() };
        let (mut shared_lengths, mut text) = (Vec::new(), Vec::new());
        for page in 0..count.div_ceil(1 << page_shift) {
            let mut previous: &[u8] = &[];
            for entry in layout.codes_of(page).map(&entry) {
                let shared = previous.iter().zip(entry).take(u8::MAX.into()).take_while(|(a, b)| a == b).count();
                if is_sorted {
                    shared_lengths.push(shared as u8);
                    previous = entry;
                }
                text.extend_from_slice(&entry[shared..]);
                text.push(ENTRY_END);
            }
            out.put_bytes(&shared_lengths)?;
            out.put_bytes(&text)?;
            out.end_block()?;
            layout.page_bytes.push(ByteSet::of(&text));
            shared_lengths.clear();
            text.clear();
        }
        Ok(layout)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.page_shift <= PAGE_SHIFT_MAX && self.entries.div_ceil(1 << self.page_shift) as usize == self.page_count()
    }

    pub fn page_count(&self) -> usize {
        self.page_bytes.len()
    }

    /// The page of an entry, and its place there.
    #[inline]
    pub fn locate(&self, code: u32) -> (usize, usize) {
        ((code >> self.page_shift) as usize, (code & ((1 << self.page_shift) - 1)) as usize)
    }

    pub fn codes_of(&self, page: usize) -> Range<usize> {
        page << self.page_shift..((page + 1) << self.page_shift).min(self.entries as usize)
    }

    pub fn page(&self, column: &Column, page: usize) -> Result<Arc<Page>> {
        column.load(self.first_block, page, |bytes| {
            let page = Page::decode(bytes, self.is_sorted, self.codes_of(page).len())?;
            let size_bytes = page.size_bytes();
            Ok((page, size_bytes))
        })
    }

    /// Calls `visit` with the place and the text of each entry of `page` that holds `needle`.
    pub fn for_each_holder(
        &self,
        column: &Column,
        page: usize,
        needle: &Needle,
        visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if !self.page_bytes.get(page).is_some_and(|&bytes| needle.may_occur_among(bytes)) {
            return Ok(());
        }
        let page = self.page(column, page)?;
        let mut next = 0;
        while let Some(found) = page.starts.get(next).and_then(|&from| needle.find(&page.text, from as usize)) {
            let place = next + page.starts[next + 1..].partition_point(|&start| start as usize <= found.start);
            visit(place, page.entry(place)?)?;
            next = place + 1;
        }
        Ok(())
    }
}

/// A decoded page. Between markers, its text is valid UTF-8.
pub(crate) struct Page {
    text: Vec<u8>,
    /// Where each entry starts, and the end of the text.
    starts: Vec<u32>,
    /// The slots of each entry in turn, counted from its start, and where each entry's begin. Empty without slots.
    slots: Vec<u32>,
    first_slots: Vec<u32>,
}

/// Some text, and whatever follows it in its page.
#[derive(Clone, Copy)]
pub(crate) struct Excerpt<'a> {
    pub onward: &'a [u8],
    pub length: usize,
}

impl Page {
    fn decode(bytes: &[u8], is_sorted: bool, entries: usize) -> Result<Self> {
        let mut block = BlockReader(bytes);
        let shared_lengths = block.bytes()?;
        let mut page = Self::split(block.bytes()?);
        if is_sorted {
            page = page.with_shared_prefixes(&shared_lengths)?;
        }
        if page.len() != entries || page.text.last() != Some(&ENTRY_END) {
            return Err(Error::Corrupt("a dictionary page has the wrong length"));
        }
        let is_ascii = page.text.iter().fold(true, |all, byte| all & !(0x80..NUMBER_SLOT).contains(byte));
        let mut pieces = page.text.split(|&byte| byte >= NUMBER_SLOT);
        if !is_ascii && pieces.any(|piece| simdutf8::basic::from_utf8(piece).is_err()) {
            return Err(Error::Corrupt("a dictionary entry is not UTF-8"));
        }
        if memchr::memchr2(super::WORD_SLOT, NUMBER_SLOT, &page.text).is_some() {
            page.find_slots();
        }
        Ok(page)
    }

    fn find_slots(&mut self) {
        let mut start = 0;
        self.first_slots.push(0);
        for_each_one(&masks_of(&self.text, |byte| byte >= NUMBER_SLOT), |at| match self.text[at] {
            ENTRY_END => {
                self.first_slots.push(self.slots.len() as u32);
                start = at + 1;
            }
            _ => self.slots.push((at - start) as u32),
        });
    }

    fn split(text: Vec<u8>) -> Self {
        let mut starts = vec![0];
        for_each_one(&masks_of(&text, |byte| byte == ENTRY_END), |end| starts.push(end as u32 + 1));
        Self { text, starts, slots: Vec::new(), first_slots: Vec::new() }
    }

    fn with_shared_prefixes(&self, shared_lengths: &[u8]) -> Result<Self> {
        let shared_bytes: usize = shared_lengths.iter().map(|&length| usize::from(length)).sum();
        let mut text = Vec::with_capacity(self.text.len() + shared_bytes);
        let (mut starts, mut previous) = (Vec::with_capacity(self.starts.len()), 0);
        starts.push(0);
        for (bounds, &shared) in self.starts.windows(2).zip(shared_lengths) {
            let (start, shared) = (text.len(), usize::from(shared));
            if shared > 0 && previous + shared >= start {
                return Err(Error::Corrupt("an entry shares more than there is"));
            }
            text.extend_from_within(previous..previous + shared);
            text.extend_from_slice(&self.text[bounds[0] as usize..bounds[1] as usize]);
            starts.push(text.len() as u32);
            previous = start;
        }
        Ok(Self { text, starts, slots: Vec::new(), first_slots: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn entry(&self, place: usize) -> Result<&[u8]> {
        match self.starts.get(place..place + 2) {
            Some(&[start, next]) => Ok(&self.text[start as usize..next as usize - 1]),
            _ => Err(BAD_CODE),
        }
    }

    #[inline]
    pub fn excerpt(&self, place: usize) -> Result<Excerpt<'_>> {
        let length = self.entry(place)?.len();
        Ok(Excerpt { onward: &self.text[self.starts[place] as usize..], length })
    }

    #[inline]
    pub fn slots(&self, place: usize) -> &[u32] {
        match self.first_slots.get(place..place + 2) {
            Some(&[first, end]) => &self.slots[first as usize..end as usize],
            _ => &[],
        }
    }

    /// The place in a sorted page of the entry that `compare` finds equal.
    pub fn position(&self, compare: impl Fn(&[u8]) -> std::cmp::Ordering) -> Option<usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match compare(self.entry(middle).ok()?) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        None
    }

    fn size_bytes(&self) -> usize {
        self.text.capacity() + 4 * (self.starts.capacity() + self.slots.capacity() + self.first_slots.capacity())
    }
}

/// Random access to one of a column's dictionaries. It holds on to pages, to spare the shared cache a visit per row.
pub(crate) struct Entries {
    column: Column,
    kind: Kind,
    pages: Vec<Option<Arc<Page>>>,
    held_bytes: usize,
}

impl Entries {
    pub fn of_all_kinds(column: &Column) -> [Self; KINDS] {
        std::array::from_fn(|kind| Self { column: column.clone(), kind, pages: Vec::new(), held_bytes: 0 })
    }

    /// Only the entries of a column of templates have slots; all else is valid UTF-8.
    #[inline]
    pub fn get(&mut self, code: u32) -> Result<&[u8]> {
        let (page, place) = self.column.header.dictionaries[self.kind].locate(code);
        if !matches!(self.pages.get(page), Some(Some(_))) {
            self.make_room();
            self.hold(page)?;
        }
        self.pages[page].as_ref().ok_or(BAD_CODE)?.entry(place)
    }

    /// What `read` makes of the page and the place of each of `codes`.
    #[inline]
    pub fn find_all<'a, T>(&'a mut self, codes: &[u32], read: impl Fn(&'a Page, usize) -> Result<T>) -> Result<Vec<T>> {
        self.make_room();
        let layout = &self.column.header.dictionaries[self.kind];
        let pages = codes.iter().map(|&code| layout.locate(code).0);
        let mut missing: Vec<usize> = pages.filter(|&page| !matches!(self.pages.get(page), Some(Some(_)))).collect();
        missing.sort_unstable();
        missing.dedup();
        if missing.len() > 1 {
            self.column.will_load(missing.iter().map(|&page| (layout.first_block, page)));
        }
        missing.into_iter().try_for_each(|page| self.hold(page))?;
        let this: &'a Self = self;
        let (layout, mut found) = (&this.column.header.dictionaries[this.kind], Vec::with_capacity(codes.len()));
        for &code in codes {
            let (page, place) = layout.locate(code);
            found.push(read(this.pages[page].as_deref().ok_or(BAD_CODE)?, place)?);
        }
        Ok(found)
    }

    /// The `codes` whose entries pass `test`.
    pub fn filter(&mut self, codes: &[u32], test: impl Fn(&[u8]) -> bool) -> Result<Vec<u32>> {
        let mut kept = Vec::new();
        for codes in codes.chunks(FILTERED_ENTRIES) {
            let entries = self.find_all(codes, Page::entry)?;
            // Touching them first lets their cache misses overlap.
            std::hint::black_box(entries.iter().filter_map(|entry| entry.first()).fold(0, |sum, byte| sum ^ byte));
            kept.extend(codes.iter().zip(entries).filter(|(_, entry)| test(entry)).map(|(code, _)| code));
        }
        Ok(kept)
    }

    fn make_room(&mut self) {
        if self.held_bytes > HELD_BYTES_MAX {
            self.pages.clear();
            self.held_bytes = 0;
        }
    }

    #[cold]
    fn hold(&mut self, number: usize) -> Result<()> {
        let layout = &self.column.header.dictionaries[self.kind];
        if number >= layout.page_count() {
            return Err(BAD_CODE);
        }
        let page = layout.page(&self.column, number)?;
        if !page.slots.is_empty() && (self.kind != TEMPLATES || self.column.form() != Form::Templates) {
            return Err(Error::Corrupt("a slot outside a template"));
        }
        self.held_bytes += page.size_bytes();
        self.pages.resize(layout.page_count(), None);
        self.pages[number] = Some(page);
        Ok(())
    }
}
