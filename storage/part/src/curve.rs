//! Curve keys: where a row lies on a Z-order or Hilbert curve.
//!
//! A coordinate is a value's rank among sampled quantiles of its column, so neither skew nor a small range starves a
//! column. The curve only orders rows. Pruning uses the columns' true bounds, so a poor scale costs time, never a row.

use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Decimal128Type;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::encoding::flat;
use crate::encoding::ordinal::{Number, to_ordinals};
use crate::{ColumnId, Curve, Error, KeyElement, Result, TableLayout};

const RANK_BITS_MAX: u32 = 10;
const COLUMNS_MAX: usize = 8;
pub const SAMPLE_ROWS: u64 = 8192;
const CUT_BYTES_MAX: usize = 64;
/// A scale is kept while no sampled value's rank is off by more than this share. Chance alone gives about 2%.
const DRIFT_MAX: f64 = 0.04;

/// Gives each column of a curve its ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CurveScale(Vec<Axis>);

/// A value has the rank of the first cut that is not less, or of the last cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Axis {
    Numbers(Vec<(i64, u16)>),
    Strings(Vec<(Vec<u8>, u16)>),
}

/// One scale for each curve of the key: the first of `candidates` that fits the sample, or else new ones.
pub fn choose_scales(
    key: &[KeyElement],
    candidates: &[&[CurveScale]],
    sample: &dyn Fn(ColumnId) -> Result<ArrayRef>,
) -> Result<Vec<CurveScale>> {
    let curves = key.iter().filter(|element| matches!(element, KeyElement::Curve { .. }));
    let samples = curves.map(|curve| curve.columns().iter().map(|&id| sample(id)).collect::<Result<Vec<_>>>());
    let samples = samples.collect::<Result<Vec<_>>>()?;
    let fresh = samples.iter().map(|columns| CurveScale::new(columns)).collect::<Result<Vec<_>>>()?;
    for candidate in candidates.iter().filter(|candidate| candidate.len() == fresh.len()) {
        let drifts = candidate.iter().zip(&fresh).zip(&samples).map(|((old, new), sample)| old.drift(new, sample));
        if drifts.collect::<Result<Vec<_>>>()?.iter().all(|&drift| drift <= DRIFT_MAX) {
            return Ok(candidate.to_vec());
        }
    }
    Ok(fresh)
}

fn rank_bits(columns: usize) -> u32 {
    RANK_BITS_MAX.min(u64::BITS / columns.max(1) as u32)
}

impl CurveScale {
    fn new(sample: &[ArrayRef]) -> Result<Self> {
        if !(1..=COLUMNS_MAX).contains(&sample.len()) {
            return Err(Error::Invalid(format!("a curve takes at most {COLUMNS_MAX} columns")));
        }
        let bits = rank_bits(sample.len());
        let axis = |values: &ArrayRef| {
            Ok(match numbers(values) {
                Some(numbers) => Axis::Numbers(cuts(numbers, bits)),
                None => Axis::Strings(cuts(map_strings(values, <[u8]>::to_vec)?, bits)),
            })
        };
        sample.iter().map(axis).collect::<Result<_>>().map(Self)
    }

    fn ranks(&self, columns: &[ArrayRef]) -> Result<Vec<Vec<u16>>> {
        let ranks = |(axis, values): (&Axis, &ArrayRef)| match axis {
            Axis::Strings(cuts) => {
                map_strings(values, |value| rank_at(cuts, cuts.partition_point(|(cut, _)| cut.as_slice() < value)))
            }
            Axis::Numbers(cuts) => {
                let numbers = numbers(values).ok_or_else(|| Error::Invalid("a curve's column changed type".into()))?;
                Ok(number_ranks(cuts, &numbers))
            }
        };
        self.0.iter().zip(columns).map(ranks).collect()
    }

    fn drift(&self, other: &Self, sample: &[ArrayRef]) -> Result<f64> {
        let (ours, theirs) = (self.ranks(sample)?, other.ranks(sample)?);
        let worst = ours.iter().flatten().zip(theirs.iter().flatten()).map(|(a, b)| a.abs_diff(*b)).max();
        Ok(f64::from(worst.unwrap_or(0)) / f64::from(1 << rank_bits(self.0.len())))
    }

    pub fn position_bits(&self) -> u32 {
        rank_bits(self.0.len()) * self.0.len() as u32
    }

    pub fn positions(&self, curve: Curve, columns: &[ArrayRef]) -> Result<Vec<u64>> {
        let (mut ranks, bits) = (self.ranks(columns)?, rank_bits(self.0.len()));
        if curve == Curve::Hilbert {
            to_hilbert(&mut ranks, bits);
        }
        let axes = ranks.len() as u32;
        let spread = |rank: u64| (0..bits).fold(0, |spread, bit| spread | (rank >> bit & 1) << (bit * axes));
        let spread: [u64; 1 << RANK_BITS_MAX] = std::array::from_fn(|rank| spread(rank as u64));
        let mut positions = vec![0; columns.first().map_or(0, |column| column.len())];
        for ranks in &ranks {
            for (position, &rank) in positions.iter_mut().zip(ranks) {
                *position = *position << 1 | spread[usize::from(rank) % spread.len()];
            }
        }
        Ok(positions)
    }
}

/// Ordinals, with NULL and oversized decimals at the ends. `None` for a type that has none.
fn numbers(values: &ArrayRef) -> Option<Vec<i64>> {
    let mut ordinals = match Number::of(values.data_type())? {
        Number::Decimal => {
            let decimals = values.as_primitive::<Decimal128Type>().values().iter();
            decimals.map(|&value| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64).collect()
        }
        _ => to_ordinals(values)?,
    };
    values.nulls().iter().for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| ordinals[row] = i64::MAX));
    Some(ordinals)
}

fn map_strings<T>(values: &ArrayRef, map: impl Fn(&[u8]) -> T) -> Result<Vec<T>> {
    const NULL: &[u8] = &[u8::MAX; CUT_BYTES_MAX + 1];
    let values = flat::as_bytes(&flat::flatten(values)?);
    Ok(values.iter().map(|value| map(value.map_or(NULL, |value| &value[..value.len().min(CUT_BYTES_MAX)]))).collect())
}

/// A frequent value takes the middle of the ranks that it spans, so that the first bits split the rows evenly.
fn cuts<T: Ord + Clone>(mut sample: Vec<T>, bits: u32) -> Vec<(T, u16)> {
    sample.sort_unstable();
    let (mut cuts, mut before) = (Vec::<(T, u16)>::new(), 0);
    for equal in sample.chunk_by(|a, b| a == b) {
        let rank = (((2 * before + equal.len()) << bits) / (2 * sample.len())) as u16;
        cuts.pop_if(|(_, last)| *last == rank);
        cuts.push((equal[0].clone(), rank));
        before += equal.len();
    }
    cuts
}

fn rank_at<T>(cuts: &[(T, u16)], index: usize) -> u16 {
    cuts.get(index).or(cuts.last()).map_or(0, |(_, rank)| *rank)
}

/// A binary search of many values in step, so that their loads overlap.
fn number_ranks(cuts: &[(i64, u16)], values: &[i64]) -> Vec<u16> {
    const IN_STEP: usize = 8;
    const CUTS_MAX: usize = 1 << RANK_BITS_MAX;
    let padded: [i64; CUTS_MAX] = std::array::from_fn(|index| cuts.get(index).map_or(i64::MAX, |(cut, _)| *cut));
    let mut ranks = Vec::with_capacity(values.len());
    for values in values.chunks(IN_STEP) {
        let (mut group, mut indexes) = ([0; IN_STEP], [0usize; IN_STEP]);
        group[..values.len()].copy_from_slice(values);
        for bit in (0..RANK_BITS_MAX).rev() {
            for (index, value) in indexes.iter_mut().zip(group) {
                let next = *index + (1 << bit);
                *index = std::hint::select_unpredictable(padded[(next - 1) % CUTS_MAX] < value, next, *index);
            }
        }
        ranks.extend(indexes[..values.len()].iter().map(|&index| rank_at(cuts, index)));
    }
    ranks
}

/// The scales that each table's writers used last. Writers that work side by side start from these, since parts with
/// the same scales merge without being sorted again.
#[derive(Default)]
pub struct RecentScales(Mutex<Vec<(Weak<TableLayout>, Vec<CurveScale>)>>);

impl RecentScales {
    pub fn choose(
        &self,
        layout: &Arc<TableLayout>,
        sample: &dyn Fn(ColumnId) -> Result<ArrayRef>,
    ) -> Result<Vec<CurveScale>> {
        if layout.plain_key_prefix().count() == layout.key.len() {
            return Ok(vec![]);
        }
        let (mut recent, table) = (self.0.lock(), Arc::downgrade(layout));
        let last = recent.iter().find(|(known, _)| known.ptr_eq(&table)).map(|(_, scales)| scales.as_slice());
        let scales = choose_scales(&layout.key, last.as_slice(), sample)?;
        recent.retain(|(known, _)| known.strong_count() > 0 && !known.ptr_eq(&table));
        recent.push((table, scales.clone()));
        Ok(scales)
    }
}

/// Changes coordinates so that interleaving their bits gives the position on the Hilbert curve. This is Skilling's
/// transform ("Programming the Hilbert curve", 2004), run on whole columns and without branches.
fn to_hilbert(axes: &mut [Vec<u16>], bits: u32) {
    let Some((first, others)) = axes.split_first_mut() else { return };
    let low_bits_if_set = |value: u16, bit: u32| (value >> bit & 1).wrapping_neg() & ((1 << bit) - 1);
    for bit in (1..bits).rev() {
        first.iter_mut().for_each(|first| *first ^= low_bits_if_set(*first, bit));
        for axis in others.iter_mut() {
            for (first, value) in first.iter_mut().zip(axis) {
                let exchanged = (*first ^ *value) & low_bits_if_set(!*value, bit);
                *first ^= low_bits_if_set(*value, bit) ^ exchanged;
                *value ^= exchanged;
            }
        }
    }
    for axis in 1..axes.len() {
        let (before, after) = axes.split_at_mut(axis);
        after[0].iter_mut().zip(&before[axis - 1]).for_each(|(value, previous)| *value ^= previous);
    }
    let flip = |&last: &u16| (1..bits).fold(0, |flip, bit| flip ^ low_bits_if_set(last, bit));
    let flips: Vec<u16> = axes[axes.len() - 1].iter().map(flip).collect();
    axes.iter_mut().for_each(|axis| axis.iter_mut().zip(&flips).for_each(|(value, flip)| *value ^= flip));
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn each_step_of_the_hilbert_curve_moves_to_a_neighbouring_cell() {
        for (axes, side) in [(2u32, 16i64), (3, 8)] {
            let cells: Vec<Vec<i64>> =
                (0..side.pow(axes)).map(|cell| (0..axes).map(|axis| cell / side.pow(axis) % side).collect()).collect();
            let column = |axis| Arc::new(cells.iter().map(|cell| cell[axis]).collect::<Int64Array>()) as ArrayRef;
            let columns: Vec<_> = (0..axes as usize).map(column).collect();
            let positions = CurveScale::new(&columns).unwrap().positions(Curve::Hilbert, &columns).unwrap();
            let mut path: Vec<_> = positions.iter().zip(&cells).collect();
            path.sort();
            for step in path.windows(2) {
                assert_eq!(step[0].1.iter().zip(step[1].1).map(|(a, b)| a.abs_diff(*b)).sum::<u64>(), 1, "{step:?}");
            }
        }
    }
}
