//! A merge keeps every live row, in order, and knows where it went.

use arrow::array::{Int64Array, StringViewArray, UInt64Array};
use rand::prelude::*;
use roaring::RoaringBitmap;

use super::*;
use crate::rows::take_rows;

pub fn assert_sorted(part: &Part, layout: &Arc<TableLayout>) {
    let (rows, mut scales, mut columns) = (read_all(part, layout).unwrap(), part.curve_scales().iter(), vec![]);
    for element in &layout.key {
        let arrays: Vec<_> = element.columns().iter().map(|&id| rows.column(layout, id).unwrap()).collect();
        columns.push(match element {
            KeyElement::Column(_) => arrays[0].clone(),
            KeyElement::Curve { curve, .. } => {
                Arc::new(UInt64Array::from(scales.next().unwrap().positions(*curve, &arrays).unwrap()))
            }
        });
    }
    assert!(comparable_keys(&columns).unwrap().iter().is_sorted());
}

fn assert_merges(folder: &Folder, layout: &Arc<TableLayout>, inputs: &[MergeInput]) -> Option<Arc<Part>> {
    let files = folder.file_count();
    let Merged { part, moves } = folder.merge(layout, inputs).unwrap();
    assert_eq!(folder.file_count(), files + usize::from(part.is_some()));
    let (merged, mut targets) = (part.as_ref().map(|part| read_all(part, layout).unwrap()), RoaringBitmap::new());
    for (index, input) in inputs.iter().enumerate() {
        let is_deleted = |row: u32| input.deleted.as_ref().is_some_and(|deleted| deleted.contains(row));
        (0..input.part.rows()).for_each(|row| assert_eq!(moves.target(index, row).is_none(), is_deleted(row)));
        let moved = (0..input.part.rows()).filter_map(|row| Some((row, moves.target(index, row)?)));
        let (from, to): (Vec<u32>, Vec<u32>) = moved.unzip();
        assert!(to.iter().all(|&target| targets.insert(target)));
        let before = read_all(&input.part, layout).unwrap();
        for ((_, before), (_, after)) in before.columns().iter().zip(merged.iter().flat_map(Rows::columns)) {
            assert_eq!(&take_rows(after, to.clone()).unwrap(), &take_rows(before, from.clone()).unwrap());
        }
    }
    assert_eq!(targets.len(), part.as_ref().map_or(0, |part| part.rows().into()));
    part.inspect(|part| {
        assert!(part.is_current(layout));
        assert_sorted(part, layout);
    })
}

#[test]
fn merges_keep_live_rows_under_the_old_key_or_a_new_one() {
    for_each_seed(120, |rng| {
        let (layout, len) = generate::layout(rng);
        let (folder, mut layout, mut inputs) = (Folder::new(), Arc::new(layout), vec![]);
        for _ in 0..rng.random_range(1..5) {
            let len = rng.random_range(1..=len);
            let part = folder.write(&layout, &generate::rows(rng, &layout, len)).remove(0);
            let share = *[0.0, 0.0, 0.1, 0.9, 1.0].choose(rng).unwrap();
            let deleted: RoaringBitmap = (0..part.rows()).filter(|_| rng.random_bool(share)).collect();
            inputs.push(MergeInput { part, deleted: (!deleted.is_empty()).then(|| Arc::new(deleted)) });
            if rng.random_bool(0.2) {
                let changed = Arc::make_mut(&mut layout);
                (changed.key, changed.granule_rows) =
                    (generate::key(rng, changed.columns.len() + 1), changed.granule_rows + 2);
            }
        }
        if let Some(part) = assert_merges(&folder, &layout, &inputs) {
            filters::assert_filters_agree(rng, &part, &layout, 4);
        }
    });
}

#[test]
fn merges_cross_segments_and_keep_equal_keys_in_order() {
    let batch = |first: i64| {
        let rows = || first..first + 5000;
        let text = StringViewArray::from_iter_values(rows().map(|row| format!("row {row} of a long line of text")));
        let keys = rows().map(|row| row * 7919 % 1000).collect::<Int64Array>();
        table(vec![Arc::new(keys), Arc::new(rows().collect::<Int64Array>()), Arc::new(text)])
    };
    let layout = Arc::new(TableLayout { granule_rows: 1, key: vec![KeyElement::Column(0)], ..batch(0).0 });
    let folder = Folder::new();
    let input = |first| MergeInput { part: folder.write(&layout, &batch(first).1).remove(0), deleted: None };
    let part = assert_merges(&folder, &layout, &[input(0), input(5000)]).unwrap();
    assert_eq!(part.segments().len(), 3);
    let with_key = |key: &[u32]| {
        Arc::new(TableLayout {
            key: key.iter().map(|&id| KeyElement::Column(id)).collect(),
            ..TableLayout::clone(&layout)
        })
    };
    assert_sorted(&part, &with_key(&[0, 1]));
    assert_merges(&folder, &with_key(&[2]), &[MergeInput { part, deleted: Some(Arc::new((100..4500).collect())) }]);
}

#[test]
fn a_merge_stops_cleanly_wherever_it_is_canceled() {
    let keys = (0..10_000).map(|row| format!("keys that are long and start alike {row:05}"));
    let (layout, rows) = table(vec![Arc::new(StringViewArray::from_iter_values(keys))]);
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { key: vec![KeyElement::Column(0)], ..layout }));
    let inputs = [(); 3].map(|()| MergeInput { part: folder.write(&layout, &rows).remove(0), deleted: None });
    for checks_allowed in 0.. {
        let checks = AtomicUsize::new(0);
        let cancel = Cancel::when(move || checks.fetch_add(1, Ordering::Relaxed) >= checks_allowed);
        match merge(&folder.resources, &layout, &inputs, folder.next_path(), &cancel) {
            Ok(_) => return assert!(checks_allowed > inputs.len()),
            Err(error) => assert!(matches!(error, crate::Error::Canceled), "{error}"),
        }
        assert_eq!(folder.file_count(), inputs.len());
    }
}
