//! The general form of a correlated subquery: plans and runs it for each distinct outer value, and keeps the rows' order.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlanProperties;
use drumlin_binder::plan::Subquery;
use drumlin_types::{Result, bail};
use futures::{StreamExt, TryStreamExt};

use super::{Batches, OperatorExec, batch_of, evaluate_all, read};
use crate::planning::{Plan, Planning};

/// How many times the subquery runs before the rows so far are passed on, so that a LIMIT above can end the work.
const RUNS_PER_BATCH_MAX: usize = 64;
/// The results that are kept for outer values that come again.
const KEPT_BYTES_MAX: usize = 64 << 20;

pub(crate) struct Lateral {
    pub planning: Planning,
    /// The call of the subquery, and its arguments compiled for the input.
    pub call: Expr,
    pub arguments: Vec<PhysicalExprRef>,
    /// The subquery does not run where this is not true, and counts as empty there.
    pub guard: Option<PhysicalExprRef>,
    pub keep_empty: bool,
    /// The result has the input's columns at these positions, and then the subquery's.
    pub kept: Vec<usize>,
    pub schema: SchemaRef,
}

impl Lateral {
    pub fn plan(self, input: Plan) -> Plan {
        let partitions = input.output_partitioning().partition_count();
        let lateral = Arc::new(self);
        let shown = Arc::clone(&lateral);
        OperatorExec::new(
            "LateralExec",
            Arc::clone(&lateral.schema),
            partitions,
            vec![input],
            move |inputs, partition, context| {
                let memory = MemoryConsumer::new("subquery results").register(context.memory_pool());
                let input = read(&inputs[0], partition, context)?;
                let join =
                    LateralJoin { lateral: Arc::clone(&lateral), input, outer: None, results: HashMap::new(), memory };
                let step = async |mut join: LateralJoin| Ok(join.next_batch().await?.map(|batch| (batch, join)));
                Ok(futures::stream::try_unfold(join, step).boxed())
            },
        )
        .described(move || format!("{} for each distinct outer value", shown.call))
    }
}

/// An input batch, and how far it has been joined.
struct OuterRows {
    rows: RecordBatch,
    arguments: Vec<ArrayRef>,
    /// The arguments as bytes, unless the subquery is volatile and must run for every row.
    keys: Option<Rows>,
    guard: Option<BooleanArray>,
    next: usize,
}

struct LateralJoin {
    lateral: Arc<Lateral>,
    input: Batches,
    outer: Option<OuterRows>,
    results: HashMap<Box<[u8]>, RecordBatch>,
    memory: MemoryReservation,
}

impl LateralJoin {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut outer = match self.outer.take().filter(|outer| outer.next < outer.rows.num_rows()) {
            Some(outer) => outer,
            None => match self.input.try_next().await? {
                Some(batch) => self.prepare(&batch)?,
                None => return Ok(None),
            },
        };
        let lateral = Arc::clone(&self.lateral);
        let added = &lateral.schema.fields()[lateral.kept.len()..];
        let nulls: Vec<_> = added.iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let (mut repeated, mut pieces, mut runs) = (Vec::new(), Vec::new(), 0);
        while outer.next < outer.rows.num_rows()
            && repeated.len() < lateral.planning.session.batch_rows()
            && runs < RUNS_PER_BATCH_MAX
        {
            let row = outer.next;
            outer.next += 1;
            let is_wanted = outer.guard.as_ref().is_none_or(|guard| guard.is_valid(row) && guard.value(row));
            let result = if is_wanted { Some(self.result(&outer, row, &mut runs).await?) } else { None };
            let (count, columns) = match result.filter(|result| result.num_rows() > 0) {
                Some(result) => (result.num_rows(), result.columns().to_vec()),
                None if lateral.keep_empty => (1, nulls.clone()),
                None => continue,
            };
            repeated.resize(repeated.len() + count, row as u32);
            pieces.push(columns);
        }
        let count = repeated.len();
        let mut columns = take_arrays(outer.rows.columns(), &UInt32Array::from(repeated), None)?;
        for (index, null) in nulls.iter().enumerate() {
            let parts: Vec<_> = pieces.iter().map(|piece| piece[index].as_ref()).collect();
            columns.push(if parts.is_empty() { null.slice(0, 0) } else { concat(&parts)? });
        }
        self.outer = Some(outer);
        batch_of(&lateral.schema, columns, count).map(Some)
    }

    fn prepare(&self, batch: &RecordBatch) -> Result<OuterRows> {
        let Lateral { call, arguments, guard, kept, .. } = &*self.lateral;
        let arguments = evaluate_all(arguments, batch)?;
        let keys = if call.is_volatile_node() || arguments.is_empty() {
            None
        } else {
            let fields = arguments.iter().map(|argument| SortField::new(argument.data_type().clone())).collect();
            Some(RowConverter::new(fields)?.convert_columns(&arguments)?)
        };
        let guard = evaluate_all(guard.as_slice(), batch)?.pop().map(|guard| guard.as_boolean().clone());
        Ok(OuterRows { rows: batch.project(kept)?, arguments, keys, guard, next: 0 })
    }

    async fn result(&mut self, outer: &OuterRows, row: usize, runs: &mut usize) -> Result<RecordBatch> {
        let key = outer.keys.as_ref().map(|keys| keys.row(row).data());
        if let Some(known) = key.and_then(|key| self.results.get(key)) {
            return Ok(known.clone());
        }
        let Some((subquery, _)) = Subquery::of(&self.lateral.call) else {
            bail!(INTERNAL_ERROR, "a lateral join has no subquery")
        };
        let mut values = Vec::new();
        for (parameter, argument) in subquery.parameters.iter().zip(&outer.arguments) {
            values.push((Arc::clone(parameter), ScalarValue::try_from_array(argument, row)?));
        }
        *runs += 1;
        let result = self.lateral.planning.run_subquery(subquery, &values).await?;
        if let Some(key) = key {
            let bytes = key.len() + result.get_array_memory_size();
            if self.memory.size() + bytes > KEPT_BYTES_MAX || self.memory.try_grow(bytes).is_err() {
                self.results.clear();
                self.memory.free();
            } else {
                self.results.insert(key.into(), result.clone());
            }
        }
        Ok(result)
    }
}
