//! Carries rows over from a stored column. Each entry is looked up once, and no value is split again.

use std::ops::Range;

use super::TextDraft;
use super::batch::Batch;
use super::draft::Draft;
use crate::column::cursor::Cursor;
use crate::column::rows::pages_of;
use crate::column::{Column, KINDS};
use crate::{LengthUnit, Result};

/// Rows are carried this many at a time, so that few codes wait for their entries' look-ups.
const STEP_ROWS: usize = 256;

pub(super) struct Carrier {
    pub cursor: Cursor,
    /// For each of the column's entries, one more than its code in the draft, or zero.
    mapped: [Vec<u32>; KINDS],
    /// Entries that have no code in the draft yet, and where the draft's stream uses them.
    waiting: (Batch, Vec<usize>),
}

impl Carrier {
    /// The carrier of `column`, which replaces that of any other: a merge holds the dictionaries of one at a time.
    pub fn of<'a>(open: &'a mut Option<Self>, column: &Column) -> &'a mut Self {
        open.take_if(|carrier| carrier.cursor.column.identity() != column.identity());
        open.get_or_insert_with(|| Self {
            cursor: Cursor::new(column),
            mapped: Default::default(),
            waiting: Default::default(),
        })
    }

    pub fn carry(&mut self, rows: Range<usize>, text: &mut TextDraft) -> Result<()> {
        let column = &self.cursor.column;
        text.facts.push_nulls(column.nulls(rows.clone())?.as_ref(), rows.len());
        if column.form() != text.draft.form {
            let mut scratch = Vec::new();
            for row in rows {
                text.push_value(self.cursor.value(row, &mut scratch)?);
            }
            return Ok(());
        }
        text.flush();
        for (page, within) in pages_of(rows.clone()) {
            let (bytes, chars) = (column.lengths(page, LengthUnit::Bytes)?, column.lengths(page, LengthUnit::Chars)?);
            within.for_each(|row| text.facts.push_lengths(bytes.get(row), chars.get(row)));
        }
        for start in rows.clone().step_by(STEP_ROWS) {
            self.carry_codes(start..rows.end.min(start + STEP_ROWS), &mut text.draft)?;
        }
        Ok(())
    }

    fn carry_codes(&mut self, rows: Range<usize>, draft: &mut Draft) -> Result<()> {
        let Self { cursor, mapped, waiting: (entries, positions) } = self;
        let (firsts, mut found) = (draft.codes.each_ref().map(Vec::len), Vec::new());
        cursor.append_codes(rows, &mut draft.codes, &mut draft.symbol_counts)?;
        for (kind, (mapped, codes)) in mapped.iter_mut().zip(&mut draft.codes).enumerate() {
            mapped.resize(cursor.code_limit(kind), 0);
            for (code, position) in codes[firsts[kind]..].iter_mut().zip(firsts[kind]..) {
                match mapped[*code as usize].checked_sub(1) {
                    Some(known) => *code = known,
                    None => positions.push(position),
                }
            }
            if positions.is_empty() {
                continue;
            }
            for &position in positions.iter() {
                entries.push(cursor.entry(kind, codes[position])?);
            }
            draft.entries[kind].intern_all(&entries.text, &entries.spans, &mut found);
            for (position, code) in positions.drain(..).zip(found.drain(..)) {
                mapped[std::mem::replace(&mut codes[position], code) as usize] = code + 1;
            }
            entries.clear();
        }
        draft.add_shapes();
        Ok(())
    }
}
