//! Numbers that only move forward, whether or not the transaction that moved them commits: ids and sequences.
//!
//! A changed counter rides in the next log record, so it is durable no later than any row that used its value.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::state::change::Change;

/// The counter behind [`Store::allocate_id`](crate::Store::allocate_id).
const ID_COUNTER: u32 = 0;

/// As in PostgreSQL, lower ids are left to built-in objects.
const FIRST_ID: u32 = 16384;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub value: i64,
    /// Whether `value` has been handed out, or is the next to be.
    pub is_used: bool,
}

#[derive(Default)]
pub(crate) struct Counters {
    values: BTreeMap<u32, Counter>,
    unlogged: BTreeSet<u32>,
}

impl Counters {
    pub fn get(&self, id: u32) -> Option<Counter> {
        self.values.get(&id).copied()
    }

    pub fn set(&mut self, id: u32, counter: Option<Counter>) {
        self.restore(id, counter);
        self.unlogged.insert(id);
    }

    /// Sets a counter to a value that the log already has.
    pub fn restore(&mut self, id: u32, counter: Option<Counter>) {
        match counter {
            Some(counter) => self.values.insert(id, counter),
            None => self.values.remove(&id),
        };
    }

    pub fn allocate_id(&mut self) -> u32 {
        let value = self.get(ID_COUNTER).map_or(FIRST_ID.into(), |counter| counter.value + 1);
        self.set(ID_COUNTER, Some(Counter { value, is_used: true }));
        value as u32
    }

    /// Forgets the counters that are not `is_wanted`, but never the one that gives ids.
    pub fn retain(&mut self, is_wanted: impl Fn(u32) -> bool) {
        let forgotten = self.values.extract_if(.., |&id, _| id != ID_COUNTER && !is_wanted(id));
        self.unlogged.extend(forgotten.map(|(id, _)| id));
    }

    pub fn take_unlogged(&mut self) -> Vec<Change> {
        let ids = std::mem::take(&mut self.unlogged);
        ids.into_iter().map(|id| Change::SetCounter { id, counter: self.get(id) }).collect()
    }

    /// After a failed log write, which may have held any counter.
    pub fn mark_all_unlogged(&mut self) {
        self.unlogged.extend(self.values.keys());
    }

    pub fn describe(&self) -> impl Iterator<Item = Change> {
        self.values.iter().map(|(&id, &counter)| Change::SetCounter { id, counter: Some(counter) })
    }
}
