//! Finds variables that hold no digit, such as a statement or a path quoted in a log line.
//!
//! Such text makes many rare templates that start alike and end alike. Each such family becomes one template, and
//! what lies between the common start and the common end becomes a word.

use std::convert::Infallible;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::batch::Batch;
use super::draft::{Draft, shape_of};
use super::interner::Interner;
use crate::column::rows::Shape;
use crate::column::{Form, KINDS, NUMBERS, TEMPLATES, WORD_SLOT, WORDS, for_each_piece};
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

/// How many bytes at the start and at the end of a template stay in it.
#[derive(Clone, Copy, Default)]
struct Ends {
    start: usize,
    end: usize,
}

/// Entries that no row uses any more stay in the draft.
pub(super) fn generalize(draft: &mut Draft) {
    if draft.form != Form::Templates {
        return;
    }
    let templates = &draft.entries[TEMPLATES];
    let mut rows = vec![0; templates.len()];
    draft.codes[TEMPLATES].iter().for_each(|&code| rows[code as usize] += 1);
    let rare = (0..rows.len() as u32).filter(|&code| rows[code as usize] <= RARE_ROWS_MAX).collect();
    let mut families = Families { templates, rows, found: Vec::new() };
    families.gather(rare, Ends::default(), 0);
    let found = families.found;
    if found.iter().map(|(_, members)| members.len()).sum::<usize>() * WORTHWHILE_SHARE >= templates.len() {
        rewrite(draft, &found);
    }
}

struct Families<'a> {
    templates: &'a Interner,
    rows: Vec<u32>,
    /// Each family's ends and templates.
    found: Vec<(Ends, Vec<u32>)>,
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
            self.found.push((common, std::mem::take(&mut rest)));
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

struct Family {
    ends: Ends,
    template: u32,
    /// The slots before its new one.
    before: Shape,
}

/// Gives each row of a family the family's template, and makes a word of what that leaves out.
fn rewrite(draft: &mut Draft, found: &[(Ends, Vec<u32>)]) {
    // For each template, one more than its family's number, or zero.
    let (mut family_of, mut families) = (vec![0u32; draft.shapes.len()], Vec::new());
    for (ends, members) in found {
        let example = draft.entries[TEMPLATES].get(members[0]);
        let (start, end) = (&example[..ends.start], &example[example.len() - ends.end..]);
        let (before, template) = (shape_of(start), [start, &[WORD_SLOT], end].concat());
        families.push(Family { ends: *ends, template: draft.entries[TEMPLATES].intern(&template), before });
        members.iter().for_each(|&code| family_of[code as usize] = families.len() as u32);
    }
    draft.add_shapes();

    let [mut templates, words, numbers] = std::mem::take(&mut draft.codes);
    let old: [&[u32]; KINDS] = [&[], &words, &numbers];
    draft.codes[WORDS].reserve(words.len() + words.len() / 4);
    draft.codes[NUMBERS].reserve(numbers.len());
    // For each kind, where the next row starts in the old stream, and how much of it has been dealt with.
    let (mut next, mut done) = ([0; KINDS], [0; KINDS]);
    let (mut new_words, mut places, mut word) = (Batch::default(), Vec::new(), Vec::new());
    for code in &mut templates {
        let (first, shape) = (next, draft.shapes[*code as usize]);
        [WORDS, NUMBERS].into_iter().for_each(|kind| next[kind] += shape[kind] as usize);
        let Some(family) = family_of[*code as usize].checked_sub(1) else { continue };
        let Family { ends, template, before } = &families[family as usize];
        for kind in [WORDS, NUMBERS] {
            let end = first[kind] + before[kind] as usize;
            draft.codes[kind].extend_from_slice(&old[kind][std::mem::replace(&mut done[kind], end)..end]);
        }
        let text = draft.entries[TEMPLATES].get(std::mem::replace(code, *template));
        word.clear();
        let Ok(()) = for_each_piece::<Infallible>(&text[ends.start..text.len() - ends.end], |piece, slot| {
            word.extend_from_slice(piece);
            if let Some(kind) = slot {
                word.extend_from_slice(draft.entries[kind].get(old[kind][done[kind]]));
                done[kind] += 1;
            }
            Ok(())
        });
        new_words.push(&word);
        places.push(draft.codes[WORDS].len());
        draft.codes[WORDS].push(0);
        if new_words.is_full() {
            place_words(draft, &mut new_words, &mut places);
        }
    }
    place_words(draft, &mut new_words, &mut places);
    [WORDS, NUMBERS].into_iter().for_each(|kind| draft.codes[kind].extend_from_slice(&old[kind][done[kind]..]));
    draft.codes[TEMPLATES] = templates;
}

/// Puts the codes of `words` at their `places` in the stream, and empties both.
fn place_words(draft: &mut Draft, words: &mut Batch, places: &mut Vec<usize>) {
    let mut codes = Vec::with_capacity(places.len());
    draft.entries[WORDS].intern_all(&words.text, &words.spans, &mut codes);
    places.drain(..).zip(codes).for_each(|(place, code)| draft.codes[WORDS][place] = code);
    words.clear();
}
