//! Binds sqlparser's trees to fully typed DataFusion plans, by PostgreSQL's rules.
//!
//! A [`Binder`] serves one statement. It asks a [`Resolver`] what names mean, and `drumlin_functions` what operators
//! and functions mean. [`Binder::query`] binds a whole query. Statements that write are put together from [`Rows`]: a
//! plan with the names that it puts in scope.
//!
//! - `from` binds tables, joins and table functions to rows and a `scope` of names;
//! - `expr` binds expressions over a scope;
//! - `query` stacks grouping, windows, DISTINCT, ordering and set operations on top;
//! - [`plan`] is the vocabulary of the result, shared with the planner.
//!
//! The names that a client sees are in [`BoundQuery::columns`], not in the plan. Parameters stay placeholders and
//! nothing is folded, so a plan can be kept. Only `drumlin_planner` can run one.

mod binder;
mod data_type;
mod expr;
mod from;
mod names;
pub mod plan;
mod position;
mod query;
mod resolver;
mod scope;
mod statement;

pub use binder::Binder;
pub use data_type::{BoundType, Dialect, bind_type};
pub use names::{ident_name, object_name};
pub use query::BoundQuery;
pub use resolver::{Column, Constant, Relation, Resolver, Table, View};
pub use scope::Rows;
