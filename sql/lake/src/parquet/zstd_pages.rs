//! Decompresses zstd pages for the Parquet decoder, and stops in a page of plain strings after the last row that is
//! wanted of it. Decompressing a large text column is most of the work of a query that filters on it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::{RowGroups, RowSelection};
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::chunks::Chunks;

/// Compressed bytes between two looks at whether enough strings are there.
const STEP_BYTES: usize = 16 << 10;
/// A page's header gives its size as a signed 32-bit number.
const PAGE_BYTES_MAX: usize = i32::MAX as usize;
/// A frame that claims to be larger must prove it as it goes.
const TRUSTED_BYTES_MAX: usize = 16 << 20;
const LENGTH_BYTES: usize = size_of::<u32>();

/// The pages of one row group, whose wanted columns must be in `chunks` whole.
pub(super) struct GroupPages<'a> {
    pub metadata: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
    pub chunks: Arc<Chunks>,
    pub selection: &'a RowSelection,
}

impl RowGroups for GroupPages<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let (chunk, chunks) = (self.group.column(leaf), Arc::clone(&self.chunks));
        if !matches!(chunk.compression(), Compression::ZSTD(_)) {
            let pages = SerializedPageReader::new(chunks, chunk, self.num_rows(), None)?;
            return Ok(Box::new(OneChunk(Some(Box::new(pages)))));
        }
        // Told that there is no compression, the library hands over each page as it is stored.
        let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        let column = chunk.column_descr();
        let is_flat_text = column.physical_type() == PhysicalType::BYTE_ARRAY && column.max_rep_level() == 0;
        Ok(Box::new(OneChunk(Some(Box::new(ZstdPages {
            stored: SerializedPageReader::new(chunks, &as_stored, self.num_rows(), None)?,
            decoder: Decoder::new()?,
            wanted_rows: is_flat_text.then(|| selected_ranges(self.selection)),
            has_levels: column.max_def_level() > 0,
            next_row: 0,
        })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

fn selected_ranges(selection: &RowSelection) -> Vec<Range<usize>> {
    let mut end = 0;
    let runs = selection.iter().filter_map(|run| {
        end += run.row_count;
        (!run.skip).then_some(end - run.row_count..end)
    });
    runs.collect()
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

struct ZstdPages {
    stored: SerializedPageReader<Chunks>,
    decoder: Decoder<'static>,
    /// Absent for a column whose pages are always decompressed whole.
    wanted_rows: Option<Vec<Range<usize>>>,
    has_levels: bool,
    next_row: usize,
}

/// Follows the lengths in a page of plain strings as it grows.
struct Strings {
    /// Where the next length stands.
    offset: usize,
    /// Lengths to pass before the rest of the page is unwanted.
    wanted: usize,
    unwanted: usize,
}

impl Strings {
    /// Once the wanted strings are all in `page`, puts empty ones in place of the rest and says so.
    fn complete(&mut self, page: &mut Vec<u8>) -> bool {
        while self.wanted > 0
            && let Some(length) = page.get(self.offset..).and_then(<[u8]>::first_chunk)
        {
            self.offset += LENGTH_BYTES + u32::from_le_bytes(*length) as usize;
            self.wanted -= 1;
        }
        let is_complete = self.wanted == 0 && self.offset <= page.len();
        if is_complete {
            page.truncate(self.offset);
            page.resize(self.offset + self.unwanted * LENGTH_BYTES, 0);
        }
        is_complete
    }
}

impl ZstdPages {
    /// Moves past a page of `rows` rows, and says how much of it is wanted, if stopping early pays. A NULL has no
    /// string, so counting one for each row errs on the safe side.
    fn pass(&mut self, rows: u32, encoding: Encoding, levels_bytes: usize) -> Option<Strings> {
        let page = self.next_row..self.next_row + rows as usize;
        self.next_row = page.end;
        let ranges = self.wanted_rows.as_ref().filter(|_| encoding == Encoding::PLAIN)?;
        let last = ranges[..ranges.partition_point(|range| range.start < page.end)].last();
        let wanted = last.map_or(0, |range| range.end.clamp(page.start, page.end) - page.start);
        let unwanted = page.len() - wanted;
        let pays = unwanted > page.len() / 8 && unwanted * LENGTH_BYTES <= TRUSTED_BYTES_MAX;
        pays.then_some(Strings { offset: levels_bytes, wanted, unwanted })
    }

    /// Gives `plain`, followed by what `packed` holds.
    fn decompress(&mut self, plain: &[u8], packed: &[u8], mut strings: Option<Strings>) -> Result<Bytes> {
        let claimed = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten();
        let size = claimed.map_or(packed.len() * 4, |size| size as usize).min(TRUSTED_BYTES_MAX);
        let mut page = Vec::with_capacity(plain.len() + size);
        page.extend_from_slice(plain);
        // Given all of a frame at once, zstd writes straight to its destination.
        let step = if strings.is_some() { STEP_BYTES } else { packed.len() };
        let (mut rest, mut is_in_frame) = (packed, false);
        self.decoder.reinit()?;
        while (is_in_frame || !rest.is_empty()) && !strings.as_mut().is_some_and(|strings| strings.complete(&mut page))
        {
            page.reserve(1);
            let (mut input, before) = (InBuffer::around(&rest[..step.min(rest.len())]), page.len());
            is_in_frame = self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut page, before))? != 0;
            rest = &rest[input.pos()..];
            if is_in_frame && input.pos() == 0 && page.len() == before || page.len() > PAGE_BYTES_MAX {
                return Err(damaged_page());
            }
        }
        Ok(page.into())
    }
}

fn damaged_page() -> ParquetError {
    ParquetError::General("a page cannot be decompressed".to_owned())
}

impl PageReader for ZstdPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.stored.get_next_page()? else { return Ok(None) };
        match &mut page {
            Page::DictionaryPage { buf, .. } => *buf = self.decompress(&[], buf, None)?,
            Page::DataPage { buf, num_values, encoding, def_level_encoding, .. } => {
                let strings = self.pass(*num_values, *encoding, 0);
                let strings = strings.filter(|_| !self.has_levels || *def_level_encoding == Encoding::RLE);
                // The levels come first, behind a length like that of a string.
                let with_levels =
                    |strings: Strings| Strings { wanted: strings.wanted + usize::from(self.has_levels), ..strings };
                let strings = strings.map(with_levels);
                *buf = self.decompress(&[], buf, strings)?;
            }
            Page::DataPageV2 {
                buf,
                num_values,
                encoding,
                def_levels_byte_len,
                rep_levels_byte_len,
                is_compressed,
                ..
            } => {
                let levels_bytes = *def_levels_byte_len as usize + *rep_levels_byte_len as usize;
                let strings = self.pass(*num_values, *encoding, levels_bytes);
                if *is_compressed {
                    let (levels, packed) = buf.split_at_checked(levels_bytes).ok_or_else(damaged_page)?;
                    *buf = self.decompress(levels, packed, strings)?;
                }
            }
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.next_row += self.stored.peek_next_page()?.and_then(|page| page.num_levels).unwrap_or(0);
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}

impl Iterator for ZstdPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}
