//! What bound plans are made of.
//!
//! They are DataFusion's `LogicalPlan` and `Expr`, under three conventions that keep rewriting cheap:
//! - Columns have no qualifiers. A name is unique in its statement, so an expression can move without being renamed.
//! - A node's schema names and types its results. Nothing is derived from expressions, and nothing is aliased.
//! - A [`Subquery`] is a function of the outer values that it uses, so to every rule it is an ordinary call.
//!
//! What DataFusion has no node for is an [`Operation`].

mod build;
mod operation;
mod subquery;
mod walk;

pub(crate) use build::with_separate_key;
pub use build::{
    Computed, aggregate, all_of, any_of, case, column, columns_of, empty, extend, field, filter, has_separate_key,
    join, null, one_row, pass_through, project, schema, union, window,
};
pub use operation::{Operation, OperationKind, Shared};
pub use subquery::{Captures, Subquery, SubqueryKind, outer_reference};
pub use walk::{any_expr, any_node, contains, is_volatile, replace, visit};
pub(crate) use walk::{depth, expr_size, plan_size};
