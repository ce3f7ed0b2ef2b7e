//! Computes expressions on a granule's encoded values: a function of one column runs once for a
//! constant, once per run, and once per entry for a dictionary.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::CaseExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use drumlin_functions::Hint;
use drumlin_part::{ColumnId, LengthUnit};
use recursive::recursive;

use crate::columns::{Columns, Formula, hinted_call, literal};
use crate::condition::Condition;
use crate::error::Result;
use crate::granule::Granule;
use crate::scan::Scan;
use crate::steps::Steps;
use crate::vector::{Runs, Vector};

/// With more branches, testing each on all rows costs more than leaving CASE to test the rows that are still open.
const TESTED_BRANCHES_MAX: usize = 32;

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
    /// `plain` serves the rows that have not made a part yet.
    Condition {
        condition: Condition,
        plain: Box<Operand>,
    },
    /// `plain` serves the granules in which the value changes.
    Steps {
        steps: Steps,
        plain: Box<Operand>,
    },
    OfOne {
        function: Function,
        input: Box<Operand>,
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

/// A formula with one input.
pub(crate) struct Function {
    formula: Formula,
    mapped: Option<MappedEntries>,
}

/// A function's values for the dictionary in use.
struct MappedEntries {
    entries: ArrayRef,
    /// Rows are computed one by one until there were as many as entries, so that few rows stay cheap.
    rows_seen: usize,
    /// `Some(None)`: the function fails on an entry, which no selected row need have.
    values: Option<Option<ArrayRef>>,
}

impl Operand {
    pub fn for_each(exprs: &[PhysicalExprRef], scan: &Arc<Scan>) -> Result<Vec<Self>> {
        exprs.iter().map(|expr| Self::new(expr, scan)).collect()
    }

    #[recursive]
    pub fn new(expr: &PhysicalExprRef, scan: &Arc<Scan>) -> Result<Self> {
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
        let branch_conditions = branch_conditions(expr);
        let is_tested = |part: &PhysicalExprRef| {
            branch_conditions.iter().any(|condition| Arc::ptr_eq(condition, part))
                && Condition::new(part, scan)
                    .is_ok_and(|found| found.is_some_and(|it| !has_one_column || it.searches_text()))
        };
        let is_input = |part: &PhysicalExprRef| {
            let is_special = || columns.position(part, true).is_some() || text_length(part, columns).is_some();
            !Arc::ptr_eq(part, expr)
                && (is_special() || is_tested(part) || !has_one_column && is_of_one_text(part, columns))
        };
        let (formula, parts) = Formula::cut(expr, columns, &is_input)?;
        // A part that the expression also uses as a value must keep its NULLs.
        let is_only_tested = |part: &PhysicalExprRef| {
            is_tested(part) && uses(expr, part) == branch_conditions.iter().filter(|it| (**it).eq(part)).count()
        };
        let input = |part| if is_only_tested(part) { Self::truth(part, scan) } else { Self::new(part, scan) };
        let mut inputs = parts.iter().map(input).collect::<Result<Vec<_>>>()?;
        let computes_ahead = inputs.iter().any(|input| {
            !matches!(input, Self::Constant(_) | Self::Column(_) | Self::RowAddress | Self::TextLength { .. })
        });
        let fast = match inputs.len() {
            1 => Self::OfOne { function: Function { formula, mapped: None }, input: Box::new(inputs.remove(0)) },
            _ => Self::RowByRow { formula, inputs },
        };
        let computed = if computes_ahead { Self::Attempt { fast: Box::new(fast), plain: plain()? } } else { fast };
        Ok(match Steps::new(expr, scan)? {
            Some(steps) => Self::Steps { steps, plain: Box::new(computed) },
            None => computed,
        })
    }

    /// For a condition of which it only matters whether it is true: NULL may come out as false.
    pub fn truth(expr: &PhysicalExprRef, scan: &Arc<Scan>) -> Result<Self> {
        let plain = Self::new(expr, scan)?;
        Ok(match Condition::new(expr, scan)? {
            Some(condition) => Self::Condition { condition, plain: Box::new(plain) },
            None => plain,
        })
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
            Self::Condition { condition, plain } => match condition.test(granule)? {
                Some(passed) => Ok(passed),
                None => plain.vector(granule),
            },
            Self::Steps { steps, plain } => match steps.value(granule)? {
                Some(value) => Ok(Vector::Constant(value)),
                None => plain.vector(granule),
            },
            Self::OfOne { function, input } => match input.runs(granule)? {
                Some(runs) => function.of_runs(runs)?.expand(),
                None => function.of(input.vector(granule)?, rows),
            },
            Self::RowByRow { formula, inputs } => {
                Ok(Vector::Plain(formula.compute(Self::arrays(inputs, granule)?, rows)?))
            }
            Self::Attempt { fast, plain } => fast.vector(granule).or_else(|_| plain.vector(granule)),
        }
    }

    /// The same values as `vector`, where they can be had run by run.
    pub fn runs(&mut self, granule: &mut Granule) -> Result<Option<Runs>> {
        match self {
            Self::Constant(value) => Ok(Some(Runs::of_one(value.clone(), granule.rows()))),
            Self::Steps { steps, plain } => match steps.value(granule)? {
                Some(value) => Ok(Some(Runs::of_one(value, granule.rows()))),
                None => plain.runs(granule),
            },
            Self::Column(id) => granule.runs(*id),
            Self::OfOne { function, input } => input.runs(granule)?.map(|runs| function.of_runs(runs)).transpose(),
            Self::Attempt { fast, .. } => Ok(fast.runs(granule).unwrap_or(None)),
            _ => Ok(None),
        }
    }
}

impl Function {
    fn of_runs(&mut self, Runs { ends, values }: Runs) -> Result<Runs> {
        Ok(Runs { values: self.of(values, ends.len())?, ends })
    }

    fn of(&mut self, input: Vector, rows: usize) -> Result<Vector> {
        if let Vector::Constant(value) = input {
            return Ok(Vector::Constant(self.formula.compute(vec![value], 1)?));
        }
        if let Vector::Coded { codes, entries } = &input
            && let Some(entries) = self.of_entries(entries, rows)
        {
            return Ok(Vector::Coded { codes: codes.clone(), entries });
        }
        Ok(Vector::Plain(self.formula.compute(vec![input.into_array(rows)?], rows)?))
    }

    fn of_entries(&mut self, entries: &ArrayRef, rows: usize) -> Option<ArrayRef> {
        self.mapped.take_if(|kept| !Arc::ptr_eq(&kept.entries, entries));
        let kept =
            self.mapped.get_or_insert_with(|| MappedEntries { entries: entries.clone(), rows_seen: 0, values: None });
        kept.rows_seen += rows;
        if kept.rows_seen < entries.len() {
            return None;
        }
        kept.values.get_or_insert_with(|| self.formula.compute(vec![entries.clone()], entries.len()).ok()).clone()
    }
}

/// What follows WHEN in each CASE of the expression, unless there are many.
fn branch_conditions(expr: &PhysicalExprRef) -> Vec<&PhysicalExprRef> {
    let cases = parts(expr).filter_map(|part| part.downcast_ref::<CaseExpr>()).filter(|case| case.expr().is_none());
    let conditions: Vec<_> = cases.flat_map(CaseExpr::when_then_expr).map(|(condition, _)| condition).collect();
    if conditions.len() > TESTED_BRANCHES_MAX { Vec::new() } else { conditions }
}

fn uses(expr: &PhysicalExprRef, wanted: &PhysicalExprRef) -> usize {
    parts(expr).filter(|part| (*part).eq(wanted)).count()
}

fn parts(expr: &PhysicalExprRef) -> impl Iterator<Item = &PhysicalExprRef> {
    let mut pending = vec![expr];
    std::iter::from_fn(move || pending.pop().inspect(|part| pending.extend(part.children())))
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

pub(crate) fn is_of_one_text(expr: &PhysicalExprRef, columns: &Columns) -> bool {
    let used = collect_columns(expr);
    used.len() == 1 && used.iter().all(|column| is_text(column.index(), columns))
}

fn is_text(position: usize, columns: &Columns) -> bool {
    *columns.schema.field(position).data_type() == DataType::Utf8View
}
