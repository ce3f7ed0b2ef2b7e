//! FOR UPDATE and FOR SHARE. The query is bound with one more output per locked table: the address of its row.

use std::ops::ControlFlow;
use std::sync::Arc;

use drumlin_binder::{Column, Table, ident_name, object_name};
use drumlin_catalog::Privileges;
use drumlin_scan::ROW_ADDRESS;
use drumlin_store::LockMode;
use drumlin_types::{Error, Result, SqlState, Type, bail, error};
use sqlparser::ast::{self, Expr, GroupByExpr, Ident, SetExpr, TableFactor, VisitMut, VisitorMut};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::WriteBinder;
use crate::table::OpenTable;
use crate::write::steps::{Action, LockedTable, Locking, Step};

fn not_with(what: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "FOR UPDATE and FOR SHARE are not allowed with {what}")
}

/// The table, with its rows' addresses as a column that `*` leaves out.
fn with_address(table: &OpenTable) -> Table {
    let mut source = table.source(true);
    source.columns.push(Column::new(ROW_ADDRESS, Type::UInt64));
    source.system_columns += 1;
    source
}

impl WriteBinder<'_> {
    /// Leaves the query's WITH to the caller.
    pub(super) fn locking(&mut self, query: &ast::Query) -> Result<Step> {
        let SetExpr::Select(select) = &*query.body else { return Err(not_with("VALUES, UNION, INTERSECT or EXCEPT")) };
        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        if is_grouped || select.distinct.is_some() || select.having.is_some() {
            return Err(not_with("DISTINCT, GROUP BY or HAVING"));
        }
        let mut addressed = select.clone();
        let (mut tables, mut sources, mut aliases) = (vec![], vec![], vec![]);
        for factor in select
            .from
            .iter()
            .flat_map(|item| std::iter::once(&item.relation).chain(item.joins.iter().map(|join| &join.relation)))
        {
            let TableFactor::Table { name, alias, args, .. } = factor else {
                if query.locks.iter().any(|lock| lock.of.is_none()) {
                    return Err(not_with("a subquery in FROM").with_hint("Name the tables to lock: FOR UPDATE OF t."));
                }
                continue;
            };
            let name = object_name(name)?;
            let alias =
                alias.as_ref().map(|alias| ident_name(&alias.name)).or(name.last().cloned()).unwrap_or_default();
            let names_it = |of: &ast::ObjectName| object_name(of).is_ok_and(|of| of == [alias.as_str()]);
            let lock = query.locks.iter().find(|lock| lock.of.as_ref().is_none_or(names_it));
            let is_stored = args.is_none() && !matches!(name.as_slice(), [only] if self.cte_names.contains(only));
            let Some(lock) = lock.filter(|_| is_stored) else { continue };

            let table = self.scope.writable_table(&self.scope.relation(&name)?)?;
            self.scope.require(&table.relation, Privileges::SELECT)?;
            self.scope.require_columns(&table.relation, Privileges::UPDATE, &[])?;
            let address = [alias.as_str(), ROW_ADDRESS].map(|part| Ident::with_quote('"', part));
            addressed.projection.push(ast::SelectItem::UnnamedExpr(Expr::CompoundIdentifier(address.to_vec())));
            sources.push((name, Some(with_address(&table))));
            let mode = if lock.lock_type == ast::LockType::Share { LockMode::Shared } else { LockMode::Exclusive };
            tables.push(LockedTable { table: Arc::clone(&table.relation), mode, policy: lock.nonblock });
            aliases.push(alias);
        }
        for of in query.locks.iter().filter_map(|lock| lock.of.as_ref()) {
            if !aliases.contains(&object_name(of)?.join(".")) {
                bail!(UNDEFINED_TABLE, "relation \"{of}\" in FOR UPDATE clause not found among the tables in FROM");
            }
        }

        let mut query =
            ast::Query { with: None, locks: vec![], body: Box::new(SetExpr::Select(addressed)), ..query.clone() };
        self.lift_locking_subqueries(&mut query)?;
        let kept = self.names.tables.borrow().len();
        self.names.tables.borrow_mut().extend(sources);
        let bound = self.binder.query(&query);
        self.names.tables.borrow_mut().truncate(kept);
        let mut bound = bound.map_err(|error| match error.state {
            SqlState::GROUPING_ERROR => not_with("aggregate functions"),
            _ => error,
        })?;
        bound.columns.truncate(bound.columns.len() - tables.len());
        let action = Action::Lock(Locking { plan: bound.plan, tables });
        Ok(Step { verb: "SELECT", is_light: false, action, columns: Some(bound.columns), result_slot: self.new_slot() })
    }

    /// Makes steps of the locking subqueries inside `node`, such as `id = (SELECT ... FOR UPDATE SKIP LOCKED)`.
    pub(super) fn lift_locking_subqueries(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(&mut Lifter { binder: self, enclosing_withs: 0 }).break_value().map_or(Ok(()), Err)
    }

    fn lift(&mut self, query: &mut ast::Query) -> Result<()> {
        let step = self.locking(query).map_err(|error| match error.state {
            SqlState::UNDEFINED_COLUMN | SqlState::UNDEFINED_TABLE => {
                error.with_hint("A subquery that locks rows runs first, so it cannot refer to the statement around it.")
            }
            _ => error,
        })?;
        let name = format!("locked rows {}", step.result_slot);
        let reader = Parser::new(&PostgreSqlDialect {})
            .try_with_sql(&format!("SELECT * FROM \"{name}\""))
            .and_then(|mut parser| parser.parse_query());
        *query = *reader.map_err(|error| error!(INTERNAL_ERROR, "{error}"))?;
        self.add_cte(name, &[], step)
    }
}

struct Lifter<'b, 'a> {
    binder: &'b mut WriteBinder<'a>,
    /// A lifted query would not see their names. It is left for the binder to refuse.
    enclosing_withs: usize,
}

impl VisitorMut for Lifter<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.enclosing_withs += usize::from(query.with.is_some());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let is_lifted = self.enclosing_withs == 0 && !query.locks.is_empty();
        self.enclosing_withs -= usize::from(query.with.is_some());
        match is_lifted.then(|| self.binder.lift(query)) {
            Some(Err(error)) => ControlFlow::Break(error),
            _ => ControlFlow::Continue(()),
        }
    }
}
