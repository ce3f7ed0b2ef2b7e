//! A table's metadata file, in format versions 1 to 3. Only what a reader needs is kept.

use std::collections::HashMap;

use drumlin_types::{Result, bail, error};
use serde::{Deserialize, Deserializer};

use super::schema::{NameMapping, Schema};

const FORMAT_VERSION_MAX: u32 = 3;
const NAME_MAPPING_PROPERTY: &str = "schema.name-mapping.default";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default, deserialize_with = "or_default")]
    pub schemas: Vec<Schema>,
    current_schema_id: Option<i32>,
    #[serde(default, deserialize_with = "or_default")]
    partition_specs: Vec<PartitionSpec>,
    current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Snapshot>,
    /// When each snapshot became the current one.
    #[serde(default, deserialize_with = "or_default")]
    pub snapshot_log: Vec<LogEntry>,
    /// Branches and tags.
    #[serde(default, deserialize_with = "or_default")]
    pub refs: HashMap<String, Reference>,
    #[serde(default, deserialize_with = "or_default")]
    properties: HashMap<String, String>,
    /// Version 1 may have these two in place of the lists.
    schema: Option<Schema>,
    partition_spec: Option<Vec<PartitionField>>,
    #[serde(skip)]
    pub name_mapping: Vec<NameMapping>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionSpec {
    spec_id: i32,
    #[serde(default, deserialize_with = "or_default")]
    pub fields: Vec<PartitionField>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    /// Absent for a transform of several columns, which prunes nothing.
    pub source_id: Option<i32>,
    pub field_id: Option<i32>,
    pub transform: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    pub timestamp_ms: i64,
    pub schema_id: Option<i32>,
    pub manifest_list: Option<String>,
    /// Version 1 may name the manifests here.
    pub manifests: Option<Vec<String>>,
    #[serde(default, deserialize_with = "or_default")]
    pub summary: Summary,
    pub key_id: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(super) struct Summary {
    pub operation: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Reference {
    pub snapshot_id: i64,
}

/// Some writers spell an empty list as null.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

impl Metadata {
    pub fn parse(table: &str, json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Versioned {
            format_version: u32,
        }
        let invalid = |cause| error!(DATA_CORRUPTED, "the metadata of Iceberg table \"{table}\" is invalid: {cause}");
        let Versioned { format_version } = serde_json::from_slice(json).map_err(invalid)?;
        if !(1..=FORMAT_VERSION_MAX).contains(&format_version) {
            bail!(FEATURE_NOT_SUPPORTED, "Iceberg format version {format_version} of \"{table}\" is not supported");
        }
        let mut metadata: Self = serde_json::from_slice(json).map_err(invalid)?;
        if let Some(schema) =
            metadata.schema.take().filter(|_| metadata.current_schema_id.is_none() || metadata.schemas.is_empty())
        {
            metadata.current_schema_id = Some(schema.schema_id);
            metadata.schemas.insert(0, schema);
        }
        if metadata.partition_specs.is_empty() {
            let fields = metadata.partition_spec.take().unwrap_or_default();
            metadata.partition_specs.push(PartitionSpec { spec_id: 0, fields });
        }
        if let Some(mapping) = metadata.properties.get(NAME_MAPPING_PROPERTY) {
            metadata.name_mapping = serde_json::from_str(mapping).map_err(invalid)?;
        }
        Ok(metadata)
    }

    /// The current schema, if no id is given.
    pub fn schema(&self, id: Option<i32>) -> Result<&Schema> {
        let id = id.or(self.current_schema_id).unwrap_or_default();
        let schema = self.schemas.iter().find(|schema| schema.schema_id == id);
        schema.ok_or_else(|| error!(DATA_CORRUPTED, "the Iceberg table at \"{}\" has no schema {id}", self.location))
    }

    pub fn partition_spec(&self, id: i32) -> Result<&PartitionSpec> {
        let spec = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        spec.ok_or_else(|| {
            error!(DATA_CORRUPTED, "the Iceberg table at \"{}\" has no partition spec {id}", self.location)
        })
    }

    /// Absent for a table that has never been written to.
    pub fn current_snapshot_id(&self) -> Option<i64> {
        self.current_snapshot_id.filter(|id| *id != -1)
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id)
    }
}

impl PartitionSpec {
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == "void")
    }
}
