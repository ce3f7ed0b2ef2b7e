//! Bit packing, and the loops that turn numbers into masks.
//!
//! Value `i` lies in lane `i % 16`. Each lane is a stream of 32-bit words, and the words of the 16 lanes are
//! interleaved. So one shift by the same amount unpacks 16 neighbours, at any width, and a single value is two loads
//! away.

use arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;

use super::{Cursor, Decoded};

const _: () = assert!(cfg!(target_endian = "little"), "words are copied to and from files as they are");

const LANES: usize = 16;
const WORD_BYTES: usize = LANES * 4;
const MASK_BITS: usize = 64;

/// Packed numbers of up to 32 bits.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    words: &'a [[u8; WORD_BYTES]],
    width: u32,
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

/// Appends bits `skip..skip + width` of each value.
#[multiversion(targets = "simd")]
pub fn pack(values: &[u64], skip: u32, width: u32, out: &mut Vec<u8>) {
    if width == 0 {
        return;
    }
    out.reserve(word_count(values.len(), width) * WORD_BYTES);
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut last = [0; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let (mask, mut word, mut filled) = (low_bits(width), [0u32; LANES], 0);
    for index in 0..values.len().div_ceil(LANES) {
        let group = groups.get(index).unwrap_or(&last);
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

#[inline(always)]
fn unpack_group(plane: Plane, group: usize) -> [u32; LANES] {
    let bit = group * plane.width as usize;
    let (word, shift, mask) = (bit / 32, bit as u32 % 32, low_bits(plane.width));
    let load = |word: usize| -> [u32; LANES] { bytemuck::cast(*plane.words.get(word).unwrap_or(&[0; WORD_BYTES])) };
    let (low, high) = (load(word), load(word + 1));
    let mut values = [0; LANES];
    for lane in 0..LANES {
        values[lane] = ((low[lane] >> shift) | ((high[lane] << 1) << (31 - shift))) & mask;
    }
    values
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
    let mut out = vec![T::default(); len.next_multiple_of(LANES)];
    for (group, out) in out.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        let values = unpack_group(plane, group);
        for lane in 0..LANES {
            out[lane] = base.plus(step.times(T::widen(values[lane])));
        }
    }
    out.truncate(len);
    out
}

/// Which values lie in `low..=low + span`.
#[multiversion(targets = "simd")]
pub fn match_range(plane: Plane<'_>, len: usize, low: u32, span: u32) -> Vec<u64> {
    let mut mask = vec![0; len.div_ceil(MASK_BITS)];
    for (index, word) in mask.iter_mut().enumerate() {
        let mut flags = [[0u8; LANES]; MASK_BITS / LANES];
        for (group, flags) in flags.iter_mut().enumerate() {
            let values = unpack_group(plane, index * (MASK_BITS / LANES) + group);
            for lane in 0..LANES {
                flags[lane] = u8::from(values[lane].wrapping_sub(low) <= span);
            }
        }
        *word = gather_flags(bytemuck::cast(flags));
    }
    mask
}

/// Makes one bit of each byte, which must be 0 or 1.
#[inline(always)]
fn gather_flags(flags: [u64; 8]) -> u64 {
    const SPREAD: u64 = 0x0102_0408_1020_4080;
    let mut bytes = [0; 8];
    for index in 0..8 {
        bytes[index] = (flags[index].wrapping_mul(SPREAD) >> 56) as u8;
    }
    u64::from_le_bytes(bytes)
}

/// One bit for each value.
#[multiversion(targets = "simd")]
pub fn match_each<T: Copy, F: Fn(T) -> bool>(values: &[T], test: F) -> Vec<u64> {
    let mut mask = Vec::with_capacity(values.len().div_ceil(MASK_BITS));
    for chunk in values.chunks(MASK_BITS) {
        let mut flags = [0u8; MASK_BITS];
        for (flag, &value) in flags.iter_mut().zip(chunk) {
            *flag = u8::from(test(value));
        }
        mask.push(gather_flags(bytemuck::cast(flags)));
    }
    mask
}

/// One bit for each value but the last: whether the next differs. `values` must not be empty.
#[multiversion(targets = "simd")]
pub fn changes(values: &[i64]) -> Vec<u64> {
    let mut mask = Vec::with_capacity(values.len().div_ceil(MASK_BITS));
    for (chunk, next) in values.chunks(MASK_BITS).zip(values[1..].chunks(MASK_BITS)) {
        let mut flags = [0u8; MASK_BITS];
        for (flag, (value, next)) in flags.iter_mut().zip(chunk.iter().zip(next)) {
            *flag = u8::from(value != next);
        }
        mask.push(gather_flags(bytemuck::cast(flags)));
    }
    mask
}

#[multiversion(targets = "simd")]
pub fn largest(values: &[u32]) -> u32 {
    values.iter().fold(0, |largest, &value| largest.max(value))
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

impl<'a> Plane<'a> {
    pub fn parse(cursor: &mut Cursor<'a>, len: usize, width: u32) -> Decoded<Self> {
        Ok(Self { words: cursor.take(word_count(len, width) * WORD_BYTES)?.as_chunks().0, width })
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    #[inline]
    pub fn get(&self, index: usize) -> u32 {
        let bit = index / LANES * self.width as usize;
        let load = |word: usize| {
            self.words.get(word).map_or(0, |word| u64::from(u32::from_le_bytes(word.as_chunks().0[index % LANES])))
        };
        ((load(bit / 32) | load(bit / 32 + 1) << 32) >> (bit % 32)) as u32 & low_bits(self.width)
    }
}
