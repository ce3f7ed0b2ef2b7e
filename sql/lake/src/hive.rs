//! Columns that Hive-style folder names give: `year=2024/country=DE/part-0.parquet`.

use std::borrow::Cow;

use arrow::array::{ArrayRef, new_null_array};
use drumlin_types::{Format, Result, parse_value};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::Column;
use crate::storage::Object;
use crate::text::folder_type;

const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";

/// The keys and values in a file's path.
fn pairs(location: &str) -> impl Iterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let folders = location.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(key, _)| !key.is_empty());
    pairs.map(move |(key, value)| (decode(key), (value != NULL_NAME).then(|| decode(value))))
}

fn value<'a>(location: &'a str, key: &str) -> Option<Cow<'a, str>> {
    pairs(location).filter(|(known, _)| known == key).last()?.1
}

/// One for each key that any of the paths has.
pub(crate) fn folder_columns(objects: &[Object]) -> Vec<Column> {
    let keys = objects.iter().flat_map(|object| pairs(&object.location)).map(|(key, _)| key).unique();
    let column = |key: Cow<str>| {
        let values = objects.iter().filter_map(|object| value(&object.location, &key)).unique().collect_vec();
        Column::nullable(key, folder_type(values.iter().map(AsRef::as_ref)))
    };
    keys.map(column).collect()
}

/// A one-row array, which is NULL if the path lacks the column.
pub(crate) fn folder_value(location: &str, column: &Column, format: &Format) -> Result<ArrayRef> {
    let Some(text) = value(location, &column.name) else { return Ok(new_null_array(&column.ty.arrow(), 1)) };
    parse_value(&text, &column.ty, format).map_err(|mut error| {
        error.message = format!("file \"{location}\", folder \"{}\": {}", column.name, error.message);
        error
    })
}
