//! Properties that span the modules: values survive each of their forms, and keys sort as values do.

use arrow::array::{Array, ArrayRef};
use arrow::row::{RowConverter, SortField};
use chrono::{Datelike, NaiveDate, Offset, TimeZone};
use rand::prelude::*;

use crate::datetime::{Civil, DAY, HOUR, SECOND, iso_week};
use crate::numeric::Numeric;
use crate::*;

/// Values of each type in ascending order, as they print.
const SAMPLES: &[(&str, &[&str])] = &[
    ("bool", &["f", "t"]),
    ("int2", &["-32768", "0", "32767"]),
    ("int8", &["-9223372036854775808", "9223372036854775807"]),
    ("UInt64", &["0", "18446744073709551615"]),
    ("Int8", &["-128", "127"]),
    ("float4", &["-Infinity", "-1.5", "1e-05", "0.0001", "100000", "1e+06", "NaN"]),
    ("float8", &["-1e+300", "0", "5e-324", "0.1", "123456789012345", "1e+15", "Infinity", "NaN"]),
    (
        "numeric",
        &["-Infinity", "-10000", "-0.00001", "0.00", "0.5", "12345678901234567890123456789012345678901234.5", "NaN"],
    ),
    ("numeric(5,2)", &["-999.99", "0.00", "1.50"]),
    ("numeric(50,1)", &["-1.0", "2.5"]),
    ("char(3)", &["a  ", "a\t ", "abc"]),
    ("bytea", &["\\x", "\\x00ff"]),
    ("date", &["-infinity", "0044-03-15 BC", "1999-12-31", "10000-01-01", "infinity"]),
    ("time", &["00:00:00", "12:30:00.5", "24:00:00"]),
    ("timetz", &["01:00:00+14", "12:00:00+01", "11:00:00+00", "23:00:00-09:30"]),
    ("timestamp", &["-infinity", "1969-12-31 23:59:59.999999", "2024-02-29 10:00:00", "infinity"]),
    ("DateTime64(3, 'Asia/Tokyo')", &["1900-01-01 00:00:00+00", "2024-02-29 10:00:00.25+00"]),
    ("interval", &["-1 days +02:00:00", "00:00:00", "25:00:00.5", "1 mon", "31 days", "1 year 2 mons 3 days"]),
    ("uuid", &["00000000-0000-0000-0000-000000000001", "f0000000-0000-0000-0000-000000000000"]),
    ("jsonb", &["[]", "null", "\"a\\n\"", "-1", "2.50", "false", "[9]", "[1, 2]", "{\"a\": {\"b\": null}}"]),
    ("inet", &["10.0.0.9/8", "10.0.0.1", "::1"]),
    ("numrange", &["empty", "(,-1.5]", "(,)", "[1.0,2)", "[1,2.00]", "(1,)"]),
    ("tsrange", &["[-infinity,\"2024-01-01 00:00:00\")", "[\"2024-01-01 00:00:00\",infinity]"]),
    ("regtype", &["bigint", "integer", "text[]"]),
    ("oidvector", &["", "1 2", "4294967295"]),
    ("Enum8('z' = -1, 'a' = 2)", &["z", "a"]),
    ("text[]", &["{}", "{\"\",\"NULL\",\"a \\\"b\\\"\"}", "{x,NULL}"]),
    ("int4[][]", &["{}", "{{1,2},{3,NULL}}"]),
    ("Array(Array(Float64))", &["{{},{1}}", "{{1.5},{2,3}}"]),
    ("Map(String, Array(Int32))", &["{}", "{\"a\":[1],\"b\":[]}"]),
    ("Tuple(a Int32, b String)", &["(1,\"\")", "(2,\"x,\"\"y\")"]),
];

fn type_named(name: &str) -> Type {
    Type::from_clickhouse(name).unwrap().map_or_else(|| Type::parse(name).unwrap(), |found| found.ty)
}

fn column(ty: &Type, texts: &[&str]) -> ArrayRef {
    let mut reader = ColumnReader::new(ty, &Format::default());
    texts.iter().for_each(|text| reader.push_text(text).unwrap());
    reader.push_null();
    reader.finish().unwrap()
}

fn written(writer: &ColumnWriter, row: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    writer.write(row, &mut bytes);
    bytes
}

#[test]
fn values_survive_their_text_and_binary_forms() {
    let format = Format::default();
    for (name, texts) in SAMPLES {
        let ty = type_named(name);
        let values = column(&ty, texts);
        assert_eq!(*values.data_type(), ty.arrow());
        let (text, binary) =
            (ColumnWriter::text(&values, &ty, &format).unwrap(), ColumnWriter::binary(&values, &ty, &format).unwrap());
        let mut reader = ColumnReader::new(&ty, &format);
        for (row, expected) in texts.iter().enumerate() {
            assert_eq!(String::from_utf8(written(&text, row)).unwrap(), *expected, "{name}");
            reader.push_binary(&written(&binary, row)).unwrap();
        }
        reader.push_null();
        assert_eq!(&reader.finish().unwrap(), &values, "{name}");
        assert_eq!(zero_value(&ty).unwrap().null_count(), 0, "{name}");
    }
}

#[test]
fn damaged_input_is_read_or_refused_without_a_panic() {
    let (mut random, format) = (StdRng::seed_from_u64(1), Format::default());
    let mut refusals = 0;
    for (name, texts) in SAMPLES {
        let ty = type_named(name);
        let binary = ColumnWriter::binary(&column(&ty, texts), &ty, &format).unwrap();
        for _ in 0..300 {
            let row = random.random_range(0..texts.len());
            let (mut bytes, mut text) = (written(&binary, row), texts[row].chars().collect::<Vec<_>>());
            if let Some(byte) = bytes.choose_mut(&mut random) {
                *byte = random.random();
            }
            text.insert(random.random_range(0..=text.len()), "é\\\"{}(,-:.9e ".chars().choose(&mut random).unwrap());
            refusals += usize::from(ColumnReader::new(&ty, &format).push_binary(&bytes).is_err());
            refusals += usize::from(parse_value(&String::from_iter(text), &ty, &format).is_err());
        }
    }
    assert!(refusals > 1000);
}

#[test]
fn keys_sort_as_values_do() {
    for (name, texts) in SAMPLES {
        let ty = type_named(name);
        let keys = canonical_key(&column(&ty, texts), &ty).unwrap();
        assert_eq!(*keys.data_type(), ty.key_type().arrow(), "{name}");
        let rows = RowConverter::new(vec![SortField::new(keys.data_type().clone())])
            .unwrap()
            .convert_columns(&[keys])
            .unwrap();
        assert!(rows.iter().take(texts.len()).is_sorted_by(|left, right| left < right), "{name}");
    }
}

#[test]
fn values_survive_export_and_import() {
    for (name, texts) in SAMPLES {
        let ty = type_named(name);
        let values = column(&ty, texts).slice(1, texts.len());
        let exported = export(&values, &ty).unwrap();
        assert_eq!(*exported.data_type(), export_type(&ty), "{name}");
        let found = if ty == Type::Uuid { Type::Uuid } else { Type::for_arrow(exported.data_type()).unwrap() };
        let imported = import(&exported, &found).unwrap();
        if cast_context(&found, &ty).is_some() {
            assert_eq!(&cast(&imported, &found, &ty, true, &Format::default()).unwrap(), &values, "{name}");
        }
    }
}

#[test]
fn every_allowed_cast_gives_its_type_or_a_data_error() {
    let targets =
        SAMPLES.iter().map(|(name, _)| type_named(name)).chain(TYPES.iter().filter_map(|info| info.ty.clone()));
    for to in targets {
        for (name, texts) in SAMPLES.iter().filter(|(name, _)| cast_context(&type_named(name), &to).is_some()) {
            let from = type_named(name);
            for text in *texts {
                match cast(&column(&from, &[text]), &from, &to, true, &Format::default()) {
                    Ok(array) => assert_eq!(*array.data_type(), to.arrow(), "{name} to {to:?}"),
                    Err(error) => assert_ne!(error.state, SqlState::INTERNAL_ERROR, "{name} to {to:?}: {error}"),
                }
            }
        }
    }
}

#[test]
fn stored_numerics_sort_in_numeric_order() {
    let mut random = StdRng::seed_from_u64(1);
    let mut numbers: Vec<Numeric> = (0..2000)
        .map(|_| {
            let digits = random.random::<i128>() >> random.random_range(0..128);
            Numeric::parse(&format!("{digits}e{}", random.random_range(-120..80))).unwrap()
        })
        .collect();
    numbers.sort_by_key(Numeric::to_bytes);
    assert!(numbers.is_sorted());
    for number in numbers {
        assert_eq!(Numeric::decode(&number.to_bytes()).to_string(), number.to_string());
    }
}

#[test]
fn the_calendar_agrees_with_chrono() {
    for days in (-800_000..800_000).step_by(37) {
        let (date, expected) = (Civil::from_days(days), NaiveDate::from_epoch_days(days).unwrap());
        assert_eq!((date.year, date.month, date.day), (expected.year(), expected.month(), expected.day()));
        assert_eq!(date.days(), i64::from(days));
        assert_eq!(iso_week(days), (expected.iso_week().year(), expected.iso_week().week().into()));
    }
}

#[test]
fn a_clock_that_remembers_offsets_agrees_with_the_zone_database() {
    let mut random = StdRng::seed_from_u64(1);
    for name in ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia"] {
        let (mut clock, rules) = (Zone::parse(name).unwrap().clock(), name.parse::<chrono_tz::Tz>().unwrap());
        let mut instant = 14_000 * DAY;
        for _ in 0..5000 {
            instant += random.random_range(-6 * HOUR..24 * HOUR);
            let expected = rules.timestamp_micros(instant).unwrap().offset().fix().local_minus_utc();
            assert_eq!(clock.offset_at(instant), i64::from(expected) * SECOND, "{name} at {instant}");
        }
    }
}

#[test]
fn an_error_survives_datafusion_and_arrow() {
    let error = error!(DIVISION_BY_ZERO, "division by zero").with_hint("Do not.");
    let wrapped = datafusion::error::DataFusionError::from(arrow::error::ArrowError::from(error.clone()));
    assert_eq!(Error::from(datafusion::error::DataFusionError::Shared(wrapped.context("in a plan").into())), error);
}

#[test]
fn floats_become_the_numerics_that_their_first_digits_spell() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..5000 {
        let value: f64 = match random.random_range(0..3) {
            0 => f64::from_bits(random.random::<u64>() >> 2),
            1 => format!("{}5e-9", random.random_range(10u64.pow(14)..10u64.pow(15))).parse().unwrap(),
            _ => f64::from(random.random::<i32>()) / 1000.0,
        };
        assert_eq!(Numeric::from_f64(value), Numeric::parse(&format!("{value:.14e}")).unwrap(), "{value:e}");
    }
}
