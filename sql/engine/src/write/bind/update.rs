//! UPDATE and DELETE.

use datafusion::common::JoinType;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use drumlin_binder::Rows;
use drumlin_catalog::Privileges;
use drumlin_types::{Result, bail};
use itertools::Itertools;
use sqlparser::ast::{self, FromTable, UpdateTableFromKind};

use super::target::{Target, assigned};
use super::{WriteBinder, refuse};
use crate::table::OpenTable;
use crate::write::direct::is_direct;
use crate::write::returning::Returning;
use crate::write::steps::{Action, Effect, KeyValues, Modify, Step, stored_positions};

impl WriteBinder<'_> {
    pub(super) fn update(&mut self, update: &ast::Update) -> Result<Step> {
        refuse(
            "UPDATE",
            &[
                (!update.table.joins.is_empty(), "JOIN before SET"),
                (update.on_cluster.is_some(), "ON CLUSTER"),
                (update.output.is_some(), "OUTPUT"),
                (update.or.is_some(), "OR"),
                (!update.order_by.is_empty(), "ORDER BY"),
                (update.limit.is_some(), "LIMIT"),
                (update.settings.is_some(), "SETTINGS"),
            ],
        )?;
        let target = Target::of(self.scope, &update.table.relation)?;
        let from = update.from.as_ref().map(|from| match from {
            UpdateTableFromKind::BeforeSet(items) | UpdateTableFromKind::AfterSet(items) => items.as_slice(),
        });
        let (rows, columns) = self.matching_rows(&target, from, update.selection.as_ref())?;
        let assignments = target.assignments(self.scope, &mut self.binder, &rows, &update.assignments)?;
        let values = assignments.iter().map(|(_, value)| value).collect_vec();
        target.require_reads(self.scope, &columns, &[rows.plan()], &values)?;

        let positions = stored_positions(&target.table);
        let values = positions
            .iter()
            .map(|&position| assigned(&assignments, position).unwrap_or_else(|| columns[position].clone()));
        let outputs =
            [columns[target.table.columns.len()].clone(), lit(Effect::Update as i16)].into_iter().chain(values);
        let (plan, returning) =
            self.modify_plan(&target, rows, &columns, outputs.collect(), update.returning.as_deref())?;
        let assigned = assignments.iter().map(|(position, _)| *position).collect();
        let only_row = only_row(&target.table, &plan, &columns);
        let modify =
            Modify { table: target.table, plan, positions, only_row, assigned, refuses_repeats: false, returning };
        Ok(self.writing_step("UPDATE", Action::Modify(modify)))
    }

    pub(super) fn delete(&mut self, delete: &ast::Delete) -> Result<Step> {
        refuse(
            "DELETE",
            &[
                (!delete.tables.is_empty(), "tables before FROM"),
                (delete.on_cluster.is_some(), "ON CLUSTER"),
                (delete.output.is_some(), "OUTPUT"),
                (!delete.order_by.is_empty(), "ORDER BY"),
                (delete.limit.is_some(), "LIMIT"),
                (delete.settings.is_some(), "SETTINGS"),
            ],
        )?;
        let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = &delete.from;
        let target = match tables.as_slice() {
            [only] if only.joins.is_empty() => Target::of(self.scope, &only.relation)?,
            _ => bail!(SYNTAX_ERROR, "DELETE takes one table; name the others after USING"),
        };
        self.scope.require(&target.table.relation, Privileges::DELETE)?;
        let (rows, columns) = self.matching_rows(&target, delete.using.as_deref(), delete.selection.as_ref())?;
        target.require_reads(self.scope, &columns, &[rows.plan()], &[])?;

        let outputs = vec![columns[target.table.columns.len()].clone(), lit(Effect::Delete as i16)];
        let (plan, returning) = self.modify_plan(&target, rows, &columns, outputs, delete.returning.as_deref())?;
        let modify = Modify {
            only_row: only_row(&target.table, &plan, &columns),
            table: target.table,
            plan,
            positions: vec![],
            assigned: vec![],
            refuses_repeats: false,
            returning,
        };
        Ok(self.writing_step("DELETE", Action::Modify(modify)))
    }

    /// The target's rows joined with `others` and filtered, and the target's columns among them.
    fn matching_rows(
        &mut self,
        target: &Target,
        others: Option<&[ast::TableWithJoins]>,
        condition: Option<&ast::Expr>,
    ) -> Result<(Rows, Vec<Expr>)> {
        let (mut rows, columns) = target.scan(&mut self.binder)?;
        if let Some(others) = others {
            let others = self.binder.from(others)?;
            rows = self.binder.join(rows, others, JoinType::Inner, None)?;
        }
        if let Some(condition) = condition {
            rows = self.binder.filter(rows, condition)?;
        }
        Ok((rows, columns))
    }

    /// The plan that gives `outputs`, and after them all that RETURNING may read.
    pub(super) fn modify_plan(
        &mut self,
        target: &Target,
        rows: Rows,
        columns: &[Expr],
        mut outputs: Vec<Expr>,
        returning: Option<&[ast::SelectItem]>,
    ) -> Result<(LogicalPlan, Option<Returning>)> {
        let others = rows.columns().into_iter().filter(|column| !columns.contains(column));
        let in_scope = columns.iter().cloned().chain(others).collect_vec();
        let returning = self.returning(target, &rows, &in_scope, returning)?;
        if returning.is_some() {
            outputs.extend(in_scope);
        }
        Ok((rows.project(outputs)?, returning))
    }
}

/// The values that the filter of `plan` demands of some unique key. `columns` are the table's, as the plan names them.
fn only_row(table: &OpenTable, plan: &LogicalPlan, columns: &[Expr]) -> Option<KeyValues> {
    let LogicalPlan::Projection(outputs) = plan else { return None };
    let LogicalPlan::Filter(filter) = &*outputs.input else { return None };
    let conditions = is_direct(plan).then(|| split_conjunction(&filter.predicate))?;
    let value_of = |&id: &_| {
        let column = &columns[table.relation.columns.iter().position(|column| column.id == id)?];
        conditions.iter().find_map(|condition| {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
            let (_, value) = [(left, right), (right, left)].into_iter().find(|(side, _)| ***side == *column)?;
            (!value.any_column_refs() && !value.is_volatile()).then(|| (id, Expr::clone(value)))
        })
    };
    let mut keys = table.unique_keys.iter().filter(|key| table.relation.indexes()[key.index].predicate().is_none());
    keys.find_map(|key| key.columns.iter().map(value_of).collect())
}
