//! Keys that combine several text columns, such as `service || '/' || level`. Rows are grouped by the codes of the
//! parts, and the key is computed once for each group.

use arrow::array::ArrayRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use crate::columns::{Columns, Formula, literal};
use crate::error::Result;
use crate::operand::is_of_one_text;

/// For each key, its formula and the positions of its inputs among the parts.
pub(super) struct Composites(Vec<(Formula, Vec<usize>)>);

impl Composites {
    /// Also gives the parts to group by. A key that is not composite is one part.
    pub fn split(keys: &[PhysicalExprRef], columns: &Columns) -> Result<(Self, Vec<PhysicalExprRef>)> {
        let (mut formulas, mut parts) = (Vec::new(), Vec::new());
        for key in keys {
            let is_composite = collect_columns(key).len() > 1 && !is_volatile(key) && is_made_of_texts(key, columns);
            let (formula, inputs) = Formula::cut(key, columns, &|part| !is_composite || is_of_one_text(part, columns))?;
            formulas.push((formula, (parts.len()..parts.len() + inputs.len()).collect()));
            parts.extend(inputs);
        }
        Ok((Self(formulas), parts))
    }

    pub fn compute(&self, parts: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let key = |(formula, inputs): &(Formula, Vec<usize>)| {
            formula.compute(inputs.iter().map(|&input| parts[input].clone()).collect(), rows)
        };
        self.0.iter().map(key).collect()
    }
}

/// A function computes all of its arguments, so none of them fails any sooner for being computed ahead. Only text and
/// truth values are parts: grouping must not join values that a function can tell apart, as it does 0 and -0.
#[recursive::recursive]
fn is_made_of_texts(expr: &PhysicalExprRef, columns: &Columns) -> bool {
    use arrow::datatypes::DataType::{Boolean, Utf8View};
    if is_of_one_text(expr, columns) {
        return matches!(expr.data_type(&columns.schema), Ok(Utf8View | Boolean));
    }
    let call = expr.downcast_ref::<ScalarFunctionExpr>();
    literal(expr).is_some() || call.is_some_and(|call| call.args().iter().all(|part| is_made_of_texts(part, columns)))
}
