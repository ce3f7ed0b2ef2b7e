//! Statements that write rows: INSERT, UPDATE, DELETE, MERGE and COPY. SELECT ... FOR UPDATE is among them.
//!
//! `bind` turns a statement into [`steps`]: one for each CTE that writes, then one for the statement itself. All steps
//! read the same snapshot. New rows pass through `complete` (defaults, the NULL rule, checks) to a `writer` (unique
//! keys, then the log or parts), or to `load`, which runs one part writer per input partition.
//!
//! An update deletes the old row and inserts the new one. It locks its rows last and all at once. If another
//! transaction has replaced one meanwhile, READ COMMITTED undoes the statement and runs it again on a new snapshot.
//! One that names its row by a unique key fetches it through that key's index, and needs no plan (`direct`).

mod bind;
mod complete;
mod copy;
mod direct;
mod feed;
mod insert;
mod load;
mod lock;
mod modify;
mod returning;
mod run;
pub(crate) mod sequence;
mod slot;
mod steps;
mod upsert;
mod writer;

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use drumlin_scan::store_error;
use drumlin_store::TableId;
use drumlin_types::{Result, SqlState, Type};

pub(crate) use self::bind::bind;
use self::complete::Completer;
pub use self::copy::{CopyChunk, CopyIn, CopyOut};
pub(crate) use self::copy::{copied_rows, copy};
use self::modify::Touched;
use self::run::Run;
use self::steps::{Action, Source, Step};
use crate::context::StatementContext;
use crate::settings::Settings;
use crate::table::OpenTable;
use crate::{Column, Outcome, Rows};

/// After losing its rows this often, a statement makes newcomers wait until it is through.
const CONFLICTS_BEFORE_PRIORITY: usize = 2;

/// A statement that writes, ready to run any number of times.
pub(crate) struct BoundWrite {
    parameter_types: Vec<Type>,
    columns: Option<Arc<[Column]>>,
    tables: Vec<TableId>,
    ctes: Vec<Step>,
    body: Body,
}

#[expect(clippy::large_enum_variant, reason = "a statement has few, and the largest is the commonest")]
enum Body {
    Step(Step),
    Query(LogicalPlan),
}

impl BoundWrite {
    pub fn parameter_types(&self) -> &[Type] {
        &self.parameter_types
    }

    /// Of RETURNING, or of the query under the CTEs.
    pub fn columns(&self) -> Option<Arc<[Column]>> {
        self.columns.clone()
    }

    /// The tables that it writes to.
    pub fn tables(&self) -> &[TableId] {
        &self.tables
    }

    pub fn verb(&self) -> &'static str {
        match &self.body {
            Body::Step(step) => step.verb,
            Body::Query(_) => "SELECT",
        }
    }

    /// Whether it writes a single row without a plan, which costs less than a switch of threads.
    pub fn is_light(&self, settings: &Settings) -> bool {
        let Body::Step(step) = &self.body else { return false };
        self.ctes.is_empty() && step.is_light && settings.use_indexes
    }

    /// The plan that finds or makes its rows.
    pub fn plan(&self) -> Option<&LogicalPlan> {
        match &self.body {
            _ if !self.ctes.is_empty() => None,
            Body::Step(Step { action: Action::Modify(modify), .. }) => Some(&modify.plan),
            Body::Step(Step { action: Action::Insert(insert), .. }) => match &insert.source {
                Source::Query { plan, .. } => Some(plan),
                Source::Row { .. } => None,
            },
            Body::Step(Step { action: Action::Lock(locking), .. }) => Some(&locking.plan),
            Body::Query(plan) => Some(plan),
        }
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.ctes.iter().chain(match &self.body {
            Body::Step(step) => Some(step),
            Body::Query(_) => None,
        })
    }
}

pub(crate) async fn execute(
    cx: &mut StatementContext,
    write: &BoundWrite,
    parameters: &[ScalarValue],
) -> Result<Outcome> {
    let contested =
        write.steps().filter(|step| !matches!(step.action, Action::Insert(_))).flat_map(Step::tables).next();
    let outcome = match contested.filter(|_| !cx.scope.settings.repeatable_read) {
        Some(table) => Box::pin(execute_until_unopposed(cx, write, parameters, table)).await?,
        None => execute_once(cx, write, parameters).await?,
    };
    cx.transaction.spill().await.map_err(store_error)?;
    Ok(outcome)
}

async fn execute_until_unopposed(
    cx: &mut StatementContext,
    write: &BoundWrite,
    parameters: &[ScalarValue],
    table: TableId,
) -> Result<Outcome> {
    let start = cx.transaction.savepoint();
    let mut conflicts = 0;
    loop {
        match execute_once(cx, write, parameters).await {
            Err(error) if error.state == SqlState::SERIALIZATION_FAILURE => conflicts += 1,
            outcome => {
                if conflicts >= CONFLICTS_BEFORE_PRIORITY {
                    cx.transaction.yield_priority();
                }
                return outcome;
            }
        }
        cx.transaction.rollback_to(&start);
        if conflicts >= CONFLICTS_BEFORE_PRIORITY {
            cx.transaction.take_priority(table).await.map_err(store_error)?;
        }
        cx.transaction.refresh();
        cx.look_again()?;
    }
}

async fn execute_once(cx: &mut StatementContext, write: &BoundWrite, parameters: &[ScalarValue]) -> Result<Outcome> {
    let run = Run::new(cx.scope.clone(), parameters);
    let mut touched = Touched::default();
    for step in &write.ctes {
        let (_, returned) = step.execute(cx, &run, &mut touched).await?;
        run.slots.fill(step.result_slot, returned);
    }
    let step = match &write.body {
        Body::Step(step) => step,
        Body::Query(plan) => {
            let columns = write.columns().unwrap_or_default();
            return Ok(Outcome::Rows(cx.scope.stream(run.plan(plan).await?, columns)?));
        }
    };
    let (count, returned) = step.execute(cx, &run, &mut touched).await?;
    // The 0 stands where PostgreSQL once put the new row's OID.
    let tag = format!("{}{} {count}", step.verb, if step.verb == "INSERT" { " 0" } else { "" });
    Ok(match write.columns() {
        Some(columns) => Outcome::Rows(Rows::from_batches(columns, returned, tag)),
        None => Outcome::Command(tag),
    })
}

/// Inserts the rows of `plan`, which gives every column of the table, in order and in its type.
pub(crate) async fn load(
    cx: &mut StatementContext,
    table: &Arc<OpenTable>,
    plan: Arc<dyn ExecutionPlan>,
) -> Result<u64> {
    let run = Run::new(cx.scope.clone(), &[]);
    let completer = Arc::new(Completer::new(&run, table, (0..table.columns.len()).collect()));
    let count = load::load(cx, &completer, plan, None).await?;
    completer.report();
    Ok(count)
}
