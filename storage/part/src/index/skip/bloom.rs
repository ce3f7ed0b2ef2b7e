//! The Bloom filters of one column, for `bloom_filter`, `tokenbf_v1` and `ngrambf_v1`.
//!
//! ```text
//! for each group   bits set per key: varint, length: varint, the filter's bytes
//! ```

use std::f64::consts::LN_2;
use std::ops::Range;

use arrow::array::ArrayRef;
use foldhash::HashSet;

use super::keys::{Key, KeySource};
use crate::encoding::{Cursor, Decoded, put_varint};
use crate::{Error, IndexKind, Result};

/// Past these, a filter grows and slows down for no false positive that anyone would meet.
const BYTES_PER_KEY_MAX: usize = 64;
const BITS_SET_PER_KEY_MAX: usize = 32;

pub struct BloomFilters {
    bytes: Vec<u8>,
    /// For each group, the bits set per key and its filter's place in `bytes`.
    groups: Vec<(usize, Range<usize>)>,
}

impl BloomFilters {
    pub fn encode(groups: impl Iterator<Item = ArrayRef>, kind: &IndexKind) -> Result<Vec<u8>> {
        let source = KeySource::of(kind).ok_or_else(|| Error::Invalid(format!("{kind:?} is not a Bloom filter")))?;
        let (mut block, mut keys) = (vec![], HashSet::default());
        for group in groups {
            source.for_each_key(&group, |key| _ = keys.insert(key))?;
            let (length, bits_set) = dimensions(kind, keys.len());
            put_varint(&mut block, bits_set as u64);
            put_varint(&mut block, length as u64);
            let start = block.len();
            block.resize(start + length, 0);
            for bit in keys.drain().flat_map(|key| bits_of(key, bits_set, length)) {
                block[start + bit / 8] |= 1 << (bit % 8);
            }
        }
        Ok(block)
    }

    pub fn decode(bytes: Vec<u8>, groups: usize) -> Decoded<(Self, usize)> {
        let mut cursor = Cursor(&bytes);
        let mut next_group = || {
            let (bits_set, length) = (cursor.count(BITS_SET_PER_KEY_MAX)?, cursor.count(bytes.len())?);
            let start = bytes.len() - cursor.0.len();
            cursor.take(length).map(|_| (bits_set, start..start + length))
        };
        let groups = (0..groups).map(|_| next_group()).collect::<Decoded<Vec<_>>>()?;
        let size = bytes.len() + size_of_val(&groups[..]);
        Ok((Self { bytes, groups }, size))
    }

    pub fn may_hold(&self, group: usize, key: Key) -> bool {
        let (bits_set, place) = &self.groups[group];
        let filter = &self.bytes[place.clone()];
        !filter.is_empty() && bits_of(key, *bits_set, filter.len()).all(|bit| filter[bit / 8] >> (bit % 8) & 1 == 1)
    }
}

/// The length in bytes of a filter for `keys` distinct keys, and how many bits each sets.
fn dimensions(kind: &IndexKind, keys: usize) -> (usize, usize) {
    let (bytes, bits_set) = match *kind {
        IndexKind::BloomFilter { false_positive_rate } => {
            let bits_set = -false_positive_rate.log2();
            ((keys as f64 * bits_set / LN_2 / 8.0).ceil() as usize, bits_set.round() as usize)
        }
        IndexKind::TokenBloomFilter { bytes, hashes, .. } | IndexKind::NgramBloomFilter { bytes, hashes, .. } => {
            (bytes, hashes)
        }
        _ => (0, 0),
    };
    // A filter of a byte or two would miss its rate by far.
    (bytes.max(size_of::<u64>()).min(keys * BYTES_PER_KEY_MAX), bits_set.clamp(1, BITS_SET_PER_KEY_MAX))
}

fn bits_of(key: Key, bits_set: usize, filter_bytes: usize) -> impl Iterator<Item = usize> {
    // Each multiplication stirs the key, and the top bits of the result pick the bit without a division.
    let stirred = std::iter::successors(Some(key), |key| Some(key.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    stirred.take(bits_set).map(move |hash| ((u128::from(hash) * 8 * filter_bytes as u128) >> u64::BITS) as usize)
}
