//! The nodes that run on our own operators.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, RecursiveQuery};
use drumlin_binder::plan::{Operation, OperationKind, Subquery, SubqueryKind};
use drumlin_types::{Result, bail};

use super::source::held;
use super::{Flow, Needed};
use crate::exec::{self, Lateral, Series};
use crate::planning::{Mode, Planning};

/// The rows from which `numbers` is made on all threads, and no longer comes in order.
const PARALLEL_SERIES_ROWS_MIN: u64 = 1 << 20;
/// How many rows each row is guessed to make when it is expanded or joined laterally, and a recursion in all its rounds.
const GROWTH: f64 = 10.0;

impl Planning {
    pub(super) async fn operation(
        &self,
        operation: &Operation,
        needed: &Needed<'_>,
        fetch: Option<usize>,
    ) -> Result<Flow> {
        let Operation { kind, exprs, input, added, .. } = operation;
        match (kind, input) {
            (OperationKind::Series { in_order }, _) => {
                self.series(exprs, *in_order || fetch.is_some(), needed.schema(added))
            }
            (OperationKind::Shared(shared), _) => {
                let rows = self.shared_rows(shared).await?;
                let held_at =
                    |position: usize| rows.schema().index_of(shared.plan.schema().field(position).name()).ok();
                let (positions, count) = (needed.positions(added).into_iter().map(held_at).collect(), rows.row_count());
                Ok(Flow::new(rows.scan(positions, needed.schema(added)), count as f64))
            }
            (OperationKind::WorkTable(name), _) if let Some(flow) = self.lowered.get(name) => {
                flow.clone().trimmed(needed)
            }
            (OperationKind::WorkTable(name), _) => match self.work_tables.get(name) {
                Some(rows) => Ok(held(Arc::clone(rows), added, needed)),
                None => bail!(INTERNAL_ERROR, "the recursive query {name} is not running"),
            },
            (OperationKind::Expand { keep_empty, .. }, Some(input)) => {
                let (mut input, kept, schema) = self.extended(input, exprs, added, needed).await?;
                input.estimate.rows *= GROWTH;
                let lists = self.session.compile_all(exprs, &input.schema())?;
                input.then(|input| Ok(exec::expand(input, kept, lists, *keep_empty, schema)))?.trimmed(needed)
            }
            (OperationKind::Lateral { keep_empty }, Some(input)) => {
                let Some((subquery, arguments)) = Subquery::of(&exprs[0]) else {
                    bail!(INTERNAL_ERROR, "a lateral join has no subquery")
                };
                let (mut input, kept, schema) = self.extended(input, exprs, added, needed).await?;
                input.estimate.rows *= if subquery.kind == SubqueryKind::Rows { GROWTH } else { 1.0 };
                let lateral = Lateral {
                    planning: self.clone(),
                    call: exprs[0].clone(),
                    arguments: self.session.compile_all(arguments, &input.schema())?,
                    guard: self.session.compile_all(exprs.get(1), &input.schema())?.pop(),
                    keep_empty: *keep_empty,
                    kept,
                    schema,
                };
                input.then(|input| Ok(lateral.plan(input)))?.trimmed(needed)
            }
            (_, None) => bail!(INTERNAL_ERROR, "{kind:?} has no input"),
        }
    }

    /// The input of an operator that adds columns, the positions of its columns to keep, and the schema of the result.
    async fn extended(
        &self,
        input: &LogicalPlan,
        exprs: &[Expr],
        added: &[FieldRef],
        needed: &Needed<'_>,
    ) -> Result<(Flow, Vec<usize>, SchemaRef)> {
        let input = self.lower(input, &needed.clone().and(exprs), None).await?;
        let kept = needed.positions(input.schema().fields());
        let fields = needed.schema(input.schema().fields()).fields().to_vec();
        // The scan's columns may be declared NOT NULL, and an outer join adds NULLs.
        let added = added.iter().map(|field| Arc::new(field.as_ref().clone().with_nullable(true)));
        Ok((input, kept, Arc::new(Schema::new(fields.into_iter().chain(added).collect::<Vec<_>>()))))
    }

    fn series(&self, bounds: &[Expr], in_order: bool, schema: SchemaRef) -> Result<Flow> {
        let series = match bounds.iter().map(|bound| self.integer(bound)).collect::<Result<Vec<_>>>()?[..] {
            [Some(first), Some(last), Some(step)] => Series::new(first, last, step)?,
            _ => Series::default(),
        };
        let partitions = if in_order || series.length < PARALLEL_SERIES_ROWS_MIN { 1 } else { self.session.threads() };
        Ok(Flow::new(series.plan(schema, partitions, self.session.batch_rows()), series.length as f64))
    }

    /// The value of a `bigint` expression without columns. EXPLAIN takes what it would have to run for NULL.
    pub(super) fn integer(&self, expr: &Expr) -> Result<Option<i64>> {
        if self.mode == Mode::Explain && expr.as_literal().is_none() {
            return Ok(None);
        }
        match self.session.evaluate(expr)? {
            ScalarValue::Int64(value) => Ok(value),
            other => bail!(INTERNAL_ERROR, "{other} is not a bigint"),
        }
    }

    pub(super) async fn recursive_query(&self, query: &RecursiveQuery, needed: &Needed<'_>) -> Result<Flow> {
        let first = self.lower_in_order(&query.static_term, query.schema.fields()).await?.gathered();
        let rows = first.estimate.rows * GROWTH;
        Flow::new(exec::recursion(query.clone(), first.plan, self.clone()), rows).trimmed(needed)
    }
}
