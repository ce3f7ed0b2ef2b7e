//! States that are one value for each group: sums, bit masks and the like.

use std::marker::PhantomData;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use datafusion::logical_expr::EmitTo;

use drumlin_types::{Result, Type};

use super::state::{Accumulate, State};
use crate::arithmetic::out_of_range;
use crate::row::wrong_form;
use crate::{Input, Output};

pub(super) trait Value: Copy + Send + Sync + Output + for<'a> Input<'a> + 'static {}

impl<T: Copy + Send + Sync + Output + for<'a> Input<'a> + 'static> Value for T {}

/// Folds inputs `I`, from `identity` on, by an associative `combine` that also says whether it overflowed.
/// A group without values gives NULL.
pub(super) fn reduce<I: Value, S: Value + From<I>>(
    name: &str,
    result: Type,
    identity: S,
    combine: impl Fn(S, S) -> (S, bool) + Copy + Send + Sync + 'static,
) -> State {
    State::new(name, result.clone(), move |_| {
        Ok(Box::new(Reduce { totals: Vec::new(), identity, combine, result: result.clone(), input: PhantomData::<I> }))
    })
}

/// The name is not `sum`, which DataFusion's rules take for their own function.
pub(super) const SUM: &str = "checked_sum";

pub(super) fn integer_sum<I: Value>() -> State
where
    i64: From<I>,
{
    reduce::<I, i64>(SUM, Type::BigInt, 0, i64::overflowing_add)
}

struct Reduce<I, S, F> {
    /// Each with whether its group has had a value.
    totals: Vec<(S, bool)>,
    identity: S,
    combine: F,
    result: Type,
    input: PhantomData<I>,
}

/// Visits the rows that are not NULL.
#[inline(always)]
fn for_each_value<T: Value>(array: &ArrayRef, mut visit: impl FnMut(usize, T)) -> Result<()> {
    let values = T::values(array).ok_or_else(|| wrong_form(array.data_type()))?;
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => nulls.valid_indices().for_each(|row| visit(row, T::get(values, row))),
        None => {
            for row in 0..array.len() {
                visit(row, T::get(values, row));
            }
        }
    }
    Ok(())
}

impl<I, S: Value, F: Fn(S, S) -> (S, bool)> Reduce<I, S, F> {
    fn add<T: Value + Into<S>>(&mut self, array: &ArrayRef, groups: &[usize], group_count: usize) -> Result<()> {
        self.totals.resize(group_count, (self.identity, false));
        let (totals, groups, mut any_overflow) = (&mut self.totals[..], &groups[..array.len()], false);
        for_each_value(array, |row, value: T| {
            let total = &mut totals[groups[row]];
            let (combined, overflow) = (self.combine)(total.0, value.into());
            *total = (combined, true);
            any_overflow |= overflow;
        })?;
        if any_overflow { Err(out_of_range(&self.result)) } else { Ok(()) }
    }
}

impl<I: Value, S: Value + From<I>, F: Fn(S, S) -> (S, bool) + Send + Sync> Accumulate for Reduce<I, S, F> {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        match group_count {
            1 => self.update_one(inputs),
            _ => self.add::<I>(&inputs[0], groups, group_count),
        }
    }

    fn update_one(&mut self, inputs: &[ArrayRef]) -> Result<()> {
        self.totals.resize(1, (self.identity, false));
        let ((mut total, was_seen), mut any_overflow) = (self.totals[0], false);
        for_each_value(&inputs[0], |_, value: I| {
            let (combined, overflow) = (self.combine)(total, value.into());
            total = combined;
            any_overflow |= overflow;
        })?;
        self.totals[0] = (total, was_seen || inputs[0].null_count() < inputs[0].len());
        if any_overflow { Err(out_of_range(&self.result)) } else { Ok(()) }
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.add::<S>(&states[0], groups, group_count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.finish(emit)?])
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let totals = emit.take_needed(&mut self.totals).into_iter();
        build(totals.map(|(total, was_seen)| was_seen.then_some(total)), &self.result.arrow())
    }

    fn memory_bytes(&self) -> usize {
        self.totals.capacity() * size_of::<(S, bool)>()
    }
}

pub(super) fn build<T: Output>(values: impl ExactSizeIterator<Item = T>, data_type: &DataType) -> Result<ArrayRef> {
    let mut builder = T::builder(values.len());
    for value in values {
        value.append_to(&mut builder)?;
    }
    T::finish(builder, data_type)
}
