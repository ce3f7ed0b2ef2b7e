//! Binds statements that write, from the pieces that the binder offers.

mod insert;
mod lock;
mod merge;
mod target;
mod update;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::{Binder, Column, Constant, Relation, Resolver, Rows, Table, View, ident_name, plan};
use drumlin_functions::Registry;
use drumlin_syntax::statement_locks_rows;
use drumlin_types::{Result, Type, bail};
use sqlparser::ast::{self, SetExpr, Statement};

use self::target::Target;
use super::returning::Returning;
use super::slot::{SlotId, slot_table};
use super::steps::{Action, Step};
use super::{Body, BoundWrite};
use crate::scope::Scope;

pub(crate) fn bind(
    scope: &Arc<Scope>,
    statement: &Statement,
    source: &str,
    parameter_types: Vec<Type>,
) -> Result<BoundWrite> {
    let names = NamesWithTables { names: &scope.resolver(), tables: RefCell::default() };
    let binder = Binder::new(&names, parameter_types).with_source(source);
    let mut binder = WriteBinder { scope, names: &names, binder, slots: 0, ctes: vec![], cte_names: vec![] };
    let (body, columns) = binder.body(statement)?;
    let columns = columns.map(Arc::from);
    let parameter_types = binder.binder.parameter_types()?;
    let mut write = BoundWrite { parameter_types, columns, tables: vec![], ctes: binder.ctes, body };
    write.tables = write.steps().flat_map(Step::tables).collect();
    Ok(write)
}

/// The catalog's names, behind the statement's own: CTEs that write, and tables whose rows it locks.
struct NamesWithTables<'a> {
    names: &'a dyn Resolver,
    /// A CTE without RETURNING has no table.
    tables: RefCell<Vec<(Vec<String>, Option<Table>)>>,
}

impl Resolver for NamesWithTables<'_> {
    fn relation(&self, name: &[String], view: Option<&View>) -> Result<Option<Relation>> {
        match self.tables.borrow().iter().find(|(own, _)| view.is_none() && own == name) {
            Some((_, Some(table))) => Ok(Some(Relation::Table(table.clone()))),
            Some(_) => {
                bail!(FEATURE_NOT_SUPPORTED, "WITH query \"{}\" does not have a RETURNING clause", name.join("."))
            }
            None => self.names.relation(name, view),
        }
    }

    fn is_table_function(&self, name: &str) -> bool {
        self.names.is_table_function(name)
    }

    fn table_function(&self, name: &str, arguments: &[Constant], view: Option<&View>) -> Result<Table> {
        self.names.table_function(name, arguments, view)
    }

    fn registry(&self) -> &Registry {
        self.names.registry()
    }
}

struct WriteBinder<'a> {
    scope: &'a Arc<Scope>,
    names: &'a NamesWithTables<'a>,
    binder: Binder<'a>,
    slots: SlotId,
    ctes: Vec<Step>,
    /// Also of those that only read.
    cte_names: Vec<String>,
}

/// The statement that is the body of a query, if it writes.
fn write_in(query: &ast::Query) -> Option<&Statement> {
    match &*query.body {
        SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) | SetExpr::Merge(write) => Some(write),
        _ => None,
    }
}

/// Refuses the first clause that is present: sqlparser accepts those of many dialects.
fn refuse(verb: &str, clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => bail!(FEATURE_NOT_SUPPORTED, "{verb} with {clause} is not supported"),
        None => Ok(()),
    }
}

impl WriteBinder<'_> {
    fn body(&mut self, statement: &Statement) -> Result<(Body, Option<Vec<Column>>)> {
        let step = match statement {
            Statement::Query(query) => {
                query.with.as_ref().map_or(Ok(()), |with| self.with(with))?;
                let Some(step) = self.step_in(query)? else {
                    let mut query = ast::Query { with: None, ..ast::Query::clone(query) };
                    self.lift_locking_subqueries(&mut query)?;
                    let bound = self.binder.query(&query)?;
                    return Ok((Body::Query(bound.plan), Some(bound.columns)));
                };
                step
            }
            write => self.step(write)?,
        };
        let columns = step.columns.clone();
        Ok((Body::Step(step), columns))
    }

    fn with(&mut self, with: &ast::With) -> Result<()> {
        let mut reading =
            ast::With { with_token: with.with_token.clone(), recursive: with.recursive, cte_tables: vec![] };
        for cte in &with.cte_tables {
            let name = ident_name(&cte.alias.name);
            if self.cte_names.contains(&name) {
                bail!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once");
            }
            if write_in(&cte.query).is_some() || !cte.query.locks.is_empty() {
                refuse("a CTE that writes", &[(cte.query.with.is_some(), "a WITH of its own")])?;
                self.binder.with(&reading)?;
                reading.cte_tables.clear();
            }
            match self.step_in(&cte.query)? {
                Some(step) => self.add_cte(name.clone(), &cte.alias.columns, step)?,
                None => reading.cte_tables.push(cte.clone()),
            }
            self.cte_names.push(name);
        }
        self.binder.with(&reading)
    }

    /// Runs `step` before the statement, and lets the rest of it read the step's rows under `name`.
    fn add_cte(&mut self, name: String, aliases: &[ast::TableAliasColumnDef], step: Step) -> Result<()> {
        let mut result = None;
        if let Some(mut columns) = step.columns.clone() {
            let (available, specified) = (columns.len(), aliases.len());
            if specified > available {
                bail!(
                    INVALID_COLUMN_REFERENCE,
                    "WITH query \"{name}\" has {available} columns available but {specified} columns specified"
                );
            }
            columns.iter_mut().zip(aliases).for_each(|(column, alias)| column.name = ident_name(&alias.name));
            let types: Vec<_> = columns.iter().map(|column| column.ty.arrow()).collect();
            result = Some(slot_table(step.result_slot, types, columns));
        }
        self.names.tables.borrow_mut().push((vec![name], result));
        self.ctes.push(step);
        Ok(())
    }

    /// The step that a query's body is, unless it only reads.
    fn step_in(&mut self, query: &ast::Query) -> Result<Option<Step>> {
        let Some(write) = write_in(query) else {
            return (!query.locks.is_empty()).then(|| self.locking(query)).transpose();
        };
        let has_limit = query.limit_clause.is_some() || query.fetch.is_some();
        refuse(
            "a write",
            &[(query.order_by.is_some(), "ORDER BY"), (has_limit, "LIMIT"), (!query.locks.is_empty(), "FOR")],
        )?;
        self.step(write).map(Some)
    }

    fn writing_step(&mut self, verb: &'static str, action: Action) -> Step {
        let returning = match &action {
            Action::Insert(insert) => insert.returning.as_ref(),
            Action::Modify(modify) => modify.returning.as_ref(),
            Action::Lock(_) => None,
        };
        let columns = returning.map(|returning| returning.columns.clone());
        Step { verb, is_light: action.is_light(), action, columns, result_slot: self.new_slot() }
    }

    fn step(&mut self, statement: &Statement) -> Result<Step> {
        let mut statement = Cow::Borrowed(statement);
        if statement_locks_rows(&statement) {
            self.lift_locking_subqueries(statement.to_mut())?;
        }
        match &*statement {
            Statement::Insert(insert) => self.insert(insert),
            Statement::Update(update) => self.update(update),
            Statement::Delete(delete) => self.delete(delete),
            Statement::Merge(merge) => self.merge(merge),
            _ => bail!(INTERNAL_ERROR, "a statement that does not write was taken for one that does"),
        }
    }

    fn new_slot(&mut self) -> SlotId {
        self.slots += 1;
        self.slots
    }

    /// A new slot with fields of these types, and the plan that reads it.
    fn scan_slot(&mut self, types: impl IntoIterator<Item = DataType>) -> Result<(SlotId, Rows)> {
        let slot = self.new_slot();
        Ok((slot, self.binder.scan(slot_table(slot, types, vec![]), "written")?))
    }

    /// Binds RETURNING in the scope of `rows`, over a slot that holds `columns` of them, the target's first.
    fn returning(
        &mut self,
        target: &Target,
        rows: &Rows,
        columns: &[Expr],
        items: Option<&[ast::SelectItem]>,
    ) -> Result<Option<Returning>> {
        let Some(items) = items else { return Ok(None) };
        let field =
            |column: &Expr| Ok(rows.plan().schema().inner().fields()[position_in(rows.plan(), column)?].clone());
        let fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
        let (width, versions) = (target.table.columns.len(), ["old", "new"]);
        let versioned = versions.iter().flat_map(|version| {
            fields[..width]
                .iter()
                .map(move |field| plan::field(format!("{version} {}", field.name()), field.data_type().clone()))
        });
        let fields: Vec<_> = fields.iter().cloned().chain(versioned).collect();
        let (slot, written) = self.scan_slot(fields.iter().map(|field| field.data_type().clone()))?;
        let renamed = plan::project(written.plan().clone(), written.columns().into_iter().zip(fields).collect())?;
        let mut rows = rows.clone().with_plan(renamed.clone());
        let values = rows.columns();
        let [old, new] = [0, width].map(|offset| &values[columns.len() + offset..][..width]);
        for (version, values) in versions.into_iter().zip([old, new]) {
            rows = rows.with_qualifier(version, &target.table.columns, values);
        }
        let bound = self.binder.select(rows, items)?;
        for read in [columns, old, new] {
            target.require_reads(self.scope, read, &[&bound.plan], &[])?;
        }
        let picks = match &bound.plan {
            LogicalPlan::Projection(list) if *list.input == renamed => {
                list.expr.iter().map(|item| position_in(&renamed, item).ok()).collect()
            }
            _ => None,
        };
        Ok(Some(Returning {
            slot,
            table: target.table.schema.clone(),
            plan: bound.plan,
            columns: bound.columns,
            picks,
        }))
    }
}

/// The position of a column among those of `plan`.
fn position_in(plan: &LogicalPlan, column: &Expr) -> Result<usize> {
    match column {
        Expr::Column(column) => Ok(plan.schema().index_of_column(column)?),
        _ => bail!(INTERNAL_ERROR, "an expression was taken for a column"),
    }
}
