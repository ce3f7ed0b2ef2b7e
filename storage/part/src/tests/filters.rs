//! Pruning and tests on encoded data select the rows that a plain evaluation does.

use std::ops::Bound;

use arrow::array::{Array, AsArray, BooleanArray, Float64Array, Int64Array, StringViewArray};
use arrow::datatypes::{DataType, Int64Type};
use drumlin_text::{Case, TextQuery};
use rand::prelude::*;

use super::*;
use crate::encoding::flat;
use crate::rows::{concat_arrays, take_rows};

/// A test that nothing can be known about, which is not always unknown on NULL.
#[derive(Debug)]
struct Scrambled;

impl RowTest for Scrambled {
    fn test(&self, columns: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
        let mut hashes = vec![0; rows];
        for column in columns {
            for (hash, value) in hashes.iter_mut().zip(&flat::as_bytes(&flat::flatten(column)?)) {
                *hash = xxhash_rust::xxh3::xxh3_64_with_seed(value.unwrap_or(b"null"), *hash);
            }
        }
        Ok(hashes.iter().map(|hash| (hash % 5 != 0).then_some(hash % 2 == 0)).collect())
    }
}

#[derive(Debug)]
struct Eighth;

impl MonotonicMap for Eighth {
    fn map(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(|value| value >> 3)))
    }
}

fn random_test(rng: &mut StdRng, values: &ArrayRef) -> Test {
    let some = |rng: &mut StdRng, count: usize| {
        let stored = take_rows(values, (0..count).map(|_| rng.random_range(0..values.len() as u32)).collect()).unwrap();
        let others = generate::array(rng, values.data_type(), count);
        concat_arrays(&[stored, others], values.data_type()).unwrap().slice(usize::from(rng.random_bool(0.3)), count)
    };
    let end = |rng: &mut StdRng| match (some(rng, 1), rng.random_range(0..3)) {
        (value, kind) if kind == 0 || value.is_null(0) => Bound::Unbounded,
        (value, 1) => Bound::Included(value),
        (value, _) => Bound::Excluded(value),
    };
    match (rng.random_range(0..10), values.data_type()) {
        (0, _) => Test::IsNull,
        (1, _) => Test::Opaque(Arc::new(Scrambled)),
        (2..5, DataType::Int64) => {
            Test::Mapped { map: Arc::new(Eighth), test: Box::new(random_test(rng, &Eighth.map(values).unwrap())) }
        }
        (2..6, DataType::Utf8View) => {
            let value = some(rng, 1);
            let prefix: String = value.as_string_view().value(0).chars().take(rng.random_range(0..60)).collect();
            Test::Text(Arc::new(match rng.random_range(0..4) {
                0 => TextQuery::prefix(&prefix),
                1 => TextQuery::like(&format!("{prefix}%1%"), None, Case::Sensitive).unwrap(),
                2 => TextQuery::equals(&prefix),
                _ => TextQuery::token(generate::WORDS[..3].choose(rng).unwrap(), Case::Sensitive).unwrap(),
            }))
        }
        (..8, _) => Test::Range { low: end(rng), high: end(rng) },
        _ => {
            let count = *[1, 1, 2, 9].choose(rng).unwrap();
            Test::In(some(rng, count))
        }
    }
}

pub fn random_filter(rng: &mut StdRng, layout: &TableLayout, rows: &Rows, depth: usize) -> Filter {
    let column = rng.random_range(0..=layout.derived[0].id);
    let children =
        |rng: &mut StdRng| (0..rng.random_range(1..4)).map(|_| random_filter(rng, layout, rows, depth - 1)).collect();
    match rng.random_range(0..12) {
        0..4 if depth > 0 => Filter::And(children(rng)),
        4..6 if depth > 0 => Filter::Or(children(rng)),
        6 => Filter::Rows { columns: vec![0, column], test: Arc::new(Scrambled) },
        _ => {
            let test = random_test(rng, &rows.column(layout, column).unwrap());
            Filter::Column { column, test, negated: rng.random_bool(0.3) }
        }
    }
}

pub fn assert_filters_agree(rng: &mut StdRng, part: &Part, layout: &Arc<TableLayout>, filters: usize) {
    let rows = read_all(part, layout).unwrap();
    for _ in 0..filters {
        let filter = random_filter(rng, layout, &rows, 2);
        let expected: Vec<u32> = filter.evaluate(layout, &rows).unwrap().set_indices_u32().collect();
        for use_indexes in [true, false] {
            assert_eq!(scan(part, layout, &filter, use_indexes).unwrap().0, expected, "{use_indexes} {filter:?}");
        }
    }
}

#[test]
fn indexes_on_and_off_select_what_a_plain_evaluation_does() {
    for_each_seed(150, |rng| {
        let (mut layout, len) = generate::layout(rng);
        let (folder, rows) = (Folder::new(), generate::rows(rng, &layout, len));
        // The part may predate the last column.
        let mut old_layout = layout.clone();
        let last = layout.columns.len() - 1;
        if layout.key_columns().all(|key| !layout.feeds(last as u32, key)) && last > 0 && rng.random_bool(0.3) {
            old_layout.columns.pop();
            old_layout.indexes.retain(|index| index.columns != [last as u32]);
            layout.columns[last].missing = Some(generate::array(rng, &layout.columns[last].data_type, 1));
        }
        assert_filters_agree(rng, &folder.write(&Arc::new(old_layout), &rows)[0], &Arc::new(layout), 12);
    });
}

#[test]
fn floats_compare_as_in_postgresql() {
    let floats = |values: &[f64]| Arc::new(Float64Array::from(values.to_vec())) as ArrayRef;
    let (layout, rows) = table(vec![floats(&[-f64::NAN, -0.0, 0.0, f64::INFINITY, f64::NAN, -1.0])]);
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 2, ..layout }));
    let part = &folder.write(&layout, &rows)[0];
    let above = |value| Test::Range { low: Bound::Excluded(floats(&[value])), high: Bound::Unbounded };
    for (test, expected) in [
        (Test::In(floats(&[0.0])), vec![1, 2]),
        (Test::In(floats(&[f64::NAN])), vec![0, 4]),
        (above(-0.0), vec![0, 3, 4]),
        (above(f64::INFINITY), vec![0, 4]),
    ] {
        let filter = Filter::Column { column: 0, test, negated: false };
        assert_eq!(scan(part, &layout, &filter, true).unwrap().0, expected);
        assert_eq!(filter.evaluate(&layout, &rows).unwrap().set_indices_u32().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn not_in_a_list_with_a_null_selects_nothing() {
    let (layout, rows) = table(vec![Arc::new(Int64Array::from(vec![Some(1), Some(2), None]))]);
    let selected = |list: Vec<Option<i64>>| {
        let filter = Filter::Column { column: 0, test: Test::In(Arc::new(Int64Array::from(list))), negated: true };
        filter.evaluate(&layout, &rows).unwrap().set_indices().collect::<Vec<_>>()
    };
    assert_eq!(selected(vec![Some(1)]), [1]);
    assert!(selected(vec![Some(1), None]).is_empty());
}

#[test]
fn a_test_fails_only_for_rows_that_reach_it() {
    #[derive(Debug)]
    struct IsEven;
    impl RowTest for IsEven {
        fn test(&self, columns: &[ArrayRef], _rows: usize) -> Result<BooleanArray> {
            let parse = |text: &str| text.parse::<i64>().map_err(|error| Error::External(error.into()));
            columns[0].as_string_view().iter().flatten().map(|text| Ok(Some(parse(text)? % 2 == 0))).collect()
        }
    }
    let text = |values: &[&str]| Arc::new(StringViewArray::from(values.to_vec())) as ArrayRef;
    let (layout, rows) = table(vec![text(&["1", "2", "none", "none", "4", "none"])]);
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: 2, ..layout }));
    let part = &folder.write(&layout, &rows)[0];
    let is_even = Filter::Column { column: 0, test: Test::Opaque(Arc::new(IsEven)), negated: false };
    let guard = Filter::Column { column: 0, test: Test::In(text(&["none"])), negated: true };
    assert!(matches!(scan(part, &layout, &is_even, true), Err(Error::External(_))));
    assert_eq!(scan(part, &layout, &Filter::And(vec![is_even, guard]), true).unwrap().0, [1, 4]);
}

#[test]
fn lookups_find_exactly_the_rows_with_a_key() {
    for_each_seed(80, |rng| {
        let (mut layout, len) = generate::layout(rng);
        let columns: Vec<ColumnId> = (0..layout.columns.len().min(rng.random_range(1..3)) as u32).collect();
        let index = Index { name: "unique".into(), columns: columns.clone(), kind: IndexKind::Unique, granularity: 1 };
        layout.indexes.extend(rng.random_bool(0.7).then_some(index));
        let (folder, rows, layout) = (Folder::new(), generate::rows(rng, &layout, len), Arc::new(layout));
        let part = &folder.write(&layout, &rows)[0];
        let keys = Rows::concat(&layout, &[rows.slice(0, len.min(5)), generate::rows(rng, &layout, 5)]).unwrap();
        let arrays = |rows: &Rows| columns.iter().map(|&id| rows.column(&layout, id).unwrap()).collect::<Vec<_>>();
        let (keys, stored) = (arrays(&keys), comparable_keys(&arrays(&read_all(part, &layout).unwrap())).unwrap());
        let mut expected = vec![];
        for (position, key) in comparable_keys(&keys).unwrap().iter().enumerate() {
            let is_match =
                |&row: &u32| stored.row(row as usize) == key && keys.iter().all(|key| key.is_valid(position));
            expected.extend((0..part.rows()).filter(is_match).map(|row| (position, row)));
        }
        assert_eq!(part.lookup(&layout, &columns, &keys).unwrap(), expected);
    });
}
