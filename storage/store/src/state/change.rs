//! The steps that lead from one version to the next. A log record is a list of them, and so is a checkpoint.
//!
//! They are stored with postcard, which numbers variants by position: add new ones at the end.

use drumlin_part::Rows;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::table::StoredPart;
use crate::{Counter, SourceId, TableId};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Change {
    SetMetadata {
        key: Vec<u8>,
        value: Option<Vec<u8>>,
    },
    SetCounter {
        id: u32,
        counter: Option<Counter>,
    },
    /// Makes an empty table, or empties the one that is there.
    ResetTable(TableId),
    DropTable(TableId),
    Table(TableId, TableChange),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum TableChange {
    AddPart {
        id: SourceId,
        /// The part that it goes in front of, so that a merge keeps the order of rows. `None` puts it last.
        before: Option<SourceId>,
        /// Absent during recovery, which opens only the parts that are left at the end.
        #[serde(skip)]
        opened: Option<StoredPart>,
    },
    /// Adds rows to a buffer, making it if need be.
    Append {
        id: SourceId,
        #[serde(with = "rows_as_bytes")]
        rows: Rows,
    },
    DeleteRows {
        id: SourceId,
        #[serde(with = "bitmap_as_bytes")]
        rows: RoaringBitmap,
    },
    RemoveSource(SourceId),
}

impl TableChange {
    /// The changes that add `part` with its deleted rows.
    pub fn add_part(part: &StoredPart, before: Option<SourceId>) -> impl Iterator<Item = Self> + use<> {
        let id = part.id;
        let add = Self::AddPart { id, before, opened: Some(StoredPart { deleted: None, ..part.clone() }) };
        std::iter::once(add).chain(Self::delete_rows(id, part.deleted.as_deref()))
    }

    pub fn delete_rows(id: SourceId, rows: Option<&RoaringBitmap>) -> Option<Self> {
        rows.map(|rows| Self::DeleteRows { id, rows: rows.clone() })
    }
}

mod rows_as_bytes {
    use drumlin_part::Rows;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(rows: &Rows, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&rows.to_bytes().map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Rows, D::Error> {
        Rows::from_bytes(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

mod bitmap_as_bytes {
    use roaring::RoaringBitmap;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(bitmap: &RoaringBitmap, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(bitmap.serialized_size());
        bitmap.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RoaringBitmap, D::Error> {
        RoaringBitmap::deserialize_from(<&[u8]>::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
