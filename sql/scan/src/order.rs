//! Expressions that follow the order of a column, so that its bounds give theirs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use drumlin_functions::{Hint, QueryContext, ZoneSource};
use drumlin_part::{ColumnId, MonotonicMap, Side};
use drumlin_types::Zone;
use drumlin_types::datetime::{DAY, is_finite};

use crate::columns::{Columns, Formula, hinted_call, literal};
use crate::error::Result;

/// More than any zone's offset and any jump of its clocks together.
const CLOCK_CHANGE_MAX: i64 = 2 * DAY;

/// The way from a column to an expression.
#[derive(Debug)]
pub(crate) struct Order {
    pub column: ColumnId,
    /// `None` if the expression is the column.
    pub map: Option<Arc<OrderedFormula>>,
}

#[derive(Debug)]
pub(crate) struct OrderedFormula {
    formula: Formula,
    /// The zone of a function of local time, which may step back where the zone's clocks are changed.
    changing_zone: Option<Zone>,
}

impl Order {
    pub fn of(expr: &PhysicalExprRef, columns: &Columns) -> Result<Option<Self>> {
        let id = |expr| columns.position(expr, false).and_then(|position| columns.id(position));
        if let Some(column) = id(expr) {
            return Ok(Some(Self { column, map: None }));
        }
        let mut inner = expr;
        while let Some((hint, argument)) = hinted_call(inner) {
            let zone = match hint {
                Hint::Monotonic | Hint::CanonicalKey => Some(Zone::UTC),
                Hint::MonotonicWithPositiveOperand if has_positive_operand(inner) => Some(Zone::UTC),
                Hint::MonotonicInLocalTime(source) => zone_of(inner, source),
                Hint::MonotonicInFixedZone(source) => {
                    zone_of(inner, source).filter(|zone| zone.fixed_offset().is_some())
                }
                _ => None,
            };
            let Some(zone) = zone else { break };
            let changing_zone = zone.fixed_offset().is_none().then_some(zone);
            match id(argument) {
                // Storage compares floats as their canonical keys do, and other types that need a key otherwise.
                Some(column) if hint == Hint::CanonicalKey => {
                    let data_type = argument.data_type(&columns.schema)?;
                    let is_same = Arc::ptr_eq(inner, expr) && expr.data_type(&columns.schema)? == data_type;
                    return Ok((is_same && data_type.is_floating()).then_some(Self { column, map: None }));
                }
                Some(column) => {
                    let (formula, _) = Formula::cut(expr, columns, &|part| Arc::ptr_eq(part, argument))?;
                    return Ok(Some(Self { column, map: Some(Arc::new(OrderedFormula { formula, changing_zone })) }));
                }
                // Only a column's own bounds tell how near a change of the clocks its values are.
                None if changing_zone.is_some() => break,
                None => inner = argument,
            }
        }
        Ok(None)
    }
}

fn has_positive_operand(expr: &PhysicalExprRef) -> bool {
    use ScalarValue::{Int16, Int32, Int64};
    let operand = expr.downcast_ref::<ScalarFunctionExpr>().and_then(|call| literal(call.args().get(1)?));
    matches!(operand, Some(Int16(Some(1..)) | Int32(Some(1..)) | Int64(Some(1..))))
}

fn zone_of(expr: &PhysicalExprRef, source: ZoneSource) -> Option<Zone> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    match source {
        ZoneSource::Declared(zone) => Some(zone),
        ZoneSource::Connection => Some(call.config_options().extensions.get::<QueryContext>()?.format.zone),
        ZoneSource::FirstArgument => Zone::parse(literal(call.args().first()?)?.try_as_str()??).ok(),
    }
}

impl MonotonicMap for OrderedFormula {
    fn map(&self, values: &ArrayRef) -> drumlin_part::Result<ArrayRef> {
        Ok(self.formula.compute(vec![values.clone()], values.len())?)
    }

    /// A bound near a change of the clocks is first moved outward, past all that the change can reach.
    fn map_bounds(&self, bounds: &ArrayRef, side: Side) -> drumlin_part::Result<ArrayRef> {
        let Some(zone) = self.changing_zone else { return self.map(bounds) };
        let times = bounds.as_primitive_opt::<TimestampMicrosecondType>();
        let times = times.ok_or_else(|| drumlin_part::Error::Invalid("local time needs a timestamp".to_owned()))?;
        let outward = if side == Side::Lower { -2 * CLOCK_CHANGE_MAX } else { 2 * CLOCK_CHANGE_MAX };
        let is_near_change = |time: i64| {
            let offset = |distance: i64| zone.offset_at(time.saturating_add(distance));
            is_finite(time) && (offset(-CLOCK_CHANGE_MAX) != offset(0) || offset(CLOCK_CHANGE_MAX) != offset(0))
        };
        let moved = times.unary::<_, TimestampMicrosecondType>(|time| match is_near_change(time) {
            true => time.saturating_add(outward),
            false => time,
        });
        self.map(&(Arc::new(moved.with_data_type(bounds.data_type().clone())) as ArrayRef))
    }
}
