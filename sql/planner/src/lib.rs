//! Turns the binder's plans into running ones.
//!
//! A dashboard query runs for about a millisecond, so planning must take far less. Each rule is one pass, in this order:
//! 1. `logical::fold` fills in parameters, computes constants, and runs the subqueries that need no outer row;
//! 2. `logical::decorrelate` makes joins of the other subqueries, or else leaves them to the lateral operator;
//! 3. `logical::push_down` moves conditions towards the scans;
//! 4. `physical` prunes columns, orders joins, and picks the operators and their partitioning;
//! 5. the scan takes over what it can do itself.
//!
//! With `use_optimizer` off, only what a query needs in order to run is done, and tests compare the two.
//!
//! DataFusion's own optimizer does not run: its simplifier changes PostgreSQL's answers, and its search for orderings and
//! distributions costs more than most queries do. `exec` holds the operators that DataFusion lacks, and the sort.

mod exec;
mod logical;
mod physical;
mod planner;
mod planning;
mod session;

pub use exec::SORT_CONSUMER;
pub use planner::{PlanOptions, Planner, PlannerConfig, QueryPlanner};
