//! The data folder, and what makes it survive a crash.
//!
//! ```text
//! format                 the format version; written last, when the folder is made
//! lock                   locked while a server or a check has the folder open
//! reserve                gives way on a full disk, so that a table can still be dropped
//! log/N.checkpoint       everything up to log record N
//! log/N.log              the records after N
//! parts/TABLE-ID.part    immutable parts
//! metadata/              sled; rebuilt from the log whenever it disagrees
//! scratch/               spilled query state; emptied at start-up and shutdown
//! ```

pub(crate) mod backup;
pub(crate) mod check;
mod checkpoint;
pub(crate) mod folder;
pub(crate) mod journal;
mod log;
mod metadata_store;
pub(crate) mod recovery;
