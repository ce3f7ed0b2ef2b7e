//! WITH RECURSIVE.
//!
//! Each round gets fresh operators. DataFusion's recursive query reuses them, and with them the dynamic filters that the
//! last round's joins left in the scans.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::RecursiveQuery;
use datafusion::physical_plan::execute_stream;
use drumlin_binder::plan::{field, has_separate_key};
use drumlin_types::{Error, Result};
use futures::{StreamExt, TryStreamExt};

use super::{Batches, HeldRows, OperatorExec, read, relabel};
use crate::planning::{Plan, Planning};

/// What a set of rows takes for each, beyond its bytes.
const SET_ENTRY_BYTES: usize = 32;

/// `first` gives the non-recursive term's rows, in one partition.
pub(crate) fn recursion(query: RecursiveQuery, first: Plan, planning: Planning) -> Plan {
    let fields = query.schema.fields().iter().map(|it| field(it.name(), it.data_type().clone()));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let name = query.name.clone();
    OperatorExec::new("RecursionExec", Arc::clone(&schema), 1, vec![first], move |inputs, _, context| {
        let recursion = Recursion {
            query: query.clone(),
            planning: planning.clone(),
            seen: query.is_distinct.then(|| SeenRows::new(query.schema.inner(), &context)).transpose()?,
            made: HeldRows::new(Arc::clone(&schema), &context),
            round: read(&inputs[0], 0, context)?,
        };
        let step = async |mut recursion: Recursion| Ok(recursion.next_batch().await?.map(|batch| (batch, recursion)));
        Ok(futures::stream::try_unfold(recursion, step).boxed())
    })
    .described(move || name.clone())
}

struct Recursion {
    query: RecursiveQuery,
    planning: Planning,
    round: Batches,
    /// What the current round has given so far.
    made: HeldRows,
    seen: Option<SeenRows>,
}

impl Recursion {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.round.try_next().await? {
                let mut batch = relabel(&batch, self.made.schema())?;
                if let Some(seen) = &mut self.seen {
                    batch = seen.keep_new(&batch)?;
                }
                self.made.push(batch.clone())?;
                return Ok(Some(batch));
            }
            if self.made.row_count() == 0 {
                return Ok(None);
            }
            let context = Arc::clone(&self.planning.session.task);
            let next = HeldRows::new(Arc::clone(self.made.schema()), &context);
            self.planning
                .work_tables
                .insert(self.query.name.clone(), Arc::new(std::mem::replace(&mut self.made, next)));
            let round = self.planning.lower_in_order(&self.query.recursive_term, self.query.schema.fields()).await?;
            let plan = self.planning.finish(round)?;
            self.round = execute_stream(plan, context)?.map_err(Error::from).boxed();
        }
    }
}

/// The rows that a recursive UNION has given.
struct SeenRows {
    /// The positions of the columns that tell rows apart.
    compared: Vec<usize>,
    converter: RowConverter,
    rows: HashSet<Box<[u8]>>,
    memory: MemoryReservation,
}

impl SeenRows {
    fn new(schema: &SchemaRef, context: &TaskContext) -> Result<Self> {
        let compared: Vec<_> = (0..schema.fields().len()).filter(|at| !has_separate_key(schema.field(*at))).collect();
        let fields = compared.iter().map(|position| SortField::new(schema.field(*position).data_type().clone()));
        Ok(Self {
            converter: RowConverter::new(fields.collect())?,
            compared,
            rows: HashSet::new(),
            memory: MemoryConsumer::new("recursive UNION").register(context.memory_pool()),
        })
    }

    fn keep_new(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = self.converter.convert_columns(batch.project(&self.compared)?.columns())?;
        let mut bytes = 0;
        let mut is_new = |row: &[u8]| {
            let is_new = self.rows.insert(row.into());
            bytes += if is_new { row.len() + SET_ENTRY_BYTES } else { 0 };
            is_new
        };
        let new_rows = BooleanArray::from(rows.iter().map(|row| is_new(row.data())).collect::<Vec<_>>());
        self.memory.try_grow(bytes)?;
        Ok(filter_record_batch(batch, &new_rows)?)
    }
}
