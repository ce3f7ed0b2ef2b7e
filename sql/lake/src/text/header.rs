//! Reads the start of one text file: its dialect, and the names of its fields.

use std::collections::HashMap;

use drumlin_types::Result;
use indexmap::IndexSet;
use itertools::Itertools;

use super::blocks::{Block, Blocks, Fault, line_end};
use super::delimited::{Dialect, Rows, is_blank};
use super::infer::looks_like_a_value;
use super::{Field, TextOptions, json_lines};
use crate::FileFormat;

const COLUMNS_MAX: usize = 10_000;
const SKIP_HINT: &str = "If the file starts with a title, add skip_lines => N.";

/// How to split one file's rows into fields.
pub(super) struct Header {
    /// Absent for JSON Lines.
    pub dialect: Option<Dialect>,
    pub names: Vec<String>,
    /// The line that holds the names. Without one, they are `c1`, `c2` and so on, or the keys of JSON objects.
    pub names_line: Option<usize>,
    keeps_blank_rows: bool,
    /// The writer put a delimiter after the last field of each row.
    ends_with_delimiter: bool,
    /// Whether a JSON key that is not among the names is passed over. Otherwise it is an error.
    ignores_other_keys: bool,
}

pub(super) type Visit<'v, 'a> = &'v mut dyn FnMut(usize, &[Field<'a>]) -> Result<(), Fault>;

impl Header {
    /// Also gives the first block, which still holds the line of names. `keys` are the wanted ones of JSON Lines.
    pub fn read(
        blocks: &mut Blocks,
        format: FileFormat,
        options: &TextOptions,
        keys: Option<Vec<String>>,
    ) -> Result<(Self, Option<Block>)> {
        for _ in 0..options.skip_lines {
            if blocks.peek().is_empty() {
                break;
            }
            blocks.skip_line()?;
        }
        let mut header = Self {
            dialect: None,
            names: keys.clone().unwrap_or_default(),
            names_line: None,
            keeps_blank_rows: options.keeps_blank_rows,
            ends_with_delimiter: false,
            ignores_other_keys: options.structure.is_some(),
        };
        if format != FileFormat::JsonLines {
            header.dialect = Some(dialect(blocks, format, options)?);
        }
        let Some(block) = blocks.next(header.dialect.as_ref())? else { return Ok((header, None)) };
        let found = match header.dialect {
            Some(dialect) => header.find_names(&block, dialect, options),
            None if keys.is_none() => header.find_keys(&block),
            None => Ok(()),
        };
        found.map_err(|fault| fault.locate(&blocks.file.location, &[]))?;
        if header.names.len() > COLUMNS_MAX {
            let fault =
                Fault::malformed(block.first_line, None, format!("a file may have at most {COLUMNS_MAX} columns"));
            return Err(fault.locate(&blocks.file.location, &[]));
        }
        Ok((header, Some(block)))
    }

    fn find_keys(&mut self, block: &Block) -> Result<(), Fault> {
        let mut keys = IndexSet::new();
        for object in json_lines::objects(block.text()?, block.first_line) {
            keys.extend(object?.1.members().map(|(key, _)| key));
        }
        self.names = keys.into_iter().map(Into::into).collect();
        Ok(())
    }

    fn find_names(&mut self, block: &Block, dialect: Dialect, options: &TextOptions) -> Result<(), Fault> {
        let (mut rows, mut fields) = (Rows::new(block.text()?, block.first_line, dialect), Vec::new());
        let line = loop {
            match rows.next(&mut fields)? {
                Some(_) if is_blank(&fields) => {}
                Some(line) => break line,
                None => {
                    self.names.clear();
                    return Ok(());
                }
            }
        };
        let ends_blank = |fields: &[Field]| matches!(fields, [_, .., Field::Blank]);
        // Only a header shows it: in a row of values, the last one may just be NULL.
        let may_end_with_delimiter = ends_blank(&fields);
        let mut first =
            fields.iter().map(|field| if let Field::Text(text) = field { text.as_ref() } else { "" }).collect_vec();
        let has_names = options.has_header.unwrap_or_else(|| match &options.structure {
            Some(columns) => {
                columns.iter().all(|column| first.iter().any(|name| name.trim().eq_ignore_ascii_case(&column.name)))
            }
            None => !first.iter().any(|text| looks_like_a_value(text)),
        });
        let is_title = first.len() > 2 && first[1..].iter().all(|text| text.is_empty());
        if is_title && has_names {
            return Err(Fault::malformed(line, Some(1), "the header has no name here").with_hint(SKIP_HINT));
        }
        if has_names {
            self.names_line = Some(line);
            let is_spaced = first.len() > 1 && first[1..].iter().all(|name| name.starts_with(' '));
            self.dialect = Some(Dialect { is_spaced, ..dialect });
            self.ends_with_delimiter = may_end_with_delimiter;
            let mut later = Vec::new();
            while self.ends_with_delimiter && rows.next(&mut later)?.is_some() {
                self.ends_with_delimiter = later.len() < first.len() || ends_blank(&later);
            }
            first.truncate(first.len() - usize::from(self.ends_with_delimiter));
        }
        let mut names = IndexSet::new();
        for (index, name) in first.iter().map(|name| name.trim()).enumerate().take(COLUMNS_MAX + 1) {
            let name = if has_names && !name.is_empty() { name.to_owned() } else { format!("c{}", index + 1) };
            if let (twin, false) = names.insert_full(name) {
                let fault = Fault::malformed(line, Some(index), format!("the name \"{}\" is there twice", names[twin]));
                return Err(fault.with_hint("If the first row holds values, add header => false."));
            }
        }
        self.names = names.into_iter().collect();
        Ok(())
    }

    /// Calls `visit` with the line and the fields of each row, one field for each name.
    pub fn for_each_row<'a>(&self, block: &'a Block, visit: Visit<'_, 'a>) -> Result<(), Fault> {
        let Some(dialect) = self.dialect else { return self.for_each_object(block, visit) };
        let (mut rows, mut fields) = (Rows::new(block.text()?, block.first_line, dialect), Vec::new());
        while let Some(line) = rows.next(&mut fields)? {
            if self.ends_with_delimiter && fields.len() > self.names.len() {
                fields.pop_if(|field| matches!(field, Field::Blank));
            }
            let (found, expected) = (fields.len(), self.names.len());
            if Some(line) <= self.names_line || is_blank(&fields) && !(self.keeps_blank_rows && found == expected) {
                continue;
            }
            if found != expected {
                let cause = format!("the row has {found} fields, but the first row has {expected}");
                let fault = Fault::malformed(line, Some(found.min(expected)), cause);
                return Err(if found > expected { fault.with_hint(SKIP_HINT) } else { fault });
            }
            let is_name = |(field, name): (&Field, &String)| matches!(field, Field::Text(text) if text == name);
            if self.names_line.is_some() && expected > 1 && fields.iter().zip(&self.names).all(is_name) {
                return Err(Fault::malformed(line, Some(0), "the header is there a second time"));
            }
            visit(line, &fields)?;
        }
        Ok(())
    }

    fn for_each_object<'a>(&self, block: &'a Block, visit: Visit<'_, 'a>) -> Result<(), Fault> {
        let positions: HashMap<&str, usize, foldhash::fast::RandomState> =
            self.names.iter().map(String::as_str).zip(0..).collect();
        let mut fields = vec![Field::Null; self.names.len()];
        for object in json_lines::objects(block.text()?, block.first_line) {
            let (line, object) = object?;
            fields.fill(Field::Null);
            for (key, value) in object.members() {
                match positions.get(key.as_ref()) {
                    Some(&position) => fields[position] = Field::Json(value),
                    None if self.ignores_other_keys => {}
                    None => {
                        let fault = Fault::malformed(line, None, format!("the key \"{key}\" is not in the first rows"));
                        return Err(fault.with_hint("List the columns in a structure."));
                    }
                }
            }
            visit(line, &fields)?;
        }
        Ok(())
    }
}

fn dialect(blocks: &mut Blocks, format: FileFormat, options: &TextOptions) -> Result<Dialect> {
    if format == FileFormat::Tsv {
        return Ok(Dialect::detect_tsv(blocks.peek(), options.delimiter));
    }
    let mut delimiter = options.delimiter;
    // Excel's way of naming the delimiter.
    if let &[b's', b'e', b'p', b'=', named] = &blocks.peek()[..line_end(blocks.peek(), 0).0]
        && named.is_ascii()
    {
        delimiter = delimiter.or(Some(named));
        blocks.skip_line()?;
    }
    Ok(delimiter.map_or_else(
        || Dialect::detect(blocks.peek()),
        |delimiter| Dialect { delimiter, has_quotes: true, is_spaced: false },
    ))
}
