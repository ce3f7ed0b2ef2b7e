//! Finds the order of buffered rows. Each key column becomes a small integer, and those are packed and radix-sorted.

use arrow::array::{Array, BinaryViewArray};

use super::Source;
use super::data::{ColumnData, Content, fill_nulls};
use crate::curve::CurveScale;
use crate::encoding::bits::width_of;
use crate::encoding::{flat, frame};
use crate::{Cancel, KeyElement, Result};

const WORD_BITS: u32 = 32;
/// The counts of one pass then fit in the first-level cache.
const DIGIT_BITS_MAX: u32 = 11;

/// A stable order by `key`. `scales` has one entry for each of its curves.
pub fn sort(
    source: &dyn Source,
    rows: usize,
    key: &[KeyElement],
    scales: &[CurveScale],
    cancel: &Cancel,
) -> Result<Vec<u32>> {
    let all: Vec<u32> = (0..rows as u32).collect();
    let mut sorter = Sorter { order: all.clone(), words: vec![0; rows], filled: 0 };
    let mut scales = scales.iter().rev();
    for element in key.iter().rev() {
        cancel.check()?;
        match (element, matches!(element, KeyElement::Curve { .. }).then(|| scales.next()).flatten()) {
            (KeyElement::Curve { curve, columns }, Some(scale)) => {
                let arrays = columns.iter().map(|&id| source.column(id)?.array(&all)).collect::<Result<Vec<_>>>()?;
                sorter.prepend(&scale.positions(*curve, &arrays)?, scale.position_bits());
            }
            _ => sorter.prepend_column(&*source.column(element.columns()[0])?),
        }
    }
    sorter.sort_by_words();
    Ok(sorter.order)
}

/// Takes the key's fields from the least significant on, and sorts each time they fill a word.
struct Sorter {
    order: Vec<u32>,
    words: Vec<u32>,
    filled: u32,
}

impl Sorter {
    fn prepend_column(&mut self, column: &ColumnData) {
        match &column.content {
            Content::Numbers { number, ordinals, nulls } => {
                let mut ordinals: Vec<i64> = ordinals.iter().map(|&ordinal| number.equal_ordinals(ordinal).1).collect();
                if let Some(nulls) = nulls {
                    // All NULLs are equal, so they take one value.
                    fill_nulls(&mut ordinals, nulls);
                    let any = ordinals.first().copied().unwrap_or(0);
                    (!nulls.inner()).set_indices().for_each(|row| ordinals[row] = any);
                }
                let (offsets, width) = frame::narrowed(&ordinals);
                self.prepend(&offsets, width);
                if let Some(nulls) = nulls {
                    self.prepend(&nulls.iter().map(|is_valid| u32::from(!is_valid)).collect::<Vec<_>>(), 1);
                }
            }
            Content::Coded { codes, entries } => self.prepend(codes, width_of(entries.len().saturating_sub(1) as u64)),
            Content::Flat(values) => {
                let values = flat::as_bytes(values);
                let (order, mut ranks, mut rank) = (sort_strings(&values), vec![values.len() as u32; values.len()], 0);
                for (index, &row) in order.iter().enumerate() {
                    rank +=
                        u32::from(index > 0 && values.value(order[index - 1] as usize) != values.value(row as usize));
                    ranks[row as usize] = rank;
                }
                self.prepend(&ranks, width_of(values.len() as u64));
            }
        }
    }

    fn prepend<T: Copy + Into<u64>>(&mut self, values: &[T], width: u32) {
        let mut done = 0;
        while done < width {
            if self.filled == WORD_BITS {
                self.sort_by_words();
            }
            let filled = self.filled;
            for (word, &value) in self.words.iter_mut().zip(values) {
                *word |= ((value.into() >> done) as u32) << filled;
            }
            let taken = (width - done).min(WORD_BITS - filled);
            (done, self.filled) = (done + taken, filled + taken);
        }
    }

    fn sort_by_words(&mut self) {
        let bits = std::mem::take(&mut self.filled);
        let mut items: Vec<(u32, u32)> = self.order.iter().map(|&row| (self.words[row as usize], row)).collect();
        self.words.fill(0);
        if items.is_sorted_by_key(|(word, _)| *word) {
            return;
        }
        let digit_bits = bits.div_ceil(bits.div_ceil(DIGIT_BITS_MAX));
        let mut sorted = vec![(0, 0); items.len()];
        for shift in (0..bits).step_by(digit_bits as usize) {
            let digit = |word: u32| ((word >> shift) & ((1 << digit_bits) - 1)) as usize % (1 << DIGIT_BITS_MAX);
            let (mut next, mut sum) = ([0u32; 1 << DIGIT_BITS_MAX], 0);
            items.iter().for_each(|&(word, _)| next[digit(word)] += 1);
            next.iter_mut().for_each(|count| (*count, sum) = (sum, sum + *count));
            for &item in &items {
                let place = &mut next[digit(item.0)];
                sorted[*place as usize] = item;
                *place += 1;
            }
            std::mem::swap(&mut items, &mut sorted);
        }
        self.order.iter_mut().zip(items).for_each(|(slot, (_, row))| *slot = row);
    }
}

/// The rows that are not NULL, in the order of their values.
pub fn sort_strings(values: &BinaryViewArray) -> Vec<u32> {
    let rows = || (0..values.len()).filter(|&row| values.is_valid(row));
    // Sorting on the 12 bytes after the prefix that all share settles most comparisons without touching the strings.
    let first = rows().next().map_or(&[][..], |row| values.value(row));
    let shared = rows().fold(first.len(), |shared, row| {
        first[..shared].iter().zip(values.value(row)).take_while(|(a, b)| a == b).count()
    });
    let abbreviate = |row: usize| {
        let (rest, mut bytes) = (&values.value(row)[shared..], [0; 16]);
        bytes[..rest.len().min(12)].copy_from_slice(&rest[..rest.len().min(12)]);
        u128::from_be_bytes(bytes) | row as u128
    };
    let mut keys: Vec<u128> = rows().map(abbreviate).collect();
    keys.sort_unstable();
    for ties in keys.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|ties| ties.len() > 1) {
        ties.sort_unstable_by_key(|&key| values.value(key as u32 as usize));
    }
    keys.into_iter().map(|key| key as u32).collect()
}
