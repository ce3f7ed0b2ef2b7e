//! Skip indexes rule out granules, and never a matching row.

use arrow::array::{BooleanArray, Int64Array, ListArray, StringViewArray};
use arrow::datatypes::Int64Type;
use drumlin_text::{Case, TextQuery, Tokenizer};
use rand::prelude::*;

use super::filters::assert_filters_agree;
use super::*;

const GRANULES: usize = 50;
const GRANULE_ROWS: usize = 20;

fn random_kind(rng: &mut StdRng) -> IndexKind {
    let (bytes, hashes, seed) = (*[1, 64, 4096].choose(rng).unwrap(), rng.random_range(1..4), rng.random());
    match rng.random_range(0..8) {
        0 => IndexKind::MinMax,
        1 | 2 => IndexKind::Set { values_max: *[0, 2, 100].choose(rng).unwrap() },
        3 | 4 => IndexKind::BloomFilter { false_positive_rate: *[0.9, 0.025, 1e-12].choose(rng).unwrap() },
        5 => IndexKind::TokenBloomFilter { bytes, hashes, seed },
        _ => IndexKind::NgramBloomFilter { n: rng.random_range(1..5), bytes, hashes, seed },
    }
}

#[test]
fn skip_indexes_change_no_answer_before_or_after_a_merge_builds_them() {
    for_each_seed(120, |rng| {
        let (bare, len) = generate::layout(rng);
        let (folder, rows, mut layout) = (Folder::new(), generate::rows(rng, &bare, len), bare.clone());
        for column in 0..=layout.derived[0].id {
            let mut columns = vec![column];
            columns.extend((column > 0 && rng.random_bool(0.2)).then_some(0));
            let (kind, granularity) = (random_kind(rng), *[1, 1, 3, usize::MAX].choose(rng).unwrap());
            layout.indexes.push(Index { name: format!("skip_{column}"), columns, kind, granularity });
        }
        let (bare, layout) = (Arc::new(bare), Arc::new(layout));
        let parts = [folder.write(&layout, &rows).remove(0), folder.write(&bare, &rows).remove(0)];
        let inputs = parts.clone().map(|part| MergeInput { part, deleted: None });
        let merged = folder.merge(&layout, &inputs).unwrap().part.unwrap();
        assert!(merged.is_current(&layout));
        for (part, filters) in [(&parts[0], 8), (&parts[1], 2), (&merged, 4)] {
            assert_filters_agree(rng, part, &layout, filters);
        }
    });
}

/// How many granules are left after an index on `column`, of which the bounds rule out none.
fn kept(column: ArrayRef, kind: IndexKind, granularity: usize, test: Test) -> usize {
    let (layout, rows) = table(vec![column]);
    let indexes = vec![Index { name: "skip".into(), columns: vec![0], kind, granularity }];
    let (folder, layout) = (Folder::new(), Arc::new(TableLayout { granule_rows: GRANULE_ROWS, indexes, ..layout }));
    let (part, filter) = (&folder.write(&layout, &rows)[0], Filter::Column { column: 0, test, negated: false });
    let (selected, report) = scan(part, &layout, &filter, true).unwrap();
    assert_eq!(selected, filter.evaluate(&layout, &rows).unwrap().set_indices_u32().collect::<Vec<_>>());
    let kept = |name: &str| report.steps.iter().find(|step| step.name == name).unwrap().kept;
    assert_eq!(kept("MinMax"), GRANULES);
    kept("skip")
}

/// Each granule holds its own number, and two values that enclose all others.
fn numbers() -> impl Iterator<Item = i64> {
    (0..GRANULES * GRANULE_ROWS).map(|row| [-1, 999, (row / GRANULE_ROWS) as i64][row % 3])
}

#[test]
fn sets_and_bloom_filters_find_the_granules_of_a_value() {
    let column = || Arc::new(Int64Array::from_iter_values(numbers()));
    let one_of = |values: &[i64]| Test::In(Arc::new(Int64Array::from(values.to_vec())));
    let bloom = IndexKind::BloomFilter { false_positive_rate: 0.0001 };
    assert_eq!(kept(column(), bloom.clone(), 1, one_of(&[7, 30])), 2);
    assert_eq!(kept(column(), bloom, 4, one_of(&[7])), 4);
    assert_eq!(kept(column(), IndexKind::Set { values_max: 3 }, 1, one_of(&[7])), 1);
    assert_eq!(kept(column(), IndexKind::Set { values_max: 0 }, 8, one_of(&[49])), 2);
    assert_eq!(kept(column(), IndexKind::Set { values_max: 2 }, 1, one_of(&[7])), GRANULES);
}

#[test]
fn a_bloom_filter_keeps_its_rate_of_false_positives() {
    let values = (0..GRANULES * GRANULE_ROWS).map(|row| (row % GRANULE_ROWS * 1_000_000 + row) as i64);
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
    let kind = IndexKind::BloomFilter { false_positive_rate: 0.05 };
    let absent = |probe: i64| Test::In(Arc::new(Int64Array::from(vec![500_000 + probe])));
    let false_positives: usize = (0..40).map(|probe| kept(column.clone(), kind.clone(), 1, absent(probe))).sum();
    assert!((50..150).contains(&false_positives), "{false_positives} of 2,000");
}

#[test]
fn text_indexes_find_the_granules_of_tokens_substrings_and_values() {
    let line = |number: i64| format!("{number:03} größe id{number}x");
    let column = || Arc::new(StringViewArray::from_iter_values(numbers().map(line)));
    let like = |pattern| Test::Text(Arc::new(TextQuery::like(pattern, None, Case::Sensitive).unwrap()));
    let tokens = IndexKind::TokenBloomFilter { bytes: 256, hashes: 3, seed: 0 };
    let ngrams = IndexKind::NgramBloomFilter { n: 3, bytes: 256, hashes: 3, seed: 0 };
    let whole_lines = || Test::In(Arc::new(StringViewArray::from_iter_values([17, 33].map(line))));
    for kind in
        [tokens, ngrams.clone(), IndexKind::Text(Tokenizer::SplitByNonAlpha), IndexKind::Text(Tokenizer::Ngrams(3))]
    {
        let token = Test::Text(Arc::new(TextQuery::token("id17x", Case::Sensitive).unwrap()));
        assert_eq!(kept(column(), kind.clone(), 1, token), 1, "{kind:?}");
        assert_eq!(kept(column(), kind.clone(), 1, like("%e id17x")), 1, "{kind:?}");
    }
    assert_eq!(kept(column(), ngrams.clone(), 1, like("%d17%")), 1);
    for kind in [ngrams, IndexKind::Text(Tokenizer::SplitByNonAlpha), IndexKind::Text(Tokenizer::Array)] {
        assert!(kept(column(), kind.clone(), 1, whole_lines()) <= 2, "{kind:?}");
    }
}

#[test]
fn a_bloom_filter_finds_the_lists_that_hold_an_element() {
    #[derive(Debug)]
    struct HoldsSeven;
    impl RowTest for HoldsSeven {
        fn test(&self, columns: &[ArrayRef], _rows: usize) -> Result<BooleanArray> {
            use arrow::array::AsArray;
            let holds = |list: ArrayRef| list.as_primitive::<Int64Type>().values().contains(&7);
            Ok(columns[0].as_list::<i32>().iter().map(|list| list.map(holds)).collect())
        }

        fn required_elements(&self) -> Option<ArrayRef> {
            Some(Arc::new(Int64Array::from(vec![7])))
        }
    }
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(numbers().map(|number| Some([None, Some(number)])));
    let kind = IndexKind::BloomFilter { false_positive_rate: 0.0001 };
    assert_eq!(kept(Arc::new(lists), kind, 1, Test::Opaque(Arc::new(HoldsSeven))), 1);
}
