//! Counts the rows of each group.

use arrow::buffer::BooleanBuffer;

use super::ids::{Ids, spans};

/// With this few groups, neighbouring rows mostly share a counter, and each would wait for the one before.
const FEW_GROUPS: usize = 64;
const COPIES: usize = 4;

/// Adds the rows that pass `filter`.
pub(super) fn count(counts: &mut [i64], ids: &Ids, filter: Option<&BooleanBuffer>) {
    match (ids, filter) {
        (Ids::Runs { ends, ids }, None) => {
            spans(ends).zip(ids).for_each(|(rows, &id)| counts[id as usize] += rows.len() as i64);
        }
        (Ids::Runs { ends, ids }, Some(filter)) => {
            let (mut words, mut word, mut word_start, mut before_word, mut before_run) =
                (filter.bit_chunks().iter_padded().collect::<Vec<_>>().into_iter(), 0_u64, -64_i64, 0, 0);
            for (&end, &id) in ends.iter().zip(ids) {
                while i64::from(end) > word_start + 64 {
                    before_word += word.count_ones();
                    (word, word_start) = (words.next().unwrap_or(0), word_start + 64);
                }
                let through_run = before_word + (word << (word_start + 64 - i64::from(end))).count_ones();
                counts[id as usize] += i64::from(through_run - std::mem::replace(&mut before_run, through_run));
            }
        }
        (Ids::Each(ids), None) if counts.len() <= FEW_GROUPS && ids.len() > COPIES * FEW_GROUPS => {
            let mut copies = [[0_u32; FEW_GROUPS]; COPIES];
            let (chunks, rest) = ids.as_chunks::<COPIES>();
            for chunk in chunks {
                copies.iter_mut().zip(chunk).for_each(|(copy, &id)| copy[id as usize % FEW_GROUPS] += 1);
            }
            rest.iter().for_each(|&id| counts[id as usize] += 1);
            for copy in copies {
                counts.iter_mut().zip(copy).for_each(|(count, rows)| *count += i64::from(rows));
            }
        }
        (Ids::Each(ids), None) => ids.iter().for_each(|&id| counts[id as usize] += 1),
        (Ids::Each(ids), Some(filter)) => filter.set_indices().for_each(|row| counts[ids[row] as usize] += 1),
    }
}
