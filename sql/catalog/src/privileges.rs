//! Grants, and what they add up to for one role.

use std::ops::{BitAnd, BitOr, Sub};

use drumlin_syntax::ObjectKind;
use serde::{Deserialize, Serialize};

use crate::{Catalog, Column, DATABASE_OWNER, Database, Oid, READ_ALL_DATA, Relation, Schema, WRITE_ALL_DATA};

/// The grantee that stands for every role.
pub const PUBLIC: Oid = 0;

/// A set of privileges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

impl Privileges {
    pub const NONE: Self = Self(0);
    pub const INSERT: Self = Self(1);
    pub const SELECT: Self = Self(1 << 1);
    pub const UPDATE: Self = Self(1 << 2);
    pub const DELETE: Self = Self(1 << 3);
    pub const TRUNCATE: Self = Self(1 << 4);
    pub const REFERENCES: Self = Self(1 << 5);
    pub const TRIGGER: Self = Self(1 << 6);
    pub const USAGE: Self = Self(1 << 7);
    pub const CREATE: Self = Self(1 << 8);
    pub const TEMPORARY: Self = Self(1 << 9);
    pub const CONNECT: Self = Self(1 << 10);
    pub const MAINTAIN: Self = Self(1 << 11);

    /// Each privilege with its name and its letter in an `aclitem`, in PostgreSQL's order.
    pub const NAMES: [(Self, &str, char); 12] = [
        (Self::INSERT, "INSERT", 'a'),
        (Self::SELECT, "SELECT", 'r'),
        (Self::UPDATE, "UPDATE", 'w'),
        (Self::DELETE, "DELETE", 'd'),
        (Self::TRUNCATE, "TRUNCATE", 'D'),
        (Self::REFERENCES, "REFERENCES", 'x'),
        (Self::TRIGGER, "TRIGGER", 't'),
        (Self::USAGE, "USAGE", 'U'),
        (Self::CREATE, "CREATE", 'C'),
        (Self::TEMPORARY, "TEMPORARY", 'T'),
        (Self::CONNECT, "CONNECT", 'c'),
        (Self::MAINTAIN, "MAINTAIN", 'm'),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("temp") { "temporary" } else { name };
        Self::NAMES.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)).map(|(privilege, ..)| *privilege)
    }

    /// All that can be granted on an object of this kind.
    pub fn all(kind: ObjectKind) -> Self {
        match kind {
            ObjectKind::Database => Self::CREATE | Self::TEMPORARY | Self::CONNECT,
            ObjectKind::Schema => Self::USAGE | Self::CREATE,
            ObjectKind::Sequence => Self::USAGE | Self::SELECT | Self::UPDATE,
            ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView => {
                Self::of_columns() | Self::DELETE | Self::TRUNCATE | Self::TRIGGER | Self::MAINTAIN
            }
            ObjectKind::Index | ObjectKind::Role => Self::NONE,
        }
    }

    pub fn of_columns() -> Self {
        Self::INSERT | Self::SELECT | Self::UPDATE | Self::REFERENCES
    }

    pub fn contains(self, other: Self) -> bool {
        self & other == other
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }
}

impl BitOr for Privileges {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Privileges {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Privileges {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// The grants on one object. Its owner has every privilege, and is not listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acl(Vec<AclItem>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AclItem {
    pub grantee: Oid,
    pub grantor: Oid,
    pub privileges: Privileges,
    /// Those of `privileges` that the grantee may pass on.
    pub grantable: Privileges,
}

impl Acl {
    pub fn items(&self) -> &[AclItem] {
        &self.0
    }

    pub fn grant(&mut self, grantee: Oid, grantor: Oid, privileges: Privileges, with_option: bool) {
        let grantable = if with_option { privileges } else { Privileges::NONE };
        match self.0.iter_mut().find(|item| (item.grantee, item.grantor) == (grantee, grantor)) {
            Some(item) => {
                (item.privileges, item.grantable) = (item.privileges | privileges, item.grantable | grantable)
            }
            None if privileges.is_empty() => {}
            None => self.0.push(AclItem { grantee, grantor, privileges, grantable }),
        }
    }

    /// Takes back what `grantor` gave. Returns whether grants that rested on it went too.
    pub fn revoke(&mut self, grantee: Oid, grantor: Oid, privileges: Privileges, only_option: bool) -> bool {
        let mut lost_options = Privileges::NONE;
        for item in self.0.iter_mut().filter(|item| (item.grantee, item.grantor) == (grantee, grantor)) {
            lost_options = item.grantable & privileges;
            item.grantable = item.grantable - privileges;
            if !only_option {
                item.privileges = item.privileges - privileges;
            }
        }
        self.0.retain(|item| !item.privileges.is_empty());
        let unfounded =
            self.0.iter().filter(|item| item.grantee == grantee).fold(lost_options, |lost, item| lost - item.grantable);
        let rests_on_it = |item: &&AclItem| item.grantor == grantee && !(item.privileges & unfounded).is_empty();
        let dependents: Vec<Oid> = self.0.iter().filter(rests_on_it).map(|item| item.grantee).collect();
        for dependent in &dependents {
            self.revoke(*dependent, grantee, unfounded, false);
        }
        !dependents.is_empty()
    }

    /// Adds the grants of `other`, as given by `grantor`.
    pub fn extend(&mut self, other: &Acl, grantor: Oid) {
        for item in &other.0 {
            self.grant(item.grantee, grantor, item.privileges, false);
            self.grant(item.grantee, grantor, item.grantable, true);
        }
    }

    pub fn mentions(&self, role: Oid) -> bool {
        self.0.iter().any(|item| item.grantee == role || item.grantor == role)
    }

    pub fn forget(&mut self, role: Oid) {
        self.0.retain(|item| item.grantee != role && item.grantor != role);
    }

    /// The new owner takes over the grants that the old one made.
    pub fn change_owner(&mut self, old: Oid, new: Oid) {
        for item in std::mem::take(&mut self.0).into_iter().filter(|item| item.grantee != new) {
            let grantor = if item.grantor == old { new } else { item.grantor };
            self.extend(&Acl(vec![item]), grantor);
        }
    }
}

/// A role with the groups whose privileges it has, in one database.
#[derive(Clone, Debug)]
pub struct Authority {
    pub role: Oid,
    pub is_superuser: bool,
    /// The role itself comes first.
    groups: Vec<Oid>,
}

impl Authority {
    pub fn new(catalog: &Catalog, database: Oid, role: Oid) -> Self {
        let mut groups = catalog.groups_of(role, |member, membership| member.inherit && membership.usable);
        if catalog.database(database).is_some_and(|database| groups.contains(&database.owner)) {
            groups.push(DATABASE_OWNER);
        }
        Self { role, is_superuser: catalog.role(role).is_some_and(|role| role.superuser), groups }
    }

    /// Whether it has the privileges of `role`, and so counts as the owner of what `role` owns.
    pub fn acts_as(&self, role: Oid) -> bool {
        self.is_superuser || self.groups.contains(&role)
    }

    fn granted(&self, acl: &Acl, owner: Oid, kind: ObjectKind) -> Privileges {
        if self.acts_as(owner) {
            return Privileges::all(kind);
        }
        let items = acl.0.iter().filter(|item| item.grantee == PUBLIC || self.groups.contains(&item.grantee));
        items.fold(Privileges::NONE, |all, item| all | item.privileges)
    }

    fn through(&self, role: Oid, privileges: Privileges) -> Privileges {
        if self.acts_as(role) { privileges } else { Privileges::NONE }
    }

    pub fn on_database(&self, database: &Database) -> Privileges {
        self.granted(&database.acl, database.owner, ObjectKind::Database)
    }

    pub fn on_schema(&self, schema: &Schema) -> Privileges {
        self.granted(&schema.acl, schema.owner, ObjectKind::Schema)
            | self.through(READ_ALL_DATA, Privileges::USAGE)
            | self.through(WRITE_ALL_DATA, Privileges::USAGE)
    }

    pub fn on_relation(&self, relation: &Relation) -> Privileges {
        self.granted(&relation.acl, relation.owner, relation.object_kind())
            | self.through(READ_ALL_DATA, Privileges::SELECT)
            | self.through(WRITE_ALL_DATA, Privileges::INSERT | Privileges::UPDATE | Privileges::DELETE)
    }

    pub fn on_column(&self, relation: &Relation, column: &Column) -> Privileges {
        self.on_relation(relation) | self.granted(&column.acl, relation.owner, ObjectKind::Table)
    }

    /// In whose name it grants on an object, and what it may grant.
    pub fn grant_options(&self, acl: &Acl, owner: Oid, kind: ObjectKind) -> (Oid, Privileges) {
        if self.acts_as(owner) {
            return (owner, Privileges::all(kind));
        }
        let options_of = |role: Oid| {
            acl.0.iter().filter(|item| item.grantee == role).fold(Privileges::NONE, |all, item| all | item.grantable)
        };
        let mut holders = self.groups.iter().map(|role| (*role, options_of(*role)));
        holders.find(|(_, options)| !options.is_empty()).unwrap_or((self.role, Privileges::NONE))
    }
}
