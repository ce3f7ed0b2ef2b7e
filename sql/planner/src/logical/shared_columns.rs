//! Which columns of a WITH query its users read, so that only those are held in memory.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use drumlin_binder::plan::{self, Operation, OperationKind, Shared, Subquery};
use drumlin_types::Result;

/// The plan of `shared`, without the columns that nothing in `statement` reads.
pub(crate) fn without_unread_columns(shared: &Arc<Shared>, statement: &LogicalPlan) -> Result<LogicalPlan> {
    let mut reads = Reads::default();
    reads.add(statement)?;
    let references: Vec<_> = reads.references.iter().filter(|(known, _)| known == shared).collect();
    let is_read = |position: &usize| references.iter().any(|(_, names)| reads.columns.contains(&names[*position]));
    let read = plan::columns_of(&shared.plan).enumerate().filter(|(position, _)| is_read(position));
    plan::project(shared.plan.clone(), read.map(|(_, field)| plan::pass_through(field)).collect())
}

#[derive(Default)]
struct Reads {
    columns: HashSet<String>,
    /// Each use of a WITH query, with the names that its columns have there.
    references: Vec<(Arc<Shared>, Vec<String>)>,
}

impl Reads {
    /// Adds the results of `query`, and what it and the queries inside it compute with.
    #[recursive::recursive]
    fn add(&mut self, query: &LogicalPlan) -> Result<()> {
        self.columns.extend(query.schema().fields().iter().map(|field| field.name().clone()));
        let mut inner = Vec::new();
        query.apply(|node| {
            if let Some(Operation { kind: OperationKind::Shared(shared), added, .. }) = Operation::of(node) {
                inner.extend(self.references.iter().all(|(known, _)| known != shared).then(|| shared.plan.clone()));
                self.references.push((Arc::clone(shared), added.iter().map(|field| field.name().clone()).collect()));
            }
            let mut results = node.schema().fields().iter().filter(|_| matches!(node, LogicalPlan::Projection(_)));
            node.apply_expressions(|expr| {
                // A column that is only passed on keeps its name, and counts where it ends up.
                if results.next().is_none_or(|result| *expr != plan::column(result)) {
                    self.columns.extend(expr.column_refs().into_iter().map(|column| column.name.clone()));
                    plan::visit(expr, &mut |part: &Expr| {
                        inner.extend(Subquery::of(part).map(|(subquery, _)| LogicalPlan::clone(&subquery.plan)));
                    });
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        inner.iter().try_for_each(|plan| self.add(plan))
    }
}
