use arrow::array::StringViewArray;
use arrow::buffer::BooleanBuffer;
use rand::prelude::*;

use super::{finish, model, open, source_of, write};
use crate::column::{Column, Form, TEMPLATES};
use crate::{Case, LengthUnit, Result, TextQuery, TextReader, TextWriter, Tokenizer};

type Values = [Option<String>];

fn some_rows(rng: &mut StdRng, rows: usize) -> Option<Vec<u32>> {
    let share = model::pick(rng, &[None, None, Some(0.02), Some(0.5)])?;
    Some((0..rows as u32).filter(|_| rng.random_bool(share)).collect())
}

fn check_reads(rng: &mut StdRng, reader: &mut TextReader, values: &Values, granule_rows: usize) {
    for (granule, values) in values.chunks(granule_rows).enumerate().rev() {
        let rows = some_rows(rng, values.len());
        let positions = rows.clone().unwrap_or_else(|| (0..values.len() as u32).collect());
        let expected: Vec<_> = positions.iter().map(|&row| values[row as usize].as_deref()).collect();
        let read = reader.read(granule, rows.as_deref()).unwrap();
        arrow::array::Array::to_data(&read).validate_full().unwrap();
        assert_eq!(read, StringViewArray::from(expected.clone()));
        for unit in [LengthUnit::Bytes, LengthUnit::Chars] {
            let length = |text: &str| if unit == LengthUnit::Bytes { text.len() } else { text.chars().count() } as i32;
            let lengths = reader.lengths(granule, rows.as_deref(), unit).unwrap();
            assert!(lengths.iter().eq(expected.iter().map(|value| value.map(length))));
        }
    }
}

fn check_search(rng: &mut StdRng, reader: &TextReader, values: &Values, granule_rows: usize, query: &TextQuery) {
    // Few rows are found by their codes, and many by the lists of uses.
    let search = reader.search(query, rng.random_ratio(3, 4), model::pick(rng, &[0, usize::MAX]));
    for (granule, values) in values.chunks(granule_rows).enumerate() {
        let share = model::pick(rng, &[1.0, 1.0, 0.02, 0.5]);
        let among: BooleanBuffer = values.iter().map(|_| rng.random_bool(share)).collect();
        let (may_match, selected) = (search.may_match(granule).unwrap(), search.select(granule, &among).unwrap());
        assert_eq!(selected.len(), values.len());
        for row in among.set_indices() {
            let value = &values[row];
            let expected = value.as_ref().is_some_and(|value| query.is_match(value));
            assert_eq!(selected.value(row), expected, "{query} on {value:?}");
            assert!(may_match || !expected, "{query} was pruned on {value:?}");
        }
    }
}

fn check(rng: &mut StdRng, blocks: &[Vec<u8>], values: &Values, granule_rows: usize, tokenizer: &Tokenizer) {
    let mut reader = open(blocks).unwrap();
    check_reads(rng, &mut reader, values, granule_rows);
    for _ in 0..(30_000 / values.len()).clamp(6, 40) {
        let (query, _) = model::query(rng, values, tokenizer);
        check_search(rng, &reader, values, granule_rows, &query);
    }
}

fn random_values(rng: &mut StdRng, rows: usize) -> Vec<Option<String>> {
    if rng.random_ratio(1, 2) { model::log_lines(rng, rows) } else { model::prose(rng, rows) }
}

fn column_of(blocks: &[Vec<u8>]) -> Column {
    Column::open(source_of(blocks)).unwrap()
}

#[test]
fn columns_read_back_and_search_like_plain_values() {
    let mut forms = [0; 3];
    for seed in 0..60 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let rows = if seed % 15 == 0 { 17_000 } else { model::pick(rng, &[1, 40, 600, 600, 1_000]) };
        let granule_rows = model::pick(rng, if rows > 1_000 { &[3_000, 8_192, 20_000] } else { &[2, 100, 8_192] });
        let (values, tokenizer) = (random_values(rng, rows), model::tokenizer(rng));
        let blocks = write(&values, granule_rows, rng.random_ratio(5, 6).then(|| tokenizer.clone()));
        forms[column_of(&blocks).form() as usize] += 1;
        check(rng, &blocks, &values, granule_rows, &tokenizer);
    }
    assert!(forms.iter().all(|&count| count >= 4), "all forms must be covered: {forms:?}");
}

#[test]
fn merges_keep_values_whatever_the_forms() {
    for seed in 0..20 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut sources = Vec::new();
        for rows in [400, 400, 7] {
            let values = random_values(rng, rows);
            sources.push((
                open(&write(&values, 100, rng.random_ratio(3, 4).then_some(Tokenizer::SplitByNonAlpha))).unwrap(),
                values,
            ));
        }
        let tokenizer = model::tokenizer(rng);
        let (mut writer, mut merged) = (TextWriter::new(Some(tokenizer.clone())), Vec::new());
        for _ in 0..15 {
            let (reader, values) = sources.choose_mut(rng).unwrap();
            let (granule, values) = values.chunks(100).enumerate().choose(rng).unwrap();
            let rows: Vec<u32> = (0..values.len() as u32).filter(|_| rng.random_bool(0.8)).collect();
            writer.push_encoded(reader.read_encoded(granule, Some(&rows)).unwrap());
            merged.extend(rows.iter().map(|&row| values[row as usize].clone()));
        }
        check(rng, &finish(writer, merged.len(), 64).unwrap(), &merged, 64, &tokenizer);
    }
}

#[test]
fn a_draft_writes_any_of_its_rows_in_any_order() {
    for seed in 0..20 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let (values, tokenizer) = (random_values(rng, 1_500), model::tokenizer(rng));
        let array: StringViewArray = values.iter().map(Option::as_deref).collect();
        let mut writer = TextWriter::new(Some(tokenizer.clone()));
        writer.push(array.slice(0, 600));
        let mut draft = writer.into_draft(&|| false).unwrap();
        draft.push(&array.slice(600, 900));
        let drafted = draft.close().unwrap();
        let mut order: Vec<u32> = (0..1_500).collect();
        order.partial_shuffle(rng, 700);
        for order in order.chunks(1_000) {
            let expected: Vec<_> = order.iter().map(|&row| values[row as usize].clone()).collect();
            check(rng, &drafted.write(order, 100, &|| false).unwrap().blocks, &expected, 100, &tokenizer);
        }
        assert!(matches!(drafted.write(&order, 100, &|| true), Err(crate::Error::Canceled)));
    }
}

#[test]
fn wide_codes_and_long_postings_are_searched() {
    let rng = &mut StdRng::seed_from_u64(0);
    let values: Vec<_> =
        (0..70_000).map(|row| Some(format!("the request that had the id req_{row} is done"))).collect();
    let blocks = write(&values, 8_192, Some(Tokenizer::SplitByNonAlpha));
    assert_eq!(column_of(&blocks).form(), Form::Templates);
    let reader = open(&blocks).unwrap();
    for pattern in ["%req%", "%id req\\_69999 %", "%6553%"] {
        check_search(rng, &reader, &values, 8_192, &TextQuery::like(pattern, Some('\\'), Case::Sensitive).unwrap());
    }
    let search = reader.search(&TextQuery::token("66000", Case::Sensitive).unwrap(), true, 70_000);
    assert_eq!((0..9).filter(|&granule| search.may_match(granule).unwrap()).collect::<Vec<_>>(), [8]);
}

#[test]
fn uses_that_lie_far_apart_are_found() {
    let rare = [3, 3 + 65_535, 3 + 65_535 + 65_534, 270_000];
    let line =
        |row| Some(format!("the {} of step {row} is done", if rare.contains(&row) { "undoing" } else { "work" }));
    let blocks = write(&(0..270_001).map(line).collect::<Vec<_>>(), 270_001, Some(Tokenizer::SplitByNonAlpha));
    assert!(column_of(&blocks).header.uses.is_some());
    let search = open(&blocks).unwrap().search(&TextQuery::token("undoing", Case::Sensitive).unwrap(), true, 270_001);
    assert!(search.select(0, &BooleanBuffer::new_set(270_001)).unwrap().set_indices().eq(rare));
}

#[test]
fn prose_with_symbols_of_all_kinds_is_read_searched_and_merged() {
    let rng = &mut StdRng::seed_from_u64(0);
    let values = model::essays(rng, 3_000);
    let blocks = write(&values, 700, Some(Tokenizer::SplitByNonAlpha));
    let column = column_of(&blocks);
    assert!(column.header.dictionaries.iter().all(|kind| kind.entries > 200));
    assert!(column.prose().unwrap().pages_of(0..3_000).count() > 1);
    for _ in 0..4 {
        check(rng, &blocks, &values, 700, &Tokenizer::SplitByNonAlpha);
    }
    let (mut reader, mut writer) = (open(&blocks).unwrap(), TextWriter::new(Some(Tokenizer::SplitByNonAlpha)));
    (0..5).for_each(|granule| writer.push_encoded(reader.read_encoded(granule, None).unwrap()));
    assert!(finish(writer, 3_000, 700).unwrap() == blocks);
}

#[test]
fn free_text_in_a_line_becomes_a_variable() {
    let rng = &mut StdRng::seed_from_u64(0);
    let names = |rng: &mut StdRng| (0..6).map(|_| rng.random_range('a'..='z')).collect::<String>();
    let values: Vec<_> =
        (0..500).map(|row| Some(format!("User {row} has opened {} {} for reading", names(rng), names(rng)))).collect();
    let blocks = write(&values, 100, Some(Tokenizer::SplitByNonAlpha));
    assert_eq!(column_of(&blocks).header.dictionaries[TEMPLATES].entries, 1);
    check(rng, &blocks, &values, 100, &Tokenizer::SplitByNonAlpha);
}

#[test]
fn damaged_blocks_give_errors_or_valid_arrays() {
    let use_all = |blocks: &[Vec<u8>], queries: &[TextQuery]| -> Result<()> {
        let (mut reader, mut writer) = (open(blocks)?, TextWriter::new(Some(Tokenizer::SplitByNonAlpha)));
        for granule in 0..2 {
            arrow::array::Array::to_data(&reader.read(granule, None)?).validate_full().unwrap();
            reader.lengths(granule, Some(&[1, 5]), LengthUnit::Chars)?;
            writer.push_encoded(reader.read_encoded(granule, Some(&[1, 5]))?);
            for query in queries {
                reader.search(query, true, 120 * granule).select(granule, &BooleanBuffer::new_set(60))?;
            }
        }
        finish(writer, 4, 8).map(drop)
    };
    let mut errors = 0;
    for seed in 0..8 {
        println!("seed {seed}");
        let rng = &mut StdRng::seed_from_u64(seed);
        let values = random_values(rng, 120);
        let blocks = write(&values, 60, Some(Tokenizer::SplitByNonAlpha));
        let queries: Vec<_> = (0..4).map(|_| model::query(rng, &values, &Tokenizer::SplitByNonAlpha).0).collect();
        for _ in 0..400 {
            let mut damaged = blocks.clone();
            let block = damaged.choose_mut(rng).unwrap();
            let position = rng.random_range(0..block.len());
            match rng.random_range(0..4) {
                0 => block.truncate(position),
                1 => block[position] = model::pick(rng, &[0, 0xFD, 0xFE, 0xFF]),
                _ => block[position] ^= 1 << rng.random_range(0..8),
            }
            errors += usize::from(use_all(&damaged, &queries).is_err());
        }
    }
    assert!(errors > 1_000, "only {errors} of the faults were noticed");
}
