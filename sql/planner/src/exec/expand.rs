//! Repeats rows for the items of lists.
//!
//! Unlike DataFusion's unnest, this numbers the items, can keep a row whose lists are empty, and gives batches of
//! bounded size however long the lists are.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlanProperties;
use drumlin_types::{Result, error};
use futures::{StreamExt, TryStreamExt};

use super::{OperatorExec, batch_of, evaluate_all, read};
use crate::planning::Plan;

/// The result has the input's columns at `kept`, then an item of each list, and then their number if `schema` has room.
pub(crate) fn expand(
    input: Plan,
    kept: Vec<usize>,
    lists: Vec<PhysicalExprRef>,
    keep_empty: bool,
    schema: SchemaRef,
) -> Plan {
    let partitions = input.output_partitioning().partition_count();
    let shown = lists.clone();
    OperatorExec::new("ExpandExec", Arc::clone(&schema), partitions, vec![input], move |inputs, partition, context| {
        let batch_rows = context.session_config().batch_size();
        let (kept, lists, schema) = (kept.clone(), lists.clone(), Arc::clone(&schema));
        let expansions = read(&inputs[0], partition, context)?.map(move |batch| {
            let batch = batch?;
            let as_list = |list: ArrayRef| {
                list.as_list_opt().cloned().ok_or_else(|| error!(INTERNAL_ERROR, "a set is not a list"))
            };
            let lists = evaluate_all(&lists, &batch)?.into_iter().map(as_list).collect::<Result<_>>()?;
            let expansion = Expansion {
                rows: batch.project(&kept)?,
                lists,
                keep_empty,
                schema: Arc::clone(&schema),
                batch_rows,
                row: 0,
                item: 0,
            };
            Ok::<_, drumlin_types::Error>(futures::stream::iter(expansion))
        });
        Ok(expansions.try_flatten().boxed())
    })
    .described(move || shown.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

/// The batches that one input batch expands to.
struct Expansion {
    rows: RecordBatch,
    lists: Vec<ListArray>,
    keep_empty: bool,
    schema: SchemaRef,
    batch_rows: usize,
    /// Where the next batch starts.
    row: usize,
    item: usize,
}

fn length(list: &ListArray, row: usize) -> usize {
    if list.is_null(row) { 0 } else { list.value_length(row) as usize }
}

impl Expansion {
    /// The next rows and, for each, the position of its items. A row that is kept empty has none.
    fn advance(&mut self) -> (Vec<u32>, Vec<Option<u32>>) {
        let (mut rows, mut items) = (Vec::new(), Vec::new());
        while self.row < self.rows.num_rows() && rows.len() < self.batch_rows {
            let longest = self.lists.iter().map(|list| length(list, self.row)).max().unwrap_or(0);
            let end = longest.min(self.item + self.batch_rows - rows.len());
            items.extend((self.item..end).map(|item| Some(item as u32)));
            items.extend((longest == 0 && self.keep_empty).then_some(None));
            rows.resize(items.len(), self.row as u32);
            (self.row, self.item) = if end == longest { (self.row + 1, 0) } else { (self.row, end) };
        }
        (rows, items)
    }

    fn gather(&self, rows: Vec<u32>, items: &[Option<u32>]) -> Result<RecordBatch> {
        let mut added = Vec::new();
        for list in &self.lists {
            let position = |(row, item): (&u32, &Option<u32>)| {
                let row = *row as usize;
                item.filter(|item| (*item as usize) < length(list, row))
                    .map(|item| list.value_offsets()[row] as u32 + item)
            };
            added.push(take(list.values(), &rows.iter().zip(items).map(position).collect::<UInt32Array>(), None)?);
        }
        if self.rows.num_columns() + added.len() < self.schema.fields().len() {
            added.push(Arc::new(items.iter().map(|item| item.map(|item| i64::from(item) + 1)).collect::<Int64Array>()));
        }
        let mut columns = arrow::compute::take_arrays(self.rows.columns(), &UInt32Array::from(rows), None)?;
        columns.extend(added);
        batch_of(&self.schema, columns, items.len())
    }
}

impl Iterator for Expansion {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let (rows, items) = self.advance();
        (!rows.is_empty()).then(|| self.gather(rows, &items))
    }
}
