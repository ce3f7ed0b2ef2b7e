//! Runs an UPDATE, a DELETE or a MERGE.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int16Type, UInt64Type};
use drumlin_part::Rows;
use drumlin_scan::{part_error, store_error};
use drumlin_store::{RowAddress, RowSet, TableData, TableId, TableSnapshots};
use drumlin_types::{Result, error};
use futures::future::Either;
use futures::{TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::complete::Completer;
use super::returning::Returned;
use super::run::Run;
use super::slot::batch_of;
use super::steps::{Effect, KeyValues, Modify};
use super::writer::TableWriter;
use crate::context::StatementContext;

/// The row's address and its effect come before the new values.
const LEADING_COLUMNS: usize = 2;

/// The addresses of the rows that a statement's steps have updated or deleted. It changes no row twice.
#[derive(Default)]
pub(super) struct Touched(HashMap<TableId, RoaringTreemap>);

impl Modify {
    pub(super) async fn execute(
        &self,
        cx: &mut StatementContext,
        run: &Arc<Run>,
        touched: &mut Touched,
    ) -> Result<(u64, Vec<RecordBatch>)> {
        let (table, mut returned) = (&self.table, Returned::new(run, self.returning.as_ref()));
        let oid = table.relation.oid;
        let snapshot = run.scope.version.table_data(oid).map_err(store_error)?;
        let touched = touched.0.entry(oid).or_default();
        let completer = Arc::new(Completer::new(run, table, self.positions.clone()));
        let mut writer = TableWriter::new(&mut cx.transaction, completer.clone(), Some(&self.assigned));
        let mut replaced = RowSet::default();
        let mut count = 0;

        let mut batches = match self.only_row.as_ref().filter(|_| run.scope.settings.use_indexes) {
            Some(key) => Either::Left(stream::iter(self.fetch(cx, run, &snapshot, key)?.map(Ok))),
            None => Either::Right(run.stream(&self.plan).await?),
        };
        while let Some(batch) = batches.try_next().await? {
            run.scope.activity.check()?;
            let (written, deleted, addresses) = self.sort_out(&batch, touched)?;
            replaced.extend(&snapshot, addresses).map_err(store_error)?;
            count += (written.num_rows() + deleted.num_rows()) as u64;
            let values_end = LEADING_COLUMNS + self.positions.len();
            returned.push(None, &deleted.columns()[values_end..], deleted.num_rows())?;
            if written.num_rows() > 0 {
                let rows = completer.complete(&written.columns()[LEADING_COLUMNS..values_end], written.num_rows())?;
                returned.push(Some(&rows), &written.columns()[values_end..], rows.len())?;
                writer.insert_unchecked(&mut cx.transaction, rows).await?;
            }
        }
        drop((batches, snapshot));
        cx.transaction.delete_rows(oid, replaced).await.map_err(store_error)?;
        writer.finish(&mut cx.transaction).await?;
        completer.report();
        Ok((count, returned.finish(run).await?))
    }

    /// What the plan gives for the row that has `key`.
    fn fetch(
        &self,
        cx: &mut StatementContext,
        run: &Run,
        data: &TableData,
        key: &KeyValues,
    ) -> Result<Option<RecordBatch>> {
        let (relation, layout) = (&self.table.relation, &self.table.layout);
        let values = key.iter().map(|(id, value)| Ok((*id, run.value(value)?.to_array()?))).collect::<Result<_>>()?;
        let check = cx.transaction.key_check(relation.oid, layout.clone(), key.iter().map(|(id, _)| *id).collect());
        let found = check.find(data, &Rows::new(1, values).map_err(part_error)?).map_err(store_error)?;
        let [Some(address)] = found[..] else { return Ok(None) };
        let row = data.fetch(layout, &[address]).map_err(store_error)?;
        let columns = relation.columns.iter().map(|column| row.column(layout, column.id).map_err(part_error));
        let columns = columns.chain([Ok(Arc::new(UInt64Array::from(vec![address.0])) as _)]);
        run.apply(&self.plan, batch_of(columns.collect::<Result<_>>()?, 1)?)
    }

    /// The rows that get new values, the rows that are only deleted, and the stored rows that go.
    fn sort_out(
        &self,
        batch: &RecordBatch,
        touched: &mut RoaringTreemap,
    ) -> Result<(RecordBatch, RecordBatch, Vec<RowAddress>)> {
        let addresses = batch.column(0).as_primitive::<UInt64Type>().values();
        let effects = batch.column(1).as_primitive::<Int16Type>().values();
        let (mut written, mut deleted, mut replaced) = (vec![], vec![], vec![]);
        for (&address, &effect) in addresses.iter().zip(effects) {
            let is_insert = effect == Effect::Insert as i16;
            let is_first = is_insert || touched.insert(address);
            if !is_first && self.refuses_repeats {
                let error = error!(CARDINALITY_VIOLATION, "MERGE command cannot affect row a second time");
                return Err(error.with_hint("Let at most one source row match each target row."));
            }
            written.push(is_first && effect != Effect::Delete as i16);
            deleted.push(is_first && effect == Effect::Delete as i16);
            replaced.extend((is_first && !is_insert).then_some(RowAddress(address)));
        }
        let keep = |mask| filter_record_batch(batch, &BooleanArray::from(mask));
        Ok((keep(written)?, keep(deleted)?, replaced))
    }
}
