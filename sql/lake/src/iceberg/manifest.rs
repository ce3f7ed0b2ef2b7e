//! Manifest lists and manifests: which files make up a snapshot. The numbers are the specification's field ids.

use std::collections::HashMap;

use drumlin_types::{Result, bail};

use super::IcebergTable;
use super::avro::{Datum, header_number, read_records};
use super::metadata::{PartitionSpec, Snapshot};

/// In version 1, partition fields may have no ids, and count from this one.
const FIRST_PARTITION_FIELD_ID: i32 = 1000;

/// An entry of a manifest list.
#[derive(Default)]
pub(super) struct Manifest {
    path: String,
    /// Unknown, like all that follows, where a snapshot names its manifests without a list.
    pub spec_id: Option<i32>,
    pub holds_deletes: bool,
    sequence_number: i64,
    pub added_snapshot_id: Option<i64>,
    pub live_files: Option<usize>,
    /// One for each field of the partition spec, or none.
    pub partitions: Vec<PartitionSummary>,
}

pub(super) struct PartitionSummary {
    pub has_null: bool,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Existing,
    Added,
    Deleted,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// The values of a spec's fields, in their binary form.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Partition {
    pub spec_id: i32,
    pub values: Vec<Option<Vec<u8>>>,
}

/// An entry of a manifest: a file of rows or of deletes.
pub(super) struct Entry {
    pub status: Status,
    pub snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub content: Content,
    pub path: String,
    /// In lower case.
    pub format: String,
    pub partition: Partition,
    pub rows: u64,
    pub size: u64,
    /// By field id.
    pub statistics: HashMap<i32, ColumnStatistics>,
    pub is_encrypted: bool,
    pub equality_ids: Vec<i32>,
    /// The one data file that these deletes are for.
    pub referenced_path: Option<String>,
    /// The offset and length of a deletion vector in its Puffin file.
    pub blob: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct ColumnStatistics {
    pub nulls: Option<u64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl IcebergTable {
    pub(super) async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
        if snapshot.key_id.is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "the Iceberg table \"{}\" is encrypted, which is not supported", self.name);
        }
        match (&snapshot.manifest_list, &snapshot.manifests) {
            (Some(list), _) => read_records(list, &self.storage.read(&self.locate(list)).await?, Manifest::new),
            (None, Some(paths)) => {
                Ok(paths.iter().map(|path| Manifest { path: path.clone(), ..Manifest::default() }).collect())
            }
            (None, None) => {
                bail!(DATA_CORRUPTED, "snapshot {} of \"{}\" has no manifests", snapshot.snapshot_id, self.name)
            }
        }
    }

    pub(super) async fn entries(&self, manifest: &Manifest) -> Result<Vec<Entry>> {
        let bytes = self.storage.read(&self.locate(&manifest.path)).await?;
        let spec_id = manifest.spec_id.or_else(|| header_number(&bytes, "partition-spec-id")).unwrap_or_default();
        let spec = self.metadata.partition_spec(spec_id)?;
        read_records(&manifest.path, &bytes, |record| Entry::new(record, manifest, spec_id, spec))
    }
}

impl Manifest {
    fn new(record: Datum) -> Option<Self> {
        let number = |id| record.field(id).and_then(Datum::number::<i64>);
        let summary = |summary: Datum| PartitionSummary {
            has_null: summary.field(509).and_then(Datum::number) != Some(0),
            lower: summary.field(510).and_then(Datum::bytes),
            upper: summary.field(511).and_then(Datum::bytes),
        };
        Some(Self {
            path: record.field(500)?.text()?.to_owned(),
            spec_id: Some(record.field(502)?.number()?),
            holds_deletes: number(517).unwrap_or(0) != 0,
            sequence_number: number(515).unwrap_or(0),
            added_snapshot_id: number(503),
            live_files: number(504).zip(number(505)).and_then(|(added, kept)| added.checked_add(kept)?.try_into().ok()),
            partitions: record.field(507).into_iter().flat_map(Datum::items).map(summary).collect(),
        })
    }
}

impl Entry {
    fn new(record: Datum, manifest: &Manifest, spec_id: i32, spec: &PartitionSpec) -> Option<Self> {
        let file = record.field(2)?;
        let entries = |id| file.field(id).into_iter().flat_map(Datum::entries);
        let mut statistics = HashMap::<i32, ColumnStatistics>::new();
        entries(110).for_each(|(id, count)| statistics.entry(id).or_default().nulls = count.number());
        entries(125).for_each(|(id, bound)| statistics.entry(id).or_default().lower = bound.bytes());
        entries(128).for_each(|(id, bound)| statistics.entry(id).or_default().upper = bound.bytes());
        let number = |id| file.field(id).and_then(Datum::number::<u64>);
        Some(Self {
            status: *[Status::Existing, Status::Added, Status::Deleted].get(record.field(0)?.number::<usize>()?)?,
            snapshot_id: record.field(1).and_then(Datum::number).or(manifest.added_snapshot_id),
            sequence_number: record.field(3).and_then(Datum::number).unwrap_or(manifest.sequence_number),
            content: *[Content::Data, Content::PositionDeletes, Content::EqualityDeletes]
                .get(number(134).unwrap_or(0) as usize)?,
            path: file.field(100)?.text()?.to_owned(),
            format: file.field(101)?.text()?.to_ascii_lowercase(),
            partition: Partition { spec_id, values: partition_values(file.field(102)?, spec)? },
            rows: number(103)?,
            size: number(104)?,
            statistics,
            is_encrypted: file.field(131).and_then(Datum::bytes).is_some_and(|key| !key.is_empty()),
            equality_ids: file
                .field(135)
                .into_iter()
                .flat_map(Datum::items)
                .map(Datum::number)
                .collect::<Option<_>>()?,
            referenced_path: file.field(143).and_then(Datum::text).map(str::to_owned),
            blob: number(144).zip(number(145)),
        })
    }

    pub fn check_readable(&self) -> Result<()> {
        let is_vector = self.content == Content::PositionDeletes && self.format == "puffin";
        if self.format != "parquet" && !is_vector {
            let format = self.format.to_ascii_uppercase();
            bail!(FEATURE_NOT_SUPPORTED, "Iceberg files in {format} format are not supported: \"{}\"", self.path);
        }
        if self.is_encrypted {
            bail!(FEATURE_NOT_SUPPORTED, "encrypted Iceberg files are not supported: \"{}\"", self.path);
        }
        Ok(())
    }
}

fn partition_values(tuple: Datum, spec: &PartitionSpec) -> Option<Vec<Option<Vec<u8>>>> {
    let values = spec.fields.iter().enumerate().map(|(position, field)| {
        let id = field.field_id.unwrap_or(FIRST_PARTITION_FIELD_ID + position as i32);
        let by_id = tuple.fields().find(|(known, _)| *known == Some(id.into()));
        match by_id.or_else(|| tuple.fields().nth(position))?.1 {
            None => Some(None),
            Some(value) => value.bytes().map(Some),
        }
    });
    values.collect()
}
