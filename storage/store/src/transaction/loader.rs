//! Bulk inserts, which go straight to parts.

use std::sync::Arc;

use drumlin_part::{Cancel, PartWriter, Rows, TableLayout};

use crate::store::Shared;
use crate::{Foreground, Result, StoredPart, TableId};

/// Its calls block. Dropping it removes what it wrote.
pub struct Loader {
    shared: Arc<Shared>,
    table: TableId,
    writer: PartWriter,
    _foreground: Foreground,
}

/// Synced parts that belong to no version yet. Dropping them removes their files.
pub struct NewParts {
    pub(super) table: TableId,
    pub(super) parts: Vec<StoredPart>,
}

impl Loader {
    pub(super) fn new(shared: Arc<Shared>, table: TableId, layout: Arc<TableLayout>, cancel: Cancel) -> Self {
        let writer = PartWriter::new(shared.options.resources.clone(), layout, shared.part_namer(table), cancel);
        Self { _foreground: shared.jobs.foreground(), shared, table, writer }
    }

    pub fn write(&mut self, rows: Rows) -> Result<()> {
        Ok(self.writer.write(rows)?)
    }

    pub fn finish(self) -> Result<NewParts> {
        Ok(NewParts { table: self.table, parts: self.shared.adopt(self.writer.finish()?)? })
    }
}
