//! COPY FROM STDIN and COPY TO STDOUT, in PostgreSQL's text, CSV and binary formats.

mod charset;
mod decode;
mod encode;
mod input;
mod options;
mod output;
mod records;

use std::sync::Arc;

use drumlin_binder::Binder;
use drumlin_catalog::{Privileges, Relation};
use drumlin_store::LockMode;
use drumlin_syntax::{Command, Copy, CopySubject};
use drumlin_types::{Result, bail, error};

pub use self::input::CopyIn;
use self::options::Options;
pub use self::output::{CopyChunk, CopyOut};
use super::complete::is_generated;
use crate::context::StatementContext;
use crate::scope::Scope;
use crate::{Outcome, Rows};

/// What a binary COPY starts with. Flags and the length of an extension follow, as 32-bit numbers.
const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

pub(crate) async fn copy(mut cx: StatementContext, copy: &Copy, source: &str) -> Result<Outcome> {
    let options = Options::new(&copy.options, copy.loads)?;
    let rows = match (&copy.subject, copy.loads) {
        (CopySubject::Table { name, columns }, true) => {
            let relation = cx.lock_relation(name, LockMode::Shared).await?;
            let table = cx.scope.writable_table(&relation)?;
            cx.scope.require_writable_relation("COPY FROM", relation.oid)?;
            let positions = copied_positions(&relation, columns)?;
            cx.scope.require_columns(&relation, Privileges::INSERT, &positions)?;
            let bind_filter = |filter| {
                let names = cx.scope.resolver();
                let mut binder = Binder::new(&names, vec![]).with_source(source);
                let filter =
                    binder.scalar(filter, Some(&relation.name), &table.columns, "COPY FROM WHERE conditions")?;
                binder.cast(filter, &drumlin_types::Type::Bool, drumlin_types::CastContext::Assignment)
            };
            let filter = copy.filter.as_ref().map(bind_filter).transpose()?.map(|filter| filter.expr);
            return CopyIn::new(cx, &table, positions, options, filter.as_ref()).map(Outcome::CopyIn);
        }
        (CopySubject::Query(_), true) => bail!(SYNTAX_ERROR, "COPY FROM needs a table, not a query"),
        (_, false) if copy.filter.is_some() => bail!(SYNTAX_ERROR, "WHERE clause not allowed with COPY TO"),
        (subject, false) => copied_rows(&mut cx, subject, source).await?,
    };
    CopyOut::new(&cx.scope, rows, options).map(Outcome::CopyOut)
}

/// The rows that a COPY TO writes out.
pub(crate) async fn copied_rows(cx: &mut StatementContext, subject: &CopySubject, source: &str) -> Result<Rows> {
    let (plan, columns) = match subject {
        CopySubject::Table { name, columns } => table_plan(&cx.scope, name, columns)?,
        CopySubject::Query(Command::Query(query)) => {
            let bound = Binder::new(&cx.scope.resolver(), vec![]).with_source(source).query(query)?;
            (bound.plan, bound.columns)
        }
        CopySubject::Query(Command::Write(statement)) => return returned_rows(cx, statement, source).await,
        CopySubject::Query(_) => bail!(FEATURE_NOT_SUPPORTED, "COPY query must not be a utility command"),
    };
    let plan = cx.scope.planner().plan(&plan, &[]).await?;
    cx.scope.stream(plan, columns.into())
}

fn table_plan(
    scope: &Arc<Scope>,
    name: &[String],
    names: &[String],
) -> Result<(datafusion::logical_expr::LogicalPlan, Vec<drumlin_binder::Column>)> {
    let relation = scope.relation(name)?;
    let table =
        scope.open_table(&relation).map_err(|error| error.with_hint("Try the COPY (SELECT ...) TO variant."))?;
    let positions = copied_positions(&relation, names)?;
    scope.require_columns(&relation, Privileges::SELECT, &positions)?;
    let rows = Binder::new(&scope.resolver(), vec![]).scan(table.source(false), &relation.name)?;
    let all = rows.columns();
    let (values, columns) =
        positions.iter().map(|&position| (all[position].clone(), table.columns[position].clone())).unzip();
    Ok((rows.project(values)?, columns))
}

async fn returned_rows(cx: &mut StatementContext, statement: &sqlparser::ast::Statement, source: &str) -> Result<Rows> {
    let no_rows = || error!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
    let write = loop {
        let namespace = cx.scope.namespace.clone();
        let write = super::bind(&cx.scope, statement, source, vec![])?;
        write.columns().ok_or_else(no_rows)?;
        for &table in write.tables() {
            cx.scope.require_writable_relation(write.verb(), table)?;
            cx.lock_object(table, LockMode::Shared).await?;
        }
        if Arc::ptr_eq(&namespace, &cx.scope.namespace) {
            break write;
        }
    };
    match super::execute(cx, &write, &[]).await? {
        Outcome::Rows(rows) => Ok(rows),
        _ => Err(no_rows()),
    }
}

/// The columns of a COPY's list. Without a list, all but the generated ones.
fn copied_positions(relation: &Relation, names: &[String]) -> Result<Vec<usize>> {
    if names.is_empty() {
        return Ok((0..relation.columns.len())
            .filter(|&position| !is_generated(&relation.columns[position]))
            .collect());
    }
    let mut positions = vec![];
    for name in names {
        let position = relation.position(name)?;
        if is_generated(&relation.columns[position]) {
            let error = error!(INVALID_COLUMN_REFERENCE, "column \"{name}\" is a generated column");
            return Err(error.with_detail("Generated columns cannot be used in COPY."));
        }
        if positions.contains(&position) {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
        }
        positions.push(position);
    }
    Ok(positions)
}
