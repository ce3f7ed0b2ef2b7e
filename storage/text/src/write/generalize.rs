//! Finds variables that hold no digit, such as a statement or a path quoted in a log line.
//!
//! Such text makes many rare templates that start alike and end alike. Each such family becomes one template, and
//! what lies between the common start and the common end becomes a word.

use std::convert::Infallible;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::draft::Draft;
use super::interner::Interner;
use crate::column::{Form, KINDS, Kind, NUMBERS, TEMPLATES, WORD_SLOT, WORDS, for_each_piece};
use crate::tokenizer::is_token_byte;

/// A template with more rows than this has earned its place.
const RARE_ROWS_MAX: u32 = 32;
/// A family has at least this many templates,
const FAMILY_TEMPLATES_MIN: usize = 4;
/// with at most this many rows each on average,
const FAMILY_MEAN_ROWS_MAX: usize = 6;
/// and they agree on this many more bytes than it took to tell them from other templates.
const FAMILY_BYTES_MIN: usize = 8;
const FORKS_MAX: usize = 16;

/// The draft is rewritten only if families take in this share of its templates.
const WORTHWHILE_SHARE: usize = 4;

/// Marks an entry that has no code in the new draft yet.
const UNMAPPED: u32 = u32::MAX;

/// How many bytes at the start and at the end of a template stay in it.
#[derive(Clone, Copy, Default)]
struct Ends {
    start: usize,
    end: usize,
}

pub(super) fn generalize(draft: Draft) -> Draft {
    if draft.form != Form::Templates {
        return draft;
    }
    let templates = &draft.entries[TEMPLATES];
    let mut rows = vec![0; templates.len()];
    draft.codes[TEMPLATES].iter().for_each(|&code| rows[code as usize] += 1);
    let rare = (0..rows.len() as u32).filter(|&code| rows[code as usize] <= RARE_ROWS_MAX).collect();
    let mut families = Families { templates, kept: vec![None; rows.len()], rows };
    families.gather(rare, Ends::default(), 0);
    let kept = families.kept;
    if kept.iter().flatten().count() * WORTHWHILE_SHARE < kept.len() { draft } else { rewrite(&draft, &kept) }
}

struct Families<'a> {
    templates: &'a Interner,
    rows: Vec<u32>,
    kept: Vec<Option<Ends>>,
}

impl Families<'_> {
    /// Makes families of `group`, whose templates are `known` to agree so far, and returns those that joined none.
    fn gather(&mut self, group: Vec<u32>, known: Ends, forks: usize) -> Vec<u32> {
        if group.len() < FAMILY_TEMPLATES_MIN || forks > FORKS_MAX {
            return group;
        }
        let common = self.common_ends(&group);
        let templates = self.templates;
        let next_word = |code: u32| {
            let rest = &templates.get(code)[common.start..];
            &rest[..rest.iter().position(|&byte| is_separator(byte)).map_or(rest.len(), |separator| separator + 1)]
        };
        let mut keyed: Vec<_> =
            group.iter().map(|&code| (FixedState::default().hash_one(next_word(code)), code)).collect();
        keyed.sort_unstable_by_key(|&(key, _)| key);
        let mut rest = Vec::new();
        for branch in keyed.chunk_by(|left, right| left.0 == right.0) {
            let codes = branch.iter().map(|&(_, code)| code);
            if branch.len() < FAMILY_TEMPLATES_MIN {
                rest.extend(codes);
                continue;
            }
            let known = Ends { start: common.start + next_word(branch[0].1).len(), end: common.end };
            rest.extend(self.gather(codes.collect(), known, forks + 1));
        }
        let rows: usize = rest.iter().map(|&code| self.rows[code as usize] as usize).sum();
        let is_family = rest.len() >= FAMILY_TEMPLATES_MIN
            && rows <= FAMILY_MEAN_ROWS_MAX * rest.len()
            && common.start + common.end >= known.start + known.end + FAMILY_BYTES_MIN;
        if is_family {
            rest.drain(..).for_each(|code| self.kept[code as usize] = Some(common));
        }
        rest
    }

    /// What the templates of `group` share. The start ends with a separator, and the end starts with one.
    fn common_ends(&self, group: &[u32]) -> Ends {
        let first = self.templates.get(group[0]);
        let (mut start, mut end, mut shortest) = (first, first, first.len());
        for template in group[1..].iter().map(|&code| self.templates.get(code)) {
            if !template.starts_with(start) {
                start = &start[..start.iter().zip(template).take_while(|(a, b)| a == b).count()];
            }
            if !template.ends_with(end) {
                let shared = end.iter().rev().zip(template.iter().rev()).take_while(|(a, b)| a == b).count();
                end = &end[end.len() - shared..];
            }
            shortest = shortest.min(template.len());
        }
        let start = start.iter().rposition(|&byte| is_separator(byte)).map_or(0, |separator| separator + 1);
        let end = &end[end.len().saturating_sub(shortest - start)..];
        let end = end.iter().position(|&byte| is_separator(byte)).map_or(0, |separator| end.len() - separator);
        Ends { start, end }
    }
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii() && !is_token_byte(byte)
}

/// Copies `old` into a new draft, with each template that has `kept` ends cut down to them.
fn rewrite(old: &Draft, kept: &[Option<Ends>]) -> Draft {
    let mut rewriter = Rewriter {
        old,
        new: Draft::new(Form::Templates),
        mapped: std::array::from_fn(|kind| vec![UNMAPPED; old.entries[kind].len()]),
        positions: [0; KINDS],
    };
    let mut text = Vec::new();
    for &code in &old.codes[TEMPLATES] {
        let Some(ends) = kept[code as usize] else {
            rewriter.entry(TEMPLATES, code);
            for kind in [WORDS, NUMBERS] {
                (0..old.shapes[code as usize][kind]).for_each(|_| rewriter.next_variable(kind));
            }
            continue;
        };
        let (start, rest) = old.entries[TEMPLATES].get(code).split_at(ends.start);
        let (middle, end) = rest.split_at(rest.len() - ends.end);
        rewriter.variables_of(start);
        text.clear();
        let Ok(()) = for_each_piece::<Infallible>(middle, |piece, slot| {
            text.extend_from_slice(piece);
            text.extend_from_slice(slot.map_or(&[], |kind| old.entries[kind].get(rewriter.next_code(kind))));
            Ok(())
        });
        rewriter.new.push_entry(WORDS, &text);
        rewriter.variables_of(end);
        text.clear();
        [start, &[WORD_SLOT], end].iter().for_each(|part| text.extend_from_slice(part));
        rewriter.new.push_entry(TEMPLATES, &text);
    }
    rewriter.new
}

struct Rewriter<'a> {
    old: &'a Draft,
    new: Draft,
    mapped: [Vec<u32>; KINDS],
    /// How far each of the old streams of variables has been read.
    positions: [usize; KINDS],
}

impl Rewriter<'_> {
    #[inline]
    fn entry(&mut self, kind: Kind, code: u32) {
        let (mapped, entry) = (&mut self.mapped[kind][code as usize], || self.old.entries[kind].get(code));
        match *mapped {
            // The rewrite makes no new numbers, so the old ones need no look-up.
            UNMAPPED if kind == NUMBERS => *mapped = self.new.entries[kind].append(entry()),
            UNMAPPED => return *mapped = self.new.push_entry(kind, entry()),
            _ => {}
        }
        self.new.codes[kind].push(*mapped);
    }

    #[inline]
    fn next_code(&mut self, kind: Kind) -> u32 {
        self.positions[kind] += 1;
        self.old.codes[kind][self.positions[kind] - 1]
    }

    #[inline]
    fn next_variable(&mut self, kind: Kind) {
        let code = self.next_code(kind);
        self.entry(kind, code);
    }

    fn variables_of(&mut self, part: &[u8]) {
        let Ok(()) = for_each_piece::<Infallible>(part, |_, slot| {
            slot.into_iter().for_each(|kind| self.next_variable(kind));
            Ok(())
        });
    }
}
