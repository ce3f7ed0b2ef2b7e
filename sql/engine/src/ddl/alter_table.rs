//! ALTER TABLE and CREATE INDEX, and the checks of old rows that they need.
//!
//! Keys and indexes change only the definition. Parts that predate them stay right, and merges bring them up to date.

use std::sync::Arc;

use drumlin_catalog::{Index, Nulls, Oid, Relation, Term, terms_text};
use drumlin_store::LockMode;
use drumlin_syntax::{ColumnChange, CreateIndex, IndexDefinition, Name, ObjectKind, TableAction, quote_identifier};
use drumlin_types::{ColumnWriter, Error, Result, Type, bail, error};
use itertools::Itertools;

use super::indexes::{duplicate_index, undefined_index};
use super::retention::{delete_expired, drop_partition, run_in_utc};
use super::{alter_column, alter_object, is_taken, skip_or_fail, wrong_kind};
use crate::context::StatementContext;
use crate::plan::run_sql;

pub(super) async fn alter(
    cx: &mut StatementContext,
    kind: ObjectKind,
    name: &Name,
    if_exists: bool,
    actions: &[TableAction],
) -> Result<()> {
    // PostgreSQL lets ALTER TABLE rename an index.
    if let ([TableAction::Object(action)], Some(_)) = (actions, cx.scope.find_index(name)?) {
        return alter_object::alter(cx, ObjectKind::Index, name, if_exists, action).await;
    }
    // Building an index changes no definition, so writes may go on beside it.
    let only_builds = actions.iter().all(|action| matches!(action, TableAction::MaterializeIndex { .. }));
    let mode = if only_builds { LockMode::Shared } else { LockMode::Exclusive };
    let Some(relation) = cx.lock_own_relation_as(mode, name, if_exists).await? else { return Ok(()) };
    if kind != ObjectKind::Table && kind != relation.object_kind() {
        return Err(wrong_kind(&relation.name, kind));
    }
    let keeps_order = relation.as_table().is_none_or(|table| table.has_engine);
    for action in actions.iter().sorted_by_key(|action| if keeps_order { 0 } else { pass(action) }) {
        let before = cx.relation(relation.oid)?;
        check_applies(&before, action)?;
        apply(cx, &before, action).await?;
        check_old_rows(cx, &before).await?;
    }
    Ok(())
}

/// PostgreSQL first drops, then changes types, then adds columns, then does the rest, however they are written.
fn pass(action: &TableAction) -> u8 {
    use ColumnChange::{DropDefault, DropExpression, DropIdentity, SetNotNull, SetType};
    match action {
        TableAction::DropColumn { .. }
        | TableAction::DropConstraint { .. }
        | TableAction::DropIndex { .. }
        | TableAction::AlterColumn {
            change: DropDefault | DropExpression { .. } | DropIdentity { .. } | SetNotNull(false),
            ..
        } => 0,
        TableAction::AlterColumn { change: SetType { .. }, .. } => 1,
        TableAction::AddColumn { .. } => 2,
        _ => 3,
    }
}

fn check_applies(relation: &Relation, action: &TableAction) -> Result<()> {
    use TableAction::*;
    let applies = match action {
        Object(_) | ModifyComment(_) => true,
        RenameColumn { .. } | ModifySettings(_) | ResetSettings(_) => relation.as_sequence().is_none(),
        AddIndex { .. } | DropIndex { .. } | MaterializeIndex { .. } => relation.as_table().is_some(),
        ModifyOrderBy(_) => relation.as_table().is_some(),
        ModifyRefresh(_) if relation.materialized().is_some() => true,
        ModifyRefresh(_) => return Err(wrong_kind(&relation.name, ObjectKind::MaterializedView)),
        _ => relation.object_kind() == ObjectKind::Table,
    };
    if applies { Ok(()) } else { Err(wrong_kind(&relation.name, ObjectKind::Table)) }
}

pub(super) fn undefined_constraint(relation: &Relation, name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", relation.name)
}

pub(super) fn check_index_is_free(relation: &Relation, index: &Index) -> Result<()> {
    if index.constraint.is_some() {
        let (name, table) = (&index.name, &relation.name);
        bail!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot drop index {name} because constraint {name} on table {table} requires it"
        );
    }
    Ok(())
}

async fn apply(cx: &mut StatementContext, relation: &Arc<Relation>, action: &TableAction) -> Result<()> {
    let mut draft = cx.draft(relation.oid)?;
    let index_named = |name: &str| relation.indexes().iter().find(|index| index.name == name);
    match action {
        TableAction::Object(action) => return alter_object::alter_relation(cx, relation, action).await,
        TableAction::AddColumn { column, if_not_exists, place } => {
            return alter_column::add(cx, draft, column, *if_not_exists, place.as_ref()).await;
        }
        TableAction::DropColumn { name, if_exists, .. }
        | TableAction::RenameColumn { name, if_exists, .. }
        | TableAction::AlterColumn { name, if_exists, .. }
            if let Err(missing) = relation.position(name) =>
        {
            return skip_or_fail(&cx.scope, *if_exists, missing);
        }
        TableAction::DropColumn { name, cascade, .. } => return alter_column::drop(cx, relation, name, *cascade).await,
        TableAction::AlterColumn { name, change, .. } => return alter_column::change(cx, draft, name, change).await,
        TableAction::RenameColumn { name, to, .. } => draft.rename_column(name, to)?,
        TableAction::AddConstraint(constraint) => draft.add_constraint(constraint)?,
        TableAction::DropConstraint { name, if_exists } if !draft.has_constraint(name) => {
            return skip_or_fail(&cx.scope, *if_exists, undefined_constraint(relation, name));
        }
        TableAction::RenameConstraint { name, .. } | TableAction::ValidateConstraint(name)
            if !draft.has_constraint(name) =>
        {
            return Err(undefined_constraint(relation, name));
        }
        TableAction::DropConstraint { name, .. } => {
            draft.table()?.checks.retain(|check| check.name != *name);
            draft.table()?.indexes.retain(|index| index.constraint.is_none() || index.name != *name);
        }
        TableAction::RenameConstraint { to, .. } if draft.has_constraint(to) => {
            bail!(DUPLICATE_OBJECT, "constraint \"{to}\" for relation \"{}\" already exists", relation.name)
        }
        TableAction::RenameConstraint { name, to } => {
            let table = draft.table()?;
            let indexes =
                table.indexes.iter_mut().filter(|index| index.constraint.is_some()).map(|index| &mut index.name);
            let names = table.checks.iter_mut().map(|check| &mut check.name).chain(indexes);
            names.filter(|known| *known == name).for_each(|known| known.clone_from(to));
        }
        TableAction::ValidateConstraint(name) => {
            draft
                .table()?
                .checks
                .iter_mut()
                .filter(|check| check.name == *name)
                .for_each(|check| check.validated = true);
        }
        TableAction::AddIndex { index, if_not_exists } if index_named(&index.name).is_some() => {
            return skip_or_fail(&cx.scope, *if_not_exists, duplicate_index(&index.name, false));
        }
        TableAction::AddIndex { index, .. } => draft.add_skip_index(index)?,
        TableAction::DropIndex { name, if_exists } | TableAction::MaterializeIndex { name, if_exists }
            if index_named(name).is_none() =>
        {
            return skip_or_fail(&cx.scope, *if_exists, undefined_index(name));
        }
        TableAction::DropIndex { name, .. } => {
            index_named(name).iter().try_for_each(|index| check_index_is_free(relation, index))?;
            draft.table()?.indexes.retain(|index| index.name != *name);
        }
        TableAction::MaterializeIndex { .. } => return crate::maintenance::bring_up_to_date(&cx.scope, relation).await,
        TableAction::ModifyOrderBy(key) => draft.set_key(key)?,
        TableAction::ModifyTtl(ttl) => {
            draft.set_ttl(ttl.as_ref())?;
            let saved = draft.save(cx).await?;
            return delete_expired(cx, &saved).await;
        }
        TableAction::ModifyRefresh(seconds) => {
            draft.table()?.materialized.iter_mut().for_each(|view| view.refresh_seconds = *seconds);
        }
        TableAction::MaterializeTtl => return delete_expired(cx, relation).await,
        TableAction::ModifySettings(settings) => {
            settings.iter().try_for_each(|(name, value)| draft.set_setting(name, Some(value)))?
        }
        TableAction::ResetSettings(names) => names.iter().try_for_each(|name| draft.set_setting(name, None))?,
        TableAction::ModifyComment(comment) => {
            draft.relation.comment = Some(comment.clone()).filter(|comment| !comment.is_empty())
        }
        TableAction::DropPartition(values) => return drop_partition(cx, relation, values.as_deref()).await,
    }
    draft.save(cx).await.map(|_| ())
}

pub(super) async fn create_index(cx: &mut StatementContext, statement: &CreateIndex) -> Result<()> {
    let Some(relation) = cx.lock_own_relation(&statement.table, false).await? else { return Ok(()) };
    relation.table()?;
    let mut draft = cx.draft(relation.oid)?;
    match &statement.index {
        IndexDefinition::Skip(index) => {
            apply(
                cx,
                &relation,
                &TableAction::AddIndex { index: index.clone(), if_not_exists: statement.if_not_exists },
            )
            .await?;
        }
        IndexDefinition::Postgres(index) => {
            if let Some(name) = index.name.as_ref().filter(|name| is_taken(&cx.scope, relation.schema, name)) {
                return skip_or_fail(&cx.scope, statement.if_not_exists, duplicate_index(name, true));
            }
            draft.add_postgres_index(index)?;
            draft.save(cx).await?;
        }
    }
    check_old_rows(cx, &relation).await
}

/// Checks the rows of a table against whatever its definition demands that `before` did not.
pub(super) async fn check_old_rows(cx: &mut StatementContext, before: &Relation) -> Result<()> {
    let relation = cx.relation(before.oid)?;
    let (Some(old), Some(new)) = (before.as_table(), relation.as_table()) else { return Ok(()) };
    let mut table =
        Checked { oid: relation.oid, name: cx.scope.catalog.qualified_name(relation.schema, &relation.name), cx };

    for column in relation.columns.iter().filter(|column| column.nulls != Nulls::Allowed) {
        let is_new_demand = before.column_numbered(column.number).is_none_or(|old| old.nulls == Nulls::Allowed);
        if is_new_demand && table.any(&format!("{} IS NULL", quote_identifier(&column.name))).await? {
            bail!(
                NOT_NULL_VIOLATION,
                "column \"{}\" of relation \"{}\" contains null values",
                column.name,
                relation.name
            );
        }
    }
    for check in new.checks.iter().filter(|check| check.validated) {
        let is_new_demand = !old.checks.iter().any(|old| old.oid == check.oid && old.validated);
        if is_new_demand && table.any(&format!("NOT ({})", check.condition)).await? {
            bail!(
                CHECK_VIOLATION,
                "check constraint \"{}\" of relation \"{}\" is violated by some row",
                check.name,
                relation.name
            );
        }
    }
    // An expression that fails on an old row would make every merge fail.
    let is_new =
        |term: &Term| term.expression.as_column().is_none() && old.terms().all(|old| old.column != term.column);
    for (term, condition) in new.terms_with_conditions().filter(|(term, _)| is_new(term)) {
        table.first(&format!("count({})", term.expression.only_where(condition)), "").await?;
    }
    for index in
        new.indexes.iter().filter(|index| index.is_unique() && old.indexes.iter().all(|old| old.oid != index.oid))
    {
        let condition = index.predicate().map(|predicate| &predicate.condition);
        let keys = index.terms.iter().map(|term| term.expression.only_where(condition)).collect_vec();
        let present = keys.iter().map(|key| format!("({key}) IS NOT NULL")).join(" AND ");
        let values = keys.iter().map(|key| format!("({key})::text")).join(" || ', ' || ");
        let groups = format!("WHERE {present} GROUP BY {} HAVING count(*) > 1", keys.iter().join(", "));
        if let Some(values) = table.first(&values, &groups).await? {
            let error = error!(UNIQUE_VIOLATION, "could not create unique index \"{}\"", index.name);
            return Err(error.with_detail(format!("Key ({})=({values}) is duplicated.", terms_text(&index.terms))));
        }
    }
    Ok(())
}

struct Checked<'a> {
    cx: &'a mut StatementContext,
    oid: Oid,
    name: String,
}

impl Checked<'_> {
    fn has_rows(&self) -> Result<bool> {
        self.cx.require_latest_rows(self.oid)?;
        Ok(self.cx.scope.version.table(self.oid).is_some_and(|data| data.live_rows() > 0))
    }

    /// Whether a row meets the condition, in the session's zone.
    async fn any(&mut self, condition: &str) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", self.name);
        Ok(self.has_rows()? && !run_sql(self.cx, &sql).await?.is_empty())
    }

    /// The first value that a query of the table's terms gives, as text.
    async fn first(&mut self, value: &str, clauses: &str) -> Result<Option<String>> {
        if !self.has_rows()? {
            return Ok(None);
        }
        let batches =
            run_in_utc(self.cx, &format!("SELECT ({value})::text FROM {} {clauses} LIMIT 1", self.name)).await?;
        let Some(batch) = batches.first() else { return Ok(None) };
        let mut text = Vec::new();
        ColumnWriter::text(batch.column(0), &Type::Text, &self.cx.scope.settings.format)?.write(0, &mut text);
        Ok(Some(String::from_utf8_lossy(&text).into_owned()))
    }
}
