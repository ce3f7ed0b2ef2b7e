//! Makes operators of a rewritten plan.
//!
//! Each node is asked for the columns that are needed above it, and gives exactly those, in any order. A scan decides
//! how many partitions it has; rows change partitions only where an operator needs that and there are enough of them.

mod aggregate;
mod early_aggregate;
mod estimate;
mod join;
mod join_order;
mod operation;
mod order;
mod reach;
mod source;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, Union};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExprRef};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use drumlin_binder::plan::{self, Operation};
use drumlin_types::{Result, bail};
use futures::future::BoxFuture;

use self::estimate::Estimate;
use self::reach::Reach;
use crate::exec;
use crate::planning::{Plan, Planning, with_stack};

/// Below this many rows, moving them between threads costs more than it gains.
const PARALLEL_ROWS_MIN: f64 = 32_768.0;

/// The names of the columns that are needed of a node.
#[derive(Clone, Default)]
struct Needed<'p>(HashSet<&'p str>);

impl<'p> Needed<'p> {
    fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// These and the columns of `exprs`.
    fn and(mut self, exprs: impl IntoIterator<Item = &'p Expr>) -> Self {
        for expr in exprs {
            plan::visit(expr, &mut |part| {
                if let Expr::Column(column) = part {
                    self.0.insert(&column.name);
                }
            });
        }
        self
    }

    fn positions(&self, fields: &[FieldRef]) -> Vec<usize> {
        (0..fields.len()).filter(|position| self.has(fields[*position].name())).collect()
    }

    fn schema(&self, fields: &[FieldRef]) -> SchemaRef {
        Arc::new(Schema::new(fields.iter().filter(|field| self.has(field.name())).cloned().collect::<Vec<_>>()))
    }
}

/// Operators, and what is known of the rows that they give.
#[derive(Clone)]
pub(crate) struct Flow {
    pub plan: Plan,
    estimate: Estimate,
    reach: Reach,
    /// The rows come in an order that the query asked for, in one partition.
    is_ordered: bool,
}

impl Flow {
    fn new(plan: Plan, rows: f64) -> Self {
        Self { plan, estimate: Estimate::of_rows(rows), reach: Reach::default(), is_ordered: false }
    }

    /// A guess at the rows that the plan's joins make.
    pub fn joined_rows(&self) -> f64 {
        self.estimate.joined_rows
    }

    fn schema(&self) -> SchemaRef {
        self.plan.schema()
    }

    fn partitions(&self) -> usize {
        self.plan.output_partitioning().partition_count()
    }

    fn is_large(&self) -> bool {
        self.estimate.rows >= PARALLEL_ROWS_MIN
    }

    /// The same rows through one more operator.
    fn then(self, operator: impl FnOnce(Plan) -> Result<Plan>) -> Result<Self> {
        Ok(Self { plan: operator(self.plan)?, ..self })
    }

    fn gathered(self) -> Self {
        if self.partitions() == 1 {
            self
        } else {
            Self { plan: Arc::new(CoalescePartitionsExec::new(self.plan)), ..self }
        }
    }

    fn repartitioned(self, partitioning: Partitioning) -> Result<Self> {
        Ok(Self { plan: Arc::new(RepartitionExec::try_new(self.plan, partitioning)?), is_ordered: false, ..self })
    }

    fn column(&self, name: &str) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Column::new_with_schema(name, &self.schema())?))
    }

    /// Computes `results`, unless they are the columns as they are.
    fn project(self, results: Vec<(PhysicalExprRef, String)>) -> Result<Self> {
        let is_unchanged = |(position, (expr, name)): (usize, &(PhysicalExprRef, String))| {
            expr.downcast_ref::<Column>().is_some_and(|column| column.index() == position && column.name() == name)
        };
        if results.len() == self.schema().fields().len() && results.iter().enumerate().all(is_unchanged) {
            return Ok(self);
        }
        let (estimate, reach) = (self.estimate.projected(&results), self.reach.projected(&results));
        Ok(Self { plan: Arc::new(ProjectionExec::try_new(results, self.plan)?), estimate, reach, ..self })
    }

    /// The columns called `from`, in that order, under the names `to`.
    fn renamed(self, from: &[FieldRef], to: &[FieldRef]) -> Result<Self> {
        let results = from.iter().zip(to).map(|(from, to)| Ok((self.column(from.name())?, to.name().clone())));
        let results = results.collect::<Result<_>>()?;
        self.project(results)
    }

    fn trimmed(self, needed: &Needed) -> Result<Self> {
        let kept = needed.schema(self.schema().fields());
        if kept.fields().len() == self.schema().fields().len() {
            Ok(self)
        } else {
            self.renamed(kept.fields(), kept.fields())
        }
    }
}

impl Planning {
    /// Operators that give the columns `results` of `plan`, in that order.
    pub(crate) async fn lower_in_order(&self, plan: &LogicalPlan, results: &[FieldRef]) -> Result<Flow> {
        let needed = Needed(results.iter().map(|field| field.name().as_str()).collect());
        self.lower(plan, &needed, None).await?.renamed(results, results)
    }

    /// `needed` may name columns of other nodes too. No more than the first `fetch` rows will be read.
    fn lower<'p>(
        &'p self,
        plan: &'p LogicalPlan,
        needed: &'p Needed<'p>,
        fetch: Option<usize>,
    ) -> BoxFuture<'p, Result<Flow>> {
        // One box for each kind of node keeps the futures of the common ones small.
        with_stack(match plan {
            LogicalPlan::TableScan(scan) => Box::pin(self.scan(scan, needed, fetch)),
            LogicalPlan::Projection(projection) => Box::pin(self.projection(projection, needed, fetch)),
            LogicalPlan::Filter(filter) => Box::pin(self.filter(filter, needed)),
            LogicalPlan::Aggregate(aggregate) => Box::pin(self.aggregate(aggregate, needed)),
            LogicalPlan::Sort(sort) => Box::pin(self.sort(sort, needed, fetch)),
            LogicalPlan::Limit(limit) => Box::pin(self.limit(limit, needed, fetch)),
            LogicalPlan::Window(window) => Box::pin(self.window(window, needed, None)),
            LogicalPlan::Join(join) => Box::pin(self.join(join, needed)),
            LogicalPlan::Union(union) => Box::pin(self.union(union, needed, fetch)),
            LogicalPlan::RecursiveQuery(query) => Box::pin(self.recursive_query(query, needed)),
            LogicalPlan::Values(values) => Box::pin(std::future::ready(self.values(values, needed))),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => Box::pin(std::future::ready(Ok(Flow::new(
                Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty()))),
                1.0,
            )))),
            LogicalPlan::EmptyRelation(_) => Box::pin(std::future::ready(Ok(no_rows(plan.schema().fields(), needed)))),
            _ => Box::pin(async move {
                let Some(operation) = Operation::of(plan) else {
                    bail!(INTERNAL_ERROR, "cannot plan {}", plan.display())
                };
                self.operation(operation, needed, fetch).await
            }),
        })
    }

    async fn projection(&self, projection: &Projection, needed: &Needed<'_>, fetch: Option<usize>) -> Result<Flow> {
        // A volatile result is computed for its effects, even if nothing reads it.
        let all = projection.expr.iter().zip(projection.schema.fields());
        let computed: Vec<_> = all.filter(|(expr, field)| needed.has(field.name()) || expr.is_volatile()).collect();
        let input = self
            .lower(&projection.input, &Needed::default().and(computed.iter().map(|(expr, _)| *expr)), fetch)
            .await?;
        let is_passed =
            |(expr, field): &(&Expr, &FieldRef)| matches!(expr, Expr::Column(column) if column.name == *field.name());
        if computed.iter().all(is_passed) {
            return Ok(input);
        }
        let schema = input.schema();
        let results =
            computed.iter().map(|(expr, field)| Ok((self.session.compile(expr, &schema)?, field.name().clone())));
        input.project(results.collect::<Result<_>>()?)?.trimmed(needed)
    }

    async fn filter(&self, filter: &Filter, needed: &Needed<'_>) -> Result<Flow> {
        let of_input = needed.clone().and([&filter.predicate]);
        let mut input = match &*filter.input {
            LogicalPlan::Window(window) => Box::pin(self.window(window, &of_input, Some(&filter.predicate))).await?,
            input => self.lower(input, &of_input, None).await?,
        };
        input.estimate.rows *= estimate::selectivity(&filter.predicate);
        let schema = input.schema();
        let predicate = self.session.compile(&filter.predicate, &schema)?;
        let kept = Some(needed.positions(schema.fields())).filter(|kept| kept.len() < schema.fields().len());
        input.then(|input| Ok(Arc::new(FilterExecBuilder::new(predicate, input).apply_projection(kept)?.build()?)))
    }

    async fn union(&self, union: &Union, needed: &Needed<'_>, fetch: Option<usize>) -> Result<Flow> {
        let positions = needed.positions(union.schema.fields());
        let schema = needed.schema(union.schema.fields());
        let mut inputs = Vec::with_capacity(union.inputs.len());
        for input in &union.inputs {
            let fields: Vec<_> = positions.iter().map(|position| Arc::clone(input.schema().field(*position))).collect();
            let of_input = Needed(fields.iter().map(|field| field.name().as_str()).collect());
            inputs.push(self.lower(input, &of_input, fetch).await?.renamed(&fields, schema.fields())?);
        }
        let mut estimate = Estimate::of_rows(inputs.iter().map(|input| input.estimate.rows).sum());
        estimate.joined_rows = inputs.iter().map(Flow::joined_rows).sum();
        let mut reach = Reach::default();
        inputs.iter().for_each(|input| reach.add(input.reach.clone(), &schema));
        // Queries count on small or sorted branches coming in the order in which they are written.
        let is_ordered = inputs.iter().any(|input| input.is_ordered);
        let plan = if !is_ordered && inputs.iter().any(|input| input.partitions() > 1 && input.is_large()) {
            UnionExec::try_new(inputs.into_iter().map(|input| input.plan).collect())?
        } else {
            exec::concatenate(inputs.into_iter().map(|input| input.gathered().plan).collect(), schema)
        };
        Ok(Flow { plan, estimate, reach, is_ordered })
    }
}

fn no_rows(fields: &[FieldRef], needed: &Needed) -> Flow {
    Flow::new(Arc::new(EmptyExec::new(needed.schema(fields))), 0.0)
}
