//! Putting rows together again from their entries.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::dictionary::{BAD_CODE, Entries};
use super::fill::fill_templates;
use super::prose::{ProsePage, Speller, kind_of_symbol};
use super::rows::{Codes, PAGE_ROWS, Variables, pages_of};
use super::{Column, Form, KINDS, Kind, NUMBERS, TEMPLATES, WORDS};
use crate::Result;

/// How many rows to give [`Cursor::append_all`] at a time: enough for cache misses to overlap, and no more.
pub(crate) const FILLED_ROWS: usize = 256;

/// Finds the entries of any row. It is fastest when rows ascend.
pub(crate) struct Cursor {
    pub column: Column,
    pub entries: [Entries; KINDS],
    page: Option<OpenPage>,
    prose: OpenProse,
}

struct OpenPage {
    number: usize,
    templates: Arc<Codes>,
    /// Loaded on first use.
    variables: [Option<Arc<Variables>>; KINDS],
}

#[derive(Default)]
struct OpenProse {
    page: Option<Arc<ProsePage>>,
    symbols: Vec<u32>,
    speller: Speller,
}

impl OpenPage {
    #[inline]
    fn of<'a>(open: &'a mut Option<Self>, column: &Column, number: usize) -> Result<&'a mut Self> {
        open.take_if(|page| page.number != number);
        Ok(match open {
            Some(page) => page,
            None => open.insert(Self { number, templates: column.templates(number)?, variables: Default::default() }),
        })
    }

    /// Appends the codes of some `runs` of rows to the first `streams`. One step is taken for all runs before the next,
    /// which lets their cache misses overlap.
    fn append_codes(&mut self, column: &Column, runs: &[Range<usize>], streams: &mut [Vec<u32>]) -> Result<()> {
        runs.iter().for_each(|rows| self.templates.append_to(rows.clone(), &mut streams[TEMPLATES]));
        for (kind, stream) in streams.iter_mut().enumerate().skip(WORDS) {
            let variables = match &mut self.variables[kind] {
                Some(variables) => variables,
                absent => absent.insert(column.variables(kind, self.number, &self.templates)?),
            };
            let spans: SmallVec<[_; 8]> = runs.iter().map(|rows| variables.of_rows(rows)).collect();
            black_box(spans.iter().fold(0, |sum, span| sum ^ variables.codes.near(span.start)));
            spans.into_iter().for_each(|span| variables.codes.append_to(span, stream));
        }
        Ok(())
    }
}

impl OpenProse {
    fn page<'a>(open: &'a mut Option<Arc<ProsePage>>, column: &Column, row: usize) -> Result<&'a ProsePage> {
        open.take_if(|page| !page.rows.contains(&row));
        if let Some(page) = open {
            return Ok(page);
        }
        let layout = column.prose().ok_or(BAD_CODE)?;
        let (number, _) = layout.pages_of(row..row + 1).next().ok_or(BAD_CODE)?;
        Ok(open.insert(layout.page(column, number)?))
    }

    fn value(&mut self, column: &Column, row: usize, entries: &mut [Entries; KINDS]) -> Result<&[u8]> {
        let firsts = column.first_entries();
        self.symbols.clear();
        Self::page(&mut self.page, column, row)?.append_symbols(row..row + 1, firsts, &mut self.symbols);
        self.speller.spell(&self.symbols, firsts, entries)
    }
}

impl Cursor {
    pub fn new(column: &Column) -> Self {
        Self { column: column.clone(), entries: Entries::of_all_kinds(column), page: None, prose: OpenProse::default() }
    }

    /// Appends the values of `rows` to `out`, and where each ends to `ends`. A NULL is empty.
    pub fn append_all(&mut self, rows: &[u32], out: &mut Vec<u8>, ends: &mut Vec<usize>) -> Result<()> {
        if self.column.form() != Form::Templates {
            for &row in rows {
                out.extend_from_slice(self.value(row as usize, &mut Vec::new())?);
                ends.push(out.len());
            }
            return Ok(());
        }
        self.fill(rows, KINDS, out, ends)
    }

    /// Like [`append_all`](Self::append_all) for templates with only their words filled in, which spares the largest
    /// dictionary a visit.
    pub fn append_outlines(&mut self, rows: &[u32], out: &mut Vec<u8>, ends: &mut Vec<usize>) -> Result<()> {
        self.fill(rows, NUMBERS, out, ends)
    }

    /// Fills in the first `kinds`.
    fn fill(&mut self, rows: &[u32], kinds: usize, out: &mut Vec<u8>, ends: &mut Vec<usize>) -> Result<()> {
        let mut streams: [Vec<u32>; KINDS] = std::array::from_fn(|_| Vec::with_capacity(2 * rows.len()));
        let page_of = |row: &u32| *row as usize / PAGE_ROWS;
        for rows in rows.chunk_by(|row, next| page_of(row) == page_of(next)) {
            let within = |run: &[u32]| run[0] as usize % PAGE_ROWS..run[0] as usize % PAGE_ROWS + run.len();
            let runs: Vec<_> = rows.chunk_by(|row, next| row + 1 == *next).map(within).collect();
            if self.page.as_ref().is_none_or(|open| open.number != page_of(&rows[0])) {
                self.column.will_load_codes(page_of(&rows[0]), kinds);
            }
            let page = OpenPage::of(&mut self.page, &self.column, page_of(&rows[0]))?;
            page.append_codes(&self.column, &runs, &mut streams[..kinds])?;
        }
        fill_templates(&mut self.entries, &streams[..kinds], out, ends)
    }

    /// The value of `row`, which may be rebuilt in `scratch`.
    #[inline]
    pub fn value<'a>(&'a mut self, row: usize, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        match self.column.form() {
            Form::Plain => {
                let page = OpenPage::of(&mut self.page, &self.column, row / PAGE_ROWS)?;
                self.entries[TEMPLATES].get(page.templates.get(row % PAGE_ROWS))
            }
            Form::Prose => self.prose.value(&self.column, row, &mut self.entries),
            Form::Templates => {
                scratch.clear();
                self.fill(&[row as u32], KINDS, scratch, &mut Vec::new())?;
                Ok(scratch)
            }
        }
    }

    /// Appends the codes of `rows` to the streams of their kinds. Prose has one stream here, in which its symbols are
    /// numbered across the kinds, and appends how many each row has to `symbol_counts`.
    pub fn append_codes(
        &mut self,
        mut rows: Range<usize>,
        streams: &mut [Vec<u32>; KINDS],
        symbol_counts: &mut Vec<u32>,
    ) -> Result<()> {
        let column = &self.column;
        while column.form() == Form::Prose && !rows.is_empty() {
            let page = OpenProse::page(&mut self.prose.page, column, rows.start)?;
            let share = rows.start..rows.end.min(page.rows.end);
            symbol_counts.extend(page.starts(0, share.clone()).windows(2).map(|ends| ends[1] - ends[0]));
            page.append_symbols(share.clone(), column.first_entries(), &mut streams[0]);
            rows.start = share.end;
        }
        for (number, within) in pages_of(rows).filter(|(_, within)| !within.is_empty()) {
            let kinds = if column.form() == Form::Templates { KINDS } else { 1 };
            OpenPage::of(&mut self.page, column, number)?.append_codes(column, &[within], &mut streams[..kinds])?;
        }
        Ok(())
    }

    /// No code that [`append_codes`](Self::append_codes) gives for `kind` is this large.
    pub fn code_limit(&self, kind: Kind) -> usize {
        let counts = self.column.header.dictionaries.each_ref().map(|layout| layout.entries as usize);
        match self.column.form() {
            Form::Prose if kind == 0 => counts.iter().sum(),
            Form::Prose => 0,
            _ => counts[kind],
        }
    }

    /// The entry of a code that [`append_codes`](Self::append_codes) gave.
    #[inline]
    pub fn entry(&mut self, kind: Kind, code: u32) -> Result<&[u8]> {
        if self.column.form() != Form::Prose {
            return self.entries[kind].get(code);
        }
        let firsts = self.column.first_entries();
        let kind = kind_of_symbol(code, firsts);
        self.entries[kind].get(code - firsts[kind])
    }
}
