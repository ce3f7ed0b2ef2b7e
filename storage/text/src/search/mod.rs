//! Answering a query for one segment.
//!
//! The query's clauses are looked up in the index, or else searched for in the dictionaries. That finds entries, which
//! lead to rows in one of two ways: by the lists of their uses (`marks`), or by a pass over the codes (`flags`). For
//! token queries and single words those rows are the answer. For other patterns, rows that meet every clause and are
//! not sure to match are rebuilt and tested.
//!
//! Plain text that no index helps with is searched a dictionary page at a time, as granules come to need the pages.

mod entries;
mod flags;
mod lazy;
mod marks;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;

use self::entries::Findings;
use self::flags::{CLAUSES_MAX, Flags, SURE};
use self::lazy::Lazy;
use self::marks::Marks;
use crate::bits::masks_of;
use crate::column::cursor::{Cursor, FILLED_ROWS};
use crate::column::dictionary::BAD_CODE;
use crate::column::index::{Occurrences, Zones, granules_per_zone};
use crate::column::rows::{PAGE_ROWS, pages_of};
use crate::column::{Column, Form, TEMPLATES};
use crate::query::{Clause, Needle, Requirements};
use crate::{Error, Result, TextQuery, Tokenizer};

/// Without an index, each needle costs a pass over the dictionaries.
const SCANNED_NEEDLES_MAX: usize = 16;
const SCANNED_PATTERN_CLAUSES_MAX: usize = 2;

/// When fewer than one row in this many is asked about, rows are visited one by one.
const FEW_ROWS_RATIO: usize = 32;

/// Following one entry's list costs about as much as a pass over this many rows.
const ROWS_PER_LIST: usize = 100;

/// One query on one text column of one segment. Clones share their work, also across threads.
#[derive(Clone)]
pub struct TextSearch(Arc<Search>);

struct Search {
    column: Column,
    query: TextQuery,
    requirements: Requirements,
    is_indexed: bool,
    /// How many rows may be asked about.
    rows_max: usize,
    /// For each clause.
    occurrences: Lazy<Vec<Occurrences>>,
    findings: Lazy<Findings>,
    /// `None` where flags serve better.
    marks: Lazy<Option<Marks>>,
    flags: Lazy<Flags>,
    /// For each page of plain text, which of its entries match.
    page_matches: Vec<Lazy<Vec<bool>>>,
    /// Kept between granules for the dictionary pages that they hold.
    idle_cursors: Mutex<Vec<Cursor>>,
}

impl TextSearch {
    pub(crate) fn new(column: Column, query: TextQuery, use_index: bool, rows_max: usize) -> Self {
        let is_selective = |clause: &Clause| clause.iter().all(Needle::is_selective);
        let indexed = (column.header.index.as_ref().filter(|_| use_index))
            .map(|index| query.requirements_for(&index.tokenizer).restricted(CLAUSES_MAX, is_selective))
            .filter(|requirements| !requirements.clauses.is_empty());
        let (is_indexed, is_plain) = (indexed.is_some(), column.form() == Form::Plain);
        let requirements = indexed.unwrap_or_else(|| {
            let all = query.requirements_for(&Tokenizer::SplitByNonAlpha);
            let limit = match (is_plain, all.exact) {
                (true, _) => 1,
                (false, true) => CLAUSES_MAX,
                (false, false) => SCANNED_PATTERN_CLAUSES_MAX,
            };
            // Prose leaves out the spaces between tokens.
            let is_stored = |needle: &Needle| needle.is_in_token() || column.form() != Form::Prose;
            all.restricted(limit, |clause| clause.len() <= SCANNED_NEEDLES_MAX && clause.iter().all(is_stored))
        });
        let pages = if is_plain && !is_indexed { column.header.dictionaries[TEMPLATES].page_count() } else { 0 };
        Self(Arc::new(Search {
            column,
            query,
            requirements,
            is_indexed,
            rows_max,
            occurrences: Lazy::default(),
            findings: Lazy::default(),
            marks: Lazy::default(),
            flags: Lazy::default(),
            page_matches: std::iter::repeat_with(Lazy::default).take(pages).collect(),
            idle_cursors: Mutex::default(),
        }))
    }

    /// Whether the index allows a match in `granule`. True if no index applies.
    pub fn may_match(&self, granule: usize) -> Result<bool> {
        let search = &*self.0;
        if !search.is_indexed || !search.zone_may_match(granule)? {
            return Ok(!search.is_indexed);
        }
        if search.granules_per_zone() == 1 {
            return Ok(true);
        }
        let marks = search.marks_of_rows(search.column.granule_range(granule, None)?, None)?;
        Ok(marks.candidates.count_set_bits() > 0)
    }

    /// A bit for each row of `granule`, set where the query is true, so not for NULL. `among` has a bit for each row
    /// too, and where that is clear the answer means nothing.
    pub fn select(&self, granule: usize, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let search = &*self.0;
        let rows = search.column.granule_range(granule, None)?;
        if rows.len() != among.len() {
            return Err(Error::Corrupt("other rows than its segment"));
        }
        if search.is_indexed && !search.zone_may_match(granule)? {
            return Ok(BooleanBuffer::new_unset(rows.len()));
        }
        let matched = match search.is_indexed {
            false if are_few(among) => search.test_rows(rows.start, among)?,
            false if search.column.form() == Form::Plain => search.select_by_pages(rows.clone())?,
            _ => search.select_by_entries(rows.clone(), among)?,
        };
        Ok(search.column.nulls(rows)?.map_or(matched.clone(), |nulls| &matched & nulls.inner()))
    }
}

/// Calls `visit` with each row and its share of `text`, which it then empties, as it does `ends`.
fn for_each_text(rows: &[u32], text: &mut Vec<u8>, ends: &mut Vec<usize>, mut visit: impl FnMut(u32, &[u8])) {
    let mut start = 0;
    rows.iter().zip(ends.drain(..)).for_each(|(&row, end)| visit(row, &text[std::mem::replace(&mut start, end)..end]));
    text.clear();
}

fn are_few(rows: &BooleanBuffer) -> bool {
    rows.count_set_bits() * FEW_ROWS_RATIO < rows.len()
}

impl Search {
    fn granules_per_zone(&self) -> usize {
        granules_per_zone(self.column.row_count(), self.column.header.granule_rows as usize)
    }

    fn zone_may_match(&self, granule: usize) -> Result<bool> {
        let zone = Zones::wrapping_shl(1, (granule / self.granules_per_zone()) as u32);
        Ok(self.occurrences()?.iter().all(|found| found.zones & zone != 0))
    }

    fn select_by_entries(&self, rows: Range<usize>, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let Marks { candidates, sure } = self.marks_of_rows(rows.clone(), Some(among))?;
        if self.requirements.exact {
            return Ok(candidates);
        }
        let Some(sure) = sure else { return self.test_rows(rows.start, &(&candidates & among)) };
        Ok(&self.test_rows(rows.start, &(&(&candidates & among) & &!&sure))? | &sure)
    }

    /// Given `among`, the marks of the other rows mean nothing.
    fn marks_of_rows(&self, rows: Range<usize>, among: Option<&BooleanBuffer>) -> Result<Marks> {
        if let Some(marks) = self.marks.get(|| self.mark_column())? {
            return Ok(marks.slice(rows.start, rows.len()));
        }
        let few: Option<Vec<u32>> = among.filter(|among| are_few(among)).map(|few| few.set_indices_u32().collect());
        let (flags, needed) = (self.flags_of_rows(rows, few.as_deref())?, (1 << self.requirements.clauses.len()) - 1);
        let with = |wanted: u8| {
            BooleanBuffer::new(masks_of(&flags, move |flags| flags & wanted == wanted).into(), 0, flags.len())
        };
        Ok(Marks { candidates: with(needed), sure: (!self.requirements.exact).then(|| with(SURE)) })
    }

    fn mark_column(&self) -> Result<Option<Marks>> {
        let (Some(uses), true) = (&self.column.header.uses, self.is_indexed) else { return Ok(None) };
        let findings = self.findings()?;
        let zones = self.occurrences()?.iter().fold(Zones::MAX, |zones, found| zones & found.zones);
        let zone_rows = self.granules_per_zone().saturating_mul(self.column.header.granule_rows as usize);
        let rows = self.rows_max.min(zone_rows.saturating_mul(zones.count_ones() as usize));
        // Following all lists takes about as long as a pass over half the rows.
        let is_faster = (findings.len() * ROWS_PER_LIST).min(self.column.row_count() / 2) <= rows;
        (is_faster && !findings.has_numbers()).then(|| Marks::of_column(&self.column, uses, findings)).transpose()
    }

    /// The flags of `rows`, or of a `few` of them.
    fn flags_of_rows(&self, rows: Range<usize>, few: Option<&[u32]>) -> Result<Vec<u8>> {
        let flags = self.flags.get(|| Ok(Flags::new(&self.column, self.findings()?)))?;
        let mut out = Vec::with_capacity(rows.len().min(PAGE_ROWS));
        if let Some(prose) = self.column.prose() {
            for (page, share) in prose.pages_of(rows) {
                let positions = out.len()..out.len() + share.len();
                out.resize(positions.end, 0);
                let Some(few) = few else {
                    flags.of_prose(&*prose.page(&self.column, page)?, share, &mut out[positions]);
                    continue;
                };
                let before = |position: usize| few.partition_point(|&row| (row as usize) < position);
                if let inside @ [_, ..] = &few[before(positions.start)..before(positions.end)] {
                    let (page, first_row) = (prose.page(&self.column, page)?, share.start - positions.start);
                    inside.iter().for_each(|&at| out[at as usize] = flags.of_prose_row(&page, first_row + at as usize));
                }
            }
            return Ok(out);
        }
        for (page, within) in pages_of(rows) {
            let done = out.len();
            out.resize(done + within.len(), 0);
            match few {
                None => flags.of_rows(&self.column, page, within, &mut out[done..])?,
                Some(few) => {
                    let positions = few.iter().filter_map(|&row| (row as usize).checked_sub(done));
                    let positions = positions.take_while(|&position| position < within.len());
                    flags.of_few_rows(&self.column, page, within.start, positions, &mut out[done..])?;
                }
            }
        }
        Ok(out)
    }

    /// Which of the rows `among` match, by their values. They are counted from `first_row`.
    fn test_rows(&self, first_row: usize, among: &BooleanBuffer) -> Result<BooleanBuffer> {
        let mut cursor = self.idle_cursors.lock().pop().unwrap_or_else(|| Cursor::new(&self.column));
        let has_templates = self.column.form() == Form::Templates;
        // If no number holds a needle, a row's outline must show them all.
        let tries_outlines = has_templates
            && !self.requirements.clauses.is_empty()
            && self.findings.get_if_ready().is_some_and(|findings| !findings.has_numbers());
        let mut matched = vec![0u64; among.len().div_ceil(64)];
        let mut set = |row: u32, is_match: bool| {
            let position = row as usize - first_row;
            matched[position / 64] |= u64::from(is_match) << (position % 64);
        };
        let (mut text, mut ends) = (Vec::new(), Vec::new());
        let mut rows: Vec<u32> = among.set_indices().map(|position| (first_row + position) as u32).collect();
        if !has_templates {
            for row in rows.drain(..) {
                set(row, self.query.is_match_bytes(cursor.value(row as usize, &mut text)?));
            }
        }
        let outlined = if tries_outlines { std::mem::take(&mut rows) } else { Vec::new() };
        for step in outlined.chunks(FILLED_ROWS) {
            cursor.append_outlines(step, &mut text, &mut ends)?;
            for_each_text(step, &mut text, &mut ends, |row, outline| {
                let fits = |clause: &Clause| clause.iter().any(|needle| needle.fits_in(outline));
                match self.requirements.clauses.iter().all(fits) {
                    true if self.query.always_matches_template(outline) => set(row, true),
                    true => rows.push(row),
                    false => {}
                }
            });
        }
        for step in rows.chunks(FILLED_ROWS) {
            cursor.append_all(step, &mut text, &mut ends)?;
            for_each_text(step, &mut text, &mut ends, |row, value| set(row, self.query.is_match_bytes(value)));
        }
        self.idle_cursors.lock().push(cursor);
        Ok(BooleanBuffer::new(matched.into(), 0, among.len()))
    }

    fn select_by_pages(&self, rows: Range<usize>) -> Result<BooleanBuffer> {
        let layout = &self.column.header.dictionaries[TEMPLATES];
        let mut matched = BooleanBufferBuilder::new(rows.len().min(PAGE_ROWS));
        for (page, within) in pages_of(rows) {
            let codes = self.column.templates(page)?;
            let mut verdicts = vec![false; within.len()];
            for (verdict, row) in verdicts.iter_mut().zip(within) {
                let (page, place) = layout.locate(codes.get(row));
                *verdict = self.page_matches[page].get(|| self.match_page(page))?[place];
            }
            matched.append_buffer(&BooleanBuffer::collect_bool(verdicts.len(), |row| verdicts[row]));
        }
        Ok(matched.finish())
    }

    fn match_page(&self, page: usize) -> Result<Vec<bool>> {
        let layout = &self.column.header.dictionaries[TEMPLATES];
        let places = 0..layout.codes_of(page).len();
        let Some(clause) = self.requirements.clauses.first() else {
            let page = layout.page(&self.column, page)?;
            return places.map(|place| Ok(self.query.is_match_bytes(page.entry(place)?))).collect();
        };
        let mut matches = vec![false; places.len()];
        for needle in clause.iter() {
            layout.for_each_holder(&self.column, page, needle, &mut |place, entry| {
                *matches.get_mut(place).ok_or(BAD_CODE)? |= self.requirements.exact || self.query.is_match_bytes(entry);
                Ok(())
            })?;
        }
        Ok(matches)
    }
}
