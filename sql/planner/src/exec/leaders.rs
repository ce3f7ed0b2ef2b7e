//! Drops rows that cannot rank among the first few of their group, so that a window has little left to sort.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::Rows;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::group_values::GroupValues;
use drumlin_types::Result;
use futures::StreamExt;

use super::keys::KeyEncoder;
use super::{OperatorExec, WindowKeys, evaluate_all, read};
use crate::planning::Plan;

/// Beyond this many leaders in all, few rows would be dropped, and the rest pass untested.
const LEADERS_MAX: usize = 1 << 20;
/// What a leader takes beyond its key.
const LEADER_BYTES: usize = 48;

/// The rows that a query wants of each group.
#[derive(Clone, Copy)]
pub(crate) struct Ranks {
    pub count: usize,
    /// Whether rows that tie with the last of them are wanted too.
    pub with_ties: bool,
}

pub(crate) fn leaders(input: Plan, keys: WindowKeys, ranks: Ranks) -> Plan {
    let (schema, partitions) = (input.schema(), input.output_partitioning().partition_count());
    OperatorExec::new("LeadersExec", schema, partitions, vec![input], move |inputs, partition, context| {
        let schema = inputs[0].schema();
        let mut leaders = Some(Leaders {
            ranks,
            groups: keys.partitions(&schema)?,
            best: Vec::new(),
            memory: MemoryConsumer::new("window leaders").register(context.memory_pool()),
        });
        let (groups, order) = (keys.partition_by.clone(), KeyEncoder::new(&keys.order_by, &schema)?);
        let narrow = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let Some(known) = leaders.as_mut().filter(|_| batch.num_rows() > 0) else { return Ok(batch) };
            let (is_kept, has_room) = known.admit(&evaluate_all(&groups, &batch)?, order.encode(&batch)?)?;
            leaders.take_if(|_| !has_room);
            Ok(filter_record_batch(&batch, &is_kept)?)
        };
        Ok(read(&inputs[0], partition, context)?.map(narrow).boxed())
    })
    .described(move || format!("rows={}", ranks.count))
}

struct Leaders {
    ranks: Ranks,
    groups: Box<dyn GroupValues>,
    /// For each group, the sort keys of its best rows so far, in order.
    best: Vec<Vec<Vec<u8>>>,
    memory: MemoryReservation,
}

impl Leaders {
    /// Which rows lead their groups, now that they have been seen. Also tells whether there is room to go on.
    fn admit(&mut self, groups: &[ArrayRef], keys: Rows) -> Result<(BooleanArray, bool)> {
        let mut ids = Vec::new();
        self.groups.intern(groups, &mut ids)?;
        self.best.resize_with(self.groups.len(), Vec::new);
        let mut is_kept = Vec::with_capacity(ids.len());
        for (key, id) in keys.iter().map(|key| key.data()).zip(&ids) {
            let best = &mut self.best[*id];
            let place = best.partition_point(|known| **known <= *key);
            is_kept.push(place < self.ranks.count || self.ranks.with_ties);
            if place < self.ranks.count {
                let mut entry =
                    if best.len() == self.ranks.count { best.pop().unwrap_or_default() } else { Vec::new() };
                key.clone_into(&mut entry);
                best.insert(place, entry);
            }
        }
        for ((is_kept, key), id) in is_kept.iter_mut().zip(&keys).zip(&ids) {
            *is_kept = *is_kept && self.best[*id].last().is_some_and(|last| *key.data() <= **last);
        }
        let (leaders, key_bytes) = (self.best.len() * self.ranks.count, keys.size() / ids.len().max(1));
        let bytes = self.groups.size() + leaders * (key_bytes + LEADER_BYTES);
        Ok((is_kept.into(), leaders <= LEADERS_MAX && self.memory.try_resize(bytes).is_ok()))
    }
}
