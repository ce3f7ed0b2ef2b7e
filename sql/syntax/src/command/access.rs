//! Statements about roles and privileges.

use std::fmt;

use super::{Name, ObjectKind};

#[derive(Clone, Debug, PartialEq)]
pub enum RoleName {
    Named(String),
    Current,
    Session,
    Public,
}

#[derive(Clone, Debug)]
pub struct CreateRole {
    pub name: String,
    pub if_not_exists: bool,
    pub options: RoleOptions,
    pub member_of: Vec<RoleName>,
    pub members: Vec<RoleName>,
    pub admins: Vec<RoleName>,
}

#[derive(Clone, Debug)]
pub struct AlterRole {
    pub role: RoleName,
    pub options: RoleOptions,
}

/// `None` leaves an attribute as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleOptions {
    pub superuser: Option<bool>,
    pub create_database: Option<bool>,
    pub create_role: Option<bool>,
    pub inherit: Option<bool>,
    pub login: Option<bool>,
    pub replication: Option<bool>,
    pub bypass_row_security: Option<bool>,
    pub connection_limit: Option<i64>,
    pub password: Option<Option<Password>>,
    pub valid_until: Option<String>,
}

/// A password, or a verifier that the client made from one.
#[derive(Clone, PartialEq)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(crate::HIDDEN)
    }
}

/// GRANT or REVOKE of privileges.
#[derive(Clone, Debug)]
pub struct Grant {
    pub revoke: bool,
    /// `WITH GRANT OPTION`, or `REVOKE GRANT OPTION FOR`.
    pub grant_option: bool,
    pub cascade: bool,
    pub privileges: Vec<PrivilegeName>,
    pub target: GrantTarget,
    pub grantees: Vec<RoleName>,
}

#[derive(Clone, Debug)]
pub struct PrivilegeName {
    /// Folded; `all` for ALL PRIVILEGES.
    pub name: String,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum GrantTarget {
    Objects(ObjectKind, Vec<Name>),
    /// `ALL TABLES IN SCHEMA`, `ALL SEQUENCES IN SCHEMA`.
    AllInSchemas(ObjectKind, Vec<String>),
    /// `ALTER DEFAULT PRIVILEGES`: what `creators` make from now on. No schemas means any.
    Future {
        kind: ObjectKind,
        creators: Vec<RoleName>,
        schemas: Vec<String>,
    },
}

/// GRANT or REVOKE of membership.
#[derive(Clone, Debug)]
pub struct GrantRoles {
    pub revoke: bool,
    /// `WITH ADMIN OPTION`, or `REVOKE ADMIN OPTION FOR`.
    pub admin_option: bool,
    pub roles: Vec<RoleName>,
    pub members: Vec<RoleName>,
    /// `GRANTED BY`.
    pub grantor: Option<RoleName>,
}
