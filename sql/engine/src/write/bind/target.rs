//! The table that a statement writes to, and the values that it gives the table's columns.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use drumlin_binder::{Binder, Rows, ident_name, object_name, plan};
use drumlin_catalog::{ColumnValue, Privileges};
use drumlin_functions::Typed;
use drumlin_types::{Error, Result, bail, error};
use sqlparser::ast;

use crate::scope::Scope;
use crate::table::OpenTable;
use crate::write::complete::{is_generated, require_late_default};

pub(super) struct Target {
    pub table: Arc<OpenTable>,
    pub alias: String,
    /// `None` under an alias, which hides the table's full name.
    pub schema: Option<String>,
}

/// Values by the position of their column.
pub(super) type Assignments = Vec<(usize, Expr)>;

/// sqlparser reads the keyword as a name.
pub(super) fn is_default(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

impl Target {
    pub fn named(scope: &Scope, name: &ast::ObjectName, alias: Option<&ast::Ident>) -> Result<Self> {
        let table = scope.writable_table(&scope.relation(&object_name(name)?)?)?;
        let schema =
            scope.catalog.schema(table.relation.schema).filter(|_| alias.is_none()).map(|schema| schema.name.clone());
        Ok(Self { alias: alias.map_or_else(|| table.relation.name.clone(), ident_name), schema, table })
    }

    pub fn of(scope: &Scope, factor: &ast::TableFactor) -> Result<Self> {
        match factor {
            ast::TableFactor::Table { name, alias, args: None, version: None, sample: None, .. }
                if alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) =>
            {
                Self::named(scope, name, alias.as_ref().map(|alias| &alias.name))
            }
            _ => bail!(SYNTAX_ERROR, "only a table, with an optional alias, can be written to"),
        }
    }

    /// The table's rows, and their columns followed by their address.
    pub fn scan(&self, binder: &mut Binder) -> Result<(Rows, Vec<Expr>)> {
        let rows = binder.scan(self.table.source(true), &self.alias)?.in_schema(self.schema.clone());
        let columns = rows.columns();
        Ok((rows, columns))
    }

    pub fn position(&self, name: &ast::ObjectName) -> Result<usize> {
        match object_name(name)?.as_slice() {
            [column, rest @ ..] => {
                let position = self.table.relation.position(column)?;
                if !rest.is_empty() {
                    bail!(FEATURE_NOT_SUPPORTED, "assigning to a field of column \"{column}\" is not supported");
                }
                Ok(position)
            }
            [] => bail!(SYNTAX_ERROR, "a column's name is missing"),
        }
    }

    /// The columns of an INSERT's list, or all of them without a list.
    pub fn positions(&self, names: &[ast::ObjectName]) -> Result<Vec<usize>> {
        if names.is_empty() {
            let relation = &self.table.relation;
            return Ok((0..relation.columns.len())
                .filter(|&position| relation.lists(&relation.columns[position]))
                .collect());
        }
        let mut positions = vec![];
        for name in names {
            let position = self.position(name)?;
            if positions.contains(&position) {
                bail!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", self.table.columns[position].name);
            }
            positions.push(position);
        }
        Ok(positions)
    }

    /// The value of the keyword DEFAULT. One that depends on other columns is left NULL, to be computed with the row.
    pub fn default(&self, position: usize) -> Result<Typed> {
        let (column, default) = (&self.table.relation.columns[position], &self.table.defaults[position]);
        if !default.expr.any_column_refs() {
            return Ok(default.clone());
        }
        require_late_default(column)?;
        Ok(Typed::new(lit(ScalarValue::try_from(column.ty.arrow())?), column.ty.clone()))
    }

    /// Fails if the column takes nothing but DEFAULT.
    pub fn require_insertable(&self, position: usize, overrides_identity: bool) -> Result<()> {
        let name = &self.table.columns[position].name;
        let error = || error!(GENERATED_ALWAYS, "cannot insert a non-DEFAULT value into column \"{name}\"");
        match self.table.relation.columns[position].value {
            Some(ColumnValue::Identity { always: true, .. }) if !overrides_identity => {
                Err(self.explain_generated(error(), position).with_hint("Use OVERRIDING SYSTEM VALUE to override."))
            }
            Some(ColumnValue::Generated(_)) => Err(self.explain_generated(error(), position)),
            _ => Ok(()),
        }
    }

    fn explain_generated(&self, error: Error, position: usize) -> Error {
        let column = &self.table.relation.columns[position];
        let kind =
            if is_generated(column) { "a generated column" } else { "an identity column defined as GENERATED ALWAYS" };
        error.with_detail(format!("Column \"{}\" is {kind}.", column.name))
    }

    /// Binds a SET list over `rows`.
    pub fn assignments(
        &self,
        scope: &Scope,
        binder: &mut Binder,
        rows: &Rows,
        list: &[ast::Assignment],
    ) -> Result<Assignments> {
        let mut assignments = Assignments::new();
        for assignment in list {
            let mut bind = |value| (!is_default(value)).then(|| binder.expr(rows, value, "UPDATE")).transpose();
            let (names, values) = match (&assignment.target, &assignment.value) {
                (ast::AssignmentTarget::ColumnName(name), value) => (std::slice::from_ref(name), vec![bind(value)?]),
                (ast::AssignmentTarget::Tuple(names), ast::Expr::Tuple(values)) => {
                    (names.as_slice(), values.iter().map(bind).collect::<Result<_>>()?)
                }
                (ast::AssignmentTarget::Tuple(names), row) => {
                    (names.as_slice(), binder.row(rows, row, "UPDATE")?.into_iter().map(Some).collect())
                }
            };
            if names.len() != values.len() {
                bail!(SYNTAX_ERROR, "number of columns does not match number of values");
            }
            for (name, value) in names.iter().zip(values) {
                let position = self.position(name)?;
                if assignments.iter().any(|(earlier, _)| *earlier == position) {
                    bail!(
                        SYNTAX_ERROR,
                        "multiple assignments to same column \"{}\"",
                        self.table.columns[position].name
                    );
                }
                assignments.push((position, self.updated_value(binder, position, value)?));
            }
        }
        let positions: Vec<_> = assignments.iter().map(|(position, _)| *position).collect();
        scope.require_columns(&self.table.relation, Privileges::UPDATE, &positions)?;
        Ok(assignments)
    }

    /// `None` stands for DEFAULT.
    fn updated_value(&self, binder: &mut Binder, position: usize, value: Option<Typed>) -> Result<Expr> {
        let Some(value) = value else { return Ok(self.default(position)?.expr) };
        let column = &self.table.columns[position];
        if self.require_insertable(position, false).is_err() {
            let error = error!(GENERATED_ALWAYS, "column \"{}\" can only be updated to DEFAULT", column.name);
            return Err(self.explain_generated(error, position));
        }
        Ok(binder.assign(value, column)?.expr)
    }

    /// A write needs SELECT on those of the table's `columns` that the user's own expressions read.
    pub fn require_reads(
        &self,
        scope: &Scope,
        columns: &[Expr],
        plans: &[&LogicalPlan],
        values: &[&Expr],
    ) -> Result<()> {
        if scope.require(&self.table.relation, Privileges::SELECT).is_ok() {
            return Ok(());
        }
        let is_read = |&position: &usize| {
            let column = &columns[position];
            plans.iter().any(|plan| plan::any_expr(plan, &mut |expr| expr == column))
                || values.iter().any(|value| plan::contains(value, &mut |expr| expr == column))
        };
        match (0..self.table.columns.len()).filter(is_read).collect::<Vec<_>>().as_slice() {
            [] => Ok(()),
            read => scope.require_columns(&self.table.relation, Privileges::SELECT, read),
        }
    }
}

/// The value that `assignments` give a column, if any.
pub(super) fn assigned(assignments: &Assignments, position: usize) -> Option<Expr> {
    assignments.iter().find(|(assigned, _)| *assigned == position).map(|(_, value)| value.clone())
}
