//! Unique keys.
//!
//! A writer first claims its keys in the lock table, which makes it wait for an uncommitted writer of the same key.
//! It then looks for them in the newest version: in each part through the part's index, and in each chunk of a buffer
//! through a sorted list of hashes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::NullBuffer;
use drumlin_part::{ColumnId, Rows, TableLayout, comparable_keys};
use foldhash::HashSet;
use itertools::Itertools;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::state::buffer::Chunk;
use crate::{Error, Result, RowAddress, RowSet, TableData, TableId, Transaction};

/// Stands for a key of one constraint. Among a billion keys, two share these 96 bits with odds of 1 in 10^11.
pub(crate) type KeyHash = [u32; 3];

/// The rows of a chunk, sorted by their keys' hashes.
pub(crate) type KeyIndex = Vec<(KeyHash, u32)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyState {
    /// No row has the key, or it holds a NULL.
    Free,
    /// No stored row has it, but an earlier row of this check does.
    Repeated,
    Taken(RowAddress),
}

/// The check of one unique key over the rows of one statement.
pub struct KeyCheck {
    table: TableId,
    layout: Arc<TableLayout>,
    columns: Vec<ColumnId>,
    seed: u64,
    /// The keys that were claimed in this epoch are the ones that this check claimed.
    epoch: u32,
    /// The keys that it has seen and that another check of the transaction claimed.
    reclaimed: HashSet<KeyHash>,
}

impl KeyCheck {
    fn keys(&self, rows: &Rows) -> Result<Vec<ArrayRef>> {
        self.columns.iter().map(|&column| Ok(rows.column(&self.layout, column)?)).collect()
    }

    /// The hash and the position of each key without a NULL.
    fn hashes(&self, keys: &[ArrayRef]) -> Result<Vec<(KeyHash, u32)>> {
        let nulls =
            keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
        let encoded = comparable_keys(keys)?;
        let complete =
            encoded.iter().enumerate().filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        let hash = |key: &[u8]| {
            let hash = xxh3_128_with_seed(key, self.seed);
            [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]
        };
        Ok(complete.map(|(row, key)| (hash(key.as_ref()), row as u32)).collect())
    }

    fn chunk_index(&self, chunk: &Chunk) -> Result<Arc<KeyIndex>> {
        let mut indexes = chunk.key_indexes.lock();
        if let Some((_, index)) = indexes.iter().find(|(columns, _)| *columns == self.columns) {
            return Ok(index.clone());
        }
        let mut index = self.hashes(&self.keys(&chunk.rows)?)?;
        index.sort_unstable();
        let index = Arc::new(index);
        indexes.push((self.columns.clone(), index.clone()));
        Ok(index)
    }

    /// For each of `rows`, the live row of `table` that has its key. This claims nothing.
    pub fn find(&self, table: &TableData, rows: &Rows) -> Result<Vec<Option<RowAddress>>> {
        let keys = self.keys(rows)?;
        self.find_keys(table, &keys, &self.hashes(&keys)?)
    }

    fn find_keys(
        &self,
        table: &TableData,
        keys: &[ArrayRef],
        hashes: &[(KeyHash, u32)],
    ) -> Result<Vec<Option<RowAddress>>> {
        table.require_readable()?;
        let mut found = vec![None; keys.first().map_or(0, |key| key.len())];
        for stored in table.parts() {
            for (position, row) in stored.part.lookup(&self.layout, &self.columns, keys)? {
                if !stored.deleted.as_ref().is_some_and(|deleted| deleted.contains(row)) {
                    found[position] = Some(RowAddress::new(stored.id, row));
                }
            }
        }
        for buffer in &table.buffers {
            let is_live = |row: &u32| !buffer.deleted.as_ref().is_some_and(|deleted| deleted.contains(*row));
            for chunk in &buffer.chunks {
                let index = self.chunk_index(chunk)?;
                for (hash, position) in hashes {
                    let newest_first = index[..index.partition_point(|(other, _)| other <= hash)].iter().rev();
                    let mut rows =
                        newest_first.take_while(|(other, _)| other == hash).map(|(_, row)| chunk.first_row + row);
                    if let Some(row) = rows.find(is_live) {
                        found[*position as usize] = Some(RowAddress::new(buffer.id, row));
                    }
                }
            }
        }
        Ok(found)
    }

    /// For each of `rows`, a value that is equal exactly where the keys are. `None` where a key holds a NULL.
    pub fn fingerprints(&self, rows: &Rows) -> Result<Vec<Option<[u32; 3]>>> {
        let mut fingerprints = vec![None; rows.len()];
        for (hash, row) in self.hashes(&self.keys(rows)?)? {
            fingerprints[row as usize] = Some(hash);
        }
        Ok(fingerprints)
    }
}

impl Transaction {
    pub fn key_check(&mut self, table: TableId, layout: Arc<TableLayout>, columns: Vec<ColumnId>) -> KeyCheck {
        let names: Vec<u8> = columns.iter().flat_map(|column| column.to_le_bytes()).collect();
        let seed = xxh3_64_with_seed(&names, table.into());
        KeyCheck { table, layout, columns, seed, epoch: self.locks.next_epoch(), reclaimed: HashSet::default() }
    }

    /// Whether it is time to call [`Self::show_rows`].
    pub fn has_many_keys(&self) -> bool {
        self.locks.has_many_keys
    }

    /// Frees the memory of claimed keys: other writers search this transaction's rows instead, which is slower.
    /// Every row whose key was claimed must have been inserted.
    pub fn show_rows(&mut self) -> Result<()> {
        self.locks.show_rows(self.changes.tables.iter().map(|(&id, changes)| (id, Arc::new(changes.own.clone()))))
    }

    /// Claims the keys of `rows`, and waits for whoever is inserting one of them or changing a row that has one.
    ///
    /// Addresses refer to the table that is returned, which may be newer than the transaction's snapshot.
    pub async fn claim_keys(&mut self, check: &mut KeyCheck, rows: &Rows) -> Result<(Vec<KeyState>, Arc<TableData>)> {
        let keys = check.keys(rows)?;
        let hashes = check.hashes(&keys)?;
        let claims = hashes.iter().map(|(hash, _)| *hash).collect_vec();
        'claim: loop {
            let earlier = self.locks.claim_keys(&claims, check.epoch).await?;
            let new_claims =
                || claims.iter().zip(&earlier).filter(|(_, earlier)| earlier.is_none()).map(|(key, _)| key);
            // Before the newest version, which has these rows if they are committed meanwhile.
            for shown in self.locks.shown_by_others(check.table) {
                if check.find_keys(&shown, &keys, &hashes)?.iter().any(Option::is_some) {
                    self.locks.release_keys(new_claims());
                    self.locks.wait_for_shown(&shown).await?;
                    continue 'claim;
                }
            }
            let table = self.newest_table(check.table)?;
            let found = check.find_keys(&table, &keys, &hashes)?;
            let mut taken = RowSet::default();
            taken.extend(&table, found.iter().flatten().copied())?;
            if let Some(changes) = self.changes.tables.get(&check.table) {
                taken.split_off_within(&changes.own);
            }
            if !taken.is_empty() && !self.locks.are_rows_settled(&self.shared, check.table, taken.clone()) {
                // Whoever is changing the rows may need their keys, so do not wait while holding those.
                self.locks.release_keys(new_claims());
                self.locks.wait_for_rows(&self.shared, check.table, taken).await?;
                continue;
            }
            // A stored row guards its own key, and others who only look for it need not wait for this transaction.
            let guarded = hashes
                .iter()
                .zip(&earlier)
                .filter(|((_, row), earlier)| earlier.is_none() && found[*row as usize].is_some());
            if found.iter().any(Option::is_some) {
                self.locks.release_keys(guarded.map(|((key, _), _)| key));
            }
            let mut states = found.into_iter().map(|row| row.map_or(KeyState::Free, KeyState::Taken)).collect_vec();
            for ((hash, row), earlier) in hashes.into_iter().zip(earlier) {
                let is_repeated = earlier.is_some_and(|epoch| epoch == check.epoch || !check.reclaimed.insert(hash));
                if is_repeated && states[row as usize] == KeyState::Free {
                    states[row as usize] = KeyState::Repeated;
                }
            }
            return Ok((states, table));
        }
    }
}

impl TableData {
    /// The given rows with every column of `layout`, in the order given.
    pub fn fetch(&self, layout: &Arc<TableLayout>, addresses: &[RowAddress]) -> Result<Rows> {
        let columns = layout.columns.iter().map(|column| column.id).collect_vec();
        let mut pieces = vec![];
        for run in addresses.chunk_by(|left, right| left.source() == right.source()) {
            let id = run[0].source();
            if let Some(stored) = self.part(id) {
                pieces.push(stored.part.fetch(
                    layout,
                    &columns,
                    &run.iter().map(|address| address.row()).collect_vec(),
                )?);
                continue;
            }
            for address in run {
                let piece = self.buffered().filter(|piece| piece.id == id && piece.first_row <= address.row()).last();
                let piece = piece.ok_or_else(|| Error::internal(format!("no part has the id {id}")))?;
                pieces.push(piece.rows.slice((address.row() - piece.first_row) as usize, 1));
            }
        }
        Ok(Rows::concat(layout, &pieces)?)
    }
}
