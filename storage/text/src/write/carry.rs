//! Carries rows over from stored columns. Each entry is looked up once for each column, and no value is split again.

use std::ops::Range;

use arrow::buffer::{NullBuffer, ScalarBuffer};
use foldhash::HashMap;

use super::batch::Batch;
use super::draft::Draft;
use crate::column::cursor::Cursor;
use crate::column::rows::{RowFacts, pages_of};
use crate::column::{Column, KINDS, Kind};
use crate::{LengthUnit, Result};

/// Rows are carried this many at a time, so that few codes wait for their entries' look-ups.
const STEP_ROWS: usize = 256;

/// The columns that a merge reads from.
#[derive(Default)]
pub(super) struct Sources {
    numbers: HashMap<usize, usize>,
    sources: Vec<Source>,
    /// For each kind, entries that have no code in the draft yet, and their uses.
    waiting: [(Batch, Vec<Use>); KINDS],
}

struct Source {
    cursor: Cursor,
    nulls: Option<NullBuffer>,
    /// The page read last, and its lengths in bytes and characters.
    lengths: Option<(usize, [ScalarBuffer<i32>; 2])>,
    /// For each of the source's entries, one more than its code in the draft, or zero.
    mapped: [Vec<u32>; KINDS],
}

struct Use {
    source: usize,
    code: u32,
    /// In the draft's stream.
    position: usize,
}

impl Sources {
    /// The number by which the other methods know `column`.
    pub fn number_of(&mut self, column: &Column) -> Result<usize> {
        if let Some(&number) = self.numbers.get(&column.identity()) {
            return Ok(number);
        }
        let (cursor, nulls) = (Cursor::new(column), column.nulls(0..column.row_count())?);
        self.sources.push(Source { cursor, nulls, lengths: None, mapped: Default::default() });
        self.numbers.insert(column.identity(), self.sources.len() - 1);
        Ok(self.sources.len() - 1)
    }

    pub fn cursor(&mut self, source: usize) -> &mut Cursor {
        &mut self.sources[source].cursor
    }

    pub fn nulls(&self, source: usize, rows: Range<usize>) -> Option<NullBuffer> {
        self.sources[source].nulls.as_ref().map(|nulls| nulls.slice(rows.start, rows.len()))
    }

    pub fn copy_facts(&mut self, source: usize, rows: Range<usize>, facts: &mut RowFacts) -> Result<()> {
        facts.push_nulls(self.nulls(source, rows.clone()).as_ref(), rows.len());
        let Source { cursor: Cursor { column, .. }, lengths, .. } = &mut self.sources[source];
        for (page, within) in pages_of(rows) {
            lengths.take_if(|(open, _)| *open != page);
            let load = |unit| column.lengths(page, unit).map(|lengths| (*lengths).clone());
            let (_, [bytes, chars]) = match lengths {
                Some(open) => open,
                None => lengths.insert((page, [load(LengthUnit::Bytes)?, load(LengthUnit::Chars)?])),
            };
            within.for_each(|row| facts.push_lengths(bytes[row] as u32, chars[row] as u32));
        }
        Ok(())
    }

    /// The source has the draft's form. The draft is whole again after [`settle`](Self::settle).
    pub fn copy_codes(&mut self, source: usize, rows: Range<usize>, draft: &mut Draft) -> Result<()> {
        for start in rows.clone().step_by(STEP_ROWS) {
            let Source { cursor, mapped, .. } = &mut self.sources[source];
            let firsts = draft.codes.each_ref().map(Vec::len);
            cursor.append_codes(start..rows.end.min(start + STEP_ROWS), &mut draft.codes, &mut draft.symbol_counts)?;
            for (kind, (entries, uses)) in self.waiting.iter_mut().enumerate() {
                if mapped[kind].is_empty() {
                    mapped[kind] = vec![0; cursor.code_limit(kind)];
                }
                for (code, position) in draft.codes[kind][firsts[kind]..].iter_mut().zip(firsts[kind]..) {
                    match mapped[kind][*code as usize].checked_sub(1) {
                        Some(known) => *code = known,
                        None => {
                            entries.push(cursor.entry(kind, *code)?);
                            uses.push(Use { source, code: *code, position });
                        }
                    }
                }
            }
            (0..KINDS).for_each(|kind| self.settle_if(kind, draft, Batch::is_full));
        }
        Ok(())
    }

    pub fn settle(&mut self, draft: &mut Draft) {
        (0..KINDS).for_each(|kind| self.settle_if(kind, draft, |entries| !entries.spans.is_empty()));
    }

    fn settle_if(&mut self, kind: Kind, draft: &mut Draft, is_due: impl Fn(&Batch) -> bool) {
        let (entries, uses) = &mut self.waiting[kind];
        if !is_due(entries) {
            return;
        }
        let mut codes = Vec::with_capacity(uses.len());
        draft.entries[kind].intern_all(&entries.text, &entries.spans, &mut codes);
        for (used, code) in uses.drain(..).zip(codes) {
            draft.codes[kind][used.position] = code;
            self.sources[used.source].mapped[kind][used.code as usize] = code + 1;
        }
        entries.clear();
        draft.add_shapes();
    }
}
