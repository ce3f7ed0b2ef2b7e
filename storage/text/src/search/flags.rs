//! A query's findings in the dictionaries, and how they carry over to rows.
//!
//! Each entry has a byte of flags: a bit for each clause that it meets, and [`SURE`] if any value made with it
//! matches. A row's flags are the union of its entries'.

use std::ops::Range;

use crate::Result;
use crate::bits::for_each_position;
use crate::column::rows::Codes;
use crate::column::{Column, KINDS, Kind, NUMBERS, TEMPLATES, WORDS};

pub(super) const SURE: u8 = 0x80;
pub(super) const CLAUSES_MAX: usize = 7;

/// A table this long can take any narrow code without a check of bounds.
const NARROW_CODES: usize = 1 << 16;

/// For each kind, the flags of every entry, or nothing if none has any.
#[derive(Default)]
pub(super) struct Flags([Vec<u8>; KINDS]);

impl Flags {
    /// The table of a kind that has `entries` entries.
    pub fn table(&mut self, kind: Kind, entries: usize) -> &mut [u8] {
        if self.0[kind].is_empty() {
            self.0[kind] = vec![0; entries.max(NARROW_CODES)];
        }
        &mut self.0[kind]
    }

    /// Sets `out` to the flags of the rows `rows` of `page`.
    pub fn of_rows(&self, column: &Column, page: usize, rows: Range<usize>, out: &mut [u8]) -> Result<()> {
        let templates = column.templates(page)?;
        look_up(&self.0[TEMPLATES], &templates, rows.clone(), out);
        let mut found = Vec::new();
        for kind in self.flagged_variables() {
            let variables = column.variables(kind, page, &templates)?;
            let start = variables.seek(rows.start, 0);
            let positions = start..variables.seek(rows.end, start);
            found.resize(positions.len(), 0);
            look_up(&self.0[kind], &variables.codes, positions.clone(), &mut found);
            let owners = &variables.rows[positions];
            for_each_position(&found, |flags| flags != 0, |at| out[usize::from(owners[at]) - rows.start] |= found[at]);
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
        let flags_of = |kind: Kind, code: u32| self.0[kind].get(code as usize).copied().unwrap_or(0);
        positions.clone().for_each(|at| out[at] = flags_of(TEMPLATES, templates.get(first_row + at)));
        for kind in self.flagged_variables() {
            let variables = column.variables(kind, page, &templates)?;
            for at in positions.clone() {
                variables.of_row(first_row + at).for_each(|slot| out[at] |= flags_of(kind, variables.codes.get(slot)));
            }
        }
        Ok(())
    }

    pub fn has_none_on(&self, kind: Kind) -> bool {
        self.0[kind].is_empty()
    }

    fn flagged_variables(&self) -> impl Iterator<Item = Kind> {
        [WORDS, NUMBERS].into_iter().filter(|&kind| !self.has_none_on(kind))
    }
}

fn look_up(table: &[u8], codes: &Codes, positions: Range<usize>, out: &mut [u8]) {
    let Some(narrow) = table.first_chunk::<NARROW_CODES>() else { return out.fill(0) };
    match codes {
        Codes::Narrow(codes) => gather(&codes[positions], out, |code| narrow[usize::from(code)]),
        Codes::Wide(codes) => gather(&codes[positions], out, |code| table[code as usize]),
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
