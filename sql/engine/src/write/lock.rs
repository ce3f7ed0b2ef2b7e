//! SELECT ... FOR UPDATE: runs the query, locks the rows behind its result, and only then returns it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use drumlin_part::Reservation;
use drumlin_scan::{part_error, store_error};
use drumlin_store::{Error as StoreError, RowAddress, RowSet, TableSnapshots};
use drumlin_types::{Result, bail};
use futures::{FutureExt, TryStreamExt};
use sqlparser::ast::NonBlock;

use super::run::Run;
use super::steps::{LockedTable, Locking};
use crate::context::StatementContext;
use crate::scope::Scope;

impl Locking {
    pub(super) async fn execute(&self, cx: &mut StatementContext, run: &Arc<Run>) -> Result<Vec<RecordBatch>> {
        let mut version = run.scope.version.clone();
        for LockedTable { table, mode, .. } in
            self.tables.iter().filter(|locked| locked.policy == Some(NonBlock::SkipLocked))
        {
            version = Arc::new(cx.transaction.without_locked_rows(&version, table.oid, *mode).map_err(store_error)?);
        }
        let run = run.within(Scope { version, ..Scope::clone(&run.scope) });
        let mut memory = Reservation::new(run.scope.activity.memory());
        let (mut stream, mut batches) = (run.stream(&self.plan).await?, vec![]);
        while let Some(batch) = stream.try_next().await? {
            memory.resize(memory.bytes() + batch.get_array_memory_size()).map_err(part_error)?;
            batches.push(batch);
        }

        let width = self.plan.schema().fields().len() - self.tables.len();
        for (column, LockedTable { table, mode, policy }) in (width..).zip(&self.tables) {
            let addresses = batches.iter().flat_map(|batch| batch.column(column).as_primitive::<UInt64Type>());
            let mut rows = RowSet::default();
            let data = run.scope.version.table_data(table.oid).map_err(store_error)?;
            rows.extend(&data, addresses.flatten().map(RowAddress)).map_err(store_error)?;
            let locking = cx.transaction.lock_rows(table.oid, rows, *mode);
            let locked = if policy.is_some() { locking.now_or_never() } else { Some(locking.await) };
            match (locked, policy) {
                (None | Some(Err(StoreError::Deadlock)), Some(NonBlock::Nowait)) => {
                    bail!(LOCK_NOT_AVAILABLE, "could not obtain lock on row in relation \"{}\"", table.name)
                }
                // Someone took a row after the locked ones were hidden. The next try will skip it.
                (None, _) | (Some(Err(StoreError::Deadlock)), Some(_)) => {
                    return Err(store_error(StoreError::Conflict));
                }
                (Some(locked), _) => locked.map_err(store_error)?,
            }
        }
        let shown: Vec<_> = (0..width).collect();
        batches.iter().map(|batch| Ok(batch.project(&shown)?)).collect()
    }
}
