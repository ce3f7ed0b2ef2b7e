//! The plan nodes that DataFusion lacks.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{self, AtomicUsize};

use arrow::datatypes::FieldRef;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use drumlin_types::Result;

use super::{columns_of, schema};

/// A node that gives the columns of its input, if it has one, and then its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    pub kind: OperationKind,
    pub exprs: Vec<Expr>,
    pub input: Option<LogicalPlan>,
    pub added: Vec<FieldRef>,
    schema: DFSchemaRef,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OperationKind {
    /// The integers from the first expression to the second, in steps of the third.
    Series { in_order: bool },
    /// Repeats each row for the items of the list expressions, side by side, with NULLs where one is shorter.
    /// `ordinality` adds their number, and `keep_empty` gives a row of NULLs where there is no item.
    Expand { ordinality: bool, keep_empty: bool },
    /// Joins each row to the result of the first expression, a [`super::Subquery`]. A second expression tells for which
    /// rows that is wanted. `keep_empty` makes it a left join.
    Lateral { keep_empty: bool },
    /// The rows of a WITH query.
    Shared(Arc<Shared>),
    /// The rows that the named recursive query made in its last round.
    WorkTable(String),
}

/// A WITH query without outer references. The planner either runs it once or copies it to where it is used.
#[derive(Debug)]
pub struct Shared {
    pub plan: LogicalPlan,
    /// What the query asked for with `[NOT] MATERIALIZED`.
    pub materialized: Option<bool>,
    /// The number of nodes on the longest path through `plan`.
    pub(crate) depth: usize,
    references: AtomicUsize,
}

impl Shared {
    pub(crate) fn new(plan: LogicalPlan, materialized: Option<bool>, depth: usize) -> Self {
        Self { plan, materialized, depth, references: AtomicUsize::new(0) }
    }

    pub(crate) fn add_reference(&self) {
        self.references.fetch_add(1, atomic::Ordering::Relaxed);
    }

    pub fn references(&self) -> usize {
        self.references.load(atomic::Ordering::Relaxed)
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Shared {}

impl Hash for Shared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl Operation {
    pub fn plan(
        kind: OperationKind,
        exprs: Vec<Expr>,
        input: Option<LogicalPlan>,
        added: Vec<FieldRef>,
    ) -> Result<LogicalPlan> {
        let schema = schema(input.iter().flat_map(columns_of).chain(added.iter().cloned()))?;
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self { kind, exprs, input, added, schema }) }))
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }
}

impl PartialOrd for Operation {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Operation {
    fn name(&self) -> &str {
        match self.kind {
            OperationKind::Series { .. } => "Series",
            OperationKind::Expand { .. } => "Expand",
            OperationKind::Lateral { .. } => "Lateral",
            OperationKind::Shared(_) => "Shared",
            OperationKind::WorkTable(_) => "WorkTable",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.input.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.exprs.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())?;
        self.exprs.iter().try_for_each(|expr| write!(f, " {expr}"))
    }

    fn with_exprs_and_inputs(
        &self,
        exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> datafusion::common::Result<Self> {
        let (kind, added, schema) = (self.kind.clone(), self.added.clone(), Arc::clone(&self.schema));
        Ok(Self { kind, exprs, input: inputs.pop(), added, schema })
    }
}
