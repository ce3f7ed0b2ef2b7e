//! Columns of documents, such as JSON, whose frequent paths are also stored as columns of their own.
//!
//! Each segment picks its own paths, so the choice follows the data. A reader sees a path as a derived text column:
//! segments that store it serve it like any column, and the others compute it from the documents.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::{ColumnId, Derivation, DerivedColumn, Error, Part, Result, TableLayout};

/// Far above the ids that a table gives to its own columns.
const FIRST_PATH_ID: ColumnId = 1 << 31;

/// Keys, from the outermost in.
pub type DocumentPath = Vec<String>;

/// Knows the syntax of one kind of document.
pub trait DocumentFormat: Debug + Send + Sync {
    /// The paths that are worth a column, judged by a sample of documents.
    fn frequent_paths(&self, sample: &ArrayRef) -> Vec<DocumentPath>;
    /// For each path, a `Utf8View` array of its value in each document.
    fn extract(&self, documents: &ArrayRef, paths: &[DocumentPath]) -> Result<Vec<ArrayRef>>;
}

#[derive(Debug)]
struct AtPath {
    format: Arc<dyn DocumentFormat>,
    path: DocumentPath,
}

impl Derivation for AtPath {
    fn compute(&self, inputs: &[ArrayRef], _rows: usize) -> Result<ArrayRef> {
        let values = self.format.extract(&inputs[0], std::slice::from_ref(&self.path))?.pop();
        values.ok_or_else(|| Error::Invalid(format!("{:?} gave no values for a path", self.format)))
    }

    fn document_path(&self) -> Option<&DocumentPath> {
        Some(&self.path)
    }
}

impl TableLayout {
    /// The layout for reading these parts: it has a derived column for each path that any of them stores.
    pub fn with_stored_paths<'a>(self: &Arc<Self>, parts: impl Iterator<Item = &'a Part>) -> Arc<Self> {
        if self.documents.is_empty() {
            return self.clone();
        }
        let entries = parts.flat_map(Part::segments).flat_map(|segment| &segment.entry.paths);
        let stored: BTreeSet<_> = entries.map(|entry| (entry.column, &entry.path)).collect();
        let mut layout = Self::clone(self);
        for ((column, path), id) in stored.into_iter().zip(FIRST_PATH_ID..) {
            if let Some((_, format)) = self.documents.iter().find(|(document, _)| *document == column) {
                let function = Arc::new(AtPath { format: format.clone(), path: path.clone() });
                layout.derived.push(DerivedColumn {
                    id,
                    data_type: DataType::Utf8View,
                    inputs: vec![column],
                    function,
                });
            }
        }
        Arc::new(layout)
    }
}
