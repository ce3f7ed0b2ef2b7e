//! Sorts, limits and windows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Limit, Operator, Sort, SortExpr, Window};
use datafusion::physical_expr::{LexOrdering, Partitioning, PhysicalSortExpr};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_planner::create_window_expr_with_name;
use drumlin_types::{Result, bail};

use super::reach::Reach;
use super::{Flow, Needed, no_rows};
use crate::exec::{self, Order, Ranks, WindowKeys};
use crate::logical::conjuncts;
use crate::planning::{Plan, Planning};

/// The most rows that DataFusion's top-k keeps in its heap, which cannot spill.
const TOP_K_ROWS_MAX: usize = 100_000;

/// The most rows of each partition that are picked out before a window sorts them.
const LEADING_ROWS_MAX: i64 = 100;

impl Flow {
    fn sorted(self, keys: Vec<PhysicalSortExpr>, fetch: Option<usize>) -> Result<Self> {
        let Some(keys) = LexOrdering::new(keys) else { return Ok(Self { is_ordered: true, ..self.gathered() }) };
        // A top-k must sit right on the scan, which then reads little.
        let input = if self.is_large() || fetch.is_some() { self } else { self.gathered() };
        let (order, partitions) = (Order { keys, fetch }, input.partitions());
        Self { is_ordered: true, ..input }.then(|input| {
            let runs: Plan = match fetch {
                Some(..=TOP_K_ROWS_MAX) => {
                    let top = SortExec::new(order.keys.clone(), input);
                    Arc::new(top.with_preserve_partitioning(true).with_fetch(fetch))
                }
                _ => order.clone().sort(input, partitions),
            };
            Ok(if partitions == 1 { runs } else { order.merge(runs) })
        })
    }
}

impl Planning {
    fn sort_keys(&self, keys: &[SortExpr], input: &Flow) -> Result<Vec<PhysicalSortExpr>> {
        let compile = |key: &SortExpr| {
            Ok(PhysicalSortExpr::new(
                self.session.compile(&key.expr, &input.schema())?,
                SortOptions::new(!key.asc, key.nulls_first),
            ))
        };
        keys.iter().filter(|key| key.expr.as_literal().is_none()).map(compile).collect()
    }

    pub(super) async fn sort(&self, sort: &Sort, needed: &Needed<'_>, fetch: Option<usize>) -> Result<Flow> {
        let input = self.lower(&sort.input, &needed.clone().and(sort.expr.iter().map(|key| &key.expr)), None).await?;
        let keys = self.sort_keys(&sort.expr, &input)?;
        input.sorted(keys, fetch.filter(|fetch| *fetch > 0))?.trimmed(needed)
    }

    pub(super) async fn limit(&self, limit: &Limit, needed: &Needed<'_>, wanted: Option<usize>) -> Result<Flow> {
        let count = |count: &Option<Box<Expr>>| {
            Ok::<_, drumlin_types::Error>(count.as_deref().map(|count| self.integer(count)).transpose()?.flatten())
        };
        let Ok(skip) = usize::try_from(count(&limit.skip)?.unwrap_or(0)) else {
            bail!(INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET must not be negative");
        };
        let Ok(fetch) = count(&limit.fetch)?.map(usize::try_from).transpose() else {
            bail!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT must not be negative");
        };
        let fetch = fetch.into_iter().chain(wanted).min();
        if fetch == Some(0) {
            return Ok(no_rows(limit.input.schema().fields(), needed));
        }
        let mut input =
            self.lower(&limit.input, needed, fetch.map(|fetch| fetch.saturating_add(skip))).await?.gathered();
        input.reach = Reach::default();
        input.estimate.rows = input.estimate.rows.min(fetch.map_or(f64::MAX, |fetch| fetch as f64));
        input.then(|input| Ok(Arc::new(GlobalLimitExec::new(input, skip, fetch))))
    }

    /// Only the rows that pass `wanted` need their results.
    pub(super) async fn window(&self, window: &Window, needed: &Needed<'_>, wanted: Option<&Expr>) -> Result<Flow> {
        let fields = window.schema.fields();
        let all = window.window_expr.iter().zip(&fields[fields.len() - window.window_expr.len()..]);
        let calls: Vec<_> = all.filter(|(_, field)| needed.has(field.name())).collect();
        let mut input =
            self.lower(&window.input, &needed.clone().and(calls.iter().map(|(call, _)| *call)), None).await?;
        let Some((Expr::WindowFunction(first), _)) = calls.first() else { return Ok(input) };

        input.reach = Reach::default();
        let partition_by: Vec<_> = first.params.partition_by.iter().map(|key| key.clone().sort(true, false)).collect();
        let keys = self.sort_keys(&[&partition_by[..], &first.params.order_by].concat(), &input)?;
        let partition_by = self.session.compile_all(&first.params.partition_by, &input.schema())?;
        input = if !partition_by.is_empty() && input.is_large() && self.session.options.use_optimizer {
            let order_by = self.sort_keys(&first.params.order_by, &input)?;
            let keys = WindowKeys { partition_by: partition_by.clone(), order_by };
            if let Some(ranks) = wanted_ranks(&calls, wanted).filter(|_| !keys.order_by.is_empty()) {
                input = input.then(|input| Ok(exec::leaders(input, keys.clone(), ranks)))?;
            }
            let hashed = input.repartitioned(Partitioning::Hash(partition_by.clone(), self.session.threads()))?;
            hashed.then(|input| Ok(exec::arrange(input, keys)))?
        } else {
            let is_ordered = input.is_ordered;
            Flow { is_ordered, ..input.sorted(keys, None)? }
        };
        let schema = DFSchema::try_from(input.schema())?;
        let compile = |(call, field): &(&Expr, &FieldRef)| {
            create_window_expr_with_name(call, field.name(), &schema, &self.session.props)
        };
        let calls = calls.iter().map(compile).collect::<Result<_, _>>()?;
        input.then(|input| exec::window(input, partition_by, calls))?.trimmed(needed)
    }
}

/// The first rows of each partition, if `calls` only rank rows and `condition` passes none after those.
fn wanted_ranks(calls: &[(&Expr, &FieldRef)], condition: Option<&Expr>) -> Option<Ranks> {
    let is = |call: &Expr, name: &str| matches!(call, Expr::WindowFunction(function) if function.fun.name() == name);
    if !calls.iter().all(|(call, _)| is(call, "row_number") || is(call, "rank")) {
        return None;
    }
    conjuncts(condition).into_iter().find_map(|condition| {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::Lt | Operator::LtEq, right }) = condition
        else {
            return None;
        };
        let Expr::Cast(rank) = &**left else { return None };
        let (column, ScalarValue::Int64(Some(count @ 1..=LEADING_ROWS_MAX))) =
            (rank.expr.try_as_col()?, right.as_literal()?)
        else {
            return None;
        };
        let (call, _) = calls.iter().find(|(_, field)| *field.name() == column.name)?;
        Some(Ranks { count: *count as usize, with_ties: is(call, "rank") })
    })
}
