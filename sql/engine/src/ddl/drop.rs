//! DROP and TRUNCATE, and what depends on what.

use std::collections::BTreeMap;
use std::sync::Arc;

use drumlin_catalog::{Oid, Privileges, Relation, RelationKind};
use drumlin_store::{LockMode, Transaction};
use drumlin_syntax::{Name, ObjectKind, SequenceOptions};
use drumlin_types::{Error, Result, bail, error};
use itertools::Itertools;

use super::alter_table::check_index_is_free;
use super::{alter_object, namespaces, roles, sequences, simple_name, skip_or_fail, wrong_kind};
use crate::context::StatementContext;
use crate::namespace::{undefined_schema, undefined_table};
use crate::scope::Scope;

/// A notice names this many of the objects that a cascade takes.
const NAMED_DEPENDENTS_MAX: usize = 100;

pub(super) async fn drop(
    cx: &mut StatementContext,
    kind: ObjectKind,
    names: &[Name],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let mut relations = Vec::new();
    for name in names {
        match kind {
            ObjectKind::Database => namespaces::drop_database(cx, simple_name(name)?, if_exists, cascade).await?,
            ObjectKind::Schema => namespaces::drop_schema(cx, simple_name(name)?, if_exists, cascade).await?,
            ObjectKind::Role => roles::drop(cx, simple_name(name)?, if_exists).await?,
            ObjectKind::Index => drop_index(cx, name, if_exists).await?,
            _ => match cx.lock_found(LockMode::Exclusive, |scope| find_droppable(scope, kind, name)).await? {
                Some(relation) => relations.push(relation),
                None => skip_or_fail(&cx.scope, if_exists, missing(&cx.scope, kind, name)?)?,
            },
        }
    }
    drop_relations(cx, relations, cascade).await
}

/// Why no relation of this name was found. An index in its place is an error even under IF EXISTS.
fn missing(scope: &Scope, kind: ObjectKind, name: &Name) -> Result<Error> {
    match scope.split(name)? {
        (_, index) if scope.find_index(name)?.is_some() => Err(wrong_kind(index, kind)),
        (Some(schema), _) if scope.usable_schema(schema)?.is_none() => Ok(undefined_schema(schema)),
        (_, name) => Ok(error!(UNDEFINED_TABLE, "{} \"{name}\" does not exist", kind.noun())),
    }
}

/// The owner of a schema may drop what is in it.
fn find_droppable(scope: &Scope, kind: ObjectKind, name: &Name) -> Result<Option<Arc<Relation>>> {
    let Some(relation) = scope.find_relation(name)? else { return Ok(None) };
    if relation.object_kind() != kind {
        let noun = relation.object_kind().noun();
        return Err(wrong_kind(&relation.name, kind)
            .with_hint(format!("Use DROP {} to remove a {noun}.", noun.to_ascii_uppercase())));
    }
    if !scope.catalog.schema(relation.schema).is_some_and(|schema| scope.authority.acts_as(schema.owner)) {
        scope.require_owner(kind, &relation.name, relation.owner)?;
    }
    Ok(Some(relation))
}

async fn drop_index(cx: &mut StatementContext, name: &Name, if_exists: bool) -> Result<()> {
    let Some((table, place)) = alter_object::lock_index(cx, name, if_exists).await? else { return Ok(()) };
    let mut draft = cx.draft(table.oid)?;
    check_index_is_free(&table, &draft.table()?.indexes.remove(place))?;
    draft.save(cx).await.map(|_| ())
}

fn describe(relation: &Relation) -> String {
    format!("{} {}", relation.object_kind().noun(), relation.name)
}

pub(super) fn still_needed(subject: &str, dependents: &[Arc<Relation>]) -> Error {
    let mut lines = dependents
        .iter()
        .take(NAMED_DEPENDENTS_MAX)
        .map(|dependent| format!("{} depends on {subject}", describe(dependent)));
    error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop {subject} because other objects depend on it")
        .with_detail(lines.join("\n"))
        .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}

pub(super) fn announce_cascade(scope: &Scope, dependents: &[Arc<Relation>]) {
    let mut lines = dependents
        .iter()
        .take(NAMED_DEPENDENTS_MAX)
        .map(|dependent| format!("drop cascades to {}", describe(dependent)));
    match dependents.len() {
        0 => {}
        1 => scope.notice(error!(SUCCESSFUL_COMPLETION, "{}", lines.join(""))),
        count => scope.notice(
            error!(SUCCESSFUL_COMPLETION, "drop cascades to {count} other objects").with_detail(lines.join("\n")),
        ),
    }
}

/// Drops relations with the sequences that they own. With `cascade`, the views on them go too, and so do the defaults
/// that draw from them.
pub(super) async fn drop_relations(
    cx: &mut StatementContext,
    mut waiting: Vec<Arc<Relation>>,
    cascade: bool,
) -> Result<()> {
    let mut doomed: BTreeMap<Oid, Arc<Relation>> = BTreeMap::new();
    let mut cascaded = Vec::new();
    while !waiting.is_empty() {
        while let Some(next) = waiting.pop() {
            cx.lock_object(next.oid, LockMode::Exclusive).await?;
            if let Some(relation) = cx.scope.catalog.relation(next.oid).filter(|_| !doomed.contains_key(&next.oid)) {
                waiting.extend(cx.scope.catalog.sequences_owned_by(relation).map(|(sequence, _)| sequence.clone()));
                doomed.insert(relation.oid, relation.clone());
            }
        }
        for view in
            cx.scope.catalog.relations_in_database(cx.scope.database).filter(|view| !doomed.contains_key(&view.oid))
        {
            let mut references = view.query().into_iter().flat_map(|query| &query.references);
            match references.find_map(|reference| doomed.get(&reference.relation)) {
                Some(read) if !cascade => return Err(still_needed(&describe(read), std::slice::from_ref(view))),
                Some(_) => waiting.push(view.clone()),
                None => {}
            }
        }
        cascaded.extend_from_slice(&waiting);
    }
    drop_defaults(cx, &doomed, cascade).await?;
    announce_cascade(&cx.scope, &cascaded);
    doomed.values().for_each(|relation| erase_relation(&mut cx.transaction, relation));
    cx.look_again()
}

async fn drop_defaults(cx: &mut StatementContext, doomed: &BTreeMap<Oid, Arc<Relation>>, cascade: bool) -> Result<()> {
    let catalog = cx.scope.catalog.clone();
    for table in catalog.relations_in_database(cx.scope.database).filter(|table| !doomed.contains_key(&table.oid)) {
        for column in &table.columns {
            let Some(sequence) = column.sequence().and_then(|sequence| doomed.get(&sequence)) else { continue };
            if column.is_identity() {
                let (sequence, table) = (describe(sequence), describe(table));
                bail!(
                    DEPENDENT_OBJECTS_STILL_EXIST,
                    "cannot drop {sequence} because column {} of {table} requires it",
                    column.name
                );
            }
            if !cascade {
                return Err(still_needed(&describe(sequence), std::slice::from_ref(table)));
            }
            cx.lock_existing(table.oid, LockMode::Exclusive).await?;
            let mut draft = cx.draft(table.oid)?;
            draft.column_mut(&column.name)?.value = None;
            cx.save(draft.relation)?;
        }
    }
    Ok(())
}

/// Removes a definition and its data, and checks nothing.
pub(crate) fn erase_relation(transaction: &mut Transaction, relation: &Relation) {
    drumlin_catalog::remove(transaction, relation.oid);
    match &relation.kind {
        RelationKind::Table(_) => transaction.drop_table(relation.oid),
        RelationKind::Sequence(sequence) => transaction.drop_counter(sequence.counter),
        RelationKind::View(_) => {}
    }
}

pub(super) async fn truncate(
    cx: &mut StatementContext,
    names: &[Name],
    if_exists: bool,
    restart_identity: bool,
) -> Result<()> {
    for name in names {
        let find = |scope: &Scope| {
            let Some(table) = scope.find_relation(name)? else { return Ok(None) };
            if table.object_kind() != ObjectKind::Table {
                return Err(wrong_kind(&table.name, ObjectKind::Table));
            }
            scope.require(&table, Privileges::TRUNCATE)?;
            scope.writable_table(&table).map(|_| Some(table))
        };
        let Some(table) = cx.lock_found(LockMode::Exclusive, find).await? else {
            skip_or_fail(&cx.scope, if_exists, undefined_table(name))?;
            continue;
        };
        cx.transaction.truncate_table(table.oid);
        let catalog = cx.scope.catalog.clone();
        for (sequence, _) in catalog.sequences_owned_by(&table).filter(|_| restart_identity) {
            cx.scope.require_owner(ObjectKind::Sequence, &sequence.name, sequence.owner)?;
            cx.lock_object(sequence.oid, LockMode::Exclusive).await?;
            sequences::change(
                cx,
                sequence.oid,
                &SequenceOptions { restart: Some(None), ..SequenceOptions::default() },
                None,
            )?;
        }
    }
    Ok(())
}
