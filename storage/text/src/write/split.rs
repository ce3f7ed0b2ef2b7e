//! Takes values apart: into a template and its variables, or into symbols.

use std::ops::Range;

use super::batch::Batch;
use crate::bits::{for_each_one, masks_of, ones};
use crate::column::{ENTRY_END, KINDS, NUMBER_SLOT, NUMBERS, TEMPLATES, WORD_SLOT, WORDS};
use crate::tokenizer::is_token_byte;

/// What a batch is split into. It is kept from one batch to the next for its memory.
#[derive(Default)]
pub(super) struct Pieces {
    /// The text in which the spans of templates lie. All others lie in the batch.
    pub templates: Vec<u8>,
    pub spans: [Vec<Range<usize>>; KINDS],
}

#[inline(always)]
fn joins(byte: u8) -> bool {
    (byte == b'_') | (byte == b'.') | (byte == b'-')
}

#[inline(always)]
fn is_digit(byte: u8) -> bool {
    byte.wrapping_sub(b'0') < 10
}

impl Pieces {
    /// A variable is a word that holds a digit. A word is a run of token bytes, joined by `_`, `.` or `-`:
    /// `all_7_9_1`, `0.25`, a UUID, a host name.
    pub fn find_variables(&mut self, batch: &Batch) {
        let text = &batch.text[..];
        let words = masks_of(text, |byte| is_token_byte(byte) | joins(byte));
        let ends = ends_of_runs_with(&words, masks_of(text, is_digit));
        let is_letter = |byte: u8| is_token_byte(byte) & !is_digit(byte) & ((byte | 0x20).wrapping_sub(b'a') >= 6);
        let lettered_ends = ends_of_runs_with(&words, masks_of(text, is_letter));
        self.templates.clear();
        self.spans.iter_mut().for_each(Vec::clear);
        let mut done = 0;
        for_each_one(&ends, |mut end| {
            let is_word = lettered_ends[end / 64] >> (end % 64) & 1 == 1;
            let mut start = start_of_run(&words, end);
            // The full stop after a number belongs to the sentence.
            while joins(text[start]) {
                start += 1;
            }
            while joins(text[end - 1]) {
                end -= 1;
            }
            self.templates.extend_from_slice(&text[done..start]);
            self.templates.push(if is_word { WORD_SLOT } else { NUMBER_SLOT });
            self.spans[if is_word { WORDS } else { NUMBERS }].push(start..end);
            done = end;
        });
        self.templates.extend_from_slice(&text[done..]);
        let mut start = 0;
        for_each_one(&masks_of(&self.templates, |byte| byte == ENTRY_END), |end| {
            self.spans[TEMPLATES].push(std::mem::replace(&mut start, end + 1)..end);
        });
    }

    /// A symbol is a token or a run of separators, but for a single space between two tokens. Appends how many each
    /// value has to `counts`.
    pub fn find_symbols(&mut self, batch: &Batch, counts: &mut Vec<u32>) -> &[Range<usize>] {
        let text = &batch.text[..];
        let tokens = masks_of(text, is_token_byte);
        let (spaces, value_ends) = (masks_of(text, |byte| byte == b' '), masks_of(text, |byte| byte == ENTRY_END));
        let (spans, mut closed, mut counted) = (&mut self.spans[0], 0, 0);
        spans.clear();
        // The last bits of the masks before. The batch starts as if after a value.
        let (mut last_token, mut last_value_end, mut last_unused) = (0, 1, 1);
        for (index, ((&token, space), value_end)) in tokens.iter().zip(spaces).zip(value_ends).enumerate() {
            let after_token = token << 1 | last_token;
            let before_token = token >> 1 | tokens.get(index + 1).map_or(0, |next| next << 63);
            let past_text = if index + 1 == tokens.len() { u64::MAX << (text.len() % 64) } else { 0 };
            let unused = (space & after_token & before_token) | value_end | past_text;
            let edges = (token ^ after_token) | value_end | value_end << 1 | last_value_end;
            let (starts, ends) = (edges & !unused, edges & !(unused << 1 | last_unused));
            for bit in ones(value_end) {
                let total = spans.len() + (starts & ((1 << bit) - 1)).count_ones() as usize;
                counts.push((total - std::mem::replace(&mut counted, total)) as u32);
            }
            spans.extend(ones(starts).map(|bit| index * 64 + bit..0));
            for bit in ones(ends) {
                spans[closed].end = index * 64 + bit;
                closed += 1;
            }
            (last_token, last_value_end, last_unused) = (token >> 63, value_end >> 63, unused >> 63);
        }
        spans
    }
}

/// The position after each run of `runs` that holds one of `marks`, which all lie within runs.
fn ends_of_runs_with(runs: &[u64], mut marks: Vec<u64>) -> Vec<u64> {
    // Adding a mark to its run carries a bit out of the run's end.
    let mut carry = 0;
    for (mark, &run) in marks.iter_mut().zip(runs) {
        let sum = u128::from(run) + u128::from(*mark) + carry;
        (*mark, carry) = (sum as u64 & !run, sum >> 64);
    }
    marks
}

#[inline(always)]
fn start_of_run(runs: &[u64], end: usize) -> usize {
    let (mut index, mut gaps) = (end / 64, !runs[end / 64] & ((1 << (end % 64)) - 1));
    while gaps == 0 && index > 0 {
        index -= 1;
        gaps = !runs[index];
    }
    (index + 1) * 64 - gaps.leading_zeros() as usize
}
