//! Encodes one column of one segment.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use drumlin_text::{DraftedText, TextWriter, Tokenizer};

use super::data::{ColumnData, Content, fill_nulls, gather};
use super::summary::Cutting;
use crate::encoding::ordinal::Number;
use crate::encoding::{flat, integers, strings};
use crate::file::EncodedExtent;
use crate::format::{ColumnHead, Form, Page, Summary};
use crate::index::presence::PresenceBuilder;
use crate::rows::{gather_nulls, take_rows};
use crate::{Cancel, Result};

/// Pages share a block until it has this size. A block costs one read, one checksum and one cache entry.
const BLOCK_BYTES: usize = 4 << 10;

/// What is the same for all columns of a segment.
#[derive(Clone, Copy)]
pub struct ColumnJob<'a> {
    /// The segment's rows, as positions in the column's data.
    pub order: &'a [u32],
    pub granule_rows: usize,
    /// The zones of the primary index, as ranges of `order`, if the column is part of it.
    pub key_zones: Option<&'a [Range<usize>]>,
    pub text_index: Option<&'a Tokenizer>,
    pub cancel: &'a Cancel,
}

pub struct EncodedColumn {
    pub extent: EncodedExtent,
    pub text_index_bytes: usize,
}

#[derive(Default)]
struct Pages {
    blocks: Vec<Vec<u8>>,
    pages: Vec<Page>,
}

impl Pages {
    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut block = self.blocks.pop_if(|block| block.len() < BLOCK_BYTES).unwrap_or_default();
        let start = block.len();
        write(&mut block);
        self.pages.push(Page {
            block: self.blocks.len() as u32,
            start: start as u32,
            len: (block.len() - start) as u64,
        });
        self.blocks.push(block);
    }

    fn push_block(&mut self, block: Vec<u8>) -> u32 {
        self.blocks.push(block);
        self.blocks.len() as u32 - 1
    }

    fn finish(self, form: Form, granules: Summary, key_zones: Option<Summary>) -> Result<EncodedColumn> {
        let head = ColumnHead { form, pages: self.pages, granules, key_zones };
        Ok(EncodedColumn { extent: EncodedExtent::new(self.blocks, &head)?, text_index_bytes: 0 })
    }
}

/// Writes which rows are present, unless all or none are.
fn put_nulls(nulls: Option<&NullBuffer>, out: &mut Vec<u8>) {
    if let Some(nulls) = nulls.filter(|nulls| (1..nulls.len()).contains(&nulls.null_count())) {
        out.extend_from_slice(&nulls.inner().sliced()[..nulls.len().div_ceil(8)]);
    }
}

impl ColumnJob<'_> {
    pub fn encode(&self, data: &ColumnData) -> Result<EncodedColumn> {
        match &data.content {
            Content::Numbers { number, ordinals, nulls } => self.numbers(*number, ordinals, nulls.as_ref()),
            Content::Coded { codes, entries } => self.codes(codes, entries),
            Content::Flat(values) => self.flat(values, &data.data_type),
        }
    }

    pub fn granules(&self) -> impl Iterator<Item = Result<&[u32]>> {
        self.order.chunks(self.granule_rows).map(|rows| self.cancel.check().map(|()| rows))
    }

    fn summarize_key(
        &self,
        mut summary: Summary,
        push: &dyn Fn(&mut Summary, &[u32]) -> Result<()>,
    ) -> Result<Option<Summary>> {
        let Some(zones) = self.key_zones else { return Ok(None) };
        for same in zones.chunk_by(|zone, next| zone == next) {
            push(&mut summary, &self.order[same[0].clone()])?;
            same[1..].iter().for_each(|_| summary.repeat_last());
        }
        Ok(Some(summary))
    }

    fn numbers(&self, number: Number, ordinals: &[i64], nulls: Option<&NullBuffer>) -> Result<EncodedColumn> {
        let summarize = |summary: &mut Summary, rows: &[u32]| {
            let (mut values, nulls) = (gather(ordinals, rows), gather_nulls(nulls, rows));
            nulls.iter().for_each(|nulls| fill_nulls(&mut values, nulls));
            let (min, max) =
                summary.push_integers(&values, rows.len(), nulls.as_ref().map_or(0, NullBuffer::null_count));
            (values, nulls, min == max)
        };
        let (mut pages, mut summary) = (Pages::default(), Summary::of_integers());
        for rows in self.granules() {
            let (values, nulls, is_constant) = summarize(&mut summary, rows?);
            pages.push(|out| {
                put_nulls(nulls.as_ref(), out);
                match number {
                    _ if is_constant => {}
                    Number::Float(float) => integers::encode_floats(&values, float, out),
                    _ => integers::encode(&values, out),
                }
            });
        }
        let key_zones = self.summarize_key(Summary::of_integers(), &|summary, rows| {
            summarize(summary, rows);
            Ok(())
        })?;
        pages.finish(Form::Numbers, summary, key_zones)
    }

    fn codes(&self, codes: &[u32], entries: &ArrayRef) -> Result<EncodedColumn> {
        let (renumbered, entries) = self.used_entries(codes, entries)?;
        let null_code = (entries.null_count() > 0).then(|| entries.len() as i64 - 1);
        let summarize = |summary: &mut Summary, rows: &[u32]| {
            let values: Vec<i64> = match &renumbered {
                None => rows.iter().map(|&row| codes[row as usize].into()).collect(),
                Some(renumbered) => rows.iter().map(|&row| renumbered[codes[row as usize] as usize].into()).collect(),
            };
            let present = null_code.map(|null| values.iter().copied().filter(|&code| code != null).collect::<Vec<_>>());
            let is_constant = match present.as_deref().unwrap_or(&values) {
                [] => {
                    summary.push_range((values[0], values[0]), rows.len(), rows.len());
                    true
                }
                present => {
                    let (min, max) = summary.push_integers(present, rows.len(), rows.len() - present.len());
                    min == max && present.len() == rows.len()
                }
            };
            (values, is_constant)
        };
        let (mut pages, mut summary) = (Pages::default(), Summary::of_integers());
        let mut presence = PresenceBuilder::new(entries.len());
        for rows in self.granules() {
            let (values, is_constant) = summarize(&mut summary, rows?);
            presence.push_granule(if is_constant { &values[..1] } else { &values });
            pages.push(|out| {
                if !is_constant {
                    integers::encode(&values, out);
                }
            });
        }
        let mut dictionary = vec![];
        strings::encode(&flat::as_bytes(&entries), &mut dictionary);
        let form = Form::Coded {
            entries: entries.len() as u32,
            has_null: null_code.is_some(),
            dictionary_block: pages.push_block(dictionary),
            presence_block: presence.finish(self.order.len()).map(|block| pages.push_block(block)),
        };
        let key_zones = self.summarize_key(Summary::of_integers(), &|summary, rows| {
            summarize(summary, rows);
            Ok(())
        })?;
        pages.finish(form, summary, key_zones)
    }

    /// The entries that this segment uses and, if those are not all, the new code for each old one.
    fn used_entries(&self, codes: &[u32], entries: &ArrayRef) -> Result<(Option<Vec<u32>>, ArrayRef)> {
        if self.order.len() == codes.len() {
            return Ok((None, entries.clone()));
        }
        let mut renumbered = vec![0; entries.len()];
        self.order.iter().for_each(|&row| renumbered[codes[row as usize] as usize] = 1);
        let used: Vec<u32> = (0..entries.len() as u32).filter(|&code| renumbered[code as usize] == 1).collect();
        used.iter().zip(0..).for_each(|(&old, new)| renumbered[old as usize] = new);
        Ok((Some(renumbered), take_rows(entries, used)?))
    }

    fn flat(&self, values: &ArrayRef, data_type: &DataType) -> Result<EncodedColumn> {
        let cutting = match data_type {
            DataType::Utf8View => Cutting::Text,
            DataType::BinaryView => Cutting::Bytes,
            _ => Cutting::Never,
        };
        let summarize = |summary: &mut Summary, rows: &[u32]| {
            let values = take_rows(values, rows.to_vec())?;
            summary.push_strings(&flat::as_bytes(&values), cutting);
            Ok(values)
        };
        let key_zones =
            self.summarize_key(Summary::of_strings(), &|summary, rows| summarize(summary, rows).map(drop))?;
        let mut summary = Summary::of_strings();
        if cutting == Cutting::Text {
            let mut writer = TextWriter::new(self.text_index.cloned());
            for rows in self.granules() {
                writer.push(summarize(&mut summary, rows?)?.as_string_view().clone());
            }
            let text = writer.into_draft(&|| self.cancel.check().is_err())?.close()?;
            return self.finish_text(&text, &(0..self.order.len() as u32).collect::<Vec<_>>(), summary, key_zones);
        }
        let mut pages = Pages::default();
        for rows in self.granules() {
            let values = summarize(&mut summary, rows?)?;
            pages.push(|out| {
                put_nulls(values.nulls(), out);
                strings::encode(values.as_binary_view(), out);
            });
        }
        pages.finish(Form::Strings, summary, key_zones)
    }

    pub fn finish_text(
        &self,
        text: &DraftedText,
        order: &[u32],
        granules: Summary,
        key_zones: Option<Summary>,
    ) -> Result<EncodedColumn> {
        let text = text.write(order, self.granule_rows, &|| self.cancel.check().is_err())?;
        let column = Pages { blocks: text.blocks, pages: vec![] }.finish(Form::Text, granules, key_zones)?;
        Ok(EncodedColumn { text_index_bytes: text.index_bytes, ..column })
    }
}
