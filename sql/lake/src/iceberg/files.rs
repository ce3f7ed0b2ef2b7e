//! Plans a scan: from snapshots, through their manifests, to the data files with their deletes.

use std::sync::Arc;

use async_trait::async_trait;
use drumlin_types::Result;
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::IcebergTable;
use super::columns::FileColumns;
use super::deletes::{DeleteFile, DeleteIndex, apply_deletes};
use super::manifest::{Content, Entry, Manifest, Status};
use super::metadata::Snapshot;
use super::pruning::Pruner;
use super::schema::Field;
use crate::parquet::{Layout, ParquetFile};
use crate::scan::{DataFile, FileSet, Listing, Predicate, Request, Share, Units};

/// Manifests, or one data file's delete files, fetched at once.
const FETCHES_MAX: usize = 16;

#[derive(Debug)]
pub(super) struct IcebergFiles {
    pub table: Arc<IcebergTable>,
    pub fields: Arc<[Field]>,
    pub rows: Rows,
}

#[derive(Debug)]
pub(super) enum Rows {
    Of(Snapshot),
    /// Only those that these appends added.
    AddedBy(Vec<Snapshot>),
}

impl IcebergFiles {
    /// Each with the snapshot whose additions alone are wanted of it.
    async fn manifests(&self) -> Result<Vec<(Manifest, Option<i64>)>> {
        let (snapshots, only_added) = match &self.rows {
            Rows::Of(snapshot) => (std::slice::from_ref(snapshot), false),
            Rows::AddedBy(snapshots) => (snapshots.as_slice(), true),
        };
        let mut wanted = Vec::new();
        for snapshots in snapshots.chunks(FETCHES_MAX) {
            let lists = try_join_all(snapshots.iter().map(|snapshot| self.table.manifests(snapshot))).await?;
            for (snapshot, manifests) in snapshots.iter().zip(lists) {
                let adder = only_added.then_some(snapshot.snapshot_id);
                let may_add = |manifest: &Manifest| adder.zip(manifest.added_snapshot_id).is_none_or(|(a, b)| a == b);
                wanted.extend(manifests.into_iter().filter(may_add).map(|manifest| (manifest, adder)));
            }
        }
        Ok(wanted)
    }

    /// The manifest's live entries that the predicate leaves, and how many data files it has in all.
    async fn live_entries(
        &self,
        manifest: Manifest,
        adder: Option<i64>,
        pruner: &Pruner<'_>,
    ) -> Result<(Vec<Entry>, usize)> {
        let metadata = &self.table.metadata;
        if let Some(spec_id) = manifest.spec_id
            && !pruner.keeps_manifest(&manifest, metadata.partition_spec(spec_id)?)
        {
            return Ok((Vec::new(), manifest.live_files.filter(|_| !manifest.holds_deletes).unwrap_or(0)));
        }
        let (mut kept, mut data_files) = (Vec::new(), 0);
        for mut entry in self.table.entries(&manifest).await? {
            let is_wanted = match adder {
                None => entry.status != Status::Deleted,
                Some(_) => entry.status == Status::Added && entry.snapshot_id == adder,
            };
            if is_wanted && entry.content == Content::Data {
                data_files += 1;
                if pruner.keeps_file(&entry, metadata.partition_spec(entry.partition.spec_id)?) {
                    entry.statistics = Default::default();
                    kept.push(entry);
                }
            } else if is_wanted {
                kept.push(entry);
            }
        }
        Ok((kept, data_files))
    }
}

#[async_trait]
impl FileSet for IcebergFiles {
    async fn files(&self, predicate: &Predicate) -> Result<Listing> {
        let pruner = Pruner { predicate, fields: &self.fields };
        let reads = self
            .manifests()
            .await?
            .into_iter()
            .map(|(manifest, adder)| self.live_entries(manifest, adder, &pruner).boxed());
        let mut reads = stream::iter(reads.collect::<Vec<_>>()).buffered(FETCHES_MAX).boxed();

        let (mut data, mut deletes, mut total_files) = (Vec::new(), DeleteIndex::default(), 0);
        while let Some((entries, data_files)) = reads.try_next().await? {
            total_files += data_files;
            for entry in entries {
                match entry.content {
                    Content::Data => data.push(entry),
                    _ => deletes.insert(entry, &self.table.metadata)?,
                }
            }
        }
        data.sort_by_key(|entry| entry.sequence_number);
        let file = |entry: Entry| {
            entry.check_readable()?;
            let (table, fields) = (Arc::clone(&self.table), Arc::clone(&self.fields));
            Ok(Arc::new(IcebergFile { table, fields, deletes: deletes.deletes_for(&entry)?, entry }) as _)
        };
        Ok(Listing { files: data.into_iter().map(file).collect::<Result<_>>()?, total_files })
    }
}

struct IcebergFile {
    table: Arc<IcebergTable>,
    fields: Arc<[Field]>,
    entry: Entry,
    deletes: Vec<Arc<DeleteFile>>,
}

#[async_trait]
impl DataFile for IcebergFile {
    fn size(&self) -> u64 {
        self.entry.size
    }

    fn rows(&self) -> Option<u64> {
        self.deletes.is_empty().then_some(self.entry.rows)
    }

    fn estimated_rows(&self) -> Option<u64> {
        Some(self.entry.rows)
    }

    async fn open(self: Arc<Self>, request: Arc<Request>, share: Share) -> Result<Units> {
        let file = ParquetFile::open(&self.table.object(&self.entry), request.predicate.can_prune()).await?;
        let mut deletes = Vec::new();
        for files in self.deletes.chunks(FETCHES_MAX) {
            deletes.extend(try_join_all(files.iter().map(|file| file.load(&self.table, &self.entry, &request))).await?);
        }
        let columns = FileColumns { metadata: &self.table.metadata, file: &self.entry };
        let source = |field: &Field| columns.source(field, file.schema.fields());
        let mut layout = Layout::default();
        for column in request.needed_columns() {
            layout.sources.insert(column, source(&self.fields[column])?);
        }
        apply_deletes(deletes, &mut layout, self.fields.len(), &source)?;
        Ok(file.units(layout, request, share))
    }
}
