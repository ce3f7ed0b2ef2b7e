//! The check before an allocation whose size a user decides.

use crate::{Result, error};

/// Smaller requests always pass, so that ordinary statements go on while a large one is being stopped.
const CHECKED_BYTES_MIN: usize = 1 << 20;

/// Fails with 53200 if `bytes` more would take the process past its memory limit. It reserves nothing.
#[inline]
pub fn require_memory(bytes: usize) -> Result<()> {
    if bytes < CHECKED_BYTES_MIN || drumlin_heap::has_room(bytes) {
        return Ok(());
    }
    let detail = format!("Failed on a request of {bytes} bytes, while the server holds {}.", drumlin_heap::used());
    Err(error!(OUT_OF_MEMORY, "out of memory").with_detail(detail))
}
