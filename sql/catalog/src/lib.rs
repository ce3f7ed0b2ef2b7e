//! The definitions of databases, schemas, tables, views, sequences and roles.
//!
//! Each [`Object`] is one entry of the store's metadata, under its permanent [`Oid`], so DDL commits and rolls back
//! with the rest of its transaction. A [`Catalog`] is one version of that metadata, decoded and indexed by name. It is
//! immutable and shared by all the statements that run on that version. A [`SearchPath`] gives unqualified names
//! their meaning in it, and an [`Authority`] says what a role may do.

mod catalog;
mod namespace;
mod password;
mod privileges;
mod relation;
mod role;
mod search_path;
mod text;

pub use catalog::{Catalog, Object, Oid, is_unchanged, remove, save};
pub use namespace::*;
pub use password::ScramVerifier;
pub use privileges::{Acl, AclItem, Authority, PUBLIC, Privileges};
pub use relation::*;
pub use role::*;
pub use search_path::{BuiltinSchema, PathEntry, SearchPath};
pub use text::{clickhouse_type_name, key_text, storage_options, terms_text};
