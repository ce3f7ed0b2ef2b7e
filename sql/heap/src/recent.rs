//! The blocks that a thread freed last, which it hands out first.
//!
//! mimalloc goes round all blocks of a page before it uses one again, so a loop that allocates and frees wanders through
//! more memory than the processor's caches hold. The block that was freed last is still in them, which makes queries 5 to
//! 10% faster.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;

use mimalloc::MiMalloc;

const ALIGNMENT: usize = 16;
const BLOCK_BYTES_MAX: usize = 128 << 10;
const CLASSES: usize = Class::of_size(BLOCK_BYTES_MAX).index + 1;
/// A thread that would keep more gives all of it back.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// Blocks of one size. Above 128 bytes, there are four sizes for each power of two, as in mimalloc.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class {
    index: usize,
    bytes: usize,
}

impl Class {
    #[inline]
    pub fn of(layout: Layout) -> Option<Self> {
        ((1..=BLOCK_BYTES_MAX).contains(&layout.size()) && layout.align() <= ALIGNMENT)
            .then(|| Self::of_size(layout.size()))
    }

    #[inline]
    const fn of_size(size: usize) -> Self {
        let last = size - 1;
        let shift = (last | 64).ilog2() as usize - 2;
        Self { index: 4 * (shift - 4) + (last >> shift), bytes: ((last >> shift) + 1) << shift }
    }

    #[inline]
    fn layout(self) -> Layout {
        // SAFETY: the alignment is a power of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked(self.bytes, ALIGNMENT) }
    }
}

pub(crate) struct Recent {
    /// For each class, a list that runs through the first words of its blocks.
    firsts: [Cell<*mut u8>; CLASSES],
    /// How many more bytes may be kept.
    room: Cell<usize>,
    /// Nothing is kept until it is sure to be given back when the thread ends.
    is_open: Cell<bool>,
}

impl Recent {
    pub const fn new() -> Self {
        Self { firsts: [const { Cell::new(ptr::null_mut()) }; CLASSES], room: Cell::new(0), is_open: Cell::new(false) }
    }

    pub fn open(&self) {
        self.is_open.set(true);
    }

    pub fn close(&self) {
        self.is_open.set(false);
        self.give_back();
    }

    /// Null if there is no memory.
    #[inline]
    pub fn take(&self, class: Class) -> *mut u8 {
        let block = self.firsts[class.index].get();
        if block.is_null() {
            // SAFETY: no class is empty.
            return unsafe { MiMalloc.alloc(class.layout()) };
        }
        // SAFETY: `keep` wrote the next block there, and nothing else has used this one since.
        self.firsts[class.index].set(unsafe { block.cast::<*mut u8>().read() });
        self.room.set(self.room.get() + class.bytes);
        block
    }

    /// # Safety
    /// Some thread's [`take`](Self::take) gave `block` for `class`, and it is no longer used.
    #[inline]
    pub unsafe fn keep(&self, block: *mut u8, class: Class) {
        if self.room.get() < class.bytes {
            self.give_back();
            // SAFETY: mimalloc gave the block for this layout.
            return unsafe { MiMalloc.dealloc(block, class.layout()) };
        }
        self.room.set(self.room.get() - class.bytes);
        // SAFETY: every block is aligned for a pointer and has room for one.
        unsafe { block.cast::<*mut u8>().write(self.firsts[class.index].replace(block)) };
    }

    #[cold]
    fn give_back(&self) {
        for first in &self.firsts {
            let mut block = first.replace(ptr::null_mut());
            while !block.is_null() {
                // SAFETY: the block is in a list, so it is ours and holds the next. mimalloc needs no layout to free it.
                unsafe {
                    let next = block.cast::<*mut u8>().read();
                    MiMalloc.dealloc(block, Layout::new::<u8>());
                    block = next;
                }
            }
        }
        self.room.set(if self.is_open.get() { KEPT_BYTES_MAX } else { 0 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_has_a_class_that_holds_it_and_is_its_own() {
        let mut last = Class::of_size(1);
        for size in 1..=BLOCK_BYTES_MAX {
            let class = Class::of_size(size);
            assert!(class.bytes >= size && class.bytes <= (size + size / 4).max(size + 15), "{size}");
            assert!(class == last || class.index == last.index + 1 && last.bytes == size - 1, "{size}");
            last = class;
        }
    }

    #[test]
    fn the_block_freed_last_comes_back_first() {
        let (recent, class) = (Recent::new(), Class::of_size(100));
        recent.open();
        let blocks = [(); 3].map(|()| recent.take(class));
        // SAFETY: each was just taken, and is not used.
        blocks.iter().for_each(|&block| unsafe { recent.keep(block, class) });
        assert_eq!([recent.take(class), recent.take(class)], [blocks[2], blocks[1]]);
        recent.close();
    }
}
