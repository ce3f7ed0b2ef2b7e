//! A query's findings in the dictionaries, carried over to some rows by a pass over their codes.
//!
//! Each entry has a byte of flags: a bit for each clause that it meets, and [`SURE`] if any value made with it
//! matches. A row's flags are the union of its entries'.

use std::ops::Range;

use super::entries::Findings;
use crate::Result;
use crate::bits::{count_ones, for_each_one, masks_of, ones, ranks, sparse_masks_of};
use crate::column::prose::{COMMON, FREQUENT, ProsePage, RARE};
use crate::column::rows::Codes;
use crate::column::{Column, KINDS, Kind, NUMBERS, TEMPLATES, WORDS};

pub(super) const SURE: u8 = 0x80;
pub(super) const CLAUSES_MAX: usize = 7;

/// A table this long can take any narrow code without a check of bounds.
const NARROW_CODES: usize = 1 << 16;

/// Up to this many flagged entries, comparing all codes with each beats looking each code up.
const COMPARED_ENTRIES_MAX: usize = 6;

/// With fewer flagged codes than one in this many rows, each finds its row by a search.
const SPARSE_ROWS_PER_CODE: usize = 16;

/// With more than one in this many, the searches would miss the cache more often than a pass over all rows does.
const PRELOADED_ROWS_PER_CODE: usize = 1024;
const CACHE_LINE_STARTS: usize = 16;

pub(super) struct Flags([Table; KINDS]);

/// The flags of the entries of one kind.
#[derive(Default)]
struct Table {
    /// The entries that have any, while they are few.
    few: Vec<(u32, u8)>,
    /// From then on, for every entry.
    all: Vec<u8>,
    union: u8,
}

/// A code in a stream.
trait Code: Copy + Eq + Into<u32> + TryFrom<u32> {}
impl<T: Copy + Eq + Into<u32> + TryFrom<u32>> Code for T {}

impl Table {
    /// Adds `flag` to `codes`, which are among `entries`.
    fn add(&mut self, codes: &[u32], flag: u8, entries: usize) {
        self.union |= if codes.is_empty() { 0 } else { flag };
        if self.all.is_empty() && self.few.len() + codes.len() > COMPARED_ENTRIES_MAX {
            self.all = vec![0; entries.max(NARROW_CODES)];
            self.few.drain(..).for_each(|(code, flags)| self.all[code as usize] = flags);
        }
        for &code in codes {
            match (self.all.get_mut(code as usize), self.few.iter_mut().find(|(known, _)| *known == code)) {
                (Some(flags), _) | (_, Some((_, flags))) => *flags |= flag,
                _ => self.few.push((code, flag)),
            }
        }
    }

    #[inline]
    fn get(&self, code: u32) -> u8 {
        let among_few = || self.few.iter().find(|(known, _)| *known == code).map_or(0, |(_, flags)| *flags);
        self.all.get(code as usize).copied().unwrap_or_else(among_few)
    }

    fn is_empty(&self) -> bool {
        self.union == 0
    }

    fn union_of<T: Code>(&self, codes: &[T]) -> u8 {
        codes.iter().fold(0, |flags, &code| flags | self.get(code.into()))
    }

    /// Calls `visit` with some flags and the codes that have them, until all flags of all codes are told.
    fn for_each_mask<T: Code>(&self, codes: &[T], mut visit: impl FnMut(u8, &[u64])) {
        if self.all.is_empty() {
            for (wanted, flags) in self.few.iter().filter_map(|&(code, flags)| Some((T::try_from(code).ok()?, flags))) {
                visit(flags, &sparse_masks_of(codes, move |code| code == wanted));
            }
            return;
        }
        let mut found = vec![0; codes.len()];
        self.look_up(codes, &mut found);
        for flag in ones(self.union.into()).map(|bit| 1 << bit) {
            visit(flag, &masks_of(&found, move |flags| flags & flag != 0));
        }
    }

    /// Sets `out` to the flags of `codes`.
    fn look_up<T: Code>(&self, codes: &[T], out: &mut [u8]) {
        match self.all.first_chunk::<NARROW_CODES>() {
            Some(narrow) if size_of::<T>() <= 2 => {
                gather(codes, out, |code| narrow[code.into() as usize % NARROW_CODES])
            }
            Some(_) => gather(codes, out, |code| self.all[code.into() as usize]),
            None => self.for_each_mask(codes, |flags, masks| for_each_one(masks, |at| out[at] |= flags)),
        }
    }

    /// Adds the flags of `codes` to those of the rows that start at `starts` among them.
    fn add_to_rows<T: Code>(&self, codes: &[T], starts: &[u32], out: &mut [u8]) {
        if self.is_empty() {
            return;
        }
        let first = starts[0];
        self.for_each_mask(&codes[first as usize..starts[out.len()] as usize], |flags, masks| {
            let count = count_ones(masks);
            if count * SPARSE_ROWS_PER_CODE < out.len() {
                if count * PRELOADED_ROWS_PER_CODE > out.len() {
                    std::hint::black_box(starts.iter().step_by(CACHE_LINE_STARTS).fold(0, |sum, start| sum ^ start));
                }
                let row_of = |at: usize| starts.partition_point(|&start| start <= first + at as u32) - 1;
                return for_each_one(masks, |at| out[row_of(at)] |= flags);
            }
            let before = ranks(masks, first, starts);
            for (out, (before, after)) in out.iter_mut().zip(before.iter().zip(&before[1..])) {
                *out |= if before == after { 0 } else { flags };
            }
        });
    }
}

impl Flags {
    pub fn new(column: &Column, findings: &Findings) -> Self {
        let flagged = findings.clauses.iter().zip((0..).map(|bit| 1 << bit)).chain([(&findings.sure, SURE)]);
        Self(std::array::from_fn(|kind| {
            let (mut table, entries) = (Table::default(), column.header.dictionaries[kind].entries as usize);
            flagged.clone().for_each(|(codes, flag)| table.add(&codes[kind], flag, entries));
            table
        }))
    }

    /// Sets `out`, which is clear, to the flags of the rows `rows` of `page`.
    pub fn of_rows(&self, column: &Column, page: usize, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let templates = column.templates(page)?;
        match &*templates {
            Codes::Narrow(codes) => self.0[TEMPLATES].look_up(&codes[rows.clone()], out),
            Codes::Wide(codes) => self.0[TEMPLATES].look_up(&codes[rows.clone()], out),
        }
        for kind in self.flagged_variables() {
            let variables = column.variables(kind, page, &templates)?;
            let mut starts = Vec::new();
            variables.starts.append_to(rows.start..rows.end + 1, &mut starts);
            match &variables.codes {
                Codes::Narrow(codes) => self.0[kind].add_to_rows(codes, &starts, out),
                Codes::Wide(codes) => self.0[kind].add_to_rows(codes, &starts, out),
            }
        }
        Ok(())
    }

    /// Like [`of_rows`](Self::of_rows) for a few of the rows, given by their ascending positions in `out`.
    pub fn of_few_rows(
        &self,
        column: &Column,
        page: usize,
        first_row: usize,
        positions: impl Iterator<Item = usize> + Clone,
        out: &mut [u8],
    ) -> Result<()> {
        let templates = column.templates(page)?;
        positions.clone().for_each(|at| out[at] = self.0[TEMPLATES].get(templates.get(first_row + at)));
        for kind in self.flagged_variables() {
            let variables = column.variables(kind, page, &templates)?;
            for at in positions.clone() {
                variables
                    .of_rows(&(first_row + at..first_row + at + 1))
                    .for_each(|slot| out[at] |= self.0[kind].get(variables.codes.get(slot)));
            }
        }
        Ok(())
    }

    /// Sets `out`, which is clear, to the flags of `rows`, which lie in `page`.
    pub fn of_prose(&self, page: &ProsePage, rows: Range<usize>, out: &mut [u8]) {
        // The marks among the heads are beyond all common codes, so they have no flags.
        self.0[COMMON].add_to_rows(&page.heads, page.starts(COMMON, rows.clone()), out);
        self.0[FREQUENT].add_to_rows(&page.frequent, page.starts(FREQUENT, rows.clone()), out);
        self.0[RARE].add_to_rows(&page.rare, page.starts(RARE, rows), out);
    }

    /// The flags of one `row` of `page`.
    pub fn of_prose_row(&self, page: &ProsePage, row: usize) -> u8 {
        let span = |kind: Kind| match (self.0[kind].is_empty(), page.starts(kind, row..row + 1)) {
            (false, &[start, end]) => start as usize..end as usize,
            _ => 0..0,
        };
        self.0[COMMON].union_of(&page.heads[span(COMMON)])
            | self.0[FREQUENT].union_of(&page.frequent[span(FREQUENT)])
            | self.0[RARE].union_of(&page.rare[span(RARE)])
    }

    fn flagged_variables(&self) -> impl Iterator<Item = Kind> {
        [WORDS, NUMBERS].into_iter().filter(|&kind| !self.0[kind].is_empty())
    }
}

/// Eight at a time, which gives the processor independent loads and one store.
#[inline(always)]
fn gather<T: Copy>(codes: &[T], out: &mut [u8], flags_of: impl Fn(T) -> u8) {
    let ((code_groups, last_codes), (out_groups, last_out)) = (codes.as_chunks::<8>(), out.as_chunks_mut::<8>());
    out_groups
        .iter_mut()
        .zip(code_groups)
        .for_each(|(out, codes)| *out = std::array::from_fn(|at| flags_of(codes[at])));
    last_out.iter_mut().zip(last_codes).for_each(|(out, &code)| *out = flags_of(code));
}
