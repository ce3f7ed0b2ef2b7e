//! ClickHouse's clauses and types as options of `WITH (...)`, the one place where pg_dump carries them.

use drumlin_types::{Result, bail};

use super::reader::Reader;
use crate::lexer::tokenize;
use crate::{CreateTable, CreateView, Storage, TableElement};

const COLUMN_TYPES: &str = "column_types";

fn read_option<T>(text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
    let value = tokenize(text).and_then(|tokens| Reader::new(&text.into(), tokens, None)?.read_all(read));
    // The position would count from the start of the option, not of the statement.
    value.map_err(|mut error| {
        error.position = None;
        error
    })
}

impl Reader {
    /// Reads `(name = value, ...)`. What is not a storage clause is a setting.
    pub(super) fn storage_options(&mut self, storage: &mut Storage) -> Result<()> {
        for (name, text) in self.parenthesized(Self::options)? {
            match name.as_str() {
                "engine" => storage.has_engine = read_option(&text, Self::engine).map(|()| true)?,
                "order_by" => storage.order_by = Some(read_option(&text, Self::key)?),
                "primary_key" => storage.primary_key = Some(read_option(&text, Self::key)?),
                "partition_by" => storage.partition_by = read_option(&text, |reader| reader.tuple(Self::expression))?,
                "ttl" => storage.ttl = Some(read_option(&text, Self::ttl)?),
                _ => storage.settings.push((name, text)),
            }
        }
        Ok(())
    }
}

/// Gives columns the types that `column_types` names, in place of the PostgreSQL types that they were listed with.
pub(super) fn apply_column_types(table: &mut CreateTable) -> Result<()> {
    for (_, text) in table.storage.settings.extract_if(.., |(name, _)| name == COLUMN_TYPES) {
        for exact in read_option(&text, |reader| reader.list(Reader::column))? {
            let listed = table.elements.iter_mut().find_map(|element| match element {
                TableElement::Column(column) if column.name == exact.name => Some(column),
                _ => None,
            });
            let Some(column) = listed else {
                bail!(UNDEFINED_COLUMN, "column \"{}\" named in {COLUMN_TYPES} does not exist", exact.name);
            };
            if exact.value.is_some() || exact.comment.is_some() || !exact.constraints.is_empty() {
                bail!(SYNTAX_ERROR, "{COLUMN_TYPES} takes only a type, NOT NULL and CODEC for each column");
            }
            (column.data_type, column.nullable, column.codec) = (exact.data_type, exact.nullable, exact.codec);
        }
    }
    Ok(())
}

/// Gives a materialized view the `columns` and the `refresh_every` that its options name.
pub(super) fn apply_view_options(view: &mut CreateView) -> Result<()> {
    let Some(storage) = &mut view.storage else { return Ok(()) };
    for (name, text) in storage.settings.extract_if(.., |(name, _)| name == "columns" || name == "refresh_every") {
        if name == "columns" {
            let columns = read_option(&text, |reader| reader.list(Reader::column))?;
            view.elements = columns.into_iter().map(|column| TableElement::Column(column.into())).collect();
        } else {
            view.refresh_seconds = Some(read_option(&text, Reader::period)?);
        }
    }
    Ok(())
}
