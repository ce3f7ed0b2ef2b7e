//! Roles, their memberships, and what they own.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use drumlin_catalog::{Acl, DATABASE_OWNER, FIRST_SUPERUSER, Membership, Object, Oid, PUBLIC, Role, ScramVerifier};
use drumlin_store::LockMode;
use drumlin_syntax::{AlterRole, CreateRole, GrantRoles, RoleName, RoleOptions};
use drumlin_types::{Result, Type, bail, error, parse_value};

use super::alter_object::set_owner;
use super::drop::drop_relations;
use super::namespaces::erase_schema;
use super::skip_or_fail;
use crate::context::StatementContext;
use crate::scope::Scope;

/// Names of roles are locked as the children of this.
const ROLE_NAMES: Oid = 2;

/// Locks a role against being dropped. `PUBLIC` is allowed only if `may_be_public`.
pub(super) async fn lock_role(cx: &mut StatementContext, name: &RoleName, may_be_public: bool) -> Result<Oid> {
    let oid = match name {
        RoleName::Public if may_be_public => return Ok(PUBLIC),
        RoleName::Public => bail!(UNDEFINED_OBJECT, "role \"public\" does not exist"),
        RoleName::Current => cx.scope.settings.current_user,
        RoleName::Session => cx.scope.settings.session_user,
        RoleName::Named(name) => cx.scope.catalog.require_role(name)?.oid,
    };
    cx.lock_existing(oid, LockMode::Shared).await.map(|_| oid)
}

/// Objects can be given only to a role that one could become.
pub(super) async fn lock_new_owner(cx: &mut StatementContext, name: &RoleName) -> Result<Oid> {
    let owner = lock_role(cx, name, false).await?;
    if !cx.scope.catalog.may_become(cx.scope.authority.role, owner) && !cx.scope.authority.acts_as(owner) {
        bail!(INSUFFICIENT_PRIVILEGE, "must be able to SET ROLE \"{}\"", cx.scope.role_name(owner));
    }
    Ok(owner)
}

/// A copy of the role to change and save. Changes of one role take turns, and hold up nothing else.
async fn edit(cx: &mut StatementContext, oid: Oid) -> Result<Role> {
    match cx.lock_annotations(oid).await? {
        Object::Role(role) => Ok(Arc::unwrap_or_clone(role)),
        other => bail!(UNDEFINED_OBJECT, "role \"{}\" does not exist", other.name()),
    }
}

fn current_role(scope: &Scope) -> Result<&Arc<Role>> {
    scope
        .catalog
        .role(scope.authority.role)
        .ok_or_else(|| error!(UNDEFINED_OBJECT, "the current role has been dropped"))
}

fn has_admin_option(scope: &Scope, role: &Role) -> bool {
    let administers = |member: &Arc<Role>| scope.authority.acts_as(member.oid) && member.administers(role.oid);
    scope.authority.is_superuser || (!role.superuser && scope.catalog.roles().any(administers))
}

/// The right to change or drop a role.
pub(super) fn require_admin(scope: &Scope, role: &Role) -> Result<()> {
    if role.is_predefined() {
        bail!(RESERVED_NAME, "role name \"{}\" is reserved", role.name);
    }
    let manages_roles = scope.authority.is_superuser || current_role(scope)?.create_role;
    if !manages_roles || !has_admin_option(scope, role) {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to alter role \"{}\"", role.name);
    }
    Ok(())
}

pub(super) fn require_unused(scope: &Scope, role: &Role) -> Result<()> {
    if [scope.settings.current_user, scope.settings.session_user, scope.session.login_role].contains(&role.oid) {
        bail!(OBJECT_IN_USE, "the current user cannot be dropped or renamed");
    }
    Ok(())
}

/// The inner error says that the name is taken.
pub(super) async fn claim_name(cx: &mut StatementContext, name: &str) -> Result<Result<()>> {
    if name.starts_with("pg_") || matches!(name, "public" | "none") {
        bail!(RESERVED_NAME, "role name \"{name}\" is reserved");
    }
    cx.lock_name(ROLE_NAMES, name).await?;
    let is_taken = cx.scope.catalog.role_named(name).is_some();
    Ok(if is_taken { Err(error!(DUPLICATE_OBJECT, "role \"{name}\" already exists")) } else { Ok(()) })
}

fn apply_options(scope: &Scope, role: &mut Role, options: &RoleOptions) -> Result<()> {
    let actor = current_role(scope)?;
    // Only a role that has one of these may give or take it.
    let guarded = [
        ("SUPERUSER", options.superuser, &mut role.superuser, actor.superuser),
        ("CREATEDB", options.create_database, &mut role.create_database, actor.create_database),
        ("REPLICATION", options.replication, &mut role.replication, actor.replication),
        ("BYPASSRLS", options.bypass_row_security, &mut role.bypass_row_security, actor.bypass_row_security),
        ("CREATEROLE", options.create_role, &mut role.create_role, true),
        ("INHERIT", options.inherit, &mut role.inherit, true),
        ("LOGIN", options.login, &mut role.login, true),
    ];
    for (name, wanted, attribute, may_change) in guarded {
        if wanted.is_some_and(|wanted| wanted != *attribute) && !may_change && !actor.superuser {
            bail!(INSUFFICIENT_PRIVILEGE, "only roles with the {name} attribute may change the {name} attribute");
        }
        *attribute = wanted.unwrap_or(*attribute);
    }
    if role.oid == FIRST_SUPERUSER && !role.superuser {
        bail!(FEATURE_NOT_SUPPORTED, "the first superuser must keep the SUPERUSER attribute");
    }
    match options.connection_limit {
        Some(limit @ ..-1) => bail!(INVALID_PARAMETER_VALUE, "invalid connection limit: {limit}"),
        Some(limit) => role.connection_limit = limit.try_into().ok(),
        None => {}
    }
    if let Some(password) = &options.password {
        let password = password.as_ref().filter(|password| !password.0.is_empty());
        role.password = password.map(|password| ScramVerifier::new(&password.0)).transpose()?;
    }
    if let Some(time) = &options.valid_until {
        let time = parse_value(time, &Type::TIMESTAMPTZ, &scope.format())?;
        role.valid_until = time.as_primitive_opt::<TimestampMicrosecondType>().map(|time| time.value(0));
    }
    Ok(())
}

pub(super) async fn create(cx: &mut StatementContext, statement: &CreateRole) -> Result<()> {
    let creator = current_role(&cx.scope)?.clone();
    if !creator.superuser && !creator.create_role {
        bail!(INSUFFICIENT_PRIVILEGE, "permission denied to create role");
    }
    if let Err(taken) = claim_name(cx, &statement.name).await? {
        return skip_or_fail(&cx.scope, statement.if_not_exists, taken);
    }
    let mut role = Role::new(cx.scope.server.store.allocate_id(), statement.name.clone());
    apply_options(&cx.scope, &mut role, &statement.options)?;
    let oid = role.oid;
    cx.save(role)?;
    if !creator.superuser {
        let mut creator = edit(cx, creator.oid).await?;
        creator.member_of.push(Membership { role: oid, grantor: FIRST_SUPERUSER, admin: true, usable: false });
        cx.save(creator)?;
    }
    let itself = vec![RoleName::Named(statement.name.clone())];
    for (roles, members, admin_option) in [
        (&statement.member_of, &itself, false),
        (&itself, &statement.members, false),
        (&itself, &statement.admins, true),
    ] {
        let (roles, members) = (roles.clone(), members.clone());
        grant(cx, &GrantRoles { revoke: false, admin_option, roles, members, grantor: None }).await?;
    }
    Ok(())
}

pub(super) async fn alter(cx: &mut StatementContext, statement: &AlterRole) -> Result<()> {
    let oid = lock_role(cx, &statement.role, false).await?;
    let only_password =
        statement.options == RoleOptions { password: statement.options.password.clone(), ..RoleOptions::default() };
    let mut role = edit(cx, oid).await?;
    if !(only_password && oid == cx.scope.authority.role) {
        require_admin(&cx.scope, &role)?;
    }
    apply_options(&cx.scope, &mut role, &statement.options)?;
    cx.save(role)
}

/// The role in whose name `role` is granted. A superuser may name any, so that another server's dump can be restored.
fn grantor_of(scope: &Scope, role: Oid, named: Option<Oid>) -> Result<Oid> {
    let authority = &scope.authority;
    if authority.is_superuser {
        return Ok(named.unwrap_or(FIRST_SUPERUSER));
    }
    let may_grant =
        |oid: &Oid| authority.acts_as(*oid) && scope.catalog.role(*oid).is_some_and(|it| it.administers(role));
    let grantor = match named {
        Some(named) => Some(named).filter(may_grant),
        None => std::iter::once(authority.role).chain(scope.catalog.roles().map(|it| it.oid)).find(may_grant),
    };
    grantor.ok_or_else(|| {
        let name = scope.role_name(named.unwrap_or(authority.role));
        error!(INSUFFICIENT_PRIVILEGE, "permission denied to grant privileges as role \"{name}\"")
    })
}

pub(super) async fn grant(cx: &mut StatementContext, statement: &GrantRoles) -> Result<()> {
    // Two grants that are each harmless could close a cycle together.
    cx.lock_name(ROLE_NAMES, "").await?;
    let named_grantor = match &statement.grantor {
        Some(name) => Some(lock_role(cx, name, false).await?),
        None => None,
    };
    for (role, member) in itertools::iproduct!(&statement.roles, &statement.members) {
        let (role, member) = (lock_role(cx, role, false).await?, lock_role(cx, member, false).await?);
        let scope = cx.scope.clone();
        let role_name = scope.role_name(role);
        if role == DATABASE_OWNER || !scope.catalog.role(role).is_some_and(|role| has_admin_option(&scope, role)) {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to grant or revoke role \"{role_name}\"");
        }
        let grantor = grantor_of(&scope, role, named_grantor)?;
        let mut member = edit(cx, member).await?;
        let existing = member.member_of.iter().position(|membership| membership.role == role && membership.usable);
        match existing {
            Some(place) if statement.revoke && !statement.admin_option => {
                member.member_of.remove(place);
            }
            Some(place) if statement.admin_option => member.member_of[place].admin = !statement.revoke,
            None if !statement.revoke => {
                if scope.catalog.groups_of(role, |_, _| true).contains(&member.oid) {
                    bail!(INVALID_GRANT_OPERATION, "role \"{role_name}\" is a member of role \"{}\"", member.name);
                }
                member.member_of.push(Membership { role, grantor, admin: statement.admin_option, usable: true });
            }
            _ => {}
        }
        cx.save(member)?;
    }
    Ok(())
}

/// An object's owner, and every list of grants on it.
fn owner_and_acls(object: &Object) -> (Option<Oid>, Vec<&Acl>) {
    match object {
        Object::Role(_) => (None, Vec::new()),
        Object::Database(database) => (
            Some(database.owner),
            database.default_privileges.iter().map(|default| &default.acl).chain([&database.acl]).collect(),
        ),
        Object::Schema(schema) => (Some(schema.owner).filter(|_| !schema.temporary), vec![&schema.acl]),
        Object::Relation(relation) => {
            (Some(relation.owner), relation.columns.iter().map(|column| &column.acl).chain([&relation.acl]).collect())
        }
    }
}

fn involves(object: &Object, role: Oid) -> bool {
    let (owner, acls) = owner_and_acls(object);
    owner == Some(role) || acls.iter().any(|acl| acl.mentions(role))
}

pub(super) async fn drop(cx: &mut StatementContext, name: &str, if_exists: bool) -> Result<()> {
    let role = match cx.scope.catalog.require_role(name) {
        Ok(role) => role.clone(),
        Err(missing) => return skip_or_fail(&cx.scope, if_exists, missing),
    };
    require_admin(&cx.scope, &role)?;
    require_unused(&cx.scope, &role)?;
    cx.lock_existing(role.oid, LockMode::Exclusive).await?;
    let catalog = cx.scope.catalog.clone();
    if role.oid == FIRST_SUPERUSER || catalog.objects().any(|object| involves(object, role.oid)) {
        let error = error!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "role \"{name}\" cannot be dropped because some objects depend on it"
        );
        return Err(error.with_hint("Use REASSIGN OWNED and DROP OWNED first, in each database."));
    }
    for member in catalog.roles().filter(|member| member.member_of.iter().any(|membership| membership.role == role.oid))
    {
        let mut member = edit(cx, member.oid).await?;
        member.member_of.retain(|membership| membership.role != role.oid);
        cx.save(member)?;
    }
    drumlin_catalog::remove(&mut cx.transaction, role.oid);
    cx.look_again()
}

/// The databases, and the objects of the current one, that a role owns or has grants on.
async fn holdings(cx: &mut StatementContext, name: &RoleName) -> Result<(Oid, Vec<Oid>)> {
    let role = lock_role(cx, name, false).await?;
    let scope = &cx.scope;
    if !scope.authority.acts_as(role) {
        bail!(
            INSUFFICIENT_PRIVILEGE,
            "only roles with privileges of role \"{}\" may reassign or drop its objects",
            scope.role_name(role)
        );
    }
    if role == FIRST_SUPERUSER {
        bail!(DEPENDENT_OBJECTS_STILL_EXIST, "the objects of the first superuser are required by the database system");
    }
    let is_here = |object: &&Object| match object {
        Object::Schema(schema) => schema.database == scope.database,
        Object::Relation(relation) => {
            scope.catalog.schema(relation.schema).is_some_and(|schema| schema.database == scope.database)
        }
        _ => true,
    };
    Ok((
        role,
        scope.catalog.objects().filter(is_here).filter(|object| involves(object, role)).map(Object::oid).collect(),
    ))
}

pub(super) async fn reassign_owned(cx: &mut StatementContext, from: &[RoleName], to: &RoleName) -> Result<()> {
    let heir = lock_new_owner(cx, to).await?;
    for name in from {
        let (role, objects) = holdings(cx, name).await?;
        for oid in objects {
            let mut object = cx.lock_existing(oid, LockMode::Exclusive).await?;
            if owner_and_acls(&object).0 == Some(role) {
                set_owner(&mut object, heir);
                cx.save(object)?;
            }
        }
    }
    Ok(())
}

pub(super) async fn drop_owned(cx: &mut StatementContext, names: &[RoleName], cascade: bool) -> Result<()> {
    for name in names {
        let (role, objects) = holdings(cx, name).await?;
        let (mut relations, mut schemas) = (Vec::new(), Vec::new());
        for oid in objects {
            let mut object = cx.lock_existing(oid, LockMode::Exclusive).await?;
            match &mut object {
                Object::Relation(relation) if relation.owner == role => relations.push(relation.clone()),
                Object::Schema(schema) if schema.owner == role => schemas.push(schema.clone()),
                Object::Relation(relation) => {
                    let relation = Arc::make_mut(relation);
                    relation
                        .columns
                        .iter_mut()
                        .map(|column| &mut column.acl)
                        .chain([&mut relation.acl])
                        .for_each(|acl| acl.forget(role));
                }
                Object::Schema(schema) => Arc::make_mut(schema).acl.forget(role),
                Object::Database(database) => {
                    let database = Arc::make_mut(database);
                    database.default_privileges.iter_mut().for_each(|default| default.acl.forget(role));
                    database.default_privileges.retain(|default| !default.acl.items().is_empty());
                    if database.owner != role {
                        database.acl.forget(role);
                    }
                }
                Object::Role(_) => {}
            }
            cx.save(object)?;
        }
        drop_relations(cx, relations, cascade).await?;
        for schema in schemas {
            erase_schema(cx, &schema, cascade).await?;
        }
    }
    Ok(())
}
