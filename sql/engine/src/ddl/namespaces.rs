//! Creating and dropping databases and schemas.

use std::time::Duration;

use drumlin_catalog::{
    Attachment, BuiltinSchema, Database, DefaultPrivileges, FIRST_DATABASE, Oid, Privileges, Schema,
};
use drumlin_store::LockMode;
use drumlin_syntax::{ObjectKind, Options, RoleName};
use drumlin_types::{Result, bail, error};

use super::draft::default_acl;
use super::drop::{announce_cascade, drop_relations, erase_relation, still_needed};
use super::{roles, skip_or_fail};
use crate::context::StatementContext;
use crate::namespace::{permission_denied, undefined_schema};
use crate::scope::Scope;

/// Names of databases are locked as the children of this.
const DATABASE_NAMES: Oid = 1;

/// How DROP DATABASE waits for sessions to leave.
const DEPARTURE_POLL: Duration = Duration::from_millis(20);
const DEPARTURE_POLLS: usize = 100;

/// The inner error says that the name is taken.
pub(super) async fn claim_schema_name(cx: &mut StatementContext, name: &str) -> Result<Result<()>> {
    let database = cx.scope.catalog.require_database(cx.scope.database_name())?;
    if !cx.scope.authority.on_database(database).contains(Privileges::CREATE) {
        return Err(permission_denied("database", &database.name));
    }
    if name.starts_with("pg_") {
        let error = error!(RESERVED_NAME, "unacceptable schema name \"{name}\"");
        return Err(error.with_detail("The prefix \"pg_\" is reserved for system schemas."));
    }
    cx.lock_name(cx.scope.database, name).await?;
    let is_taken = cx.scope.find_schema(name).is_some() || BuiltinSchema::named(name).is_some();
    Ok(if is_taken { Err(error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists")) } else { Ok(()) })
}

pub(super) async fn create_schema(
    cx: &mut StatementContext,
    name: Option<&str>,
    if_not_exists: bool,
    owner: Option<&RoleName>,
    attachment: Option<Attachment>,
) -> Result<()> {
    let owner = roles::lock_new_owner(cx, owner.unwrap_or(&RoleName::Current)).await?;
    let name = name.unwrap_or(cx.scope.role_name(owner)).to_owned();
    if let Err(taken) = claim_schema_name(cx, &name).await? {
        return skip_or_fail(&cx.scope, if_not_exists, taken);
    }
    let (scope, database) = (cx.scope.clone(), cx.scope.database);
    cx.lock_existing(database, LockMode::Shared).await?;
    let acl = default_acl(&scope, owner, None, ObjectKind::Schema);
    cx.save(Schema { acl, attachment, ..Schema::new(scope.server.store.allocate_id(), database, name, owner) })
}

pub(super) async fn drop_schema(cx: &mut StatementContext, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
    if BuiltinSchema::named(name).is_some() {
        bail!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop schema {name} because it is required by the database system");
    }
    if let Some(schema) = cx.scope.find_schema(name).cloned() {
        cx.scope.require_owner(ObjectKind::Schema, name, schema.owner)?;
        cx.lock_object(schema.oid, LockMode::Exclusive).await?;
        if cx.scope.catalog.schema(schema.oid).is_some() {
            return erase_schema(cx, &schema, cascade).await;
        }
    }
    skip_or_fail(&cx.scope, if_exists, undefined_schema(name))
}

/// The schema is locked.
pub(super) async fn erase_schema(cx: &mut StatementContext, schema: &Schema, cascade: bool) -> Result<()> {
    let relations: Vec<_> = cx.scope.catalog.relations(schema.oid).cloned().collect();
    let mut named = relations.clone();
    named.retain(|relation| relation.as_sequence().is_none_or(|sequence| sequence.owned_by.is_none()));
    if !cascade && !named.is_empty() {
        return Err(still_needed(&format!("schema {}", schema.name), &named));
    }
    announce_cascade(&cx.scope, &named);
    drop_relations(cx, relations, true).await?;
    drumlin_catalog::remove(&mut cx.transaction, schema.oid);
    let is_for_schema = |default: &DefaultPrivileges| default.schema == Some(schema.oid);
    if cx
        .scope
        .catalog
        .database(schema.database)
        .is_some_and(|database| database.default_privileges.iter().any(is_for_schema))
    {
        super::grants::change_defaults(cx, |defaults| {
            defaults.retain(|default| !is_for_schema(default));
            Ok(())
        })
        .await?;
    }
    cx.look_again()
}

/// The inner error says that the name is taken.
pub(super) async fn claim_database_name(cx: &mut StatementContext, name: &str) -> Result<Result<()>> {
    if !cx.scope.catalog.role(cx.scope.authority.role).is_some_and(|role| role.superuser || role.create_database) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create database");
    }
    cx.lock_name(DATABASE_NAMES, name).await?;
    let is_taken = cx.scope.catalog.database_named(name).is_some();
    Ok(if is_taken { Err(error!(DUPLICATE_DATABASE, "database \"{name}\" already exists")) } else { Ok(()) })
}

pub(super) async fn create_database(
    cx: &mut StatementContext,
    name: &str,
    if_not_exists: bool,
    owner: Option<&RoleName>,
    options: &Options,
) -> Result<()> {
    if let Err(taken) = claim_database_name(cx, name).await? {
        return skip_or_fail(&cx.scope, if_not_exists, taken);
    }
    let owner = roles::lock_new_owner(cx, owner.unwrap_or(&RoleName::Current)).await?;
    let store = cx.scope.server.store.clone();
    let mut database = Database::new(store.allocate_id(), name.to_owned(), owner);
    for (option, value) in options {
        match (option.as_str(), value.to_ascii_lowercase().replace(['-', '_'], "").as_str()) {
            ("connection_limit", _) => database.connection_limit = value.parse().ok(),
            ("encoding", "utf8" | "unicode")
            | ("template", "template0" | "template1")
            | ("locale" | "lc_collate" | "lc_ctype" | "builtin_locale", "c" | "posix" | "c.utf8")
            | ("locale_provider", "libc" | "builtin")
            | ("tablespace", "pgdefault")
            | ("allow_connections", "true")
            | ("is_template", "false")
            | ("strategy", _) => {}
            _ => bail!(FEATURE_NOT_SUPPORTED, "this value of the database option {option} is not supported"),
        }
    }
    cx.save(Schema::public(store.allocate_id(), database.oid))?;
    cx.save(database)
}

/// With `force`, other sessions are ended.
pub(super) fn require_unused(scope: &Scope, database: &Database, force: bool) -> Result<()> {
    if database.oid == scope.database {
        bail!(OBJECT_IN_USE, "cannot drop or rename the currently open database");
    }
    for session in scope.server.sessions.iter().filter(|session| session.database == database.oid) {
        if !force || !scope.authority.acts_as(session.login_role) {
            bail!(OBJECT_IN_USE, "database \"{}\" is being accessed by other users", database.name);
        }
        session.terminate();
    }
    Ok(())
}

pub(super) async fn drop_database(cx: &mut StatementContext, name: &str, if_exists: bool, force: bool) -> Result<()> {
    if cx.scope.find_schema(name).is_some_and(|schema| schema.attachment.is_some()) {
        return drop_schema(cx, name, if_exists, force).await;
    }
    let database = match cx.scope.catalog.require_database(name) {
        Ok(database) => database.clone(),
        Err(missing) => return skip_or_fail(&cx.scope, if_exists, missing),
    };
    cx.scope.require_owner(ObjectKind::Database, name, database.owner)?;
    if database.oid == FIRST_DATABASE {
        bail!(OBJECT_IN_USE, "cannot drop database \"{name}\", which clients connect to by default");
    }
    // A client that has just closed its connection may not have been noticed yet.
    for _ in 0..DEPARTURE_POLLS {
        if force || require_unused(&cx.scope, &database, false).is_ok() || database.oid == cx.scope.database {
            break;
        }
        tokio::time::sleep(DEPARTURE_POLL).await;
    }
    require_unused(&cx.scope, &database, force)?;
    cx.lock_existing(database.oid, LockMode::Exclusive).await?;
    for schema in cx.scope.catalog.clone().schemas(database.oid) {
        cx.lock_object(schema.oid, LockMode::Exclusive).await?;
        for relation in cx.scope.catalog.clone().relations(schema.oid) {
            cx.lock_object(relation.oid, LockMode::Exclusive).await?;
        }
    }
    let catalog = cx.scope.catalog.clone();
    catalog.relations_in_database(database.oid).for_each(|relation| erase_relation(&mut cx.transaction, relation));
    catalog.schemas(database.oid).for_each(|schema| drumlin_catalog::remove(&mut cx.transaction, schema.oid));
    drumlin_catalog::remove(&mut cx.transaction, database.oid);
    cx.look_again()
}
