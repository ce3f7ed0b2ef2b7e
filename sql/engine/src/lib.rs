//! Sessions and the statements that they run.
//!
//! An [`Engine`] is one open data folder, and a [`Session`] is one client of it. A statement takes these steps:
//!
//! 1. `session` starts its `activity` (cancel, timeout, counters) and asks `transaction` for a snapshot.
//! 2. A `scope` fixes what the statement sees: that snapshot, its catalog, the role and the settings.
//! 3. The binder asks `resolver` what names mean. A prepared statement keeps the resulting `plan` until the catalog,
//!    the role or the search path changes.
//! 4. The work runs on the `scheduler`'s threads, within one `memory` budget, and gives an [`Outcome`]. Statements that
//!    cost less than a thread switch run where they were called.
//!
//! `write` changes rows, `ddl` changes definitions, and `table` turns a definition into what storage and scans need.
//! `lake` reaches files and catalogs. `system`, `pg_catalog`, `inspect` and `explain` show what the server holds and does.

mod activity;
mod advisory;
mod bootstrap;
mod context;
mod ddl;
mod engine;
mod expiry;
mod explain;
mod handle;
mod hooks;
mod inspect;
mod lake;
mod maintenance;
mod memory;
mod namespace;
mod offline;
mod outcome;
mod pg_catalog;
mod plan;
mod resolver;
mod scheduler;
mod scope;
mod session;
mod settings;
mod system;
mod table;
mod transaction;
mod watchdog;
mod write;

pub use drumlin_binder::Column;
pub use drumlin_catalog::ScramVerifier;
pub use engine::{Config, Engine};
pub use handle::{Notice, SessionHandle, Severity, terminated};
pub use offline::{check_folder, reset_password};
pub use outcome::{Outcome, Rows};
pub use scheduler::STACK_BYTES;
pub use session::{Prepared, Session, Startup};
pub use transaction::{TransactionStatus, aborted};
pub use write::{CopyChunk, CopyIn, CopyOut};
