//! SQL types and errors: the vocabulary of every crate above storage.
//!
//! A [`Type`] is logical: it knows its modifiers, labels and zone, and is never inferred from Arrow. Each has one Arrow
//! form ([`Type::arrow`]) and one PostgreSQL type on the wire ([`Type::oid`]), and one table ([`TYPES`]) names them.
//!
//! Values are handled an array at a time:
//! - [`ColumnWriter`] and [`ColumnReader`] are the text and binary codecs of the protocol and COPY;
//! - [`cast`] converts between types, and [`cast_context`] and [`common_type`] say when that may happen unasked;
//! - [`canonical_key`] gives equal values equal bytes, for grouping, joining and sorting;
//! - [`import`] and [`export`] convert from and to the Arrow data of outside files.
//!
//! The modules [`numeric`], [`datetime`], [`json`], [`range`] and [`inet`] hold single values, for the functions built on them.
//! [`clickhouse`] lists and reads the names of ClickHouse's types.

mod cast;
pub mod clickhouse;
mod codec;
mod coercion;
pub mod datetime;
mod error;
mod exchange;
mod format;
pub mod inet;
pub mod json;
mod key;
mod logical;
mod memory;
mod names;
pub mod numeric;
pub mod range;
mod sql_state;
mod table;
#[cfg(test)]
mod tests;
mod utf8;
mod zero;

pub use cast::{cast, cast_is_free, cast_is_stable};
pub use clickhouse::ClickHouseType;
pub use codec::{ColumnReader, ColumnWriter, parse_bool, parse_value, write_float};
pub use coercion::{CastContext, cast_context, common_type};
pub use datetime::Zone;
pub use error::{Error, ErrorFields, Result, Subject};
pub use exchange::{export, export_type, import};
pub use format::{DateOrder, DateOutput, DateStyle, Format, IntervalStyle, ObjectNames};
pub use key::canonical_key;
pub use logical::{
    ARRAY_DIMENSIONS_MAX, DECIMAL_DIGITS_MAX, EnumType, NumericSize, RecordField, RegKind, Type, item_field,
    record_fields,
};
pub use memory::require_memory;
pub use names::NAME_BYTES_MAX;
pub use sql_state::SqlState;
pub use table::{Category, TYPES, TypeInfo};
pub use utf8::{into_utf8, utf8, utf8_or_offset};
pub use zero::zero_value;
