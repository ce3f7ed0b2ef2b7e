//! INSERT, with ON CONFLICT.

use std::collections::{BTreeSet, HashSet};

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::object_name;
use drumlin_binder::plan::{self, Subquery};
use drumlin_catalog::{ColumnValue, Index, Privileges};
use drumlin_syntax::Expression;
use drumlin_types::{Result, bail, error};
use itertools::Itertools;
use sqlparser::ast::{self, ConflictTarget, InsertOverriding, OnConflictAction, OnInsert, SetExpr};

use super::target::{Target, assigned, is_default};
use super::{WriteBinder, refuse};
use crate::write::run::inputs_of;
use crate::write::steps::{Action, ConflictUpdate, Insert, OnConflict, Source, Step, stored_positions};

impl WriteBinder<'_> {
    pub(super) fn insert(&mut self, insert: &ast::Insert) -> Result<Step> {
        refuse(
            "INSERT",
            &[
                (insert.or.is_some() || insert.replace_into, "REPLACE or OR"),
                (insert.ignore, "IGNORE"),
                (insert.by_name, "BY NAME"),
                (insert.overwrite, "OVERWRITE"),
                (!insert.assignments.is_empty(), "SET"),
                (insert.partitioned.is_some() || !insert.after_columns.is_empty(), "PARTITION"),
                (matches!(insert.on, Some(OnInsert::DuplicateKeyUpdate(_))), "ON DUPLICATE KEY"),
                (insert.output.is_some(), "OUTPUT"),
                (insert.priority.is_some(), "a priority"),
                (insert.insert_alias.is_some(), "an alias for its rows"),
                (insert.settings.is_some(), "SETTINGS before its rows"),
                (insert.format_clause.is_some(), "FORMAT"),
                (insert.multi_table_insert_type.is_some(), "several tables"),
            ],
        )?;
        let ast::TableObject::TableName(name) = &insert.table else {
            bail!(FEATURE_NOT_SUPPORTED, "INSERT into anything but a table is not supported");
        };
        let target = Target::named(self.scope, name, insert.table_alias.as_ref().map(|alias| &alias.alias))?;
        let (source, positions) = self.source(&target, insert)?;
        self.scope.require_columns(&target.table.relation, Privileges::INSERT, &positions)?;
        let on_conflict = match &insert.on {
            Some(OnInsert::OnConflict(on_conflict)) => Some(self.on_conflict(&target, on_conflict)?),
            _ => None,
        };
        let mut returning = None;
        if insert.returning.is_some() {
            let (rows, columns) = target.scan(&mut self.binder)?;
            returning =
                self.returning(&target, &rows, &columns[..target.table.columns.len()], insert.returning.as_deref())?;
        }
        Ok(self.writing_step(
            "INSERT",
            Action::Insert(Insert { table: target.table, source, positions, on_conflict, returning }),
        ))
    }

    fn source(&mut self, target: &Target, insert: &ast::Insert) -> Result<(Source, Vec<usize>)> {
        let Some(query) = &insert.source else { return Ok((Source::Row { values: vec![] }, vec![])) };
        let mut positions = target.positions(&insert.columns)?;
        let columns = positions.iter().map(|&position| target.table.columns[position].clone()).collect_vec();
        let bound = crate::lake::loading_into(self.scope, query, &columns, || {
            self.binder.insert_source(query, &columns, &|given| target.default(positions[given]))
        })?;
        if bound.columns.len() < insert.columns.len() {
            bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
        }
        positions.truncate(bound.columns.len());

        let mut source = split_source(bound.plan)?;
        let (Source::Row { values, .. } | Source::Query { values, .. }) = &mut source;
        for given in (0..positions.len()).rev() {
            let is_identity =
                matches!(target.table.relation.columns[positions[given]].value, Some(ColumnValue::Identity { .. }));
            let is_always_default = matches!(&*query.body, SetExpr::Values(values)
                if values.rows.iter().all(|row| row.get(given).is_some_and(is_default)));
            if is_identity && insert.overriding == Some(InsertOverriding::User) {
                positions.remove(given);
                values.remove(given);
            } else if !is_always_default {
                target.require_insertable(positions[given], insert.overriding.is_some())?;
            }
        }
        Ok((source, positions))
    }

    fn on_conflict(&mut self, target: &Target, on_conflict: &ast::OnConflict) -> Result<OnConflict> {
        let mut arbiters = self.arbiters(target, on_conflict.conflict_target.as_ref())?;
        let OnConflictAction::DoUpdate(update) = &on_conflict.action else {
            return Ok(OnConflict { arbiters, update: None });
        };
        if on_conflict.conflict_target.is_none() {
            let error =
                error!(SYNTAX_ERROR, "ON CONFLICT DO UPDATE requires inference specification or constraint name");
            return Err(error.with_hint("For example, ON CONFLICT (column_name)."));
        }
        // Several indexes on the same columns find the same row.
        arbiters.truncate(1);

        let columns = &target.table.columns;
        let types = columns.iter().chain(columns).map(|column| column.ty.arrow()).chain([DataType::UInt32]);
        let (slot, pairs) = self.scan_slot(types)?;
        let mut rows = self
            .binder
            .rows(pairs.plan().clone(), &[(&target.alias, columns), ("excluded", columns)])?
            .in_schema(target.schema.clone());
        let pair = rows.columns();
        let assignments = target.assignments(self.scope, &mut self.binder, &rows, &update.assignments)?;
        let condition = update.selection.as_ref().map(|condition| self.binder.condition(&rows, condition, "WHERE"));
        let condition = condition.transpose()?.map(|condition| condition.expr);
        let read = assignments.iter().map(|(_, value)| value).chain(&condition).collect_vec();
        target.require_reads(self.scope, &pair, &[], &read)?;
        let filtered = plan::filter(rows.plan().clone(), condition.into_iter().collect())?;
        rows = rows.with_plan(filtered);

        let value = |position| assigned(&assignments, position).unwrap_or_else(|| pair[position].clone());
        let outputs = pair
            .last()
            .into_iter()
            .chain(&pair[..columns.len()])
            .cloned()
            .chain(stored_positions(&target.table).into_iter().map(value));
        Ok(OnConflict { arbiters, update: Some(ConflictUpdate { slot, plan: rows.project(outputs.collect())? }) })
    }

    /// The unique keys that a conflict target names. Without one, all of them.
    fn arbiters(&mut self, target: &Target, conflict: Option<&ConflictTarget>) -> Result<Vec<usize>> {
        let (table, relation) = (&target.table, &target.table.relation);
        let keys_where = |test: &mut dyn FnMut(&Index) -> bool| {
            table.unique_keys.iter().positions(|key| test(&relation.indexes()[key.index])).collect_vec()
        };
        let written = match conflict {
            None => return Ok(keys_where(&mut |_| true)),
            Some(ConflictTarget::OnConstraint(name)) => {
                let name = object_name(name)?.join(".");
                let keys = keys_where(&mut |index| index.constraint.is_some() && index.name == name);
                if keys.is_empty() {
                    bail!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", relation.name);
                }
                return Ok(keys);
            }
            Some(ConflictTarget::Columns { predicate, .. }) => predicate.as_ref(),
        };
        let mut bind = |expr: &ast::Expr, name: &str| {
            self.binder.scalar(expr, Some(name), &table.columns, "ON CONFLICT").map(|bound| bound.expr)
        };
        let (elements, predicate) = conflict_elements(written)?;
        let wanted =
            elements.into_iter().map(|element| bind(element, &target.alias)).collect::<Result<HashSet<_>>>()?;
        let predicate = predicate.map(|predicate| bind(predicate, &target.alias)).transpose()?;
        let mut stored = |expression: &Expression| expression.tree().and_then(|tree| bind(tree, &relation.name)).ok();
        let keys = keys_where(&mut |index| {
            let terms: Option<HashSet<_>> = index.terms.iter().map(|term| stored(&term.expression)).collect();
            terms.as_ref() == Some(&wanted)
                && index
                    .predicate()
                    .is_none_or(|partial| predicate.is_some() && stored(&partial.condition) == predicate)
        });
        if keys.is_empty() {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "there is no unique or exclusion constraint matching the ON CONFLICT specification"
            );
        }
        Ok(keys)
    }
}

/// The elements and the condition of a conflict target, from the call that the parser has put them in.
fn conflict_elements(call: Option<&ast::Expr>) -> Result<(Vec<&ast::Expr>, Option<&ast::Expr>)> {
    let malformed = || error!(SYNTAX_ERROR, "ON CONFLICT takes a list of columns or expressions");
    let Some(ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })) = call else {
        return Err(malformed());
    };
    let elements = list.args.iter().map(|argument| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(element)) => Ok(element),
        _ => Err(malformed()),
    });
    let mut elements = elements.collect::<Result<Vec<_>>>()?;
    let predicate = if object_name(name)? == ["partial"] { elements.pop() } else { None };
    Ok((elements, predicate))
}

/// Takes the last projection, which holds the casts to the table's types, out of the plan.
fn split_source(plan: LogicalPlan) -> Result<Source> {
    let has_subquery =
        |values: &[Expr]| values.iter().any(|value| plan::contains(value, &mut |part| Subquery::of(part).is_some()));
    let row = |values: &[Expr]| Source::Row { values: values.to_vec() };
    match &plan {
        LogicalPlan::Values(rows) if rows.values.len() == 1 && !has_subquery(&rows.values[0]) => {
            Ok(row(&rows.values[0]))
        }
        LogicalPlan::Projection(last) if !has_subquery(&last.expr) => {
            if matches!(&*last.input, LogicalPlan::EmptyRelation(input) if input.produce_one_row) {
                return Ok(row(&last.expr));
            }
            let schema = last.input.schema().as_arrow();
            let inputs =
                last.expr.iter().map(|value| inputs_of(value, schema)).flatten_ok().collect::<Result<BTreeSet<_>>>()?;
            let inputs = inputs.into_iter().map(|input| plan::pass_through(schema.fields()[input].clone())).collect();
            Ok(Source::Query {
                plan: plan::project(LogicalPlan::clone(&last.input), inputs)?,
                values: last.expr.clone(),
            })
        }
        _ => {
            Ok(Source::Query { values: plan.schema().fields().iter().map(|field| plan::column(field)).collect(), plan })
        }
    }
}
