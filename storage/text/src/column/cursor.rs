//! Putting rows together again from their template and variables.

use std::sync::Arc;

use super::dictionary::Entries;
use super::rows::{Codes, PAGE_ROWS, Shape, Variables};
use super::{Column, KINDS, Kind, NUMBER_SLOT, NUMBERS, TEMPLATES, WORDS, for_each_piece};
use crate::{Error, Result};

/// Finds the entries of any row. It is fastest when rows ascend.
pub(crate) struct Cursor {
    pub column: Column,
    pub entries: [Entries; KINDS],
    page: Option<OpenPage>,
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

impl OpenPage {
    #[inline]
    fn next_variable(&mut self, column: &Column, kind: Kind, row: usize) -> Result<u32> {
        let variables = match &mut self.variables[kind] {
            Some(variables) => variables,
            absent => absent.insert(column.variables(kind, self.number, &self.templates)?),
        };
        let position = variables.seek(row, self.resume[kind]);
        if variables.rows.get(position).map(|&owner| usize::from(owner)) != Some(row) {
            return Err(Error::Corrupt("a template has more slots than variables"));
        }
        self.resume[kind] = position + 1;
        Ok(variables.codes.get(position))
    }
}

impl Cursor {
    pub fn new(column: &Column) -> Self {
        Self { column: column.clone(), entries: Entries::of_all_kinds(column), page: None }
    }

    /// Appends the value of `row` to `out`. A NULL is empty.
    #[inline]
    pub fn append(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.append_with(row, true, out)
    }

    /// Appends the template of `row` with only its words filled in, which spares the largest dictionary a visit.
    pub fn append_outline(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        self.append_with(row, false, out)
    }

    #[inline]
    fn append_with(&mut self, row: usize, fills_numbers: bool, out: &mut Vec<u8>) -> Result<()> {
        let (page, row) = Self::start_row(&mut self.page, &self.column, row)?;
        let [templates, words, numbers] = &mut self.entries;
        let template = templates.get(page.templates.get(row))?;
        if self.column.is_plain() {
            out.extend_from_slice(template);
            return Ok(());
        }
        for_each_piece(template, |piece, slot| {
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

    /// The value of `row`, which is rebuilt in `scratch` unless it is stored whole.
    #[inline]
    pub fn value<'a>(&'a mut self, row: usize, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if self.column.is_plain() {
            let (page, row) = Self::start_row(&mut self.page, &self.column, row)?;
            return self.entries[TEMPLATES].get(page.templates.get(row));
        }
        scratch.clear();
        self.append(row, scratch)?;
        Ok(scratch)
    }

    /// Calls `visit` with the code of `row`'s template, which returns its shape, and then with its variables' codes.
    #[inline]
    pub fn for_each_code(
        &mut self,
        row: usize,
        mut visit: impl FnMut(&mut Entries, Kind, u32) -> Result<Shape>,
    ) -> Result<()> {
        let (page, row) = Self::start_row(&mut self.page, &self.column, row)?;
        let shape = visit(&mut self.entries[TEMPLATES], TEMPLATES, page.templates.get(row))?;
        for kind in [WORDS, NUMBERS] {
            for _ in 0..shape[kind] {
                visit(&mut self.entries[kind], kind, page.next_variable(&self.column, kind, row)?)?;
            }
        }
        Ok(())
    }

    /// The page of `row`, and the row within it.
    #[inline]
    fn start_row<'a>(open: &'a mut Option<OpenPage>, column: &Column, row: usize) -> Result<(&'a mut OpenPage, usize)> {
        let (number, row) = (row / PAGE_ROWS, row % PAGE_ROWS);
        open.take_if(|page| page.number != number);
        let page = match open {
            Some(page) => page,
            None => {
                let templates = column.templates(number)?;
                open.insert(OpenPage { number, templates, variables: Default::default(), row, resume: [0; KINDS] })
            }
        };
        if row <= page.row {
            page.resume = [0; KINDS];
        }
        page.row = row;
        Ok((page, row))
    }
}
