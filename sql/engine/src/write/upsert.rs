//! ON CONFLICT: turns the rows that an INSERT proposes into the rows that it writes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::{concat_batches, interleave, take};
use arrow::datatypes::UInt32Type;
use drumlin_part::Rows;
use drumlin_scan::{part_error, store_error};
use drumlin_store::{KeyCheck, KeyState, LockMode, RowAddress, RowSet, TableData, TableSnapshots, Transaction};
use drumlin_types::{Error, Result, error};
use itertools::Itertools;

use super::complete::Completer;
use super::slot::batch_of;
use super::steps::{ConflictUpdate, OnConflict, stored_positions};

pub(super) struct Upsert<'a> {
    /// Completes the rows that DO UPDATE makes.
    completer: Completer,
    update: Option<&'a ConflictUpdate>,
    arbiters: Vec<Arbiter>,
}

struct Arbiter {
    check: KeyCheck,
    /// The keys of the rows that this statement has inserted or updated.
    written: HashSet<[u32; 3]>,
}

/// For each proposed row, the stored row that has its key.
struct Conflicts {
    table: Arc<TableData>,
    rows: Vec<Option<RowAddress>>,
}

/// What DO UPDATE has made of some stored rows.
struct Updated {
    old: Vec<ArrayRef>,
    new: Rows,
    /// For each proposed row, the place of the row that it led to.
    places: Vec<Option<usize>>,
}

impl Conflicts {
    fn row_set(&self, addresses: impl IntoIterator<Item = RowAddress>) -> drumlin_store::Result<RowSet> {
        let mut rows = RowSet::default();
        rows.extend(&self.table, addresses).map(|()| rows)
    }
}

impl<'a> Upsert<'a> {
    pub fn new(transaction: &mut Transaction, inserts: &Completer, on_conflict: &'a OnConflict) -> Self {
        let table = &inserts.table;
        let arbiter = |&key: &usize| {
            let columns = table.unique_keys[key].columns.clone();
            Arbiter {
                check: transaction.key_check(table.relation.oid, table.layout.clone(), columns),
                written: HashSet::new(),
            }
        };
        Self {
            completer: Completer::new(&inserts.run, table, stored_positions(table)),
            update: on_conflict.update.as_ref(),
            arbiters: on_conflict.arbiters.iter().map(arbiter).collect(),
        }
    }

    /// Deletes the rows that are updated. Returns the rows to insert, in the order in which they were proposed,
    /// and the columns of the rows that they replace, if any do.
    pub async fn resolve(&mut self, transaction: &mut Transaction, proposed: Rows) -> Result<(Rows, Vec<ArrayRef>)> {
        let (mut conflicts, mut keys) = (vec![], vec![]);
        for arbiter in 0..self.arbiters.len() {
            conflicts.push(self.find_conflicts(transaction, arbiter, &proposed).await.map_err(store_error)?);
            keys.push(self.arbiters[arbiter].check.fingerprints(&proposed).map_err(store_error)?);
        }
        let Updated { old, new: updated, places: mut updated_places } = match (self.update, conflicts.first()) {
            (Some(update), Some(conflicts)) if conflicts.rows.iter().any(Option::is_some) => {
                self.update_rows(transaction, update, conflicts, &proposed).await?
            }
            _ => Updated { old: vec![], new: proposed.clone(), places: vec![] },
        };
        updated_places.resize(proposed.len(), None);

        let mut picks = vec![];
        for (row, updated_place) in updated_places.into_iter().enumerate() {
            let is_written = |(arbiter, keys): (&Arbiter, &Vec<Option<_>>)| {
                keys[row].is_some_and(|key| arbiter.written.contains(&key))
            };
            if self.arbiters.iter().zip(&keys).any(is_written) {
                match self.update {
                    Some(_) => return Err(affected_twice()),
                    None => continue,
                }
            }
            match updated_place {
                Some(place) => picks.push((1, place)),
                None if conflicts.iter().all(|conflicts| conflicts.rows[row].is_none()) => picks.push((0, row)),
                None => continue,
            }
            self.arbiters.iter_mut().zip(&keys).for_each(|(arbiter, keys)| arbiter.written.extend(keys[row]));
        }
        let pick = |((id, proposed), (_, updated)): (&(_, ArrayRef), &(_, ArrayRef))| {
            Ok((*id, interleave(&[proposed.as_ref(), updated.as_ref()], &picks)?))
        };
        let columns = proposed.columns().iter().zip(updated.columns()).map(pick).collect::<Result<_>>()?;
        let places: UInt32Array = picks.iter().map(|&(source, place)| (source == 1).then_some(place as u32)).collect();
        let old = old.iter().map(|column| take(column, &places, None)).try_collect()?;
        Ok((Rows::new(picks.len(), columns).map_err(part_error)?, old))
    }

    /// For DO UPDATE, it also locks the rows that it finds.
    async fn find_conflicts(
        &mut self,
        transaction: &mut Transaction,
        arbiter: usize,
        proposed: &Rows,
    ) -> drumlin_store::Result<Conflicts> {
        let (check, oid) = (&mut self.arbiters[arbiter].check, self.completer.table.relation.oid);
        let is_repeatable_read = self.completer.run.scope.settings.repeatable_read;
        loop {
            let (states, table) = transaction.claim_keys(check, proposed).await?;
            let taken = |state| if let KeyState::Taken(address) = state { Some(address) } else { None };
            let mut conflicts = Conflicts { table, rows: states.into_iter().map(taken).collect() };
            if conflicts.rows.iter().all(Option::is_none) {
                return Ok(conflicts);
            }
            if is_repeatable_read {
                // A row that the snapshot cannot see must not decide what the statement does.
                conflicts.table = transaction.view()?.table_data(oid)?;
                for (newest, seen) in conflicts.rows.iter_mut().zip(check.find(&conflicts.table, proposed)?) {
                    if newest.is_some() {
                        *newest = Some(seen.ok_or(drumlin_store::Error::Conflict)?);
                    }
                }
            } else {
                transaction.refresh();
            }
            if self.update.is_none() {
                return Ok(conflicts);
            }
            match transaction
                .lock_rows(oid, conflicts.row_set(conflicts.rows.iter().flatten().copied())?, LockMode::Exclusive)
                .await
            {
                Err(drumlin_store::Error::Conflict) if !is_repeatable_read => {}
                locked => return locked.map(|()| conflicts),
            }
        }
    }

    async fn update_rows(
        &self,
        transaction: &mut Transaction,
        update: &ConflictUpdate,
        conflicts: &Conflicts,
        proposed: &Rows,
    ) -> Result<Updated> {
        let (run, table) = (&self.completer.run, &self.completer.table);
        let pairs = conflicts.rows.iter().enumerate().filter_map(|(row, address)| Some(((*address)?, row as u32)));
        let (addresses, numbers): (Vec<_>, Vec<_>) = pairs.sorted().unzip();
        let numbers = UInt32Array::from(numbers);
        let stored = conflicts.table.fetch(&table.layout, &addresses).map_err(store_error)?;
        let stored =
            table.relation.columns.iter().map(|column| stored.column(&table.layout, column.id).map_err(part_error));
        let excluded = proposed.columns().iter().map(|(_, column)| Ok(take(column, &numbers, None)?));
        let mut columns = stored.chain(excluded).collect::<Result<Vec<_>>>()?;
        columns.push(Arc::new(numbers));

        let batches = run.over_slot(&update.plan, update.slot, vec![batch_of(columns, addresses.len())?]).await?;
        let result = concat_batches(update.plan.schema().inner(), &batches)?;
        let numbers = result.column(0).as_primitive::<UInt32Type>().values();
        let mut places = vec![None; proposed.len()];
        for (place, &row) in numbers.iter().enumerate() {
            places[row as usize] = Some(place);
        }
        let replaced = conflicts.row_set(numbers.iter().filter_map(|&row| conflicts.rows[row as usize]));
        transaction.delete_rows(table.relation.oid, replaced.map_err(store_error)?).await.map_err(store_error)?;
        let (old, new) = result.columns()[1..].split_at(table.columns.len());
        Ok(Updated { old: old.to_vec(), new: self.completer.complete(new, result.num_rows())?, places })
    }
}

fn affected_twice() -> Error {
    error!(CARDINALITY_VIOLATION, "ON CONFLICT DO UPDATE command cannot affect row a second time")
        .with_hint("Give each key at most once in a statement.")
}
