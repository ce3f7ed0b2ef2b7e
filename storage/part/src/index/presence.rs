//! For each code of a dictionary, the granules that hold it.
//!
//! ```text
//! pairs: varint, granules per code: integers, the granules of each code in turn: integers
//! ```

use crate::encoding::integers::{self, Integers};
use crate::encoding::set::IntegerSet;
use crate::encoding::{Cursor, Decoded, Malformed, put_varint};

/// With more pairs of code and granule than one for this many rows, the lists would rival the column in size.
const ROWS_PER_PAIR_MIN: usize = 4;

pub struct PresenceBuilder {
    /// For each code, the last granule that held it, plus one.
    last_seen: Vec<u32>,
    /// The distinct codes of each granule in turn.
    codes: Vec<u32>,
    granule_ends: Vec<usize>,
}

impl PresenceBuilder {
    pub fn new(entries: usize) -> Self {
        Self { last_seen: vec![0; entries], codes: vec![], granule_ends: vec![] }
    }

    pub fn push_granule(&mut self, codes: &[i64]) {
        let (granule, mut len) = (self.granule_ends.len() as u32 + 1, self.codes.len());
        self.codes.resize(len + codes.len(), 0);
        // Writing every code, and keeping only the new ones, spares a branch that is hard to predict.
        let mut previous = -1;
        for group in codes.chunks(16) {
            if group.iter().fold(true, |same, &code| same & (code == previous)) {
                continue;
            }
            for &code in group {
                self.codes[len] = code as u32;
                len += usize::from(std::mem::replace(&mut self.last_seen[code as usize], granule) != granule);
                previous = code;
            }
        }
        self.codes.truncate(len);
        self.granule_ends.push(len);
    }

    /// `None` where the lists would be too large, or would rule out too little.
    pub fn finish(self, rows: usize) -> Option<Vec<u8>> {
        let (pairs, entries, granules) = (self.codes.len(), self.last_seen.len(), self.granule_ends.len());
        if pairs > (rows / ROWS_PER_PAIR_MIN).max(entries * 2) || pairs * 4 > entries * granules * 3 {
            return None;
        }
        let mut counts = vec![0; entries];
        self.codes.iter().for_each(|&code| counts[code as usize] += 1);
        let mut next = starts(&counts);
        let (mut lists, mut start) = (vec![0; pairs], 0);
        for (granule, &end) in self.granule_ends.iter().enumerate() {
            for &code in &self.codes[start..end] {
                lists[next[code as usize] as usize] = granule as i64;
                next[code as usize] += 1;
            }
            start = end;
        }
        let mut bytes = vec![];
        put_varint(&mut bytes, pairs as u64);
        integers::encode(&counts, &mut bytes);
        integers::encode(&lists, &mut bytes);
        Some(bytes)
    }
}

/// Where each list starts, and then where the last one ends.
fn starts(counts: &[i64]) -> Vec<u32> {
    let mut sum = 0u32;
    let ends = counts.iter().map(|&count| {
        sum = sum.saturating_add(count as u32);
        sum
    });
    [0].into_iter().chain(ends).collect()
}

pub struct Presence {
    starts: Vec<u32>,
    lists: Vec<u16>,
    granules: usize,
}

impl Presence {
    pub fn decode(bytes: &[u8], entries: usize, granules: usize) -> Decoded<(Self, usize)> {
        let mut cursor = Cursor(bytes);
        let pairs = cursor.count(entries * granules)?;
        let starts = starts(&Integers::parse(&mut cursor, entries)?.decode());
        let lists: Vec<u16> = Integers::parse(&mut cursor, pairs)?.decode::<u32>().iter().map(|&g| g as u16).collect();
        if starts.last() != Some(&(pairs as u32)) || lists.iter().max().is_some_and(|&g| usize::from(g) >= granules) {
            return Err(Malformed("the granules of a dictionary's codes do not fit their segment"));
        }
        let size = size_of_val(&starts[..]) + size_of_val(&lists[..]);
        Ok((Self { starts, lists, granules }, size))
    }

    /// For each granule, whether it holds any of the codes.
    pub fn granules_with(&self, codes: &IntegerSet) -> Vec<bool> {
        let (mut holds, mut missing) = (vec![false; self.granules], self.granules);
        for code in codes.members_below(self.starts.len() - 1) {
            for &granule in &self.lists[self.starts[code] as usize..self.starts[code + 1] as usize] {
                missing -= usize::from(!std::mem::replace(&mut holds[usize::from(granule)], true));
            }
            if missing == 0 {
                break;
            }
        }
        holds
    }
}
