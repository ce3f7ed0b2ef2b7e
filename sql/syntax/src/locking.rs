//! Finds FOR UPDATE and FOR SHARE, at any depth.

use std::ops::ControlFlow;

use sqlparser::ast::{Query, Statement, Visit, Visitor};

struct FindLocks;

impl Visitor for FindLocks {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if query.locks.is_empty() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

pub fn query_locks_rows(query: &Query) -> bool {
    query.visit(&mut FindLocks).is_break()
}

pub fn statement_locks_rows(statement: &Statement) -> bool {
    statement.visit(&mut FindLocks).is_break()
}
