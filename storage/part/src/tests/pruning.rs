//! Each structure skips the granules that it should.

use arrow::array::{Int64Array, StringViewArray};
use rand::prelude::*;

use super::*;

fn integers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn steps(part: &Part, layout: &Arc<TableLayout>, filter: &Filter) -> Vec<(String, usize)> {
    scan(part, layout, filter, true).unwrap().1.steps.into_iter().map(|step| (step.name, step.kept)).collect()
}

#[test]
fn the_primary_index_skips_a_granule_whose_bounds_would_keep_it() {
    let (layout, rows) = table(vec![integers((0..300).map(|row| row / 100)), integers((0..300).map(|row| row % 100))]);
    let key = vec![KeyElement::Column(0), KeyElement::Column(1)];
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 8, key, ..layout }));
    let part = &folder.write(&layout, &rows)[0];
    let both = Filter::And(vec![equals(0, integers([1])), equals(1, integers([50]))]);
    assert_eq!(steps(part, &layout, &both), [("PrimaryKey".into(), 1)]);
    assert_eq!(steps(part, &layout, &equals(1, integers([50]))), [("PrimaryKey".into(), 3)]);
}

#[test]
fn partitions_and_bounds_skip_granules() {
    let (layout, rows) = table(vec![integers((0..400).map(|row| row % 2)), integers(0..400)]);
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 10, partition: vec![0], ..layout }));
    let parts = folder.write(&layout, &rows);
    assert_ne!(parts[0].partition(), parts[1].partition());
    let filter = Filter::And(vec![equals(0, integers([1])), equals(1, integers([77]))]);
    assert_eq!(steps(&parts[0], &layout, &filter), [("Partition".into(), 0), ("MinMax".into(), 0)]);
    assert_eq!(steps(&parts[1], &layout, &filter), [("Partition".into(), 20), ("MinMax".into(), 1)]);
}

#[test]
fn a_dictionary_knows_which_granules_hold_a_value() {
    let name = |row: usize| Some(["a".into(), "z".into(), format!("m{}", row / 100)][row % 3].clone());
    let (layout, rows) = table(vec![Arc::new((0..2000).map(name).collect::<StringViewArray>())]);
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 100, ..layout }));
    let part = &folder.write(&layout, &rows)[0];
    for (value, kept) in [("m7", 1), ("m77", 0)] {
        let filter = equals(0, Arc::new(StringViewArray::from(vec![value])));
        assert_eq!(steps(part, &layout, &filter), [("MinMax".into(), 20), ("Dictionary".into(), kept)]);
    }
}

#[test]
fn a_granule_across_a_jump_of_the_curve_is_read_only_for_its_own_cells() {
    let (layout, rows) = table(vec![integers((0..64).map(|row| row / 8)), integers((0..64).map(|row| row % 8))]);
    let key = vec![KeyElement::Curve { curve: Curve::ZOrder, columns: vec![0, 1] }];
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 12, key, ..layout }));
    let part = &folder.write(&layout, &rows)[0];
    // The third granule ends the second quadrant and starts the third, so its bounds span the whole second column.
    for (x, y) in (0..64).map(|cell| (cell / 8, cell % 8)) {
        let cell = Filter::And(vec![equals(0, integers([x])), equals(1, integers([y]))]);
        assert_eq!(steps(part, &layout, &cell), [("PrimaryKey".into(), 1)], "at {x}, {y}");
    }
}

#[test]
fn a_curve_serves_both_columns_despite_skew_and_drift() {
    for curve in [Curve::ZOrder, Curve::Hilbert] {
        let (folder, mut rng) = (Folder::new(), StdRng::seed_from_u64(0));
        let mut batch = |index: i64| {
            let skewed = integers((0..4096).map(|_| 1e12f64.powf(rng.random()) as i64));
            table(vec![skewed, integers((0..4096).map(|_| index * 100 + rng.random_range(0..100)))])
        };
        let key = vec![KeyElement::Curve { curve, columns: vec![0, 1] }];
        let layout = Arc::new(TableLayout { granule_rows: 16, key, ..batch(0).0 });
        let input = |index| MergeInput { part: folder.write(&layout, &batch(index).1).remove(0), deleted: None };
        let part = folder.merge(&layout, &(0..4).map(input).collect::<Vec<_>>()).unwrap().part.unwrap();
        for filter in [equals(0, integers([5000])), equals(1, integers([130]))] {
            let kept = steps(&part, &layout, &filter)[0].1;
            assert!(kept < part.granules() / 12, "{curve:?} keeps {kept} of {}", part.granules());
        }
    }
}
