//! Sums of numerics, of any size.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::logical_expr::EmitTo;
use drumlin_types::numeric::{Numeric, NumericBuilder, NumericColumn};
use drumlin_types::{Result, Type};

use super::reduce::SUM;
use super::state::{Accumulate, State};

/// The sum of numerics in either form, or of the products of two decimals.
pub(super) fn exact_sum() -> State {
    State::new(SUM, Type::NUMERIC, |inputs| {
        let scale = inputs.iter().map(|ty| if let DataType::Decimal128(_, scale) = ty { *scale } else { 0 }).sum();
        Ok(Box::new(ExactSum { units: Vec::new(), seen: Vec::new(), scale, others: Vec::new() }))
    })
}

/// Decimals are added in 128 bits for as long as those hold them.
struct ExactSum {
    units: Vec<i128>,
    seen: Vec<bool>,
    scale: i8,
    /// What is not in `units`. It may be shorter.
    others: Vec<Option<Numeric>>,
}

#[inline]
fn add_to(total: &mut Option<Numeric>, value: Numeric) -> Result<()> {
    match total {
        Some(total) => total.accumulate(&value)?,
        None => *total = Some(value),
    }
    Ok(())
}

impl ExactSum {
    fn add_products(
        &mut self,
        groups: &[usize],
        nulls: Option<&NullBuffer>,
        factors: impl Fn(usize) -> [i128; 2],
    ) -> Result<()> {
        let (units, seen, mut too_large) = (&mut self.units[..], &mut self.seen[..], Vec::new());
        let add = |row: usize| {
            let (group, [left, right]) = (groups[row], factors(row));
            let product = match (i64::try_from(left), i64::try_from(right)) {
                (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
                _ => left.checked_mul(right),
            };
            match product.and_then(|product| units[group].checked_add(product)) {
                Some(sum) => (units[group], seen[group]) = (sum, true),
                None => too_large.push(row),
            }
        };
        match nulls {
            Some(nulls) => nulls.valid_indices().for_each(add),
            None => (0..groups.len()).for_each(add),
        }
        for row in too_large {
            let [left, right] = factors(row);
            self.others.resize(self.units.len(), None);
            add_to(&mut self.others[groups[row]], Numeric::from_decimal(left, self.scale).mul(&right.into())?)?;
        }
        Ok(())
    }

    fn grow(&mut self, group_count: usize) {
        self.units.resize(group_count, 0);
        self.seen.resize(group_count, false);
    }
}

impl Accumulate for ExactSum {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.grow(group_count);
        let decimals = |index: usize| inputs.get(index)?.as_primitive_opt::<Decimal128Type>();
        match (decimals(0), decimals(1)) {
            (Some(left), Some(right)) => {
                let nulls = NullBuffer::union(left.nulls(), right.nulls());
                let (left, right) = (&left.values()[..], &right.values()[..]);
                self.add_products(groups, nulls.as_ref(), |row| [left[row], right[row]])
            }
            (Some(only), None) => {
                let values = &only.values()[..];
                self.add_products(groups, only.nulls(), |row| [values[row], 1])
            }
            _ => self.merge(inputs, groups, group_count),
        }
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.grow(group_count);
        self.others.resize(group_count, None);
        let values = NumericColumn::new(&states[0])?;
        values
            .iter()
            .zip(groups)
            .try_for_each(|(value, group)| value.map_or(Ok(()), |it| add_to(&mut self.others[*group], it)))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.finish(emit)?])
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        self.others.resize(self.units.len(), None);
        let mut totals = emit.take_needed(&mut self.others);
        let decimals = emit.take_needed(&mut self.units).into_iter().zip(emit.take_needed(&mut self.seen));
        for (total, (units, _)) in totals.iter_mut().zip(decimals).filter(|(_, (_, seen))| *seen) {
            add_to(total, Numeric::from_decimal(units, self.scale))?;
        }
        NumericBuilder::collect(None, totals.into_iter())
    }

    fn memory_bytes(&self) -> usize {
        self.units.capacity() * size_of::<i128>()
            + self.seen.capacity()
            + self.others.capacity() * size_of::<Option<Numeric>>()
    }
}
