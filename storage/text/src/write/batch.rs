//! Some strings side by side, so that they can be split and looked up in long loops.

use std::ops::Range;

use crate::column::ENTRY_END;

/// With what is made from it, this much stays in the processor's nearer caches.
const FULL_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Batch {
    /// Each string, followed by [`ENTRY_END`].
    pub text: Vec<u8>,
    pub spans: Vec<Range<usize>>,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.spans.push(self.text.len()..self.text.len() + string.len());
        self.text.extend_from_slice(string);
        self.text.push(ENTRY_END);
    }

    pub fn is_full(&self) -> bool {
        self.text.len() >= FULL_BYTES
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.spans.clear();
    }
}
