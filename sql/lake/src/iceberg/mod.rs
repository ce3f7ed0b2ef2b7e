//! Apache Iceberg tables, read only.
//!
//! `catalog` or `folder` finds a table's `metadata`. `files` follows a snapshot's `manifest`s to its data files, less
//! those that `pruning` rules out, and pairs each with its `deletes`. `columns` matches a file's columns to the schema.

mod avro;
mod catalog;
mod columns;
mod deletes;
mod files;
mod folder;
mod manifest;
mod metadata;
mod pruning;
mod schema;

use std::sync::Arc;

use drumlin_syntax::{backquote, quote_literal};
use drumlin_types::{Result, error};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use catalog::{Catalog, CatalogSettings};

use crate::storage::{Object, Storage};
use crate::{Column, LakeTable};
use files::{IcebergFiles, Rows};
use manifest::Entry;
use metadata::{Metadata, Snapshot};
use schema::{Field, Schema};

/// A table as it was when its metadata was loaded.
#[derive(Debug)]
pub struct IcebergTable {
    name: String,
    metadata: Metadata,
    storage: Storage,
    /// Where the table's folder is now, if it has been copied away from the location that its files name.
    moved_to: Option<String>,
}

/// Which of a table's snapshots to read.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    Current,
    Snapshot(i64),
    /// The one that was current at a time, in milliseconds since 1970.
    AsOf(i64),
    /// A branch or a tag.
    Reference(String),
}

/// All that decides what a table's current rows are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Tells a table from an earlier one of the same name.
    table_uuid: Option<String>,
    schema_id: i32,
    pub snapshot_id: Option<i64>,
}

/// How a table's rows differ from those at an earlier [`Position`].
pub enum Changes {
    None,
    /// These rows were added, and none changed.
    Appended(LakeTable),
    /// Rows may have changed or gone, or the history that would tell has expired.
    Unknown,
}

/// An entry of a table's history.
pub struct SnapshotInfo {
    pub id: i64,
    pub parent_id: Option<i64>,
    /// In milliseconds since 1970.
    pub committed_at: i64,
    pub operation: Option<String>,
    pub is_current: bool,
}

impl IcebergTable {
    /// The current rows are read with the current schema, and earlier ones with the schema of their time.
    pub fn rows(self: &Arc<Self>, version: &Version) -> Result<LakeTable> {
        let missing = |what| error!(UNDEFINED_OBJECT, "the Iceberg table \"{}\" has no {what}", self.name);
        let id = match version {
            Version::Current => self.metadata.current_snapshot_id(),
            Version::Snapshot(id) => Some(*id),
            Version::AsOf(time) => {
                let entry = self.metadata.snapshot_log.iter().rfind(|entry| entry.timestamp_ms <= *time);
                Some(entry.ok_or_else(|| missing("snapshot as old as that".to_owned()))?.snapshot_id)
            }
            Version::Reference(name) => Some(
                self.metadata.refs.get(name).ok_or_else(|| missing(format!("branch or tag \"{name}\"")))?.snapshot_id,
            ),
        };
        let snapshot = id.map(|id| self.metadata.snapshot(id).ok_or_else(|| missing(format!("snapshot {id}"))));
        let (snapshot, is_current) = (snapshot.transpose()?, *version == Version::Current);
        let schema = self.metadata.schema(snapshot.and_then(|snapshot| snapshot.schema_id).filter(|_| !is_current))?;
        let mut table = self.table(schema, snapshot.cloned().map_or(Rows::AddedBy(Vec::new()), Rows::Of))?;
        table.current_rows_of = is_current.then(|| Arc::clone(self));
        Ok(table)
    }

    fn table(self: &Arc<Self>, schema: &Schema, rows: Rows) -> Result<LakeTable> {
        let columns: Vec<Column> = schema.fields.iter().map(Field::column).try_collect()?;
        let files = IcebergFiles { table: Arc::clone(self), fields: schema.fields.as_slice().into(), rows };
        LakeTable::new(self.name.clone(), columns, files)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn position(&self) -> Result<Position> {
        let (table_uuid, schema_id) = (self.metadata.table_uuid.clone(), self.metadata.schema(None)?.schema_id);
        Ok(Position { table_uuid, schema_id, snapshot_id: self.metadata.current_snapshot_id() })
    }

    pub fn changes_since(self: &Arc<Self>, earlier: Option<&Position>) -> Result<Changes> {
        let now = self.position()?;
        let earlier =
            earlier.filter(|earlier| earlier.table_uuid == now.table_uuid && earlier.schema_id == now.schema_id);
        Ok(match earlier.and_then(|earlier| self.appends_since(earlier.snapshot_id?)) {
            _ if earlier == Some(&now) => Changes::None,
            Some(appends) if appends.is_empty() => Changes::None,
            Some(appends) => Changes::Appended(self.table(self.metadata.schema(None)?, Rows::AddedBy(appends))?),
            None => Changes::Unknown,
        })
    }

    /// `None` unless the current snapshot descends from `ancestor` by appends and compactions alone.
    fn appends_since(&self, ancestor: i64) -> Option<Vec<Snapshot>> {
        let (mut id, mut appends) = (self.metadata.current_snapshot_id()?, Vec::new());
        // Bounded, so that a cycle of parents ends too.
        for _ in 0..=self.metadata.snapshots.len() {
            if id == ancestor {
                return Some(appends);
            }
            let snapshot = self.metadata.snapshot(id)?;
            match snapshot.summary.operation.as_deref()? {
                "append" => appends.push(snapshot.clone()),
                "replace" => {}
                _ => return None,
            }
            id = snapshot.parent_snapshot_id?;
        }
        None
    }

    /// The snapshots that have not expired, oldest first.
    pub fn history(&self) -> Vec<SnapshotInfo> {
        let info = |snapshot: &Snapshot| SnapshotInfo {
            id: snapshot.snapshot_id,
            parent_id: snapshot.parent_snapshot_id,
            committed_at: snapshot.timestamp_ms,
            operation: snapshot.summary.operation.clone(),
            is_current: Some(snapshot.snapshot_id) == self.metadata.current_snapshot_id(),
        };
        self.metadata.snapshots.iter().map(info).sorted_by_key(|info| info.committed_at).collect()
    }

    /// Each column's name, and its type as ClickHouse shows it.
    pub fn describe(&self) -> Result<Vec<(String, String)>> {
        let fields = &self.metadata.schema(None)?.fields;
        Ok(fields.iter().map(|field| (field.name.clone(), field.ty.clickhouse_name(field.required))).collect())
    }

    /// The text of SHOW CREATE TABLE. `database` is already quoted as SQL needs it.
    pub fn create_statement(&self, database: &str) -> Result<String> {
        let columns = self.describe()?.iter().map(|(name, ty)| format!("    {} {ty}", backquote(name))).join(",\n");
        let (name, location) = (backquote(&self.name), quote_literal(&self.metadata.location));
        Ok(format!("CREATE TABLE {database}.{name}\n(\n{columns}\n)\nENGINE = Iceberg({location})"))
    }

    fn locate(&self, path: &str) -> String {
        let inside =
            path.strip_prefix(self.metadata.location.trim_end_matches('/')).filter(|rest| rest.starts_with('/'));
        self.moved_to
            .as_ref()
            .zip(inside)
            .map_or_else(|| path.to_owned(), |(folder, inside)| format!("{folder}{inside}"))
    }

    fn object(&self, entry: &Entry) -> Object {
        self.storage.object(self.locate(&entry.path), entry.size)
    }
}
