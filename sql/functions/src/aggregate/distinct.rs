//! `count(DISTINCT x)`, for many groups at once.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result as FusionResult, ScalarValue};
use datafusion::functions_aggregate::count;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use drumlin_types::{Result, Type};
use parking_lot::Mutex;

use super::state::{Accumulate, State};
use crate::Typed;
use crate::array::flat_items;
use crate::row::ListShape;

/// DataFusion's own `count` keeps a set for each group of all but integers.
pub(super) fn count_udaf(counted: &Typed) -> Arc<AggregateUDF> {
    let distinct = distinct_count().into_udaf(std::slice::from_ref(counted));
    Arc::new(Count { distinct, plain: count::count_udaf() }.into())
}

pub(super) fn distinct_count() -> State {
    State::new("count_distinct", Type::BigInt, |inputs| Ok(Box::new(DistinctCount::new(&inputs[0])?)))
}

/// The planner may find the distinct values by grouping, and then calls this without `DISTINCT`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Count {
    distinct: AggregateUDF,
    plain: Arc<AggregateUDF>,
}

impl Count {
    fn function(&self, is_distinct: bool) -> &AggregateUDF {
        if is_distinct { &self.distinct } else { &self.plain }
    }
}

impl AggregateUDFImpl for Count {
    fn name(&self) -> &str {
        "count"
    }

    fn signature(&self) -> &Signature {
        self.plain.signature()
    }

    fn return_type(&self, _: &[DataType]) -> FusionResult<DataType> {
        Ok(DataType::Int64)
    }

    fn is_nullable(&self) -> bool {
        false
    }

    fn default_value(&self, _: &DataType) -> FusionResult<ScalarValue> {
        Ok(0i64.into())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> FusionResult<Vec<FieldRef>> {
        self.function(args.is_distinct).state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> FusionResult<Box<dyn Accumulator>> {
        self.function(args.is_distinct).accumulator(args)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> FusionResult<Box<dyn GroupsAccumulator>> {
        self.function(args.is_distinct).create_groups_accumulator(args)
    }
}

/// Numbers distinct values from 0, in the order of their first appearance.
pub(super) fn value_numbering(data_type: &DataType) -> Result<Box<dyn GroupValues>> {
    let schema = Schema::new(vec![Field::new("value", data_type.clone(), true)]);
    Ok(new_group_values(Arc::new(schema), &GroupOrdering::None)?)
}

/// Numbers the values, and keeps each pair of a group and a number once.
struct DistinctCount {
    data_type: DataType,
    /// The lock only makes the state `Sync`.
    values: Mutex<Box<dyn GroupValues>>,
    /// For each value, the first group that had it. Where a value belongs to one group, `later_pairs` stays empty.
    first_groups: Vec<u32>,
    later_pairs: foldhash::HashSet<(u32, u32)>,
    counts: Vec<i64>,
}

/// The first group of NULL, which is not counted.
const NO_GROUP: u32 = u32::MAX;

impl DistinctCount {
    fn new(data_type: &DataType) -> Result<Self> {
        let values = Mutex::new(value_numbering(data_type)?);
        let (first_groups, later_pairs, counts) = Default::default();
        Ok(DistinctCount { data_type: data_type.clone(), values, first_groups, later_pairs, counts })
    }

    /// Takes out the emitted groups, as lists of their values.
    fn drain(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let all = std::mem::replace(self, DistinctCount::new(&self.data_type)?);
        // DataFusion's numbering of rows panics if it is emptied before its first value.
        let values = match all.first_groups.is_empty() {
            true => new_empty_array(&all.data_type),
            false => all.values.into_inner().emit(EmitTo::All)?.remove(0),
        };
        let (mut shape, mut ends, mut total) = (ListShape::new(all.counts.len()), Vec::new(), 0);
        for count in all.counts.iter().map(|count| *count as usize) {
            shape.push(count)?;
            ends.push(total);
            total += count;
        }
        let mut numbers = vec![0; total];
        let firsts = all.first_groups.into_iter().zip(0..).filter(|(group, _)| *group != NO_GROUP);
        for (group, number) in firsts.chain(all.later_pairs) {
            numbers[ends[group as usize]] = number;
            ends[group as usize] += 1;
        }
        let lists = shape.finish(take(&values, &UInt32Array::from(numbers), None)?)?;
        let EmitTo::First(emitted) = emit else { return Ok(lists) };
        let left = lists.len() - emitted;
        self.merge(&[lists.slice(emitted, left)], &(0..left).collect::<Vec<_>>(), left)?;
        Ok(lists.slice(0, emitted))
    }
}

impl Accumulate for DistinctCount {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.counts.resize(group_count, 0);
        let (mut numbers, nulls) = (Vec::with_capacity(groups.len()), inputs[0].logical_nulls());
        self.values.get_mut().intern(inputs, &mut numbers)?;
        self.first_groups.resize(self.values.get_mut().len(), NO_GROUP);
        let mut previous = None;
        for (row, (&group, number)) in groups.iter().zip(numbers).enumerate() {
            let (pair, first) = ((group as u32, number as u32), &mut self.first_groups[number]);
            if *first == pair.0 || nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            if *first == NO_GROUP {
                *first = pair.0;
                self.counts[group] += 1;
            } else if previous.replace(pair) != Some(pair) {
                self.counts[group] += i64::from(self.later_pairs.insert(pair));
            }
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        let (values, lengths) = flat_items(states[0].as_list())?;
        let groups = groups.iter().zip(lengths).flat_map(|(group, length)| repeat_n(*group, length));
        self.update(&[values], &groups.collect::<Vec<_>>(), group_count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.drain(emit)?])
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let counts = match emit {
            EmitTo::All => std::mem::replace(self, DistinctCount::new(&self.data_type)?).counts,
            EmitTo::First(_) => self.drain(emit)?.as_list::<i32>().offsets().lengths().map(|it| it as i64).collect(),
        };
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn memory_bytes(&self) -> usize {
        let words = self.later_pairs.capacity() + self.counts.capacity();
        self.values.lock().size() + self.first_groups.capacity() * size_of::<u32>() + words * size_of::<u64>()
    }
}
