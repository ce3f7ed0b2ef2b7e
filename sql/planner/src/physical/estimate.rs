//! Guesses of how many rows and distinct values there are. They choose among plans and never change an answer.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::ColumnStatistics;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use drumlin_scan::ScanStatistics;
use drumlin_types::Result;

use crate::planning::Plan;

/// What is assumed of a table that does not know its size.
const UNKNOWN_ROWS: f64 = 100_000.0;
const EQUALITY_SELECTIVITY: f64 = 0.1;
const OTHER_SELECTIVITY: f64 = 0.4;

#[derive(Clone, Default)]
pub(super) struct Estimate {
    pub rows: f64,
    /// The rows that all joins so far have made.
    pub joined_rows: f64,
    origins: HashMap<String, Arc<Origin>>,
}

/// The column of a table that some values come from.
struct Origin {
    field: FieldRef,
    table_rows: f64,
    distinct: Option<f64>,
    /// Asked only when a choice depends on it.
    count_distinct: Arc<CountDistinct>,
}

type CountDistinct = dyn Fn(&str) -> Option<f64> + Send + Sync;

/// What an expression's values are drawn from, before any filter.
#[derive(Clone, Copy)]
struct Domain {
    /// At most this many differ.
    values: f64,
    table_rows: f64,
}

impl Origin {
    fn domain(&self) -> Domain {
        let distinct = self.distinct.or_else(|| (self.count_distinct)(self.field.name()));
        Domain { values: distinct.unwrap_or(self.table_rows).min(self.table_rows), table_rows: self.table_rows }
    }
}

impl Estimate {
    pub fn of_rows(rows: f64) -> Self {
        Self { rows, ..Self::default() }
    }

    /// `table_rows` is what the provider knows of the scan's table. With `samples`, the conditions are tried on some rows.
    pub fn of_scan(scan: &Plan, table_rows: Option<usize>, samples: bool) -> Result<Self> {
        let (statistics, stored) = (scan.partition_statistics(None)?, ScanStatistics::of(scan));
        let guessed = statistics.num_rows.get_value().copied().or(table_rows).map_or(UNKNOWN_ROWS, |rows| rows as f64);
        let rows = stored.as_ref().filter(|_| samples).and_then(|stored| stored.matching_rows()).unwrap_or(guessed);
        let table_rows = stored.as_ref().map_or(table_rows.map_or(rows, |rows| rows as f64), |it| it.table_rows());
        let count_distinct: Arc<CountDistinct> = Arc::new(move |column| stored.as_ref()?.distinct_values(column));
        let origin = |(position, field): (usize, &FieldRef)| {
            let distinct = statistics.column_statistics.get(position).and_then(distinct_values);
            let origin =
                Origin { field: Arc::clone(field), table_rows, distinct, count_distinct: Arc::clone(&count_distinct) };
            (field.name().clone(), Arc::new(origin))
        };
        Ok(Self { rows, joined_rows: 0.0, origins: scan.schema().fields().iter().enumerate().map(origin).collect() })
    }

    pub fn projected(mut self, results: &[(PhysicalExprRef, String)]) -> Self {
        for (expr, name) in results {
            if let Some(origin) = expr.downcast_ref::<Column>().and_then(|column| self.origins.get(column.name())) {
                self.origins.insert(name.clone(), Arc::clone(origin));
            }
        }
        self
    }

    /// A function of columns has at most as many values as they have combinations. Most functions of a time round it.
    fn domain(&self, expr: &Expr) -> Domain {
        let mut found = Domain { values: 1.0, table_rows: 1.0 };
        for column in expr.column_refs() {
            let origin = self.origins.get(&column.name);
            let Domain { mut values, table_rows } =
                origin.map_or(Domain { values: self.rows, table_rows: self.rows }, |origin| origin.domain());
            if expr.try_as_col().is_none() && origin.is_some_and(|origin| origin.field.data_type().is_temporal()) {
                values = values.sqrt();
            }
            found = Domain { values: found.values * values, table_rows: found.table_rows.max(table_rows) };
        }
        found
    }

    /// How many groups the rows make.
    pub fn groups<'e>(&self, keys: impl IntoIterator<Item = &'e Expr>) -> f64 {
        keys.into_iter().map(|key| self.domain(key).values).product::<f64>().min(self.rows).max(1.0)
    }

    /// The pairs of rows with equal `keys`, supposing that one side's key is unique in its table and the other refers to it.
    pub fn matches(&self, right: &Self, keys: &[(&Expr, &Expr)]) -> f64 {
        let (mut values, mut left_rows, mut right_rows) = (1.0, 1.0_f64, 1.0_f64);
        for (left_key, right_key) in keys {
            let (left, right) = (self.domain(left_key), right.domain(right_key));
            values *= left.values.min(right.values);
            (left_rows, right_rows) = (left_rows.max(left.table_rows), right_rows.max(right.table_rows));
        }
        self.rows * right.rows / left_rows.min(right_rows).min(values).max(1.0)
    }

    pub fn joined(mut self, other: Self, rows: f64) -> Self {
        self.origins.extend(other.origins);
        Self { rows, joined_rows: self.joined_rows + other.joined_rows + rows, origins: self.origins }
    }
}

fn distinct_values(column: &ColumnStatistics) -> Option<f64> {
    let span = || column.max_value.get_value()?.distance(column.min_value.get_value()?).filter(|_| is_discrete(column));
    column.distinct_count.get_value().copied().or_else(|| span()?.checked_add(1)).map(|values| values as f64)
}

fn is_discrete(column: &ColumnStatistics) -> bool {
    column.min_value.get_value().is_some_and(|value| value.data_type().is_integer())
}

/// The share of rows that pass `condition`.
#[recursive::recursive]
pub(super) fn selectivity(condition: &Expr) -> f64 {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => selectivity(left) * selectivity(right),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            (selectivity(left) + selectivity(right)).min(1.0)
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Eq, .. }) | Expr::IsNull(_) => EQUALITY_SELECTIVITY,
        Expr::BinaryExpr(BinaryExpr { op: Operator::NotEq, .. }) | Expr::IsNotNull(_) => 1.0 - EQUALITY_SELECTIVITY,
        Expr::Not(inner) => (1.0 - selectivity(inner)).max(EQUALITY_SELECTIVITY),
        _ => OTHER_SELECTIVITY,
    }
}
