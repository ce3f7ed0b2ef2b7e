//! Google's CityHash64 in version 1.0.2, which ClickHouse froze. Later versions give other values.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xC3A5_C85C_97CB_3127);
const K1: Word = Wrapping(0xB492_B66F_BE98_F273);
const K2: Word = Wrapping(0x9AE1_6A3B_2F90_404F);
const K3: Word = Wrapping(0xC949_D7C7_509E_6557);

pub(super) fn hash(bytes: &[u8]) -> u64 {
    let hash = match bytes.len() {
        0..=16 => hash_short(bytes),
        17..=32 => hash_medium(bytes),
        33..=64 => hash_long(bytes),
        _ => hash_blocks(bytes),
    };
    hash.0
}

pub(super) fn combine(first: u64, second: u64) -> u64 {
    pair(Wrapping(first), Wrapping(second)).0
}

/// The little-endian number in `WIDTH` bytes at an offset, which counts from the end if it is negative.
fn read<const WIDTH: usize>(bytes: &[u8], offset: isize) -> Word {
    let (start, mut word) = (offset.rem_euclid(bytes.len() as isize) as usize, [0; 8]);
    word[..WIDTH].copy_from_slice(&bytes[start..start + WIDTH]);
    Wrapping(u64::from_le_bytes(word))
}

fn length(bytes: &[u8]) -> Word {
    Wrapping(bytes.len() as u64)
}

fn rotate(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn mix(word: Word) -> Word {
    word ^ (word >> 47)
}

fn pair(first: Word, second: Word) -> Word {
    const FACTOR: Word = Wrapping(0x9DDF_EA08_EB38_2D69);
    mix((second ^ mix((first ^ second) * FACTOR)) * FACTOR) * FACTOR
}

fn hash_short(bytes: &[u8]) -> Word {
    let (count, byte) = (length(bytes), |offset| read::<1>(bytes, offset));
    match bytes.len() {
        0 => K2,
        1..4 => mix(((byte(0) + (byte(count.0 as isize / 2) << 8)) * K2) ^ ((count + (byte(-1) << 2)) * K3)) * K2,
        4..=8 => pair(count + (read::<4>(bytes, 0) << 3), read::<4>(bytes, -4)),
        _ => pair(read::<8>(bytes, 0), rotate(read::<8>(bytes, -8) + count, count.0 as u32)) ^ read::<8>(bytes, -8),
    }
}

fn hash_medium(bytes: &[u8]) -> Word {
    let at = |offset| read::<8>(bytes, offset);
    let (a, b, c, d) = (at(0) * K1, at(8), at(-8) * K2, at(-16) * K0);
    pair(rotate(a - b, 43) + rotate(c, 30) + d, a + rotate(b ^ K3, 20) - c + length(bytes))
}

fn hash_long(bytes: &[u8]) -> Word {
    let at = |offset| read::<8>(bytes, offset);
    let half = |seed: Word, [second, third, last]: [Word; 3]| {
        let sum = seed + second + third;
        (sum + last, rotate(seed + last, 52) + rotate(sum, 31) + rotate(seed, 37) + rotate(seed + second, 7))
    };
    let front = half(at(0) + (length(bytes) + at(-16)) * K0, [8, 16, 24].map(at));
    let back = half(at(16) + at(-32), [-24, -16, -8].map(at));
    mix(mix((front.0 + back.1) * K2 + (back.0 + front.1) * K0) * K0 + front.1) * K2
}

/// Folds the 32 bytes at an offset into two seeds.
fn fold(bytes: &[u8], offset: isize, first: Word, second: Word) -> (Word, Word) {
    let [w, x, y, z] = [0, 8, 16, 24].map(|step| read::<8>(bytes, offset + step));
    let (start, sum) = (first + w, first + w + x + y);
    (sum + z, rotate(second + start + z, 21) + rotate(sum, 44) + start)
}

fn hash_blocks(bytes: &[u8]) -> Word {
    let at = |offset| read::<8>(bytes, offset);
    let mut v = fold(bytes, -64, length(bytes), at(-16) ^ K1);
    let mut w = fold(bytes, -32, length(bytes) * K1, K0);
    let mut z = (at(-56) ^ K0) + mix(v.1) * K1;
    let (mut x, mut y) = (rotate(z + at(0), 39) * K1, rotate(at(-16) ^ K1, 33) * K1);
    for block in bytes[..bytes.len() - 1].chunks_exact(64) {
        let next_z = (rotate(x + y + v.0 + read::<8>(block, 16), 37) * K1) ^ w.1;
        y = (rotate(y + v.1 + read::<8>(block, 48), 42) * K1) ^ v.0;
        (x, z) = (rotate(z ^ w.0, 33), next_z);
        (v, w) = (fold(block, 0, v.1 * K1, z + w.0), fold(block, 32, x + w.1, y));
    }
    pair(pair(v.0, w.0) + mix(y) * K1 + z, pair(v.1, w.1) + x)
}
