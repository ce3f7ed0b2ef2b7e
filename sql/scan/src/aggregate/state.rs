//! The running state of one aggregate, for all groups.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::compute::{FilterBuilder, prep_null_mask_filter};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::Count;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;

use super::Call;
use super::groups::Assigned;
use super::keys::Ids;
use crate::columns::literal;
use crate::error::Result;
use crate::granule::Granule;
use crate::operand::Operand;
use crate::scan::Scan;

pub(super) struct State {
    arguments: Vec<Operand>,
    filter: Option<Operand>,
    totals: Totals,
}

enum Totals {
    /// `count(*)`, which needs no values.
    Rows(Vec<i64>),
    Grouped(Box<dyn GroupsAccumulator>),
    Whole(Box<dyn Accumulator>),
}

impl State {
    pub fn new(call: &Call, scan: &Scan, is_grouped: bool) -> Result<Self> {
        let function = call.function.clone();
        let totals = if counts_rows(call, scan)? {
            Totals::Rows(vec![0; usize::from(!is_grouped)])
        } else if !is_grouped {
            Totals::Whole(function.create_accumulator()?)
        } else if function.groups_accumulator_supported() {
            Totals::Grouped(function.create_groups_accumulator()?)
        } else {
            Totals::Grouped(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
        };
        let filter = call.filter.as_ref().map(|filter| Operand::new(filter, scan)).transpose()?;
        Ok(Self { arguments: Operand::for_each(&call.arguments, scan)?, filter, totals })
    }

    pub fn update(&mut self, granule: &mut Granule, assigned: &mut Assigned) -> Result<()> {
        let filter = self.filter.as_mut().map(|filter| filter.array(granule)).transpose()?;
        let filter = filter.as_ref().map(|filter| without_nulls(filter.as_boolean()));
        match &mut self.totals {
            Totals::Rows(counts) => {
                counts.resize(assigned.groups, 0);
                count(counts, &assigned.ids, granule.rows(), filter.as_ref());
            }
            Totals::Grouped(accumulator) => {
                let (values, groups) = (Operand::arrays(&mut self.arguments, granule)?, assigned.groups);
                accumulator.update_batch(&values, assigned.indices(), filter.as_ref(), groups)?;
            }
            Totals::Whole(accumulator) => {
                let mut values = Operand::arrays(&mut self.arguments, granule)?;
                if let Some(filter) = filter {
                    let filter = FilterBuilder::new(&filter).build();
                    values = values.iter().map(|array| filter.filter(array)).collect::<std::result::Result<_, _>>()?;
                }
                accumulator.update_batch(&values)?;
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        match &self.totals {
            Totals::Rows(counts) => counts.capacity() * size_of::<i64>(),
            Totals::Grouped(accumulator) => accumulator.size(),
            Totals::Whole(accumulator) => accumulator.size(),
        }
    }

    /// The columns of the partial state, with a row for each group.
    pub fn take(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(match &mut self.totals {
            Totals::Rows(counts) => vec![Arc::new(Int64Array::from(std::mem::take(counts)))],
            Totals::Grouped(accumulator) => accumulator.state(EmitTo::All)?,
            Totals::Whole(accumulator) => {
                accumulator.state()?.iter().map(ScalarValue::to_array).collect::<datafusion::common::Result<_>>()?
            }
        })
    }
}

fn counts_rows(call: &Call, scan: &Scan) -> Result<bool> {
    let [argument] = &call.arguments[..] else { return Ok(false) };
    let is_count = call.function.fun().inner().is::<Count>() && !call.function.is_distinct();
    let is_plain = literal(argument).is_some() || scan.columns.position(argument, true).is_some();
    Ok(is_count && is_plain && !argument.nullable(&scan.columns.schema)?)
}

fn without_nulls(filter: &BooleanArray) -> BooleanArray {
    if arrow::array::Array::null_count(filter) > 0 { prep_null_mask_filter(filter) } else { filter.clone() }
}

fn count(counts: &mut [i64], ids: &Ids, rows: usize, filter: Option<&BooleanArray>) {
    match (ids, filter) {
        (Ids::Same(id), _) => counts[*id as usize] += filter.map_or(rows, BooleanArray::true_count) as i64,
        (Ids::Each(ids), None) => ids.iter().for_each(|&id| counts[id as usize] += 1),
        (Ids::Each(ids), Some(filter)) => filter.values().set_indices().for_each(|row| counts[ids[row] as usize] += 1),
    }
}
