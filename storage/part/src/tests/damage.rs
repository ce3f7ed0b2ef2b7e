//! Damage gives an error that names the file, and a failed write leaves nothing behind.

use arrow::array::Int64Array;
use rand::prelude::*;

use super::*;
use crate::encoding::integers::{self, Integers};
use crate::encoding::set::IntegerSet;
use crate::encoding::{Cursor, flat};

#[test]
fn a_flipped_bit_or_a_cut_is_an_error_that_names_the_file() {
    for_each_seed(12, |rng| {
        let (layout, len) = generate::layout(rng);
        let (folder, rows, layout) = (Folder::new(), generate::rows(rng, &layout, len.min(300)), Arc::new(layout));
        let part = folder.write(&layout, &rows).remove(0);
        let (expected, intact) = (read_all(&part, &layout).unwrap(), std::fs::read(part.path()).unwrap());
        let names_file = |error: Error| assert!(error.to_string().contains(part.path().to_str().unwrap()), "{error}");
        for attempt in 0..70 {
            let mut bytes = intact.clone();
            match attempt {
                0..30 => bytes[intact.len() - 1 - attempt] ^= 1 << rng.random_range(0..8),
                30..65 => bytes[rng.random_range(0..intact.len())] ^= 1 << rng.random_range(0..8),
                _ => bytes.truncate(rng.random_range(0..intact.len())),
            }
            std::fs::write(part.path(), bytes).unwrap();
            match Part::open(&folder.resources, part.path()) {
                Err(error) => names_file(error),
                Ok(damaged) => {
                    names_file(damaged.verify().unwrap_err());
                    read_all(&damaged, &layout)
                        .map_or_else(names_file, |rows| assert_eq!(rows.columns(), expected.columns()));
                }
            }
        }
    });
}

#[test]
fn decoders_survive_bytes_that_pass_no_checksum() {
    for_each_seed(600, |rng| {
        let mut bytes = vec![];
        integers::encode(&generate::integers(rng, 600), &mut bytes);
        let at = rng.random_range(0..bytes.len().min(24));
        bytes[at] = rng.random();
        if let Ok(values) = Integers::parse(&mut Cursor(&bytes), 600) {
            assert_eq!(values.decode::<i64>().len(), 600);
            assert_eq!(values.select::<u32>(Some(&[0, 599])).len(), 2);
            assert_eq!(values.matches(&IntegerSet::Range { low: -5, high: 1 << 40 }).len(), 10);
        }

        let data_type = arrow::datatypes::DataType::new_list(generate::data_type(rng), true);
        let noise: Vec<u8> = (0..rng.random_range(0..40)).map(|_| rng.random_range(0..3)).collect();
        let values = Arc::new(arrow::array::BinaryViewArray::from_iter_values([noise]));
        assert!(flat::unflatten(values, &data_type).ok().is_none_or(|values| values.len() == 1));
    });
}

/// A budget that counts what is taken from it.
struct Budget {
    used: AtomicUsize,
    limit: usize,
}

impl MemoryBudget for Budget {
    fn try_reserve(&self, bytes: usize) -> bool {
        let add = |used: usize| Some(used + bytes).filter(|&used| used <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    fn release(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Ordering::Relaxed);
    }
}

#[test]
fn a_writer_that_is_refused_memory_writes_smaller_parts() {
    let (layout, rows) = table(vec![Arc::new((0..300_000).collect::<Int64Array>())]);
    let (mut folder, budget) = (Folder::new(), Arc::new(Budget { used: AtomicUsize::new(0), limit: 1 << 20 }));
    folder.resources.memory = budget.clone();
    let parts = folder.write(&Arc::new(layout), &rows);
    assert!(parts.len() > 1);
    assert_eq!(parts.iter().map(|part| part.rows()).sum::<u32>(), 300_000);
    assert_eq!(budget.used.load(Ordering::Relaxed), 0);
}

#[test]
fn a_write_or_merge_canceled_at_any_point_leaves_no_file() {
    let cycle = |period: i64| Arc::new((0..40).map(|row| row % period).collect::<Int64Array>());
    let (layout, rows) = table(vec![cycle(2), cycle(7)]);
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 8, partition: vec![0], ..layout }));
    let inputs = [MergeInput { part: folder.write(&layout, &rows).remove(0), deleted: None }];
    let resorted = Arc::new(TableLayout { key: vec![KeyElement::Column(1)], ..TableLayout::clone(&layout) });
    let sweep = |work: &dyn Fn(&Cancel) -> Result<()>| {
        let files = folder.file_count();
        for polls in 0.. {
            let count = AtomicUsize::new(0);
            match work(&Cancel::when(move || count.fetch_add(1, Ordering::Relaxed) >= polls)) {
                Ok(()) => return assert!(polls > 5),
                Err(error) => assert!(matches!(error, Error::Canceled) && folder.file_count() == files, "{error}"),
            }
        }
    };
    sweep(&|cancel| write_placed(&folder.resources, &layout, &rows, folder.next_path(), cancel).map(drop));
    sweep(&|cancel| merge(&folder.resources, &resorted, &inputs, folder.next_path(), cancel).map(drop));
}

#[test]
fn stored_rows_survive_a_zero_in_any_place() {
    let intact = table(vec![Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]))]).1.to_bytes().unwrap();
    let is_refused = |at: &usize| {
        let mut bytes = intact.clone();
        bytes[*at] = 0;
        Rows::from_bytes(&bytes).is_err()
    };
    assert!((0..intact.len()).filter(is_refused).count() > 10);
}

#[test]
fn stored_rows_that_claim_a_huge_length_are_refused() {
    let numbers = std::sync::Arc::new(arrow::array::Int64Array::from(vec![1, 2, 3]));
    let bytes = crate::Rows::new(3, vec![(0, numbers)]).unwrap().to_bytes().unwrap();
    assert_eq!(crate::Rows::from_bytes(&bytes).unwrap().len(), 3);
    let is_refused = |&position: &usize| {
        let mut damaged = bytes.clone();
        damaged[position] = 0x5f;
        crate::Rows::from_bytes(&damaged).is_err()
    };
    // The high byte of the first message's length is among them.
    assert!((0..bytes.len()).filter(is_refused).collect::<Vec<_>>().contains(&7));
}
