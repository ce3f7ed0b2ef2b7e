//! Sets of rows that stay right while flushes and merges move the rows.
//!
//! When a part or buffer is replaced, its [`Lineage`] learns where each row went. Only old snapshots and row sets
//! refer to that lineage, so the record of moves lives exactly as long as someone can need it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use roaring::RoaringBitmap;

use super::table::{StoredPart, TableData};
use crate::{Error, Result, SourceId};

/// Where a row is in one version: `source << 32 | row`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowAddress(pub u64);

impl RowAddress {
    pub fn new(source: SourceId, row: u32) -> Self {
        Self(u64::from(source) << 32 | u64::from(row))
    }

    pub fn source(self) -> SourceId {
        (self.0 >> 32) as u32
    }

    pub fn row(self) -> u32 {
        self.0 as u32
    }
}

#[derive(Default)]
pub(crate) struct Lineage {
    pub successor: OnceLock<Successor>,
}

/// For a row of the old source, its position in `outputs` and its row there. `None` if it was already deleted.
pub(crate) type Placement = Box<dyn Fn(u32) -> Option<(usize, u32)> + Send + Sync>;

pub(crate) struct Successor {
    pub outputs: Vec<(SourceId, Arc<Lineage>)>,
    pub placement: Placement,
}

impl Successor {
    /// One bitmap per output, and the number of rows that went nowhere.
    pub fn place(&self, rows: &RoaringBitmap) -> (Vec<RoaringBitmap>, u64) {
        let mut placed = vec![RoaringBitmap::new(); self.outputs.len()];
        let mut lost = 0;
        for row in rows {
            match (self.placement)(row) {
                Some((output, row)) => drop(placed[output].insert(row)),
                None => lost += 1,
            }
        }
        (placed, lost)
    }
}

/// Rows of one table.
#[derive(Clone, Default)]
pub struct RowSet {
    sources: BTreeMap<SourceId, (Arc<Lineage>, RoaringBitmap)>,
}

impl RowSet {
    /// Adds rows by their addresses in `table`.
    pub fn extend(&mut self, table: &TableData, addresses: impl IntoIterator<Item = RowAddress>) -> Result<()> {
        for (id, run) in &addresses.into_iter().chunk_by(|address| address.source()) {
            let source = table.source(id).ok_or_else(|| Error::internal(format!("no part has the id {id}")))?;
            self.rows_mut(id, source.lineage).extend(run.map(RowAddress::row));
        }
        Ok(())
    }

    pub fn add_live_rows(&mut self, stored: &StoredPart) {
        let mut live = RoaringBitmap::new();
        live.insert_range(0..stored.part.rows());
        stored.deleted.iter().for_each(|deleted| live -= &**deleted);
        if !live.is_empty() {
            *self.rows_mut(stored.id, &stored.lineage) |= live;
        }
    }

    pub fn contains(&self, address: RowAddress) -> bool {
        self.sources.get(&address.source()).is_some_and(|(_, rows)| rows.contains(address.row()))
    }

    pub fn len(&self) -> u64 {
        self.iter().map(|(_, rows)| rows.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (SourceId, &RoaringBitmap)> {
        self.sources.iter().map(|(&id, (_, rows))| (id, rows))
    }

    fn rows_mut(&mut self, id: SourceId, lineage: &Arc<Lineage>) -> &mut RoaringBitmap {
        &mut self.sources.entry(id).or_insert_with(|| (lineage.clone(), RoaringBitmap::new())).1
    }

    pub(crate) fn union(&mut self, other: &Self) {
        for (&id, (lineage, rows)) in &other.sources {
            *self.rows_mut(id, lineage) |= rows;
        }
    }

    /// Takes out the rows of the sources that `table` has.
    pub(crate) fn split_off_within(&mut self, table: &TableData) -> Self {
        Self { sources: self.sources.extract_if(.., |&id, _| table.source(id).is_some()).collect() }
    }

    /// Both sets must have followed their rows to the same version.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|(id, rows)| other.sources.get(&id).is_some_and(|(_, others)| !rows.is_disjoint(others)))
    }

    pub(crate) fn is_within(&self, table: &TableData) -> bool {
        self.sources.keys().all(|&id| table.source(id).is_some())
    }

    /// Renames the rows to their addresses in `table`, a later version. Returns whether all of them are alive there.
    pub(crate) fn follow(&mut self, table: &TableData) -> bool {
        let mut is_whole = true;
        let mut moved: Vec<_> = self.sources.extract_if(.., |&id, _| table.source(id).is_none()).collect();
        while let Some((id, (lineage, rows))) = moved.pop() {
            if table.source(id).is_some() {
                *self.rows_mut(id, &lineage) |= rows;
            } else if let Some(successor) = lineage.successor.get() {
                let (placed, lost) = successor.place(&rows);
                is_whole &= lost == 0;
                let outputs = successor.outputs.iter().cloned().zip(placed).filter(|(_, rows)| !rows.is_empty());
                moved.extend(outputs.map(|((id, lineage), rows)| (id, (lineage, rows))));
            } else {
                is_whole = false;
            }
        }
        let deleted = |id| table.source(id).and_then(|source| source.deleted.as_ref());
        is_whole && self.iter().all(|(id, rows)| deleted(id).is_none_or(|deleted| deleted.is_disjoint(rows)))
    }
}
