//! The distinct values of one column in each group, for `set`. Any test can run on them, even an opaque one.
//!
//! ```text
//! values per group: a varint each, zero where there were too many; then the values of all groups, as `Rows`
//! ```

use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use foldhash::HashSet;

use crate::encoding::{Cursor, Decoded, Malformed, flat, put_varint};
use crate::filter::select_values;
use crate::rows::{concat_arrays, take_rows};
use crate::{Result, Rows, Test, Verdict};

pub struct ValueSets {
    values: ArrayRef,
    groups: Vec<Range<u32>>,
}

impl ValueSets {
    /// A `values_max` of zero is no limit.
    pub fn encode(groups: impl Iterator<Item = ArrayRef>, data_type: &DataType, values_max: usize) -> Result<Vec<u8>> {
        let values_max = if values_max == 0 { usize::MAX } else { values_max };
        let (mut block, mut sets) = (vec![], vec![]);
        for group in groups {
            // Not made canonical: an opaque test may tell -0 from 0.
            let values = flat::as_bytes(&flat::flatten(&group)?);
            let mut seen = HashSet::default();
            let firsts = values.iter().zip(0..).filter_map(|(value, row)| seen.insert(value).then_some(row));
            let mut firsts: Vec<u32> = firsts.take(values_max.saturating_add(1)).collect();
            if firsts.len() > values_max {
                firsts.clear();
            }
            put_varint(&mut block, firsts.len() as u64);
            sets.push(take_rows(&group, firsts)?);
        }
        let values = concat_arrays(&sets, data_type)?;
        block.extend(Rows::new(values.len(), vec![(0, values)])?.to_bytes()?);
        Ok(block)
    }

    pub fn decode(bytes: &[u8], groups: usize) -> Decoded<(Self, usize)> {
        let (mut cursor, mut end) = (Cursor(bytes), 0);
        let mut next_group = || {
            let start = end;
            end += cursor.count((u32::MAX - start) as usize)? as u32;
            Ok(start..end)
        };
        let groups = (0..groups).map(|_| next_group()).collect::<Decoded<Vec<_>>>()?;
        match Rows::from_bytes(cursor.0).as_ref().map(Rows::columns) {
            Ok([(_, values)]) if values.len() == end as usize => {
                Ok((Self { values: values.clone(), groups }, bytes.len()))
            }
            _ => Err(Malformed("a set index does not hold the values that it counts")),
        }
    }

    /// One verdict for each of `groups`.
    pub fn verdicts(&self, test: &Test, negated: bool, groups: &[usize]) -> Result<Vec<Verdict>> {
        let values = take_rows(&self.values, groups.iter().flat_map(|&group| self.groups[group].clone()).collect())?;
        // A value may belong to no row that the query tests, so failing on it is no error.
        let Ok(passes) = select_values(test, negated, &values) else { return Ok(vec![Verdict::Some; groups.len()]) };
        let mut start = 0;
        let verdict = |&group: &usize| {
            let len = self.groups[group].len();
            let passed = passes.slice(start, len).count_set_bits();
            start += len;
            match passed {
                _ if len == 0 => Verdict::Some,
                0 => Verdict::None,
                _ if passed == len => Verdict::All,
                _ => Verdict::Some,
            }
        };
        Ok(groups.iter().map(verdict).collect())
    }
}
