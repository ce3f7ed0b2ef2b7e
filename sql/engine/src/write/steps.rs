//! What a bound write does.

use std::sync::Arc;

use arrow::record_batch::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::Column;
use drumlin_binder::plan::is_volatile;
use drumlin_catalog::Relation;
use drumlin_part::ColumnId;
use drumlin_store::{LockMode, TableId};
use drumlin_types::Result;
use sqlparser::ast::NonBlock;

use super::direct::is_direct;
use super::modify::Touched;
use super::returning::Returning;
use super::run::Run;
use super::slot::SlotId;
use crate::context::StatementContext;
use crate::table::OpenTable;

/// One INSERT, UPDATE, DELETE, MERGE or SELECT ... FOR UPDATE.
pub(super) struct Step {
    pub verb: &'static str,
    pub action: Action,
    /// Of the rows that it returns.
    pub columns: Option<Vec<Column>>,
    /// Where later steps find what a CTE returned.
    pub result_slot: SlotId,
    pub is_light: bool,
}

#[expect(clippy::large_enum_variant, reason = "a statement has few, and the largest is the commonest")]
pub(super) enum Action {
    Insert(Insert),
    Modify(Modify),
    Lock(Locking),
}

pub(super) struct Insert {
    pub table: Arc<OpenTable>,
    pub source: Source,
    /// The table's column for each of the source's. The others take their defaults.
    pub positions: Vec<usize>,
    pub on_conflict: Option<OnConflict>,
    pub returning: Option<Returning>,
}

pub(super) struct Locking {
    /// Gives the query's columns, and then an address for each of `tables`.
    pub plan: LogicalPlan,
    pub tables: Vec<LockedTable>,
}

pub(super) struct LockedTable {
    pub table: Arc<Relation>,
    pub mode: LockMode,
    /// What to do about a row that is locked already.
    pub policy: Option<NonBlock>,
}

#[expect(clippy::large_enum_variant, reason = "a statement has few")]
pub(super) enum Source {
    /// One row of expressions, which needs no plan.
    Row { values: Vec<Expr> },
    /// `values` are computed over the plan's columns. They are apart from it so that a file's dictionaries can pass.
    Query { plan: LogicalPlan, values: Vec<Expr> },
}

pub(super) struct OnConflict {
    /// Positions in the table's unique keys. An update has exactly one.
    pub arbiters: Vec<usize>,
    pub update: Option<ConflictUpdate>,
}

pub(super) struct ConflictUpdate {
    /// Takes the stored row's columns, the proposed row's columns, and a number for the pair.
    pub slot: SlotId,
    /// Where WHERE holds, gives the pair's number, the stored row, and a value for each of [`stored_positions`].
    pub plan: LogicalPlan,
}

/// UPDATE, DELETE and MERGE.
pub(super) struct Modify {
    pub table: Arc<OpenTable>,
    /// Gives the row's address, its [`Effect`], a value for each of `positions`, and then what RETURNING reads.
    pub plan: LogicalPlan,
    pub positions: Vec<usize>,
    /// Set if `plan` is direct, and only the row with this key can pass its filter.
    pub only_row: Option<KeyValues>,
    /// The columns whose values may be new, so that unique keys on them must be checked.
    pub assigned: Vec<usize>,
    /// MERGE refuses to touch a row twice, where UPDATE and DELETE take the first match.
    pub refuses_repeats: bool,
    pub returning: Option<Returning>,
}

/// A value for each column of a unique key.
pub(super) type KeyValues = Vec<(ColumnId, Expr)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Insert,
    Update,
    Delete,
}

impl Effect {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// The columns that a statement can give values for: all but the generated ones.
pub(super) fn stored_positions(table: &OpenTable) -> Vec<usize> {
    let columns = table.relation.columns.iter().enumerate();
    columns.filter(|(_, column)| !super::complete::is_generated(column)).map(|(position, _)| position).collect()
}

impl Action {
    /// Whether it writes at most one row, plans nothing, and calls nothing that could wait.
    pub fn is_light(&self) -> bool {
        let is_light = |plan: &LogicalPlan| is_direct(plan) && !is_volatile(plan);
        let returns_lightly = |list: &Option<Returning>| list.as_ref().is_none_or(|list| is_light(&list.plan));
        match self {
            Self::Insert(Insert { source: Source::Row { values }, table, on_conflict, returning, .. }) => {
                let is_default = |value: &Expr| table.defaults.iter().any(|default| default.expr == *value);
                let update = on_conflict.as_ref().and_then(|on_conflict| on_conflict.update.as_ref());
                values.iter().all(|value| !value.is_volatile() || is_default(value))
                    && update.is_none_or(|update| is_light(&update.plan))
                    && returns_lightly(returning)
            }
            Self::Modify(Modify { only_row: Some(_), plan, returning, .. }) => {
                is_light(plan) && returns_lightly(returning)
            }
            _ => false,
        }
    }
}

impl Step {
    /// Returns the number of rows that it affected, and the rows that it returns.
    pub async fn execute(
        &self,
        cx: &mut StatementContext,
        run: &Arc<Run>,
        touched: &mut Touched,
    ) -> Result<(u64, Vec<RecordBatch>)> {
        match &self.action {
            Action::Insert(insert) => insert.execute(cx, run).await,
            Action::Modify(modify) => Box::pin(modify.execute(cx, run, touched)).await,
            Action::Lock(locking) => {
                let batches = Box::pin(locking.execute(cx, run)).await?;
                Ok((batches.iter().map(|batch| batch.num_rows() as u64).sum(), batches))
            }
        }
    }

    /// The tables that it writes to or locks rows of.
    pub fn tables(&self) -> Vec<TableId> {
        match &self.action {
            Action::Insert(Insert { table, .. }) | Action::Modify(Modify { table, .. }) => vec![table.relation.oid],
            Action::Lock(locking) => locking.tables.iter().map(|locked| locked.table.oid).collect(),
        }
    }
}
