//! The error of every SQL crate: what a client sees.

use std::ops::{Deref, DerefMut};
use std::{fmt, io};

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

use crate::SqlState;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an [`Error`]: `error!(DIVISION_BY_ZERO, "division by {what}")`.
#[macro_export]
macro_rules! error {
    ($state:ident, $($message:tt)+) => {
        $crate::Error::new($crate::SqlState::$state, format!($($message)+))
    };
}

/// Returns an [`Error`], converted to the function's error type.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error!($($arguments)+).into())
    };
}

/// One pointer wide, so that results stay small. It dereferences to its [`ErrorFields`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<ErrorFields>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ErrorFields {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The place in the query text, in characters from 1.
    pub position: Option<usize>,
    /// Where in a statement's data it arose, such as the line of a COPY.
    pub context: Option<String>,
    /// What it is about, for programs that would otherwise have to read the message.
    pub subjects: Vec<(Subject, String)>,
}

/// Each has the code of its field in an ErrorResponse.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Subject {
    Schema = b's',
    Table = b't',
    Column = b'c',
    Constraint = b'n',
    /// The function of PostgreSQL's that raises the same error. Drivers know some errors by nothing else.
    Routine = b'R',
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorFields {
            state,
            message: message.into(),
            detail: None,
            hint: None,
            position: None,
            context: None,
            subjects: Vec::new(),
        }))
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    pub fn about(mut self, subject: Subject, name: impl Into<String>) -> Self {
        self.subjects.push((subject, name.into()));
        self
    }

    /// Sets the position, unless a more exact one is there already.
    pub fn with_position(mut self, position: usize) -> Self {
        self.position.get_or_insert(position);
        self
    }

    /// Sets the context, unless a more exact one is there already.
    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.context.get_or_insert_with(|| context.into());
        self
    }

    /// The first of our errors in a chain of causes.
    fn find_in(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref()).cloned()
    }

    fn from_arrow(error: &ArrowError) -> Self {
        match error {
            ArrowError::DivideByZero => error!(DIVISION_BY_ZERO, "division by zero"),
            ArrowError::ArithmeticOverflow(message) => error!(NUMERIC_VALUE_OUT_OF_RANGE, "{message}"),
            ArrowError::CastError(message) | ArrowError::ParseError(message) => error!(DATA_EXCEPTION, "{message}"),
            ArrowError::NotYetImplemented(message) => error!(FEATURE_NOT_SUPPORTED, "{message}"),
            ArrowError::MemoryError(message) => error!(OUT_OF_MEMORY, "{message}"),
            ArrowError::OffsetOverflowError(_) => error!(PROGRAM_LIMIT_EXCEEDED, "{error}"),
            ArrowError::ParquetError(_) => error!(DATA_CORRUPTED, "{error}"),
            ArrowError::IoError(_, cause) => Self::from_io(cause),
            _ => error!(INTERNAL_ERROR, "{error}"),
        }
    }

    fn from_io(error: &io::Error) -> Self {
        let state = match error.kind() {
            io::ErrorKind::NotFound => SqlState::UNDEFINED_FILE,
            io::ErrorKind::AlreadyExists => SqlState::DUPLICATE_FILE,
            io::ErrorKind::PermissionDenied => SqlState::INSUFFICIENT_PRIVILEGE,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => SqlState::DISK_FULL,
            _ => SqlState::IO_ERROR,
        };
        Self::new(state, error.to_string())
    }
}

impl Deref for Error {
    type Target = ErrorFields;

    fn deref(&self) -> &ErrorFields {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut ErrorFields {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::find_in(&error).unwrap_or_else(|| match error.find_root() {
            DataFusionError::ArrowError(cause, _) => Self::from_arrow(cause),
            DataFusionError::IoError(cause) => Self::from_io(cause),
            DataFusionError::ResourcesExhausted(message) => error!(OUT_OF_MEMORY, "out of memory").with_detail(message),
            DataFusionError::NotImplemented(message) => error!(FEATURE_NOT_SUPPORTED, "{message}"),
            DataFusionError::ParquetError(cause) => error!(DATA_CORRUPTED, "{cause}"),
            DataFusionError::ObjectStore(cause) => error!(IO_ERROR, "{cause}"),
            _ => error!(INTERNAL_ERROR, "{}", error.strip_backtrace()),
        })
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::find_in(&error).unwrap_or_else(|| Self::from_arrow(&error))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.get_ref().and_then(|cause| Self::find_in(cause)).unwrap_or_else(|| Self::from_io(&error))
    }
}
