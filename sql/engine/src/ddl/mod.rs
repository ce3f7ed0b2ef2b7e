//! Statements that change definitions. Each is part of its transaction, and holds its locks to the end of it.
//!
//! Whoever changes an object locks it alone. Whoever builds on an object (a table in a schema, a view on a table, a
//! write) shares its lock, and whoever takes a name locks that name. Readers lock nothing: their snapshot holds both
//! the definitions and the rows.

mod alter_column;
mod alter_object;
mod alter_table;
mod columns;
mod create_table;
mod draft;
mod drop;
mod grants;
mod indexes;
mod materialized;
mod namespaces;
mod retention;
mod roles;
mod sequences;
mod storage;
mod temporary;
mod views;

use std::sync::Arc;

use drumlin_catalog::{BuiltinSchema, Object, Oid, PathEntry, Privileges, Relation, Schema};
use drumlin_store::{Lock, LockMode};
use drumlin_syntax::{Ddl, GrantTarget, ObjectKind};
use drumlin_types::{Error, Result, SqlState, bail, error};

pub(crate) use self::drop::erase_relation;
pub(crate) use self::indexes::tokenizer_name;
pub(crate) use self::temporary::{before_commit, drop_temporary_schema};
use crate::context::{StatementContext, concurrent_change};
use crate::namespace::{permission_denied, undefined_table};
use crate::plan::Parameters;
use crate::scope::Scope;

/// Gives the command tag.
pub(crate) async fn run(cx: &mut StatementContext, ddl: &Ddl, source: &str, parameters: &Parameters) -> Result<String> {
    let mut tag = tag(ddl);
    cx.scope.require_writable(&tag)?;
    let mut loaded_rows = None;
    match ddl {
        Ddl::CreateDatabase { name, if_not_exists, owner, options } => {
            namespaces::create_database(cx, name, *if_not_exists, owner.as_ref(), options).await?;
        }
        Ddl::AttachCatalog { name, if_not_exists, arguments, settings } => {
            let is_new = cx.scope.find_schema(name).is_none();
            let attachment = crate::lake::check_attachment(&cx.scope, arguments, settings, is_new).await?;
            namespaces::create_schema(cx, Some(name), *if_not_exists, None, Some(attachment)).await?;
        }
        Ddl::CreateSchema { name, if_not_exists, owner } => {
            namespaces::create_schema(cx, name.as_deref(), *if_not_exists, owner.as_ref(), None).await?;
        }
        Ddl::CreateTable(table) => loaded_rows = create_table::create(cx, table, source, parameters).await?,
        Ddl::CreateView(view) => loaded_rows = views::create(cx, view).await?,
        Ddl::CreateIndex(index) => alter_table::create_index(cx, index).await?,
        Ddl::CreateSequence { name, if_not_exists, temporary, options } => {
            sequences::create(cx, name, *if_not_exists, *temporary, options).await?;
        }
        Ddl::AlterTable { kind, name, if_exists, actions } => {
            alter_table::alter(cx, *kind, name, *if_exists, actions).await?
        }
        Ddl::AlterSequence { name, if_exists, options } => sequences::alter(cx, name, *if_exists, options).await?,
        Ddl::Alter { kind, name, if_exists, action } => {
            alter_object::alter(cx, *kind, name, *if_exists, action).await?
        }
        Ddl::RenameTables(pairs) => alter_object::rename_tables(cx, pairs).await?,
        Ddl::ExchangeTables(first, second) => alter_object::exchange_tables(cx, first, second).await?,
        Ddl::Drop { kind, names, if_exists, cascade } => drop::drop(cx, *kind, names, *if_exists, *cascade).await?,
        Ddl::Truncate { tables, if_exists, restart_identity } => {
            drop::truncate(cx, tables, *if_exists, *restart_identity).await?
        }
        Ddl::Refresh { view, with_data } => materialized::refresh(cx, view, *with_data).await?,
        Ddl::Comment { target, text } => alter_object::comment(cx, target, text.clone()).await?,
        Ddl::CreateRole(role) => roles::create(cx, role).await?,
        Ddl::AlterRole(role) => roles::alter(cx, role).await?,
        Ddl::Grant(grant) => grants::apply(cx, grant).await?,
        Ddl::GrantRoles(grant) => roles::grant(cx, grant).await?,
        Ddl::ReassignOwned { from, to } => roles::reassign_owned(cx, from, to).await?,
        Ddl::DropOwned { roles, cascade } => roles::drop_owned(cx, roles, *cascade).await?,
    }
    // Names and dependencies were checked in the snapshot, which for a pinned one proves nothing about the present.
    if cx.pinned.is_some() && cx.transaction.has_stale_metadata() {
        return Err(concurrent_change());
    }
    if let Some(rows) = loaded_rows {
        tag = format!("SELECT {rows}");
    }
    Ok(tag)
}

fn tag(ddl: &Ddl) -> String {
    let (verb, noun) = match ddl {
        Ddl::CreateDatabase { .. } | Ddl::AttachCatalog { .. } => ("CREATE", "DATABASE"),
        Ddl::CreateSchema { .. } => ("CREATE", "SCHEMA"),
        Ddl::CreateTable(table) => ("CREATE", if table.query.is_some() { "TABLE AS" } else { "TABLE" }),
        Ddl::CreateView(view) => ("CREATE", if view.storage.is_some() { "MATERIALIZED VIEW" } else { "VIEW" }),
        Ddl::CreateIndex(_) => ("CREATE", "INDEX"),
        Ddl::CreateSequence { .. } => ("CREATE", "SEQUENCE"),
        Ddl::CreateRole(_) => ("CREATE", "ROLE"),
        Ddl::AlterTable { kind, .. } | Ddl::Alter { kind, .. } => ("ALTER", kind.noun()),
        Ddl::AlterSequence { .. } => ("ALTER", "SEQUENCE"),
        Ddl::AlterRole(_) => ("ALTER", "ROLE"),
        Ddl::RenameTables(_) => ("RENAME", "TABLE"),
        Ddl::ExchangeTables(..) => ("EXCHANGE", "TABLES"),
        Ddl::Drop { kind, .. } => ("DROP", kind.noun()),
        Ddl::Truncate { .. } => ("TRUNCATE", "TABLE"),
        Ddl::Refresh { .. } => ("REFRESH", "MATERIALIZED VIEW"),
        Ddl::Comment { .. } => ("COMMENT", ""),
        Ddl::Grant(grant) if matches!(grant.target, GrantTarget::Future { .. }) => ("ALTER", "DEFAULT PRIVILEGES"),
        Ddl::Grant(grant) => (if grant.revoke { "REVOKE" } else { "GRANT" }, ""),
        Ddl::GrantRoles(grant) => (if grant.revoke { "REVOKE" } else { "GRANT" }, "ROLE"),
        Ddl::ReassignOwned { .. } => ("REASSIGN", "OWNED"),
        Ddl::DropOwned { .. } => ("DROP", "OWNED"),
    };
    format!("{verb} {}", noun.to_ascii_uppercase()).trim_end().to_owned()
}

/// Under IF EXISTS or IF NOT EXISTS, `error` is only a notice.
fn skip_or_fail(scope: &Scope, may_skip: bool, error: Error) -> Result<()> {
    if !may_skip {
        return Err(error);
    }
    let state = if error.message.ends_with("already exists") { error.state } else { SqlState::SUCCESSFUL_COMPLETION };
    scope.notice(Error::new(state, format!("{}, skipping", error.message)));
    Ok(())
}

fn duplicate_relation(name: &str) -> Error {
    error!(DUPLICATE_TABLE, "relation \"{name}\" already exists")
}

fn wrong_kind(name: &str, wanted: ObjectKind) -> Error {
    let article = if wanted == ObjectKind::Index { "an" } else { "a" };
    error!(WRONG_OBJECT_TYPE, "\"{name}\" is not {article} {}", wanted.noun())
}

/// The one part of the name of a database, a schema or a role.
fn simple_name(name: &[String]) -> Result<&str> {
    match name {
        [name] => Ok(name),
        _ => bail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {}", name.join(".")),
    }
}

/// Whether a table, view, sequence or index of the schema has the name.
fn is_taken(scope: &Scope, schema: Oid, name: &str) -> bool {
    scope.catalog.relation_named(schema, name).is_some() || scope.catalog.index_named(schema, name).is_some()
}

fn require_create(scope: &Scope, schema: &Schema) -> Result<()> {
    if schema.attachment.is_some() {
        bail!(FEATURE_NOT_SUPPORTED, "\"{}\" is an attached catalog, which is read-only", schema.name);
    }
    match scope.authority.on_schema(schema).contains(Privileges::CREATE) {
        true => Ok(()),
        false => Err(permission_denied("schema", &schema.name)),
    }
}

impl StatementContext {
    /// Stores a definition, and lets the rest of the statement see it.
    fn save(&mut self, object: impl Into<Object>) -> Result<()> {
        drumlin_catalog::save(&mut self.transaction, object)?;
        self.look_again()
    }

    /// Waits until no other transaction is taking `name` among the children of `parent`.
    async fn lock_name(&mut self, parent: Oid, name: &str) -> Result<()> {
        self.lock(Lock::Name([&parent.to_be_bytes(), name.as_bytes()].concat()), LockMode::Exclusive).await
    }

    async fn claim_name(&mut self, schema: Oid, name: &str) -> Result<()> {
        self.lock_name(schema, name).await?;
        if is_taken(&self.scope, schema, name) { Err(duplicate_relation(name)) } else { Ok(()) }
    }

    /// Locks an object to change its comment or its grants, which need not keep writers waiting.
    async fn lock_annotations(&mut self, oid: Oid) -> Result<Object> {
        self.lock(Lock::Name(oid.to_be_bytes().into()), LockMode::Exclusive).await?;
        self.lock_existing(oid, LockMode::Shared).await
    }

    /// The object as it is once the lock is held.
    async fn lock_existing(&mut self, oid: Oid, mode: LockMode) -> Result<Object> {
        self.lock_object(oid, mode).await?;
        let object = self.scope.catalog.object(oid).cloned();
        object.ok_or_else(|| error!(UNDEFINED_OBJECT, "the object was dropped by another transaction"))
    }

    /// Locks a relation that the role owns, to change it. `None` after a notice that it is missing.
    async fn lock_own_relation(&mut self, name: &[String], if_exists: bool) -> Result<Option<Arc<Relation>>> {
        self.lock_own_relation_as(LockMode::Exclusive, name, if_exists).await
    }

    async fn lock_own_relation_as(
        &mut self,
        mode: LockMode,
        name: &[String],
        if_exists: bool,
    ) -> Result<Option<Arc<Relation>>> {
        let find = |scope: &Scope| {
            let found = scope.find_relation(name)?;
            found.iter().try_for_each(|found| scope.require_owner(found.object_kind(), &found.name, found.owner))?;
            Ok(found)
        };
        match self.lock_found(mode, find).await? {
            None => skip_or_fail(&self.scope, if_exists, undefined_table(name)).map(|()| None),
            found => Ok(found),
        }
    }

    /// The schema for a new relation, which cannot be dropped meanwhile, and the relation's name, which is locked.
    async fn place<'a>(&mut self, name: &'a [String], temporary: bool) -> Result<(Arc<Schema>, &'a str)> {
        let scope = self.scope.clone();
        let (schema, name) = scope.split(name)?;
        let is_temporary_schema = |schema: &str| schema == "pg_temp" || schema == scope.session.temporary_schema;
        let schema = match schema {
            Some(schema) if is_temporary_schema(schema) => temporary::schema(self)?,
            Some(_) if temporary => {
                bail!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema")
            }
            None if temporary => temporary::schema(self)?,
            _ => {
                let schema = match schema {
                    Some(schema) => BuiltinSchema::named(schema).map_or_else(
                        || scope.schema(schema).cloned().map(PathEntry::Stored),
                        |schema| Ok(PathEntry::Builtin(schema)),
                    )?,
                    None => (scope.path.explicit().first().cloned())
                        .ok_or_else(|| error!(INVALID_SCHEMA_NAME, "no schema has been selected to create in"))?,
                };
                match schema {
                    PathEntry::Stored(stored) if !stored.temporary || is_temporary_schema(&stored.name) => {
                        require_create(&scope, &stored).map(|()| stored)?
                    }
                    _ => return Err(permission_denied("schema", schema.name())),
                }
            }
        };
        self.lock_existing(schema.oid, LockMode::Shared).await?;
        self.lock_name(schema.oid, name).await?;
        Ok((schema, name))
    }
}
