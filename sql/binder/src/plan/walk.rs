//! Searching and rewriting trees. The callbacks are `dyn`, so that each traversal is compiled once.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_types::Result;

use super::{Operation, OperationKind, Subquery};

fn stop_if(found: bool) -> datafusion::common::Result<TreeNodeRecursion> {
    Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
}

/// Whether `test` holds for `expr` or a part of it. The plans of subqueries are not parts.
pub fn contains<'e>(expr: &'e Expr, test: &mut dyn FnMut(&'e Expr) -> bool) -> bool {
    matches!(expr.apply(|part| stop_if(test(part))), Ok(TreeNodeRecursion::Stop))
}

/// Shows `expr` and all its parts to `visitor`.
pub fn visit<'e>(expr: &'e Expr, visitor: &mut dyn FnMut(&'e Expr)) {
    contains(expr, &mut |part| {
        visitor(part);
        false
    });
}

/// Replaces the outermost parts of `expr` for which `replacement` gives something.
pub fn replace(expr: Expr, replacement: &mut dyn FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
    let replaced = expr.transform_down(|part| {
        Ok(match replacement(&part)? {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    })?;
    Ok(replaced.data)
}

/// Whether `test` holds for `plan` or a node under it.
pub fn any_node(plan: &LogicalPlan, test: &mut dyn FnMut(&LogicalPlan) -> bool) -> bool {
    matches!(plan.apply(|node| stop_if(test(node))), Ok(TreeNodeRecursion::Stop))
}

/// Whether `test` holds for a part of any expression in `plan` or under it.
pub fn any_expr(plan: &LogicalPlan, test: &mut dyn FnMut(&Expr) -> bool) -> bool {
    any_node(plan, &mut |node| {
        let found = node.apply_expressions(|expr| stop_if(contains(expr, &mut |part| test(part))));
        matches!(found, Ok(TreeNodeRecursion::Stop))
    })
}

/// Whether running `plan` twice may give different rows, or have its effects twice.
pub fn is_volatile(plan: &LogicalPlan) -> bool {
    any_expr(plan, &mut Expr::is_volatile_node)
}

/// The number of nodes on the longest path through `plan`, were all WITH queries copied into it.
#[recursive::recursive]
pub(crate) fn depth(plan: &LogicalPlan) -> usize {
    match Operation::of(plan) {
        Some(Operation { kind: OperationKind::Shared(shared), .. }) => 1 + shared.depth,
        _ => 1 + plan.inputs().into_iter().map(depth).max().unwrap_or(0),
    }
}

/// The number of parts of `expr` and of its subqueries. Counting stops once it has passed `limit`.
pub(crate) fn expr_size(expr: &Expr, limit: usize) -> usize {
    let mut size = 0;
    contains(expr, &mut |part| {
        size += part_size(part);
        size > limit
    });
    size
}

/// Like [`expr_size`], for all nodes and expressions of `plan`. A part that is used twice counts twice.
pub(crate) fn plan_size(plan: &LogicalPlan, limit: usize) -> usize {
    let mut size = 0;
    any_node(plan, &mut |node| {
        size += 1;
        let count = |expr: &Expr| {
            size += expr_size(expr, limit);
            stop_if(size > limit)
        };
        node.apply_expressions(count).is_err() || size > limit
    });
    size
}

fn part_size(part: &Expr) -> usize {
    Subquery::of(part).map_or(1, |(subquery, _)| subquery.size)
}
