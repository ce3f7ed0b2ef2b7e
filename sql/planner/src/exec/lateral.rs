//! The general form of a correlated subquery, which keeps the order of the outer rows.
//!
//! For a few distinct outer values it plans and runs the subquery once for each, with the value as a constant that
//! indexes can use. For many it runs it once for a whole batch of them (see `logical::domain`).

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, concat_batches, take_arrays, take_record_batch};
use arrow::datatypes::{DataType, FieldRef, SchemaRef, UInt32Type};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlanProperties;
use drumlin_binder::plan::{self, Subquery, SubqueryKind};
use drumlin_types::{Result, error};
use futures::{StreamExt, TryStreamExt};

use super::{Batches, HeldRows, OperatorExec, batch_of, evaluate_all, read};
use crate::logical::{DOMAIN, over_domain};
use crate::planning::{Plan, Planning, subquery_value};

/// From this many new outer values on, one run may serve them all.
const JOINT_RUN_VALUES_MIN: usize = 16;
/// A separate run takes about as long as joining and sorting this many rows.
const SEPARATE_RUN_ROWS: f64 = 4096.0;
/// How many separate runs there are before the rows so far are passed on, so that a LIMIT above can end the work.
const RUNS_PER_BATCH_MAX: usize = 64;
/// The results of separate runs that are kept for outer values that come again.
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
                let input = read(&inputs[0], partition, context)?.fuse().boxed();
                let join =
                    LateralJoin { lateral: Arc::clone(&lateral), input, outer: None, results: HashMap::new(), memory };
                let step = async |mut join: LateralJoin| Ok(join.next_batch().await?.map(|batch| (batch, join)));
                Ok(futures::stream::try_unfold(join, step).boxed())
            },
        )
        .described(move || format!("{} for each distinct outer value", shown.call))
    }

    fn subquery(&self) -> Result<&Subquery> {
        Ok(Subquery::of(&self.call).ok_or_else(|| error!(INTERNAL_ERROR, "a lateral join has no subquery"))?.0)
    }

    /// The subquery's results for the outer values at `rows` of `arguments`, if one run can give them.
    async fn run_jointly(&self, arguments: &[ArrayRef], rows: Vec<u32>) -> Result<Option<Vec<RecordBatch>>> {
        let subquery = self.subquery()?;
        let count = rows.len();
        if count < JOINT_RUN_VALUES_MIN || !self.planning.session.options.use_optimizer {
            return Ok(None);
        }
        let columns: Vec<FieldRef> =
            [plan::field("outer id", DataType::UInt32)].into_iter().chain(subquery.parameters.clone()).collect();
        let Some(mut joint) = over_domain(&subquery.plan, &columns, &self.planning.session)? else { return Ok(None) };
        if subquery.kind == SubqueryKind::Exists {
            joint = plan::aggregate(joint, vec![plan::pass_through(Arc::clone(&columns[0]))], Vec::new())?;
        }
        let mut values = take_arrays(arguments, &UInt32Array::from(rows), None)?;
        values.insert(0, Arc::new(UInt32Array::from_iter_values(0..count as u32)));
        let mut domain = HeldRows::new(Arc::clone(plan::schema(columns)?.inner()), &self.planning.session.task);
        domain.push(batch_of(domain.schema(), values, count)?)?;
        let mut planning = self.planning.clone();
        planning.work_tables.insert(DOMAIN.to_owned(), Arc::new(domain));

        let results = Arc::clone(joint.schema());
        let joint = planning.rewrite(joint, results.fields(), true).await?;
        if joint.joined_rows() > count as f64 * SEPARATE_RUN_ROWS {
            return Ok(None);
        }
        let found = planning.collect(planning.finish(joint)?).await?;
        let results = split_by_id(concat_batches(found.schema(), found.batches())?, count)?;
        results.into_iter().map(|rows| subquery_value(subquery, rows)).collect::<Result<_>>().map(Some)
    }
}

/// The rows for each of `count` ids, in their order and without the first column, which holds the id.
fn split_by_id(mut rows: RecordBatch, count: usize) -> Result<Vec<RecordBatch>> {
    let ids = rows.remove_column(0);
    let ids = ids.as_primitive::<UInt32Type>().values();
    let mut order: Vec<_> = (0..ids.len() as u32).collect();
    order.sort_by_key(|row| ids[*row as usize]);
    let mut lengths = vec![0; count];
    ids.iter().for_each(|id| lengths[*id as usize] += 1);
    let rows = if rows.num_columns() == 0 { rows } else { take_record_batch(&rows, &UInt32Array::from(order))? };
    let mut start = 0;
    let next_run = |length| {
        start += length;
        rows.slice(start - length, length)
    };
    Ok(lengths.into_iter().map(next_run).collect())
}

/// Some input rows, and how far they have been joined.
struct OuterRows {
    rows: RecordBatch,
    arguments: Vec<ArrayRef>,
    /// The arguments as bytes, unless the subquery is volatile and must run for every row.
    keys: Option<Rows>,
    guard: Option<BooleanArray>,
    /// For each row, its result if a joint run has given it.
    results: Vec<Option<RecordBatch>>,
    next: usize,
}

impl OuterRows {
    fn is_wanted(&self, row: usize) -> bool {
        self.guard.as_ref().is_none_or(|guard| guard.is_valid(row) && guard.value(row))
    }

    fn key(&self, row: usize) -> Option<&[u8]> {
        self.keys.as_ref().map(|keys| keys.row(row).data())
    }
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
            None => match self.next_outer_rows().await? {
                Some(outer) => outer,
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
            let result = match outer.results[row].take() {
                None if outer.is_wanted(row) => Some(self.result(&outer, row, &mut runs).await?),
                known => known,
            };
            let (count, columns) = match result.filter(|result| result.num_rows() > 0) {
                Some(result) => (result.num_rows(), result.into_parts().1),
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

    /// About a full batch of input, since a joint run costs much the same for few rows.
    async fn next_outer_rows(&mut self) -> Result<Option<OuterRows>> {
        let Lateral { planning, call, arguments, guard, kept, .. } = &*self.lateral;
        let (mut batches, mut count) = (Vec::new(), 0);
        while count < planning.session.batch_rows()
            && let Some(batch) = self.input.try_next().await?
        {
            count += batch.num_rows();
            batches.push(batch);
        }
        let Some(first) = batches.first() else { return Ok(None) };
        let batch = concat_batches(first.schema_ref(), &batches)?;
        let arguments = evaluate_all(arguments, &batch)?;
        let keys = if call.is_volatile_node() || arguments.is_empty() {
            None
        } else {
            let fields = arguments.iter().map(|argument| SortField::new(argument.data_type().clone())).collect();
            Some(RowConverter::new(fields)?.convert_columns(&arguments)?)
        };
        let guard = evaluate_all(guard.as_slice(), &batch)?.pop().map(|guard| guard.as_boolean().clone());
        let mut outer =
            OuterRows { rows: batch.project(kept)?, arguments, keys, guard, results: vec![None; count], next: 0 };

        let (mut ids_by_key, mut first_rows, mut ids) = (HashMap::new(), Vec::new(), Vec::new());
        for row in (0..count)
            .filter(|row| outer.is_wanted(*row) && outer.key(*row).is_none_or(|key| !self.results.contains_key(key)))
        {
            let id = outer.key(row).map_or(first_rows.len(), |key| *ids_by_key.entry(key).or_insert(first_rows.len()));
            first_rows.extend((id == first_rows.len()).then_some(row as u32));
            ids.push((row, id));
        }
        if let Some(results) = self.lateral.run_jointly(&outer.arguments, first_rows).await? {
            ids.into_iter().for_each(|(row, id)| outer.results[row] = Some(results[id].clone()));
        }
        Ok(Some(outer))
    }

    async fn result(&mut self, outer: &OuterRows, row: usize, runs: &mut usize) -> Result<RecordBatch> {
        let key = outer.key(row);
        if let Some(known) = key.and_then(|key| self.results.get(key)) {
            return Ok(known.clone());
        }
        let subquery = self.lateral.subquery()?;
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
