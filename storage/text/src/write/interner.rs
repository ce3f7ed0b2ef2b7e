//! Numbers distinct strings in order of first appearance.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use foldhash::fast::RandomState;

use crate::bits::ones;

/// A string up to this long is its own key.
const INLINE_BYTES_MAX: usize = 12;
const KEY_BITS: u128 = u128::MAX >> 32;
/// For each length, the bytes of a key that lie past the string. They are all ones, as no byte of a string is.
const PADDING: [u128; INLINE_BYTES_MAX + 1] = {
    let (mut padding, mut length) = ([0; INLINE_BYTES_MAX + 1], 0);
    while length <= INLINE_BYTES_MAX {
        padding[length] = (u128::MAX << (8 * length)) & KEY_BITS;
        length += 1;
    }
    padding
};
/// Above a longer string's hash: padding and then none, which no short string's key has.
const HASHED: u128 = 0xFF << 64;
const SLOTS_MIN: usize = 64;

/// So many look-ups are made together, which lets their cache misses overlap. Each has a bit in a mask.
const GROUP: usize = u64::BITS as usize;

/// An open-addressed table whose keys settle most look-ups without a visit to the text.
pub(super) struct Interner {
    text: Vec<u8>,
    /// Where each string starts, and the end of the text.
    starts: Vec<usize>,
    /// A key, and above it one more than its code; zero if free. A power of two of them, at most half in use.
    slots: Vec<u128>,
    hasher: RandomState,
    seeds: [u64; 2],
}

impl Default for Interner {
    fn default() -> Self {
        let hasher = RandomState::default();
        let seeds = [hasher.hash_one(0u8), hasher.hash_one(1u8)];
        Self { text: Vec::new(), starts: vec![0], slots: vec![0; SLOTS_MIN], hasher, seeds }
    }
}

impl Interner {
    #[inline]
    pub fn intern(&mut self, text: &[u8]) -> u32 {
        let key = self.key(text, &(0..text.len()));
        self.intern_keyed(text, &(0..text.len()), key, self.hash(key))
    }

    /// Appends the code of each span of `text` to `codes`.
    pub fn intern_all(&mut self, text: &[u8], spans: &[Range<usize>], codes: &mut Vec<u32>) {
        let (mut keys, mut homes, mut slots) = ([0; GROUP], [0; GROUP], [0; GROUP]);
        for spans in spans.chunks(GROUP) {
            for ((span, key), home) in spans.iter().zip(&mut keys).zip(&mut homes) {
                *key = self.key(text, span);
                *home = self.home(self.hash(*key));
            }
            slots.iter_mut().zip(&homes[..spans.len()]).for_each(|(slot, &home)| *slot = self.slots[home]);
            // A free slot equals no key but that of twelve zero bytes, which its code tells apart.
            let (mut at_home, mut hashed) = (0, 0);
            for (bit, (&slot, &key)) in slots.iter().zip(&keys[..spans.len()]).enumerate() {
                at_home |= u64::from((slot & KEY_BITS == key) & (slot >> 96 != 0)) << bit;
                hashed |= u64::from(is_hashed(key)) << bit;
            }
            let first = codes.len();
            codes.extend(slots[..spans.len()].iter().map(|slot| ((slot >> 96) as u32).wrapping_sub(1)));
            let codes = &mut codes[first..];
            self.preload(at_home & hashed, codes);
            for at in ones((!at_home | hashed) & (u64::MAX >> (GROUP - spans.len()))) {
                codes[at] = self.intern_keyed(text, &spans[at], keys[at], self.hash(keys[at]));
            }
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.text.capacity() + size_of::<usize>() * self.starts.capacity() + size_of_val(&self.slots[..])
    }

    /// Frees the table. No look-up may follow.
    pub fn close(&mut self) {
        self.slots = Vec::new();
    }

    /// Touches the text of the `wanted` among `codes`, in a loop whose branches do not wait for it.
    #[inline]
    fn preload(&self, wanted: u64, codes: &[u32]) {
        let firsts = ones(wanted).map(|at| self.text[self.starts[codes[at] as usize]]);
        std::hint::black_box(firsts.fold(0, |sum, byte| sum ^ byte));
    }

    #[inline(always)]
    fn intern_keyed(&mut self, text: &[u8], span: &Range<usize>, key: u128, hash: u64) -> u32 {
        let mut position = self.home(hash);
        loop {
            let slot = self.slots[position];
            let Some(code) = ((slot >> 96) as u32).checked_sub(1) else {
                return self.insert(position, key, &text[span.clone()]);
            };
            if slot & KEY_BITS == key && (!is_hashed(key) || self.get(code) == &text[span.clone()]) {
                return code;
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    #[inline]
    pub fn span(&self, code: u32) -> Range<usize> {
        self.starts[code as usize]..self.starts[code as usize + 1]
    }

    #[inline]
    pub fn get(&self, code: u32) -> &[u8] {
        &self.text[self.span(code)]
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    #[inline(always)]
    fn key(&self, text: &[u8], span: &Range<usize>) -> u128 {
        let Some(padding) = PADDING.get(span.end - span.start) else {
            let mut hasher = self.hasher.build_hasher();
            hasher.write(&text[span.clone()]);
            return u128::from(hasher.finish()) | HASHED;
        };
        // Reading past the span is faster than a copy of variable length.
        let bytes = text[span.start..].first_chunk().copied().unwrap_or_else(|| {
            let mut bytes = [0; 16];
            bytes[..span.len()].copy_from_slice(&text[span.clone()]);
            bytes
        });
        (u128::from_le_bytes(bytes) & KEY_BITS) | padding
    }

    #[inline(always)]
    fn hash(&self, key: u128) -> u64 {
        let product = u128::from(key as u64 ^ self.seeds[0]) * u128::from((key >> 64) as u64 ^ self.seeds[1]);
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }

    /// The top bits of the hash, so that growing the table keeps the order of slots and writes in sequence.
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        (hash >> (u64::BITS - self.slots.len().trailing_zeros())) as usize
    }

    #[inline(never)]
    fn insert(&mut self, position: usize, key: u128, text: &[u8]) -> u32 {
        let code = self.len() as u32;
        self.text.extend_from_slice(text);
        self.starts.push(self.text.len());
        self.slots[position] = key | u128::from(code + 1) << 96;
        if 2 * self.len() > self.slots.len() {
            self.grow();
        }
        code
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![0; 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|&slot| slot != 0) {
            let mut position = self.home(self.hash(slot & KEY_BITS));
            while self.slots[position] != 0 {
                position = (position + 1) & (self.slots.len() - 1);
            }
            self.slots[position] = slot;
        }
    }
}

#[inline(always)]
fn is_hashed(key: u128) -> bool {
    (key >> 64) as u64 == (HASHED >> 64) as u64
}
