//! Views, and what materialized views share with them.

use std::sync::Arc;

use drumlin_binder::{Binder, BoundQuery};
use drumlin_catalog::{Catalog, Column, Oid, Relation, RelationKind, StoredQuery, View};
use drumlin_store::LockMode;
use drumlin_syntax::{CreateView, ObjectKind, QueryText};
use drumlin_types::{Result, bail, error};
use itertools::Itertools;

use super::columns::{check_storable, duplicate_column};
use super::draft::new_relation;
use super::storage::set_view_option;
use super::{duplicate_relation, is_taken, materialized, skip_or_fail, wrong_kind};
use crate::context::StatementContext;
use crate::resolver::Names;

pub(super) fn bind(resolver: &Names, query: &QueryText) -> Result<BoundQuery> {
    let mut binder = Binder::new(resolver, Vec::new());
    let bound = binder.query(query.tree()?)?;
    if !binder.parameter_types()?.is_empty() {
        bail!(UNDEFINED_PARAMETER, "a view cannot have parameters");
    }
    Ok(bound)
}

/// Binds a view's query, and keeps what it reads from changing.
async fn bind_and_lock(cx: &mut StatementContext, text: &QueryText) -> Result<(BoundQuery, StoredQuery)> {
    // Its text would show in system tables and dumps.
    if drumlin_syntax::holds_remote_credentials(text.text()) {
        bail!(FEATURE_NOT_SUPPORTED, "a view cannot hold credentials");
    }
    let mut locked: Vec<Oid> = Vec::new();
    loop {
        let (bound, references) = {
            let resolver = cx.scope.resolver();
            (bind(&resolver, text)?, resolver.into_references())
        };
        let (before, read) =
            (cx.scope.catalog.clone(), references.iter().map(|reference| reference.relation).collect_vec());
        for relation in read.iter().filter(|relation| !locked.contains(relation)) {
            cx.lock_object(*relation, LockMode::Shared).await?;
        }
        if Arc::ptr_eq(&before, &cx.scope.catalog) || read == locked {
            let column_names = bound.columns.iter().map(|column| column.name.clone()).collect();
            return Ok((bound, StoredQuery { text: text.clone(), references, column_names }));
        }
        locked = read;
    }
}

/// Gives the number of rows that a materialized view starts with.
pub(super) async fn create(cx: &mut StatementContext, view: &CreateView) -> Result<Option<u64>> {
    let (bound, query) = bind_and_lock(cx, &view.query).await?;
    let is_temporary = |oid: Oid| {
        let catalog = &cx.scope.catalog;
        catalog
            .relation(oid)
            .and_then(|relation| catalog.schema(relation.schema))
            .is_some_and(|schema| schema.temporary)
    };
    let reads_temporary = query.references.iter().any(|reference| is_temporary(reference.relation));
    if reads_temporary && view.storage.is_some() {
        bail!(FEATURE_NOT_SUPPORTED, "materialized views must not use temporary tables or views");
    }
    let (schema, name) = cx.place(&view.name, view.temporary || reads_temporary).await?;
    let replaced = cx.scope.catalog.relation_named(schema.oid, name).filter(|_| view.or_replace).cloned();
    if replaced.is_none() && is_taken(&cx.scope, schema.oid, name) {
        return skip_or_fail(&cx.scope, view.if_not_exists, duplicate_relation(name)).map(|()| None);
    }

    let Some(storage) = &view.storage else {
        let mut definition = View { query, security_invoker: false };
        view.options.iter().try_for_each(|(name, value)| set_view_option(&mut definition, name, value))?;
        let mut relation = new_relation(&cx.scope, schema.oid, name, RelationKind::View(definition));
        relation.columns = view_columns(&bound, &view.column_names)?;
        if let Some(replaced) = replaced {
            cx.scope.require_owner(replaced.object_kind(), name, replaced.owner)?;
            cx.lock_existing(replaced.oid, LockMode::Exclusive).await?;
            relation = replace(&cx.scope.catalog, &*cx.relation(replaced.oid)?, relation)?;
        }
        return cx.save(relation).map(|()| None);
    };
    materialized::create(cx, (schema.oid, name), (view, storage), (query, &bound.columns)).await
}

fn view_columns(bound: &BoundQuery, names: &[String]) -> Result<Vec<Column>> {
    if names.len() > bound.columns.len() {
        bail!(SYNTAX_ERROR, "CREATE VIEW specifies more column names than columns");
    }
    let column = |(position, column): (usize, &crate::Column)| {
        let name = names.get(position).unwrap_or(&column.name);
        let number =
            i16::try_from(position + 1).map_err(|_| error!(TOO_MANY_COLUMNS, "the view has too many columns"))?;
        check_storable(name, &column.ty).map(|()| Column::new(0, number, name.clone(), column.ty.clone()))
    };
    let columns: Vec<Column> = bound.columns.iter().enumerate().map(column).try_collect()?;
    match columns.iter().map(|column| &column.name).duplicates().next() {
        Some(name) => Err(duplicate_column(name)),
        None => Ok(columns),
    }
}

/// `new`'s query and added columns, with everything else of `old`. What reads the view must go on working.
fn replace(catalog: &Catalog, old: &Relation, new: Relation) -> Result<Relation> {
    if old.object_kind() != ObjectKind::View {
        return Err(wrong_kind(&old.name, ObjectKind::View));
    }
    if new.columns.len() < old.columns.len() {
        bail!(INVALID_TABLE_DEFINITION, "cannot drop columns from view");
    }
    for (old, new) in old.columns.iter().zip(&new.columns) {
        if old.name != new.name {
            bail!(INVALID_TABLE_DEFINITION, "cannot change name of view column \"{}\" to \"{}\"", old.name, new.name);
        }
        if old.ty != new.ty {
            bail!(
                INVALID_TABLE_DEFINITION,
                "cannot change data type of view column \"{}\" from {} to {}",
                old.name,
                old.ty,
                new.ty
            );
        }
    }
    if reads(catalog, &new, old.oid) {
        bail!(INVALID_OBJECT_DEFINITION, "view \"{}\" cannot read itself", old.name);
    }
    let columns = old.columns.iter().chain(&new.columns[old.columns.len()..]).cloned().collect();
    Ok(Relation { columns, kind: new.kind, ..old.clone() })
}

/// Whether a view reads `target`, directly or through other views.
fn reads(catalog: &Catalog, view: &Relation, target: Oid) -> bool {
    let (mut waiting, mut seen) = (vec![view], Vec::new());
    while let Some(view) = waiting.pop() {
        for reference in view.query().into_iter().flat_map(|query| &query.references) {
            if !seen.contains(&reference.relation) {
                seen.push(reference.relation);
                waiting.extend(catalog.relation(reference.relation).map(Arc::as_ref));
            }
        }
    }
    seen.contains(&target)
}
