//! The scan that aggregates. It numbers the groups from dictionary codes, without touching their
//! values row by row, and emits partial states for DataFusion's final stage.

mod count;
mod groups;
mod ids;
mod integer_keys;
mod keys;
mod state;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use self::groups::Groups;
use self::state::State;
use crate::columns::batch;
use crate::error::Result;
use crate::exec::{BATCH_ROWS, Step, Worker};
use crate::granule::Granule;
use crate::operand::Operand;
use crate::scan::Scan;
use crate::work::Cursor;

/// With more groups than this, a thread hands on what it has and starts afresh.
const GROUPS_MAX: usize = 1 << 20;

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
    aggregation: Aggregation,
    scan: Arc<Scan>,
    schema: SchemaRef,
    keys: Vec<Operand>,
    groups: Groups,
    states: Vec<State>,
    memory: MemoryReservation,
    /// What is left to emit of the last flush.
    flushed: RecordBatch,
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
        Ok(Self {
            keys: Operand::for_each(&aggregation.keys, scan)?,
            groups: Groups::new(&schema.fields()[..aggregation.keys.len()])?,
            states: aggregation.calls.iter().map(|call| State::new(call, scan, is_grouped)).collect::<Result<_>>()?,
            flushed: RecordBatch::new_empty(schema.clone()),
            aggregation: aggregation.clone(),
            scan: scan.clone(),
            schema,
            memory,
            is_finished: false,
        })
    }

    fn add(&mut self, granule: &mut Granule) -> Result<()> {
        let mut assigned = self.groups.assign(&mut self.keys, granule)?;
        self.states.iter_mut().try_for_each(|state| state.update(granule, &mut assigned))
    }

    fn is_full(&mut self) -> bool {
        let bytes = self.groups.bytes() + self.states.iter().map(State::bytes).sum::<usize>();
        self.groups.len() > GROUPS_MAX || bytes > self.memory.size() && self.memory.try_resize(bytes).is_err()
    }

    fn flush(&mut self) -> Result<()> {
        let rows = self.groups.len();
        if rows == 0 {
            return Ok(());
        }
        let mut columns: Vec<ArrayRef> = self.groups.take_keys()?;
        for state in &mut self.states {
            columns.extend(state.take()?);
        }
        self.flushed = batch(&self.schema, columns, rows)?;
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        let fresh = Self::new(&self.aggregation, &self.scan, self.schema.clone(), self.memory.new_empty())?;
        (self.groups, self.states, self.memory) = (fresh.groups, fresh.states, fresh.memory);
        Ok(())
    }
}

impl Worker for AggregateWorker {
    fn step(&mut self, cursor: &mut Cursor) -> Result<Step> {
        let waiting = self.flushed.num_rows();
        if waiting > 0 {
            let rows = waiting.min(BATCH_ROWS);
            let next = self.flushed.slice(0, rows);
            self.flushed = self.flushed.slice(rows, waiting - rows);
            return Ok(Step::Emit(next));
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
            if self.is_full() {
                self.flush()?;
                self.restart()?;
            }
        }
        Ok(Step::Continue)
    }
}
