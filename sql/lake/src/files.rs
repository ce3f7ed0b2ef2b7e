//! A table made of the files that a pattern matches. The first file gives the columns, and Hive-style folders add more.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use async_trait::async_trait;
use datafusion::common::ScalarValue;
use drumlin_types::{Format, Result, Type, bail, error};
use itertools::Itertools;

use crate::hive::{folder_columns, folder_value};
use crate::parquet::{Conversion, Layout, ParquetFile, Source};
use crate::scan::{Bounds, DataFile, FileSet, Listing, Predicate, Request, Share, Units};
use crate::storage::{Object, Storage};
use crate::text::{TextOptions, TextTable};
use crate::{Column, FileFormat, LakeTable};

/// A name, and what the column shows of a file's location.
type HiddenColumn = (&'static str, fn(&str) -> &str);

const HIDDEN_COLUMNS: [HiddenColumn; 2] =
    [("_path", |location| location), ("_file", |location| location.rsplit('/').next().unwrap_or(location))];

#[derive(Debug)]
struct Files {
    objects: Vec<Object>,
    contents: Arc<Contents>,
}

/// What the files have in common.
#[derive(Debug)]
struct Contents {
    /// The table's columns are the stored ones, then those from folders, then the hidden ones.
    stored: Vec<Column>,
    from_folders: Vec<Column>,
    hidden: Vec<HiddenColumn>,
    reader: Reader,
    format: Format,
}

#[derive(Debug)]
enum Reader {
    Parquet { rows_per_byte: f64 },
    Text(Arc<TextTable>),
}

pub(crate) async fn open_files(
    storage: Storage,
    pattern: &str,
    format: Option<FileFormat>,
    mut options: TextOptions,
) -> Result<LakeTable> {
    let mut objects = storage.find(pattern).await?;
    // Spark and Hadoop mark a finished folder with an empty `_SUCCESS`.
    objects.retain(|object| object.size > 0 || !object.location.ends_with("/_SUCCESS"));
    let Some(first) = objects.first() else { bail!(UNDEFINED_FILE, "no file matches \"{pattern}\"") };
    let file_format = format.or_else(|| FileFormat::of_name(&first.location)).ok_or_else(|| {
        error!(INVALID_PARAMETER_VALUE, "the format of \"{}\" cannot be told from its name", first.location)
            .with_hint("Give it after the path: Parquet, CSV, TSV or JSONEachRow.")
    })?;

    let mut from_folders = folder_columns(&objects);
    // A structure lists all the columns, and those of folders last.
    if let Some(declared) = &mut options.structure {
        let is_from_folder = |column: &&Column| from_folders.iter().any(|found| found.name == column.name);
        let stored_columns = declared.len() - declared.iter().skip(1).rev().take_while(is_from_folder).count();
        from_folders = declared.split_off(stored_columns);
    }
    let format = options.format.clone();
    let (stored, reader) = if file_format == FileFormat::Parquet {
        let file = ParquetFile::open(first, false).await?;
        let natural = |(index, field): (usize, &Arc<arrow::datatypes::Field>)| {
            let natural = file.natural_type(index)?;
            // Types that Parquet lacks were written as text.
            let is_spelled = |ty: &Type| *natural.innermost() == Type::Text && !ty.innermost().is_string();
            let ty = options.target(index, field.name()).filter(is_spelled).unwrap_or(natural);
            Ok(Column { name: field.name().clone(), ty, is_nullable: field.is_nullable() })
        };
        let stored = match &options.structure {
            Some(declared) => declared.clone(),
            None => file.schema.fields().iter().enumerate().map(natural).collect::<Result<_>>()?,
        };
        (stored, Reader::Parquet { rows_per_byte: file.rows() as f64 / first.size.max(1) as f64 })
    } else {
        let table = TextTable::new(&objects, file_format, options).await?;
        (table.columns(), Reader::Text(Arc::new(table)))
    };
    from_folders.retain(|column| !stored.iter().any(|stored| stored.name == column.name));
    let mut columns = [&stored[..], &from_folders].concat();
    let is_free = |(name, _): &HiddenColumn| columns.iter().all(|column| column.name != *name);
    let hidden = HIDDEN_COLUMNS.into_iter().filter(is_free).collect_vec();
    columns.extend(hidden.iter().map(|(name, _)| Column::nullable(*name, Type::Text)));
    let hidden_columns = hidden.len();
    let contents = Arc::new(Contents { stored, from_folders, hidden, reader, format });
    let mut table = LakeTable::new(pattern.to_owned(), columns, Files { objects, contents })?;
    table.hidden_columns = hidden_columns;
    Ok(table)
}

/// The position of a table's column among those of one file.
pub(crate) fn find_column<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
    location: &str,
) -> Result<usize> {
    let in_any_case = || names.clone().positions(|known| known.eq_ignore_ascii_case(name)).exactly_one().ok();
    let found = names.clone().position(|known| known == name).or_else(in_any_case);
    found.ok_or_else(|| error!(UNDEFINED_COLUMN, "file \"{location}\" has no column \"{name}\""))
}

#[async_trait]
impl FileSet for Files {
    async fn files(&self, predicate: &Predicate) -> Result<Listing> {
        let Contents { stored, from_folders, hidden, format, .. } = self.contents.as_ref();
        let mut files: Vec<Arc<dyn DataFile>> = Vec::new();
        for object in &self.objects {
            let mut constants: Vec<ArrayRef> =
                from_folders.iter().map(|column| folder_value(&object.location, column, format)).try_collect()?;
            for (_, part) in hidden {
                constants.push(Arc::new(StringViewArray::from(vec![part(&object.location)])));
            }
            let value =
                |column: usize| ScalarValue::try_from_array(&constants[column.checked_sub(stored.len())?], 0).ok();
            if predicate
                .may_match(&|column, test| value(column).is_none_or(|value| Bounds::exactly(value).may_pass(test)))
            {
                files.push(Arc::new(PlainFile {
                    object: object.clone(),
                    constants,
                    contents: Arc::clone(&self.contents),
                }));
            }
        }
        Ok(Listing { files, total_files: self.objects.len() })
    }
}

struct PlainFile {
    object: Object,
    /// The values of the columns that are not stored.
    constants: Vec<ArrayRef>,
    contents: Arc<Contents>,
}

impl PlainFile {
    fn source(&self, column: usize, file: &ParquetFile) -> Result<Source> {
        let Contents { stored, format, .. } = self.contents.as_ref();
        let Some(Column { name, ty, .. }) = stored.get(column) else {
            return Ok(Source::Constant(Arc::clone(&self.constants[column - stored.len()])));
        };
        let field =
            find_column(file.schema.fields().iter().map(|field| field.name().as_str()), name, &self.object.location)?;
        let conversion = Conversion::by_name(file.natural_type(field)?, ty, format);
        Ok(Source::Stored { field, conversion: conversion.map_err(|error| file.in_column(name, error))? })
    }
}

#[async_trait]
impl DataFile for PlainFile {
    fn size(&self) -> u64 {
        self.object.size
    }

    fn rows(&self) -> Option<u64> {
        None
    }

    fn estimated_rows(&self) -> Option<u64> {
        match self.contents.reader {
            Reader::Parquet { rows_per_byte } => Some((self.object.size as f64 * rows_per_byte) as u64),
            Reader::Text(_) => None,
        }
    }

    async fn open(self: Arc<Self>, request: Arc<Request>, share: Share) -> Result<Units> {
        if let Reader::Text(table) = &self.contents.reader {
            return Arc::clone(table).units(&self.object, self.constants.clone(), request, share).await;
        }
        let file = ParquetFile::open(&self.object, request.predicate.can_prune()).await?;
        let sources = request.needed_columns().into_iter().map(|column| Ok((column, self.source(column, &file)?)));
        let layout = Layout { sources: sources.collect::<Result<_>>()?, ..Layout::default() };
        Ok(file.units(layout, request, share))
    }
}
