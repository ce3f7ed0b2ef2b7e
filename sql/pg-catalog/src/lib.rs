//! `pg_catalog` and `information_schema`: how PostgreSQL's clients learn what a database holds.
//!
//! The tables have PostgreSQL 18's columns, listed in `data/`. They store nothing: a scan computes the
//! rows (`tables`, `memo`) from the statement's [`Viewpoint`], and the ordinary engine runs the query. The
//! table of a feature that Drumlin lacks is there, and empty. [`registry`] adds the functions that
//! go with them, and a `Viewpoint` also gives the `reg*` types their names.

mod acl;
mod builtin;
mod definitions;
mod functions;
mod memo;
mod names;
mod procedures;
mod provider;
mod rows;
mod tables;
mod viewpoint;

pub use builtin::{as_view, builtin_relation, computed_relation};
pub use functions::registry;
pub use memo::Memos;
pub use provider::{CatalogTable, hidden_columns};
pub use rows::{Cell, Rows};
pub use viewpoint::{Live, LiveTable, TableSize, Viewpoint};
