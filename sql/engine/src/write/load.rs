//! INSERT ... SELECT at full speed.
//!
//! Each partition of the query gets a thread that reads, completes, sorts and writes its rows, so nothing is handed
//! between threads and a file's order carries over into the parts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use drumlin_part::Rows;
use drumlin_scan::{part_error, store_error};
use drumlin_store::{Loader, NewParts};
use drumlin_types::{Result, error};
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::complete::Completer;
use super::run::Compiled;
use super::writer::{Pending, Stop, TableWriter, thread_error};
use crate::context::StatementContext;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// Turns a query's batches into a table's rows.
#[derive(Clone)]
pub(super) struct Converter {
    pub completer: Arc<Completer>,
    /// `None` takes the batch's columns as they are.
    pub values: Option<Arc<[Compiled]>>,
}

impl Converter {
    pub fn convert(&self, batch: &RecordBatch) -> Result<Rows> {
        let rows = batch.num_rows();
        let Some(values) = &self.values else { return self.completer.complete(batch.columns(), rows) };
        let given = values.iter().map(|value| value.evaluate(batch.columns(), rows)).collect::<Result<Vec<_>>>()?;
        self.completer.complete(&given, rows)
    }
}

pub(super) async fn load(
    cx: &mut StatementContext,
    completer: &Arc<Completer>,
    plan: Arc<dyn ExecutionPlan>,
    values: Option<Arc<[Compiled]>>,
) -> Result<u64> {
    let scope = cx.scope.clone();
    let plan = drumlin_lake::keep_dictionaries(plan);
    scope.activity.outside.loaded_table.get_or_init(|| completer.table.relation.name.clone());
    let converter = Converter { completer: completer.clone(), values };
    let count = Arc::new(AtomicU64::new(0));
    let work = async {
        // Unique keys are checked through the transaction, which one thread holds.
        match plan.output_partitioning().partition_count() > 1 && completer.table.unique_keys.is_empty() {
            true => load_in_parallel(cx, &converter, &plan, &count).await,
            false => load_in_order(cx, &converter, &plan, &count).await,
        }
    };
    tokio::pin!(work);
    loop {
        if let Ok(outcome) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
            return outcome.map(|()| count.load(Ordering::Relaxed));
        }
        let share = scope.activity.outside.scans.percent().map(|percent| format!(" ({percent:.0}%)"));
        let (rows, table) = (count.load(Ordering::Relaxed), &completer.table.relation.name);
        scope.notice(error!(
            SUCCESSFUL_COMPLETION,
            "loading \"{table}\": {rows} rows so far{}",
            share.unwrap_or_default()
        ));
    }
}

async fn load_in_order(
    cx: &mut StatementContext,
    converter: &Converter,
    plan: &Arc<dyn ExecutionPlan>,
    count: &AtomicU64,
) -> Result<()> {
    let mut batches = converter.completer.run.planner().execute(plan.clone())?;
    let mut writer = TableWriter::new(&mut cx.transaction, converter.completer.clone(), None);
    while let Some(batch) = batches.try_next().await? {
        cx.scope.activity.check()?;
        writer.insert(&mut cx.transaction, converter.convert(&batch)?).await?;
        count.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
    }
    writer.finish(&mut cx.transaction).await
}

async fn load_in_parallel(
    cx: &mut StatementContext,
    converter: &Converter,
    plan: &Arc<dyn ExecutionPlan>,
    count: &Arc<AtomicU64>,
) -> Result<()> {
    let (scope, table) = (&cx.scope, &converter.completer.table);
    let stop = Stop::new(scope);
    let task_context = converter.completer.run.planner().task_context();
    let mut threads = vec![];
    for partition in 0..plan.output_partitioning().partition_count() {
        let lane = Lane {
            batches: plan.execute(partition, task_context.clone())?,
            converter: converter.clone(),
            loader: cx.transaction.loader(table.relation.oid, table.layout.clone(), stop.cancel.clone()),
            count: count.clone(),
            stopped: stop.token.clone(),
        };
        let thread = scope.server.runtime.spawn_blocking(move || lane.run());
        threads.push(async { thread.await.map_err(thread_error)? });
    }
    let mut few = vec![];
    for written in try_join_all(threads).await? {
        match written {
            Written::Few(pending) => few.extend(pending.pieces),
            Written::Parts(parts) => cx.transaction.add_parts(parts),
        }
    }
    if few.is_empty() {
        return Ok(());
    }
    cx.transaction.insert(table.relation.oid, &table.layout, &few).map_err(store_error)
}

/// One partition's thread.
struct Lane {
    batches: SendableRecordBatchStream,
    converter: Converter,
    loader: Loader,
    count: Arc<AtomicU64>,
    stopped: CancellationToken,
}

enum Written {
    Few(Pending),
    Parts(NewParts),
}

impl Lane {
    fn run(mut self) -> Result<Written> {
        let mut few = Pending::default();
        while few.suits_log(&self.converter.completer.table.layout) {
            match self.next()? {
                Some(rows) => few.push(rows),
                None => return Ok(Written::Few(few)),
            }
        }
        few.pieces.into_iter().try_for_each(|rows| self.loader.write(rows)).map_err(store_error)?;
        while let Some(rows) = self.next()? {
            self.loader.write(rows).map_err(store_error)?;
        }
        drop(self.batches);
        Ok(Written::Parts(self.loader.finish().map_err(store_error)?))
    }

    fn next(&mut self) -> Result<Option<Rows>> {
        let next = Handle::current().block_on(self.stopped.run_until_cancelled(self.batches.try_next()));
        let Some(batch) = next.ok_or_else(|| part_error(drumlin_part::Error::Canceled))?? else { return Ok(None) };
        let rows = self.converter.convert(&batch)?;
        self.count.fetch_add(rows.len() as u64, Ordering::Relaxed);
        self.converter.completer.run.scope.activity.add_written(rows.len() as u64, rows.bytes() as u64);
        Ok(Some(rows))
    }
}
