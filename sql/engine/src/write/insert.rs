//! Runs an INSERT.

use std::sync::Arc;

use arrow::array::RecordBatch;
use drumlin_part::Rows;
use drumlin_types::Result;
use futures::TryStreamExt;

use super::complete::Completer;
use super::load::{Converter, load};
use super::returning::Returned;
use super::run::Run;
use super::steps::{Insert, Source};
use super::upsert::Upsert;
use super::writer::TableWriter;
use crate::context::StatementContext;

impl Insert {
    pub(super) async fn execute(&self, cx: &mut StatementContext, run: &Arc<Run>) -> Result<(u64, Vec<RecordBatch>)> {
        let mut returned = Returned::new(run, self.returning.as_ref());
        let completer = Arc::new(Completer::new(run, &self.table, self.positions.clone()));
        let count = match &self.source {
            Source::Row { values, .. } => {
                let given = values.iter().map(|value| Ok(run.value(value)?.to_array()?)).collect::<Result<Vec<_>>>()?;
                let mut sink = self.sink(cx, &completer);
                sink.push(cx, completer.complete(&given, 1)?, &mut returned).await?;
                sink.finish(cx).await?
            }
            Source::Query { plan, values } => {
                let values = values.iter().map(|value| run.compile(value, plan.schema().as_arrow()));
                let values = Some(values.collect::<Result<_>>()?);
                if self.on_conflict.is_none() && self.returning.is_none() {
                    Box::pin(load(cx, &completer, run.plan(plan).await?, values)).await?
                } else {
                    let converter = Converter { completer: completer.clone(), values };
                    let mut sink = self.sink(cx, &completer);
                    let mut batches = run.stream(plan).await?;
                    while let Some(batch) = batches.try_next().await? {
                        run.scope.activity.check()?;
                        sink.push(cx, converter.convert(&batch)?, &mut returned).await?;
                    }
                    sink.finish(cx).await?
                }
            }
        };
        completer.report();
        Ok((count, returned.finish(run).await?))
    }

    fn sink(&self, cx: &mut StatementContext, completer: &Arc<Completer>) -> Sink<'_> {
        Sink {
            upsert: self
                .on_conflict
                .as_ref()
                .map(|on_conflict| Box::new(Upsert::new(&mut cx.transaction, completer, on_conflict))),
            writer: TableWriter::new(&mut cx.transaction, completer.clone(), None),
            count: 0,
        }
    }
}

struct Sink<'a> {
    upsert: Option<Box<Upsert<'a>>>,
    writer: TableWriter,
    count: u64,
}

impl Sink<'_> {
    async fn push(&mut self, cx: &mut StatementContext, mut rows: Rows, returned: &mut Returned<'_>) -> Result<()> {
        let mut replaced = vec![];
        if let Some(upsert) = &mut self.upsert {
            (rows, replaced) = Box::pin(upsert.resolve(&mut cx.transaction, rows)).await?;
        }
        self.count += rows.len() as u64;
        returned.push(Some(&rows), &replaced, rows.len())?;
        self.writer.insert(&mut cx.transaction, rows).await
    }

    async fn finish(self, cx: &mut StatementContext) -> Result<u64> {
        self.writer.finish(&mut cx.transaction).await.map(|()| self.count)
    }
}
