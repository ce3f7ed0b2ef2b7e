//! File formats and compressions, by name and by extension.

use drumlin_types::{Result, bail, error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileFormat {
    Parquet,
    Csv,
    Tsv,
    JsonLines,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl FileFormat {
    /// Reads a name as ClickHouse spells it, and says whether it promises a header.
    pub(crate) fn parse(name: &str) -> Result<(Self, bool)> {
        let lower = name.to_ascii_lowercase();
        let plain = lower.strip_suffix("withnames");
        let format = match (plain.unwrap_or(&lower), plain) {
            ("csv", _) => Self::Csv,
            ("tsv" | "tabseparated", _) => Self::Tsv,
            ("parquet", None) => Self::Parquet,
            ("jsoneachrow" | "jsonlines" | "jsonl" | "ndjson", None) => Self::JsonLines,
            // The name is not quoted: in s3(), a misplaced secret could stand here.
            _ => {
                let error = error!(FEATURE_NOT_SUPPORTED, "the file format is not supported");
                return Err(
                    error.with_hint("The formats are Parquet, CSV, CSVWithNames, TSV, TSVWithNames and JSONEachRow.")
                );
            }
        };
        Ok((format, plain.is_some()))
    }

    /// The format that a file's extension names, under that of its compression.
    pub fn of_name(name: &str) -> Option<Self> {
        match Compression::of_name(name).1.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            _ => None,
        }
    }
}

impl Compression {
    /// `None` leaves it to each file's first bytes.
    pub fn parse(name: &str) -> Result<Option<Self>> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "auto" => None,
            "none" => Some(Self::None),
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => bail!(FEATURE_NOT_SUPPORTED, "the compression must be auto, none, gzip or zstd"),
        })
    }

    /// With the name less the compression's extension.
    pub fn of_name(name: &str) -> (Self, &str) {
        let named = name.rsplit_once('.').and_then(|(stem, extension)| Some((Self::parse(extension).ok()??, stem)));
        named.unwrap_or((Self::None, name))
    }

    pub fn of_content(first_bytes: &[u8]) -> Self {
        match first_bytes {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // The second is a skippable frame, with which parallel compressors begin.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            _ => Self::None,
        }
    }
}
