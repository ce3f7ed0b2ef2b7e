//! Random columns and tables, in the shapes that lead to each encoding.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use drumlin_text::Tokenizer;
use rand::prelude::*;

use crate::*;

pub const WORDS: [&str; 8] = ["error", "disk", "größe", "日本語", "a", "timeout", "\u{10ffff}", "zero\0byte"];

pub fn data_type(rng: &mut StdRng) -> DataType {
    match rng.random_range(0..20) {
        0 => DataType::Boolean,
        1 => DataType::Int16,
        2 => DataType::Int32,
        3 | 4 => DataType::Int64,
        5 => DataType::UInt64,
        6 => DataType::Float32,
        7 => DataType::Float64,
        8 => DataType::Decimal128(38, 2),
        9 => DataType::Date32,
        10 => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        11 => DataType::Time64(TimeUnit::Microsecond),
        12 => DataType::Interval(IntervalUnit::MonthDayNano),
        13 => DataType::FixedSizeBinary(16),
        14 => DataType::BinaryView,
        15 => DataType::new_list(data_type(rng), true),
        16 => DataType::Struct((0..2).map(|field| Field::new(format!("f{field}"), data_type(rng), true)).collect()),
        _ => DataType::Utf8View,
    }
}

pub fn integers(rng: &mut StdRng, len: usize) -> Vec<i64> {
    let spread = 1i64 << *[0, 1, 3, 7, 13, 31, 32, 33, 62].choose(rng).unwrap();
    let (base, step) =
        (*[0, 0, -5, 1 << 40, i64::MIN].choose(rng).unwrap(), *[1, 1, 6, 1_000_000].choose(rng).unwrap());
    let (repeats, outliers) = (*[0.0, 0.0, 0.8, 0.995].choose(rng).unwrap(), *[0.0, 0.0, 0.02].choose(rng).unwrap());
    let (climbs, mut value) = (rng.random_bool(0.3), 0i64);
    let next = |_| {
        if !rng.random_bool(repeats) {
            value = rng.random_range(0..spread).wrapping_add(if climbs { value } else { 0 });
        }
        match rng.random_bool(outliers) {
            true => *[i64::MIN, i64::MAX, 0, -1, 1 << 20].choose(rng).unwrap(),
            false => value.wrapping_mul(step).wrapping_add(base),
        }
    };
    (0..len).map(next).collect()
}

pub fn array(rng: &mut StdRng, data_type: &DataType, len: usize) -> ArrayRef {
    let seeds = integers(rng, len);
    let (seeds, style) = (seeds.iter().copied(), rng.random_range(0..4));
    let float = |seed: i64| match (style, seed.rem_euclid(11)) {
        (0, special @ 0..5) => [f64::NAN, -0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY][special as usize],
        (1, _) => (seed % 100_000) as f64 / 100.0,
        _ => seed as f64 / 7.0,
    };
    let text = |seed: i64| {
        let word = |shift: u32| WORDS[(seed >> shift) as usize % WORDS.len()];
        match style {
            0 => word(0).repeat((seed >> 3) as usize % 3),
            1 => format!("{} {seed} {}", word(0), word(3)),
            2 => format!("{}{seed}", word(1).repeat(25)),
            _ => seed.to_string(),
        }
    };
    let values: ArrayRef = match data_type {
        DataType::Boolean => Arc::new(seeds.map(|seed| Some(seed % 2 == 0)).collect::<BooleanArray>()),
        DataType::Int16 => Arc::new(seeds.map(|seed| seed as i16).collect::<Int16Array>()),
        DataType::Int32 | DataType::Date32 => {
            cast(&seeds.map(|seed| seed as i32).collect::<Int32Array>(), data_type).unwrap()
        }
        DataType::UInt64 => Arc::new(seeds.map(|seed| seed as u64).collect::<UInt64Array>()),
        DataType::Float32 => Arc::new(seeds.map(|seed| float(seed) as f32).collect::<Float32Array>()),
        DataType::Float64 => Arc::new(seeds.map(float).collect::<Float64Array>()),
        DataType::Decimal128(..) => {
            let values: Decimal128Array =
                seeds.map(|seed| i128::from(seed) * if style == 0 { 1000 } else { 1 }).collect();
            Arc::new(values.with_data_type(data_type.clone()))
        }
        DataType::Interval(_) => {
            let values = seeds.map(|seed| IntervalMonthDayNano::new(seed as i32 % 3, (seed >> 2) as i32, seed));
            Arc::new(IntervalMonthDayNanoArray::from_iter_values(values))
        }
        DataType::FixedSizeBinary(size) => {
            let values = seeds.map(|seed| Some(i128::from(seed).to_le_bytes()));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, *size).unwrap())
        }
        DataType::Utf8View => Arc::new(StringViewArray::from_iter_values(seeds.map(text))),
        DataType::BinaryView => {
            Arc::new(BinaryViewArray::from_iter_values(seeds.map(|seed| seed.to_be_bytes().repeat(style * 4))))
        }
        DataType::List(field) => {
            let offsets = OffsetBuffer::from_lengths(seeds.map(|seed| seed as usize % 3));
            let elements = array(rng, field.data_type(), offsets[len] as usize);
            Arc::new(ListArray::new(field.clone(), offsets, elements, None))
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().map(|field| array(rng, field.data_type(), len)).collect();
            Arc::new(StructArray::new(fields.clone(), columns, None::<NullBuffer>))
        }
        _ => cast(&seeds.collect::<Int64Array>(), data_type).unwrap(),
    };
    let share = *[0.0, 0.0, 0.0, 0.05, 0.05, 0.6, 1.0].choose(rng).unwrap();
    nullif(&values, &(0..len).map(|_| Some(rng.random_bool(share))).collect::<BooleanArray>()).unwrap()
}

pub fn rows(rng: &mut StdRng, layout: &TableLayout, len: usize) -> Rows {
    Rows::new(len, layout.columns.iter().map(|column| (column.id, array(rng, &column.data_type, len))).collect())
        .unwrap()
}

pub fn key(rng: &mut StdRng, columns: usize) -> Vec<KeyElement> {
    let element = |rng: &mut StdRng| match rng.random_range(0..6) {
        curve @ 0..2 => KeyElement::Curve {
            curve: [Curve::ZOrder, Curve::Hilbert][curve],
            columns: (0..rng.random_range(2..4)).map(|_| rng.random_range(0..columns as u32)).collect(),
        },
        _ => KeyElement::Column(rng.random_range(0..columns as u32)),
    };
    (0..rng.random_range(0..4)).map(|_| element(rng)).collect()
}

/// Whether the first column is NULL.
#[derive(Debug)]
struct IsNull;

impl Derivation for IsNull {
    fn compute(&self, inputs: &[ArrayRef], _rows: usize) -> Result<ArrayRef> {
        Ok(Arc::new(arrow::compute::is_null(&inputs[0])?))
    }
}

/// The columns are numbered from 0, and one derived column follows them. Also gives a fitting number of rows.
pub fn layout(rng: &mut StdRng) -> (TableLayout, usize) {
    let count = rng.random_range(1..6);
    let mut layout = TableLayout::new((0..count).map(|id| Column::new(id, data_type(rng))).collect());
    let inputs = vec![rng.random_range(0..count)];
    layout.derived.push(DerivedColumn { id: count, data_type: DataType::Boolean, inputs, function: Arc::new(IsNull) });
    layout.key = key(rng, count as usize + 1);
    for column in layout.columns.iter().filter(|column| column.data_type == DataType::Utf8View) {
        let kind = IndexKind::Text(Tokenizer::SplitByNonAlpha);
        let index = Index { name: format!("text_{}", column.id), columns: vec![column.id], kind, granularity: 1 };
        layout.indexes.extend(rng.random_bool(0.5).then_some(index));
    }
    let rows_max;
    (layout.granule_rows, rows_max) = *[(1, 40), (3, 100), (16, 300), (100, 700), (1000, 2500)].choose(rng).unwrap();
    (layout, rng.random_range(1..rows_max))
}
