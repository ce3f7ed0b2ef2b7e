//! Tests of the whole store, over tables of `(key, value)` pairs.

mod concurrency;
mod damage;
mod simulated_disk;
mod sweeps;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use drumlin_part::{Cancel, Column, Disk, KeyElement, Rows, TableLayout};

use crate::{Layouts, Options, Result, RowAddress, RowSet, Store, TableId, TableSnapshots, Transaction, Version};

const KEY: u32 = 1;
const VALUE: u32 = 2;

type Pair = (i64, i64);

fn layout() -> Arc<TableLayout> {
    let columns = vec![Column::new(KEY, DataType::Int64), Column::new(VALUE, DataType::Int64)];
    Arc::new(TableLayout { key: vec![KeyElement::Column(KEY)], granule_rows: 4, ..TableLayout::new(columns) })
}

struct OneLayout;

impl Layouts for OneLayout {
    fn layout(&self, _: &Version, _: TableId) -> Option<Arc<TableLayout>> {
        Some(layout())
    }
}

fn options(disk: Arc<dyn Disk>) -> Options {
    let mut options = Options::default();
    options.resources.disk = disk;
    options
}

/// A store without background threads, so that every call to the disk comes from the test.
fn open(folder: &Path, disk: Arc<dyn Disk>) -> Result<Store> {
    let store = Store::open(folder, options(disk))?;
    store.shared.jobs.set_layouts(Arc::new(OneLayout));
    Ok(store)
}

fn rows(pairs: &[Pair]) -> Rows {
    let column = |pick: fn(&Pair) -> i64| Arc::new(pairs.iter().map(pick).collect::<Int64Array>()) as ArrayRef;
    Rows::new(pairs.len(), vec![(KEY, column(|pair| pair.0)), (VALUE, column(|pair| pair.1))]).unwrap()
}

fn insert(transaction: &mut Transaction, table: TableId, pairs: &[Pair]) -> Result<()> {
    transaction.insert(table, &layout(), &[rows(pairs)])
}

fn load(transaction: &mut Transaction, table: TableId, pairs: &[Pair]) -> Result<()> {
    let mut loader = transaction.loader(table, layout(), Cancel::default());
    loader.write(rows(pairs))?;
    transaction.add_parts(loader.finish()?);
    Ok(())
}

/// The table's live rows, by key.
fn read(version: &Version, table: TableId) -> Result<Vec<(Pair, RowAddress)>> {
    let data = version.table_data(table)?;
    let parts = data.parts().iter().map(|stored| (stored.id, 0..stored.part.rows(), stored.deleted.as_ref()));
    let buffered = data
        .buffered()
        .map(|piece| (piece.id, piece.first_row..piece.first_row + piece.rows.len() as u32, piece.deleted));
    let mut addresses = vec![];
    for (id, numbers, deleted) in parts.chain(buffered) {
        let live = numbers.filter(|&row| !deleted.is_some_and(|deleted| deleted.contains(row)));
        addresses.extend(live.map(|row| RowAddress::new(id, row)));
    }
    assert_eq!(addresses.len() as u64, data.live_rows());
    let rows = data.fetch(&layout(), &addresses)?;
    let [keys, values] = [KEY, VALUE].map(|id| rows.column(&layout(), id).unwrap().as_primitive::<Int64Type>().clone());
    let mut found: Vec<_> = keys.values().iter().copied().zip(values.values().iter().copied()).zip(addresses).collect();
    found.sort();
    Ok(found)
}

fn pairs(version: &Version, table: TableId) -> Result<Vec<Pair>> {
    Ok(read(version, table)?.into_iter().map(|(pair, _)| pair).collect())
}

/// Deletes the rows whose keys pass `test`, and returns them.
async fn delete(transaction: &mut Transaction, table: TableId, test: impl Fn(i64) -> bool) -> Result<Vec<Pair>> {
    let view = transaction.view()?;
    let (pairs, addresses): (Vec<_>, Vec<_>) = read(&view, table)?.into_iter().filter(|(pair, _)| test(pair.0)).unzip();
    let mut rows = RowSet::default();
    rows.extend(&*view.table_data(table)?, addresses)?;
    transaction.delete_rows(table, rows).await.map(|()| pairs)
}

/// Everything that a version holds.
#[derive(Debug, Clone, Default, PartialEq)]
struct Contents {
    metadata: BTreeMap<Vec<u8>, Vec<u8>>,
    tables: BTreeMap<TableId, Vec<Pair>>,
}

fn contents(store: &Store) -> Contents {
    let version = store.version();
    Contents {
        metadata: version.metadata().iter().map(|(key, value)| (key.clone(), value.to_vec())).collect(),
        tables: version.tables().map(|(id, _)| (id, pairs(&version, id).unwrap())).collect(),
    }
}

fn numbered(keys: std::ops::Range<i64>) -> Vec<Pair> {
    keys.rev().map(|key| (key, key * 10)).collect()
}
