//! Gives each distinct byte string a code.

use std::hash::BuildHasher;

use arrow::array::{Array, BinaryViewArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A dictionary is decoded whole to read one row, so it must stay small.
const BYTES_MAX: usize = 8 << 20;
const ENTRIES_MAX: usize = 1 << 18;

pub const NULL_CODE: u32 = 0;

pub struct Interner {
    /// The high half of each entry's hash, and its code.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
    bytes: Vec<u8>,
    /// Where each entry ends. The first stands for NULL.
    ends: Vec<u32>,
    has_null: bool,
}

/// The table takes its position from the low bits and its tag from the high ones.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Interner {
    pub fn new() -> Self {
        Self { table: HashTable::new(), hasher: RandomState::default(), bytes: vec![], ends: vec![0], has_null: false }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn value_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + self.table.allocation_size() + size_of_val(&self.ends[..])
    }

    pub fn has_null(&self) -> bool {
        self.has_null
    }

    #[inline]
    fn value(&self, code: u32) -> &[u8] {
        &self.bytes[self.ends[code as usize - 1] as usize..self.ends[code as usize] as usize]
    }

    pub fn null(&mut self) -> u32 {
        self.has_null = true;
        NULL_CODE
    }

    /// `None` if the value is new and the dictionary is full.
    #[inline]
    pub fn intern(&mut self, values: &BinaryViewArray, row: usize) -> Option<u32> {
        if values.is_null(row) {
            return Some(self.null());
        }
        let value = values.value(row);
        let hash = (self.hasher.hash_one(value) >> 32) as u32;
        if let Some(&(_, code)) =
            self.table.find(spread(hash), |&(known, code)| known == hash && self.value(code) == value)
        {
            return Some(code);
        }
        if self.bytes.len() + value.len() > BYTES_MAX || self.len() == ENTRIES_MAX {
            return None;
        }
        let code = self.ends.len() as u32;
        self.bytes.extend_from_slice(value);
        self.ends.push(self.bytes.len() as u32);
        self.table.insert_unique(spread(hash), (hash, code), |&(hash, _)| spread(hash));
        Some(code)
    }

    /// Indexed by code.
    pub fn entries(&self) -> BinaryViewArray {
        [None].into_iter().chain((1..self.ends.len() as u32).map(|code| Some(self.value(code)))).collect()
    }
}
