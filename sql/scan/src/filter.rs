//! Translates conditions into the filters that storage prunes by and tests on encoded data.

use std::ops::Bound;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, NotExpr};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use drumlin_functions::text_query;
use drumlin_part::{ColumnId, Filter, RowTest, Test};
use recursive::recursive;

use crate::columns::{Columns, Formula, literal};
use crate::error::Result;
use crate::implied::implied_by;
use crate::order::Order;

/// The rows for which every condition is true.
pub(crate) fn translate(conditions: &[PhysicalExprRef], columns: &Columns) -> Result<Filter> {
    let translator = Translator { columns };
    Ok(all_of(conditions.iter().map(|condition| translator.filter(condition, false)).collect::<Result<_>>()?))
}

/// Keeps the same rows as [`translate`] by computing each condition as it stands.
pub(crate) fn translate_plainly(conditions: &[PhysicalExprRef], columns: &Columns) -> Result<Filter> {
    let translator = Translator { columns };
    Ok(Filter::And(conditions.iter().map(|condition| translator.row_by_row(condition)).collect::<Result<_>>()?))
}

struct Translator<'a> {
    columns: &'a Columns,
}

impl Translator<'_> {
    /// The rows for which `expr` is true or, if `negated`, false. NULL is neither.
    #[recursive]
    fn filter(&self, expr: &PhysicalExprRef, negated: bool) -> Result<Filter> {
        if let Some(value) = literal(expr) {
            let keeps_all = *value == ScalarValue::Boolean(Some(!negated));
            return Ok(if keeps_all { Filter::And(vec![]) } else { Filter::Or(vec![]) });
        }
        if let Some(not) = expr.downcast_ref::<NotExpr>() {
            return self.filter(not.arg(), !negated);
        }
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>()
            && matches!(binary.op(), Operator::And | Operator::Or)
        {
            let sides = vec![self.filter(binary.left(), negated)?, self.filter(binary.right(), negated)?];
            return Ok(if (*binary.op() == Operator::And) != negated { all_of(sides) } else { any_of(sides) });
        }
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>()
            && let Some(value) = literal(binary.right()).filter(|value| !value.is_null())
        {
            match (binary.op(), value) {
                (Operator::Eq, ScalarValue::Boolean(Some(wanted))) => {
                    return self.filter(binary.left(), negated == *wanted);
                }
                // It differs from `=` only in being false, and not NULL, for NULL.
                (Operator::IsNotDistinctFrom, _) if !negated && !value.data_type().is_nested() => {
                    let equality = BinaryExpr::new(binary.left().clone(), Operator::Eq, binary.right().clone());
                    return self.filter(&(Arc::new(equality) as _), false);
                }
                _ => {}
            }
        }
        if let Some((subject, test, inverse)) = self.recognize(expr)?
            && let Some(Order { column, map }) = Order::of(subject, self.columns)?
        {
            let test = match map {
                Some(map) => Test::Mapped { map, test: Box::new(test) },
                None => test,
            };
            return Ok(Filter::Column { column, test, negated: negated != inverse });
        }
        let filter = self.computed(expr, negated)?;
        let implied = if negated { Vec::new() } else { implied_by(expr, self.columns) };
        Ok(if implied.is_empty() { filter } else { Filter::And(std::iter::once(filter).chain(implied).collect()) })
    }

    fn computed(&self, expr: &PhysicalExprRef, negated: bool) -> Result<Filter> {
        let (formula, columns) = self.formula(expr)?;
        match columns[..] {
            [column] if !is_volatile(expr) => Ok(Filter::Column { column, test: Test::Opaque(formula), negated }),
            _ if negated => self.row_by_row(&(Arc::new(NotExpr::new(expr.clone())) as _)),
            _ => Ok(Filter::Rows { columns, test: formula }),
        }
    }

    /// For a test that storage knows: what it tests, the test, and whether `expr` is its opposite.
    fn recognize<'e>(&self, expr: &'e PhysicalExprRef) -> Result<Option<(&'e PhysicalExprRef, Test, bool)>> {
        if self.columns.position(expr, false).is_some() {
            return Ok(Some((expr, Test::In(Arc::new(BooleanArray::from(vec![true]))), false)));
        }
        if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            return Ok(Some((test.arg(), Test::IsNull, false)));
        }
        if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            return Ok(Some((test.arg(), Test::IsNull, true)));
        }
        if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let (subject, operator, value) = match (literal(binary.left()), literal(binary.right())) {
                (None, Some(value)) => (binary.left(), Some(*binary.op()), value),
                (Some(value), None) => (binary.right(), binary.op().swap(), value),
                _ => return Ok(None),
            };
            if value.is_null() || !self.compares(subject, &value.data_type())? {
                return Ok(None);
            }
            let test = comparison(operator, value.to_array()?);
            return Ok(test.map(|test| (subject, test, operator == Some(Operator::NotEq))));
        }
        if let Some(list) = expr.downcast_ref::<InListExpr>()
            && let Some(values) = literals(list.list())
            && let Ok(values) = ScalarValue::iter_to_array(values)
            && self.compares(list.expr(), values.data_type())?
        {
            return Ok(Some((list.expr(), Test::one_of(&values)?, list.negated())));
        }
        if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>()
            && let [text, constants @ ..] = call.args()
            && let Some(query) = literals(constants).and_then(|constants| text_query(call.fun(), &constants))
            && self.columns.position(text, false).is_some()
        {
            return Ok(Some((text, Test::Text(Arc::new(query)), false)));
        }
        Ok(None)
    }

    fn compares(&self, subject: &PhysicalExprRef, data_type: &DataType) -> Result<bool> {
        Ok(!data_type.is_nested() && subject.data_type(&self.columns.schema)? == *data_type)
    }

    fn row_by_row(&self, expr: &PhysicalExprRef) -> Result<Filter> {
        let (test, columns) = self.formula(expr)?;
        Ok(Filter::Rows { columns, test })
    }

    fn formula(&self, expr: &PhysicalExprRef) -> Result<(Arc<Formula>, Vec<ColumnId>)> {
        let (formula, positions) = Formula::over_columns(expr, self.columns)?;
        Ok((Arc::new(formula), positions.into_iter().filter_map(|position| self.columns.id(position)).collect()))
    }
}

fn literals(exprs: &[PhysicalExprRef]) -> Option<Vec<ScalarValue>> {
    exprs.iter().map(|expr| literal(expr).cloned()).collect()
}

/// `<>` gives the test for `=`.
fn comparison(operator: Option<Operator>, value: ArrayRef) -> Option<Test> {
    let (low, high) = match operator? {
        Operator::Eq | Operator::NotEq => return Some(Test::In(value)),
        Operator::Lt => (Bound::Unbounded, Bound::Excluded(value)),
        Operator::LtEq => (Bound::Unbounded, Bound::Included(value)),
        Operator::Gt => (Bound::Excluded(value), Bound::Unbounded),
        Operator::GtEq => (Bound::Included(value), Bound::Unbounded),
        _ => return None,
    };
    Some(Test::Range { low, high })
}

/// Flattens, and joins a lower and an upper limit into one range, so that their column is decoded once.
fn all_of(filters: Vec<Filter>) -> Filter {
    let mut flat = Vec::new();
    for filter in filters {
        let pieces = match filter {
            Filter::And(pieces) => pieces,
            other => vec![other],
        };
        for piece in pieces {
            if !flat.iter_mut().any(|earlier| close_range(earlier, &piece)) {
                flat.push(piece);
            }
        }
    }
    Filter::And(flat)
}

fn close_range(open: &mut Filter, limit: &Filter) -> bool {
    let (
        Filter::Column { column, test: Test::Range { low, high }, negated: false },
        Filter::Column { column: other, test: Test::Range { low: other_low, high: other_high }, negated: false },
    ) = (open, limit)
    else {
        return false;
    };
    match (&*low, &*high, other_low, other_high) {
        _ if column != other => return false,
        (Bound::Unbounded, _, _, Bound::Unbounded) => *low = other_low.clone(),
        (_, Bound::Unbounded, Bound::Unbounded, _) => *high = other_high.clone(),
        _ => return false,
    }
    true
}

fn any_of(filters: Vec<Filter>) -> Filter {
    let pieces = |filter| match filter {
        Filter::Or(pieces) => pieces,
        other => vec![other],
    };
    Filter::Or(filters.into_iter().flat_map(pieces).collect())
}

impl RowTest for Formula {
    fn test(&self, columns: &[ArrayRef], rows: usize) -> drumlin_part::Result<BooleanArray> {
        Ok(self.compute(columns.to_vec(), rows)?.as_boolean().clone())
    }
}
