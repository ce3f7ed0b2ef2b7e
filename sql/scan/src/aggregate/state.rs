//! The running state of one aggregate, for all groups.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, new_empty_array};
use arrow::compute::{FilterBuilder, prep_null_mask_filter};
use arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use drumlin_part::Bounds;

use super::Call;
use super::count::count;
use super::groups::{Assigned, widen};
use super::ids::{Ids, spans};
use super::keys::look_up;
use crate::columns::literal;
use crate::error::Result;
use crate::granule::Granule;
use crate::operand::Operand;
use crate::scan::Scan;
use crate::vector::{Vector, common_runs};

/// From this many rows on, a run of one group is aggregated by itself, in a loop that can vectorize.
const LONG_RUN_ROWS: usize = 2048;

pub(super) struct State {
    call: Call,
    scan: Arc<Scan>,
    arguments: Vec<Operand>,
    filter: Option<Operand>,
    totals: Totals,
    /// Whether the state is a few numbers, which are cheap to merge.
    is_small: bool,
}

enum Totals {
    /// `count(*)`, which needs no values.
    Rows(Vec<i64>),
    Grouped(Box<dyn GroupsAccumulator>),
    Whole(Box<dyn Accumulator>),
}

impl State {
    pub fn new(call: &Call, scan: &Arc<Scan>, is_grouped: bool) -> Result<Self> {
        let function = &call.function;
        let totals = if counts_rows(call, scan)? {
            Totals::Rows(vec![0; usize::from(!is_grouped)])
        } else if is_grouped {
            Totals::Grouped(sparse_accumulator(call, scan)?)
        } else {
            Totals::Whole(function.create_accumulator()?)
        };
        Ok(Self {
            call: call.clone(),
            scan: scan.clone(),
            arguments: Operand::for_each(&call.arguments, scan)?,
            filter: call.filter.as_ref().map(|filter| Operand::truth(filter, scan)).transpose()?,
            totals,
            is_small: function.state_fields()?.iter().all(|field: &FieldRef| field.data_type().is_primitive()),
        })
    }

    /// How many rows each group has, if that is what this counts.
    pub fn group_sizes(&self) -> Option<&[i64]> {
        match (&self.totals, &self.filter) {
            (Totals::Rows(counts), None) => Some(counts),
            _ => None,
        }
    }

    pub fn update(&mut self, granule: &mut Granule, assigned: &mut Assigned) -> Result<()> {
        let filter = self.passing(granule)?;
        let groups = assigned.groups;
        if let Totals::Rows(counts) = &mut self.totals {
            counts.resize(groups, 0);
            count(counts, &assigned.ids, filter.as_ref().map(BooleanArray::values));
            return Ok(());
        }
        if let (Ids::Runs { ends, ids }, None) = (&assigned.ids, &filter)
            && let Some((values, ids)) = self.without_repeats(granule, ends, ids)?
        {
            match &mut self.totals {
                Totals::Grouped(accumulator) => accumulator.update_batch(&[values], &widen(&ids), None, groups)?,
                Totals::Whole(accumulator) => accumulator.update_batch(&[values])?,
                Totals::Rows(_) => {}
            }
            return Ok(());
        }
        let values = Operand::arrays(&mut self.arguments, granule)?;
        match (&mut self.totals, &assigned.ids) {
            (Totals::Grouped(accumulator), Ids::Runs { ends, ids })
                if self.is_small && ends.len() * LONG_RUN_ROWS <= granule.rows() =>
            {
                for (rows, &id) in spans(ends).zip(ids) {
                    let values: Vec<_> = values.iter().map(|values| values.slice(rows.start, rows.len())).collect();
                    let filter = filter.as_ref().map(|filter| filter.slice(rows.start, rows.len()));
                    let mut of_run = self.call.function.create_accumulator()?;
                    update_whole(&mut *of_run, values, filter.as_ref())?;
                    accumulator.merge_batch(&state_of(&mut *of_run)?, &[id as usize], None, groups)?;
                }
            }
            (Totals::Grouped(accumulator), _) => {
                accumulator.update_batch(&values, assigned.indices(), filter.as_ref(), groups)?;
            }
            (Totals::Whole(accumulator), _) => update_whole(&mut **accumulator, values, filter.as_ref())?,
            (Totals::Rows(_), _) => {}
        }
        Ok(())
    }

    /// The rows that pass FILTER, with no NULLs. `None` for all.
    fn passing(&mut self, granule: &mut Granule) -> Result<Option<BooleanArray>> {
        let Some(filter) = &mut self.filter else { return Ok(None) };
        let passed = match filter.vector(granule)? {
            Vector::Constant(value) if value.as_boolean().true_count() == 1 => return Ok(None),
            passed => passed.into_array(granule.rows())?,
        };
        let passed = passed.as_boolean();
        Ok(Some(if passed.null_count() > 0 { prep_null_mask_filter(passed) } else { passed.clone() }))
    }

    /// For a function to which a repeated value means nothing: fewer values that have the same result, and their groups.
    fn without_repeats(
        &mut self,
        granule: &mut Granule,
        ends: &[u32],
        ids: &[u32],
    ) -> Result<Option<(ArrayRef, Vec<u32>)>> {
        let function = self.call.function.fun().inner();
        let (is_min, is_max) = (function.is::<Min>(), function.is::<Max>());
        let ([argument], true) = (&mut self.arguments[..], is_min || is_max || self.call.function.is_distinct()) else {
            return Ok(None);
        };
        if (is_min || is_max)
            && ids.len() == 1
            && let Some((bounds, number)) = exact_bounds(argument, granule, &self.scan)?
        {
            return Ok(Some((if is_min { &bounds.min } else { &bounds.max }.slice(number, 1), ids.to_vec())));
        }
        let Some(runs) = argument.runs(granule)? else { return Ok(None) };
        let (pieces, [of_groups, of_values]) = common_runs(ends, &runs.ends);
        Ok(Some((runs.values.pick(of_values)?.into_array(pieces.len())?, look_up(ids, &of_groups).0)))
    }

    pub fn bytes(&self) -> usize {
        match &self.totals {
            Totals::Rows(counts) => counts.capacity() * size_of::<i64>(),
            Totals::Grouped(accumulator) => accumulator.size(),
            Totals::Whole(accumulator) => accumulator.size(),
        }
    }

    /// The columns of the partial state, with a row for each group. No group is left.
    pub fn take(&mut self) -> Result<Vec<ArrayRef>> {
        Ok(match &mut self.totals {
            Totals::Rows(counts) => vec![Arc::new(Int64Array::from(std::mem::take(counts)))],
            Totals::Grouped(accumulator) => {
                std::mem::replace(accumulator, sparse_accumulator(&self.call, &self.scan)?).state(EmitTo::All)?
            }
            Totals::Whole(accumulator) => {
                state_of(&mut *std::mem::replace(accumulator, self.call.function.create_accumulator()?))?
            }
        })
    }
}

pub(super) fn groups_accumulator(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    if function.groups_accumulator_supported() {
        return Ok(function.create_groups_accumulator()?);
    }
    let function = function.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
}

/// One that may be told of groups that have no row yet. DataFusion's take each group to have a value until they first
/// meet a NULL or a filter, so this shows them a filter.
fn sparse_accumulator(call: &Call, scan: &Scan) -> Result<Box<dyn GroupsAccumulator>> {
    let mut accumulator = groups_accumulator(&call.function)?;
    let no_values =
        call.arguments.iter().map(|argument| Ok(new_empty_array(&argument.data_type(&scan.columns.schema)?)));
    let no_rows = BooleanArray::new_null(0);
    accumulator.update_batch(&no_values.collect::<Result<Vec<_>>>()?, &[], Some(&no_rows), 0)?;
    Ok(accumulator)
}

fn counts_rows(call: &Call, scan: &Scan) -> Result<bool> {
    let [argument] = &call.arguments[..] else { return Ok(false) };
    let is_count = call.function.fun().inner().is::<Count>() && !call.function.is_distinct();
    let is_plain = literal(argument).is_some() || scan.columns.position(argument, true).is_some();
    Ok(is_count && is_plain && !argument.nullable(&scan.columns.schema)?)
}

/// The bounds of a column's segment and the granule's place in them, if they are values of the selected rows.
fn exact_bounds(operand: &Operand, granule: &Granule, scan: &Scan) -> Result<Option<(Arc<Bounds>, usize)>> {
    let is_usable = granule.is_whole() && scan.context.use_indexes;
    let (Operand::Column(column), Some((segment, number)), true) = (operand, granule.place(), is_usable) else {
        return Ok(None);
    };
    Ok(segment.bounds(scan.layout(), *column)?.filter(|bounds| bounds.exact).map(|bounds| (bounds, number)))
}

fn update_whole(
    accumulator: &mut dyn Accumulator,
    mut values: Vec<ArrayRef>,
    filter: Option<&BooleanArray>,
) -> Result<()> {
    if let Some(filter) = filter {
        let filter = FilterBuilder::new(filter).build();
        values = values.iter().map(|array| filter.filter(array)).collect::<std::result::Result<_, _>>()?;
    }
    Ok(accumulator.update_batch(&values)?)
}

fn state_of(accumulator: &mut dyn Accumulator) -> Result<Vec<ArrayRef>> {
    Ok(accumulator.state()?.iter().map(ScalarValue::to_array).collect::<datafusion::common::Result<_>>()?)
}
