/// What can go wrong with a text query or a text column.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument of a token function is not allowed.
    #[error("{0}")]
    InvalidQuery(String),
    #[error("LIKE pattern must not end with escape character")]
    InvalidEscape,
    #[error("invalid regular expression: {0}")]
    InvalidRegex(String),
    /// Stored bytes make no sense.
    #[error("damaged text column: {0}")]
    Corrupt(&'static str),
    #[error("{0} is too large for a text column")]
    TooLarge(&'static str),
    #[error("canceled")]
    Canceled,
    /// A [`BlockSource`](crate::BlockSource) or the compressor failed.
    #[error(transparent)]
    Source(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
