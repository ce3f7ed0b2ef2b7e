//! Brings the rows of each window partition together and in order, with the partitions themselves in no order.
//!
//! In memory the partitions are found by hashing, which leaves only short runs of short keys to sort. Rows that do not
//! fit there go through the general sort, which spills.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use drumlin_types::{Result, error};
use futures::{StreamExt, TryFutureExt};

use super::held::Collected;
use super::keys::{KeyEncoder, prefix};
use super::{Batches, HeldRows, OperatorExec, Order, evaluate_all};
use crate::planning::Plan;

/// What a row's group, sort key and place take.
const ROW_BYTES: usize = 80;
/// One sort cannot be interrupted, so a larger partition goes through the general sort.
const PARTITION_ROWS_MAX: usize = 1 << 20;
/// How many rows are sorted before other work, and a cancellation, get their turn.
const PAUSE_ROWS: usize = 1 << 16;

/// The keys of a window.
#[derive(Clone)]
pub(crate) struct WindowKeys {
    pub partition_by: Vec<PhysicalExprRef>,
    pub order_by: Vec<PhysicalSortExpr>,
}

impl WindowKeys {
    /// Numbers the partitions of rows with this `schema`.
    pub(super) fn partitions(&self, schema: &Schema) -> Result<Box<dyn GroupValues>> {
        let fields = self.partition_by.iter().map(|key| key.return_field(schema)).collect::<Result<Vec<_>, _>>()?;
        Ok(new_group_values(Arc::new(Schema::new(fields)), &GroupOrdering::None)?)
    }

    /// The rows in the order in which to give them, unless a partition is too large to sort here.
    async fn order(&self, held: &HeldRows) -> Result<Option<Vec<u32>>> {
        let (mut groups, encoder) = (self.partitions(held.schema())?, KeyEncoder::new(&self.order_by, held.schema())?);
        let (mut keys, mut ids, mut batch_ids) = (encoder.no_rows(), Vec::new(), Vec::new());
        for batch in held.batches() {
            groups.intern(&evaluate_all(&self.partition_by, batch)?, &mut batch_ids)?;
            ids.extend(batch_ids.iter().map(|id| *id as u32));
            if !self.order_by.is_empty() {
                encoder.append(&mut keys, batch)?;
            }
            tokio::task::consume_budget().await;
        }
        // A counting sort. Each of `ends` moves from the start of its partition to the end.
        let (mut ends, mut order, mut start) = (vec![0; groups.len()], vec![0; ids.len()], 0);
        ids.iter().for_each(|id| ends[*id as usize] += 1);
        if ids.len() > u32::MAX as usize
            || !self.order_by.is_empty() && ends.iter().any(|rows| *rows > PARTITION_ROWS_MAX)
        {
            return Ok(None);
        }
        ends.iter_mut().for_each(|end| start += std::mem::replace(end, start));
        for (row, id) in ids.iter().enumerate() {
            order[ends[*id as usize]] = row as u32;
            ends[*id as usize] += 1;
        }
        let key = |row: u32| keys.row(row as usize).data();
        let (mut entries, mut start, mut since_pause) = (Vec::new(), 0, 0);
        for end in ends.into_iter().filter(|_| !self.order_by.is_empty()) {
            let rows = &mut order[std::mem::replace(&mut start, end)..end];
            entries.clear();
            entries.extend(rows.iter().map(|row| (short_prefix(key(*row)), *row)));
            entries.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
            rows.iter_mut().zip(&entries).for_each(|(row, entry)| *row = entry.1);
            since_pause += rows.len();
            if since_pause > PAUSE_ROWS {
                since_pause = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(Some(order))
    }

    async fn arranged(self, input: Plan, partition: usize, context: Arc<TaskContext>) -> Result<Batches> {
        let (stream, threads) =
            (input.execute(partition, Arc::clone(&context))?, input.output_partitioning().partition_count());
        let batches = match HeldRows::collect_if_small(stream, ROW_BYTES, &context, threads).await? {
            Collected::All(held) => match self.order(&held).await? {
                Some(order) => {
                    return held.reordered(order.into(), context.session_config().batch_size());
                }
                None => held.drain(),
            },
            Collected::TooMany(batches) => batches,
        };
        let keys = self.partition_by.into_iter().map(PhysicalSortExpr::new_default).chain(self.order_by);
        let keys = LexOrdering::new(keys).ok_or_else(|| error!(INTERNAL_ERROR, "a window has no keys"))?;
        Ok(Order { keys, fetch: None }.sort_batches(batches, input.schema(), threads, context))
    }
}

/// Twelve bytes, which with the number of a row make an entry of sixteen.
fn short_prefix(key: &[u8]) -> (u64, u32) {
    let number = prefix(key);
    ((number >> 64) as u64, (number >> 32) as u32)
}

/// Each partition of `input` must hold whole partitions of the window.
pub(crate) fn arrange(input: Plan, keys: WindowKeys) -> Plan {
    let (schema, partitions) = (input.schema(), input.output_partitioning().partition_count());
    let shown: Vec<_> = keys.partition_by.iter().map(ToString::to_string).collect();
    OperatorExec::new("ArrangeExec", schema, partitions, vec![input], move |inputs, partition, context| {
        Ok(keys.clone().arranged(Arc::clone(&inputs[0]), partition, context).try_flatten_stream().boxed())
    })
    .described(move || format!("partition_by=[{}]", shown.join(", ")))
}
