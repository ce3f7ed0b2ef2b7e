//! The arguments of the table functions, in ClickHouse's order:
//!
//! ```text
//! file(path [, format [, structure [, compression]]])
//! s3(url [, NOSIGN | key id, secret [, session token]] [, format [, structure [, compression]]])
//! iceberg(path or url [, NOSIGN | key id, secret [, session token]])
//! ```
//!
//! Each may also be given by name, as may the other options. No error quotes a value, since it may be a secret.

use std::collections::VecDeque;
use std::sync::Arc;

use drumlin_types::datetime::parse_timestamptz;
use drumlin_types::{Format, Result, bail, error, parse_bool};

use crate::files::open_files;
use crate::format::Compression;
use crate::storage::{S3Keys, S3Settings, Storage};
use crate::text::{DateOrder, Target, TextOptions};
use crate::{Column, FileFormat, IcebergTable, LakeTable, Version};

/// The names that [`TableFunction::parse`] knows.
pub const TABLE_FUNCTIONS: [&str; 3] = ["file", "s3", "iceberg"];

/// An argument's name, if it was given one, and its value as text.
pub type Argument = (Option<String>, String);

/// A call whose arguments have been checked. Nothing has been read yet.
pub struct TableFunction {
    storage: Storage,
    location: String,
    kind: Kind,
}

enum Kind {
    Files(Option<FileFormat>, TextOptions),
    Iceberg(Version),
}

impl TableFunction {
    /// `parse_structure` reads a list of columns such as `id Int64, name String`.
    pub fn parse(
        name: &str,
        arguments: Vec<Argument>,
        format: &Format,
        parse_structure: &dyn Fn(&str) -> Result<Vec<Column>>,
    ) -> Result<Self> {
        let mut arguments = Arguments::new(arguments);
        let Some(location) = arguments.next("path").or_else(|| arguments.named("url")) else {
            bail!(UNDEFINED_FUNCTION, "{name}() needs a path as its first argument")
        };
        let is_remote = name == "s3" || name == "iceberg" && location.contains("://") && !location.starts_with("file:");
        let (storage, location) = if is_remote { arguments.s3(&location)? } else { (Storage::local(), location) };
        let kind = match name {
            "iceberg" => Kind::Iceberg(arguments.version(format)?),
            _ => arguments.files(format, parse_structure)?,
        };
        if let Some((unknown, _)) = arguments.named.first() {
            bail!(UNDEFINED_FUNCTION, "{name}() has no argument \"{unknown}\" here");
        }
        if !arguments.positional.is_empty() {
            bail!(UNDEFINED_FUNCTION, "{name}() was given too many arguments");
        }
        Ok(Self { storage, location, kind })
    }

    /// Reads text as the types that it will be stored in, so that no digit is lost and an error can name its line.
    pub fn load_into(&mut self, targets: Vec<Target>) {
        if let Kind::Files(_, options) = &mut self.kind {
            options.targets = targets;
        }
    }

    /// Whether it reads from the network, and not from the server's files.
    pub fn is_remote(&self) -> bool {
        self.storage.s3.is_some()
    }

    /// `default_version` serves an Iceberg table whose call names none.
    pub async fn open(self, default_version: &Version) -> Result<LakeTable> {
        match self.kind {
            Kind::Files(format, options) => open_files(self.storage, &self.location, format, options).await,
            Kind::Iceberg(version) => {
                let table = Arc::new(IcebergTable::open(self.storage, &self.location).await?);
                table.rows(if version == Version::Current { default_version } else { &version })
            }
        }
    }
}

struct Arguments {
    positional: VecDeque<String>,
    named: Vec<(String, String)>,
}

impl Arguments {
    fn new(arguments: Vec<Argument>) -> Self {
        let (mut positional, mut named) = (VecDeque::new(), Vec::new());
        for (name, value) in arguments {
            match name {
                Some(name) => named.push((name.to_ascii_lowercase(), value)),
                None => positional.push_back(value),
            }
        }
        Self { positional, named }
    }

    fn named(&mut self, name: &str) -> Option<String> {
        let position = self.named.iter().position(|(known, _)| known == name)?;
        Some(self.named.remove(position).1)
    }

    fn next(&mut self, name: &str) -> Option<String> {
        self.positional.pop_front().or_else(|| self.named(name))
    }

    fn option<T>(&mut self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let parsed = self
            .named(name)
            .map(|value| parse(&value).ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "{name} must be {expected}")));
        parsed.transpose()
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.option(name, "true or false", |value| parse_bool(value).ok())
    }

    /// Takes the next positional argument unless it is a format, which ends the keys.
    fn key(&mut self, name: &str) -> Option<String> {
        let is_format = |value: &String| value.eq_ignore_ascii_case("auto") || FileFormat::parse(value).is_ok();
        self.positional.pop_front_if(|value| !is_format(value)).or_else(|| self.named(name))
    }

    fn s3(&mut self, url: &str) -> Result<(Storage, String)> {
        let (mut settings, location) = parse_s3_url(url)?;
        settings.endpoint = settings.endpoint.or_else(|| self.named("endpoint"));
        settings.region = self.named("region").or(settings.region);
        if self.positional.pop_front_if(|value| value.eq_ignore_ascii_case("nosign")).is_none() {
            settings.keys = match (self.key("access_key_id"), self.key("secret_access_key")) {
                (Some(id), Some(secret)) => Some(S3Keys { id, secret, session_token: self.key("session_token") }),
                (None, None) => None,
                _ => bail!(
                    INVALID_PARAMETER_VALUE,
                    "after the URL must come NOSIGN, a key id with its secret, or a known format"
                ),
            };
        }
        Ok((Storage::s3(settings), location))
    }

    fn version(&mut self, format: &Format) -> Result<Version> {
        let mut versions = [
            self.option("snapshot_id", "a number", |value| value.parse().ok().map(Version::Snapshot))?,
            self.option("as_of", "a timestamp", |value| {
                Some(Version::AsOf(parse_timestamptz(value, format).ok()?.div_euclid(1000)))
            })?,
            self.named("reference").map(Version::Reference),
        ]
        .into_iter()
        .flatten();
        match (versions.next(), versions.next()) {
            (version, None) => Ok(version.unwrap_or_default()),
            _ => bail!(INVALID_PARAMETER_VALUE, "give only one of snapshot_id, as_of and reference"),
        }
    }

    fn files(&mut self, format: &Format, parse_structure: &dyn Fn(&str) -> Result<Vec<Column>>) -> Result<Kind> {
        let is_given = |value: &String| !value.eq_ignore_ascii_case("auto");
        let named_format = self.next("format").filter(is_given).map(|name| FileFormat::parse(&name)).transpose()?;
        let mut options = TextOptions {
            structure: self.next("structure").filter(is_given).map(|text| parse_structure(&text)).transpose()?,
            compression: self.next("compression").map(|name| Compression::parse(&name)).transpose()?.flatten(),
            format: format.clone(),
            ..TextOptions::default()
        };
        options.has_header = self.flag("header")?.or(named_format.and_then(|(_, has_names)| has_names.then_some(true)));
        options.keeps_blank_rows = self.flag("keep_blank_rows")?.unwrap_or(false);
        options.skip_lines = self.option("skip_lines", "a number of lines", |value| value.parse().ok())?.unwrap_or(0);
        options.delimiter = self.option("delimiter", "one ASCII character", |value| match value.as_bytes() {
            b"\\t" => Some(b'\t'),
            &[byte] if !b"\"\r\n".contains(&byte) => Some(byte),
            _ => None,
        })?;
        options.decimal_separator = self.option("decimal_separator", "'.' or ','", |value| {
            value.parse().ok().filter(|mark| matches!(mark, '.' | ','))
        })?;
        options.date_order =
            self.option("date_order", "'DMY' or 'MDY'", |value| match value.to_ascii_uppercase().as_str() {
                "DMY" => Some(DateOrder::DayFirst),
                "MDY" => Some(DateOrder::MonthFirst),
                _ => None,
            })?;
        Ok(Kind::Files(named_format.map(|(format, _)| format), options))
    }
}

/// Takes `s3://bucket/key`, `https://bucket.s3.region.amazonaws.com/key` and `http(s)://host/bucket/key`.
/// The URL is split by hand, since `?` and braces in it are wildcards.
fn parse_s3_url(url: &str) -> Result<(S3Settings, String)> {
    let invalid =
        || error!(INVALID_PARAMETER_VALUE, "an S3 address must be s3://bucket/key or http(s)://host/bucket/key");
    let (scheme, rest) = url.split_once("://").ok_or_else(invalid)?;
    let (host, path) = rest.split_once('/').filter(|(host, _)| !host.contains('@')).ok_or_else(invalid)?;
    if path.contains("X-Amz-Signature=") {
        bail!(FEATURE_NOT_SUPPORTED, "presigned URLs are not supported");
    }
    if matches!(scheme, "s3" | "s3a") {
        return Ok((S3Settings::default(), format!("s3://{rest}")));
    }
    if !matches!(scheme, "http" | "https") {
        return Err(invalid());
    }
    let path = percent_encoding::percent_decode_str(path).decode_utf8().map_err(|_| invalid())?;
    let amazon = host.strip_suffix(".amazonaws.com").map(|name| format!(".{name}"));
    let Some((bucket, region)) = amazon.as_deref().and_then(|name| name.rsplit_once(".s3")) else {
        return Ok((
            S3Settings { endpoint: Some(format!("{scheme}://{host}")), ..S3Settings::default() },
            format!("s3://{path}"),
        ));
    };
    let region = region
        .rsplit('.')
        .next()
        .map(|region| region.trim_start_matches('-').to_owned())
        .filter(|region| !region.is_empty());
    let location =
        bucket.strip_prefix('.').map_or_else(|| format!("s3://{path}"), |bucket| format!("s3://{bucket}/{path}"));
    Ok((S3Settings { region, ..S3Settings::default() }, location))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_names_the_same_object() {
        for (url, endpoint, region) in [
            ("s3://logs/a b/*.csv", None, None),
            ("https://logs.s3.amazonaws.com/a%20b/*.csv", None, None),
            ("https://logs.s3.eu-west-1.amazonaws.com/a%20b/*.csv", None, Some("eu-west-1")),
            ("https://s3-eu-west-1.amazonaws.com/logs/a%20b/*.csv", None, Some("eu-west-1")),
            ("http://storage.test:9000/logs/a%20b/*.csv", Some("http://storage.test:9000"), None),
        ] {
            let (settings, location) = parse_s3_url(url).unwrap();
            assert_eq!(
                (settings.endpoint.as_deref(), settings.region.as_deref(), &*location),
                (endpoint, region, "s3://logs/a b/*.csv")
            );
        }
    }
}
