//! One decoded version of the metadata, and the way that objects are stored in it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drumlin_store::{Metadata, Transaction};
use drumlin_types::{Result, error};
use serde::{Deserialize, Serialize};

use crate::{Database, Index, Membership, Relation, Role, Schema};

/// Names an object for its whole life. Objects of all kinds share one space.
pub type Oid = u32;

/// An object's key is this byte and its OID.
const KEY_PREFIX: u8 = b'o';

/// The parent of databases and roles.
const SERVER: Oid = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Object {
    Role(Arc<Role>),
    Database(Arc<Database>),
    Schema(Arc<Schema>),
    Relation(Arc<Relation>),
}

impl Object {
    pub fn oid(&self) -> Oid {
        match self {
            Self::Role(role) => role.oid,
            Self::Database(database) => database.oid,
            Self::Schema(schema) => schema.oid,
            Self::Relation(relation) => relation.oid,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Role(role) => &role.name,
            Self::Database(database) => &database.name,
            Self::Schema(schema) => &schema.name,
            Self::Relation(relation) => &relation.name,
        }
    }
}

macro_rules! object_from {
    ($($kind:ident)*) => {
        $(impl From<$kind> for Object {
            fn from(object: $kind) -> Self {
                Self::$kind(Arc::new(object))
            }
        })*
    };
}

object_from!(Role Database Schema Relation);

fn key(oid: Oid) -> Vec<u8> {
    [&[KEY_PREFIX][..], &oid.to_be_bytes()].concat()
}

/// Creates or replaces an object. JSON lets a later release add fields that have defaults.
pub fn save(transaction: &mut Transaction, object: impl Into<Object>) -> Result<()> {
    let object = object.into();
    let value =
        serde_json::to_vec(&object).map_err(|cause| error!(INTERNAL_ERROR, "could not store a definition: {cause}"))?;
    transaction.put(key(object.oid()), value);
    Ok(())
}

pub fn remove(transaction: &mut Transaction, oid: Oid) {
    transaction.remove(key(oid));
}

/// Whether an object has the same definition in two versions, or is missing from both.
pub fn is_unchanged(before: &Metadata, after: &Metadata, oid: Oid) -> bool {
    before.get(&key(oid)) == after.get(&key(oid))
}

/// The objects of one kind, by parent and name.
#[derive(Debug)]
struct Names<T>(HashMap<Oid, BTreeMap<String, T>>);

impl<T> Names<T> {
    fn new() -> Self {
        Self(HashMap::new())
    }

    fn insert(&mut self, parent: Oid, name: &str, value: T) {
        self.0.entry(parent).or_default().insert(name.to_owned(), value);
    }

    fn get(&self, parent: Oid, name: &str) -> Option<&T> {
        self.0.get(&parent)?.get(name)
    }

    fn children(&self, parent: Oid) -> impl Iterator<Item = &T> {
        self.0.get(&parent).into_iter().flat_map(BTreeMap::values)
    }
}

#[derive(Debug)]
pub struct Catalog {
    metadata: Arc<Metadata>,
    objects: BTreeMap<Oid, Object>,
    roles: Names<Arc<Role>>,
    databases: Names<Arc<Database>>,
    schemas: Names<Arc<Schema>>,
    relations: Names<Arc<Relation>>,
    /// An index's table, and its place among the table's indexes.
    indexes: Names<(Arc<Relation>, usize)>,
}

impl Catalog {
    /// Decodes only what differs from `previous`, so an unchanged object keeps its `Arc`.
    pub fn load(metadata: &Arc<Metadata>, previous: Option<&Catalog>) -> Result<Self> {
        let mut catalog = Self {
            metadata: metadata.clone(),
            objects: BTreeMap::new(),
            roles: Names::new(),
            databases: Names::new(),
            schemas: Names::new(),
            relations: Names::new(),
            indexes: Names::new(),
        };
        for (key, value) in metadata.iter() {
            let &[KEY_PREFIX, a, b, c, d] = key.as_slice() else { continue };
            let oid = Oid::from_be_bytes([a, b, c, d]);
            let is_unchanged =
                |old: &&Catalog| old.metadata.get(key).is_some_and(|old| Arc::ptr_eq(old, value) || old == value);
            let object = match previous.filter(is_unchanged).and_then(|previous| previous.object(oid)) {
                Some(object) => object.clone(),
                None => serde_json::from_slice(value)
                    .map_err(|cause| error!(DATA_CORRUPTED, "the definition of object {oid} is unreadable: {cause}"))?,
            };
            catalog.add(object);
        }
        Ok(catalog)
    }

    fn add(&mut self, object: Object) {
        match &object {
            Object::Role(role) => self.roles.insert(SERVER, &role.name, role.clone()),
            Object::Database(database) => self.databases.insert(SERVER, &database.name, database.clone()),
            Object::Schema(schema) => self.schemas.insert(schema.database, &schema.name, schema.clone()),
            Object::Relation(relation) => {
                self.relations.insert(relation.schema, &relation.name, relation.clone());
                for (place, index) in relation.indexes().iter().enumerate().filter(|(_, index)| index.is_in_schema()) {
                    self.indexes.insert(relation.schema, &index.name, (relation.clone(), place));
                }
            }
        }
        self.objects.insert(object.oid(), object);
    }

    /// Whether this is the decoded form of `metadata`.
    pub fn describes(&self, metadata: &Arc<Metadata>) -> bool {
        Arc::ptr_eq(&self.metadata, metadata)
    }

    pub fn object(&self, oid: Oid) -> Option<&Object> {
        self.objects.get(&oid)
    }

    /// Every object of every database, oldest first.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub fn role(&self, oid: Oid) -> Option<&Arc<Role>> {
        if let Object::Role(role) = self.object(oid)? { Some(role) } else { None }
    }

    pub fn database(&self, oid: Oid) -> Option<&Arc<Database>> {
        if let Object::Database(database) = self.object(oid)? { Some(database) } else { None }
    }

    pub fn schema(&self, oid: Oid) -> Option<&Arc<Schema>> {
        if let Object::Schema(schema) = self.object(oid)? { Some(schema) } else { None }
    }

    pub fn relation(&self, oid: Oid) -> Option<&Arc<Relation>> {
        if let Object::Relation(relation) = self.object(oid)? { Some(relation) } else { None }
    }

    pub fn role_named(&self, name: &str) -> Option<&Arc<Role>> {
        self.roles.get(SERVER, name)
    }

    pub fn database_named(&self, name: &str) -> Option<&Arc<Database>> {
        self.databases.get(SERVER, name)
    }

    pub fn require_role(&self, name: &str) -> Result<&Arc<Role>> {
        self.role_named(name).ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist"))
    }

    pub fn require_database(&self, name: &str) -> Result<&Arc<Database>> {
        self.database_named(name).ok_or_else(|| error!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist"))
    }

    pub fn schema_named(&self, database: Oid, name: &str) -> Option<&Arc<Schema>> {
        self.schemas.get(database, name)
    }

    pub fn relation_named(&self, schema: Oid, name: &str) -> Option<&Arc<Relation>> {
        self.relations.get(schema, name)
    }

    pub fn index_named(&self, schema: Oid, name: &str) -> Option<(&Arc<Relation>, &Index)> {
        let (relation, place) = self.indexes.get(schema, name)?;
        Some((relation, relation.indexes().get(*place)?))
    }

    /// This and the next three go in the order of names.
    pub fn roles(&self) -> impl Iterator<Item = &Arc<Role>> {
        self.roles.children(SERVER)
    }

    pub fn databases(&self) -> impl Iterator<Item = &Arc<Database>> {
        self.databases.children(SERVER)
    }

    pub fn schemas(&self, database: Oid) -> impl Iterator<Item = &Arc<Schema>> {
        self.schemas.children(database)
    }

    pub fn relations(&self, schema: Oid) -> impl Iterator<Item = &Arc<Relation>> {
        self.relations.children(schema)
    }

    /// The relations of every schema of a database.
    pub fn relations_in_database(&self, database: Oid) -> impl Iterator<Item = &Arc<Relation>> {
        self.schemas(database).flat_map(|schema| self.relations(schema.oid))
    }

    /// The views and materialized views that read a relation.
    pub fn readers_of(&self, oid: Oid) -> impl Iterator<Item = &Arc<Relation>> {
        let relations = self.objects.keys().filter_map(|oid| self.relation(*oid));
        relations.filter(move |view| {
            view.query().is_some_and(|query| query.references.iter().any(|read| read.relation == oid))
        })
    }

    /// The sequences that are dropped with a table, each with the number of its column.
    pub fn sequences_owned_by<'a>(&'a self, table: &'a Relation) -> impl Iterator<Item = (&'a Arc<Relation>, i16)> {
        self.relations(table.schema).filter_map(|sequence| {
            let (owner, column) = sequence.as_sequence()?.owned_by?;
            (owner == table.oid).then_some((sequence, column))
        })
    }

    /// `role`, then every role that it reaches through the memberships that `follows` accepts.
    pub fn groups_of(&self, role: Oid, follows: impl Fn(&Role, &Membership) -> bool) -> Vec<Oid> {
        let mut groups = vec![role];
        let mut next = 0;
        while let Some(&member) = groups.get(next) {
            next += 1;
            let Some(member) = self.role(member) else { continue };
            for membership in member.member_of.iter().filter(|membership| follows(member, membership)) {
                if !groups.contains(&membership.role) {
                    groups.push(membership.role);
                }
            }
        }
        groups
    }

    /// Whether `role` may `SET ROLE` to `target`.
    pub fn may_become(&self, role: Oid, target: Oid) -> bool {
        self.role(role).is_some_and(|role| role.superuser)
            || self.groups_of(role, |_, membership| membership.usable).contains(&target)
    }
}
