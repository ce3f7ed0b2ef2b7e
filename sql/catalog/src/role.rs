//! Users and groups.

use drumlin_syntax::Options;
use serde::{Deserialize, Serialize};

use crate::{Oid, ScramVerifier};

/// The role `postgres`. It and the predefined roles have PostgreSQL's OIDs.
pub const FIRST_SUPERUSER: Oid = 10;
/// Its one member is the owner of the current database.
pub const DATABASE_OWNER: Oid = 6171;
pub const READ_ALL_DATA: Oid = 6181;
pub const WRITE_ALL_DATA: Oid = 6182;
pub const READ_ALL_STATS: Oid = 3375;
/// A member of [`READ_ALL_STATS`], under the name that monitoring tools ask for.
pub const MONITOR: Oid = 3373;
pub const READ_SERVER_FILES: Oid = 4569;
pub const WRITE_SERVER_FILES: Oid = 4570;
pub const SIGNAL_BACKEND: Oid = 4200;
/// Its members may use `s3()` and attach catalogs. PostgreSQL has no such role, and leaves this OID free.
pub const READ_NETWORK: Oid = 9001;

pub const PREDEFINED_ROLES: &[(Oid, &str)] = &[
    (DATABASE_OWNER, "pg_database_owner"),
    (READ_ALL_DATA, "pg_read_all_data"),
    (WRITE_ALL_DATA, "pg_write_all_data"),
    (READ_ALL_STATS, "pg_read_all_stats"),
    (MONITOR, "pg_monitor"),
    (READ_SERVER_FILES, "pg_read_server_files"),
    (WRITE_SERVER_FILES, "pg_write_server_files"),
    (SIGNAL_BACKEND, "pg_signal_backend"),
    (READ_NETWORK, "pg_read_network"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Role {
    pub oid: Oid,
    pub name: String,
    pub comment: Option<String>,
    pub superuser: bool,
    pub create_database: bool,
    pub create_role: bool,
    /// It has the privileges of its groups without `SET ROLE`.
    pub inherit: bool,
    pub login: bool,
    pub replication: bool,
    pub bypass_row_security: bool,
    pub connection_limit: Option<u32>,
    pub password: Option<ScramVerifier>,
    /// When the password expires, in microseconds since 1970.
    pub valid_until: Option<i64>,
    pub member_of: Vec<Membership>,
    /// What its sessions start with.
    pub settings: Options,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub role: Oid,
    pub grantor: Oid,
    /// The member may add and remove members.
    pub admin: bool,
    /// False for the membership that a role's creator gets: it gives none of the role's privileges.
    pub usable: bool,
}

impl Role {
    pub fn new(oid: Oid, name: String) -> Self {
        Self { oid, name, inherit: true, ..Self::default() }
    }

    pub fn is_predefined(&self) -> bool {
        PREDEFINED_ROLES.iter().any(|(oid, _)| *oid == self.oid)
    }

    /// Whether it holds `ADMIN OPTION` on `role` itself, and not through another role.
    pub fn administers(&self, role: Oid) -> bool {
        self.member_of.iter().any(|membership| membership.role == role && membership.admin)
    }
}
