//! Finds the objects that a pattern names: `*`, `?`, `[a-z]`, `**`, `{a,b}` and `{1..12}`.

use std::path::Path;

use drumlin_types::{Result, bail, error};
use glob::{MatchOptions, Pattern};

use super::{Object, Place, Storage, file_error};

/// How many patterns the braces of one may stand for.
const ALTERNATIVES_MAX: usize = 100_000;
/// The longest path that Linux takes. S3's keys are shorter.
const NAME_BYTES_MAX: usize = 4096;
/// Those of the largest `u64`.
const RANGE_DIGITS_MAX: usize = 20;
const WILDCARDS: [char; 3] = ['*', '?', '['];
const MATCH_OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

impl Storage {
    /// The objects that `pattern` matches, in the order of their names. A name without wildcards must exist.
    pub async fn find(&self, pattern: &str) -> Result<Vec<Object>> {
        let is_literal = matches!(self.place(pattern)?, Place::Local(path) if Path::new(path).is_file());
        let mut found = Vec::new();
        for pattern in if is_literal { vec![pattern.to_owned()] } else { expand_braces(pattern)? } {
            match pattern.find(WILDCARDS).filter(|_| !is_literal) {
                Some(first_wildcard) => found.extend(self.matches(&pattern, first_wildcard).await?),
                None => found.push((pattern.clone(), self.size(&pattern).await?)),
            }
        }
        found.sort();
        found.dedup();
        Ok(found.into_iter().map(|(location, size)| self.object(location, size)).collect())
    }

    /// The locations of the objects that lie directly in `folder`.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let pattern = format!("{}/*", Pattern::escape(folder));
        let found = match self.place(folder)? {
            Place::Local(_) => self.matches(&pattern, 0).await?,
            Place::S3(key) => key.list().await?,
        };
        Ok(found.into_iter().map(|(location, _)| location).collect())
    }

    async fn size(&self, location: &str) -> Result<u64> {
        match self.place(location)? {
            Place::Local(path) => Ok(std::fs::metadata(path).map_err(|cause| file_error(path, cause))?.len()),
            Place::S3(key) => key.size().await,
        }
    }

    async fn matches(&self, pattern: &str, first_wildcard: usize) -> Result<Vec<(String, u64)>> {
        let invalid = |cause: glob::PatternError| error!(INVALID_PARAMETER_VALUE, "invalid pattern: {}", cause.msg);
        if let Place::Local(pattern) = self.place(pattern)? {
            let mut found = Vec::new();
            for path in glob::glob_with(pattern, MATCH_OPTIONS).map_err(invalid)? {
                let path = path.map_err(|cause| file_error(&cause.path().display().to_string(), cause.into()))?;
                let location = path.to_string_lossy().into_owned();
                let metadata = path.metadata().map_err(|cause| file_error(&location, cause))?;
                if metadata.is_file() {
                    found.push((location, metadata.len()));
                }
            }
            return Ok(found);
        }
        let folder = pattern[..first_wildcard].rsplit_once('/').map_or("", |(folder, _)| folder);
        let Place::S3(folder) = self.place(folder)? else { return Ok(Vec::new()) };
        let pattern = Pattern::new(pattern).map_err(invalid)?;
        let mut found = folder.list().await?;
        found.retain(|(location, _)| pattern.matches_with(location, MATCH_OPTIONS));
        Ok(found)
    }
}

fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let mut expanded = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('{')
        && let Some((inside, after)) = after.split_once('}')
    {
        let choices = choices(inside);
        if expanded.len().saturating_mul(choices.len()) > ALTERNATIVES_MAX {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the braces of a pattern may stand for at most {ALTERNATIVES_MAX} names");
        }
        let longest = |names: &[String]| names.iter().map(String::len).max().unwrap_or(0);
        let is_last = !after.split_once('{').is_some_and(|(_, later)| later.contains('}'));
        let tail = if is_last { after.len() } else { 0 };
        if longest(&expanded) + before.len() + longest(&choices) + tail > NAME_BYTES_MAX {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "the braces of a pattern may stand for names of at most {NAME_BYTES_MAX} bytes"
            );
        }
        let join = |start| choices.iter().map(move |choice| format!("{start}{before}{choice}"));
        expanded = expanded.iter().flat_map(join).collect();
        rest = after;
    }
    Ok(expanded.into_iter().map(|start| start + rest).collect())
}

fn choices(inside: &str) -> Vec<String> {
    if let Some((first, last)) = inside.split_once("..")
        && first.len() <= RANGE_DIGITS_MAX
        && let (Ok(from), Ok(to)) = (first.parse::<u64>(), last.parse::<u64>())
    {
        let width = if first.starts_with('0') { first.len() } else { 0 };
        return (from..=to).take(ALTERNATIVES_MAX + 1).map(|number| format!("{number:0width$}")).collect();
    }
    inside.split(',').map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_multiply_and_keep_leading_zeros() {
        assert_eq!(expand_braces("{a,b}/{09..10}.csv").unwrap(), ["a/09.csv", "a/10.csv", "b/09.csv", "b/10.csv"]);
        assert_eq!(expand_braces("plain{").unwrap(), ["plain{"]);
        assert!(expand_braces("{1..99999999999}").is_err());
        assert!(expand_braces(&format!("{{{}1..2}}", "0".repeat(70_000))).is_err());
        assert!(expand_braces(&format!("{{1..9999}}{}", "a".repeat(1 << 20))).is_err());
    }
}
