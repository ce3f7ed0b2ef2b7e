//! The part of a search that works on dictionaries: finding the entries that meet each clause.

use std::ops::Range;

use roaring::RoaringBitmap;

use super::Search;
use crate::Result;
use crate::column::dictionary::Entries;
use crate::column::index::{Occurrences, Zones};
use crate::column::{Form, KINDS, Kind, NUMBERS, TEMPLATES};
use crate::query::{Clause, Needle};

/// Entries are read to sharpen the findings if there is at most one for this many rows, or if they are few anyway.
const ROWS_PER_INSPECTED_ENTRY: usize = 64;
const INSPECTED_ENTRIES_MIN: usize = 1024;

/// Ascending codes of each kind.
pub(super) type EntrySet = [Vec<u32>; KINDS];

pub(super) struct Findings {
    /// The entries that meet each clause.
    pub clauses: Vec<EntrySet>,
    /// Any value that is made with one of these matches.
    pub sure: EntrySet,
}

impl Findings {
    /// How many entries meet a clause, counted once for each.
    pub fn len(&self) -> usize {
        self.clauses.iter().flatten().map(Vec::len).sum()
    }

    pub fn has_numbers(&self) -> bool {
        self.clauses.iter().any(|entries| !entries[NUMBERS].is_empty())
    }
}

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

    pub(super) fn findings(&self) -> Result<&Findings> {
        self.findings.get(|| self.find_entries())
    }

    fn find_entries(&self) -> Result<Findings> {
        let clauses = &self.requirements.clauses;
        let mut findings = Findings { clauses: vec![EntrySet::default(); clauses.len()], sure: EntrySet::default() };
        // In plain text an entry is a value, so reading it here would only forestall the test of its row.
        let inspects = !self.requirements.exact && self.column.form() != Form::Plain;
        let has_templates = self.column.form() == Form::Templates;
        let inspected_max = (self.column.row_count() / ROWS_PER_INSPECTED_ENTRY).max(INSPECTED_ENTRIES_MIN);
        for (kind, entries) in Entries::of_all_kinds(&self.column).iter_mut().enumerate() {
            let numbers = self.entries_of(kind);
            for ((found, clause), met) in self.occurrences()?.iter().zip(clauses).zip(&mut findings.clauses) {
                let codes = &mut met[kind];
                found.entries.range(numbers.clone()).for_each(|number| codes.push(number - numbers.start));
                if inspects && has_templates && codes.len() <= inspected_max && clause.iter().all(Needle::has_context) {
                    *codes = entries.filter(codes, |entry| clause.iter().any(|needle| needle.fits_in(entry)))?;
                }
            }
            if !inspects {
                continue;
            }
            let mut lists = findings.clauses.iter().map(|met| &met[kind]);
            let mut complete = lists.next().cloned().unwrap_or_else(|| (0..numbers.len() as u32).collect());
            lists.for_each(|list| complete.retain(|code| list.binary_search(code).is_ok()));
            if complete.len() <= inspected_max {
                findings.sure[kind] = entries.filter(&complete, |entry| match has_templates && kind == TEMPLATES {
                    true => self.query.always_matches_template(entry),
                    false => self.query.always_matches_variable(entry),
                })?;
            }
        }
        Ok(findings)
    }
}
