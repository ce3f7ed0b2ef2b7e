//! What names mean to one role, with one search path, in one version of the catalog.

use std::sync::Arc;

use drumlin_catalog::{Authority, BuiltinSchema, Catalog, Oid, PathEntry, Privileges, Relation, Schema, SearchPath};
use drumlin_types::{Error, Result, bail, error};

use crate::handle::SessionHandle;
use crate::settings::Settings;

/// A session keeps it until one of the three changes. The plans that were bound in it are good for as long.
pub(crate) struct Namespace {
    pub catalog: Arc<Catalog>,
    pub database: Oid,
    pub authority: Authority,
    pub path: SearchPath,
    path_setting: Arc<[String]>,
    temporary_schema: String,
}

pub(crate) fn undefined_table(name: &[String]) -> Error {
    error!(UNDEFINED_TABLE, "relation \"{}\" does not exist", name.join("."))
}

pub(crate) fn undefined_schema(name: &str) -> Error {
    error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist")
}

pub(crate) fn permission_denied(kind: &str, name: &str) -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "permission denied for {kind} {name}")
}

impl Namespace {
    /// `previous` itself, if it still holds.
    pub fn of(
        previous: Option<&Arc<Self>>,
        catalog: Arc<Catalog>,
        session: &SessionHandle,
        settings: &Settings,
    ) -> Arc<Self> {
        let still_holds = |previous: &&Arc<Self>| {
            Arc::ptr_eq(&previous.catalog, &catalog)
                && previous.authority.role == settings.current_user
                && previous.path_setting == settings.search_path
        };
        if let Some(previous) = previous.filter(still_holds) {
            return previous.clone();
        }
        let (database, temporary_schema) = (session.database, session.temporary_schema.clone());
        let authority = Authority::new(&catalog, database, settings.current_user);
        let path = SearchPath::new(&catalog, database, &authority, &settings.search_path, &temporary_schema);
        Arc::new(Self {
            catalog,
            database,
            authority,
            path,
            path_setting: settings.search_path.clone(),
            temporary_schema,
        })
    }

    pub fn database_name(&self) -> &str {
        self.catalog.database(self.database).map_or("", |database| &database.name)
    }

    pub fn role_name(&self, role: Oid) -> &str {
        self.catalog.role(role).map_or("", |role| &role.name)
    }

    pub fn temporary_schema(&self) -> Option<&Arc<Schema>> {
        self.catalog.schema_named(self.database, &self.temporary_schema)
    }

    /// Without a check of privileges.
    pub fn find_schema(&self, name: &str) -> Option<&Arc<Schema>> {
        if name == "pg_temp" { self.temporary_schema() } else { self.catalog.schema_named(self.database, name) }
    }

    pub fn schema(&self, name: &str) -> Result<&Arc<Schema>> {
        self.find_schema(name).ok_or_else(|| undefined_schema(name))
    }

    /// A schema that the role may look into.
    pub fn usable_schema(&self, name: &str) -> Result<Option<PathEntry>> {
        let Some(schema) = self.find_schema(name) else {
            return Ok(BuiltinSchema::named(name).map(PathEntry::Builtin));
        };
        match schema.temporary {
            true if schema.name != self.temporary_schema => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot access temporary tables of other sessions")
            }
            false if !self.authority.on_schema(schema).contains(Privileges::USAGE) => {
                Err(permission_denied("schema", name))
            }
            _ => Ok(Some(PathEntry::Stored(schema.clone()))),
        }
    }

    /// The schema that a name gives, if it does, and the name within it.
    pub fn split<'a>(&self, name: &'a [String]) -> Result<(Option<&'a str>, &'a str)> {
        match name {
            [name] => Ok((None, name)),
            [schema, name] => Ok((Some(schema), name)),
            [database, schema, name] if database == self.database_name() => Ok((Some(schema), name)),
            [_, _, _] => {
                bail!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: \"{}\"", name.join("."))
            }
            _ => bail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", name.join(".")),
        }
    }

    /// The first thing that `find` sees in the schemas where `name` may be.
    pub fn search<T>(&self, name: &[String], find: impl Fn(&PathEntry, &str) -> Option<T>) -> Result<Option<T>> {
        Ok(match self.split(name)? {
            (Some(schema), name) => self.usable_schema(schema)?.and_then(|schema| find(&schema, name)),
            (None, name) => self.path.entries().iter().find_map(|schema| find(schema, name)),
        })
    }

    pub fn find_relation(&self, name: &[String]) -> Result<Option<Arc<Relation>>> {
        if let [schema, _, ..] = name
            && (name.len() == 2 || schema != self.database_name())
            && self.find_schema(schema).is_some_and(|schema| schema.attachment.is_some())
        {
            bail!(FEATURE_NOT_SUPPORTED, "\"{schema}\" is an attached catalog, whose tables only queries can read");
        }
        self.search(name, |schema, name| match schema {
            PathEntry::Stored(schema) => self.catalog.relation_named(schema.oid, name).cloned(),
            PathEntry::Builtin(_) => None,
        })
    }

    pub fn relation(&self, name: &[String]) -> Result<Arc<Relation>> {
        if let Some(relation) = self.find_relation(name)? {
            return Ok(relation);
        }
        let catalog = self.search(name, |schema, name| match schema {
            PathEntry::Builtin(schema) => drumlin_pg_catalog::builtin_relation(*schema, name),
            PathEntry::Stored(_) => None,
        })?;
        Err(match catalog {
            Some(catalog) => {
                error!(FEATURE_NOT_SUPPORTED, "\"{}\" is a system catalog, which only a query can name", catalog.name)
            }
            None => undefined_table(name),
        })
    }

    /// An index that `CREATE INDEX` or a constraint made: its table and its OID.
    pub fn find_index(&self, name: &[String]) -> Result<Option<(Arc<Relation>, Oid)>> {
        self.search(name, |schema, name| match schema {
            PathEntry::Stored(schema) => {
                self.catalog.index_named(schema.oid, name).map(|(table, index)| (table.clone(), index.oid))
            }
            PathEntry::Builtin(_) => None,
        })
    }
}
