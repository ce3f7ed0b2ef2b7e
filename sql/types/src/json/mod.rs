//! JSON, read in place.
//!
//! `json` and `jsonb` are both carried as checked text, so one cursor, [`Json`], serves both and builds no tree. A `jsonb`
//! is normalized: its keys are unique and sorted, and its spacing, strings and numbers are as PostgreSQL prints them.
//! Any part of it is therefore normalized too.

mod path;
mod path_text;
mod validate;

use std::borrow::Cow;
use std::cmp::Ordering;

pub use path::{JsonPath, PathExpr, PathStep};
use recursive::recursive;

use crate::Result;
use crate::numeric::{Numeric, without_scale};

/// The text of one valid JSON value, without space around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

/// In the order in which `jsonb` sorts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JsonKind {
    Null,
    String,
    Number,
    Bool,
    Array,
    Object,
}

impl JsonKind {
    pub fn name(self) -> &'static str {
        ["null", "string", "number", "boolean", "array", "object"][self as usize]
    }
}

/// The order of the keys in a `jsonb` object: shorter ones first.
fn key_order(left: &str, right: &str) -> Ordering {
    left.len().cmp(&right.len()).then_with(|| left.cmp(right))
}

/// Appends text as a JSON string.
pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut rest = text;
    while let Some(special) = rest.bytes().position(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        out.push_str(&rest[..special]);
        match rest.as_bytes()[special] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            control => out.push_str(&format!("\\u{control:04x}")),
        }
        rest = &rest[special + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

/// Appends a normalized object. Of members with one key, the last is kept.
pub fn write_object<T>(
    mut members: Vec<(Cow<'_, str>, T)>,
    out: &mut String,
    mut write_value: impl FnMut(T, &mut String) -> Result<()>,
) -> Result<()> {
    members.reverse();
    members.sort_by(|left, right| key_order(&left.0, &right.0));
    members.dedup_by(|next, kept| next.0 == kept.0);
    write_list(['{', '}'], members, out, |(key, value), out| {
        write_string(&key, out);
        out.push_str(": ");
        write_value(value, out)
    })
}

/// Appends items between brackets, spaced as in `jsonb`.
pub fn write_list<T>(
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut String,
    mut write_item: impl FnMut(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.push_str(if index == 0 { "" } else { ", " });
        write_item(item, out)?;
    }
    out.push(close);
    Ok(())
}

/// The length of the string that begins the text, with its quotes.
fn string_length(bytes: &[u8]) -> usize {
    let mut position = 1;
    while let Some(byte) = bytes.get(position) {
        match byte {
            b'"' => return position + 1,
            b'\\' => position += 2,
            _ => position += 1,
        }
    }
    bytes.len()
}

/// The length of the value that begins the text.
fn value_length(bytes: &[u8]) -> usize {
    let (mut position, mut depth) = (0, 0usize);
    while let Some(byte) = bytes.get(position) {
        match byte {
            b'"' if depth == 0 => return position + string_length(&bytes[position..]),
            b'"' => position += string_length(&bytes[position..]) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return position + 1,
            b']' | b'}' | b',' | b' ' | b'\t' | b'\n' | b'\r' if depth == 0 => break,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        position += 1;
    }
    position
}

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json("null");

    pub fn parse(text: &'a str) -> Result<Self> {
        validate::validate(text).map(|()| Self::trusted(text))
    }

    /// For text that was checked before. Other text gives meaningless parts, but no panic.
    pub fn trusted(text: &'a str) -> Self {
        Self(text.trim_ascii())
    }

    /// The value that begins the text, if that is valid.
    pub fn leading(text: &'a str) -> Self {
        let text = text.trim_ascii_start();
        Self(text.get(..value_length(text.as_bytes())).unwrap_or_default())
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> JsonKind {
        match self.0.as_bytes().first() {
            Some(b'{') => JsonKind::Object,
            Some(b'[') => JsonKind::Array,
            Some(b'"') => JsonKind::String,
            Some(b't' | b'f') => JsonKind::Bool,
            Some(b'n') | None => JsonKind::Null,
            _ => JsonKind::Number,
        }
    }

    pub fn is_container(self) -> bool {
        self.kind() >= JsonKind::Array
    }

    /// An array's elements, or an object's keys and values in turn.
    fn parts(self, kind: JsonKind) -> impl Iterator<Item = Json<'a>> + Clone {
        let mut rest = if self.kind() == kind { &self.0[1..] } else { "" };
        std::iter::from_fn(move || {
            let skipped =
                rest.bytes().take_while(|byte| matches!(byte, b',' | b':') || byte.is_ascii_whitespace()).count();
            let (part, after) = rest[skipped..].split_at_checked(value_length(&rest.as_bytes()[skipped..]))?;
            rest = after;
            (!part.is_empty()).then_some(Json(part))
        })
    }

    /// Empty unless this is an array.
    pub fn elements(self) -> impl Iterator<Item = Json<'a>> + Clone {
        self.parts(JsonKind::Array)
    }

    /// Empty unless this is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> + Clone {
        let mut parts = self.parts(JsonKind::Object);
        std::iter::from_fn(move || Some((parts.next()?.as_string()?, parts.next()?)))
    }

    /// The value of the last member with this key.
    pub fn get(self, key: &str) -> Option<Json<'a>> {
        self.members().filter(|(name, _)| name == key).last().map(|(_, value)| value)
    }

    /// The value of the first member with this key, which in a `jsonb` is the only one.
    pub fn first(self, key: &str) -> Option<Json<'a>> {
        self.members().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The element at an index from 0, or from the end if negative.
    pub fn at(self, index: i64) -> Option<Json<'a>> {
        let index = if index < 0 { index + self.elements().count() as i64 } else { index };
        self.elements().nth(usize::try_from(index).ok()?)
    }

    pub fn as_string(self) -> Option<Cow<'a, str>> {
        let content = self.0.strip_prefix('"')?.strip_suffix('"')?;
        Some(if content.bytes().any(|byte| byte == b'\\') {
            validate::unescape(content).into()
        } else {
            content.into()
        })
    }

    pub fn as_number(self) -> Option<Numeric> {
        (self.kind() == JsonKind::Number).then(|| Numeric::parse(self.0).ok())?
    }

    /// What `->>` gives: a string's content, nothing for null, and otherwise the JSON text.
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        self.as_string().or_else(|| (self.kind() != JsonKind::Null).then_some(self.0.into()))
    }

    /// Fails if an escape stands for what text cannot hold: NUL, or half of a surrogate pair. Only `json` allows those.
    pub fn check_escapes(self) -> Result<Self> {
        validate::check_escapes(self.0).map(|()| self)
    }

    /// Appends the `jsonb` form.
    pub fn normalize(self, out: &mut String) -> Result<()> {
        self.check_escapes()?.write_normalized(out)
    }

    #[recursive]
    fn write_normalized(self, out: &mut String) -> Result<()> {
        match self.kind() {
            JsonKind::Object => return write_object(self.members().collect(), out, Json::write_normalized),
            JsonKind::Array => return write_list(['[', ']'], self.elements(), out, Json::write_normalized),
            JsonKind::String if self.0.contains('\\') => write_string(&self.as_string().unwrap_or_default(), out),
            JsonKind::Number if self.0.contains(['e', 'E']) || self.0.starts_with("-0") => {
                out.push_str(&Numeric::parse(self.0)?.to_string());
            }
            _ => out.push_str(self.0),
        }
        Ok(())
    }

    /// Appends bytes that compare as PostgreSQL compares `jsonb` values.
    pub fn write_key(self, out: &mut Vec<u8>) {
        // At the top, PostgreSQL sorts an empty array before everything else.
        out.push(u8::from(self.0 != "[]"));
        self.write_inner_key(out);
    }

    #[recursive]
    fn write_inner_key(self, out: &mut Vec<u8>) {
        let kind = self.kind();
        out.push(kind as u8);
        match kind {
            JsonKind::Null => {}
            JsonKind::Bool => out.push(u8::from(self.0 == "true")),
            JsonKind::Number => out.extend_from_slice(without_scale(&self.as_number().unwrap_or_default().to_bytes())),
            JsonKind::String => out.extend(self.as_string().unwrap_or_default().bytes().chain([0])),
            JsonKind::Array | JsonKind::Object => {
                out.extend_from_slice(&(self.parts(kind).count() as u32).to_be_bytes());
                self.parts(kind).for_each(|part| part.write_inner_key(out));
            }
        }
    }
}
