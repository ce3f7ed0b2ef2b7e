//! Bit packing, and the loops that turn numbers into masks.
//!
//! Value `i` lies in lane `i % 16`. Each lane is a stream of 32-bit words, and the words of the 16 lanes are
//! interleaved. So one shift by the same amount unpacks 16 neighbours, at any width, and a single value is two loads
//! away.
//!
//! Functions with a version for each instruction set use plain loops: an adapter such as `fold` may not be inlined,
//! and then runs with the oldest set.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;

use super::{Cursor, Decoded};

const _: () = assert!(cfg!(target_endian = "little"), "words are copied to and from files as they are");

pub const LANES: usize = 16;
const WORD_BYTES: usize = LANES * 4;
const MASK_BITS: usize = 64;
/// Masks are made this many values at a time, through one byte for each. Bits past the last value are arbitrary.
const TILE_VALUES: usize = 1024;

/// Packed numbers of up to 32 bits.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    words: &'a [[u8; WORD_BYTES]],
    width: u32,
    /// Where the values start in each lane.
    first_bit: u32,
}

fn word_count(len: usize, width: u32) -> usize {
    (len.div_ceil(LANES) * width as usize).div_ceil(32)
}

fn low_bits(width: u32) -> u32 {
    u32::MAX.checked_shr(32 - width).unwrap_or(0)
}

pub fn width_of(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

/// Appends some bits of each value, from bit `skip` on. `width_of_group` says how many, for each group of lanes.
#[multiversion(targets = "simd")]
pub fn pack<F: Fn(usize) -> u32>(values: &[u64], skip: u32, width_of_group: F, out: &mut Vec<u8>) {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut last = [0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let (mut word, mut filled) = ([0u32; LANES], 0);
    for index in 0..values.len().div_ceil(LANES) {
        let (group, width) = (groups.get(index).unwrap_or(&last), width_of_group(index));
        if width == 0 {
            continue;
        }
        let mask = low_bits(width);
        let mut bits = [0u32; LANES];
        for lane in 0..LANES {
            bits[lane] = (group[lane] >> skip) as u32 & mask;
            word[lane] |= bits[lane] << filled;
        }
        if filled + width >= 32 {
            out.extend_from_slice(bytemuck::bytes_of(&word));
            for lane in 0..LANES {
                word[lane] = (bits[lane] >> 1) >> (31 - filled);
            }
        }
        filled = (filled + width) % 32;
    }
    if filled > 0 {
        out.extend_from_slice(bytemuck::bytes_of(&word));
    }
}

/// Calls `visit` with each of the `groups`, as far as the plane has words.
#[inline(always)]
fn unpack_groups(plane: Plane, groups: Range<usize>, mut visit: impl FnMut(usize, [u32; LANES])) {
    let (mask, mut bit) = (low_bits(plane.width), plane.first_bit as usize + groups.start * plane.width as usize);
    for group in 0..groups.len() {
        // Leaving the loop early also keeps the compiler from vectorizing across groups, with slow gathers.
        let Some(low) = plane.words.get(bit / 32) else { break };
        let high = plane.words.get(bit / 32 + 1).unwrap_or(low);
        let (low, high, shift): ([u32; LANES], [u32; LANES], _) =
            (bytemuck::cast(*low), bytemuck::cast(*high), bit % 32);
        let mut values = [0; LANES];
        for lane in 0..LANES {
            values[lane] = ((low[lane] >> shift) | ((high[lane] << 1) << (31 - shift))) & mask;
        }
        visit(group, values);
        bit += plane.width as usize;
    }
}

/// Appends `base + step * value` for each value of the first `groups`. Appending spares clearing the memory first.
#[inline(always)]
fn append_groups<T: Word>(plane: Plane, groups: usize, base: T, step: T, out: &mut Vec<[T; LANES]>) {
    let end = out.len() + groups;
    unpack_groups(
        plane,
        0..groups,
        #[inline(always)]
        |_, values| {
            let mut group = [base; LANES];
            for lane in 0..LANES {
                group[lane] = base.plus(step.times(T::widen(values[lane])));
            }
            out.push(group);
        },
    );
    out.resize(end, [base; LANES]);
}

/// An integer that values are decoded into. Arithmetic wraps, so a narrow type gets the low bits of the value.
pub trait Word: Copy + Default + 'static {
    fn truncate(value: i64) -> Self;
    fn widen(value: u32) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! word {
    ($($type:ty),*) => {$(
        impl Word for $type {
            #[inline(always)]
            fn truncate(value: i64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn widen(value: u32) -> Self {
                value.into()
            }
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }
            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }
        }
    )*};
}
word!(u32, i64);

/// `base + step * value` for each value.
#[multiversion(targets = "simd")]
pub fn unpack<T: Word>(plane: Plane<'_>, len: usize, base: T, step: T) -> Vec<T> {
    let mut groups = Vec::with_capacity(len.div_ceil(LANES));
    append_groups(plane, len.div_ceil(LANES), base, step, &mut groups);
    let mut out = groups.into_flattened();
    out.truncate(len);
    out
}

/// Like [`unpack`], for planes of `groups` groups each that have a base of their own.
#[multiversion(targets = "simd")]
pub fn unpack_tiles<T: Word>(tiles: &[(i64, Plane<'_>)], groups: usize, step: T) -> Vec<T> {
    let mut out = Vec::with_capacity(tiles.len() * groups);
    for &(base, plane) in tiles {
        append_groups(plane, groups, T::truncate(base), step, &mut out);
    }
    out.into_flattened()
}

/// Like [`unpack`] for the values at `rows`. No load waits for another, so their cache misses overlap.
#[multiversion(targets = "simd")]
pub fn unpack_rows<T: Word>(plane: Plane<'_>, rows: &[u32], base: T, step: T) -> Vec<T> {
    let (words, mut out) = (plane.words.as_flattened().as_chunks::<4>().0, vec![base; rows.len()]);
    let Some(last) = words.len().checked_sub(1) else { return out };
    // Where a value has no second word, its bits are masked out. Clamping spares a branch.
    let (load, mask) = (|word: u32| u32::from_le_bytes(words[last.min(word as usize)]), low_bits(plane.width));
    for (out, &row) in out.iter_mut().zip(rows) {
        let bit = plane.first_bit + row / LANES as u32 * plane.width;
        let (word, shift) = (bit / 32 * LANES as u32 + row % LANES as u32, bit % 32);
        let value = ((load(word) >> shift) | ((load(word + LANES as u32) << 1) << (31 - shift))) & mask;
        *out = base.plus(step.times(T::widen(value)));
    }
    out
}

/// Which values lie in `low..=low + span`.
#[multiversion(targets = "simd")]
pub fn match_range(plane: Plane<'_>, len: usize, low: u32, span: u32) -> Vec<u64> {
    let (mut mask, mut flags) = (empty_mask(len), [u8::from(low == 0); TILE_VALUES]);
    for (tile, mask) in mask.chunks_mut(TILE_VALUES / MASK_BITS).enumerate() {
        let (first, used) = (tile * TILE_VALUES / LANES, flags[..mask.len() * MASK_BITS].as_chunks_mut::<LANES>().0);
        unpack_groups(
            plane,
            first..first + used.len(),
            #[inline(always)]
            |group, values| {
                for lane in 0..LANES {
                    used[group][lane] = u8::from(values[lane].wrapping_sub(low) <= span);
                }
            },
        );
        gather_flags(&flags, mask);
    }
    mask
}

/// Makes one bit of each flag, which must be 0 or 1.
#[inline(always)]
fn gather_flags(flags: &[u8; TILE_VALUES], mask: &mut [u64]) {
    // The product has the low bit of each of the eight bytes in its top byte.
    const SPREAD: u64 = 0x0102_0408_1020_4080;
    for (bits, flags) in bytemuck::cast_slice_mut::<u64, u8>(mask).iter_mut().zip(flags.as_chunks().0) {
        *bits = (u64::from_le_bytes(*flags).wrapping_mul(SPREAD) >> 56) as u8;
    }
}

/// One bit for each value.
#[multiversion(targets = "simd")]
pub fn match_each<T: Copy, F: Fn(T) -> bool>(values: &[T], test: F) -> Vec<u64> {
    let (mut mask, mut flags) = (empty_mask(values.len()), [0; TILE_VALUES]);
    for (tile, mask) in values.chunks(TILE_VALUES).zip(mask.chunks_mut(TILE_VALUES / MASK_BITS)) {
        for (flag, &value) in flags.iter_mut().zip(tile) {
            *flag = u8::from(test(value));
        }
        gather_flags(&flags, mask);
    }
    mask
}

/// One bit for each value but the last: whether the next differs. `values` must not be empty.
#[multiversion(targets = "simd")]
pub fn changes(values: &[i64]) -> Vec<u64> {
    let (mut mask, mut flags) = (empty_mask(values.len() - 1), [0; TILE_VALUES]);
    for (tile, mask) in mask.chunks_mut(TILE_VALUES / MASK_BITS).enumerate() {
        let values = &values[tile * TILE_VALUES..];
        for (flag, (value, next)) in flags.iter_mut().zip(values.iter().zip(&values[1..])) {
            *flag = u8::from(value != next);
        }
        gather_flags(&flags, mask);
    }
    mask
}

#[multiversion(targets = "simd")]
pub fn largest(values: &[u32]) -> u32 {
    let mut largest = 0;
    for &value in values {
        largest = value.max(largest);
    }
    largest
}

pub fn set_bit(mask: &mut [u64], index: usize, value: bool) {
    let word = &mut mask[index / MASK_BITS];
    *word = (*word & !(1 << (index % MASK_BITS))) | u64::from(value) << (index % MASK_BITS);
}

/// Sets bits `start..end`, which must not be empty.
pub fn set_bits(mask: &mut [u64], start: usize, end: usize) {
    let (first, last) = (start / MASK_BITS, (end - 1) / MASK_BITS);
    let (head, tail) = (u64::MAX << (start % MASK_BITS), u64::MAX >> (MASK_BITS - 1 - (end - 1) % MASK_BITS));
    if first == last {
        mask[first] |= head & tail;
    } else {
        mask[first] |= head;
        mask[first + 1..last].fill(u64::MAX);
        mask[last] |= tail;
    }
}

pub fn empty_mask(len: usize) -> Vec<u64> {
    vec![0; len.div_ceil(MASK_BITS)]
}

pub fn into_buffer(mask: Vec<u64>, len: usize) -> BooleanBuffer {
    BooleanBuffer::new(Buffer::from_vec(mask), 0, len)
}

/// The positions of the set bits.
#[multiversion(targets = "simd")]
pub fn positions(mask: &BooleanBuffer) -> Vec<u32> {
    // Writing a fixed number at a time, past the true end, spares a hard-to-predict branch per bit.
    const STRIDE: usize = 8;
    let words = mask.bit_chunks();
    let count: u32 = words.iter_padded().map(u64::count_ones).sum();
    let mut rows = vec![0; count as usize + STRIDE];
    let mut len = 0;
    for (index, mut word) in words.iter_padded().enumerate() {
        let (first, mut at) = ((index * MASK_BITS) as u32, len);
        len += word.count_ones() as usize;
        if word == u64::MAX {
            rows[at..len].iter_mut().zip(first..).for_each(|(slot, row)| *slot = row);
            continue;
        }
        while word != 0 {
            for slot in &mut rows[at..at + STRIDE] {
                *slot = first + word.trailing_zeros();
                word &= word.wrapping_sub(1);
            }
            at += STRIDE;
        }
    }
    rows.truncate(len);
    rows
}

/// For each of `positions`, how many of `marks` are not greater. The marks ascend, without repeats.
#[multiversion(targets = "simd")]
pub fn ranks(marks: &[u32], positions: &[u32]) -> Vec<u32> {
    let Some(&last) = marks.last() else { return vec![0; positions.len()] };
    // Each word's marks, and how many lie before it. Only stores, since adding to a word would wait for the last.
    let (mut words, mut word, mut index) = (vec![(0u64, 0u32); last as usize / MASK_BITS + 1], 0, 0);
    for &mark in marks {
        let next = mark as usize / MASK_BITS;
        word = std::hint::select_unpredictable(next == index, word, 0) | 1 << (mark as usize % MASK_BITS);
        (words[next].0, index) = (word, next);
    }
    let mut total = 0;
    for (word, before) in &mut words {
        *before = total;
        total += word.count_ones();
    }
    let mut ranks = vec![0; positions.len()];
    for (rank, &position) in ranks.iter_mut().zip(positions) {
        let position = position.min(last) as usize;
        let (word, before) = words[position / MASK_BITS];
        *rank = before + (word << (MASK_BITS - 1 - position % MASK_BITS)).count_ones();
    }
    ranks
}

impl<'a> Plane<'a> {
    pub fn parse(cursor: &mut Cursor<'a>, len: usize, width: u32) -> Decoded<Self> {
        Ok(Self { words: cursor.take(word_count(len, width) * WORD_BYTES)?.as_chunks().0, width, first_bit: 0 })
    }

    /// Planes of `groups` groups each, which follow one another within the lanes.
    pub fn parse_tiles(cursor: &mut Cursor<'a>, groups: usize, widths: &[u8]) -> Decoded<impl Iterator<Item = Self>> {
        let lane_bits = groups * widths.iter().map(|&width| usize::from(width)).sum::<usize>();
        let (words, mut next_bit) = (cursor.take(lane_bits.div_ceil(32) * WORD_BYTES)?.as_chunks().0, 0);
        Ok(widths.iter().map(move |&width| {
            let (width, first_bit) = (u32::from(width), next_bit);
            next_bit += width * groups as u32;
            Self { words, width, first_bit }
        }))
    }

    /// Loads all words in a loop that does nothing else, which lets many more cache misses overlap than unpacking does.
    pub fn preload(&self) {
        std::hint::black_box(self.words.iter().fold(0, |sum, word| sum ^ word[0]));
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        let bit = self.first_bit as usize + index / LANES * self.width as usize;
        let load = |word: usize| {
            self.words.get(word).map_or(0, |word| u64::from(u32::from_le_bytes(word.as_chunks().0[index % LANES])))
        };
        ((load(bit / 32) | load(bit / 32 + 1) << 32) >> (bit % 32)) as u32 & low_bits(self.width)
    }
}
