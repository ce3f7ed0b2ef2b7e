//! Puts the rows of a draft in their final order, and gives its entries their final numbers.

use std::cmp::Reverse;
use std::ops::Range;

use super::draft::{Draft, SYMBOLS};
use super::interner::Interner;
use crate::bits::{for_each_one, masks_of};
use crate::column::codec::BlockWriter;
use crate::column::index::Zones;
use crate::column::prose::{COMMON, COMMON_MAX, FREQUENT, FREQUENT_MAX, ProseLayout, RARE, Symbol};
use crate::column::rows::{CodeLayout, PAGE_ROWS, put_codes, running_totals};
use crate::column::uses::UsesLayout;
use crate::column::{Form, KINDS, Kind, NUMBERS, TEMPLATES, WORDS};
use crate::{Error, Result};

/// A rare symbol's first use is free, which outweighs its wider code unless it has this many.
const FREQUENT_USES_MIN: u32 = 4;

/// Codes are gathered for this many rows at a time, so that they stay in the processor's caches.
const STEP_ROWS: usize = 512;

/// A draft that takes no more rows, and can give the codes of any.
pub(super) struct Arranger {
    draft: Draft,
    /// For each kind, where each row's codes start, and the end. Empty for a kind with one code for each row.
    starts: [Vec<u32>; KINDS],
}

/// The entries of one kind, in their final order.
pub(super) struct EntryList<'a> {
    pub interner: &'a Interner,
    pub members: Vec<Member>,
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    /// In the draft.
    pub code: u32,
    pub zones: Zones,
    uses: u32,
}

/// What the rows say of an entry of the draft.
#[derive(Clone, Copy, Default)]
struct Tally {
    uses: u32,
    /// One more than the last zone that used it, and than its place among the members. Zero for none.
    zone: u32,
    place: u32,
}

impl Arranger {
    pub fn new(draft: Draft) -> Result<Self> {
        if draft.codes.iter().any(|codes| u32::try_from(codes.len()).is_err()) {
            return Err(Error::TooLarge("a segment"));
        }
        let starts = std::array::from_fn(|kind| match (draft.form, kind) {
            (Form::Prose, SYMBOLS) => running_totals(draft.symbol_counts.iter().copied()),
            (Form::Templates, WORDS | NUMBERS) => running_totals(draft.slot_counts(kind)),
            _ => Vec::new(),
        });
        Ok(Self { draft, starts })
    }

    /// Writes the codes of the rows `order`.
    pub fn write(
        &self,
        out: &mut BlockWriter,
        order: &[u32],
        zone_rows: usize,
    ) -> Result<(CodeLayout, [EntryList<'_>; KINDS])> {
        let mut lists = self.draft.entries.each_ref().map(|interner| EntryList { interner, members: Vec::new() });
        let mut write = |kind: Kind| {
            let (tallies, members) = self.tally(kind, order, zone_rows, out.check)?;
            lists[kind].members = members;
            self.write_codes(out, kind, order, &tallies)
        };
        let layout = match self.draft.form {
            Form::Prose => return self.write_prose(out, order, zone_rows),
            Form::Plain => CodeLayout::Plain { codes: write(TEMPLATES)? },
            Form::Templates => {
                let codes = [write(TEMPLATES)?, write(WORDS)?, write(NUMBERS)?];
                let shapes = lists[TEMPLATES].members.iter().map(|member| self.draft.shapes[member.code as usize]);
                CodeLayout::with_shapes(out, codes, &shapes.collect::<Vec<_>>())?
            }
        };
        Ok((layout, lists))
    }

    /// Writes where in `order` each of the `members` of `kind` is used: a counting sort.
    pub fn write_uses(
        &self,
        out: &mut BlockWriter,
        kind: Kind,
        order: &[u32],
        members: &[Member],
    ) -> Result<UsesLayout> {
        let bounds = running_totals(members.iter().map(|member| member.uses));
        let (mut next, mut rows) = (vec![0; self.draft.entries[kind].len()], vec![0; bounds[members.len()] as usize]);
        members.iter().zip(&bounds).for_each(|(member, &start)| next[member.code as usize] = start);
        let (starts, mut codes) = (&self.starts[kind], Vec::new());
        for (step, first) in order.chunks(STEP_ROWS).zip((0..).step_by(STEP_ROWS)) {
            self.gather(kind, step, &mut codes);
            let count = |&row: &u32| starts.get(row as usize..row as usize + 2).map_or(1, |ends| ends[1] - ends[0]);
            for (&code, owner) in codes.iter().zip(owners(&step.iter().map(count).collect::<Vec<_>>())) {
                let next = &mut next[code as usize];
                rows[*next as usize] = first + owner;
                *next += 1;
            }
        }
        UsesLayout::write(out, bounds.windows(2).map(|ends| &rows[ends[0] as usize..ends[1] as usize]))
    }

    /// Sets `codes` to those of `rows`.
    fn gather(&self, kind: Kind, rows: &[u32], codes: &mut Vec<u32>) {
        let (stream, starts) = (&self.draft.codes[kind], &self.starts[kind]);
        codes.clear();
        if starts.is_empty() {
            return codes.extend(rows.iter().map(|&row| stream[row as usize]));
        }
        for run in rows.chunk_by(|row, next| row + 1 == *next) {
            let first = run[0] as usize;
            codes.extend_from_slice(&stream[starts[first] as usize..starts[first + run.len()] as usize]);
        }
    }

    /// A tally for each entry, and those that are used in order of first appearance.
    fn tally(
        &self,
        kind: Kind,
        order: &[u32],
        zone_rows: usize,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<(Vec<Tally>, Vec<Member>)> {
        let mut tallies = vec![Tally::default(); self.draft.entries[kind].len()];
        let (mut members, mut codes) = (Vec::<Member>::with_capacity(tallies.len()), Vec::new());
        // Which codes are new to the zone, and their places.
        let (mut is_fresh, mut fresh) = (Vec::<bool>::new(), Vec::<u32>::new());
        for (rows, zone) in order.chunks(zone_rows).zip(1..) {
            for rows in rows.chunks(STEP_ROWS) {
                self.gather(kind, rows, &mut codes);
                is_fresh.clear();
                is_fresh.extend(codes.iter().map(|&code| {
                    let tally = &mut tallies[code as usize];
                    tally.uses += 1;
                    std::mem::replace(&mut tally.zone, zone) != zone
                }));
                for_each_one(&masks_of(&is_fresh, |is_fresh: bool| is_fresh), |at| {
                    let place = &mut tallies[codes[at] as usize].place;
                    if *place == 0 {
                        members.push(Member { code: codes[at], zones: 0, uses: 0 });
                        *place = members.len() as u32;
                    }
                    fresh.push(*place - 1);
                });
                fresh.drain(..).for_each(|place| members[place as usize].zones |= 1u128 << (zone - 1));
            }
            check()?;
        }
        members.iter_mut().for_each(|member| member.uses = tallies[member.code as usize].uses);
        Ok((tallies, members))
    }

    /// Returns the first block.
    fn write_codes(&self, out: &mut BlockWriter, kind: Kind, order: &[u32], tallies: &[Tally]) -> Result<u32> {
        let (first_block, mut codes, mut unseen) = (out.block_number(), Vec::new(), 0);
        for rows in order.chunks(PAGE_ROWS) {
            self.gather(kind, rows, &mut codes);
            codes.iter_mut().for_each(|code| *code = tallies[*code as usize].place - 1);
            put_codes(out, &codes, &mut unseen)?;
            out.end_block()?;
        }
        Ok(first_block)
    }

    /// Sorts the symbols into kinds by how often they occur.
    fn write_prose(
        &self,
        out: &mut BlockWriter,
        order: &[u32],
        zone_rows: usize,
    ) -> Result<(CodeLayout, [EntryList<'_>; KINDS])> {
        let (mut tallies, mut members) = self.tally(SYMBOLS, order, zone_rows, out.check)?;
        let uses = members.iter().zip(0u32..).map(|(member, place)| (member.uses, place));
        let mut ranked: Vec<_> = uses.filter(|&(uses, _)| uses >= FREQUENT_USES_MIN).collect();
        ranked.sort_unstable_by_key(|&(uses, place)| (Reverse(uses), place));
        let mut ranked = ranked.iter().map(|&(_, place)| members[place as usize]);
        let mut kinds: [Vec<Member>; KINDS] = Default::default();
        kinds[COMMON] = ranked.by_ref().take(COMMON_MAX).collect();
        kinds[FREQUENT] = ranked.take(FREQUENT_MAX).collect();
        kinds.iter().flatten().for_each(|member| tallies[member.code as usize].uses = 0);
        members.retain(|member| tallies[member.code as usize].uses > 0);
        kinds[RARE] = members;

        let mut symbols = vec![Symbol::default(); tallies.len()];
        for (kind, members) in kinds.iter().enumerate() {
            members.iter().zip(0..).for_each(|(member, code)| symbols[member.code as usize] = Symbol::new(kind, code));
        }
        let counts: Vec<u32> = order.iter().map(|&row| self.draft.symbol_counts[row as usize]).collect();
        let gather = |rows: Range<usize>, codes: &mut Vec<u32>| self.gather(SYMBOLS, &order[rows], codes);
        let layout = CodeLayout::Prose(ProseLayout::write(out, &counts, gather, &symbols)?);
        Ok((layout, kinds.map(|members| EntryList { interner: &self.draft.entries[SYMBOLS], members })))
    }
}

/// Repeats each row's number `counts[row]` times, without a branch per row.
fn owners(counts: &[u32]) -> Vec<u32> {
    let (mut rows, mut start) = (vec![0; counts.iter().sum::<u32>() as usize + 1], 0);
    for (&count, row) in counts.iter().zip(0..) {
        rows[start] = row;
        start += count as usize;
    }
    rows.pop();
    let mut latest = 0;
    for row in &mut rows {
        latest = latest.max(*row);
        *row = latest;
    }
    rows
}
