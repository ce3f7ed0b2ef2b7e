//! Putting rows together again from their entries.

use std::ops::Range;
use std::sync::Arc;

use super::dictionary::{BAD_CODE, Entries};
use super::fill::fill_templates;
use super::prose::{ProsePage, Speller, kind_of_symbol};
use super::rows::{Codes, PAGE_ROWS, Variables, pages_of};
use super::{Column, Form, KINDS, Kind, NUMBER_SLOT, NUMBERS, TEMPLATES, WORDS, for_each_piece};
use crate::{Error, Result};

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
    /// The row read last, and for each kind the position after the variable read last.
    row: usize,
    resume: [usize; KINDS],
}

#[derive(Default)]
struct OpenProse {
    page: Option<Arc<ProsePage>>,
    symbols: Vec<u32>,
    speller: Speller,
}

impl OpenPage {
    /// The page of `row`, and the row within it.
    #[inline]
    fn of_row<'a>(open: &'a mut Option<Self>, column: &Column, row: usize) -> Result<(&'a mut Self, usize)> {
        let (number, row) = (row / PAGE_ROWS, row % PAGE_ROWS);
        open.take_if(|page| page.number != number);
        let page = match open {
            Some(page) => page,
            None => {
                let templates = column.templates(number)?;
                open.insert(Self { number, templates, variables: Default::default(), row, resume: [0; KINDS] })
            }
        };
        if row <= page.row {
            page.resume = [0; KINDS];
        }
        page.row = row;
        Ok((page, row))
    }

    /// The variables of `kind`, and where to resume among them.
    #[inline]
    fn variables(&mut self, column: &Column, kind: Kind) -> Result<(&Variables, &mut usize)> {
        let variables = match &mut self.variables[kind] {
            Some(variables) => variables,
            absent => absent.insert(column.variables(kind, self.number, &self.templates)?),
        };
        Ok((variables, &mut self.resume[kind]))
    }

    #[inline]
    fn next_variable(&mut self, column: &Column, kind: Kind, row: usize) -> Result<u32> {
        let (variables, resume) = self.variables(column, kind)?;
        let position = variables.seek(row, *resume);
        if variables.rows.get(position).map(|&owner| usize::from(owner)) != Some(row) {
            return Err(Error::Corrupt("a template has more slots than variables"));
        }
        *resume = position + 1;
        Ok(variables.codes.get(position))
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
        let mut streams: [Vec<u32>; KINDS] = std::array::from_fn(|_| Vec::with_capacity(2 * rows.len()));
        for run in rows.chunk_by(|row, next| row + 1 == *next) {
            self.append_codes(run[0] as usize..run[0] as usize + run.len(), &mut streams, &mut Vec::new())?;
        }
        fill_templates(&mut self.entries, &streams, out, ends)
    }

    /// Appends the template of `row` with only its words filled in, which spares the largest dictionary a visit.
    pub fn append_outline(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.fill_template(row, false, out)
    }

    #[inline]
    fn fill_template(&mut self, row: usize, fills_numbers: bool, out: &mut Vec<u8>) -> Result<()> {
        let (page, row) = OpenPage::of_row(&mut self.page, &self.column, row)?;
        let [templates, words, numbers] = &mut self.entries;
        for_each_piece(templates.get(page.templates.get(row))?, |piece, slot| {
            out.extend_from_slice(piece);
            match slot {
                None => {}
                Some(WORDS) => out.extend_from_slice(words.get(page.next_variable(&self.column, WORDS, row)?)?),
                Some(_) if !fills_numbers => out.push(NUMBER_SLOT),
                Some(_) => out.extend_from_slice(numbers.get(page.next_variable(&self.column, NUMBERS, row)?)?),
            }
            Ok(())
        })
    }

    /// The value of `row`, which may be rebuilt in `scratch`.
    #[inline]
    pub fn value<'a>(&'a mut self, row: usize, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        match self.column.form() {
            Form::Plain => {
                let (page, row) = OpenPage::of_row(&mut self.page, &self.column, row)?;
                self.entries[TEMPLATES].get(page.templates.get(row))
            }
            Form::Prose => self.prose.value(&self.column, row, &mut self.entries),
            Form::Templates => {
                scratch.clear();
                self.fill_template(row, true, scratch)?;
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
            let (page, _) = OpenPage::of_row(&mut self.page, column, number * PAGE_ROWS + within.start)?;
            page.templates.append_to(within.clone(), &mut streams[TEMPLATES]);
            page.row = within.end - 1;
            for kind in [WORDS, NUMBERS].into_iter().filter(|_| column.form() == Form::Templates) {
                let (variables, resume) = page.variables(column, kind)?;
                let start = variables.seek(within.start, *resume);
                *resume = variables.seek(within.end, start);
                variables.codes.append_to(start..*resume, &mut streams[kind]);
            }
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
