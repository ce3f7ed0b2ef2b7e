//! Guesses of how many rows and distinct values there are. They choose among plans and never change an answer.

use std::collections::HashMap;

use arrow::datatypes::Schema;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use drumlin_binder::plan;

/// What is assumed of a table that does not know its size.
const UNKNOWN_ROWS: f64 = 100_000.0;
const EQUALITY_SELECTIVITY: f64 = 0.1;
const OTHER_SELECTIVITY: f64 = 0.4;

#[derive(Clone, Default)]
pub(super) struct Estimate {
    pub rows: f64,
    /// The rows that all joins so far have made.
    pub joined_rows: f64,
    domains: HashMap<String, Domain>,
}

/// Where a column's values come from, before any filter.
#[derive(Clone, Copy)]
struct Domain {
    /// At most this many differ.
    values: f64,
    table_rows: f64,
}

impl Estimate {
    pub fn of_rows(rows: f64) -> Self {
        Self { rows, ..Self::default() }
    }

    /// `statistics` describe a scan's result, and `table_rows` its table.
    pub fn of_scan(schema: &Schema, statistics: &Statistics, table_rows: Option<usize>) -> Self {
        let rows = statistics.num_rows.get_value().copied().or(table_rows).map_or(UNKNOWN_ROWS, |rows| rows as f64);
        let table_rows = table_rows.map_or(rows, |rows| rows as f64);
        let domain = |column: Option<&ColumnStatistics>| Domain {
            values: column.and_then(distinct_values).unwrap_or(table_rows).min(table_rows),
            table_rows,
        };
        let names = schema.fields().iter().map(|field| field.name().clone());
        Self {
            rows,
            joined_rows: 0.0,
            domains: names.zip((0..).map(|position| domain(statistics.column_statistics.get(position)))).collect(),
        }
    }

    pub fn projected(mut self, results: &[(PhysicalExprRef, String)]) -> Self {
        for (expr, name) in results {
            if let Some(domain) = expr.downcast_ref::<Column>().and_then(|column| self.domains.get(column.name())) {
                self.domains.insert(name.clone(), *domain);
            }
        }
        self
    }

    /// A function of columns has at most as many values as they have combinations.
    fn domain(&self, expr: &Expr) -> Domain {
        let mut found = Domain { values: 1.0, table_rows: 1.0 };
        plan::visit(expr, &mut |part| {
            if let Expr::Column(column) = part {
                let domain = self
                    .domains
                    .get(&column.name)
                    .copied()
                    .unwrap_or(Domain { values: self.rows, table_rows: self.rows });
                found = Domain {
                    values: found.values * domain.values,
                    table_rows: found.table_rows.max(domain.table_rows),
                };
            }
        });
        found
    }

    pub fn grouped(mut self, keys: &[Expr]) -> Self {
        self.rows = keys.iter().map(|key| self.domain(key).values).product::<f64>().min(self.rows).max(1.0);
        self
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
        self.domains.extend(other.domains);
        Self { rows, joined_rows: self.joined_rows + other.joined_rows + rows, domains: self.domains }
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
