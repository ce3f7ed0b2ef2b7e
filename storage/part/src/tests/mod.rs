//! Seeded property tests. Each compares a fast path with a plain one, and names its seed when it fails.

mod damage;
mod encodings;
mod filters;
mod generate;
mod merges;
mod pruning;
mod skip;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::ArrayRef;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tempfile::TempDir;

use crate::*;

/// Runs `test` once for each seed. `DRUMLIN_TEST_ROUNDS` multiplies their number, for a longer run.
fn for_each_seed(seeds: u64, test: impl Fn(&mut StdRng)) {
    struct NameOnFailure(u64);
    impl Drop for NameOnFailure {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    let rounds = std::env::var("DRUMLIN_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for seed in 0..seeds * rounds {
        let _guard = NameOnFailure(seed);
        test(&mut StdRng::seed_from_u64(seed));
    }
}

/// A folder of parts.
struct Folder {
    folder: TempDir,
    resources: Resources,
    files: Arc<AtomicUsize>,
}

impl Folder {
    fn new() -> Self {
        let (disk, memory) = (Arc::new(LocalDisk), Arc::new(UnlimitedMemory));
        // Small enough for entries to be evicted.
        let resources = Resources { disk, cache: Arc::new(Cache::new(4 << 20)), memory };
        Self { folder: TempDir::new().unwrap(), resources, files: Arc::default() }
    }

    fn next_path(&self) -> NextPath {
        let (folder, files) = (self.folder.path().to_owned(), self.files.clone());
        Box::new(move || folder.join(format!("{}.part", files.fetch_add(1, Ordering::Relaxed))))
    }

    fn writer(&self, layout: &Arc<TableLayout>) -> PartWriter {
        PartWriter::new(self.resources.clone(), layout.clone(), self.next_path(), Cancel::default())
    }

    fn write(&self, layout: &Arc<TableLayout>, rows: &Rows) -> Vec<Arc<Part>> {
        let mut writer = self.writer(layout);
        writer.write(rows.clone()).unwrap();
        writer.finish().unwrap()
    }

    fn merge(&self, layout: &Arc<TableLayout>, inputs: &[MergeInput]) -> Result<Merged> {
        merge(&self.resources, layout, inputs, self.next_path(), &Cancel::default())
    }

    fn file_count(&self) -> usize {
        LocalDisk.list(self.folder.path()).unwrap().len()
    }
}

/// A layout whose columns are numbered from 0, and rows for it.
fn table(columns: Vec<ArrayRef>) -> (TableLayout, Rows) {
    let layout =
        TableLayout::new(columns.iter().zip(0..).map(|(c, id)| Column::new(id, c.data_type().clone())).collect());
    (layout, Rows::new(columns[0].len(), (0..).zip(columns).collect()).unwrap())
}

fn read_all(part: &Part, layout: &Arc<TableLayout>) -> Result<Rows> {
    let ids: Vec<ColumnId> = layout.columns.iter().map(|column| column.id).collect();
    part.fetch(layout, &ids, &(0..part.rows()).collect::<Vec<_>>())
}

/// The rows that the filter selects, and what pruning did.
fn scan(part: &Part, layout: &Arc<TableLayout>, filter: &Filter, use_indexes: bool) -> Result<(Vec<u32>, PruneReport)> {
    let (mut rows, mut report) = (vec![], PruneReport::default());
    for segment in part.segments() {
        let filter = SegmentFilter::new(segment, layout, filter, use_indexes)?;
        filter.report(&mut report);
        let mut reader = SegmentReader::new(segment.clone(), layout.clone());
        for granule in 0..segment.granules() {
            let mask = reader.select(&filter, granule, Selection::All)?.to_mask(segment.granule_rows(granule));
            rows.extend(mask.set_indices_u32().map(|row| segment.first_row(granule) + row));
        }
    }
    Ok((rows, report))
}

fn equals(column: ColumnId, value: ArrayRef) -> Filter {
    Filter::Column { column, test: Test::In(value), negated: false }
}
