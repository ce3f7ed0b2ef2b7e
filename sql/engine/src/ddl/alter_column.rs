//! Adding, dropping, renaming and changing columns. Only a new type, or a new column whose value differs from row to
//! row, rewrites the table.

use std::sync::Arc;

use drumlin_binder::Binder;
use drumlin_catalog::{Column, ColumnValue, IndexOrigin, Nulls, Relation, Table, Term};
use drumlin_functions::Typed;
use drumlin_scan::part_error;
use drumlin_syntax::{self as syntax, ColumnChange, ColumnDefinition, ColumnPlace, Expression};
use drumlin_types::{CastContext, Error, Result, Type, bail, error};
use sqlparser::ast;

use super::columns::check_storable;
use super::draft::Draft;
use super::{create_table, drop, indexes, sequences, skip_or_fail};
use crate::context::StatementContext;
use crate::plan::Parameters;
use crate::table::RowBinder;

pub(super) async fn add(
    cx: &mut StatementContext,
    mut draft: Draft,
    definition: &ColumnDefinition,
    if_not_exists: bool,
    place: Option<&ColumnPlace>,
) -> Result<()> {
    let name = &definition.name;
    if draft.relation.column(name).is_some() {
        return skip_or_fail(&cx.scope, if_not_exists, existing_column(&draft.relation, name));
    }
    draft.declare_column(definition)?;
    definition.value.iter().try_for_each(|value| draft.set_value(name, value))?;
    let constraints = indexes::without_repeated_keys(definition.constraints.clone());
    constraints.iter().try_for_each(|constraint| draft.add_constraint(constraint))?;
    place.iter().try_for_each(|place| draft.move_column(name, place))?;
    draft.check_column_values()?;

    let column = draft.column_mut(name)?.clone();
    let value = RowBinder::new(&draft.relation).default(&column)?;
    if value.expr.is_volatile() || value.expr.any_column_refs() {
        return rewrite(cx, draft, name, NewValue::Default).await;
    }
    let value = cx.scope.planner().evaluate(&value.expr, &[])?;
    if !value.is_null() {
        let row = drumlin_part::Rows::new(1, vec![(column.id, value.to_array()?)]).and_then(|row| row.to_bytes());
        draft.column_mut(name)?.missing = Some(row.map_err(part_error)?);
    }
    draft.save(cx).await.map(|_| ())
}

fn existing_column(relation: &Relation, name: &str) -> Error {
    error!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{}\" already exists", relation.name)
}

/// The views that may read a column.
fn readers(cx: &StatementContext, relation: &Relation, column: &Column) -> Result<Vec<Arc<Relation>>> {
    let mut readers = Vec::new();
    for view in cx.scope.catalog.readers_of(relation.oid) {
        let Some(query) = view.query() else { continue };
        let known = query
            .references
            .iter()
            .filter(|reference| reference.relation == relation.oid)
            .flat_map(|reference| &reference.columns);
        if let Some((_, name)) = known.into_iter().find(|(number, _)| *number == column.number)
            && query.text.may_read(name)?
        {
            readers.push(view.clone());
        }
    }
    Ok(readers)
}

pub(super) async fn drop(cx: &mut StatementContext, relation: &Arc<Relation>, name: &str, cascade: bool) -> Result<()> {
    let column = &relation.columns[relation.position(name)?];
    for other in relation.columns.iter().rev().filter(|_| cascade) {
        if let Some(ColumnValue::Generated(expression)) = &other.value
            && expression.mentions(&relation.name, name)?
            && let present = cx.relation(relation.oid)?
            && present.column(&other.name).is_some()
        {
            Box::pin(drop(cx, &present, &other.name, true)).await?;
        }
    }
    let mut doomed = readers(cx, relation, column)?;
    if !cascade && !doomed.is_empty() {
        return Err(drop::still_needed(&format!("column {name} of table {}", relation.name), &doomed));
    }
    let owned = cx.scope.catalog.sequences_owned_by(relation).filter(|(_, number)| *number == column.number);
    doomed.extend(owned.map(|(sequence, _)| sequence.clone()));
    let mut draft = cx.draft(relation.oid)?;
    draft.drop_column(name)?;
    draft.save(cx).await?;
    drop::drop_relations(cx, doomed, cascade).await
}

pub(super) async fn change(
    cx: &mut StatementContext,
    mut draft: Draft,
    name: &str,
    change: &ColumnChange,
) -> Result<()> {
    let is_in_primary_key = draft
        .relation
        .table()?
        .primary_key()
        .is_some_and(|key| key.terms.iter().any(|term| term.expression.as_column().as_deref() == Some(name)));
    let subject = format!("column \"{name}\" of relation \"{}\"", draft.relation.name);
    let is_not = |what: &str| error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not {what} column");
    let column = draft.column_mut(name)?;
    let is_nullable = column.nulls == Nulls::Allowed;
    match (change, column.value.clone()) {
        (ColumnChange::SetType { data_type, using }, _) => {
            return set_type(cx, draft, name, data_type, using.as_ref()).await;
        }
        (ColumnChange::SetNotNull(false), _) if is_in_primary_key => {
            bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key")
        }
        (
            ColumnChange::SetNotNull(false) | ColumnChange::SetValue(_) | ColumnChange::DropDefault,
            Some(ColumnValue::Identity { .. }),
        ) => bail!(SYNTAX_ERROR, "{subject} is an identity column"),
        (ColumnChange::SetNotNull(required), _) => {
            column.nulls = if *required { Nulls::Refused } else { Nulls::Allowed }
        }
        (ColumnChange::SetValue(value @ (syntax::ColumnValue::Generated(_) | syntax::ColumnValue::Alias(_))), old) => {
            if !draft.has_engine() && !matches!(old, Some(ColumnValue::Generated(_))) {
                return Err(is_not("a generated"));
            }
            draft.set_value(name, value)?;
            return rewrite(cx, draft, name, NewValue::Default).await;
        }
        (ColumnChange::SetValue(_) | ColumnChange::DropDefault, Some(ColumnValue::Generated(_)))
            if !draft.has_engine() =>
        {
            bail!(SYNTAX_ERROR, "{subject} is a generated column")
        }
        (ColumnChange::SetValue(syntax::ColumnValue::Identity { .. }), old) if old.is_some() || is_nullable => {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} must be NOT NULL and have no default to be an identity")
        }
        (ColumnChange::SetValue(value), _) => draft.set_value(name, value)?,
        (ColumnChange::DropDefault, _) | (ColumnChange::DropExpression { .. }, Some(ColumnValue::Generated(_))) => {
            draft.column_mut(name)?.value = None;
        }
        (ColumnChange::DropExpression { if_exists }, _) => {
            return skip_or_fail(&cx.scope, *if_exists, is_not("a generated"));
        }
        (ColumnChange::DropIdentity { .. }, Some(ColumnValue::Identity { sequence, .. })) => {
            draft.column_mut(name)?.value = None;
            draft.save(cx).await?;
            return drop::drop_relations(cx, vec![cx.relation(sequence)?], false).await;
        }
        (ColumnChange::DropIdentity { if_exists }, _) => {
            return skip_or_fail(&cx.scope, *if_exists, is_not("an identity"));
        }
        (ColumnChange::AlterIdentity { always: wanted, options }, Some(ColumnValue::Identity { sequence, always })) => {
            draft.column_mut(name)?.value = Some(ColumnValue::Identity { sequence, always: wanted.unwrap_or(always) });
            sequences::change(cx, sequence, options, None)?;
        }
        (ColumnChange::AlterIdentity { .. }, _) => return Err(is_not("an identity")),
        (ColumnChange::SetComment(comment), _) => {
            draft.column_mut(name)?.comment = comment.clone().filter(|comment| !comment.is_empty())
        }
        (ColumnChange::SetCodec(codec), _) => draft.column_mut(name)?.codec.clone_from(codec),
        (ColumnChange::Materialize, _) => return Ok(()),
        (ColumnChange::Move(place), _) => draft.move_column(name, place)?,
    }
    draft.save(cx).await.map(|_| ())
}

async fn set_type(
    cx: &mut StatementContext,
    mut draft: Draft,
    name: &str,
    data_type: &ast::DataType,
    using: Option<&Expression>,
) -> Result<()> {
    let (declared, old) = (draft.bind_type(data_type)?, draft.column_mut(name)?.clone());
    check_storable(name, &declared.ty)?;
    if declared.serial {
        bail!(UNDEFINED_OBJECT, "type \"{data_type}\" does not exist");
    }
    let has_engine = draft.has_engine();
    // ClickHouse allows it, and leaves the computed values as they are.
    for other in draft.relation.columns.iter().filter(|_| !has_engine) {
        if let Some(ColumnValue::Generated(expression)) = &other.value
            && expression.mentions(&draft.relation.name, name)?
        {
            let refusal = error!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a generated column");
            return Err(
                refusal.with_detail(format!("Column \"{name}\" is used by generated column \"{}\".", other.name))
            );
        }
    }
    let column = draft.column_mut(name)?;
    column.low_cardinality = declared.low_cardinality;
    if has_engine && column.nulls != Nulls::Refused {
        column.nulls = if declared.nullable { Nulls::Allowed } else { Nulls::Replaced };
    }
    if declared.ty == old.ty && using.is_none() {
        return draft.save(cx).await.map(|_| ());
    }
    if let Some(view) = readers(cx, &draft.relation, &old)?.first() {
        let refusal = error!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a view or rule");
        return Err(refusal.with_detail(format!(
            "{} {} depends on column \"{name}\"",
            view.object_kind().noun(),
            view.name
        )));
    }
    if let Some(ColumnValue::Identity { sequence, .. }) = old.value {
        sequences::change(cx, sequence, &syntax::SequenceOptions::default(), Some(declared.ty.clone()))?;
    }
    let (id, table) = (draft.new_column_id()?, draft.relation.name.clone());
    let column = draft.column_mut(name)?;
    (column.id, column.ty, column.missing) = (id, declared.ty, None);
    draft.derive_terms_again(|expression| expression.mentions(&table, name))?;
    // ClickHouse converts whatever can be cast.
    let context = if has_engine { CastContext::Explicit } else { CastContext::Assignment };
    let from_itself = Expression::column(name);
    rewrite(cx, draft, name, NewValue::Converted(using.unwrap_or(&from_itself), context)).await
}

enum NewValue<'a> {
    Default,
    Converted(&'a Expression, CastContext),
}

/// Stores the draft, and loads every row again with a new value in one column.
async fn rewrite(cx: &mut StatementContext, draft: Draft, name: &str, new_value: NewValue<'_>) -> Result<()> {
    cx.require_latest_rows(draft.relation.oid)?;
    let old = cx.scope.open_table(&cx.relation(draft.relation.oid)?)?;
    let relation = draft.save(cx).await?;
    // This scope still holds the old rows, and already knows the new column's sequence.
    let source = cx.scope.clone();
    cx.transaction.truncate_table(relation.oid);
    cx.look_again()?;

    let plan = {
        let resolver = source.resolver();
        let mut binder = Binder::new(&resolver, Vec::new());
        let rows = binder.scan(old.source(false), &relation.name)?;
        let column = &relation.columns[relation.position(name)?];
        let target = crate::Column::new(name, column.ty.clone());
        let value = match (new_value, &column.value) {
            (NewValue::Converted(expression, context), _) => {
                let value = binder.expr(&rows, expression.tree()?, "transform expressions")?;
                convert(&mut binder, value, &target, context)?
            }
            (NewValue::Default, Some(ColumnValue::Default(expression) | ColumnValue::Generated(expression))) => {
                let value = binder.expr(&rows, expression.tree()?, "DEFAULT expressions")?;
                binder.assign(value, &target)?
            }
            (NewValue::Default, _) => RowBinder::new(&relation).default(column)?,
        };
        let kept = rows.columns();
        let exprs = relation.columns.iter().map(|column| match column.name == name {
            true => Ok(value.expr.clone()),
            false => Ok(kept[old.relation.position(&column.name)?].clone()),
        });
        rows.project(exprs.collect::<Result<_>>()?)?
    };
    create_table::load(cx, &source, &relation, &plan, &Parameters::default()).await.map(|_| ())
}

fn convert(binder: &mut Binder, value: Typed, target: &crate::Column, context: CastContext) -> Result<Typed> {
    let is_possible = value.ty == Type::Unknown
        || drumlin_types::cast_context(&value.ty, &target.ty).is_some_and(|needed| needed <= context);
    if !is_possible {
        let error = error!(
            DATATYPE_MISMATCH,
            "column \"{}\" cannot be cast automatically to type {}",
            target.name,
            target.ty.name()
        );
        return Err(error.with_hint("You might need to specify a USING expression."));
    }
    binder.cast(value, &target.ty, context)
}

impl Draft {
    fn move_column(&mut self, name: &str, place: &ColumnPlace) -> Result<()> {
        let column = self.relation.columns.remove(self.relation.position(name)?);
        let position = match place {
            ColumnPlace::First => 0,
            ColumnPlace::After(other) => self.relation.position(other)? + 1,
        };
        self.relation.columns.insert(position, column);
        Ok(())
    }

    pub fn rename_column(&mut self, name: &str, to: &str) -> Result<()> {
        if self.relation.column(to).is_some() {
            return Err(existing_column(&self.relation, to));
        }
        self.column_mut(name)?.name = to.to_owned();
        let table = self.relation.name.clone();
        let rename = |expression: &mut Expression| expression.rename_column(&table, name, to);
        for column in &mut self.relation.columns {
            if let Some(ColumnValue::Default(expression) | ColumnValue::Generated(expression)) = &mut column.value {
                rename(expression)?;
            }
        }
        let Ok(table) = self.relation.table_mut() else { return Ok(()) };
        table.terms_mut().try_for_each(|term| rename(&mut term.expression))?;
        for index in &mut table.indexes {
            if let IndexOrigin::Postgres { predicate: Some(predicate), .. } = &mut index.origin {
                rename(&mut predicate.condition)?;
            }
        }
        table.checks.iter_mut().map(|check| &mut check.condition).chain(&mut table.ttl).try_for_each(rename)
    }

    /// Its indexes and constraints go with it, as in PostgreSQL. So does a key that only followed the primary key.
    fn drop_column(&mut self, name: &str) -> Result<()> {
        let (table_name, position) = (self.relation.name.clone(), self.relation.position(name)?);
        let uses = |expression: &Expression| expression.mentions(&table_name, name).unwrap_or(true);
        let term_uses = |term: &Term| uses(&term.expression);
        let needed_by =
            |what: &str| error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop column {name} because {what} uses it");
        let number = self.relation.columns.remove(position).number;
        for other in &self.relation.columns {
            if let Some(ColumnValue::Default(expression) | ColumnValue::Generated(expression)) = &other.value
                && uses(expression)
            {
                return Err(needed_by(&format!("column {}", other.name)));
            }
        }
        let table: &mut Table = self.relation.table_mut()?;
        if table.partition.iter().any(term_uses) || table.ttl.iter().any(uses) {
            return Err(needed_by("the table's PARTITION BY or TTL"));
        }
        if let Some(first) = table.key.iter().position(|part| part.terms().iter().any(term_uses)) {
            if table.has_engine {
                return Err(needed_by("the table's key").with_hint("Change the key first, with MODIFY ORDER BY."));
            }
            table.key.truncate(first);
        }
        table.checks.retain(|check| !uses(&check.condition));
        table.indexes.retain(|index| {
            !index.terms.iter().any(term_uses)
                && !matches!(&index.origin, IndexOrigin::Postgres { include, .. } if include.contains(&number))
                && !index.predicate().is_some_and(|predicate| uses(&predicate.condition))
        });
        Ok(())
    }
}
