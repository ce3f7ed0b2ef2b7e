//! Finding the repeats in a column, so that a costly kernel runs once for each value.

use std::hash::{BuildHasher, Hash};

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use foldhash::fast::FixedState;

/// The search stops once more than half of the rows so far, and more than this many, have been new.
const NEW_VALUES_MAX: usize = 128;
/// Each slot remembers one value. A value that lost its slot counts as new again.
const SLOTS: usize = 1024;

pub(crate) struct Repeats {
    /// A row for each value.
    pub firsts: UInt32Array,
    /// For each row, the place of its value in `firsts`.
    pub places: UInt32Array,
}

pub(crate) fn is_view(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::BinaryView)
}

/// `None` if too few rows repeat. Strings are told by their views, so equal long ones may count as different.
pub(crate) fn find(array: &ArrayRef) -> Option<Repeats> {
    let (data, rows, nulls) = (array.to_data(), array.len(), array.nulls());
    match array.data_type().primitive_width().or(is_view(array.data_type()).then_some(16))? {
        _ if rows <= 2 * NEW_VALUES_MAX => None,
        2 => find_in(&data.buffer::<u16>(0)[..rows], nulls),
        4 => find_in(&data.buffer::<u32>(0)[..rows], nulls),
        8 => find_in(&data.buffer::<u64>(0)[..rows], nulls),
        // Intervals are as wide, but not aligned as these numbers are.
        16 if !matches!(array.data_type(), DataType::Interval(_)) => find_in(&data.buffer::<u128>(0)[..rows], nulls),
        _ => None,
    }
}

fn find_in<T: Copy + Eq + Hash>(values: &[T], nulls: Option<&NullBuffer>) -> Option<Repeats> {
    let value = |row: usize| nulls.is_none_or(|nulls| nulls.is_valid(row)).then_some(values[row]);
    let (mut firsts, mut places, mut slots) = (vec![0], Vec::with_capacity(values.len()), [0; SLOTS]);
    let (mut previous, mut place) = (value(0), 0);
    for row in 0..values.len() {
        if value(row) != previous {
            previous = value(row);
            let slot = &mut slots[FixedState::default().hash_one(previous) as usize % SLOTS];
            if value(firsts[*slot as usize] as usize) != previous {
                if firsts.len() > NEW_VALUES_MAX.max(row / 2) {
                    return None;
                }
                *slot = firsts.len() as u32;
                firsts.push(row as u32);
            }
            place = *slot;
        }
        places.push(place);
    }
    Some(Repeats { firsts: firsts.into(), places: places.into() })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray};
    use arrow::compute::take;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_repeats_spell_the_column_again() {
        let mut random = StdRng::seed_from_u64(1);
        for distinct in [1, 2, 50, 100] {
            let numbers: Int64Array =
                (0..3000).map(|_| random.random_bool(0.9).then(|| random.random_range(0..distinct))).collect();
            let texts: StringViewArray = numbers.iter().map(|number| number.map(|it| it.to_string())).collect();
            for column in [Arc::new(numbers) as ArrayRef, Arc::new(texts)].map(|column| column.slice(7, 2900)) {
                let Repeats { firsts, places } = find(&column).unwrap();
                assert_eq!(&take(&take(&column, &firsts, None).unwrap(), &places, None).unwrap(), &column);
            }
        }
        assert!(find(&(Arc::new(Int64Array::from_iter_values(0..1000)) as ArrayRef)).is_none());
    }
}
