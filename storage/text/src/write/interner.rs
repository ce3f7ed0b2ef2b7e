//! Numbers distinct strings in order of first appearance.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

/// A string up to this long is its own key.
const INLINE_BYTES_MAX: usize = 7;
const HASHED: u64 = 1 << 63;
const SLOTS_MIN: usize = 64;

/// A table up to this size stays in the processor's nearer caches.
const CACHED_SLOTS_MAX: usize = 1 << 13;

/// An open-addressed table whose keys settle most look-ups without a visit to the text.
pub(super) struct Interner {
    text: Vec<u8>,
    /// Where each string starts, and the end of the text.
    starts: Vec<usize>,
    /// A power of two of them, at most half in use.
    slots: Vec<Slot>,
    hasher: RandomState,
}

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
struct Slot {
    /// Zero in a free slot.
    key: u64,
    code: u32,
}

impl Default for Interner {
    fn default() -> Self {
        let slots = vec![Slot::default(); SLOTS_MIN];
        Self { text: Vec::new(), starts: vec![0], slots, hasher: RandomState::default() }
    }
}

impl Interner {
    #[inline]
    pub fn intern(&mut self, text: &[u8]) -> u32 {
        self.intern_keyed(text, self.key(text))
    }

    /// Appends the codes of `texts` to `codes`. With a few hundred at a time, their cache misses overlap.
    pub fn intern_all(&mut self, texts: &[&[u8]], codes: &mut Vec<u32>) {
        let keys: Vec<u64> = texts.iter().map(|text| self.key(text)).collect();
        if self.slots.len() > CACHED_SLOTS_MAX {
            self.preload(&keys);
        }
        codes.extend(texts.iter().zip(keys).map(|(text, key)| self.intern_keyed(text, key)));
    }

    /// Adds a string that is known to be new, and that will not be looked up.
    pub fn append(&mut self, text: &[u8]) -> u32 {
        self.text.extend_from_slice(text);
        self.starts.push(self.text.len());
        self.len() as u32 - 1
    }

    pub fn reserve_text(&mut self, bytes: usize) {
        self.text.reserve(bytes);
    }

    /// Reads what the look-ups of `keys` will read, in loops whose branches do not wait for the reads.
    fn preload(&self, keys: &[u64]) {
        let likely_code = |&key: &u64| {
            let slot = self.slots[self.home(key)];
            std::hint::select_unpredictable((slot.key == key) & (key >= HASHED), slot.code, 0)
        };
        let codes: Vec<u32> = keys.iter().map(likely_code).collect();
        let starts: Vec<usize> = codes.iter().map(|&code| self.starts[code as usize]).collect();
        std::hint::black_box(starts.iter().fold(0, |sum, &start| sum ^ self.text.get(start).copied().unwrap_or(0)));
    }

    #[inline(always)]
    fn intern_keyed(&mut self, text: &[u8], key: u64) -> u32 {
        let mut position = self.home(key);
        loop {
            let slot = self.slots[position];
            if slot.key == key && (text.len() <= INLINE_BYTES_MAX || self.get(slot.code) == text) {
                return slot.code;
            }
            if slot.key == 0 {
                return self.insert(position, key, text);
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    #[inline]
    pub fn get(&self, code: u32) -> &[u8] {
        &self.text[self.starts[code as usize]..self.starts[code as usize + 1]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.starts.windows(2).map(|bounds| &self.text[bounds[0]..bounds[1]])
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The top byte tells a short string's length from a long string's hash, and is never zero.
    #[inline]
    fn key(&self, text: &[u8]) -> u64 {
        let length = text.len();
        if length > INLINE_BYTES_MAX {
            let mut hasher = self.hasher.build_hasher();
            hasher.write(text);
            return hasher.finish() | HASHED;
        }
        // Overlapping reads, which are faster than a copy of variable length.
        let bytes = match (text.first_chunk(), text.last_chunk()) {
            (Some(&low), Some(&high)) => {
                u64::from(u32::from_le_bytes(low)) | u64::from(u32::from_le_bytes(high)) << (8 * (length - 4))
            }
            _ if length == 0 => 0,
            _ => u64::from(text[0]) | u64::from(text[length / 2]) << 8 | u64::from(text[length - 1]) << 16,
        };
        bytes | (length as u64 + 1) << 56
    }

    /// The top bits of the hash, so that growing the table keeps the order of slots and writes in sequence.
    #[inline]
    fn home(&self, key: u64) -> usize {
        let hash = self.hasher.hash_one(key).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (hash >> (u64::BITS - self.slots.len().ilog2())) as usize
    }

    fn insert(&mut self, position: usize, key: u64, text: &[u8]) -> u32 {
        let code = self.append(text);
        self.slots[position] = Slot { key, code };
        if 2 * self.len() > self.slots.len() {
            self.grow();
        }
        code
    }

    #[cold]
    fn grow(&mut self) {
        let larger = vec![Slot::default(); 2 * self.slots.len()];
        for slot in std::mem::replace(&mut self.slots, larger).into_iter().filter(|slot| slot.key != 0) {
            let mut position = self.home(slot.key);
            while self.slots[position].key != 0 {
                position = (position + 1) & (self.slots.len() - 1);
            }
            self.slots[position] = slot;
        }
    }
}
