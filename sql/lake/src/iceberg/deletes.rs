//! Position deletes, deletion vectors and equality deletes: which of them apply to a data file, and what they hold.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, SortField};
use drumlin_types::{Result, bail, error};
use itertools::Itertools;
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use super::IcebergTable;
use super::columns::FileColumns;
use super::manifest::{Content, Entry, Partition};
use super::metadata::Metadata;
use super::schema::{Field, FieldType, Primitive};
use crate::parquet::{Layout, ParquetFile, Source};
use crate::scan::{Condition, Request};

/// The reserved ids of a position delete file's two columns.
const PATH_FIELD_ID: i32 = 2_147_483_546;
const POSITION_FIELD_ID: i32 = 2_147_483_545;
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// A file of deletes. It is read once, however many data files it applies to.
pub(super) struct DeleteFile {
    entry: Entry,
    positions: OnceCell<HashMap<String, RoaringTreemap>>,
    keys: OnceCell<Arc<DeletedKeys>>,
}

/// The delete files of a snapshot, by what they can apply to.
#[derive(Default)]
pub(super) struct DeleteIndex {
    by_path: HashMap<String, Vec<Arc<DeleteFile>>>,
    by_partition: HashMap<Partition, Vec<Arc<DeleteFile>>>,
    everywhere: Vec<Arc<DeleteFile>>,
}

impl DeleteIndex {
    pub fn insert(&mut self, entry: Entry, metadata: &Metadata) -> Result<()> {
        let bounds = entry.statistics.get(&PATH_FIELD_ID).filter(|paths| paths.lower == paths.upper);
        let only_path = entry.referenced_path.clone().or_else(|| String::from_utf8(bounds?.lower.clone()?).ok());
        let files = match only_path.filter(|_| entry.content == Content::PositionDeletes) {
            Some(path) => self.by_path.entry(path).or_default(),
            None if metadata.partition_spec(entry.partition.spec_id)?.is_unpartitioned() => &mut self.everywhere,
            None => self.by_partition.entry(entry.partition.clone()).or_default(),
        };
        files.push(Arc::new(DeleteFile { entry, positions: OnceCell::new(), keys: OnceCell::new() }));
        Ok(())
    }

    pub fn deletes_for(&self, data: &Entry) -> Result<Vec<Arc<DeleteFile>>> {
        let candidates = [self.by_path.get(&data.path), self.by_partition.get(&data.partition), Some(&self.everywhere)];
        let mut deletes = candidates.into_iter().flatten().flatten().cloned().collect_vec();
        deletes.retain(|file| match file.entry.content {
            Content::EqualityDeletes => data.sequence_number < file.entry.sequence_number,
            _ => data.sequence_number <= file.entry.sequence_number,
        });
        // A vector holds all the file's earlier position deletes too.
        if deletes.iter().any(|file| file.is_vector()) {
            deletes.retain(|file| file.is_vector() || file.entry.content == Content::EqualityDeletes);
        }
        deletes.iter().try_for_each(|file| file.entry.check_readable())?;
        Ok(deletes)
    }
}

/// What one delete file takes from one data file.
pub(super) enum Deleted {
    Positions(RoaringTreemap),
    Keys(Arc<DeletedKeys>),
}

pub(super) struct DeletedKeys {
    fields: Vec<Field>,
    converter: RowConverter,
    /// In Arrow's row format, where NULL equals NULL and nothing else.
    keys: HashSet<Box<[u8]>, foldhash::fast::RandomState>,
    _memory: datafusion::execution::memory_pool::MemoryReservation,
}

impl DeleteFile {
    fn is_vector(&self) -> bool {
        self.entry.format == "puffin"
    }

    pub async fn load(&self, table: &IcebergTable, data: &Entry, request: &Request) -> Result<Deleted> {
        if self.is_vector() {
            return Ok(Deleted::Positions(self.read_vector(table).await?));
        }
        if self.entry.content == Content::EqualityDeletes {
            return Ok(Deleted::Keys(Arc::clone(self.keys.get_or_try_init(|| self.read_keys(table, request)).await?)));
        }
        let positions = self.positions.get_or_try_init(|| self.read_positions(table, request)).await?;
        Ok(Deleted::Positions(positions.get(&data.path).cloned().unwrap_or_default()))
    }

    async fn read_vector(&self, table: &IcebergTable) -> Result<RoaringTreemap> {
        let damaged = || error!(DATA_CORRUPTED, "the deletion vector in \"{}\" is damaged", self.entry.path);
        let (offset, length) = self.entry.blob.filter(|_| self.entry.referenced_path.is_some()).ok_or_else(damaged)?;
        let blob = table.object(&self.entry).open().await?.read(offset..offset.saturating_add(length)).await?;
        decode_vector(&blob).ok_or_else(damaged)
    }

    async fn read_positions(&self, table: &IcebergTable, request: &Request) -> Result<HashMap<String, RoaringTreemap>> {
        let fields = [(PATH_FIELD_ID, "file_path", Primitive::String), (POSITION_FIELD_ID, "pos", Primitive::Long)];
        let fields = fields.map(|(id, name, primitive)| Field {
            id,
            name: name.to_owned(),
            required: true,
            ty: FieldType::Primitive(primitive),
            initial_default: None,
        });
        let mut by_path = HashMap::<String, RoaringTreemap>::new();
        self.read_columns(table, &fields, request, &mut |columns| {
            let rows = columns[0].as_string_view().iter().zip(columns[1].as_primitive::<Int64Type>());
            for (path, rows) in &rows.chunk_by(|(path, _)| *path) {
                let positions = rows.filter_map(|(_, position)| u64::try_from(position?).ok());
                by_path.entry(path.unwrap_or_default().to_owned()).or_default().extend(positions);
            }
            Ok(())
        })
        .await?;
        Ok(by_path)
    }

    async fn read_keys(&self, table: &IcebergTable, request: &Request) -> Result<Arc<DeletedKeys>> {
        let fields: Vec<Field> =
            self.entry.equality_ids.iter().sorted().map(|id| table.key_field(*id)).try_collect()?;
        if fields.is_empty() {
            bail!(DATA_CORRUPTED, "the equality delete file \"{}\" names no columns", self.entry.path);
        }
        let types = fields.iter().map(|field| Ok(SortField::new(field.ty.sql()?.arrow())));
        let converter = RowConverter::new(types.collect::<Result<_>>()?)?;
        let (mut keys, memory) = (HashSet::default(), request.reserve(0)?);
        self.read_columns(table, &fields, request, &mut |columns| {
            let rows = converter.convert_columns(columns)?;
            memory.try_grow(rows.size() + rows.num_rows() * size_of::<Box<[u8]>>())?;
            keys.extend(rows.iter().map(|row| row.data().into()));
            Ok(())
        })
        .await?;
        Ok(Arc::new(DeletedKeys { fields, converter, keys, _memory: memory }))
    }

    async fn read_columns(
        &self,
        table: &IcebergTable,
        fields: &[Field],
        request: &Request,
        take: &mut (dyn FnMut(&[ArrayRef]) -> Result<()> + Send),
    ) -> Result<()> {
        let file = ParquetFile::open(&table.object(&self.entry), false).await?;
        let columns = FileColumns { metadata: &table.metadata, file: &self.entry };
        let mut sources = Vec::new();
        for field in fields {
            let source = columns.source(field, file.schema.fields())?;
            if matches!(&source, Source::Constant(_)) && !columns.is_partitioned_by(field) {
                bail!(DATA_CORRUPTED, "the delete file \"{}\" has no column \"{}\"", self.entry.path, field.name);
            }
            sources.push(source);
        }
        file.read_all(sources, &request.memory, take).await
    }
}

impl IcebergTable {
    /// A key column of equality deletes, with its latest type. It may have been dropped since.
    fn key_field(&self, id: i32) -> Result<Field> {
        let newest_first = self.metadata.schemas.iter().sorted_by_key(|schema| std::cmp::Reverse(schema.schema_id));
        match newest_first.flat_map(|schema| &schema.fields).find(|field| field.id == id) {
            Some(field) if matches!(field.primitive(), Some(Primitive::Timestamp { is_nanoseconds: true, .. })) => {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "equality deletes on the nanosecond column \"{}\" are not supported",
                    field.name
                )
            }
            Some(field) => Ok(field.clone()),
            None => bail!(FEATURE_NOT_SUPPORTED, "equality deletes on the nested field {id} are not supported"),
        }
    }
}

/// Takes the deleted rows out of a data file. Key columns become sources from `first_free_column` on.
pub(super) fn apply_deletes(
    deletes: Vec<Deleted>,
    layout: &mut Layout,
    first_free_column: usize,
    source: &dyn Fn(&Field) -> Result<Source>,
) -> Result<()> {
    let mut by_key_ids = HashMap::<Vec<i32>, Vec<Arc<DeletedKeys>>>::new();
    for deleted in deletes {
        match deleted {
            Deleted::Positions(positions) => layout.deleted_rows |= positions,
            Deleted::Keys(set) => {
                by_key_ids.entry(set.fields.iter().map(|field| field.id).collect()).or_default().push(set)
            }
        }
    }
    let mut free_columns = first_free_column..;
    for sets in by_key_ids.into_values() {
        let mut columns = Vec::new();
        for (field, column) in sets[0].fields.iter().zip(&mut free_columns) {
            layout.sources.insert(column, source(field)?);
            columns.push(column);
        }
        let is_live = move |arrays: Vec<ArrayRef>, _| {
            let rows = sets[0].converter.convert_columns(&arrays)?;
            let live = rows.iter().map(|row| !sets.iter().any(|set| set.keys.contains(row.data())));
            Ok(BooleanArray::new(live.collect(), None))
        };
        layout.conditions.push(Condition { columns, cannot_fail: true, test: Arc::new(is_live) });
    }
    Ok(())
}

/// The blob is a big-endian length, that many bytes of magic and bitmap, and their big-endian CRC-32.
fn decode_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (checked, checksum) = rest.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(checked);
    if u32::from_be_bytes(*length) as usize != checked.len() || u32::from_be_bytes(*checksum) != crc.sum() {
        return None;
    }
    RoaringTreemap::deserialize_from(checked.strip_prefix(&VECTOR_MAGIC)?).ok()
}
