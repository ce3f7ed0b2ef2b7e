//! Functions that keep the order of a column, so that the column's bounds give theirs.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use drumlin_functions::{Hint, QueryContext, ZoneSource, hint};
use itertools::Itertools;

#[derive(Debug)]
pub(crate) struct Monotonic {
    function: Arc<dyn PhysicalExpr>,
    /// Of the one column.
    input: SchemaRef,
}

impl Monotonic {
    /// With the name of the column, if `expr` is such a function.
    pub fn of<'a>(expr: &'a Expr, schema: &Schema, session: &dyn Session) -> Option<(&'a String, Self)> {
        let context = session.config_options().extensions.get::<QueryContext>();
        let is_fixed = |source| match source {
            ZoneSource::Connection => context.is_some_and(|context| context.format.zone.fixed_offset().is_some()),
            ZoneSource::Declared(zone) => zone.fixed_offset().is_some(),
            ZoneSource::FirstArgument => false,
        };
        let mut inner = expr;
        while let Expr::ScalarFunction(call) = inner {
            match hint(&call.func)? {
                Hint::Monotonic => {}
                Hint::MonotonicInFixedZone(zone) | Hint::MonotonicInLocalTime(zone) if is_fixed(zone) => {}
                _ => return None,
            }
            inner = call.args.iter().filter(|argument| argument.as_literal().is_none()).exactly_one().ok()?;
        }
        let name = &inner.try_as_col()?.name;
        let input = Arc::new(schema.project(&[schema.index_of(name).ok()?]).ok()?);
        let columns = DFSchema::try_from(Arc::clone(&input)).ok()?;
        Some((name, Self { function: create_physical_expr(expr, &columns, session.execution_props()).ok()?, input }))
    }

    /// `None` if the function fails on the bound, which need not be a value that occurs.
    pub fn apply(&self, bound: &ScalarValue) -> Option<ScalarValue> {
        let batch = RecordBatch::try_new(Arc::clone(&self.input), vec![bound.to_array().ok()?]).ok()?;
        ScalarValue::try_from_array(&self.function.evaluate(&batch).ok()?.into_array(1).ok()?, 0).ok()
    }
}
