//! Numbers groups by the hashes of their keys. Both steps first touch the memory that many rows will need, in a loop
//! whose branches do not wait for it, so that the cache misses overlap.

use std::hint::black_box;

use arrow::array::{ArrayRef, AsArray};
use datafusion::common::hash_utils::{RandomState, create_hashes};

use crate::error::Result;

const TOUCHED_SLOTS: usize = 64;
const SLOTS_MIN: usize = 64;

pub(super) fn hash_keys(keys: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0_u64; rows];
    for key in keys {
        if let Some(texts) = key.as_string_view_opt() {
            let ends = texts.bytes_iter().filter_map(|text| Some(text.first()? ^ text.last()?));
            black_box(ends.fold(0, |sum, byte| sum ^ byte));
        }
        // DataFusion's own mixing passes over a NULL, which would give (1, NULL) the hash of (NULL, 1).
        let mut of_key = vec![0; rows];
        create_hashes([key], &RandomState::with_seed(0x5ca1ab1e), &mut of_key)?;
        let mix = |hash: u64, next: u64| (hash.rotate_left(29) ^ next).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hashes.iter_mut().zip(of_key).for_each(|(hash, next)| *hash = mix(*hash, next));
    }
    Ok(hashes)
}

/// An open-addressed table of distinct hashes.
#[derive(Default)]
pub(super) struct HashNumbers {
    /// The high half of a hash, above one more than its number; zero if free. A power of two, at most half in use.
    slots: Vec<u64>,
    by_number: Vec<u64>,
}

impl HashNumbers {
    pub fn len(&self) -> usize {
        self.by_number.len()
    }

    pub fn bytes(&self) -> usize {
        (self.slots.capacity() + self.by_number.capacity()) * size_of::<u64>()
    }

    /// New hashes get the next numbers, in order.
    pub fn numbers(&mut self, hashes: &[u64]) -> Vec<usize> {
        let needed = 2 * (self.len() + hashes.len());
        if self.slots.len() < needed {
            // Growing in large steps spares most of the moves.
            self.slots = vec![0; needed.max(4 * self.slots.len()).max(SLOTS_MIN).next_power_of_two()];
            let known = std::mem::replace(&mut self.by_number, Vec::with_capacity(self.slots.len() / 2));
            self.insert_all(&known, |_| ());
        }
        let mut numbers = Vec::with_capacity(hashes.len());
        self.insert_all(hashes, |number| numbers.push(number));
        numbers
    }

    fn insert_all(&mut self, hashes: &[u64], mut found: impl FnMut(usize)) {
        let mask = self.slots.len() - 1;
        for hashes in hashes.chunks(TOUCHED_SLOTS) {
            black_box(hashes.iter().fold(0, |sum, &hash| sum ^ self.slots[hash as usize & mask]));
            hashes.iter().for_each(|&hash| found(self.insert(hash, mask)));
        }
    }

    #[inline]
    fn insert(&mut self, hash: u64, mask: usize) -> usize {
        let mut position = hash as usize & mask;
        loop {
            let slot = self.slots[position];
            let Some(number) = (slot as u32 as usize).checked_sub(1) else {
                self.by_number.push(hash);
                self.slots[position] = hash >> 32 << 32 | self.len() as u64;
                return self.len() - 1;
            };
            if slot >> 32 == hash >> 32 && self.by_number[number] == hash {
                return number;
            }
            position = (position + 1) & mask;
        }
    }
}
