//! Transactions over MergeTree tables and their metadata. Nothing here knows SQL.
//!
//! Everything that is committed is one immutable [`Version`]: ordered metadata with opaque values, and per table
//! its parts, its buffered small inserts and its delete bitmaps. A [`Transaction`] reads one version, lays its own
//! changes over it, and hands them to the committer.
//!
//! A commit syncs its new parts, appends one checksummed record to the log (shared with the commits that wait beside
//! it), syncs the log, applies the record to sled, publishes the next version, and only then is acknowledged.
//! Recovery replays the log over the newest checkpoint with the same code that applies a live commit.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | versions, tables, buffers, and sets of rows that follow their rows through merges |
//! | `transaction` | a transaction's changes, its locks and its unique keys |
//! | `commit` | group commit |
//! | `durable` | the data folder: log, checkpoints, sled, recovery, checks and backups |
//! | `background` | flushes of buffers and merges of parts |

mod background;
mod commit;
mod counters;
mod durable;
mod error;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod transaction;

pub use background::{Foreground, Layouts, MergeInfo};
pub use counters::Counter;
pub use durable::check::{CheckReport, check};
pub use error::{Error, Result};
pub use state::buffer::Buffered;
pub use state::row_set::{RowAddress, RowSet};
pub use state::table::{StoredPart, TableData};
pub use state::version::{Metadata, TableSnapshots, Version};
pub use store::{Options, Store};
pub use transaction::loader::{Loader, NewParts};
pub use transaction::locks::{ClientLock, Lock, LockMode};
pub use transaction::unique::{KeyCheck, KeyState};
pub use transaction::{Savepoint, Transaction};

/// Names a table for its whole life. Take one from [`Store::allocate_id`].
pub type TableId = u32;

/// Names a connection.
pub type ClientId = i32;

/// Names a part or a buffer.
pub type SourceId = u32;
