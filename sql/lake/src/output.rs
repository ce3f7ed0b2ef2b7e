//! A file that COPY TO writes. It appears under its name only when it is complete.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use drumlin_types::{Error, Result, bail};
use flate2::write::GzEncoder;
use tempfile::TempPath;

use crate::format::Compression;

/// As with PostgreSQL, others may read what COPY wrote.
const FILE_MODE: u32 = 0o644;

/// Compresses if its name ends in `.gz` or `.zst`. Dropping it before [`OutputFile::finish`] leaves nothing behind.
pub struct OutputFile {
    encoder: Encoder,
    draft: TempPath,
    path: PathBuf,
}

enum Encoder {
    Plain(BufWriter<File>),
    Gzip(GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl OutputFile {
    pub fn create(name: &str) -> Result<Self> {
        if name.contains("://") {
            bail!(FEATURE_NOT_SUPPORTED, "COPY TO writes only to files on the server");
        }
        // A link is followed, not replaced.
        let path = std::fs::canonicalize(name).unwrap_or_else(|_| name.into());
        if path.exists() && !path.is_file() {
            bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a regular file");
        }
        let create = || {
            let mut builder = tempfile::Builder::new();
            let builder = builder.prefix(".drumlin").permissions(Permissions::from_mode(FILE_MODE));
            let (file, draft) = builder.tempfile_in(folder(&path))?.into_parts();
            let encoder = match Compression::of_name(name).0 {
                Compression::None => Encoder::Plain(BufWriter::new(file)),
                Compression::Gzip => Encoder::Gzip(GzEncoder::new(file, flate2::Compression::fast())),
                Compression::Zstd => Encoder::Zstd(zstd::Encoder::new(file, 0)?),
            };
            Ok(Self { encoder, draft, path: path.clone() })
        };
        create().map_err(|cause| write_error(&path, cause))
    }

    /// Makes the file durable, and gives it its name.
    pub fn finish(self) -> Result<()> {
        let finish = || {
            let file = match self.encoder {
                Encoder::Plain(encoder) => encoder.into_inner()?,
                Encoder::Gzip(encoder) => encoder.finish()?,
                Encoder::Zstd(encoder) => encoder.finish()?,
            };
            file.sync_all()?;
            self.draft.persist(&self.path)?;
            File::open(folder(&self.path))?.sync_all()
        };
        finish().map_err(|cause| write_error(&self.path, cause))
    }

    fn writer(&mut self) -> &mut dyn Write {
        match &mut self.encoder {
            Encoder::Plain(encoder) => encoder,
            Encoder::Gzip(encoder) => encoder,
            Encoder::Zstd(encoder) => encoder,
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes).map_err(|cause| io::Error::other(write_error(&self.path, cause)))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush().map_err(|cause| io::Error::other(write_error(&self.path, cause)))
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn write_error(path: &Path, cause: io::Error) -> Error {
    // The kind alone is told, since the rest of the message names the draft.
    let mut error = Error::from(io::Error::from(cause.kind()));
    error.message = format!("could not write file \"{}\": {}", path.display(), error.message);
    error
}
