//! Tables that live outside the data folder: files, objects in S3, and Iceberg tables.
//!
//! A [`TableFunction`] (`file`, `s3`, `iceberg`) or an Iceberg [`Catalog`] gives a [`LakeTable`], which is a set of files
//! with columns. All of them are read by the one `scan`:
//!
//! 1. The filter's predicate rules out folders (`hive`), and Iceberg's partitions and files (`iceberg`).
//! 2. Each file that is left is cut into units: Parquet row groups (`parquet`), or blocks of rows (`text`).
//! 3. Units are fetched from `storage` ahead of the partitions that decode and filter them.
//!
//! A load may ask for Parquet's dictionaries with [`keep_dictionaries`], and [`LakeScans`] tells how far it has come.
//! COPY uses [`ParquetWriter`], [`OutputFile`] and [`InputFile`]. Who may do any of this is for the caller to check.

mod files;
mod format;
mod functions;
mod hive;
mod iceberg;
mod input;
mod output;
mod parquet;
mod scan;
mod storage;
mod text;

use drumlin_syntax::HIDDEN;

pub use self::iceberg::{Catalog, CatalogSettings, Changes, IcebergTable, Position, SnapshotInfo, Version};
pub use self::parquet::ParquetWriter;
pub use format::FileFormat;
pub use functions::{Argument, TABLE_FUNCTIONS, TableFunction};
pub use input::{InputFile, blocking};
pub use output::OutputFile;
pub use scan::{Column, LakeScans, LakeTable, keep_dictionaries};
pub use storage::ByteCache;
pub use text::Target;

/// Takes secrets out of what another server has said.
fn hide<'a>(text: String, secrets: impl IntoIterator<Item = &'a String>) -> String {
    secrets.into_iter().filter(|secret| !secret.is_empty()).fold(text, |text, secret| text.replace(secret, HIDDEN))
}
