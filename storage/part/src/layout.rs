//! What the SQL layer tells storage about a table.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use drumlin_text::Tokenizer;
use serde::{Deserialize, Serialize};

use crate::rows::conform;
use crate::{DocumentFormat, DocumentPath, Error, Result};

/// Names a column or a derived column for the life of its table. An id never changes its type or its expression.
pub type ColumnId = u32;

pub const DEFAULT_GRANULE_ROWS: usize = 8192;
pub(crate) const GRANULE_ROWS_MAX: usize = 1 << 16;

#[derive(Debug, Clone)]
pub struct TableLayout {
    pub columns: Vec<Column>,
    /// Those of the key, the partition, and minmax and text indexes are stored. The others are computed when needed.
    pub derived: Vec<DerivedColumn>,
    pub key: Vec<KeyElement>,
    /// Rows that differ in these columns never share a part.
    pub partition: Vec<ColumnId>,
    pub indexes: Vec<Index>,
    /// The columns whose frequent paths are also stored on their own.
    pub documents: Vec<(ColumnId, Arc<dyn DocumentFormat>)>,
    /// At least 1. Values over 65,536 are treated as 65,536.
    pub granule_rows: usize,
}

#[derive(Debug, Clone)]
pub struct Column {
    pub id: ColumnId,
    pub data_type: DataType,
    /// One row: the value for rows that predate the column. `None` means NULL.
    pub missing: Option<ArrayRef>,
}

#[derive(Debug, Clone)]
pub struct DerivedColumn {
    pub id: ColumnId,
    pub data_type: DataType,
    /// Columns, or derived columns that come earlier in the list.
    pub inputs: Vec<ColumnId>,
    pub function: Arc<dyn Derivation>,
}

/// A deterministic function of each row.
pub trait Derivation: Debug + Send + Sync {
    /// `inputs` hold `rows` values each, in their columns' types. So must the result.
    fn compute(&self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef>;

    /// The path that it reads from its one input, if that is all it does. Segments that store the path serve it.
    fn document_path(&self) -> Option<&DocumentPath> {
        None
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyElement {
    /// Ascending, NULLs last.
    Column(ColumnId),
    /// A space-filling curve over the ranks of several columns.
    Curve { curve: Curve, columns: Vec<ColumnId> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Curve {
    ZOrder,
    Hilbert,
}

/// Parts know an index by its columns, kind and granularity, so its name is free to change.
#[derive(Debug, Clone, PartialEq)]
pub struct Index {
    pub name: String,
    pub columns: Vec<ColumnId>,
    pub kind: IndexKind,
    /// Granules per entry of a skip index.
    pub granularity: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum IndexKind {
    MinMax,
    /// Up to `values_max` distinct values per entry; 0 means no limit.
    Set {
        values_max: usize,
    },
    BloomFilter {
        false_positive_rate: f64,
    },
    TokenBloomFilter {
        bytes: usize,
        hashes: usize,
        seed: u64,
    },
    NgramBloomFilter {
        n: usize,
        bytes: usize,
        hashes: usize,
        seed: u64,
    },
    Text(Tokenizer),
    /// Speeds up [`Part::lookup`](crate::Part::lookup). Enforcing uniqueness is the caller's job.
    Unique,
}

impl KeyElement {
    pub fn columns(&self) -> &[ColumnId] {
        match self {
            Self::Column(column) => std::slice::from_ref(column),
            Self::Curve { columns, .. } => columns,
        }
    }
}

impl DerivedColumn {
    pub(crate) fn compute(&self, rows: usize, input: impl FnMut(&ColumnId) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let inputs = self.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let values = self.function.compute(&inputs, rows)?;
        if values.len() != rows {
            return Err(Error::Invalid(format!("derived column {} has the wrong number of rows", self.id)));
        }
        conform(values, &self.data_type)
    }
}

impl Column {
    pub fn new(id: ColumnId, data_type: DataType) -> Self {
        Self { id, data_type, missing: None }
    }

    pub(crate) fn missing_value(&self) -> ArrayRef {
        self.missing.clone().unwrap_or_else(|| new_null_array(&self.data_type, 1))
    }
}

impl TableLayout {
    /// A table with no key, partitions or indexes.
    pub fn new(columns: Vec<Column>) -> Self {
        let granule_rows = DEFAULT_GRANULE_ROWS;
        Self {
            columns,
            derived: vec![],
            key: vec![],
            partition: vec![],
            indexes: vec![],
            documents: vec![],
            granule_rows,
        }
    }

    pub fn column(&self, id: ColumnId) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    pub fn derived_column(&self, id: ColumnId) -> Option<&DerivedColumn> {
        self.derived.iter().find(|column| column.id == id)
    }

    pub fn data_type(&self, id: ColumnId) -> Result<&DataType> {
        let derived = || self.derived_column(id).map(|column| &column.data_type);
        self.column(id).map(|column| &column.data_type).or_else(derived).ok_or_else(|| unknown_column(id))
    }

    pub(crate) fn rows_per_granule(&self) -> usize {
        self.granule_rows.clamp(1, GRANULE_ROWS_MAX)
    }

    pub(crate) fn key_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.key.iter().flat_map(KeyElement::columns).copied()
    }

    /// The key's columns up to its first curve.
    pub(crate) fn plain_key_prefix(&self) -> impl Iterator<Item = ColumnId> {
        self.key.iter().map_while(|element| if let KeyElement::Column(id) = element { Some(*id) } else { None })
    }

    /// Whether the key, the partition or a minmax index relies on the column's bounds.
    pub(crate) fn prunes_by(&self, column: ColumnId) -> bool {
        let minmax =
            self.indexes.iter().filter(|index| index.kind == IndexKind::MinMax).flat_map(|index| &index.columns);
        self.partition.iter().chain(minmax).copied().chain(self.key_columns()).any(|id| id == column)
    }

    /// Every column, and the derived columns whose values pruning or searching reads.
    pub(crate) fn stored_columns(&self) -> Vec<(ColumnId, &DataType)> {
        let is_needed = |id: ColumnId| self.prunes_by(id) || self.text_index(id).is_some();
        let derived = self.derived.iter().filter(|column| is_needed(column.id));
        let columns = self.columns.iter().map(|column| (column.id, &column.data_type));
        columns.chain(derived.map(|column| (column.id, &column.data_type))).collect()
    }

    /// The text index of a column, and its tokenizer.
    pub(crate) fn text_index(&self, column: ColumnId) -> Option<(&Index, &Tokenizer)> {
        self.indexes.iter().find_map(|index| match &index.kind {
            IndexKind::Text(tokenizer) if index.columns == [column] => Some((index, tokenizer)),
            _ => None,
        })
    }

    /// Whether `column` is `target` or one of its inputs.
    pub(crate) fn feeds(&self, column: ColumnId, target: ColumnId) -> bool {
        column == target || self.derived_column(target).is_some_and(|derived| derived.inputs.contains(&column))
    }
}

pub(crate) fn unknown_column(id: ColumnId) -> Error {
    Error::Invalid(format!("the table has no column with id {id}"))
}
