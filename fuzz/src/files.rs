//! The readers of parts and of the commit log. The input is a list of changes to a good file.
//!
//! The checksums are then made right again, so that the damage reaches the decoders behind them.

use std::collections::HashMap;
use std::fs;
use std::iter::successors;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray};
use drumlin_part::*;
use drumlin_store::{Options, Store};
use drumlin_text::{Case, TextQuery, Tokenizer};
use tempfile::TempDir;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const LOG_HEADER_BYTES: usize = 32;
const ROWS: i64 = 200;
const NUMBER: ColumnId = 1;
const NAME: ColumnId = 4;
const MESSAGE: ColumnId = 5;

fn table() -> (Arc<TableLayout>, Rows) {
    let numbers = |value: fn(i64) -> Option<i64>| Arc::new((0..ROWS).map(value).collect::<Int64Array>()) as ArrayRef;
    let texts =
        |value: fn(i64) -> String| Arc::new(StringViewArray::from_iter_values((0..ROWS).map(value))) as ArrayRef;
    let columns = [
        numbers(|n| Some(n * 1000)),
        numbers(|n| (n % 9 > 0).then_some(n * 7919 % 101)),
        numbers(|n| Some(n / 40 * 99_991)),
        Arc::new(Float64Array::from_iter_values((0..ROWS).map(|n| n as f64 / 4.0))),
        texts(|n| format!("name {}", n % 3)),
        texts(|n| {
            format!("read {} rows of part p{} in the {} pool", n % 50, n % 17, ["first", "last"][n as usize % 2])
        }),
    ];
    let index = |column, kind| Index { name: format!("{kind:?}"), columns: vec![column], kind, granularity: 1 };
    let indexes = vec![
        index(NUMBER, IndexKind::Set { values_max: 0 }),
        index(NUMBER, IndexKind::BloomFilter { false_positive_rate: 0.1 }),
        index(NAME, IndexKind::TokenBloomFilter { bytes: 16, hashes: 2, seed: 0 }),
        index(MESSAGE, IndexKind::Text(Tokenizer::default())),
    ];
    let layout =
        TableLayout::new(columns.iter().zip(0..).map(|(c, id)| Column::new(id, c.data_type().clone())).collect());
    let layout = TableLayout { key: vec![KeyElement::Column(0)], indexes, granule_rows: 128, ..layout };
    (Arc::new(layout), Rows::new(ROWS as usize, (0..).zip(columns).collect()).unwrap())
}

/// A good file, and the folder in which it is damaged again and again.
struct Sample {
    folder: TempDir,
    path: PathBuf,
    bytes: Vec<u8>,
    /// Inner ones first.
    checksums: Vec<Checksum>,
}

struct Checksum {
    of: Range<usize>,
    seed: u64,
    at: usize,
}

impl Sample {
    /// Each change is a position and a byte.
    fn damage(&self, changes: &[u8]) {
        // The readers catch Arrow's panics, which the fuzzer's hook would report. It still sees any that gets out.
        drop(std::panic::take_hook());
        let mut bytes = self.bytes.clone();
        for &[low, high, byte] in changes.as_chunks::<3>().0 {
            bytes[u16::from_le_bytes([low, high]) as usize % self.bytes.len()] = byte;
        }
        for Checksum { of, seed, at } in &self.checksums {
            let checksum = xxh3_64_with_seed(&bytes[of.clone()], *seed);
            bytes[*at..][..8].copy_from_slice(&checksum.to_le_bytes());
        }
        fs::write(&self.path, bytes).unwrap();
    }
}

pub fn part(changes: &[u8]) {
    static SAMPLE: LazyLock<(Sample, Arc<TableLayout>)> = LazyLock::new(|| {
        let (folder, (layout, rows)) = (TempDir::new().unwrap(), table());
        let (path, named) = (folder.path().join("part"), folder.path().join("part"));
        write_placed(
            &Options::default().resources,
            &layout,
            &rows,
            Box::new(move || named.clone()),
            &Cancel::default(),
        )
        .unwrap();
        let bytes = fs::read(&path).unwrap();
        (Sample { checksums: part_checksums(&bytes), bytes, folder, path }, layout)
    });
    let (sample, layout) = &*SAMPLE;
    sample.damage(changes);
    let _ = read_part(&sample.path, layout);
}

/// A part is a run of checked pieces, and each one's checksum stands somewhere after it.
fn part_checksums(bytes: &[u8]) -> Vec<Checksum> {
    let places: HashMap<&[u8], usize> = bytes.windows(8).zip(0..).collect();
    let piece = |start: usize| {
        let place = |end| places.get(&xxh3_64(&bytes[start..end]).to_le_bytes()[..]);
        (start + 1..bytes.len()).find_map(|end| Some(Checksum { of: start..end, seed: 0, at: *place(end)? }))
    };
    let checksums: Vec<_> = successors(piece(0), |last| piece(last.of.end)).collect();
    assert!(checksums.last().is_some_and(|footer| footer.of.end + 64 > bytes.len()), "the layout of parts has changed");
    checksums
}

fn log_checksums(bytes: &[u8]) -> Vec<Checksum> {
    let body = |start: usize| {
        let length = u64::from_le_bytes(*bytes[start + 8..].first_chunk()?) as usize;
        (length > 0).then_some(start + LOG_HEADER_BYTES..start + LOG_HEADER_BYTES + length)
    };
    let of_record = |body: Range<usize>| {
        let start = body.start - LOG_HEADER_BYTES;
        let header = Checksum { of: start..start + 24, seed: start as u64, at: start + 24 };
        [Checksum { of: body, seed: 0, at: start + 16 }, header]
    };
    successors(body(0), |last| body(last.end)).flat_map(of_record).collect()
}

fn read_part(path: &Path, layout: &Arc<TableLayout>) -> Result<()> {
    let part = Part::open(&Options::default().resources, path)?;
    let tests = [
        (NUMBER, Test::In(Arc::new(Int64Array::from(vec![7, 50])))),
        (NAME, Test::Text(Arc::new(TextQuery::token("2", Case::Sensitive)?))),
        (MESSAGE, Test::Text(Arc::new(TextQuery::token("p3", Case::Sensitive)?))),
        (MESSAGE, Test::Text(Arc::new(TextQuery::like("%7 rows%last%", None, Case::Ignore)?))),
    ];
    for (column, test) in tests {
        for segment in part.segments() {
            let filter = Filter::Column { column, test: test.clone(), negated: false };
            let filter = SegmentFilter::new(segment, layout, &filter, true)?;
            let mut reader = SegmentReader::new(segment.clone(), layout.clone());
            (0..segment.granules())
                .try_for_each(|granule| reader.select(&filter, granule, Selection::All).map(drop))?;
        }
    }
    let columns: Vec<_> = layout.columns.iter().map(|column| column.id).collect();
    part.fetch(layout, &columns, &(0..part.rows().min(ROWS as u32)).collect::<Vec<_>>()).map(drop)
}

pub fn log(changes: &[u8]) {
    static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
        let (folder, (layout, rows)) = (TempDir::new().unwrap(), table());
        let store = Store::open(folder.path(), Options::default()).unwrap();
        let table = store.allocate_id();
        for step in 0..3 {
            let mut transaction = store.begin();
            if step == 0 {
                transaction.create_table(table);
            }
            transaction.put(vec![step], b"value".to_vec());
            transaction.insert(table, &layout, &[rows.slice(0, 3)]).unwrap();
            transaction.commit_blocking().unwrap();
        }
        drop(store);
        // Without the checkpoint of the clean stop, the first log is replayed.
        let mut files: Vec<_> =
            fs::read_dir(folder.path().join("log")).unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        files.drain(2..).for_each(|later| fs::remove_file(later).unwrap());
        let mut bytes = fs::read(&files[1]).unwrap();
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).unwrap() + 64);
        Sample { folder, path: files.remove(1), checksums: log_checksums(&bytes), bytes }
    });
    SAMPLE.damage(changes);
    let _ = drumlin_store::check(SAMPLE.folder.path(), &Options::default().resources);
}
