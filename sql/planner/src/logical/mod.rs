//! The rules that rewrite logical plans.

mod condition;
mod decorrelate;
mod distinct;
mod domain;
mod fold;
mod json_paths;
mod pull_up;
mod push_down;
mod results;
mod shared_columns;
mod top_rows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::plan;
use drumlin_types::Result;

pub(crate) use condition::{conjuncts, equality, follows_nulls, is_plain, sameness};
pub(crate) use decorrelate::decorrelate;
pub(crate) use domain::{DOMAIN, over_domain};
pub(crate) use fold::Folder;
pub(crate) use json_paths::read_paths_early;
pub(crate) use pull_up::{Names, peel};
pub(crate) use push_down::push_down;
pub(crate) use shared_columns::without_unread_columns;

/// The most nodes that an expression may grow to by having others copied into it.
const INLINED_NODES_MAX: usize = 256;

pub(crate) fn map_inputs(
    plan: LogicalPlan,
    rewrite: &mut dyn FnMut(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    Ok(plan.map_children(|input| Ok(Transformed::yes(rewrite(input)?)))?.data)
}

pub(crate) fn map_exprs(plan: LogicalPlan, rewrite: &mut dyn FnMut(Expr) -> Result<Expr>) -> Result<LogicalPlan> {
    Ok(plan.map_expressions(|expr| Ok(Transformed::yes(rewrite(expr)?)))?.data)
}

fn map_operands(expr: Expr, rewrite: &mut dyn FnMut(Expr) -> Result<Expr>) -> Result<Expr> {
    Ok(expr.map_children(|operand| Ok(Transformed::yes(rewrite(operand)?)))?.data)
}

fn own(plan: Arc<LogicalPlan>) -> LogicalPlan {
    Arc::unwrap_or_clone(plan)
}

/// Whether every column of `expr` passes `test`.
pub(crate) fn all_columns(expr: &Expr, test: &dyn Fn(&str) -> bool) -> bool {
    !plan::contains(expr, &mut |part| matches!(part, Expr::Column(column) if !test(&column.name)))
}

/// Whether `expr` can be computed from the columns of `schema`.
pub(crate) fn is_over(expr: &Expr, schema: &DFSchema) -> bool {
    all_columns(expr, &|name| schema.fields().find(name).is_some())
}

/// What the columns that a node computes stand for.
pub(crate) struct Definitions<'p>(HashMap<&'p str, &'p Expr>);

impl<'p> Definitions<'p> {
    /// The leading columns of `schema` are the results of `exprs`.
    pub fn new(schema: &'p DFSchema, exprs: &'p [Expr]) -> Self {
        Self(schema.fields().iter().map(|field| field.name().as_str()).zip(exprs).collect())
    }

    /// Whether `expr` means the same, and stays small, when its columns are replaced by their definitions.
    fn can_inline(&self, expr: &Expr) -> bool {
        let mut nodes = 0;
        !plan::contains(expr, &mut |part| {
            let Expr::Column(column) = part else { return false };
            match self.0.get(column.name.as_str()) {
                None => true,
                Some(Expr::Column(_)) => false,
                Some(definition) => plan::contains(definition, &mut |part| {
                    nodes += 1;
                    nodes > INLINED_NODES_MAX || part.is_volatile_node()
                }),
            }
        })
    }

    fn inline(&self, expr: Expr) -> Result<Expr> {
        plan::replace(expr, &mut |part| match part {
            Expr::Column(column) => Ok(self.0.get(column.name.as_str()).map(|definition| Expr::clone(definition))),
            _ => Ok(None),
        })
    }

    pub fn inline_all(&self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.inline(expr)).collect()
    }
}
