//! CREATE TABLE, from a list of columns, from another table or from a query.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use drumlin_binder::Binder;
use drumlin_catalog::{Column, ColumnValue, Index, IndexOrigin, KeyConstraint, Privileges, Relation};
use drumlin_store::LockMode;
use drumlin_syntax::{
    Constraint, ConstraintKind, CreateTable, Including, KeyPart, ObjectKind, SequenceOptions, TableElement,
};
use drumlin_types::{Result, bail, error};

use super::draft::Draft;
use super::{drop, duplicate_relation, indexes, is_taken, skip_or_fail, wrong_kind};
use crate::context::StatementContext;
use crate::plan::{Parameters, Query};
use crate::write;

/// Gives the number of rows that it loaded from a query.
pub(super) async fn create(
    cx: &mut StatementContext,
    table: &CreateTable,
    source: &str,
    parameters: &Parameters,
) -> Result<Option<u64>> {
    let (schema, name) = cx.place(&table.name, table.temporary).await?;
    let replaced = cx.scope.catalog.relation_named(schema.oid, name).filter(|_| table.or_replace).cloned();
    if let Some(replaced) = &replaced {
        cx.scope.require_owner(replaced.object_kind(), name, replaced.owner)?;
        if replaced.object_kind() != ObjectKind::Table {
            return Err(wrong_kind(name, ObjectKind::Table));
        }
        cx.lock_object(replaced.oid, LockMode::Exclusive).await?;
    } else if is_taken(&cx.scope, schema.oid, name) {
        return skip_or_fail(&cx.scope, table.if_not_exists, duplicate_relation(name)).map(|()| None);
    }
    // The query sees the table that is being replaced, and not the new one.
    let before = cx.scope.clone();
    let model = table.copy_of.as_ref().map(|model| before.relation(model)).transpose()?;
    if let Some(replaced) = replaced {
        drop::drop_relations(cx, vec![replaced], false).await?;
    }

    let has_engine = table.storage.has_engine
        || model.as_ref().and_then(|model| model.as_table()).is_some_and(|model| model.has_engine);
    let mut draft = Draft::new_table(&cx.scope, schema.oid, name, has_engine);
    if let Some(model) = &model {
        draft.copy(model, Including::ALL, !table.storage.has_engine)?;
    }
    draft.declare(&table.elements)?;
    let mut plan = None;
    match &table.query {
        Some(query) if draft.relation.columns.is_empty() => {
            let (query, _) = Query::bind(&before, query, source, parameters.types.clone())?;
            draft.add_result_columns(&query.columns, &table.column_names)?;
            plan = Some(query.plan);
        }
        Some(query) => {
            let (resolver, targets) = (before.resolver(), crate::table::visible_columns(&draft.relation));
            let no_default = |_| Err(error!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"));
            let bound = Binder::new(&resolver, parameters.types.clone()).with_source(source).insert_source(
                query,
                &targets,
                &no_default,
            )?;
            if bound.columns.len() != targets.len() {
                bail!(
                    SYNTAX_ERROR,
                    "the query gives {} columns, and the table has {}",
                    bound.columns.len(),
                    targets.len()
                );
            }
            plan = Some(Arc::new(bound.plan));
        }
        None => {}
    }
    draft.complete(table)?;
    let relation = draft.save(cx).await?;
    match plan.filter(|_| !table.with_no_data) {
        Some(plan) => load(cx, &before, &relation, &plan, parameters).await.map(Some),
        None => Ok(None),
    }
}

/// Fills a table from a plan that gives all of its columns, and that reads what `source` sees.
pub(super) async fn load(
    cx: &mut StatementContext,
    source: &Arc<crate::scope::Scope>,
    table: &Arc<Relation>,
    plan: &LogicalPlan,
    parameters: &Parameters,
) -> Result<u64> {
    let _foreground = source.server.store.foreground();
    let (table, plan) = (cx.scope.open_table(table)?, source.planner().plan(plan, &parameters.values).await?);
    let rows = write::load(cx, &table, plan).await?;
    cx.look_again().map(|()| rows)
}

impl Draft {
    pub fn add_result_columns(&mut self, columns: &[crate::Column], names: &[String]) -> Result<()> {
        if names.len() > columns.len() {
            bail!(SYNTAX_ERROR, "too many column names were specified");
        }
        for (position, column) in columns.iter().enumerate() {
            self.push_column(names.get(position).unwrap_or(&column.name), column.ty.clone())?;
        }
        Ok(())
    }

    pub fn declare(&mut self, elements: &[TableElement]) -> Result<()> {
        for element in elements {
            match element {
                TableElement::Column(column) => self.declare_column(column)?,
                TableElement::Like { table, including } => {
                    self.copy(&*self.scope.relation(table)?, *including, including.indexes)?
                }
                TableElement::Constraint(_) | TableElement::Index(_) => {}
            }
        }
        Ok(())
    }

    /// Adds what refers to columns, once they are all there.
    pub fn complete(&mut self, table: &CreateTable) -> Result<()> {
        let trailing_key = table
            .storage
            .primary_key
            .clone()
            .map(|key| Constraint { name: None, kind: ConstraintKind::PrimaryKey(key) });
        let mut constraints: Vec<Constraint> = trailing_key.into_iter().collect();
        for element in &table.elements {
            match element {
                TableElement::Column(column) => {
                    column.value.iter().try_for_each(|value| self.set_value(&column.name, value))?;
                    constraints.extend_from_slice(&column.constraints);
                }
                TableElement::Constraint(constraint) => constraints.push(constraint.clone()),
                TableElement::Like { .. } | TableElement::Index(_) => {}
            }
        }
        let mut key_prefix: Option<Vec<KeyPart>> = None;
        constraints.retain(|constraint| match &constraint.kind {
            ConstraintKind::PrimaryKey(parts) if self.has_engine() => {
                key_prefix.get_or_insert_default().extend_from_slice(parts);
                false
            }
            _ => true,
        });
        indexes::without_repeated_keys(constraints)
            .iter()
            .try_for_each(|constraint| self.add_constraint(constraint))?;
        self.set_storage(&table.storage, key_prefix.as_deref())?;
        for element in &table.elements {
            if let TableElement::Index(index) = element {
                self.add_skip_index(index)?;
            }
        }
        self.relation.comment.clone_from(&table.comment);
        let definition = self.table()?;
        definition.on_commit = table.on_commit;
        definition.checks.iter_mut().for_each(|check| check.validated = true);
        Ok(())
    }

    /// Appends the columns of `model`, and what else of it is asked for.
    fn copy(&mut self, model: &Relation, including: Including, with_storage: bool) -> Result<()> {
        self.scope.require(model, Privileges::SELECT)?;
        model.columns.iter().try_for_each(|column| self.copy_column(column, including))?;
        let Some(model) = model.as_table() else { return Ok(()) };
        for check in model.checks.iter().filter(|_| including.constraints) {
            let kind = ConstraintKind::Check { condition: check.condition.clone(), not_valid: false };
            self.add_constraint(&Constraint { name: Some(check.name.clone()), kind })?;
        }
        for index in model.indexes.iter().filter(|_| including.indexes) {
            let index = self.copy_index(index)?;
            self.table()?.indexes.push(index);
        }
        if with_storage {
            let table = self.table()?;
            (table.key, table.key_prefix, table.partition) =
                (model.key.clone(), model.key_prefix, model.partition.clone());
            (table.ttl, table.granule_rows, table.settings) =
                (model.ttl.clone(), model.granule_rows, model.settings.clone());
        }
        self.derive_terms_again(|_| Ok(true))
    }

    fn copy_column(&mut self, model: &Column, including: Including) -> Result<()> {
        let column = self.push_column(&model.name, model.ty.clone())?;
        (column.nulls, column.low_cardinality, column.codec) =
            (model.nulls, model.low_cardinality, model.codec.clone());
        column.comment = model.comment.clone().filter(|_| including.comments);
        match &model.value {
            Some(ColumnValue::Generated(_)) if including.generated => column.value = model.value.clone(),
            Some(ColumnValue::Default(_) | ColumnValue::NextValue { .. }) if including.defaults => {
                column.value = model.value.clone()
            }
            Some(ColumnValue::Identity { sequence, always }) if including.identity => {
                let old = self.scope.catalog.relation(*sequence).and_then(|sequence| sequence.as_sequence());
                let options = old.map_or_else(SequenceOptions::default, |old| SequenceOptions {
                    increment: Some(old.increment),
                    min: Some(Some(old.min)),
                    max: Some(Some(old.max)),
                    start: Some(old.start),
                    cycle: Some(old.cycle),
                    ..SequenceOptions::default()
                });
                self.set_value(&model.name, &drumlin_syntax::ColumnValue::Identity { always: *always, options })?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Its terms still name the model's columns.
    fn copy_index(&self, model: &Index) -> Result<Index> {
        let labels: Vec<String> =
            model.terms.iter().map(|term| indexes::label(&term.expression)).collect::<Result<_>>()?;
        let mut index = Index { oid: self.new_oid(), comment: None, ..model.clone() };
        if let IndexOrigin::Postgres { include, .. } = &mut index.origin {
            include.clear();
            index.name = match &model.constraint {
                Some(constraint) if constraint.primary => self.choose_name(&[], "pkey"),
                Some(_) => self.choose_name(&labels, "key"),
                None => self.choose_name(&labels, "idx"),
            };
        }
        index.constraint = index.constraint.map(|old| KeyConstraint { oid: self.new_oid(), comment: None, ..old });
        Ok(index)
    }
}
