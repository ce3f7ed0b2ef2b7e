//! The text and binary forms of ranges.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder};

use super::binary::write_with_length;
use super::composite::{Literal, Wire};
use super::reader::{Reader, invalid_binary};
use super::scalar::{is_space, trim_space};
use super::text::quote_from;
use super::{ColumnReader, ColumnWriter, WriteRow};
use crate::range::{Edge, Range, RangeKind};
use crate::{Format, Result};

const EMPTY: u8 = 1;
/// For the lower and the upper bound.
const INCLUDED: [u8; 2] = [2, 4];
const UNBOUNDED: [u8; 2] = [8, 16];

/// The ranges, and their lower and upper bounds as columns.
fn split(array: &ArrayRef, kind: RangeKind) -> Result<(Vec<Range>, [ArrayRef; 2])> {
    let ranges: Vec<Range> =
        array.as_binary_view().iter().map(|stored| Range::decode(stored.unwrap_or_default())).collect();
    let bounds = |edge: fn(&Range) -> &Edge| kind.values(ranges.iter().map(|range| edge(range).value()));
    let bounds = [bounds(|range| &range.start)?, bounds(|range| &range.end)?];
    Ok((ranges, bounds))
}

pub(super) fn text_writer(array: &ArrayRef, kind: RangeKind, format: &Format) -> Result<WriteRow> {
    let (ranges, [lower, upper]) = split(array, kind)?;
    let bounds =
        [ColumnWriter::text(&lower, &kind.subtype(), format)?, ColumnWriter::text(&upper, &kind.subtype(), format)?];
    Ok(Box::new(move |row, out| {
        if ranges[row].is_empty() {
            return out.extend_from_slice(b"empty");
        }
        let [has_lower, has_upper] = ranges[row].included();
        for (before, bound) in [if has_lower { b'[' } else { b'(' }, b','].into_iter().zip(&bounds) {
            out.push(before);
            if !bound.is_null(row) {
                let start = out.len();
                bound.write(row, out);
                quote_from(start, |text| text.iter().any(|byte| is_space(*byte)), |doubled| doubled, out);
            }
        }
        out.push(if has_upper { b']' } else { b')' });
    }))
}

pub(super) fn binary_writer(array: &ArrayRef, kind: RangeKind, format: &Format) -> Result<WriteRow> {
    let (ranges, [lower, upper]) = split(array, kind)?;
    let bounds = [
        ColumnWriter::binary(&lower, &kind.subtype(), format)?,
        ColumnWriter::binary(&upper, &kind.subtype(), format)?,
    ];
    Ok(Box::new(move |row, out| {
        let flag = |end: usize| match bounds[end].is_null(row) {
            true => UNBOUNDED[end],
            false => INCLUDED[end] * u8::from(ranges[row].included()[end]),
        };
        out.push(if ranges[row].is_empty() { EMPTY } else { flag(0) | flag(1) });
        bounds.iter().filter(|bound| !bound.is_null(row)).for_each(|bound| write_with_length(bound, row, out));
    }))
}

pub(super) struct RangeReader {
    kind: RangeKind,
    format: Format,
    ranges: BinaryViewBuilder,
}

impl RangeReader {
    pub fn new(kind: RangeKind, format: &Format) -> Self {
        Self { kind, format: format.clone(), ranges: BinaryViewBuilder::new() }
    }

    fn push(&mut self, mut bounds: ColumnReader, included: [bool; 2]) -> Result<()> {
        let mut numbers = self.kind.numbers(&bounds.finish()?)?.into_iter();
        let range = Range::new(self.kind, [(); 2].map(|()| numbers.next().flatten()), included)?;
        self.ranges.append_value(range.to_bytes());
        Ok(())
    }
}

impl Reader for RangeReader {
    fn text(&mut self, text: &str) -> Result<()> {
        if trim_space(text).eq_ignore_ascii_case("empty") {
            self.ranges.append_value(Range::EMPTY.to_bytes());
            return Ok(());
        }
        let (mut literal, mut bounds) =
            (Literal::new("range", text), ColumnReader::new(&self.kind.subtype(), &self.format));
        let has_lower = literal.take('[') || literal.expect('(').map(|()| false)?;
        let lower = literal.field(&[',', ')', ']'])?;
        literal.expect(',')?;
        let upper = literal.field(&[',', ')', ']'])?;
        let has_upper = literal.take(']') || literal.expect(')').map(|()| false)?;
        literal.end()?;
        for bound in [lower, upper] {
            match bound {
                Some(text) => bounds.push_text(&text)?,
                None => bounds.push_null(),
            }
        }
        self.push(bounds, [has_lower, has_upper])
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        let (flags, rest) = bytes.split_first().ok_or_else(invalid_binary)?;
        if flags & EMPTY != 0 {
            return self.text("empty");
        }
        let (mut wire, mut bounds) = (Wire(rest), ColumnReader::new(&self.kind.subtype(), &self.format));
        for unbounded in UNBOUNDED {
            if flags & unbounded == 0 { wire.value_into(&mut bounds)? } else { bounds.push_null() }
        }
        wire.end()?;
        self.push(bounds, INCLUDED.map(|included| flags & included != 0))
    }

    fn null(&mut self) {
        self.ranges.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.ranges.finish()))
    }
}
