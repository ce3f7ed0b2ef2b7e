//! Opens a table that has no catalog, from its folder or from one of its metadata files.

use std::io::Read;

use drumlin_types::{Result, SqlState, bail, error};
use flate2::read::GzDecoder;
use itertools::Itertools;

use super::IcebergTable;
use super::metadata::Metadata;
use crate::storage::Storage;

const METADATA_SUFFIXES: [&str; 2] = [".metadata.json", ".metadata.json.gz"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const METADATA_BYTES_MAX: u64 = 1 << 30;

impl IcebergTable {
    pub(crate) async fn open(storage: Storage, location: &str) -> Result<Self> {
        let location = location.trim_end_matches('/');
        let (file, folder) = if is_metadata_file(location) {
            (location.to_owned(), location.rsplit_once("/metadata/").map(|(folder, _)| folder))
        } else {
            (newest_metadata_file(&storage, location).await?, Some(location))
        };
        let mut json = storage.read(&file).await?;
        if json.starts_with(&GZIP_MAGIC) {
            let mut text = Vec::new();
            let read = GzDecoder::new(json.as_ref()).take(METADATA_BYTES_MAX).read_to_end(&mut text);
            read.map_err(|cause| error!(DATA_CORRUPTED, "\"{file}\" is not valid gzip: {cause}"))?;
            json = text.into();
        }
        let metadata = Metadata::parse(location, &json)?;
        Ok(Self { name: location.to_owned(), metadata, storage, moved_to: folder.map(str::to_owned) })
    }
}

fn is_metadata_file(location: &str) -> bool {
    METADATA_SUFFIXES.iter().any(|suffix| location.ends_with(suffix))
}

/// The file with the highest version: `v7.metadata.json`, or `00007-<uuid>.metadata.json`.
async fn newest_metadata_file(storage: &Storage, folder: &str) -> Result<String> {
    let version = |location: &String| {
        let name = location.rsplit('/').next()?.trim_start_matches('v');
        name.split(['-', '.']).next()?.parse::<u64>().ok()
    };
    let mut files = storage.list(&format!("{folder}/metadata")).await?;
    files.retain(|file| is_metadata_file(file) && version(file).is_some());
    match storage.read(&format!("{folder}/metadata/version-hint.text")).await {
        // The hint is written after the commit, so a table that keeps one in numbers may be ahead of it.
        Ok(ref hint)
            if let Ok(name) = str::from_utf8(hint).map(str::trim)
                && name.parse::<u64>().is_err() =>
        {
            files.retain(|file| file.rsplit('/').next().is_some_and(|file| file.starts_with(name)));
        }
        Err(error) if error.state != SqlState::UNDEFINED_FILE => return Err(error),
        _ => {}
    }
    match &files.iter().max_set_by_key(|file| version(file))[..] {
        [newest] => Ok(newest.to_string()),
        [] => bail!(UNDEFINED_FILE, "\"{folder}\" is not an Iceberg table: it has no metadata/*.metadata.json"),
        [first, second, ..] => {
            let error =
                error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "both \"{first}\" and \"{second}\" claim to be the newest");
            Err(error.with_hint("Pass the metadata file in place of the folder, or attach the table's catalog."))
        }
    }
}
