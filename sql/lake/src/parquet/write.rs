//! Writes a query's rows as Parquet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use drumlin_types::{Error, Result, Type, bail, error, export, export_type};
use itertools::Itertools;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType, Repetition, Type as PhysicalType, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{SchemaDescriptor, Type as StoredType};

use crate::{Column, OutputFile};

/// Row groups are the unit of parallel reading, and the writer holds one in memory.
const ROW_GROUP_ROWS_MAX: usize = 512 << 10;
const ROW_GROUP_BYTES_MAX: usize = 64 << 20;

/// Its calls block, so it belongs on a blocking thread.
pub struct ParquetWriter {
    writer: ArrowWriter<OutputFile>,
    schema: Arc<Schema>,
    types: Vec<Type>,
}

impl ParquetWriter {
    /// `compression` is zstd unless it says snappy, gzip, lz4 or none.
    pub fn create(path: &str, columns: &[Column], compression: Option<&str>) -> Result<Self> {
        if let Some(twin) = columns.iter().map(|column| &column.name).duplicates().next() {
            bail!(DUPLICATE_COLUMN, "a Parquet file cannot have two columns named \"{twin}\"");
        }
        if columns.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "a Parquet file must have a column");
        }
        let compression = match compression.map(str::to_ascii_lowercase).as_deref() {
            None | Some("zstd") => Compression::ZSTD(ZstdLevel::default()),
            Some("snappy") => Compression::SNAPPY,
            Some("gzip") => Compression::GZIP(Default::default()),
            Some("lz4") => Compression::LZ4_RAW,
            Some("none" | "uncompressed") => Compression::UNCOMPRESSED,
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "Parquet compression \"{other}\" is not supported"),
        };
        let fields = columns.iter().map(|column| Field::new(&column.name, export_type(&column.ty), true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let types = columns.iter().map(|column| column.ty.clone()).collect_vec();
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS_MAX));
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_parquet_schema(stored_schema(&schema, &types).map_err(failed)?)
            .with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(OutputFile::create(path)?, Arc::clone(&schema), options)
            .map_err(failed)?;
        Ok(Self { writer, schema, types })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let arrays = batch.columns().iter().zip(&self.types).map(|(array, ty)| export(array, ty)).try_collect()?;
        self.writer.write(&RecordBatch::try_new(Arc::clone(&self.schema), arrays)?).map_err(failed)?;
        if self.writer.in_progress_size() > ROW_GROUP_BYTES_MAX {
            self.writer.flush().map_err(failed)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.writer.into_inner().map_err(failed)?.finish()
    }
}

/// Marks the UUID and JSON columns, which Arrow's types alone would make bytes and text.
fn stored_schema(schema: &Schema, types: &[Type]) -> parquet::errors::Result<SchemaDescriptor> {
    let plain = ArrowSchemaConverter::new().convert(schema)?;
    let mark = |(field, ty): (&Arc<StoredType>, &Type)| {
        let (physical, length, logical) = match ty {
            Type::Uuid => (PhysicalType::FIXED_LEN_BYTE_ARRAY, 16, LogicalType::Uuid),
            Type::Json | Type::Jsonb => (PhysicalType::BYTE_ARRAY, -1, LogicalType::Json),
            _ => return Ok(Arc::clone(field)),
        };
        let builder = StoredType::primitive_type_builder(field.name(), physical).with_repetition(Repetition::OPTIONAL);
        builder.with_length(length).with_logical_type(Some(logical)).build().map(Arc::new)
    };
    let fields = plain.root_schema().get_fields().iter().zip(types).map(mark).try_collect()?;
    Ok(SchemaDescriptor::new(Arc::new(StoredType::group_type_builder("schema").with_fields(fields).build()?)))
}

fn failed(cause: ParquetError) -> Error {
    match cause {
        ParquetError::External(cause) => {
            cause.downcast::<std::io::Error>().map_or_else(|other| error!(IO_ERROR, "{other}"), |cause| (*cause).into())
        }
        other => error!(FEATURE_NOT_SUPPORTED, "the rows cannot be written as Parquet: {other}"),
    }
}
