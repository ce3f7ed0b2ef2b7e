//! What can be done to objects of several kinds: renaming, moving, changing the owner, and commenting.

use std::sync::Arc;

use drumlin_catalog::{Authority, Object, Oid, Privileges, Relation};
use drumlin_store::LockMode;
use drumlin_syntax::{Assignment, CommentTarget, Name, ObjectAction, ObjectKind, Options};
use drumlin_types::{Result, bail};

use super::alter_table::undefined_constraint;
use super::indexes::undefined_index;
use super::{namespaces, require_create, roles, simple_name, skip_or_fail, wrong_kind};
use crate::context::StatementContext;
use crate::namespace::{permission_denied, undefined_table};
use crate::scope::Scope;
use crate::settings::join_values;

/// A database, a schema or a role that the current role may change.
pub(super) fn own_object(scope: &Scope, kind: ObjectKind, name: &[String]) -> Result<Object> {
    let name = simple_name(name)?;
    let (object, owner) = match kind {
        ObjectKind::Database => {
            scope.catalog.require_database(name).map(|database| (Object::Database(database.clone()), database.owner))?
        }
        ObjectKind::Schema => scope.schema(name).map(|schema| (Object::Schema(schema.clone()), schema.owner))?,
        _ => {
            let role = scope.catalog.require_role(name)?;
            return roles::require_admin(scope, role).map(|()| Object::Role(role.clone()));
        }
    };
    scope.require_owner(kind, name, owner).map(|()| object)
}

pub(super) async fn alter(
    cx: &mut StatementContext,
    kind: ObjectKind,
    name: &Name,
    if_exists: bool,
    action: &ObjectAction,
) -> Result<()> {
    let object = match (kind, action) {
        (ObjectKind::Index, _) => return alter_index(cx, name, if_exists, action).await,
        (ObjectKind::Sequence, _) => {
            let Some(sequence) = cx.lock_own_relation(name, if_exists).await? else { return Ok(()) };
            sequence.sequence()?;
            return alter_relation(cx, &sequence, action).await;
        }
        // A role may choose its own settings.
        (ObjectKind::Role, ObjectAction::Set(_) | ObjectAction::ResetAll)
            if cx.scope.role_name(cx.scope.authority.role) == simple_name(name)? =>
        {
            cx.scope.authority.role
        }
        _ => own_object(&cx.scope, kind, name)?.oid(),
    };
    let mut object = cx.lock_existing(object, LockMode::Exclusive).await?;
    match (&mut object, action) {
        (_, ObjectAction::SetOwner(owner)) if kind != ObjectKind::Role => {
            let owner = roles::lock_new_owner(cx, owner).await?;
            set_owner(&mut object, owner);
        }
        (Object::Schema(schema), ObjectAction::Rename(to)) => {
            namespaces::claim_schema_name(cx, to).await??;
            Arc::make_mut(schema).name.clone_from(to);
        }
        (Object::Database(database), ObjectAction::Rename(to)) => {
            namespaces::require_unused(&cx.scope, database, false)?;
            namespaces::claim_database_name(cx, to).await??;
            Arc::make_mut(database).name.clone_from(to);
        }
        (Object::Role(role), ObjectAction::Rename(to)) => {
            roles::require_unused(&cx.scope, role)?;
            roles::claim_name(cx, to).await??;
            Arc::make_mut(role).name.clone_from(to);
        }
        (Object::Database(database), ObjectAction::Set(assignment)) => {
            store_setting(&cx.scope, &mut Arc::make_mut(database).settings, assignment)?
        }
        (Object::Role(role), ObjectAction::Set(assignment)) => {
            store_setting(&cx.scope, &mut Arc::make_mut(role).settings, assignment)?
        }
        (Object::Database(database), ObjectAction::ResetAll) => Arc::make_mut(database).settings.clear(),
        (Object::Role(role), ObjectAction::ResetAll) => Arc::make_mut(role).settings.clear(),
        _ => bail!(SYNTAX_ERROR, "a {} cannot be altered in this way", kind.noun()),
    }
    cx.save(object)
}

fn store_setting(scope: &Scope, settings: &mut Options, Assignment { name, values }: &Assignment) -> Result<()> {
    if name.starts_with("transaction_") || name == "session_authorization" {
        bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be stored");
    }
    settings.retain(|(stored, _)| stored != name);
    if let Some(value) = join_values(name, values)? {
        scope.settings.with(&scope.catalog, scope.session.login_role, name, &value)?;
        settings.push((name.clone(), value));
    }
    Ok(())
}

pub(super) fn set_owner(object: &mut Object, new: Oid) {
    let (owner, acl) = match object {
        Object::Role(_) => return,
        Object::Database(database) => {
            let database = Arc::make_mut(database);
            (&mut database.owner, &mut database.acl)
        }
        Object::Schema(schema) => {
            let schema = Arc::make_mut(schema);
            (&mut schema.owner, &mut schema.acl)
        }
        Object::Relation(relation) => {
            let relation = Arc::make_mut(relation);
            relation.columns.iter_mut().for_each(|column| column.acl.change_owner(relation.owner, new));
            (&mut relation.owner, &mut relation.acl)
        }
    };
    acl.change_owner(std::mem::replace(owner, new), new);
}

/// Locks the table of an index that the role owns, and gives the index's place in it.
pub(super) async fn lock_index(
    cx: &mut StatementContext,
    name: &Name,
    if_exists: bool,
) -> Result<Option<(Arc<Relation>, usize)>> {
    let find = |scope: &Scope| {
        let table = scope.find_index(name)?.map(|(table, _)| table);
        table.iter().try_for_each(|table| scope.require_owner(ObjectKind::Index, &name.join("."), table.owner))?;
        Ok(table)
    };
    cx.lock_found(LockMode::Exclusive, find).await?;
    match cx.scope.find_index(name)? {
        Some((table, oid)) => Ok(table.indexes().iter().position(|index| index.oid == oid).map(|place| (table, place))),
        None if cx.scope.find_relation(name)?.is_some() => Err(wrong_kind(&name.join("."), ObjectKind::Index)),
        None => skip_or_fail(&cx.scope, if_exists, undefined_index(&name.join("."))).map(|()| None),
    }
}

async fn alter_index(cx: &mut StatementContext, name: &Name, if_exists: bool, action: &ObjectAction) -> Result<()> {
    let Some((table, place)) = lock_index(cx, name, if_exists).await? else { return Ok(()) };
    let ObjectAction::Rename(to) = action else {
        bail!(WRONG_OBJECT_TYPE, "an index has the owner and the schema of its table")
    };
    let mut draft = cx.draft(table.oid)?;
    draft.table()?.indexes[place].name.clone_from(to);
    draft.save(cx).await.map(|_| ())
}

/// The relation is locked, and the role owns it.
pub(super) async fn alter_relation(
    cx: &mut StatementContext,
    relation: &Arc<Relation>,
    action: &ObjectAction,
) -> Result<()> {
    let is_owned_sequence = relation.as_sequence().is_some_and(|sequence| sequence.owned_by.is_some());
    match action {
        ObjectAction::Rename(to) => move_relation(cx, relation, relation.schema, to).await,
        ObjectAction::SetSchema(_) if is_owned_sequence => {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema")
        }
        ObjectAction::SetSchema(schema) => {
            move_relation(cx, relation, cx.scope.schema(schema)?.oid, &relation.name).await
        }
        ObjectAction::SetOwner(owner) => {
            let owner = roles::lock_new_owner(cx, owner).await?;
            let scope = cx.scope.clone();
            if is_owned_sequence && owner != relation.owner {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot change owner of sequence \"{}\": it is linked to a table",
                    relation.name
                );
            }
            if let Some(schema) = scope.catalog.schema(relation.schema).filter(|_| !scope.authority.is_superuser)
                && !Authority::new(&scope.catalog, scope.database, owner).on_schema(schema).contains(Privileges::CREATE)
            {
                return Err(permission_denied("schema", &schema.name));
            }
            for relation in scope.catalog.sequences_owned_by(relation).map(|(sequence, _)| sequence).chain([relation]) {
                let mut object = cx.lock_existing(relation.oid, LockMode::Exclusive).await?;
                set_owner(&mut object, owner);
                cx.save(object)?;
            }
            Ok(())
        }
        ObjectAction::Set(_) | ObjectAction::ResetAll => {
            bail!(SYNTAX_ERROR, "only databases and roles have such settings")
        }
    }
}

/// Its sequences follow it into another schema.
async fn move_relation(cx: &mut StatementContext, relation: &Arc<Relation>, schema: Oid, name: &str) -> Result<()> {
    let is_temporary = |scope: &Scope, schema: Oid| scope.catalog.schema(schema).is_some_and(|schema| schema.temporary);
    let (scope, mut moved) = (cx.scope.clone(), vec![(relation.oid, name)]);
    if schema != relation.schema {
        if is_temporary(&scope, schema) || is_temporary(&scope, relation.schema) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
        }
        moved.extend(
            scope.catalog.sequences_owned_by(relation).map(|(sequence, _)| (sequence.oid, sequence.name.as_str())),
        );
    } else if name == relation.name {
        return Err(super::duplicate_relation(name));
    }
    if let Object::Schema(schema) = cx.lock_existing(schema, LockMode::Shared).await?
        && !schema.temporary
    {
        require_create(&cx.scope, &schema)?;
    }
    for (oid, name) in moved {
        cx.lock_existing(oid, LockMode::Exclusive).await?;
        let mut draft = cx.draft(oid)?;
        (draft.relation.schema, draft.relation.name) = (schema, name.to_owned());
        draft.save(cx).await?;
    }
    Ok(())
}

async fn lock_table(cx: &mut StatementContext, name: &Name) -> Result<Arc<Relation>> {
    cx.lock_own_relation(name, false).await?.ok_or_else(|| undefined_table(name))
}

pub(super) async fn rename_tables(cx: &mut StatementContext, pairs: &[(Name, Name)]) -> Result<()> {
    for (from, to) in pairs {
        let relation = lock_table(cx, from).await?;
        let (schema, name) = cx.scope.split(to)?;
        let schema = schema.map_or(Ok(relation.schema), |schema| cx.scope.schema(schema).map(|schema| schema.oid))?;
        move_relation(cx, &relation, schema, name).await?;
    }
    Ok(())
}

pub(super) async fn exchange_tables(cx: &mut StatementContext, first: &Name, second: &Name) -> Result<()> {
    let (first, second) = (lock_table(cx, first).await?, lock_table(cx, second).await?);
    if first.oid != second.oid {
        // No identifier holds a NUL, so this name is free.
        move_relation(cx, &first, first.schema, &format!("\0{}", first.oid)).await?;
        move_relation(cx, &second, first.schema, &first.name).await?;
        move_relation(cx, &cx.relation(first.oid)?, second.schema, &second.name).await?;
    }
    Ok(())
}

pub(super) async fn comment(cx: &mut StatementContext, target: &CommentTarget, text: Option<String>) -> Result<()> {
    let scope = cx.scope.clone();
    let mut index = None;
    let relation = match target {
        CommentTarget::Object(kind @ (ObjectKind::Database | ObjectKind::Schema | ObjectKind::Role), name) => {
            let mut object = cx.lock_annotations(own_object(&scope, *kind, name)?.oid()).await?;
            match &mut object {
                Object::Database(database) => Arc::make_mut(database).comment = text,
                Object::Schema(schema) => Arc::make_mut(schema).comment = text,
                Object::Role(role) => Arc::make_mut(role).comment = text,
                Object::Relation(relation) => Arc::make_mut(relation).comment = text,
            }
            return cx.save(object);
        }
        CommentTarget::Object(ObjectKind::Index, name) => {
            let (table, oid) = scope.find_index(name)?.ok_or_else(|| undefined_table(name))?;
            index = Some(oid);
            table
        }
        CommentTarget::Object(_, table)
        | CommentTarget::Column { table, .. }
        | CommentTarget::Constraint { table, .. } => scope.relation(table)?,
    };
    scope.require_owner(relation.object_kind(), &relation.name, relation.owner)?;
    cx.lock_annotations(relation.oid).await?;
    let mut draft = cx.draft(relation.oid)?;
    let comment = match target {
        CommentTarget::Object(ObjectKind::Index, name) => {
            let found = draft.table()?.indexes.iter_mut().find(|other| Some(other.oid) == index);
            &mut found.ok_or_else(|| undefined_table(name))?.comment
        }
        CommentTarget::Object(kind, _) if *kind != relation.object_kind() => {
            return Err(wrong_kind(&relation.name, *kind));
        }
        CommentTarget::Object(..) => &mut draft.relation.comment,
        CommentTarget::Column { column, .. } => &mut draft.column_mut(column)?.comment,
        CommentTarget::Constraint { name, .. } => {
            let table = draft.table()?;
            let keys = table
                .indexes
                .iter_mut()
                .filter(|index| index.name == *name)
                .filter_map(|index| Some(&mut index.constraint.as_mut()?.comment));
            let checks = table.checks.iter_mut().filter(|check| check.name == *name).map(|check| &mut check.comment);
            keys.chain(checks).next().ok_or_else(|| undefined_constraint(&relation, name))?
        }
    };
    *comment = text;
    cx.save(draft.relation)
}
