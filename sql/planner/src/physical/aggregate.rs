//! Aggregation, in a partial and a final stage when the input has several partitions.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, Expr};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use drumlin_binder::plan;
use drumlin_types::Result;

use super::{Flow, Needed};
use crate::exec::guard_junctions;
use crate::planning::Planning;
use crate::session::QuerySession;

impl QuerySession {
    /// An aggregate function, and its FILTER.
    pub(crate) fn compile_aggregate(
        &self,
        call: &Expr,
        name: &str,
        input: &SchemaRef,
    ) -> Result<(Arc<AggregateFunctionExpr>, Option<PhysicalExprRef>)> {
        let schema = DFSchema::try_from(Arc::clone(input))?;
        let lowered = LoweredAggregateBuilder::new(call, &schema, input, &self.props).with_name(name).build()?;
        let arguments = lowered.aggregate.expressions().into_iter().map(guard_junctions).collect::<Result<Vec<_>>>()?;
        let guarded = (arguments != lowered.aggregate.expressions())
            .then(|| lowered.aggregate.with_new_expressions(arguments, Vec::new()));
        Ok((guarded.flatten().map_or(lowered.aggregate, Arc::new), lowered.filter.map(guard_junctions).transpose()?))
    }
}

impl Planning {
    pub(super) async fn aggregate(&self, aggregate: &Aggregate, needed: &Needed<'_>) -> Result<Flow> {
        let (key_fields, call_fields) = aggregate.schema.fields().split_at(aggregate.group_expr.len());
        let calls: Vec<_> = aggregate
            .aggr_expr
            .iter()
            .zip(call_fields)
            .filter(|(call, field)| needed.has(field.name()) || call.is_volatile())
            .collect();
        if calls.is_empty() && key_fields.is_empty() {
            return self.lower(&plan::one_row(), needed, None).await;
        }
        let of_input = Needed::default().and(&aggregate.group_expr).and(calls.iter().map(|(call, _)| *call));
        let input = self.lower(&aggregate.input, &of_input, None).await?;
        let schema = input.schema();

        let names = key_fields.iter().map(|field| field.name().clone());
        let keys: Vec<_> = self.session.compile_all(&aggregate.group_expr, &schema)?.into_iter().zip(names).collect();
        let estimate = input.estimate.clone().grouped(&aggregate.group_expr).projected(&keys);
        let keys = if keys.is_empty() {
            PhysicalGroupBy::new(Vec::new(), Vec::new(), Vec::new(), false)
        } else {
            PhysicalGroupBy::new_single(keys)
        };
        let compiled = calls.iter().map(|(call, field)| self.session.compile_aggregate(call, field.name(), &schema));
        let (functions, filters): (Vec<_>, Vec<_>) = compiled.collect::<Result<_>>()?;
        let stage = |mode, keys: PhysicalGroupBy, input: Flow| -> Result<Flow> {
            let plan = AggregateExec::try_new(
                mode,
                keys,
                functions.clone(),
                filters.clone(),
                input.plan,
                Arc::clone(&schema),
            )?;
            Ok(Flow { plan: Arc::new(plan), estimate: estimate.clone(), is_ordered: false })
        };

        if input.partitions() == 1 {
            return stage(AggregateMode::Single, keys, input)?.trimmed(needed);
        }
        let partial = stage(AggregateMode::Partial, keys.clone(), input)?;
        let done = if partial.is_large() {
            let hashed = partial.repartitioned(Partitioning::Hash(keys.output_exprs(), self.session.threads()))?;
            stage(AggregateMode::FinalPartitioned, keys.as_final(), hashed)?
        } else {
            stage(AggregateMode::Final, keys.as_final(), partial.gathered())?
        };
        done.trimmed(needed)
    }
}
