//! A stream of evenly spaced integers.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use drumlin_types::{Result, bail};
use futures::StreamExt;

use super::{OperatorExec, batch_of};
use crate::planning::Plan;

#[derive(Clone, Copy, Default)]
pub(crate) struct Series {
    first: i64,
    step: i64,
    pub length: u64,
}

impl Series {
    pub fn new(first: i64, last: i64, step: i64) -> Result<Self> {
        if step == 0 {
            bail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
        }
        let span = (i128::from(last) - i128::from(first)) * i128::from(step.signum());
        let length = if span < 0 { 0 } else { span / i128::from(step).abs() + 1 };
        Ok(Self { first, step, length: u64::try_from(length).unwrap_or(u64::MAX) })
    }

    /// `schema` has the one integer column, or none. The partitions take the batches in turn.
    pub fn plan(self, schema: SchemaRef, partitions: usize, batch_rows: usize) -> Plan {
        let Self { first, step, length } = self;
        OperatorExec::new("SeriesExec", Arc::clone(&schema), partitions, Vec::new(), move |_, partition, _| {
            let schema = Arc::clone(&schema);
            let batch = move |start: u64| {
                let rows = (length - start).min(batch_rows as u64) as usize;
                // Every value is in range, though the distance to it may not be.
                let value = |row: usize| first.wrapping_add(((start + row as u64) as i64).wrapping_mul(step));
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                let column = |data_type| {
                    cast_with_options(&Int64Array::from_iter_values((0..rows).map(value)), data_type, &strict)
                };
                batch_of(
                    &schema,
                    schema.fields().iter().map(|field| column(field.data_type())).collect::<Result<_, _>>()?,
                    rows,
                )
            };
            let starts = ((partition * batch_rows) as u64..length).step_by(partitions * batch_rows);
            Ok(futures::stream::iter(starts.map(batch)).boxed())
        })
        .described(move || format!("first={first}, step={step}, rows={length}"))
    }
}
