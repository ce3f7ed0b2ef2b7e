//! Reads and writes Parquet. Plain files and Iceberg's data files differ only in their [`Layout`].

mod chunks;
mod pruning;
mod row_group;
mod source;
mod write;
mod zstd_pages;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryPool;
use drumlin_types::{Error, Result, Type, error};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use parquet::arrow::async_reader::MetadataFetch;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use roaring::RoaringTreemap;

pub(crate) use source::{Conversion, Source};
pub use write::ParquetWriter;

use crate::scan::{Condition, Request, Share, Units};
use crate::storage::{Object, OpenObject};
use row_group::RowGroup;

/// A file whose footer has been read.
pub(crate) struct ParquetFile {
    object: OpenObject,
    metadata: Arc<ParquetMetaData>,
    /// The types that its columns are decoded to, with their field ids.
    pub schema: SchemaRef,
    /// For each field of `schema`, the leaf columns that store it.
    leaves: Vec<Range<usize>>,
}

/// How a file's contents become a table's rows.
#[derive(Default)]
pub(crate) struct Layout {
    /// By the column's position in the table. Those that a scan does not need may be absent.
    pub sources: std::collections::BTreeMap<usize, Source>,
    /// Positions from the start of the file.
    pub deleted_rows: RoaringTreemap,
    /// Keep rows out before the query's own conditions see them.
    pub conditions: Vec<Condition>,
}

impl ParquetFile {
    pub async fn open(object: &Object, reads_page_index: bool) -> Result<Self> {
        let object = object.open().await?;
        let policy = if reads_page_index { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip };
        let reader = ParquetMetaDataReader::new().with_page_index_policy(policy);
        let failed = |cause| explain(&object.location, cause);
        let metadata = reader.load_and_finish(Footer(&object), object.size).await.map_err(failed)?;
        let stored = metadata.file_metadata().schema_descr();
        // The writer's own Arrow schema is left out: it would bring in types that only differ in memory.
        let natural = parquet_to_arrow_schema(stored, None).map_err(failed)?;

        let mut leaves = vec![0..0; natural.fields().len()];
        if leaves.len() != stored.root_schema().get_fields().len() {
            return Err(failed(ParquetError::NYI("a group without columns".to_owned())));
        }
        for leaf in 0..stored.num_columns() {
            let range = &mut leaves[stored.get_column_root_idx(leaf)];
            *range = if range.end == 0 { leaf } else { range.start }..leaf + 1;
        }
        let decoded = natural.fields().iter().zip(&leaves).map(|(field, leaves)| {
            let data_type = match field.data_type() {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                // In nanoseconds, which is the default, Spark's old timestamps wrap around after the year 2262.
                DataType::Timestamp(..) if stored.column(leaves.start).physical_type() == PhysicalType::INT96 => {
                    DataType::Timestamp(TimeUnit::Microsecond, None)
                }
                other => other.clone(),
            };
            Field::clone(field).with_data_type(data_type)
        });
        let schema = Arc::new(Schema::new(decoded.collect::<Vec<_>>()));
        Ok(Self { object, metadata: Arc::new(metadata), schema, leaves })
    }

    pub fn rows(&self) -> u64 {
        self.metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64).fold(0, u64::saturating_add)
    }

    /// The SQL type that a field has unless a table says otherwise.
    pub fn natural_type(&self, field: usize) -> Result<Type> {
        let stored = &self.metadata.file_metadata().schema_descr().root_schema().get_fields()[field];
        let field = self.schema.field(field);
        match stored.get_basic_info().logical_type_ref() {
            Some(LogicalType::Uuid) if !field.data_type().is_nested() => Ok(Type::Uuid),
            Some(LogicalType::Json) if !field.data_type().is_nested() => Ok(Type::Json),
            _ => Type::for_arrow(field.data_type()).map_err(|error| self.in_column(field.name(), error)),
        }
    }

    /// One unit for each row group that may hold a match.
    pub fn units(self, layout: Layout, request: Arc<Request>, mut share: Share) -> Units {
        let (file, layout) = (Arc::new(self), Arc::new(layout));
        let (mut first_row, total_rows) = (0, file.rows());
        let mut units = Vec::new();
        for (index, group) in file.metadata.row_groups().iter().enumerate() {
            let rows = group.num_rows().max(0) as u64;
            let share = share.take(rows, total_rows.saturating_sub(first_row));
            let (file, layout, request) = (Arc::clone(&file), Arc::clone(&layout), Arc::clone(&request));
            let group = RowGroup { file, layout, request, index, first_row, rows: rows as usize, fetched: Vec::new() };
            first_row = first_row.saturating_add(rows);
            if rows > 0 && group.may_match() {
                units.push(Ok(group.open(share).boxed()));
            } else {
                group.request.progress.row_groups_pruned.add(1);
            }
        }
        stream::iter(units).boxed()
    }

    /// Passes every row of some columns to `take`, a batch at a time.
    pub async fn read_all(
        self,
        sources: Vec<Source>,
        memory: &Arc<dyn MemoryPool>,
        take: &mut (dyn FnMut(&[ArrayRef]) -> Result<()> + Send),
    ) -> Result<()> {
        let request = Request::unfiltered(sources.len(), memory);
        let share = Share::new(&request.progress, 0);
        let layout = Layout { sources: sources.into_iter().enumerate().collect(), ..Layout::default() };
        let mut units = self.units(layout, Arc::new(request), share);
        while let Some(unit) = units.next().await {
            for frame in unit?.await? {
                take(&frame?.columns.into_values().collect::<Vec<_>>())?;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    pub fn in_column(&self, name: &str, mut error: Error) -> Error {
        error.message = format!("file \"{}\", column \"{name}\": {}", self.object.location, error.message);
        error
    }
}

struct Footer<'a>(&'a OpenObject);

impl MetadataFetch for Footer<'_> {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        self.0.read(range).map_err(|error| ParquetError::External(Box::new(error))).boxed()
    }
}

fn explain(location: &str, cause: ParquetError) -> Error {
    match cause {
        ParquetError::External(ref cause) if let Some(error) = cause.downcast_ref::<Error>() => error.clone(),
        ParquetError::NYI(what) => error!(FEATURE_NOT_SUPPORTED, "file \"{location}\" is not supported: {what}"),
        _ => damaged(location, cause),
    }
}

fn damaged(location: &str, cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "file \"{location}\" is not valid Parquet: {cause}")
}
