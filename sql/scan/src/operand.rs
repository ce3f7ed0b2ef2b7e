//! Computes expressions on a granule's encoded values: a function of one column runs once for a
//! constant, and once per entry for a dictionary.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use drumlin_functions::Hint;
use drumlin_part::{ColumnId, LengthUnit};
use recursive::recursive;

use crate::columns::{Columns, Formula, hinted_call, literal};
use crate::error::Result;
use crate::granule::Granule;
use crate::scan::Scan;
use crate::vector::Vector;

/// One thread's means to compute one expression.
pub(crate) enum Operand {
    Constant(ArrayRef),
    Column(ColumnId),
    RowAddress,
    TextLength {
        column: ColumnId,
        unit: LengthUnit,
        plain: Box<Operand>,
    },
    OfOne {
        formula: Formula,
        input: Box<Operand>,
        mapped: Option<MappedEntries>,
    },
    RowByRow {
        formula: Formula,
        inputs: Vec<Operand>,
    },
    /// `fast` computes parts of the expression ahead, and so may fail in a branch that no row takes.
    Attempt {
        fast: Box<Operand>,
        plain: Box<Operand>,
    },
}

/// A function's values for the dictionary in use.
pub(crate) struct MappedEntries {
    entries: ArrayRef,
    /// Rows are computed one by one until there were as many as entries, so that few rows stay cheap.
    rows_seen: usize,
    /// `Some(None)`: the function fails on an entry, which no selected row need have.
    values: Option<Option<ArrayRef>>,
}

impl Operand {
    pub fn for_each(exprs: &[PhysicalExprRef], scan: &Scan) -> Result<Vec<Self>> {
        exprs.iter().map(|expr| Self::new(expr, scan)).collect()
    }

    #[recursive]
    pub fn new(expr: &PhysicalExprRef, scan: &Scan) -> Result<Self> {
        let columns = &scan.columns;
        if let Some(value) = literal(expr) {
            return Ok(Self::Constant(value.to_array()?));
        }
        if let Some(position) = columns.position(expr, true) {
            return Ok(Self::read(position, columns));
        }
        let plain = || {
            let (formula, positions) = Formula::over_columns(expr, columns)?;
            let inputs = positions.into_iter().map(|position| Self::read(position, columns)).collect();
            Result::Ok(Box::new(Self::RowByRow { formula, inputs }))
        };
        if is_volatile(expr) {
            return Ok(*plain()?);
        }
        if let Some((column, unit)) = text_length(expr, columns) {
            return Ok(Self::TextLength { column, unit, plain: plain()? });
        }
        // Of several columns, the parts that depend on one text column can use its dictionary.
        let has_one_column = collect_columns(expr).len() == 1;
        let is_input = |part: &PhysicalExprRef| {
            let is_special = || columns.position(part, true).is_some() || text_length(part, columns).is_some();
            !Arc::ptr_eq(part, expr) && (is_special() || !has_one_column && is_of_one_text(part, columns))
        };
        let (formula, parts) = Formula::cut(expr, columns, &is_input)?;
        let mut inputs = Self::for_each(&parts, scan)?;
        let computes_ahead = inputs.iter().any(|input| matches!(input, Self::OfOne { .. } | Self::Attempt { .. }));
        let fast = match inputs.len() {
            1 => Self::OfOne { formula, input: Box::new(inputs.remove(0)), mapped: None },
            _ => Self::RowByRow { formula, inputs },
        };
        Ok(if computes_ahead { Self::Attempt { fast: Box::new(fast), plain: plain()? } } else { fast })
    }

    fn read(position: usize, columns: &Columns) -> Self {
        columns.id(position).map_or(Self::RowAddress, Self::Column)
    }

    pub fn array(&mut self, granule: &mut Granule) -> Result<ArrayRef> {
        self.vector(granule)?.into_array(granule.rows())
    }

    pub fn arrays(operands: &mut [Self], granule: &mut Granule) -> Result<Vec<ArrayRef>> {
        operands.iter_mut().map(|operand| operand.array(granule)).collect()
    }

    /// The granule must have a selected row.
    pub fn vector(&mut self, granule: &mut Granule) -> Result<Vector> {
        let rows = granule.rows();
        match self {
            Self::Constant(value) => Ok(Vector::Constant(value.clone())),
            Self::Column(id) => granule.column(*id),
            Self::RowAddress => Ok(granule.addresses()),
            Self::TextLength { column, unit, plain } => match granule.text_lengths(*column, *unit)? {
                Some(lengths) => Ok(lengths),
                None => plain.vector(granule),
            },
            Self::OfOne { formula, input, mapped } => {
                let input = input.vector(granule)?;
                if let Vector::Constant(value) = input {
                    return Ok(Vector::Constant(formula.compute(vec![value], 1)?));
                }
                if let Vector::Coded { codes, entries } = &input
                    && let Some(entries) = MappedEntries::get(mapped, entries, rows, formula)
                {
                    return Ok(Vector::Coded { codes: codes.clone(), entries });
                }
                Ok(Vector::Plain(formula.compute(vec![input.into_array(rows)?], rows)?))
            }
            Self::RowByRow { formula, inputs } => {
                Ok(Vector::Plain(formula.compute(Self::arrays(inputs, granule)?, rows)?))
            }
            Self::Attempt { fast, plain } => fast.vector(granule).or_else(|_| plain.vector(granule)),
        }
    }
}

impl MappedEntries {
    fn get(kept: &mut Option<Self>, entries: &ArrayRef, rows: usize, formula: &Formula) -> Option<ArrayRef> {
        kept.take_if(|kept| !Arc::ptr_eq(&kept.entries, entries));
        let kept = kept.get_or_insert_with(|| Self { entries: entries.clone(), rows_seen: 0, values: None });
        kept.rows_seen += rows;
        if kept.rows_seen < entries.len() {
            return None;
        }
        kept.values.get_or_insert_with(|| formula.compute(vec![entries.clone()], entries.len()).ok()).clone()
    }
}

fn text_length(expr: &PhysicalExprRef, columns: &Columns) -> Option<(ColumnId, LengthUnit)> {
    let (unit, text) = match hinted_call(expr)? {
        (Hint::CharLength, text) => (LengthUnit::Chars, text),
        (Hint::ByteLength, text) => (LengthUnit::Bytes, text),
        _ => return None,
    };
    let position = columns.position(text, true)?;
    let fits = is_text(position, columns) && expr.data_type(&columns.schema).ok()? == DataType::Int32;
    Some((columns.id(position).filter(|_| fits)?, unit))
}

fn is_of_one_text(expr: &PhysicalExprRef, columns: &Columns) -> bool {
    let used = collect_columns(expr);
    used.len() == 1 && used.iter().all(|column| is_text(column.index(), columns))
}

fn is_text(position: usize, columns: &Columns) -> bool {
    *columns.schema.field(position).data_type() == DataType::Utf8View
}
