//! Errors, grouped by what the caller should do about them.

use std::io;
use std::path::{Path, PathBuf};

use arrow::error::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The disk refused; the call may succeed later.
    #[error("could not access \"{}\": {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// The file does not hold what was written to it.
    #[error("file \"{}\" is damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("file \"{}\" has format version {found}, which needs a newer release of Drumlin", path.display())]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("out of memory: could not reserve {bytes} more bytes")]
    OutOfMemory { bytes: usize },
    #[error("canceled")]
    Canceled,
    /// The caller broke a contract, such as by passing an array of the wrong type.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The error of a callback, passed through unchanged so that the caller can downcast it.
    #[error(transparent)]
    External(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Also under a quota, or a limit on the size of files.
    pub fn is_disk_full(&self) -> bool {
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded | FileTooLarge))
    }

    /// For `map_err` on a call to a [`Disk`](crate::Disk).
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    pub fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), reason: reason.to_string() }
    }
}

impl From<drumlin_text::Error> for Error {
    fn from(error: drumlin_text::Error) -> Self {
        match error {
            drumlin_text::Error::Source(source) => source.downcast().map_or_else(Self::External, |error| *error),
            drumlin_text::Error::Canceled => Self::Canceled,
            other => Self::External(Box::new(other)),
        }
    }
}
