//! Counts what the process has allocated.
//!
//! Operators reserve memory by estimate, and syntax trees, kernels and libraries do not reserve at all. These counts
//! are the truth behind those estimates: they let the server refuse or stop one statement before the kernel kills the
//! process. A thread reports only after every `REPORT_BYTES` and when it ends, so an allocation costs one thread-local
//! addition.

mod recent;

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use mimalloc::MiMalloc;

use self::recent::{Class, Recent};

const REPORT_BYTES: usize = 256 << 10;
/// A count that starts here makes the next allocation report. It does until [`Exit`] is in place, and after it has run.
const ALWAYS_DUE: isize = isize::MAX / 2;

static TOTAL: Account = Account::new();
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local! {
    // These four have no destructor, so the allocator can use them at any point in a thread's life.
    static COUNT: Cell<isize> = const { Cell::new(ALWAYS_DUE) };
    static COUNT_START: Cell<isize> = const { Cell::new(ALWAYS_DUE) };
    static CHARGED: Cell<*const Account> = const { Cell::new(ptr::null()) };
    static RECENT: Recent = const { Recent::new() };
    // The standard library registers its destructor without calling the global allocator.
    static EXIT: Exit = const { Exit };
}

/// Makes a thread's last report. Without it, each thread that comes and goes would leave the total wrong for good.
struct Exit;

impl Drop for Exit {
    fn drop(&mut self) {
        report();
    }
}

/// Bytes allocated and not yet freed. Zero unless [`CountingAllocator`] is the global allocator.
pub fn used() -> usize {
    TOTAL.bytes()
}

/// Sets what [`has_room`] compares with.
pub fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

pub fn has_room(bytes: usize) -> bool {
    used().saturating_add(bytes) <= LIMIT.load(Relaxed)
}

// mimalloc declares these in mimalloc.h, and they have no precondition.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
    safe fn mi_option_set(option: c_int, value: c_long);
}

/// Keeps freed pages for an hour, unless [`trim`] is called, or else not at all. On a virtual machine, faulting a page in
/// again can cost more than all that a query does with it.
pub fn keep_freed_pages(keeps: bool) {
    const PURGE_DELAY: c_int = 15;
    // Without a delay, mimalloc would never come back to the pages that it has kept.
    trim();
    mi_option_set(PURGE_DELAY, if keeps { 3_600_000 } else { 0 });
}

/// Gives freed pages back to the operating system now.
pub fn trim() {
    mi_collect(true);
}

/// Reports what the calling thread has not yet.
#[inline(never)]
fn report() {
    let bytes = COUNT.replace(0).wrapping_sub(COUNT_START.replace(0));
    if EXIT.try_with(|_| ()).is_ok() {
        RECENT.with(Recent::open);
    } else {
        RECENT.with(Recent::close);
        COUNT.set(ALWAYS_DUE);
        COUNT_START.set(ALWAYS_DUE);
    }
    if bytes != 0 {
        TOTAL.0.fetch_add(bytes, Relaxed);
        // SAFETY: the pointer is null, or `Account::charge` is on this thread's stack and borrows the account.
        if let Some(account) = unsafe { CHARGED.get().as_ref() } {
            account.0.fetch_add(bytes, Relaxed);
        }
    }
}

/// What some work has allocated, less what it has freed.
#[derive(Debug, Default)]
pub struct Account(AtomicIsize);

impl Account {
    pub const fn new() -> Self {
        Self(AtomicIsize::new(0))
    }

    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed).max(0).unsigned_abs()
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    /// Runs `work`, and books on this account what the calling thread allocates and frees meanwhile.
    pub fn charge<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(*const Account);
        impl Drop for Restore {
            fn drop(&mut self) {
                report();
                CHARGED.set(self.0);
            }
        }
        report();
        let _restore = Restore(CHARGED.replace(self));
        work()
    }
}

/// mimalloc, counted.
pub struct CountingAllocator;

/// A layout's size never exceeds `isize::MAX`.
#[inline]
fn count(allocated: usize, freed: usize) {
    let bytes = COUNT.get().wrapping_add(allocated as isize - freed as isize);
    COUNT.set(bytes);
    if bytes.unsigned_abs() >= REPORT_BYTES {
        report();
    }
}

// SAFETY: a layout decides alone whether its blocks come from `RECENT` or straight from mimalloc, so each goes back the
// way it came. Counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        match Class::of(layout) {
            Some(class) => RECENT.with(|recent| recent.take(class)),
            // SAFETY: the caller's promises are passed on.
            None => unsafe { MiMalloc.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if Class::of(layout).is_none() {
            count(layout.size(), 0);
            // SAFETY: the caller's promises are passed on.
            return unsafe { MiMalloc.alloc_zeroed(layout) };
        }
        // SAFETY: the same, and a block that is not null has room for its layout.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size is valid with the old alignment, and that the block is live.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            let class = Class::of(layout);
            if class == Class::of(new_layout) {
                count(new_size, layout.size());
                return if class.is_some() { block } else { MiMalloc.realloc(block, layout, new_size) };
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the caller's promises are passed on.
        unsafe {
            match Class::of(layout) {
                Some(class) => RECENT.with(|recent| recent.keep(block, class)),
                None => MiMalloc.dealloc(block, layout),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[global_allocator]
    static ALLOCATOR: CountingAllocator = CountingAllocator;

    #[test]
    fn accounts_and_the_total_follow_growth_and_release() {
        let (outer, inner) = (Account::new(), Account::new());
        let (mut kept, other) = outer.charge(|| (vec![1_u8; 1000], inner.charge(|| vec![0_u8; 5 << 20])));
        assert_eq!((outer.bytes(), inner.bytes()), (1000, 5 << 20));
        outer.charge(|| black_box(&mut kept).reserve_exact(2000));
        assert_eq!(outer.bytes(), 3000);

        set_limit(8 << 20);
        assert!(has_room(1 << 20) && !has_room(4 << 20));
        inner.charge(|| drop(black_box(other)));
        assert!(inner.bytes() == 0 && has_room(4 << 20));

        // Each thread frees too little for a report before it ends.
        for _ in 0..100 {
            let block = vec![1_u8; REPORT_BYTES / 2];
            assert!(std::thread::spawn(move || drop(black_box(block))).join().is_ok());
        }
        assert!(used() < 4 * REPORT_BYTES, "{} bytes are counted", used());
    }
}
