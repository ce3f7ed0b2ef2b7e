use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::Result;

/// A value that the first thread to need it computes while the others wait. After a failure, the next one tries.
pub(super) struct Lazy<T> {
    value: OnceLock<T>,
    computing: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), computing: Mutex::new(()) }
    }
}

impl<T> Lazy<T> {
    pub fn get_if_ready(&self) -> Option<&T> {
        self.value.get()
    }

    #[inline]
    pub fn get(&self, compute: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let _computing = self.computing.lock();
        match self.value.get() {
            Some(value) => Ok(value),
            None => compute().map(|value| self.value.get_or_init(|| value)),
        }
    }
}
