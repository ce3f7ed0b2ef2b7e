//! What is written is what is read.

use arrow::array::{Array, DictionaryArray, Float64Array, Int32Array, Int64Array, StringViewArray};
use rand::prelude::*;

use super::*;
use crate::encoding::integers::{self, Integers};
use crate::encoding::set::IntegerSet;
use crate::encoding::{Cursor, bits, flat};
use crate::order::{ASCENDING, comparator};
use crate::rows::take_rows;

#[test]
fn integers_decode_select_and_match_as_their_values_do() {
    for_each_seed(300, |rng| {
        let len = *[1, 15, 17, 64, 700, 2000, 2048].choose(rng).unwrap();
        let (mut values, mut bytes) = (generate::integers(rng, len), vec![]);
        if rng.random_bool(0.3) {
            let (step, level) = (*[1, 1, 1000, 1 << 33].choose(rng).unwrap(), rng.random::<i64>());
            for tile in values.chunks_mut(128) {
                let (base, spread) = (rng.random_range(0..1i64 << 30), 1i64 << rng.random_range(0..20));
                tile.fill_with(|| level.wrapping_add((base + rng.random_range(0..spread)).wrapping_mul(step)));
            }
        }
        integers::encode(&values, &mut bytes);
        let mut cursor = Cursor(&bytes);
        let encoded = Integers::parse(&mut cursor, len).unwrap();
        assert!(cursor.0.is_empty());
        assert_eq!(encoded.decode::<i64>(), values);
        assert_eq!(encoded.decode::<u32>(), values.iter().map(|&value| value as u32).collect::<Vec<_>>());

        for share in [0.01, 0.5] {
            let rows: Vec<u32> = (0..len as u32).filter(|_| rng.random_bool(share)).collect();
            assert_eq!(
                encoded.select::<i64>(Some(&rows)),
                rows.iter().map(|&row| values[row as usize]).collect::<Vec<_>>()
            );
        }

        let mut near = || values.choose(rng).unwrap().wrapping_add(rng.random_range(-1..2));
        let (low, high, mut members) = (near(), near(), vec![near(), near(), near()]);
        members.sort_unstable();
        members.dedup();
        let matching = |set| bits::positions(&bits::into_buffer(encoded.matches(&set), len));
        let expected =
            |test: &dyn Fn(i64) -> bool| (0..len as u32).filter(|&row| test(values[row as usize])).collect::<Vec<_>>();
        assert_eq!(matching(IntegerSet::Range { low, high }), expected(&|value| low <= value && value <= high));
        assert_eq!(matching(IntegerSet::Range { low, high: i64::MAX }), expected(&|value| low <= value));
        assert_eq!(matching(IntegerSet::from_sorted(members.clone())), expected(&|value| members.contains(&value)));
    });
}

#[test]
fn flat_values_sort_as_the_values_do() {
    for_each_seed(200, |rng| {
        let data_type = generate::data_type(rng);
        let values = generate::array(rng, &data_type, 60).slice(10, 50);
        let flat = flat::flatten(&values).unwrap();
        assert_eq!(&flat::unflatten(flat.clone(), &data_type).unwrap(), &values);
        let by_value = arrow::array::make_comparator(&values, &values, ASCENDING).unwrap();
        let by_bytes = comparator(&flat, &flat).unwrap();
        (1..values.len()).for_each(|row| assert_eq!(by_bytes(row - 1, row), by_value(row - 1, row)));
    });
}

#[test]
fn every_row_is_found_where_the_writer_placed_it() {
    for_each_seed(150, |rng| {
        let (mut layout, len) = generate::layout(rng);
        layout.partition.extend(rng.random_bool(0.3).then_some(layout.derived[0].id));
        let (folder, rows, layout) = (Folder::new(), generate::rows(rng, &layout, len), Arc::new(layout));
        let (parts, places) =
            write_placed(&folder.resources, &layout, &rows, folder.next_path(), &Cancel::default()).unwrap();
        assert_eq!(parts.iter().map(|part| part.rows() as usize).sum::<usize>(), len);
        for (part, index) in parts.iter().zip(0..) {
            part.verify().unwrap();
            assert!(part.is_current(&layout));
            merges::assert_sorted(part, &layout);
            let share = *[0.02, 1.0].choose(rng).unwrap();
            let wanted = (0..len as u32).filter(|&row| places[row as usize].0 == index && rng.random_bool(share));
            let (from, to): (Vec<u32>, Vec<u32>) = wanted.map(|row| (row, places[row as usize].1)).unzip();
            for id in 0..=layout.derived[0].id {
                let stored = part.fetch(&layout, &[id], &to).unwrap().column(&layout, id).unwrap();
                assert_eq!(&stored, &take_rows(&rows.column(&layout, id).unwrap(), from.clone()).unwrap());
                if layout.partition == [id] && !to.is_empty() {
                    assert_eq!(&part.partition_values().unwrap().columns()[0].1, &stored.slice(0, 1));
                }
            }
        }
    });
}

#[test]
fn rows_survive_the_log_codec() {
    for_each_seed(60, |rng| {
        let (layout, len) = generate::layout(rng);
        let rows = generate::rows(rng, &layout, len + 3).slice(3, len);
        assert_eq!(Rows::from_bytes(&rows.to_bytes().unwrap()).unwrap().columns(), rows.columns());
        assert_eq!(
            Rows::concat(&layout, &[rows.slice(0, 1), rows.slice(1, len - 1)]).unwrap().columns(),
            rows.columns()
        );
    });
}

#[test]
fn dictionary_arrays_are_stored_as_their_values() {
    for_each_seed(60, |rng| {
        let layout = Arc::new(TableLayout::new(vec![Column::new(0, generate::data_type(rng))]));
        let (folder, mut pieces) = (Folder::new(), vec![]);
        let mut writer = folder.writer(&layout);
        for _ in 0..3 {
            let entries = generate::array(rng, &layout.columns[0].data_type, 20);
            let keys: Int32Array = (0..100).map(|_| rng.random_bool(0.9).then(|| rng.random_range(0..15))).collect();
            pieces.push(Rows::new(100, vec![(0, Arc::new(DictionaryArray::new(keys, entries)))]).unwrap());
            pieces.push(generate::rows(rng, &layout, 30));
        }
        pieces.iter().for_each(|piece| writer.write(piece.clone()).unwrap());
        let stored = read_all(&writer.finish().unwrap()[0], &layout).unwrap();
        assert_eq!(stored.columns(), Rows::concat(&layout, &pieces).unwrap().columns());
    });
}

#[test]
fn a_column_outgrows_its_dictionary_without_losing_rows() {
    let long = |row: usize| (!row.is_multiple_of(50)).then(|| format!("{row:0>4000}"));
    let (layout, rows) = table(vec![Arc::new((0..2500).map(long).collect::<StringViewArray>())]);
    let (folder, layout) = (Folder::new(), Arc::new(layout));
    let mut writer = folder.writer(&layout);
    (0..5).for_each(|piece| writer.write(rows.slice(piece * 500, 500)).unwrap());
    let part = &writer.finish().unwrap()[0];
    assert!(part.segments()[0].column(&layout, 0).unwrap().unwrap().dictionary().unwrap().is_none());
    assert_eq!(read_all(part, &layout).unwrap().columns(), rows.columns());
}

#[test]
fn drafted_text_is_sorted_partitioned_and_bounded() {
    for_each_seed(2, |rng| {
        let line =
            |row: usize| (!row.is_multiple_of(7)).then(|| format!("line {row:05} of é {}", "padding ".repeat(300)));
        let text: StringViewArray = (0..6000).map(line).collect();
        let keys: Int64Array = (0..6000).map(|row| row + rng.random_range(0..500)).collect();
        let halves: Int64Array = (0..6000).map(|_| rng.random_range(0..2)).collect();
        let (layout, rows) = table(vec![Arc::new(text.clone()), Arc::new(keys), Arc::new(halves)]);
        let (key, partition) = (vec![KeyElement::Column(1)], vec![2]);
        let (folder, layout) = (Folder::new(), Arc::new(TableLayout { key, partition, granule_rows: 100, ..layout }));
        let mut writer = folder.writer(&layout);
        (0..12).for_each(|piece| writer.write(rows.slice(piece * 500, 500)).unwrap());
        let (parts, wanted) = (writer.finish().unwrap(), text.slice(rng.random_range(0..800) * 7 + 1, 1));
        let (mut stored, mut found) = (vec![], 0);
        for part in &parts {
            let all = read_all(part, &layout).unwrap().column(&layout, 0).unwrap();
            stored.extend(arrow::array::AsArray::as_string_view(&all).iter().map(|line| line.map(str::to_owned)));
            let (rows, report) = scan(part, &layout, &equals(0, Arc::new(wanted.clone())), true).unwrap();
            assert!(report.steps[0].kept * 2 < report.granules);
            found += rows.len();
        }
        let mut expected: Vec<_> = (0..6000).map(line).collect();
        [&mut stored, &mut expected].into_iter().for_each(|lines| lines.sort());
        assert!(found == 1 && stored == expected);
    });
}

#[test]
fn lengths_are_those_of_the_values() {
    for_each_seed(30, |rng| {
        let (layout, rows) = table(vec![generate::array(rng, &arrow::datatypes::DataType::Utf8View, 3000)]);
        let (folder, layout) = (Folder::new(), Arc::new(layout));
        let mut reader = SegmentReader::new(folder.write(&layout, &rows)[0].segments()[0].clone(), layout);
        let values = arrow::array::AsArray::as_string_view(&rows.columns()[0].1);
        let chars: Int32Array = values.iter().map(|text| text.map(|text| text.chars().count() as i32)).collect();
        assert_eq!(reader.text_lengths(0, 0, &Selection::All, LengthUnit::Chars).unwrap(), chars);
        let bytes = Int32Array::from(vec![values.is_valid(7).then(|| values.value(7).len() as i32)]);
        assert_eq!(reader.text_lengths(0, 0, &Selection::Rows(vec![7]), LengthUnit::Bytes).unwrap(), bytes);
    });
}

#[test]
fn the_encoding_follows_the_data() {
    const ROWS: i64 = 16_384;
    let noise = |row: i64, bits: u32| (xxhash_rust::xxh3::xxh3_64(&row.to_le_bytes()) >> (64 - bits)) as i64;
    let integers = |value: &dyn Fn(i64) -> i64| Arc::new((0..ROWS).map(value).collect::<Int64Array>()) as ArrayRef;
    let prices: Float64Array = (0..ROWS).map(|row| noise(row, 10) as f64 / 100.0).collect();
    let names: StringViewArray =
        (0..ROWS).map(|row| Some(format!("a long and frequent name {}", noise(row, 3)))).collect();
    let cases: [(&str, ArrayRef, f64); 8] = [
        ("constant", integers(&|_| 1 << 50), 0.1),
        ("runs", integers(&|row| noise(row / 500, 60)), 0.5),
        ("common divisor", integers(&|row| (1 << 50) + noise(row, 8) * 1_000_000), 8.2),
        ("deltas", integers(&|row| row * 1000 + noise(row, 2)), 3.3),
        ("tiles", integers(&|row| noise(row / 128, 20) + noise(row, 6)), 6.5),
        ("outliers", integers(&|row| if row % 200 == 0 { i64::MAX - row } else { noise(row, 6) }), 7.0),
        ("decimal floats", Arc::new(prices), 10.2),
        ("dictionary", Arc::new(names), 3.3),
    ];
    for (name, values, bits_max) in cases {
        let ((layout, rows), folder) = (table(vec![values]), Folder::new());
        let bits = folder.write(&Arc::new(layout), &rows)[0].column_bytes()[0].1 as f64 * 8.0 / ROWS as f64;
        assert!(bits < bits_max, "{name}: {bits} bits a row");
    }
}
