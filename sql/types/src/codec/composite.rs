//! Readers of arrays, maps and records.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;

use super::reader::{ColumnReader, Reader, invalid_binary};
use super::scalar::{is_space, trim_space};
use crate::json::{Json, JsonKind};
use crate::{Error, Format, RecordField, Result, Type, bail, error, item_field, record_fields, utf8};

/// Reads the big-endian words and length-prefixed values of a binary array or record.
pub(super) struct Wire<'a>(pub &'a [u8]);

impl Wire<'_> {
    fn word(&mut self) -> Result<i32> {
        let (word, rest) = self.0.split_first_chunk().ok_or_else(invalid_binary)?;
        self.0 = rest;
        Ok(i32::from_be_bytes(*word))
    }

    pub fn value_into(&mut self, reader: &mut ColumnReader) -> Result<()> {
        let Ok(length) = usize::try_from(self.word()?) else {
            reader.push_null();
            return Ok(());
        };
        reader.push_binary(self.0.split_off(..length).ok_or_else(invalid_binary)?)
    }

    pub fn end(&self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(invalid_binary()) }
    }
}

enum Items {
    Values(ColumnReader),
    Lists(Box<ListReader>),
    Entries(RecordReader),
}

pub(super) struct ListReader {
    ty: Type,
    items: Items,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl ListReader {
    pub fn new(ty: &Type, element: &Type, format: &Format) -> Self {
        let items = match (ty, element) {
            (Type::Map(..), Type::Record(fields)) => Items::Entries(RecordReader::new(fields, format)),
            (_, Type::Array(inner) | Type::Nested(inner)) => Items::Lists(Self::new(element, inner, format).into()),
            _ => Items::Values(ColumnReader::new(element, format)),
        };
        Self { ty: ty.clone(), items, lengths: Vec::new(), nulls: NullBufferBuilder::new(0) }
    }

    fn end_list(&mut self, length: usize) {
        self.lengths.push(length);
        self.nulls.append_non_null();
    }

    /// Takes back the last list, which holds nothing but such lists.
    fn drop_empty_list(&mut self) {
        let length = self.lengths.pop().unwrap_or(0);
        self.nulls.truncate(self.lengths.len());
        if let Items::Lists(lists) = &mut self.items {
            (0..length).for_each(|_| lists.drop_empty_list());
        }
    }

    fn wrong_dimensions(&self) -> Error {
        error!(FEATURE_NOT_SUPPORTED, "an array must have as many dimensions as its type was declared with")
            .with_hint(format!("Write one pair of brackets per dimension, as in {}[].", self.ty.name()))
    }

    /// Reads one list in braces and returns its shape: the lengths of its dimensions, innermost first.
    fn braces(&mut self, literal: &mut Literal<'_>) -> Result<Vec<usize>> {
        literal.expect('{')?;
        let (mut length, mut shape) = (0, Vec::new());
        while !literal.take('}') {
            if length > 0 {
                literal.expect(',')?;
            }
            let is_list = literal.rest.trim_start().starts_with('{');
            match &mut self.items {
                Items::Lists(lists) if is_list => {
                    let inner = lists.braces(literal)?;
                    if length > 0 && inner != shape && matches!(self.ty, Type::Array(_)) {
                        return Err(literal.malformed());
                    }
                    shape = inner;
                }
                Items::Values(values) if !is_list => match literal.element()? {
                    Some(text) => values.push_text(&text)?,
                    None => values.push_null(),
                },
                _ if length > 0 => return Err(literal.malformed()),
                _ => return Err(self.wrong_dimensions()),
            }
            length += 1;
        }
        self.end_list(length);
        shape.push(length);
        Ok(shape)
    }

    fn dimension(&mut self, lengths: &[usize], wire: &mut Wire<'_>) -> Result<()> {
        let (&length, inner) = lengths.split_first().unwrap_or((&0, &[]));
        for _ in 0..length {
            match &mut self.items {
                Items::Lists(lists) if !inner.is_empty() => lists.dimension(inner, wire)?,
                Items::Values(values) if inner.is_empty() => wire.value_into(values)?,
                _ => return Err(self.wrong_dimensions()),
            }
        }
        self.end_list(length);
        Ok(())
    }
}

impl Reader for ListReader {
    fn text(&mut self, text: &str) -> Result<()> {
        let mut literal = Literal::new("array", text);
        match (&self.ty, &mut self.items) {
            (Type::Map(..), _) => self.container(Json::parse(text)?),
            (Type::Int2Vector | Type::OidVector, Items::Values(values)) => {
                text.split_ascii_whitespace().try_for_each(|item| values.push_text(item))?;
                self.end_list(text.split_ascii_whitespace().count());
                Ok(())
            }
            _ => {
                let declared = literal.bounds()?;
                let shape = self.braces(&mut literal)?;
                if !declared.is_empty() && !declared.iter().eq(shape.iter().rev()) {
                    return Err(literal.malformed());
                }
                // An array without elements has no dimensions either.
                if shape[0] == 0 && matches!(self.ty, Type::Array(_)) {
                    self.drop_empty_list();
                    self.end_list(0);
                }
                literal.end()
            }
        }
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        if matches!(self.ty, Type::Map(..) | Type::Nested(_)) {
            return self.text(utf8(bytes)?);
        }
        let mut wire = Wire(bytes);
        let (dimensions, _has_nulls, element_oid) = (wire.word()?, wire.word()?, wire.word()? as u32);
        let element = self.ty.element().unwrap_or(Type::Unknown).innermost().clone();
        let is_same_text = element.is_string() && Type::from_oid(element_oid).is_some_and(|sent| sent.is_string());
        if element_oid != element.oid() && !is_same_text {
            bail!(
                DATATYPE_MISMATCH,
                "binary data has array element type {element_oid} instead of expected {}",
                element.oid()
            );
        }
        let mut lengths = Vec::new();
        for _ in 0..dimensions {
            lengths.push(usize::try_from(wire.word()?).map_err(|_| invalid_binary())?);
            // Some drivers number every array from 0. The elements are the same either way.
            if !matches!(wire.word()?, 0 | 1) {
                return Err(other_lower_bound());
            }
        }
        self.dimension(if lengths.contains(&0) { &[] } else { &lengths }, &mut wire)?;
        wire.end()
    }

    fn container(&mut self, json: Json<'_>) -> Result<()> {
        let length = match (&mut self.items, json.kind()) {
            (Items::Entries(entries), JsonKind::Object) => {
                json.members().try_fold(0, |length, (key, value)| entries.entry(&key, value).map(|()| length + 1))?
            }
            (Items::Values(values), JsonKind::Array) => {
                json.elements().try_fold(0, |length, element| values.push_json(element).map(|()| length + 1))?
            }
            (Items::Lists(lists), JsonKind::Array) => {
                let first = lists.lengths.len();
                json.elements().try_for_each(|element| lists.container(element))?;
                let lengths = &lists.lengths[first..];
                if matches!(self.ty, Type::Array(_)) && lengths.iter().any(|length| *length != lengths[0]) {
                    bail!(INVALID_TEXT_REPRESENTATION, "malformed JSON array: its inner arrays differ in length");
                }
                lengths.len()
            }
            (_, JsonKind::Null) => {
                self.null();
                return Ok(());
            }
            (Items::Entries(_), _) => bail!(INVALID_TEXT_REPRESENTATION, "expected JSON object"),
            _ => bail!(INVALID_TEXT_REPRESENTATION, "expected JSON array"),
        };
        self.end_list(length);
        Ok(())
    }

    fn null(&mut self) {
        self.lengths.push(0);
        self.nulls.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let items = match &mut self.items {
            Items::Values(values) => values.finish(),
            Items::Lists(lists) => lists.finish(),
            Items::Entries(entries) => entries.finish(),
        }?;
        let offsets = OffsetBuffer::from_lengths(std::mem::take(&mut self.lengths));
        Ok(Arc::new(ListArray::try_new(item_field(items.data_type().clone()), offsets, items, self.nulls.finish())?))
    }
}

fn other_lower_bound() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "arrays with a lower bound other than 1 are not supported")
}

pub(super) struct RecordReader {
    fields: Vec<(String, ColumnReader)>,
    nulls: NullBufferBuilder,
}

impl RecordReader {
    pub fn new(fields: &[RecordField], format: &Format) -> Self {
        let fields = fields.iter().map(|field| (field.name.clone(), ColumnReader::new(&field.ty, format))).collect();
        Self { fields, nulls: NullBufferBuilder::new(0) }
    }

    /// Adds one entry of a map.
    fn entry(&mut self, key: &str, value: Json<'_>) -> Result<()> {
        self.nulls.append_non_null();
        self.fields[0].1.push_text(key)?;
        self.fields[1].1.push_json(value)
    }
}

impl Reader for RecordReader {
    fn text(&mut self, text: &str) -> Result<()> {
        let mut literal = Literal::new("record", text);
        for (index, (_, values)) in self.fields.iter_mut().enumerate() {
            literal.expect(if index == 0 { '(' } else { ',' })?;
            match literal.field(&[',', ')'])? {
                Some(text) => values.push_text(&text)?,
                None => values.push_null(),
            }
        }
        self.nulls.append_non_null();
        literal.expect(')')?;
        literal.end()
    }

    fn binary(&mut self, bytes: &[u8]) -> Result<()> {
        let mut wire = Wire(bytes);
        if wire.word()? as usize != self.fields.len() {
            return Err(invalid_binary());
        }
        for (_, values) in &mut self.fields {
            let _type_oid = wire.word()?;
            wire.value_into(values)?;
        }
        self.nulls.append_non_null();
        wire.end()
    }

    /// An object fills the fields by name, and an array by position.
    fn container(&mut self, json: Json<'_>) -> Result<()> {
        self.nulls.append_non_null();
        self.fields.iter_mut().zip(0..).try_for_each(|((name, values), index)| {
            values.push_json(json.get(name).or_else(|| json.at(index)).unwrap_or(Json::NULL))
        })
    }

    fn null(&mut self) {
        self.fields.iter_mut().for_each(|(_, values)| values.push_null());
        self.nulls.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let columns = self.fields.iter_mut().map(|(_, values)| values.finish()).collect::<Result<Vec<_>>>()?;
        let (fields, rows) = (record_fields(columns.iter().map(|column| column.data_type().clone())), self.nulls.len());
        Ok(Arc::new(StructArray::try_new_with_length(fields, columns, self.nulls.finish(), rows)?))
    }
}

/// A cursor in the text of an array, a record or a range.
pub(super) struct Literal<'a> {
    kind: &'static str,
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Literal<'a> {
    pub fn new(kind: &'static str, text: &'a str) -> Self {
        Literal { kind, whole: text, rest: text }
    }

    fn malformed(&self) -> Error {
        error!(INVALID_TEXT_REPRESENTATION, "malformed {} literal: \"{}\"", self.kind, self.whole)
    }

    pub fn take(&mut self, symbol: char) -> bool {
        self.rest.trim_ascii_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, symbol: char) -> Result<()> {
        if self.take(symbol) { Ok(()) } else { Err(self.malformed()) }
    }

    pub fn end(&self) -> Result<()> {
        if trim_space(self.rest).is_empty() { Ok(()) } else { Err(self.malformed()) }
    }

    fn next(&mut self) -> Result<char> {
        let next = self.rest.chars().next().ok_or_else(|| self.malformed())?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    /// The lengths that a prefix such as `[1:3][2]=` declares.
    fn bounds(&mut self) -> Result<Vec<usize>> {
        let mut lengths = Vec::new();
        while self.take('[') {
            let (bounds, rest) = self.rest.split_once(']').ok_or_else(|| self.malformed())?;
            let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
            if lower.parse::<i32>().map_err(|_| self.malformed())? != 1 {
                return Err(other_lower_bound());
            }
            lengths.push(upper.parse().map_err(|_| self.malformed())?);
            self.rest = rest;
        }
        if !lengths.is_empty() {
            self.expect('=')?;
        }
        Ok(lengths)
    }

    /// An array's element, or `None` for NULL. Space around it is dropped.
    fn element(&mut self) -> Result<Option<String>> {
        let is_quoted = self.take('"');
        if !is_quoted {
            self.rest = self.rest.trim_ascii_start();
        }
        let (mut text, mut kept, mut has_escape) = (String::new(), 0, false);
        while is_quoted || !self.rest.starts_with([',', '}']) {
            match self.next()? {
                '"' if is_quoted => return Ok(Some(text)),
                '"' | '{' if !is_quoted => return Err(self.malformed()),
                '\\' => {
                    text.push(self.next()?);
                    has_escape = true;
                }
                space if u8::try_from(space).is_ok_and(is_space) => {
                    text.push(space);
                    continue;
                }
                other => text.push(other),
            }
            kept = text.len();
        }
        text.truncate(kept);
        if text.is_empty() {
            return Err(self.malformed());
        }
        Ok((has_escape || !text.eq_ignore_ascii_case("null")).then_some(text))
    }

    /// A record's field, or `None` if there is nothing before the delimiter.
    pub fn field(&mut self, delimiters: &[char]) -> Result<Option<String>> {
        let (mut text, mut in_quotes) = (None::<String>, false);
        while in_quotes || !self.rest.starts_with(delimiters) {
            let text = text.get_or_insert_default();
            match self.next()? {
                '"' if in_quotes && self.rest.starts_with('"') => text.push(self.next()?),
                '"' => in_quotes = !in_quotes,
                '\\' => text.push(self.next()?),
                other => text.push(other),
            }
        }
        Ok(text)
    }
}
