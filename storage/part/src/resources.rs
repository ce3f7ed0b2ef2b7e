//! What every reader and writer shares: the disk, the cache and the memory budget.

use std::sync::Arc;

use crate::{Cache, Disk, Error, Result};

#[derive(Clone)]
pub struct Resources {
    pub disk: Arc<dyn Disk>,
    pub cache: Arc<Cache>,
    pub memory: Arc<dyn MemoryBudget>,
}

/// The server's memory limit, as storage sees it.
pub trait MemoryBudget: Send + Sync {
    /// Takes `bytes` from the budget, or returns false and takes nothing.
    fn try_reserve(&self, bytes: usize) -> bool;
    fn release(&self, bytes: usize);
}

/// A budget that never refuses.
#[derive(Debug, Default)]
pub struct UnlimitedMemory;

impl MemoryBudget for UnlimitedMemory {
    fn try_reserve(&self, _bytes: usize) -> bool {
        true
    }

    fn release(&self, _bytes: usize) {}
}

/// A share of a budget, given back on drop.
pub struct Reservation {
    budget: Arc<dyn MemoryBudget>,
    bytes: usize,
}

impl Reservation {
    pub fn new(budget: Arc<dyn MemoryBudget>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows or shrinks the share to `bytes`. After a refusal it is unchanged.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes < self.bytes {
            self.budget.release(self.bytes - bytes);
        } else if bytes > self.bytes && !self.budget.try_reserve(bytes - self.bytes) {
            return Err(Error::OutOfMemory { bytes: bytes - self.bytes });
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.release(self.bytes);
    }
}

/// Polled by long loops. The default never cancels.
#[derive(Clone, Default)]
pub struct Cancel(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Cancel {
    pub fn when(is_canceled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(is_canceled)))
    }

    pub fn check(&self) -> Result<()> {
        match &self.0 {
            Some(is_canceled) if is_canceled() => Err(Error::Canceled),
            _ => Ok(()),
        }
    }
}
