//! Builds the bounds of a column's zones.

use arrow::array::{Array, BinaryViewArray};

use crate::encoding::frame::min_max;
use crate::format::{Extremes, Summary};

const BOUND_BYTES_MAX: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cutting {
    Text,
    Bytes,
    /// A part of the value would not decode.
    Never,
}

/// Short values that enclose some text, at least one value of which is not NULL. `None` is no bound.
#[derive(Clone)]
pub struct TextBounds {
    pub min: Option<Vec<u8>>,
    pub max: Option<Vec<u8>>,
}

impl TextBounds {
    pub fn of(values: &BinaryViewArray) -> Option<Self> {
        extremes(values).map(|(min, max)| Self { min: below(min, Cutting::Text), max: above(max, Cutting::Text) })
    }

    pub fn enclosing<'a>(all: impl Iterator<Item = &'a Self>) -> Option<Self> {
        let ends = all.map(|bounds| (bounds.min.as_ref(), bounds.max.as_ref()));
        let (min, max) = ends.reduce(|(min, max), (low, high)| (min.min(low), max.zip(high).map(|(a, b)| a.max(b))))?;
        Some(Self { min: min.cloned(), max: max.cloned() })
    }
}

impl Summary {
    pub fn of_integers() -> Self {
        Self { rows: vec![], nulls: vec![], extremes: Extremes::Integers(vec![]) }
    }

    pub fn of_strings() -> Self {
        Self { rows: vec![], nulls: vec![], extremes: Extremes::Strings { min: vec![], max: vec![], exact: true } }
    }

    /// `values` hold nothing for NULLs that would widen the range. Returns the range.
    pub fn push_integers(&mut self, values: &[i64], rows: usize, nulls: usize) -> (i64, i64) {
        let range = if values.is_empty() { (0, 0) } else { min_max(values) };
        self.push_range(range, rows, nulls);
        range
    }

    pub fn push_range(&mut self, range: (i64, i64), rows: usize, nulls: usize) {
        self.rows.push(rows as u32);
        self.nulls.push(nulls as u32);
        if let Extremes::Integers(pairs) = &mut self.extremes {
            pairs.push(range);
        }
    }

    pub fn push_strings(&mut self, values: &BinaryViewArray, cutting: Cutting) {
        let (min, max) = extremes(values).unzip();
        let is_exact = [min, max].iter().flatten().all(|bound| bound.len() <= BOUND_BYTES_MAX);
        let (min, max) = (min.and_then(|min| below(min, cutting)), max.and_then(|max| above(max, cutting)));
        self.push_string_bounds(min, max, is_exact, values.len(), values.null_count());
    }

    /// The bounds may be those of more rows than these.
    pub fn push_enclosed(&mut self, bounds: Option<TextBounds>, rows: usize, nulls: usize) {
        let (min, max) = bounds.filter(|_| nulls < rows).map_or((None, None), |bounds| (bounds.min, bounds.max));
        self.push_string_bounds(min, max, false, rows, nulls);
    }

    pub fn repeat_last(&mut self) {
        fn repeat<T: Clone>(values: &mut Vec<T>) {
            values.extend(values.last().cloned());
        }
        repeat(&mut self.rows);
        repeat(&mut self.nulls);
        match &mut self.extremes {
            Extremes::Integers(pairs) => repeat(pairs),
            Extremes::Strings { min, max, .. } => [min, max].into_iter().for_each(repeat),
        }
    }

    fn push_string_bounds(
        &mut self,
        low: Option<Vec<u8>>,
        high: Option<Vec<u8>>,
        is_exact: bool,
        rows: usize,
        nulls: usize,
    ) {
        self.rows.push(rows as u32);
        self.nulls.push(nulls as u32);
        if let Extremes::Strings { min, max, exact } = &mut self.extremes {
            min.push(low);
            max.push(high);
            *exact &= is_exact;
        }
    }
}

/// The least and greatest values. The first four bytes, which a view holds, rule out most of the others.
fn extremes(values: &BinaryViewArray) -> Option<(&[u8], &[u8])> {
    let prefix = |row: usize| ((values.views()[row] >> 32) as u32).swap_bytes();
    let mut rows = (0..values.len()).filter(|&row| values.is_valid(row));
    let first = rows.next()?;
    let (mut min, mut max) = ((prefix(first), values.value(first)), (prefix(first), values.value(first)));
    for row in rows {
        if prefix(row) <= min.0 {
            min = min.min((prefix(row), values.value(row)));
        }
        if prefix(row) >= max.0 {
            max = max.max((prefix(row), values.value(row)));
        }
    }
    Some((min.1, max.1))
}

fn text_prefix(value: &[u8]) -> &str {
    value[..BOUND_BYTES_MAX].utf8_chunks().next().map_or("", |chunk| chunk.valid())
}

/// A short value that is not greater.
fn below(value: &[u8], cutting: Cutting) -> Option<Vec<u8>> {
    match cutting {
        _ if value.len() <= BOUND_BYTES_MAX => Some(value.to_vec()),
        Cutting::Text => Some(text_prefix(value).into()),
        Cutting::Bytes => Some(value[..BOUND_BYTES_MAX].to_vec()),
        Cutting::Never => None,
    }
}

/// A short value that is not less.
fn above(value: &[u8], cutting: Cutting) -> Option<Vec<u8>> {
    match cutting {
        _ if value.len() <= BOUND_BYTES_MAX => Some(value.to_vec()),
        Cutting::Text => {
            let prefix = text_prefix(value);
            let (at, next) =
                prefix.char_indices().rev().find_map(|(at, last)| Some((at, (last..=char::MAX).nth(1)?)))?;
            Some(format!("{}{next}", &prefix[..at]).into())
        }
        Cutting::Bytes => {
            let at = value[..BOUND_BYTES_MAX].iter().rposition(|&byte| byte < u8::MAX)?;
            Some([&value[..at], &[value[at] + 1]].concat())
        }
        Cutting::Never => None,
    }
}
