//! The part of a search that works on dictionaries: finding the entries that meet each clause, and flagging them.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::Search;
use super::flags::{Flags, SURE};
use crate::Result;
use crate::column::cursor::Cursor;
use crate::column::index::{Occurrences, Zones};
use crate::column::{Form, KINDS, Kind, TEMPLATES};
use crate::query::{Clause, Needle};

/// Entries are read to sharpen their flags if there is at most one for this many rows, or if they are few anyway.
const ROWS_PER_INSPECTED_ENTRY: usize = 64;
const INSPECTED_ENTRIES_MIN: usize = 1024;

impl Search {
    pub(super) fn occurrences(&self) -> Result<&Vec<Occurrences>> {
        self.occurrences.get(|| {
            let find = |clause: &Clause| match &self.column.header.index {
                Some(index) if self.is_indexed => index.find(&self.column, clause),
                _ => self.scan_dictionaries(clause),
            };
            self.requirements.clauses.iter().map(find).collect()
        })
    }

    fn scan_dictionaries(&self, needles: &[Needle]) -> Result<Occurrences> {
        let mut entries = RoaringBitmap::new();
        for (kind, layout) in self.column.header.dictionaries.iter().enumerate() {
            for page in 0..layout.page_count() {
                let first = self.entries_of(kind).start + layout.codes_of(page).start as u32;
                for needle in needles {
                    layout.for_each_holder(&self.column, page, needle, &mut |place, _| {
                        entries.insert(first + place as u32);
                        Ok(())
                    })?;
                }
            }
        }
        Ok(Occurrences { zones: Zones::MAX, entries })
    }

    /// The numbers that the entries of `kind` have among those of all kinds.
    fn entries_of(&self, kind: Kind) -> Range<u32> {
        let first = self.column.first_entries()[kind];
        first..first + self.column.header.dictionaries[kind].entries
    }

    pub(super) fn flag_entries(&self) -> Result<Flags> {
        let (mut flags, mut cursor) = (Flags::default(), Cursor::new(&self.column));
        // In plain text an entry is a value, so reading it here would only forestall the test of its row.
        let inspects = !self.requirements.exact && self.column.form() != Form::Plain;
        let has_templates = self.column.form() == Form::Templates;
        let inspected_max = (self.column.row_count() / ROWS_PER_INSPECTED_ENTRY).max(INSPECTED_ENTRIES_MIN);
        for kind in 0..KINDS {
            let (numbers, entries, table) = (self.entries_of(kind), &mut cursor.entries[kind], &mut flags.0[kind]);
            // The entries that meet every clause so far, or `None` for all.
            let mut complete: Option<Vec<u32>> = None;
            for (bit, (found, clause)) in self.occurrences()?.iter().zip(&self.requirements.clauses).enumerate() {
                let mut codes = Vec::new();
                found.entries.range(numbers.clone()).for_each(|number| codes.push(number - numbers.start));
                if inspects && has_templates && codes.len() <= inspected_max && clause.iter().all(Needle::has_context) {
                    codes = try_filter(codes, |code| {
                        entries.get(code).map(|entry| clause.iter().any(|needle| needle.fits_in(entry)))
                    })?;
                }
                table.add(&codes, 1 << bit, numbers.len());
                if inspects {
                    codes.retain(|&code| table.get(code) == (2 << bit) - 1);
                }
                complete = Some(codes);
            }
            if !inspects || complete.as_ref().map_or(numbers.len(), Vec::len) > inspected_max {
                continue;
            }
            let sure = try_filter(complete.unwrap_or_else(|| (0..numbers.len() as u32).collect()), |code| {
                Ok(match entries.get(code)? {
                    template if has_templates && kind == TEMPLATES => self.query.always_matches_template(template),
                    variable => self.query.always_matches_variable(variable),
                })
            })?;
            table.add(&sure, SURE, numbers.len());
        }
        Ok(flags)
    }
}

fn try_filter(codes: Vec<u32>, mut keep: impl FnMut(u32) -> Result<bool>) -> Result<Vec<u32>> {
    codes.into_iter().filter_map(|code| keep(code).map(|kept| kept.then_some(code)).transpose()).collect()
}
