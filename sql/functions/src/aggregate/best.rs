//! The state that keeps, for each group, the value of the row with the best key.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, UInt64Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{OwnedRow, RowConverter, Rows};
use datafusion::logical_expr::EmitTo;
use drumlin_types::{Result, Type};

use super::ordinals::ordinals;
use super::state::{Accumulate, State};
use crate::array::take_columns;
use crate::cast::row_converter;

/// A state over a value and a key. A row replaces the best so far if `wins` holds for the order of their keys.
/// Rows with a NULL key are skipped.
pub(super) fn best(name: &str, result: Type, wins: fn(Ordering) -> bool) -> State {
    State::new(name, result, move |inputs| {
        Ok(Box::new(Best { values: Kept::new(&inputs[0])?, keys: Kept::new(&inputs[1])?, wins }))
    })
}

/// One value for each group, in Arrow's row format, which holds any type and compares as bytes.
struct Kept {
    converter: RowConverter,
    null: Rows,
    rows: Vec<Option<OwnedRow>>,
    row_bytes: usize,
}

impl Kept {
    fn new(data_type: &DataType) -> Result<Kept> {
        let null = [new_null_array(data_type, 1)];
        let converter = row_converter(&null)?;
        Ok(Kept { null: converter.convert_columns(&null)?, converter, rows: Vec::new(), row_bytes: 0 })
    }

    fn set(&mut self, group: usize, row: OwnedRow) {
        self.row_bytes += row.as_ref().len();
        self.row_bytes -= self.rows[group].replace(row).map_or(0, |old| old.as_ref().len());
    }

    fn emit(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let rows = emit.take_needed(&mut self.rows);
        self.row_bytes -= rows.iter().flatten().map(|row| row.as_ref().len()).sum::<usize>();
        let rows = rows.iter().map(|row| row.as_ref().map_or_else(|| self.null.row(0), OwnedRow::row));
        Ok(self.converter.convert_rows(rows)?.remove(0))
    }

    fn memory_bytes(&self) -> usize {
        self.row_bytes + self.rows.capacity() * size_of::<Option<OwnedRow>>()
    }
}

struct Best {
    values: Kept,
    keys: Kept,
    wins: fn(Ordering) -> bool,
}

impl Best {
    /// The rows that win within the batch, if there are few groups and the keys are narrow.
    fn candidates(&self, keys: &ArrayRef, groups: &[usize], group_count: usize) -> Option<Vec<usize>> {
        let ordinals = (group_count < groups.len() / 2).then(|| ordinals(keys))??;
        let wins = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(self.wins);
        let (mut winners, nulls) = (vec![None::<(i64, usize)>; group_count], keys.nulls());
        for (row, (&group, key)) in groups.iter().zip(ordinals).enumerate() {
            let beats = |(best, _)| wins[(key.cmp(&best) as i8 + 1) as usize];
            if winners[group].is_none_or(beats) && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                winners[group] = Some((key, row));
            }
        }
        Some(winners.into_iter().flatten().map(|(_, row)| row).collect())
    }
}

impl Accumulate for Best {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        let Some(rows) = self.candidates(&inputs[1], groups, group_count) else {
            return self.merge(inputs, groups, group_count);
        };
        self.merge(&take_columns(inputs, &rows)?, &rows.iter().map(|row| groups[*row]).collect::<Vec<_>>(), group_count)
    }

    fn merge(&mut self, inputs: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.values.rows.resize(group_count, None);
        self.keys.rows.resize(group_count, None);
        let keys = self.keys.converter.convert_columns(&inputs[1..2])?;
        // Only each group's last winner in the batch is copied.
        let mut winners = foldhash::HashMap::<usize, usize>::default();
        for (row, &group) in groups.iter().enumerate().filter(|(row, _)| inputs[1].is_valid(*row)) {
            let beats = |best| (self.wins)(keys.row(row).cmp(&best));
            if self.keys.rows[group].as_ref().is_none_or(|best| beats(best.row())) {
                let winner = winners.entry(group).or_insert(row);
                if beats(keys.row(*winner)) {
                    *winner = row;
                }
            }
        }
        let rows = UInt64Array::from_iter_values(winners.values().map(|row| *row as u64));
        let values = self.values.converter.convert_columns(&[take(&inputs[0], &rows, None)?])?;
        for ((&group, &row), value) in winners.iter().zip(&values) {
            self.keys.set(group, keys.row(row).owned());
            self.values.set(group, value.owned());
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.values.emit(emit)?, self.keys.emit(emit)?])
    }

    fn finish(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit)?.remove(0))
    }

    fn memory_bytes(&self) -> usize {
        self.values.memory_bytes() + self.keys.memory_bytes()
    }
}
