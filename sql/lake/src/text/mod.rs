//! Reads CSV, TSV and JSON Lines.
//!
//! `blocks` cuts a file into runs of rows, `header` splits those into fields, and `values` turns fields into arrays.
//! The first block of the first file is the sample from which `infer` finds the types. A later value that does not fit
//! them is an error that names its file, line and column.

mod blocks;
mod delimited;
mod header;
mod infer;
mod json_lines;
mod spelling;
mod values;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use drumlin_types::json::Json;
use drumlin_types::{Format, Result, Type, error};
use futures::future::ready;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;

pub(crate) use infer::folder_type;
pub(crate) use spelling::DateOrder;

use crate::files::find_column;
use crate::format::Compression;
use crate::input::{InputFile, blocking};
use crate::parquet::Source;
use crate::scan::{Evaluator, Frame, Frames, Request, Share, Units, filter_frame};
use crate::storage::Object;
use crate::{Column, FileFormat};
use blocks::{Block, Blocks, Fault};
use header::Header;
use infer::{Reading, Sample, infer, refuse_stray_rows};
use values::ColumnBuilder;

/// Bounds the time and memory of inference.
const SAMPLE_FIELDS_MAX: usize = 200_000;

/// What the user has said about the files. The rest is found out.
#[derive(Clone, Debug, Default)]
pub(crate) struct TextOptions {
    pub structure: Option<Vec<Column>>,
    pub targets: Vec<Target>,
    pub compression: Option<Compression>,
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub skip_lines: usize,
    pub keeps_blank_rows: bool,
    pub date_order: Option<DateOrder>,
    pub decimal_separator: Option<char>,
    /// Gives the zone of times that name none.
    pub format: Format,
}

/// The type of the table's column that a file's column is loaded into.
#[derive(Clone, Debug)]
pub struct Target {
    /// Of the file's column. Without it, the target goes by its position.
    pub name: Option<String>,
    pub ty: Type,
}

impl TextOptions {
    /// The type that a load stores a file's column in.
    pub fn target(&self, position: usize, name: &str) -> Option<Type> {
        let targets = self.targets.iter().enumerate().filter(|(index, target)| match &target.name {
            Some(wanted) => wanted.eq_ignore_ascii_case(name),
            None => *index == position,
        });
        targets.exactly_one().ok().map(|(_, target)| target.ty.clone())
    }
}

#[derive(Clone)]
enum Field<'a> {
    /// Nothing between two delimiters.
    Blank,
    Null,
    Text(Cow<'a, str>),
    Json(Json<'a>),
}

/// The columns that a set of text files store, and how to read them.
#[derive(Debug)]
pub(crate) struct TextTable {
    file_format: FileFormat,
    options: TextOptions,
    names: Vec<String>,
    readings: Vec<Reading>,
}

impl TextTable {
    /// Looks at the first file that has a row.
    pub async fn new(objects: &[Object], file_format: FileFormat, options: TextOptions) -> Result<Self> {
        let mut table = Self { file_format, options, names: Vec::new(), readings: Vec::new() };
        for object in objects {
            let (file, has_rows);
            file = InputFile::open(object, table.options.compression).await?;
            (table, has_rows) = blocking(move || table.learn(file).map(|has_rows| (table, has_rows))).await?;
            if has_rows {
                break;
            }
        }
        if table.names.is_empty() {
            let error =
                error!(BAD_COPY_FILE_FORMAT, "file \"{}\" is empty, so its columns are unknown", objects[0].location);
            return Err(error.with_hint("List the columns in a structure."));
        }
        Ok(table)
    }

    /// Says whether the file had a row.
    fn learn(&mut self, file: InputFile) -> Result<bool> {
        let mut blocks = Blocks::new(file)?;
        let declared = self
            .options
            .structure
            .as_ref()
            .map(|columns| columns.iter().map(|column| column.name.clone()).collect_vec());
        let (header, block) = Header::read(&mut blocks, self.file_format, &self.options, declared.clone())?;
        if header.names.is_empty() && !self.names.is_empty() {
            return Ok(false);
        }
        let location = &blocks.file.location;
        self.names = declared.unwrap_or_else(|| header.names.clone());
        let fields = self.fields(&header, location)?;
        let sample = |(column, field): (usize, &usize)| match &self.options.structure {
            Some(columns) => Sample::new(*field, Some(columns[column].ty.clone()), false),
            None => Sample::new(*field, self.options.target(column, &self.names[column]), true),
        };
        let mut samples = fields.iter().enumerate().map(sample).collect_vec();

        let (mut rows, mut first_line, mut last_line) = (0, None, 0);
        if let Some(block) = &block {
            let sampled = header.for_each_row(block, &mut |line, row| {
                if rows * fields.len() < SAMPLE_FIELDS_MAX {
                    samples.iter_mut().zip(&fields).for_each(|(sample, field)| sample.push(line, &row[*field]));
                }
                (rows, first_line, last_line) = (rows + 1, first_line.or(Some(line)), line);
                Ok(())
            });
            sampled.map_err(|fault| fault.locate(location, &header.names))?;
        }
        if let (Some(_), Some(first_line)) = (header.names_line, first_line) {
            refuse_stray_rows(&samples, first_line, last_line)
                .map_err(|fault| fault.locate(location, &header.names))?;
        }
        let delimiter = header.dialect.map(|dialect| dialect.delimiter);
        self.readings =
            infer(&samples, delimiter, &self.options).map_err(|fault| fault.locate(location, &header.names))?;
        // All files have a header, or none: a later one must not lose its first row to a guess.
        if rows > 0 {
            self.options.has_header = Some(header.names_line.is_some());
        }
        Ok(rows > 0)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.names
            .iter()
            .zip(&self.readings)
            .map(|(name, reading)| Column::nullable(name, reading.ty.clone()))
            .collect()
    }

    /// For each column, its position in one file's rows.
    fn fields(&self, header: &Header, location: &str) -> Result<Vec<usize>> {
        let (found, expected) = (header.names.len(), self.names.len());
        if header.names_line.is_some() && (found <= expected || self.options.structure.is_some()) {
            return self
                .names
                .iter()
                .map(|name| find_column(header.names.iter().map(String::as_str), name, location))
                .collect();
        }
        if found != expected && found > 0 {
            let cause = format!("the row has {found} fields, but the table has {expected} columns");
            return Err(Fault::malformed(header.names_line.unwrap_or(1), None, cause).locate(location, &[]));
        }
        Ok((0..expected).collect())
    }

    /// One unit for each block. `constants` are the values of the columns that follow the stored ones.
    pub async fn units(
        self: Arc<Self>,
        object: &Object,
        constants: Vec<ArrayRef>,
        request: Arc<Request>,
        share: Share,
    ) -> Result<Units> {
        let (file, size) = (InputFile::open(object, self.options.compression).await?, object.size);
        let cutter = blocking(move || {
            let mut blocks = Blocks::new(file)?;
            let (header, first) = Header::read(&mut blocks, self.file_format, &self.options, Some(self.names.clone()))?;
            let location = blocks.file.location.clone();
            let fields = self.fields(&header, &location)?;
            let parser = Arc::new(Parser { table: self, location, header, fields, constants, request });
            Ok(Cutter { blocks, first, parser, share, size, counted_bytes: 0 })
        });
        let units = stream::try_unfold(cutter.await?, |mut cutter| {
            blocking(move || Ok(cutter.next()?.map(|frames| (ready(Ok(frames)).boxed(), cutter))))
        });
        Ok(units.boxed())
    }
}

/// The sequential part of reading a file.
struct Cutter {
    blocks: Blocks,
    first: Option<Block>,
    parser: Arc<Parser>,
    share: Share,
    size: u64,
    counted_bytes: u64,
}

impl Cutter {
    fn next(&mut self) -> Result<Option<Frames>> {
        let block = if self.first.is_some() {
            self.first.take()
        } else {
            self.blocks.next(self.parser.header.dialect.as_ref())?
        };
        let bytes = self.blocks.file.position() - self.counted_bytes;
        let share = self.share.take(bytes, self.size.saturating_sub(self.counted_bytes));
        self.counted_bytes += bytes;
        self.parser.request.progress.bytes_read.add(bytes as usize);
        let parser = Arc::clone(&self.parser);
        Ok(block.map(|block| {
            Box::new(std::iter::once_with(move || parser.parse(&block).inspect(|_| drop(share)))) as Frames
        }))
    }
}

/// The parallel part.
struct Parser {
    table: Arc<TextTable>,
    location: String,
    header: Header,
    fields: Vec<usize>,
    constants: Vec<ArrayRef>,
    request: Arc<Request>,
}

impl Parser {
    fn parse(&self, block: &Block) -> Result<Frame> {
        let TextTable { readings, options, .. } = self.table.as_ref();
        let has_escapes = self.header.dialect.is_some_and(|dialect| !dialect.has_quotes);
        let (stored, constant): (Vec<_>, Vec<_>) =
            self.request.needed_columns().into_iter().partition(|column| *column < readings.len());
        let builder = |column: &usize| ColumnBuilder::new(&readings[*column], &options.format, has_escapes);
        let (mut builders, mut rows) = (stored.iter().map(builder).collect_vec(), 0);
        let parsed = self.header.for_each_row(block, &mut |line, row| {
            for (builder, field) in builders.iter_mut().zip(stored.iter().map(|column| self.fields[*column])) {
                builder.push(&row[field]).map_err(|error| {
                    match options.structure.is_some() || !options.targets.is_empty() {
                        true => Fault { line, field: Some(field), error },
                        false => Fault { line, field: Some(field), error }
                            .with_hint("The type was found from the first rows. A structure can set another."),
                    }
                })?;
            }
            rows += 1;
            Ok(())
        });
        parsed.map_err(|fault| fault.locate(&self.location, &self.header.names))?;
        self.request.progress.rows_read.add(rows);

        let mut columns = BTreeMap::new();
        for (column, builder) in stored.into_iter().zip(builders) {
            columns.insert(column, builder.finish()?);
        }
        for column in constant {
            columns.insert(column, Source::repeat(&self.constants[column - readings.len()], rows)?);
        }
        let mut frame = Frame { rows, columns };
        filter_frame(&mut frame, &mut self.request.conditions.iter().cloned().map(Evaluator::new).collect_vec())?;
        Ok(frame)
    }
}
