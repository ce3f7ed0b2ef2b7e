//! Errors, grouped by what the caller should do about them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::error::ArrowError;

use crate::TableId;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written or is damaged, memory ran out, or a callback failed.
    #[error(transparent)]
    Part(#[from] drumlin_part::Error),
    /// One failure that several callers see: a log write that they shared, or a part that could not be opened.
    #[error(transparent)]
    Shared(Arc<Error>),
    /// Another transaction changed the same data first. Trying again on a newer snapshot may succeed.
    #[error("could not serialize access due to concurrent update")]
    Conflict,
    #[error("deadlock detected")]
    Deadlock,
    #[error("canceling statement due to lock timeout")]
    LockTimeout,
    #[error("table {0} does not exist; it may have been dropped by another transaction")]
    NoSuchTable(TableId),
    #[error("data folder \"{}\" is in use by another server; stop that one or choose another folder", .0.display())]
    InUse(PathBuf),
    /// The folder cannot be used as it is. The text says why, and what to do.
    #[error("cannot use folder \"{}\": {reason}", folder.display())]
    Folder { folder: PathBuf, reason: String },
    #[error("the database is shutting down")]
    Closed,
    #[error("internal storage error: {0}")]
    Internal(String),
}

impl Error {
    /// For `map_err` on a file operation.
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| drumlin_part::Error::io(path)(source).into()
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        drumlin_part::Error::damaged(path, reason).into()
    }

    pub(crate) fn folder(folder: &Path, reason: impl ToString) -> Self {
        Self::Folder { folder: folder.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn internal(reason: impl ToString) -> Self {
        Self::Internal(reason.to_string())
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Part(error.into())
    }
}
