//! Databases and schemas.

use std::fmt;

use drumlin_syntax::{ObjectKind, Options};
use serde::{Deserialize, Serialize};

use crate::{Acl, DATABASE_OWNER, Oid, PUBLIC, Privileges};

/// The OIDs that PostgreSQL gives to the database `postgres` and to its schema `public`.
pub const FIRST_DATABASE: Oid = 5;
pub const FIRST_PUBLIC_SCHEMA: Oid = 2200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub oid: Oid,
    pub name: String,
    pub owner: Oid,
    pub comment: Option<String>,
    pub acl: Acl,
    pub connection_limit: Option<u32>,
    /// What its sessions start with.
    pub settings: Options,
    pub default_privileges: Vec<DefaultPrivileges>,
}

/// Grants that are added to each object that a role creates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefaultPrivileges {
    pub creator: Oid,
    /// `None` means any.
    pub schema: Option<Oid>,
    /// `Table` stands for views too.
    pub kind: ObjectKind,
    pub acl: Acl,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schema {
    pub oid: Oid,
    pub database: Oid,
    pub name: String,
    pub owner: Oid,
    pub comment: Option<String>,
    pub acl: Acl,
    /// It holds the temporary tables of one session, and goes with it.
    pub temporary: bool,
    /// The lake catalog whose tables it shows.
    pub attachment: Option<Attachment>,
}

/// The arguments of `ENGINE = DataLakeCatalog`. They hold secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub url: String,
    pub settings: Options,
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attachment").finish_non_exhaustive()
    }
}

impl Database {
    pub fn new(oid: Oid, name: String, owner: Oid) -> Self {
        let mut acl = Acl::default();
        acl.grant(PUBLIC, owner, Privileges::CONNECT | Privileges::TEMPORARY, false);
        let (settings, default_privileges) = Default::default();
        Self { oid, name, owner, comment: None, acl, connection_limit: None, settings, default_privileges }
    }
}

impl Schema {
    pub fn new(oid: Oid, database: Oid, name: String, owner: Oid) -> Self {
        Self { oid, database, name, owner, comment: None, acl: Acl::default(), temporary: false, attachment: None }
    }

    /// The schema that a new database has. Everyone may look into it, and the database's owner may create in it.
    pub fn public(oid: Oid, database: Oid) -> Self {
        let mut schema = Self::new(oid, database, "public".to_owned(), DATABASE_OWNER);
        schema.acl.grant(PUBLIC, DATABASE_OWNER, Privileges::USAGE, false);
        schema.comment = Some("standard public schema".to_owned());
        schema
    }
}
