//! The state that keeps the fixed-width values of each group side by side, for quantiles and their like.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::logical_expr::EmitTo;
use drumlin_types::{Result, Type};

use super::state::{Accumulate, State};
use crate::row::ListShape;

/// Gives the array of the values that are not NULL, or NULL if there are none. `None` for types without a fixed width.
pub(super) fn fixed_width_values(ty: &Type) -> Option<State> {
    fn state<T: ArrowNativeType>(ty: &Type) -> State {
        State::new("known_values", Type::array(ty.clone()), |inputs| {
            Ok(Box::new(Values::<T> { data_type: inputs[0].clone(), groups: Vec::new(), count: 0 }))
        })
    }
    match ty.arrow().primitive_width()? {
        2 => Some(state::<i16>(ty)),
        4 => Some(state::<i32>(ty)),
        8 => Some(state::<i64>(ty)),
        _ => ty.as_decimal().map(|_| state::<i128>(ty)),
    }
}

struct Values<T> {
    data_type: DataType,
    groups: Vec<Vec<T>>,
    count: usize,
}

impl<T: ArrowNativeType> Accumulate for Values<T> {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize(group_count, Vec::new());
        self.count += inputs[0].len() - inputs[0].null_count();
        let data = inputs[0].to_data();
        let values = data.buffer::<T>(0);
        match data.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(|row| self.groups[groups[row]].push(values[row])),
            None => groups.iter().zip(values).for_each(|(group, value)| self.groups[*group].push(*value)),
        }
        Ok(())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize(group_count, Vec::new());
        let lists = states[0].as_list::<i32>();
        let items = lists.values().to_data();
        for (row, ends) in lists.value_offsets().windows(2).enumerate().filter(|(row, _)| lists.is_valid(*row)) {
            self.groups[groups[row]].extend_from_slice(&items.buffer::<T>(0)[ends[0] as usize..ends[1] as usize]);
            self.count += (ends[1] - ends[0]) as usize;
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.finish(emit)?])
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let mut groups = emit.take_needed(&mut self.groups);
        let mut shape = ListShape::new(groups.len());
        for group in &groups {
            if group.is_empty() { shape.push_null() } else { shape.push(group.len())? }
        }
        let values = if groups.len() == 1 { groups.remove(0) } else { groups.concat() };
        self.count -= values.len();
        let items = ArrayData::builder(self.data_type.clone()).len(values.len()).add_buffer(Buffer::from_vec(values));
        shape.finish(make_array(items.build()?))
    }

    /// A vector that grows by doubling is three quarters full on average.
    fn memory_bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Vec<T>>() + self.count * size_of::<T>() * 4 / 3
    }
}
