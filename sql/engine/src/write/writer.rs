//! Takes a statement's new rows to the store, checking unique keys on the way.
//!
//! A few rows go to the commit log. More are cut into runs, and each run is written as parts on a thread of its
//! own while the statement goes on.

use std::collections::VecDeque;
use std::sync::Arc;

use drumlin_part::{Cancel, ColumnId, Reservation, Rows, TableLayout};
use drumlin_scan::{part_error, store_error};
use drumlin_store::{KeyCheck, KeyState, NewParts, Transaction};
use drumlin_types::{Error, Result, Subject, error};
use itertools::Itertools;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::complete::Completer;
use super::feed::Feed;
use crate::scope::Scope;
use crate::table::{OpenTable, UniqueKey};

/// Rows go to the log while they fill no more than a granule and take no more than this.
const LOGGED_BYTES_MAX: usize = 1 << 20;

/// Rows on their way to the store.
#[derive(Default)]
pub(super) struct Pending {
    pub pieces: Vec<Rows>,
    rows: usize,
    bytes: usize,
}

impl Pending {
    pub fn push(&mut self, rows: Rows) {
        self.rows += rows.len();
        self.bytes += rows.bytes();
        self.pieces.push(rows);
    }

    pub fn suits_log(&self, layout: &TableLayout) -> bool {
        self.rows <= layout.granule_rows && self.bytes <= LOGGED_BYTES_MAX
    }
}

/// Stops a statement's threads when the statement is canceled or its future is dropped.
pub(super) struct Stop {
    pub token: CancellationToken,
    pub cancel: Cancel,
    _guard: DropGuard,
}

impl Stop {
    pub fn new(scope: &Scope) -> Self {
        let token = CancellationToken::new();
        let (dropped, statement) = (token.clone(), scope.activity.cancel());
        let cancel = Cancel::when(move || dropped.is_cancelled() || statement.check().is_err());
        Self { _guard: token.clone().drop_guard(), token, cancel }
    }
}

pub(super) fn thread_error(error: JoinError) -> Error {
    error!(INTERNAL_ERROR, "{error}")
}

/// The positions of the table's columns that a key is computed from.
fn key_inputs(table: &OpenTable, key: &UniqueKey) -> Vec<usize> {
    let mut pending: Vec<ColumnId> = key.columns.iter().rev().copied().collect();
    let mut positions = vec![];
    while let Some(id) = pending.pop() {
        match table.layout.derived_column(id) {
            Some(derived) => pending.extend(derived.inputs.iter().rev()),
            None => positions.extend(table.relation.columns.iter().position(|column| column.id == id)),
        }
    }
    positions.into_iter().unique().collect()
}

struct Key {
    /// Its position in the table's unique keys.
    number: usize,
    check: KeyCheck,
    /// The key's inputs, in rows that are yet to be checked.
    unchecked: Vec<Rows>,
}

pub(super) struct TableWriter {
    completer: Arc<Completer>,
    keys: Vec<Key>,
    pending: Pending,
    running: VecDeque<JoinHandle<Result<NewParts>>>,
    /// Kept from the transaction for now, so that checks of keys do not meet the statement's own rows.
    written: Vec<NewParts>,
    unchecked_memory: Reservation,
    /// Set once the rows are too many for the log. It is dropped first, so that an abandoned run is not written.
    stop: Option<Stop>,
    feed: Option<Feed>,
    /// After a unique violation, the failing row's position in the rows that were checked together.
    pub failed_row: Option<usize>,
}

impl TableWriter {
    /// With `assigned`, rows are new versions of stored ones, and keys on other columns need no check.
    pub fn new(transaction: &mut Transaction, completer: Arc<Completer>, assigned: Option<&[usize]>) -> Self {
        let table = &completer.table;
        let may_change = |position: &usize| {
            assigned.is_none_or(|assigned| assigned.contains(position))
                || super::complete::is_generated(&table.relation.columns[*position])
        };
        let keys = table.unique_keys.iter().enumerate();
        let keys = keys.filter(|(_, key)| assigned.is_none() || key_inputs(table, key).iter().any(may_change));
        let keys = keys.map(|(number, key)| {
            let check = transaction.key_check(table.relation.oid, table.layout.clone(), key.columns.clone());
            Key { number, check, unchecked: vec![] }
        });
        Self {
            keys: keys.collect(),
            pending: Pending::default(),
            running: VecDeque::new(),
            written: vec![],
            unchecked_memory: Reservation::new(completer.run.scope.activity.memory()),
            stop: None,
            feed: None,
            failed_row: None,
            completer,
        }
    }

    pub async fn insert(&mut self, transaction: &mut Transaction, rows: Rows) -> Result<()> {
        for key in 0..self.keys.len() {
            self.check(transaction, key, &rows).await?;
        }
        self.write(transaction, rows).await?;
        if transaction.has_many_keys() {
            self.hand_over(transaction).await?;
            transaction.show_rows().map_err(store_error)?;
        }
        Ok(())
    }

    /// Leaves unique keys to [`Self::finish`], by when the statement has deleted the rows that these replace.
    pub async fn insert_unchecked(&mut self, transaction: &mut Transaction, rows: Rows) -> Result<()> {
        let table = &self.completer.table;
        for key in &mut self.keys {
            let inputs = key_inputs(table, &table.unique_keys[key.number]).into_iter();
            let inputs = Rows::new(rows.len(), inputs.map(|position| rows.columns()[position].clone()).collect());
            let inputs = inputs.map_err(part_error)?;
            self.unchecked_memory.resize(self.unchecked_memory.bytes() + inputs.bytes()).map_err(part_error)?;
            key.unchecked.push(inputs);
        }
        self.write(transaction, rows).await
    }

    async fn check(&mut self, transaction: &mut Transaction, key: usize, rows: &Rows) -> Result<()> {
        let key = &mut self.keys[key];
        let (states, _) = transaction.claim_keys(&mut key.check, rows).await.map_err(store_error)?;
        let Some(row) = states.iter().position(|state| *state != KeyState::Free) else { return Ok(()) };
        self.failed_row = Some(row);

        let table = &self.completer.table;
        let key = &table.unique_keys[key.number];
        let name = &table.relation.indexes()[key.index].name;
        let error = error!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{name}\"");
        let error = self.completer.about_table(error).about(Subject::Constraint, name);
        let positions = key_inputs(table, key);
        let column =
            |&position: &usize| Some((position, rows.column(&table.layout, table.relation.columns[position].id).ok()?));
        let names = positions.iter().map(|&position| &table.columns[position].name).join(", ");
        Err(match self.completer.show(positions.iter().filter_map(column), row) {
            Some(values) => error.with_detail(format!("Key ({names})=({values}) already exists.")),
            None => error,
        })
    }

    async fn write(&mut self, transaction: &mut Transaction, rows: Rows) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.completer.run.scope.activity.add_written(rows.len() as u64, rows.bytes() as u64);
        self.pending.push(rows);
        if self.stop.is_none() && self.pending.suits_log(&self.completer.table.layout) {
            return Ok(());
        }
        Box::pin(self.feed_pending(transaction)).await
    }

    async fn feed_pending(&mut self, transaction: &mut Transaction) -> Result<()> {
        let (scope, table) = (self.completer.run.scope.clone(), self.completer.table.clone());
        for mut rows in std::mem::take(&mut self.pending).pieces {
            while !rows.is_empty() {
                let feed = self.feed.get_or_insert_with(|| {
                    let cancel = self.stop.get_or_insert_with(|| Stop::new(&scope)).cancel.clone();
                    let (feed, run) =
                        Feed::start(&scope, transaction.loader(table.relation.oid, table.layout.clone(), cancel));
                    self.running.push_back(run);
                    feed
                });
                let sent = feed.room.min(rows.len());
                if !feed.send(rows.slice(0, sent)) {
                    let unfinished_max = if feed.is_short_of_memory { 0 } else { scope.threads() };
                    self.feed = None;
                    self.wait_until_running(unfinished_max).await?;
                }
                rows = rows.slice(sent, rows.len() - sent);
            }
        }
        Ok(())
    }

    async fn wait_until_running(&mut self, runs: usize) -> Result<()> {
        // A thread that has ended early has failed.
        while (self.running.len() > runs || self.running.front().is_some_and(JoinHandle::is_finished))
            && let Some(run) = self.running.pop_front()
        {
            self.written.push(run.await.map_err(thread_error)??);
        }
        Ok(())
    }

    /// Makes the rows part of the transaction.
    pub async fn finish(mut self, transaction: &mut Transaction) -> Result<()> {
        for key in 0..self.keys.len() {
            for rows in std::mem::take(&mut self.keys[key].unchecked) {
                self.check(transaction, key, &rows).await?;
            }
        }
        self.hand_over(transaction).await
    }

    async fn hand_over(&mut self, transaction: &mut Transaction) -> Result<()> {
        let (table, few) = (&self.completer.table, std::mem::take(&mut self.pending).pieces);
        if !few.is_empty() {
            transaction.insert(table.relation.oid, &table.layout, &few).map_err(store_error)?;
        }
        self.feed = None;
        self.wait_until_running(0).await?;
        self.written.drain(..).for_each(|parts| transaction.add_parts(parts));
        Ok(())
    }
}
