//! The scan that aggregates. It numbers the groups from dictionary codes, without touching their values, and emits
//! partial states whenever a dictionary ends. `merge` joins those by value.

mod composite;
mod count;
mod groups;
mod hashes;
mod ids;
mod integer_keys;
mod keys;
mod merge;
mod shard;
mod state;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use self::composite::Composites;
use self::groups::Groups;
use self::keys::KeyValues;
pub(crate) use self::merge::MergeGroupsExec;
use self::state::State;
use crate::columns::batch;
use crate::error::Result;
use crate::exec::{BATCH_ROWS, Step, Worker};
use crate::granule::Granule;
use crate::operand::Operand;
use crate::scan::Scan;
use crate::work::Cursor;

/// With more groups or bytes than this, a thread hands on what it has and starts afresh.
const GROUPS_MAX: usize = 1 << 20;
const GROUP_BYTES_MAX: usize = 48 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Aggregation {
    pub keys: Vec<PhysicalExprRef>,
    pub calls: Vec<Call>,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub function: Arc<AggregateFunctionExpr>,
    pub arguments: Vec<PhysicalExprRef>,
    pub filter: Option<PhysicalExprRef>,
}

pub(crate) struct AggregateWorker {
    schema: SchemaRef,
    composites: Composites,
    keys: Vec<Operand>,
    /// `None` until a row comes.
    groups: Option<Groups>,
    states: Vec<State>,
    /// Whether each group has a row, where some may have none and no state counts them.
    has_rows: Vec<bool>,
    memory: MemoryReservation,
    flushed: VecDeque<RecordBatch>,
    is_finished: bool,
}

impl AggregateWorker {
    pub fn new(
        aggregation: &Aggregation,
        scan: &Arc<Scan>,
        schema: SchemaRef,
        memory: MemoryReservation,
    ) -> Result<Self> {
        let is_grouped = !aggregation.keys.is_empty();
        let (composites, keys) = Composites::split(&aggregation.keys, &scan.columns)?;
        Ok(Self {
            composites,
            keys: Operand::for_each(&keys, scan)?,
            groups: (!is_grouped).then(|| Groups::new(&[], 0)).transpose()?,
            states: aggregation.calls.iter().map(|call| State::new(call, scan, is_grouped)).collect::<Result<_>>()?,
            has_rows: Vec::new(),
            flushed: VecDeque::new(),
            schema,
            memory,
            is_finished: false,
        })
    }

    fn add(&mut self, granule: &mut Granule) -> Result<()> {
        let keys = self.keys.iter_mut().map(|key| KeyValues::read(key, granule)).collect::<Result<Vec<_>>>()?;
        if self.groups.as_ref().is_some_and(|groups| !groups.accepts(&keys)) {
            self.flush()?;
        }
        let groups = match &mut self.groups {
            Some(groups) => groups,
            none => none.insert(Groups::new(&keys, granule.rows())?),
        };
        let mut assigned = groups.assign(keys, granule.rows())?;
        if groups.has_gaps() && self.states.iter().all(|state| state.group_sizes().is_none()) {
            self.has_rows.resize(assigned.groups, false);
            let has_rows = &mut self.has_rows[..];
            assigned.ids.numbers().iter().for_each(|&id| has_rows[id as usize] = true);
        }
        self.states.iter_mut().try_for_each(|state| state.update(granule, &mut assigned))?;

        let bytes = groups.bytes() + self.has_rows.len() + self.states.iter().map(State::bytes).sum::<usize>();
        let is_refused = bytes != self.memory.size() && self.memory.try_resize(bytes).is_err();
        // Groups with gaps take the size of their dictionary at once, so starting afresh would free nothing for long.
        let is_full = is_refused || groups.len() > GROUPS_MAX || (bytes > GROUP_BYTES_MAX && !groups.has_gaps());
        // Without keys, a flush would free nothing: the final stage holds all that it is given.
        if is_full && !self.keys.is_empty() { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Some(groups) = self.groups.take() else { return Ok(()) };
        let (mut rows, has_rows) = (groups.len(), std::mem::take(&mut self.has_rows));
        let has_rows = groups.has_gaps().then(|| match self.states.iter().find_map(State::group_sizes) {
            Some(sizes) => BooleanArray::from(BooleanBuffer::collect_bool(rows, |group| sizes[group] > 0)),
            None => BooleanArray::from(has_rows),
        });
        let mut columns = groups.into_keys()?;
        for state in &mut self.states {
            columns.extend(state.take()?);
        }
        if let Some(has_rows) = has_rows.map(|has_rows| FilterBuilder::new(&has_rows).optimize().build()) {
            rows = has_rows.count();
            columns = columns.iter().map(|column| Ok(has_rows.filter(column)?)).collect::<Result<_>>()?;
        }
        let states = columns.split_off(self.keys.len());
        let flushed = batch(&self.schema, [self.composites.compute(&columns, rows)?, states].concat(), rows)?;
        self.flushed
            .extend((0..rows).step_by(BATCH_ROWS).map(|start| flushed.slice(start, BATCH_ROWS.min(rows - start))));
        Ok(())
    }
}

impl Worker for AggregateWorker {
    fn step(&mut self, cursor: &mut Cursor) -> Result<Step> {
        if let Some(batch) = self.flushed.pop_front() {
            if self.flushed.is_empty() && self.groups.is_none() {
                self.memory.free();
            }
            return Ok(Step::Emit(batch));
        }
        if self.is_finished {
            return Ok(Step::Done);
        }
        let Some(place) = cursor.advance()? else {
            self.is_finished = true;
            return self.flush().map(|()| Step::Continue);
        };
        if let Some(mut granule) = cursor.select(place)? {
            self.add(&mut granule)?;
        }
        Ok(Step::Continue)
    }
}
