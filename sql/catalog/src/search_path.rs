//! The schemas in which a session looks for unqualified names.

use std::sync::Arc;

use crate::{Authority, Catalog, Oid, Privileges, Schema};

/// The schemas that every database has, and whose tables are computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltinSchema {
    PgCatalog,
    InformationSchema,
    /// ClickHouse's.
    System,
}

impl BuiltinSchema {
    pub const ALL: [Self; 3] = [Self::PgCatalog, Self::InformationSchema, Self::System];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|schema| schema.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::PgCatalog => "pg_catalog",
            Self::InformationSchema => "information_schema",
            Self::System => "system",
        }
    }

    pub fn oid(self) -> Oid {
        match self {
            Self::PgCatalog => 11,
            Self::InformationSchema => 13000,
            Self::System => 14000,
        }
    }
}

#[derive(Clone, Debug)]
pub enum PathEntry {
    Builtin(BuiltinSchema),
    Stored(Arc<Schema>),
}

impl PathEntry {
    pub fn name(&self) -> &str {
        match self {
            Self::Builtin(schema) => schema.name(),
            Self::Stored(schema) => &schema.name,
        }
    }
}

#[derive(Clone, Debug)]
pub struct SearchPath {
    entries: Vec<PathEntry>,
    /// How many of the leading entries the setting did not name.
    implicit: usize,
}

impl SearchPath {
    /// Leaves out the schemas that do not exist or that the role may not use. The temporary schema and `pg_catalog`
    /// come first, unless `setting` gives them another place.
    pub fn new(
        catalog: &Catalog,
        database: Oid,
        authority: &Authority,
        setting: &[String],
        temporary_schema: &str,
    ) -> Self {
        let entry = |name: &str| match name {
            "pg_temp" => catalog.schema_named(database, temporary_schema).cloned().map(PathEntry::Stored),
            _ => BuiltinSchema::named(name).map(PathEntry::Builtin).or_else(|| {
                let name = if name == "$user" { &catalog.role(authority.role)?.name } else { name };
                let schema = catalog.schema_named(database, name).filter(|schema| !schema.temporary)?;
                authority.on_schema(schema).contains(Privileges::USAGE).then(|| PathEntry::Stored(schema.clone()))
            }),
        };
        let unnamed = ["pg_temp", "pg_catalog"].into_iter().filter(|name| !setting.iter().any(|named| named == name));
        let mut entries: Vec<PathEntry> = unnamed.filter_map(entry).collect();
        let implicit = entries.len();
        for found in setting.iter().filter_map(|name| entry(name)) {
            if !entries.iter().any(|earlier| earlier.name() == found.name()) {
                entries.push(found);
            }
        }
        Self { entries, implicit }
    }

    /// In the order of search.
    pub fn entries(&self) -> &[PathEntry] {
        &self.entries
    }

    /// The entries that the setting names. New objects go into the first.
    pub fn explicit(&self) -> &[PathEntry] {
        &self.entries[self.implicit..]
    }
}
