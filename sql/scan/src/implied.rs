//! Filters that follow from a condition on an array, a map or JSON, and that can rule out granules where the condition
//! itself cannot. The condition is still tested on the rows that they leave.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use drumlin_part::{ColumnId, Filter, IndexKind, RowTest, Test};
use drumlin_types::json::{Json, JsonKind};

use crate::columns::{Columns, literal};
use crate::json_paths::{for_each_scalar, json_part};

/// Filters that keep every row for which `condition` is true.
pub(crate) fn implied_by(condition: &PhysicalExprRef, columns: &Columns) -> Vec<Filter> {
    let of_call = |(name, subject, constant): (&str, &PhysicalExprRef, &ScalarValue)| match (name, constant) {
        ("@>", ScalarValue::Utf8View(Some(part))) => at_paths(subject, Json::trusted(part), columns),
        _ => {
            let list = columns.id(columns.position(subject, false)?)?;
            Some(
                elements_needed(name, constant)?
                    .into_iter()
                    .filter_map(|one_of| holds(list, one_of, columns))
                    .collect(),
            )
        }
    };
    call_with_constant(condition).map_or_else(|| of_map_entry(condition, columns), of_call).unwrap_or_default()
}

fn call_with_constant(expr: &PhysicalExprRef) -> Option<(&str, &PhysicalExprRef, &ScalarValue)> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let [subject, constant] = call.args() else { return None };
    Some((call.name(), subject, literal(constant).filter(|constant| !constant.is_null())?))
}

/// An array passes the function's test only if it holds a value from each of these lists.
fn elements_needed(function: &str, constant: &ScalarValue) -> Option<Vec<ArrayRef>> {
    Some(match (function, constant) {
        ("has", _) => vec![constant.to_array().ok()?],
        ("hasAny" | "&&", ScalarValue::List(lists)) => vec![lists.value(0)],
        ("hasAll" | "@>", ScalarValue::List(lists)) => {
            let values = lists.value(0);
            (0..values.len()).map(|value| values.slice(value, 1)).collect()
        }
        _ => return None,
    })
}

/// `map[key] = 'text'`, with an index on `mapKeys(map)` or `mapValues(map)`. A missing key gives the empty text.
fn of_map_entry(condition: &PhysicalExprRef, columns: &Columns) -> Option<Vec<Filter>> {
    let equality = condition.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Eq)?;
    let ("lookup" | "lookup_or_null", map, key) = call_with_constant(equality.left())? else { return None };
    let value =
        literal(equality.right()).filter(|value| value.try_as_str().flatten().is_some_and(|v| !v.is_empty()))?;
    let in_field = |(function, wanted): (&str, &ScalarValue)| {
        let is_field = |derived: &PhysicalExprRef| {
            let call = derived.downcast_ref::<ScalarFunctionExpr>();
            call.is_some_and(|call| call.name() == function && call.args() == std::slice::from_ref(map))
        };
        holds(columns.find_derived(is_field)?, wanted.to_array().ok()?, columns)
    };
    Some([("fields1", key), ("fields2", value)].into_iter().filter_map(in_field).collect())
}

/// `None` unless a Bloom filter on the list can answer.
fn holds(list: ColumnId, one_of: ArrayRef, columns: &Columns) -> Option<Filter> {
    use IndexKind::{BloomFilter, NgramBloomFilter, TokenBloomFilter};
    let DataType::List(element) = columns.layout.data_type(list).ok()? else { return None };
    let is_indexed = columns.layout.indexes.iter().any(|index| {
        index.columns.contains(&list)
            && matches!(index.kind, BloomFilter { .. } | TokenBloomFilter { .. } | NgramBloomFilter { .. })
    });
    let is_comparable = element.data_type() == one_of.data_type() && !one_of.data_type().is_nested();
    (is_indexed && is_comparable && one_of.null_count() == 0).then(|| Filter::Column {
        column: list,
        test: Test::Opaque(Arc::new(MayHold(one_of))),
        negated: false,
    })
}

/// Speaks to the indexes alone, and passes every row.
#[derive(Debug)]
struct MayHold(ArrayRef);

impl RowTest for MayHold {
    fn test(&self, _columns: &[ArrayRef], rows: usize) -> drumlin_part::Result<BooleanArray> {
        Ok(BooleanArray::new(BooleanBuffer::new_set(rows), None))
    }

    fn required_elements(&self) -> Option<ArrayRef> {
        Some(self.0.clone())
    }
}

/// `document @> part`: each string and boolean of the part is the text at its path. Equal numbers may differ as text.
fn at_paths(document: &PhysicalExprRef, part: Json, columns: &Columns) -> Option<Vec<Filter>> {
    let (document, prefix) = json_part(document)?;
    let mut filters = Vec::new();
    for_each_scalar(part, &mut Vec::new(), &mut |keys, value| {
        let path: Vec<String> = prefix.iter().cloned().chain(keys.iter().map(|key| key.to_string())).collect();
        if matches!(value.kind(), JsonKind::String | JsonKind::Bool)
            && let Some(column) = columns.path_position(document, path).and_then(|position| columns.id(position))
        {
            let test = Test::In(Arc::new(StringViewArray::from_iter([value.to_text()])));
            filters.push(Filter::Column { column, test, negated: false });
        }
    });
    Some(filters)
}
