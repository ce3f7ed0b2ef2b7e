//! GRANT and REVOKE of privileges, now or on future objects.

use std::sync::Arc;

use drumlin_catalog::{Acl, DefaultPrivileges, Object, Oid, PUBLIC, Privileges};
use drumlin_syntax::{Grant, GrantTarget, ObjectKind, PrivilegeName, RoleName};
use drumlin_types::{Result, bail, error};

use super::roles::lock_role;
use super::{simple_name, wrong_kind};
use crate::context::StatementContext;
use crate::handle::Severity;
use crate::namespace::permission_denied;
use crate::scope::Scope;

/// A GRANT or a REVOKE whose roles are known.
struct Change<'a> {
    statement: &'a Grant,
    grantees: Vec<Oid>,
}

pub(super) async fn apply(cx: &mut StatementContext, statement: &Grant) -> Result<()> {
    let mut change = Change { statement, grantees: Vec::new() };
    for grantee in &statement.grantees {
        change.grantees.push(lock_role(cx, grantee, true).await?);
    }
    if statement.grant_option && !statement.revoke && change.grantees.contains(&PUBLIC) {
        bail!(INVALID_GRANT_OPERATION, "grant options can only be granted to roles");
    }
    if let GrantTarget::Future { kind, creators, schemas } = &statement.target {
        return change.apply_to_future(cx, *kind, creators, schemas).await;
    }
    for oid in targets(&cx.scope, &statement.target)? {
        let mut object = cx.lock_annotations(oid).await?;
        change.apply_to(&cx.scope, &mut object)?;
        drumlin_catalog::save(&mut cx.transaction, object)?;
    }
    cx.look_again()
}

fn targets(scope: &Scope, target: &GrantTarget) -> Result<Vec<Oid>> {
    match target {
        GrantTarget::Objects(kind, names) => (names.iter())
            .map(|name| match kind {
                ObjectKind::Database => Ok(scope.catalog.require_database(simple_name(name)?)?.oid),
                ObjectKind::Schema => Ok(scope.schema(simple_name(name)?)?.oid),
                ObjectKind::Table => Ok(scope.relation(name)?.oid),
                _ => match scope.relation(name)? {
                    relation if relation.object_kind() == *kind => Ok(relation.oid),
                    relation => Err(wrong_kind(&relation.name, *kind)),
                },
            })
            .collect(),
        GrantTarget::AllInSchemas(kind, schemas) => {
            let mut oids = Vec::new();
            for schema in schemas {
                let relations = scope.catalog.relations(scope.schema(schema)?.oid);
                oids.extend(
                    relations
                        .filter(|relation| relation.as_sequence().is_some() == (*kind == ObjectKind::Sequence))
                        .map(|relation| relation.oid),
                );
            }
            Ok(oids)
        }
        GrantTarget::Future { .. } => Ok(Vec::new()),
    }
}

fn named_privileges(privilege: &PrivilegeName, kind: ObjectKind) -> Result<Privileges> {
    let is_for_columns = !privilege.columns.is_empty();
    let possible =
        if is_for_columns { Privileges::of_columns() & Privileges::all(kind) } else { Privileges::all(kind) };
    let named = match privilege.name.as_str() {
        "all" => possible,
        name => {
            Privileges::named(name).ok_or_else(|| error!(SYNTAX_ERROR, "unrecognized privilege type \"{name}\""))?
        }
    };
    if named.is_empty() || !possible.contains(named) {
        let subject = if is_for_columns { "column" } else { kind.noun() };
        bail!(INVALID_GRANT_OPERATION, "invalid privilege type {} for {subject}", privilege.name.to_ascii_uppercase());
    }
    Ok(named)
}

impl Change<'_> {
    fn apply_to(&self, scope: &Scope, object: &mut Object) -> Result<()> {
        let name = object.name().to_owned();
        let (kind, owner, held, acl, columns) = match object {
            Object::Role(_) => return Ok(()),
            Object::Database(database) => (
                ObjectKind::Database,
                database.owner,
                scope.authority.on_database(database),
                &mut Arc::make_mut(database).acl,
                &mut [][..],
            ),
            Object::Schema(schema) => (
                ObjectKind::Schema,
                schema.owner,
                scope.authority.on_schema(schema),
                &mut Arc::make_mut(schema).acl,
                &mut [][..],
            ),
            Object::Relation(relation) => {
                let (held, relation) = (scope.authority.on_relation(relation), Arc::make_mut(relation));
                (relation.object_kind(), relation.owner, held, &mut relation.acl, &mut relation.columns[..])
            }
        };
        let (grantor, allowed) = scope.authority.grant_options(acl, owner, kind);
        if held.is_empty() {
            return Err(permission_denied(kind.noun(), &name));
        }
        for privilege in &self.statement.privileges {
            let wanted = named_privileges(privilege, kind)?;
            if (wanted & allowed).is_empty() {
                let verb = if self.statement.revoke { "could be revoked" } else { "were granted" };
                scope.session.notify(Severity::Warning, error!(WARNING, "no privileges {verb} for \"{name}\""));
            }
            if let Some(missing) =
                privilege.columns.iter().find(|wanted| columns.iter().all(|column| column.name != **wanted))
            {
                bail!(UNDEFINED_COLUMN, "column \"{missing}\" of relation \"{name}\" does not exist");
            }
            let is_for_whole = privilege.columns.is_empty();
            if is_for_whole {
                if grantor == owner {
                    self.spare_owner(scope, owner)?;
                }
                self.edit(acl, owner, grantor, wanted & allowed)?;
            }
            // Revoking on a table revokes on its columns too.
            for column in columns
                .iter_mut()
                .filter(|column| privilege.columns.contains(&column.name) || (is_for_whole && self.statement.revoke))
            {
                self.edit(&mut column.acl, owner, grantor, wanted & allowed)?;
            }
        }
        Ok(())
    }

    /// An owner's privileges are not stored, so they cannot be taken. A superuser would keep its access in any case,
    /// and PostgreSQL's dumps have such statements.
    fn spare_owner(&self, scope: &Scope, owner: Oid) -> Result<()> {
        if !self.statement.revoke || self.statement.grant_option || !self.grantees.contains(&owner) {
            return Ok(());
        }
        let name = scope.role_name(owner);
        if scope.catalog.role(owner).is_some_and(|role| role.superuser) {
            scope.session.notify(Severity::Warning, error!(WARNING, "the owner, \"{name}\", keeps all privileges"));
            return Ok(());
        }
        Err(error!(FEATURE_NOT_SUPPORTED, "revoking privileges from the owner, \"{name}\", is not supported")
            .with_hint("Make another role the owner, and grant this one what it needs."))
    }

    fn edit(&self, acl: &mut Acl, owner: Oid, grantor: Oid, privileges: Privileges) -> Result<()> {
        let Grant { revoke, grant_option, cascade, .. } = *self.statement;
        for grantee in self.grantees.iter().filter(|grantee| **grantee != owner) {
            if !revoke {
                acl.grant(*grantee, grantor, privileges, grant_option);
            } else if acl.revoke(*grantee, grantor, privileges, grant_option) && !cascade {
                return Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "dependent privileges exist")
                    .with_hint("Use CASCADE to revoke them too."));
            }
        }
        Ok(())
    }

    async fn apply_to_future(
        &self,
        cx: &mut StatementContext,
        kind: ObjectKind,
        creators: &[RoleName],
        schemas: &[String],
    ) -> Result<()> {
        if kind == ObjectKind::Schema && !schemas.is_empty() {
            bail!(INVALID_GRANT_OPERATION, "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS");
        }
        if self.statement.privileges.iter().any(|privilege| !privilege.columns.is_empty()) {
            bail!(INVALID_GRANT_OPERATION, "default privileges cannot be set for columns");
        }
        let privileges =
            self.statement.privileges.iter().try_fold(Privileges::NONE, |all, privilege| {
                named_privileges(privilege, kind).map(|named| all | named)
            })?;
        let mut schemas =
            schemas.iter().map(|schema| Ok(Some(cx.scope.schema(schema)?.oid))).collect::<Result<Vec<_>>>()?;
        schemas.extend(schemas.is_empty().then_some(None));
        for creator in if creators.is_empty() { &[RoleName::Current] } else { creators } {
            let creator = lock_role(cx, creator, false).await?;
            if !cx.scope.authority.acts_as(creator) {
                bail!(INSUFFICIENT_PRIVILEGE, "permission denied to change default privileges");
            }
            if schemas.contains(&None) {
                self.spare_owner(&cx.scope, creator)?;
            }
            change_defaults(cx, |defaults| {
                for &schema in &schemas {
                    let known = defaults
                        .extract_if(.., |default| {
                            (default.creator, default.schema, default.kind) == (creator, schema, kind)
                        })
                        .next();
                    let mut default = known.unwrap_or(DefaultPrivileges { creator, schema, kind, acl: Acl::default() });
                    self.edit(&mut default.acl, creator, creator, privileges)?;
                    defaults.extend(Some(default).filter(|default| !default.acl.items().is_empty()));
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }
}

/// Changes the default privileges of the current database.
pub(super) async fn change_defaults(
    cx: &mut StatementContext,
    change: impl FnOnce(&mut Vec<DefaultPrivileges>) -> Result<()>,
) -> Result<()> {
    let mut object = cx.lock_annotations(cx.scope.database).await?;
    if let Object::Database(database) = &mut object {
        change(&mut Arc::make_mut(database).default_privileges)?;
    }
    cx.save(object)
}
