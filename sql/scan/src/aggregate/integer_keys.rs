//! Numbers distinct fixed-width values by their bits. Values that lie close together are found in
//! an array, and the others hashed once per run.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use foldhash::HashMap;

use super::keys::{Interner, UNSEEN};
use crate::error::Result;

/// The most values that the array covers, so that it stays in the processor's cache.
const WINDOW_MAX: usize = 1 << 18;

pub(super) trait Bits: ArrowNativeType + Ord + Hash + Into<i128> {
    /// The distance from a `base` that is not greater, and near.
    fn above(self, base: Self) -> usize;
}

macro_rules! bits {
    ($($signed:ty: $unsigned:ty),*) => {$(
        impl Bits for $signed {
            fn above(self, base: Self) -> usize {
                self.wrapping_sub(base) as $unsigned as usize
            }
        }
    )*};
}
bits!(i16: u16, i32: u32, i64: u64, i128: u128);

#[derive(Default)]
struct Numbering<T> {
    /// By number.
    values: Vec<T>,
    table: HashMap<T, u32>,
    /// The numbers of the values from `window_start` on.
    window: Vec<u32>,
    window_start: T,
    /// Until the window moves, its values are not hashed. That may give each of them a second number, but no more.
    has_moved: bool,
}

impl<T: Bits> Numbering<T> {
    fn number(&mut self, value: T) -> u32 {
        match self.table.entry(value) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.values.push(value);
                *entry.insert(self.values.len() as u32 - 1)
            }
        }
    }

    fn numbers(&mut self, values: &[T]) -> Vec<u32> {
        let Some(&first) = values.first() else { return Vec::new() };
        if self.cover(values) {
            let (mut window, start) = (std::mem::take(&mut self.window), self.window_start);
            let number = |&value: &T| {
                let slot = &mut window[value.above(start)];
                if *slot == UNSEEN && self.has_moved {
                    *slot = self.number(value);
                } else if *slot == UNSEEN {
                    *slot = self.values.len() as u32;
                    self.values.push(value);
                }
                *slot
            };
            let numbers = values.iter().map(number).collect();
            self.window = window;
            return numbers;
        }
        let mut last = (first, self.number(first));
        let number = |&value: &T| {
            if value != last.0 {
                last = (value, self.number(value));
            }
            last.1
        };
        values.iter().map(number).collect()
    }

    /// Moves or widens the window to hold all of `values`, if that pays.
    fn cover(&mut self, values: &[T]) -> bool {
        let span = |low: T, high: T| high.into().checked_sub(low.into()).and_then(|span| usize::try_from(span).ok());
        let (first, last) = (values[0], values[values.len() - 1]);
        if span(first.min(last), first.max(last)).is_none_or(|span| span >= WINDOW_MAX) {
            return false;
        }
        let (low, high) = values.iter().fold((first, first), |(low, high), &value| (low.min(value), high.max(value)));
        let reach = |start| if start <= low { span(start, high).filter(|&span| span < WINDOW_MAX) } else { None };
        match (reach(self.window_start), reach(low)) {
            (Some(span), _) => self.window.resize(self.window.len().max(span + 1), UNSEEN),
            (None, Some(span)) if span < values.len() => {
                self.has_moved = !self.window.is_empty();
                (self.window, self.window_start) = (vec![UNSEEN; span + 1], low)
            }
            _ => return false,
        }
        true
    }

    fn bytes(&self) -> usize {
        (self.values.capacity() + 2 * self.table.capacity()) * size_of::<T>()
            + self.window.capacity() * size_of::<u32>()
    }
}

pub(super) struct IntegerKeys<T> {
    data_type: DataType,
    numbering: Numbering<T>,
    null_number: Option<u32>,
}

impl<T: Bits> IntegerKeys<T> {
    pub fn new(data_type: DataType) -> Self {
        Self { data_type, numbering: Numbering::default(), null_number: None }
    }
}

impl<T: Bits> Interner for IntegerKeys<T> {
    fn intern(&mut self, array: &ArrayRef) -> Result<Vec<u32>> {
        let data = array.to_data();
        let values = &data.buffer::<T>(0)[..array.len()];
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(self.numbering.numbers(values));
        };
        let null_number = *self.null_number.get_or_insert_with(|| {
            self.numbering.values.push(T::default());
            self.numbering.values.len() as u32 - 1
        });
        let present: Vec<T> = nulls.valid_indices().map(|row| values[row]).collect();
        let mut numbers = vec![null_number; values.len()];
        nulls.valid_indices().zip(self.numbering.numbers(&present)).for_each(|(row, number)| numbers[row] = number);
        Ok(numbers)
    }

    fn len(&self) -> usize {
        self.numbering.values.len()
    }

    fn bytes(&self) -> usize {
        self.numbering.bytes()
    }

    fn take(&mut self) -> Result<ArrayRef> {
        let values = std::mem::take(&mut self.numbering).values;
        let valid = |null: u32| BooleanBuffer::collect_bool(values.len(), |number| number != null as usize);
        let nulls = self.null_number.take().map(valid).map(NullBuffer::new);
        let data = ArrayData::builder(self.data_type.clone()).len(values.len()).nulls(nulls);
        Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
    }
}
