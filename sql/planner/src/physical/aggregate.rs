//! Aggregation, in a partial and a final stage when the input has several partitions.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Aggregate, Expr};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use drumlin_binder::plan;
use drumlin_types::Result;

use super::{Flow, Needed};
use crate::exec::{batch_of, evaluate_all, guard_junctions};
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

/// An aggregate function and the column of its result.
pub(super) type Call<'p> = (&'p Expr, &'p FieldRef);

/// The functions of one aggregation, compiled for its input.
pub(super) struct Aggregates {
    functions: Vec<Arc<AggregateFunctionExpr>>,
    filters: Vec<Option<PhysicalExprRef>>,
    input: SchemaRef,
}

impl Aggregates {
    pub fn compile(calls: &[Call], input: SchemaRef, session: &QuerySession) -> Result<Self> {
        let compiled = calls.iter().map(|(call, field)| session.compile_aggregate(call, field.name(), &input));
        let (functions, filters) = compiled.collect::<Result<_>>()?;
        Ok(Self { functions, filters, input })
    }

    pub fn stage(&self, mode: AggregateMode, keys: Keys, input: Flow) -> Result<Flow> {
        let (estimate, reach) = (input.estimate.projected(&keys), input.reach.projected(&keys));
        let keys = if keys.is_empty() {
            PhysicalGroupBy::new(Vec::new(), Vec::new(), Vec::new(), false)
        } else {
            PhysicalGroupBy::new_single(keys)
        };
        let (functions, filters) = (self.functions.clone(), self.filters.clone());
        let plan = AggregateExec::try_new(mode, keys, functions, filters, input.plan, Arc::clone(&self.input))?;
        Ok(Flow { plan: Arc::new(plan), estimate, reach, is_ordered: false })
    }

    /// The states of a group whose only row is all NULLs, as an outer join makes them up.
    pub fn states_of_nulls(&self) -> Result<Vec<ScalarValue>> {
        let fields: Vec<_> =
            self.input.fields().iter().map(|it| plan::field(it.name(), it.data_type().clone())).collect();
        let nulls = fields.iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        let row = batch_of(&Arc::new(Schema::new(fields)), nulls, 1)?;
        let mut states = Vec::new();
        for (function, filter) in self.functions.iter().zip(&self.filters) {
            let mut accumulator = function.create_accumulator()?;
            let passes = |kept: &ArrayRef| kept.as_boolean().true_count() > 0;
            if evaluate_all(filter.as_slice(), &row)?.iter().all(passes) {
                accumulator.update_batch(&evaluate_all(&function.expressions(), &row)?)?;
            }
            states.extend(accumulator.state()?);
        }
        Ok(states)
    }

    /// Merges `partial`, whose columns are those of `key_fields` and then the functions' states.
    pub fn merge(&self, partial: Flow, key_fields: &[FieldRef], threads: usize) -> Result<Flow> {
        let key = |field: &FieldRef| Ok((partial.column(field.name())?, field.name().clone()));
        let keys: Keys = key_fields.iter().map(key).collect::<Result<_>>()?;
        if !partial.is_large() || threads == 1 {
            return self.stage(AggregateMode::Final, keys, partial.gathered());
        }
        let hashed =
            partial.repartitioned(Partitioning::Hash(keys.iter().map(|key| key.0.clone()).collect(), threads))?;
        self.stage(AggregateMode::FinalPartitioned, keys, hashed)
    }
}

/// The keys of an aggregation, with the names of their results.
type Keys = Vec<(PhysicalExprRef, String)>;

impl Planning {
    pub(super) fn keys(&self, exprs: &[Expr], fields: &[FieldRef], input: &Flow) -> Result<Keys> {
        let names = fields.iter().map(|field| field.name().clone());
        Ok(self.session.compile_all(exprs, &input.schema())?.into_iter().zip(names).collect())
    }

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
        if self.weighs_joins
            && self.session.options.use_optimizer
            && let Some(done) = Box::pin(self.aggregate_before_joins(aggregate, &calls)).await?
        {
            return done.trimmed(needed);
        }
        let of_input = Needed::default().and(&aggregate.group_expr).and(calls.iter().map(|(call, _)| *call));
        let mut input = self.lower(&aggregate.input, &of_input, None).await?;
        let keys = self.keys(&aggregate.group_expr, key_fields, &input)?;
        let aggregates = Aggregates::compile(&calls, input.schema(), &self.session)?;
        if input.is_large() || self.weighs_joins || keys.is_empty() {
            input.estimate.rows = input.estimate.groups(&aggregate.group_expr);
        }
        let done = if input.partitions() == 1 {
            aggregates.stage(AggregateMode::Single, keys, input)?
        } else {
            aggregates.merge(
                aggregates.stage(AggregateMode::Partial, keys, input)?,
                key_fields,
                self.session.threads(),
            )?
        };
        done.trimmed(needed)
    }
}
