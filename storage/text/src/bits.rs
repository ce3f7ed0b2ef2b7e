//! From values to bit masks, in a shape that compilers vectorize on every target.
//!
//! Masks also serve to pick values without a branch. Storing every value and advancing by a test would do that too,
//! but it measures slower: each store's address then waits for a cache miss.

use multiversion::multiversion;

/// Bit `i` of the result tells whether value `i` of `values`, which holds at most 64, passes `test`.
#[inline(always)]
pub(crate) fn mask_of<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> u64 {
    let mut passed = [0u8; 64];
    match <&[T; 64]>::try_from(values) {
        Ok(full) => {
            for at in 0..64 {
                passed[at] = u8::from(test(full[at]));
            }
        }
        Err(_) => passed.iter_mut().zip(values).for_each(|(out, &value)| *out = u8::from(test(value))),
    }
    // The multiplication gathers the low bits of eight bytes in the top byte.
    let mut mask = 0;
    for (index, eight) in passed.as_chunks::<8>().0.iter().enumerate() {
        mask |= (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * index);
    }
    mask
}

/// A bit for each value, and then at least one clear bit.
#[multiversion(targets = "simd")]
pub(crate) fn masks_of<T: Copy, F: Fn(T) -> bool + Copy>(values: &[T], test: F) -> Vec<u64> {
    let (chunks, rest) = values.as_chunks::<64>();
    let mut masks = vec![0; chunks.len() + 1];
    for (mask, chunk) in masks.iter_mut().zip(chunks) {
        *mask = mask_of(chunk, test);
    }
    masks[chunks.len()] = mask_of(rest, test);
    masks
}

/// Like [`masks_of`], and faster where few values pass.
#[multiversion(targets = "simd")]
pub(crate) fn sparse_masks_of<T: Copy, F: Fn(T) -> bool + Copy>(values: &[T], test: F) -> Vec<u64> {
    let (chunks, rest) = values.as_chunks::<64>();
    let mut masks = vec![0; chunks.len() + 1];
    for (mask, chunk) in masks.iter_mut().zip(chunks) {
        let mut any = false;
        for &value in chunk {
            any |= test(value);
        }
        if any {
            *mask = mask_of(chunk, test);
        }
    }
    masks[chunks.len()] = mask_of(rest, test);
    masks
}

/// The positions of the set bits, lowest first.
#[inline(always)]
pub(crate) fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(position)
    })
}

/// Calls `visit` with the position of each set bit.
#[inline(always)]
pub(crate) fn for_each_one(masks: &[u64], mut visit: impl FnMut(usize)) {
    for (index, &mask) in masks.iter().enumerate() {
        ones(mask).for_each(|bit| visit(index * 64 + bit));
    }
}

/// For each of `positions`, which lie within the masks, how many bits are set before it.
#[multiversion(targets = "simd")]
pub(crate) fn ranks(masks: &[u64], first: u32, positions: &[u32]) -> Vec<u32> {
    let (mut before, mut total) = (vec![0; masks.len()], 0);
    for (before, mask) in before.iter_mut().zip(masks) {
        *before = total;
        total += mask.count_ones();
    }
    let mut ranks = vec![0; positions.len()];
    for (rank, &position) in ranks.iter_mut().zip(positions) {
        let (word, bit) = ((position - first) as usize / 64, (position - first) % 64);
        *rank = before[word] + (masks[word] & ((1 << bit) - 1)).count_ones();
    }
    ranks
}

#[multiversion(targets = "simd")]
pub(crate) fn count_ones(masks: &[u64]) -> usize {
    let mut count = 0;
    for mask in masks {
        count += mask.count_ones() as usize;
    }
    count
}

#[inline]
pub(crate) fn count_bytes(text: &[u8], test: impl Fn(u8) -> bool + Copy) -> usize {
    // Counting in a byte lets the compiler use its widest vectors.
    text.chunks(128).map(|chunk| usize::from(chunk.iter().map(|&byte| u8::from(test(byte))).sum::<u8>())).sum()
}
