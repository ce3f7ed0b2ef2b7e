//! Ranges.

use std::cmp::{max, min};

use arrow::array::{Array, ArrayRef};
use drumlin_types::range::{Edge, Range, RangeKind, Side};
use drumlin_types::{Result, Type, bail};

use crate::{Call, Input, Registry, operator};

type Test = fn(&Range, &Range) -> bool;
type Property = fn(&Range) -> bool;
type Combination = fn(Range, Range) -> Result<Range>;

const TESTS: [(&str, Test); 8] = [
    ("@>", contains),
    ("<@", |a, b| contains(b, a)),
    ("&&", overlaps),
    ("<<", |a, b| are_filled(a, b) && a.end <= b.start),
    (">>", |a, b| are_filled(a, b) && b.end <= a.start),
    ("&<", |a, b| are_filled(a, b) && a.end <= b.end),
    ("&>", |a, b| are_filled(a, b) && a.start >= b.start),
    ("-|-", |a, b| are_filled(a, b) && (a.end == b.start || b.end == a.start)),
];

const PROPERTIES: [(&str, Property); 5] = [
    ("isempty", Range::is_empty),
    ("lower_inc", |range| range.included()[0]),
    ("upper_inc", |range| range.included()[1]),
    ("lower_inf", |range| range.start == Edge::BelowAll && !range.is_empty()),
    ("upper_inf", |range| range.end == Edge::AboveAll),
];

/// Equal bounds can differ in scale. As in PostgreSQL, an intersection keeps the left one and a union the right one.
const COMBINATIONS: [(&str, Combination); 4] = [
    ("+", union),
    ("-", difference),
    ("*", |a, b| Ok(Range::between(max(b.start, a.start), min(a.end, b.end)))),
    ("range_merge", |a, b| Ok(merge(a, b))),
];

pub(crate) fn register(r: &mut Registry) {
    for kind in RangeKind::ALL {
        let (ty, bound) = (Type::Range(kind).short_name(), kind.subtype().short_name());
        r.function(&format!("{ty}({bound}, {bound}, text = '[)') -> {ty}"), move |c| construct(c, kind))
            .called_on_null();
        for (name, edge) in [("lower", (|range| range.start) as fn(Range) -> Edge), ("upper", |range| range.end)] {
            r.function(&format!("{name}({ty}) -> {bound}"), move |c| {
                let ranges = c.column::<Option<Range>>(0)?;
                kind.values((0..c.rows()).map(|row| edge(ranges.get(row)?).value()))
            });
        }
        for (name, property) in PROPERTIES {
            r.function(&format!("{name}({ty}) -> bool"), move |c| c.map1(|range: Range| property(&range)));
        }
        for (symbol, test) in TESTS {
            r.function(&format!("{symbol}({ty}, {ty}) -> bool"), move |c| c.map2(|a: Range, b: Range| test(&a, &b)));
        }
        for (name, combine) in COMBINATIONS {
            r.function(&format!("{name}({ty}, {ty}) -> {ty}"), move |c| {
                c.map2(|a: Range, b: Range| combine(a, b).map(|range| range.to_bytes()))
            });
        }
        r.function(&format!("@>({ty}, {bound}) -> bool"), move |c| {
            let (ranges, mut values) = (c.column::<Range>(0)?, kind.numbers(&c.array(1)?)?);
            c.map_rows(|row| {
                let (place, range) = (Edge::At(values[row].take()?, Side::Before), ranges.get(row));
                Some(range.start <= place && place < range.end)
            })
        });
        r.rewrite(&format!("<@({bound}, {ty}) -> bool"), |args| {
            operator("@>", args.into_iter().rev().collect::<Vec<_>>())
        });
    }
}

impl<'a> Input<'a> for Range {
    type Values = <&'a [u8] as Input<'a>>::Values;

    fn values(array: &'a dyn Array) -> Option<Self::Values> {
        <&[u8] as Input>::values(array)
    }

    fn get(values: Self::Values, row: usize) -> Range {
        Range::decode(Input::get(values, row))
    }
}

fn construct(c: &Call, kind: RangeKind) -> Result<ArrayRef> {
    let (mut lower, mut upper, brackets) =
        (kind.numbers(&c.array(0)?)?, kind.numbers(&c.array(1)?)?, c.column::<Option<&str>>(2)?);
    c.map_rows(|row| -> Result<Vec<u8>> {
        let included = match brackets.get(row).map(str::as_bytes) {
            Some([open @ (b'[' | b'('), close @ (b']' | b')')]) => [*open == b'[', *close == b']'],
            Some(_) => bail!(SYNTAX_ERROR, "invalid range bound flags"),
            None => bail!(DATA_EXCEPTION, "range constructor flags argument must not be null"),
        };
        Ok(Range::new(kind, [lower[row].take(), upper[row].take()], included)?.to_bytes())
    })
}

fn are_filled(a: &Range, b: &Range) -> bool {
    !a.is_empty() && !b.is_empty()
}

fn contains(whole: &Range, part: &Range) -> bool {
    part.is_empty() || (whole.start <= part.start && part.end <= whole.end)
}

fn overlaps(a: &Range, b: &Range) -> bool {
    max(&a.start, &b.start) < min(&a.end, &b.end)
}

/// The smallest range that holds both.
fn merge(a: Range, b: Range) -> Range {
    match () {
        _ if a.is_empty() => b,
        _ if b.is_empty() => a,
        _ => Range { start: min(b.start, a.start), end: max(a.end, b.end) },
    }
}

fn union(a: Range, b: Range) -> Result<Range> {
    if are_filled(&a, &b) && (a.end < b.start || b.end < a.start) {
        bail!(DATA_EXCEPTION, "result of range union would not be contiguous");
    }
    Ok(merge(a, b))
}

fn difference(a: Range, b: Range) -> Result<Range> {
    Ok(match (a.start < b.start, b.end < a.end) {
        _ if !overlaps(&a, &b) => a,
        (true, true) => bail!(DATA_EXCEPTION, "result of range difference would not be contiguous"),
        (true, false) => Range::between(a.start, b.start),
        (false, _) => Range::between(b.end, a.end),
    })
}
