//! Constructors for plan nodes whose result types are already known.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinConstraint, JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Case, EmptyRelation, Expr, Filter, Join, LogicalPlan, Projection, Union, Window, lit,
};
use drumlin_types::Result;

/// An expression and the column that holds its result.
pub type Computed = (Expr, FieldRef);

pub fn column(field: &Field) -> Expr {
    Expr::Column(Column::new_unqualified(field.name()))
}

pub fn field(name: impl Into<String>, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type, true))
}

const SEPARATE_KEY: &str = "separate key";

/// Marks a column of a recursive UNION by which rows are not told apart, because another column holds its canonical key.
pub(crate) fn with_separate_key(field: &Field) -> FieldRef {
    Arc::new(field.clone().with_metadata([(SEPARATE_KEY.to_owned(), String::new())].into()))
}

pub fn has_separate_key(field: &Field) -> bool {
    field.metadata().contains_key(SEPARATE_KEY)
}

pub fn null(data_type: &DataType) -> Result<Expr> {
    Ok(lit(ScalarValue::try_from(data_type)?))
}

pub fn schema(fields: impl IntoIterator<Item = FieldRef>) -> Result<DFSchemaRef> {
    Ok(Arc::new(DFSchema::try_from(Schema::new(fields.into_iter().collect::<Vec<_>>()))?))
}

pub fn columns_of(plan: &LogicalPlan) -> impl Iterator<Item = FieldRef> + '_ {
    plan.schema().fields().iter().cloned()
}

/// A column as its own result.
pub fn pass_through(field: FieldRef) -> Computed {
    (column(&field), field)
}

/// One row without columns: the input of a query without FROM.
pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub fn empty(schema: DFSchemaRef) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema })
}

pub fn project(input: LogicalPlan, results: Vec<Computed>) -> Result<LogicalPlan> {
    let (exprs, fields): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(exprs, Arc::new(input), schema(fields)?)?))
}

/// Adds columns to those of `input`.
pub fn extend(input: LogicalPlan, added: Vec<Computed>) -> Result<LogicalPlan> {
    if added.is_empty() {
        return Ok(input);
    }
    let results = columns_of(&input).map(pass_through).chain(added).collect();
    project(input, results)
}

/// Keeps the rows for which all `conditions` are true.
pub fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    let Some(predicate) = all_of(conditions) else { return Ok(input) };
    // DataFusion's constructor would infer the predicate's type again, at a cost quadratic in its depth.
    let mut filter = Filter::try_new(lit(true), Arc::new(input))?;
    filter.predicate = predicate;
    Ok(LogicalPlan::Filter(filter))
}

/// Joins on `conditions`, among which the planner finds the keys. `mark` is the result of a mark join.
pub fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    conditions: Vec<Expr>,
    mark: Option<FieldRef>,
) -> Result<LogicalPlan> {
    let schema = match join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => schema(columns_of(&left).chain(mark))?,
        _ => schema(columns_of(&left).chain(columns_of(&right)))?,
    };
    Ok(LogicalPlan::Join(Join {
        left: Arc::new(left),
        right: Arc::new(right),
        on: Vec::new(),
        filter: all_of(conditions),
        join_type,
        join_constraint: JoinConstraint::On,
        schema,
        null_equality: NullEquality::NullEqualsNothing,
        null_aware: false,
    }))
}

pub fn aggregate(input: LogicalPlan, keys: Vec<Computed>, calls: Vec<Computed>) -> Result<LogicalPlan> {
    let (keys, key_fields): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
    let (calls, call_fields): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    if keys.is_empty() && calls.is_empty() {
        return Ok(one_row());
    }
    let schema = schema(key_fields.into_iter().chain(call_fields))?;
    // DataFusion's constructor would count two equal keys as one.
    let one_key = self::schema([field("key", DataType::Boolean)])?;
    let mut aggregate = Aggregate::try_new_with_schema(Arc::new(input), vec![lit(true)], Vec::new(), one_key)?;
    (aggregate.group_expr, aggregate.aggr_expr, aggregate.schema) = (keys, calls, schema);
    Ok(LogicalPlan::Aggregate(aggregate))
}

/// Adds the results of window functions that share one partitioning and order.
pub fn window(input: LogicalPlan, calls: Vec<Computed>) -> Result<LogicalPlan> {
    let (window_expr, fields): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let schema = schema(columns_of(&input).chain(fields))?;
    Ok(LogicalPlan::Window(Window { input: Arc::new(input), window_expr, schema }))
}

/// The rows of all `inputs`, whose columns match `fields` by position.
pub fn union(inputs: Vec<LogicalPlan>, fields: Vec<FieldRef>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Union(Union { inputs: inputs.into_iter().map(Arc::new).collect(), schema: schema(fields)? }))
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(Case::new(None, branches, otherwise.map(Box::new)))
}

pub fn all_of(conditions: Vec<Expr>) -> Option<Expr> {
    balanced(conditions, Expr::and)
}

pub fn any_of(conditions: Vec<Expr>) -> Option<Expr> {
    balanced(conditions, Expr::or)
}

/// Combines operands in their order into a tree of logarithmic depth, so that a long chain cannot exhaust the stack.
fn balanced(mut operands: Vec<Expr>, combine: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if operands.len() <= 1 {
        return operands.pop();
    }
    let right = operands.split_off(operands.len().div_ceil(2));
    Some(combine(balanced(operands, combine)?, balanced(right, combine)?))
}
