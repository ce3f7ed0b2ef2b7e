//! Sort keys as bytes that compare as their rows do.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use drumlin_types::Result;

use super::evaluate_all;

pub(super) struct KeyEncoder {
    exprs: Vec<PhysicalExprRef>,
    converter: RowConverter,
}

impl KeyEncoder {
    pub fn new(keys: &[PhysicalSortExpr], schema: &Schema) -> Result<Self> {
        let field = |key: &PhysicalSortExpr| Ok(SortField::new_with_options(key.expr.data_type(schema)?, key.options));
        let converter = RowConverter::new(keys.iter().map(field).collect::<Result<_>>()?)?;
        Ok(Self { exprs: keys.iter().map(|key| Arc::clone(&key.expr)).collect(), converter })
    }

    pub fn no_rows(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    pub fn append(&self, keys: &mut Rows, batch: &RecordBatch) -> Result<()> {
        Ok(self.converter.append(keys, &evaluate_all(&self.exprs, batch)?)?)
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(&evaluate_all(&self.exprs, batch)?)?)
    }
}

/// The first bytes of `key`, as a number that compares as they do.
pub(super) fn prefix(key: &[u8]) -> u128 {
    let padded = || {
        let mut bytes = [0; 16];
        bytes[..key.len()].copy_from_slice(key);
        bytes
    };
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded))
}
