//! Gives storage errors their SQLSTATE.

use std::sync::Arc;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use drumlin_part::Error as PartError;
use drumlin_store::Error as StoreError;
use drumlin_types::{Error, SqlState, error};

/// What a client is told of an error in a part.
pub fn part_error(error: PartError) -> Error {
    match error {
        PartError::Arrow(error) => error.into(),
        PartError::External(error) => match error.downcast::<DataFusionError>() {
            Ok(error) => (*error).into(),
            Err(error) => DataFusionError::External(error).into(),
        },
        PartError::Canceled => error!(QUERY_CANCELED, "canceling statement due to user request"),
        _ => Error::new(part_state(&error), error.to_string()),
    }
}

/// What a client is told of an error in the store.
pub fn store_error(error: StoreError) -> Error {
    match error {
        StoreError::Part(error) => part_error(error),
        _ => Error::new(store_state(&error), error.to_string()),
    }
}

fn part_state(error: &PartError) -> SqlState {
    match error {
        PartError::Io { .. } if error.is_disk_full() => SqlState::DISK_FULL,
        PartError::Io { .. } => SqlState::IO_ERROR,
        PartError::Damaged { .. } => SqlState::DATA_CORRUPTED,
        PartError::NewerFormat { .. } => SqlState::FEATURE_NOT_SUPPORTED,
        PartError::OutOfMemory { .. } => SqlState::OUT_OF_MEMORY,
        PartError::Canceled => SqlState::QUERY_CANCELED,
        PartError::Invalid(_) | PartError::Arrow(_) | PartError::External(_) => SqlState::INTERNAL_ERROR,
    }
}

fn store_state(error: &StoreError) -> SqlState {
    match error {
        StoreError::Part(error) => part_state(error),
        StoreError::Shared(error) => store_state(error),
        StoreError::Conflict => SqlState::SERIALIZATION_FAILURE,
        StoreError::Deadlock => SqlState::DEADLOCK_DETECTED,
        StoreError::LockTimeout => SqlState::LOCK_NOT_AVAILABLE,
        StoreError::NoSuchTable(_) => SqlState::UNDEFINED_TABLE,
        StoreError::InUse(_) => SqlState::OBJECT_IN_USE,
        StoreError::Folder { .. } => SqlState::IO_ERROR,
        StoreError::Closed => SqlState::ADMIN_SHUTDOWN,
        StoreError::Internal(_) => SqlState::INTERNAL_ERROR,
    }
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Lets `?` take the errors of DataFusion, Arrow and storage alike, and lets threads share one.
#[derive(Debug, Clone)]
pub(crate) struct Failure(Arc<DataFusionError>);

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self(Arc::new(error))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<PartError> for Failure {
    fn from(error: PartError) -> Self {
        DataFusionError::from(part_error(error)).into()
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        Arc::try_unwrap(failure.0).unwrap_or_else(DataFusionError::Shared)
    }
}

impl From<Failure> for PartError {
    fn from(failure: Failure) -> Self {
        PartError::External(Box::new(DataFusionError::from(failure)))
    }
}
