//! The range analysis: what the bounds of a zone say about a test. It serves partitions, the primary index and the
//! bounds of every column.

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use recursive::recursive;

use super::plain::{self, End};
use crate::order::{ASCENDING, comparator, partition_point};
use crate::rows::take_rows;
use crate::{Bounds, Result, Side, Test, Verdict};

/// One verdict for each of `zones`, which are indexes into the bounds. The test is normalized.
#[recursive]
pub fn verdicts(test: &Test, negated: bool, bounds: &Bounds, zones: &[usize]) -> Result<Vec<Verdict>> {
    let Bounds { min, max, rows, nulls, .. } = bounds;
    // `of_values` says how many of a zone's values pass, leaving aside its NULLs and the negation.
    let each = |of_values: &dyn Fn(usize) -> Verdict| {
        let verdict = |&zone: &usize| {
            if nulls[zone] == rows[zone] {
                return Verdict::None;
            }
            let verdict = if negated { opposite(of_values(zone)) } else { of_values(zone) };
            if nulls[zone] > 0 { verdict.min(Verdict::Some) } else { verdict }
        };
        zones.iter().map(verdict).collect()
    };
    Ok(match test {
        Test::IsNull => {
            let is_null = zones.iter().map(|&zone| verdict(nulls[zone] == 0, nulls[zone] == rows[zone]));
            is_null.map(|verdict| if negated { opposite(verdict) } else { verdict }).collect()
        }
        Test::Range { low, high } => {
            let (min_low, min_high) = (End::low(min, low)?, End::high(min, high)?);
            let (max_low, max_high) = (End::low(max, low)?, End::high(max, high)?);
            each(&|zone| {
                let (has_min, has_max) = (min.is_valid(zone), max.is_valid(zone));
                let is_outside = (has_max && !max_low.admits(zone)) || (has_min && !min_high.admits(zone));
                let starts_inside = min_low.is_unbounded() || (has_min && min_low.admits(zone));
                verdict(is_outside, starts_inside && (max_high.is_unbounded() || (has_max && max_high.admits(zone))))
            })
        }
        Test::In(list) => {
            let (to_min, to_max) = (comparator(list, min)?, comparator(list, max)?);
            each(&|zone| {
                let has_min = min.is_valid(zone);
                let first = partition_point(list.len(), |member| has_min && to_min(member, zone).is_lt());
                // A NULL maximum is greater than every member, as it should be.
                if first == list.len() || to_max(first, zone).is_gt() {
                    return Verdict::None;
                }
                verdict(false, to_min(first, zone).is_eq() && to_max(first, zone).is_eq())
            })
        }
        Test::Text(query) => match (query.required_prefix(), min.as_string_view_opt(), max.as_string_view_opt()) {
            (Some((prefix, is_whole_test)), Some(min), Some(max)) => each(&|zone| {
                let (min, max) =
                    (min.is_valid(zone).then(|| min.value(zone)), max.is_valid(zone).then(|| max.value(zone)));
                let has_prefix = |bound: Option<&str>| bound.is_some_and(|bound| bound.starts_with(&prefix));
                let is_above = min.is_some_and(|min| min > prefix.as_str()) && !has_prefix(min);
                let is_below = max.is_some_and(|max| max < prefix.as_str());
                verdict(is_above || is_below, is_whole_test && has_prefix(min) && has_prefix(max))
            }),
            _ => of_constant_zones(test, negated, bounds, zones)?,
        },
        Test::Mapped { map, test } => {
            let pick = |array: &ArrayRef, side| {
                map.map_bounds(&take_rows(array, zones.iter().map(|&zone| zone as u32).collect())?, side)
            };
            // A bound may belong to a row that the query never tests, so failing on it is no error.
            let (Ok(min), Ok(max)) = (pick(min, Side::Lower), pick(max, Side::Upper)) else {
                return Ok(vec![Verdict::Some; zones.len()]);
            };
            let counts = |counts: &[u32]| zones.iter().map(|&zone| counts[zone]).collect();
            let mapped = Bounds { min, max, rows: counts(rows), nulls: counts(nulls), exact: false };
            verdicts(test, negated, &mapped, &(0..zones.len()).collect::<Vec<_>>())?
        }
        Test::Opaque(_) => of_constant_zones(test, negated, bounds, zones)?,
    })
}

/// Runs the test itself where a zone holds one value.
fn of_constant_zones(test: &Test, negated: bool, bounds: &Bounds, zones: &[usize]) -> Result<Vec<Verdict>> {
    // Not `comparator`: an opaque test may tell -0 from 0.
    let compare = make_comparator(&bounds.min, &bounds.max, ASCENDING)?;
    let is_constant = |zone: usize| match bounds.nulls[zone] {
        0 => bounds.min.is_valid(zone) && compare(zone, zone).is_eq(),
        nulls => nulls == bounds.rows[zone],
    };
    let constant: Vec<usize> = (0..zones.len()).filter(|&index| is_constant(zones[index])).collect();
    let mut verdicts = vec![Verdict::Some; zones.len()];
    if !constant.is_empty() {
        let values = take_rows(&bounds.min, constant.iter().map(|&index| zones[index] as u32).collect())?;
        if let Ok(passes) = plain::select(test, negated, &values) {
            constant.iter().zip(&passes).for_each(|(&index, passes)| verdicts[index] = verdict(!passes, passes));
        }
    }
    Ok(verdicts)
}

fn verdict(none: bool, all: bool) -> Verdict {
    match (none, all) {
        (true, _) => Verdict::None,
        (_, true) => Verdict::All,
        _ => Verdict::Some,
    }
}

fn opposite(verdict: Verdict) -> Verdict {
    self::verdict(verdict == Verdict::All, verdict == Verdict::None)
}
