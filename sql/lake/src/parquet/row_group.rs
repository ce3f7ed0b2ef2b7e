//! Reads one row group. Conditions on small columns run first, so that large columns are decoded for few rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use bytes::Bytes;
use drumlin_types::{Result, Type};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelectionPolicy,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Encoding;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::chunks::Chunks;
use super::zstd_pages::GroupPages;
use super::{Conversion, Layout, ParquetFile, Source, damaged, explain};
use crate::scan::{Condition, Evaluator, Frame, Frames, Request, Share, filter_frame, needed_columns};

/// Remote columns up to this size are fetched together, before it is known whether they will be needed.
const SMALL_COLUMN_BYTES: u64 = 512 << 10;

pub(super) struct RowGroup {
    pub file: Arc<ParquetFile>,
    pub layout: Arc<Layout>,
    pub request: Arc<Request>,
    pub index: usize,
    pub first_row: u64,
    pub rows: usize,
    /// Whole columns, by their offset.
    pub fetched: Vec<(u64, Bytes)>,
}

impl RowGroup {
    pub fn metadata(&self) -> &RowGroupMetaData {
        self.file.metadata.row_group(self.index)
    }

    /// Narrows the rows down, and fetches the columns that are left to decode.
    pub async fn open(mut self, mut share: Share) -> Result<Frames> {
        let progress = Arc::clone(&self.request.progress);
        let mut selection = self.matching_pages(&self.request.predicate).unwrap_or_else(|| self.all_rows());
        progress.row_groups_read.add(1);
        progress.page_rows_pruned.add(selection.skipped_row_count());
        let candidate_rows = selection.row_count();
        if !self.layout.deleted_rows.is_empty() {
            selection = selection.intersection(&self.live_rows());
        }

        let mut conditions = self.ordered_conditions();
        if selection.selects_any() && self.pays_to_run_first(&conditions) {
            self.fetched = self.fetch_small_columns(&conditions).await?;
        }
        while selection.selects_any() && self.pays_to_run_first(&conditions) {
            selection = selection.and_then(&self.narrow(conditions.remove(0), &selection).await?);
        }
        let mut rows_left = selection.row_count();
        progress.rows_read.add(candidate_rows - rows_left);
        if rows_left == 0 {
            return Ok(Box::new(std::iter::empty()));
        }

        let columns = needed_columns(&self.request.projection, &conditions);
        let is_tested = |column| conditions.iter().any(|condition| condition.columns == [column]);
        let frames =
            self.decode(&columns, &|column| self.request.keeps_dictionaries || is_tested(column), &selection).await?;
        let mut evaluators = conditions.into_iter().map(Evaluator::new).collect_vec();
        Ok(Box::new(frames.map(move |frame| {
            let mut frame = frame?;
            progress.rows_read.add(frame.rows);
            drop(share.take(frame.rows as u64, rows_left as u64));
            rows_left = rows_left.saturating_sub(frame.rows);
            filter_frame(&mut frame, &mut evaluators)?;
            Ok(frame)
        })))
    }

    fn all_rows(&self) -> RowSelection {
        RowSelection::from_consecutive_ranges(std::iter::once(0..self.rows), self.rows)
    }

    fn live_rows(&self) -> RowSelection {
        let mut deleted = self.layout.deleted_rows.iter();
        deleted.advance_to(self.first_row);
        let deleted = deleted.map(|row| (row - self.first_row) as usize).take_while(|row| *row < self.rows);
        let mut start = 0;
        let gaps = deleted.chain([self.rows]).map(|end| std::mem::replace(&mut start, end + 1)..end);
        RowSelection::from_consecutive_ranges(gaps, self.rows)
    }

    /// Those that cannot fail, cheapest first, then the others as they were written.
    fn ordered_conditions(&self) -> Vec<Condition> {
        let conditions = self.layout.conditions.iter().chain(&self.request.conditions).cloned();
        let cost = |condition: &Condition| if condition.cannot_fail { self.cost(&condition.columns) } else { i64::MAX };
        conditions.sorted_by_key(cost).collect()
    }

    /// The first condition gets a pass of its own if the columns that it may spare outweigh those it makes us read twice.
    fn pays_to_run_first(&self, conditions: &[Condition]) -> bool {
        let Some((first, rest)) = conditions.split_first() else { return false };
        let later = needed_columns(&self.request.projection, rest);
        let (read_twice, spared): (Vec<_>, Vec<_>) =
            later.into_iter().partition(|column| first.columns.contains(column));
        self.cost(&spared) / 2 > self.cost(&read_twice)
    }

    fn cost(&self, columns: &[usize]) -> i64 {
        self.chunks(columns).map(ColumnChunkMetaData::uncompressed_size).fold(0, i64::saturating_add)
    }

    fn chunks(&self, columns: &[usize]) -> impl Iterator<Item = &ColumnChunkMetaData> + use<'_> {
        let leaves = self.stored_fields(columns).into_iter().flat_map(|field| self.file.leaves[field].clone());
        leaves.map(|leaf| self.metadata().column(leaf))
    }

    /// Spares each pass over a remote row group a round trip of its own.
    async fn fetch_small_columns(&self, conditions: &[Condition]) -> Result<Vec<(u64, Bytes)>> {
        if self.file.object.local_file().is_some() {
            return Ok(Vec::new());
        }
        let ranges = self.chunks(&needed_columns(&self.request.projection, conditions)).filter_map(chunk_range);
        let ranges = ranges.filter(|range| range.end - range.start <= SMALL_COLUMN_BYTES).collect_vec();
        self.file.object.read_pieces(ranges, self.request.cache.as_deref()).await
    }

    /// Which of the selected rows pass.
    async fn narrow(&self, condition: Condition, selection: &RowSelection) -> Result<RowSelection> {
        let frames = self.decode(&condition.columns, &|_| condition.columns.len() == 1, selection).await?;
        let mut evaluator = Evaluator::new(condition);
        let mut masks = Vec::new();
        for frame in frames {
            masks.push(BooleanArray::new(evaluator.mask(&frame?)?, None));
            tokio::task::yield_now().await;
        }
        Ok(RowSelection::from_filters(&masks))
    }

    fn stored_fields(&self, columns: &[usize]) -> Vec<usize> {
        let field = |column| match self.layout.sources[column] {
            Source::Stored { field, .. } => Some(field),
            Source::Constant(_) => None,
        };
        columns.iter().filter_map(field).sorted().dedup().collect()
    }

    async fn decode(
        &self,
        columns: &[usize],
        takes_dictionary: &(dyn Fn(usize) -> bool + Sync),
        selection: &RowSelection,
    ) -> Result<Decoder> {
        let fields = self.stored_fields(columns);
        let leaves = fields.iter().flat_map(|field| self.file.leaves[*field].clone()).collect_vec();
        let mut reader = None;
        if !leaves.is_empty() {
            let (chunks, skips_pages) = self.fetch(&leaves, selection).await?;
            let schema = self.decoded_schema(columns, takes_dictionary);
            let (metadata, batch_rows) = (&self.file.metadata, self.request.batch_rows);
            let projection = ProjectionMask::leaves(metadata.file_metadata().schema_descr(), leaves);
            let build = || {
                if !skips_pages {
                    let stored = metadata.file_metadata().schema_descr();
                    let levels = parquet_to_arrow_field_levels(stored, projection, Some(schema.fields()))?;
                    let pages = GroupPages { metadata, group: self.metadata(), chunks: Arc::new(chunks), selection };
                    let selection = (selection.skipped_row_count() > 0).then(|| selection.clone());
                    return ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, batch_rows, selection);
                }
                let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
                let metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata), options)?;
                ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, metadata)
                    .with_row_groups(vec![self.index])
                    .with_projection(projection)
                    .with_batch_size(batch_rows)
                    .with_row_selection(selection.clone())
                    // The other policy decodes across short gaps, and would ask for pages that were not fetched.
                    .with_row_selection_policy(RowSelectionPolicy::Selectors)
                    .build()
            };
            reader = Some(build().map_err(|cause| explain(&self.file.object.location, cause))?);
        }
        Ok(Decoder {
            file: Arc::clone(&self.file),
            layout: Arc::clone(&self.layout),
            reader,
            columns: columns.to_vec(),
            fields,
            dictionaries: BTreeMap::new(),
            rows_left: selection.row_count(),
            batch_rows: self.request.batch_rows,
        })
    }

    fn decoded_schema(&self, columns: &[usize], takes_dictionary: &dyn Fn(usize) -> bool) -> Schema {
        let mut fields = self.file.schema.fields().iter().map(|field| Field::clone(field)).collect_vec();
        for &column in columns {
            if let Source::Stored { field, conversion: Conversion::To(Type::Text) } = self.layout.sources[&column]
                && *fields[field].data_type() == DataType::Utf8View
                && takes_dictionary(column)
                && is_all_dictionary(self.metadata().column(self.file.leaves[field].start))
            {
                fields[field].set_data_type(DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()));
            }
        }
        Schema::new(fields)
    }

    /// The bytes of the selected rows of some leaf columns, and whether any page was left out.
    async fn fetch(&self, leaves: &[usize], selection: &RowSelection) -> Result<(Chunks, bool)> {
        let object = &self.file.object;
        let page_index = self.file.metadata.offset_index().and_then(|index| index.get(self.index));
        let (mut ranges, mut skips_pages) = (Vec::new(), false);
        for &leaf in leaves {
            let whole = chunk_range(self.metadata().column(leaf)).filter(|range| range.end <= object.size);
            let whole = whole.ok_or_else(|| damaged(&object.location, "a column lies outside the file"))?;
            match page_index.and_then(|index| index.get(leaf)).map(|index| index.page_locations().as_slice()) {
                Some(pages @ [first, ..]) => {
                    let wanted = selection.scan_ranges(pages);
                    skips_pages |= wanted.len() < pages.len();
                    let dictionary = whole.start..first.offset as u64;
                    ranges.extend([dictionary].into_iter().chain(wanted).filter(|range| !range.is_empty()));
                }
                _ => ranges.push(whole),
            }
        }
        let bytes = ranges.iter().map(|range| (range.end - range.start) as usize).fold(0, usize::saturating_add);
        self.request.progress.bytes_read.add(bytes);
        if let Some(file) = object.local_file() {
            return Ok((Chunks::Local { file: Arc::clone(file), size: object.size }, skips_pages));
        }
        let _memory = self.request.reserve(bytes)?;
        let holds = |(start, bytes): &(u64, Bytes), range: &Range<u64>| {
            *start <= range.start && range.end <= start + bytes.len() as u64
        };
        ranges.retain(|range| !self.fetched.iter().any(|piece| holds(piece, range)));
        let mut pieces = object.read_pieces(ranges, self.request.cache.as_deref()).await?;
        pieces.extend(self.fetched.iter().cloned());
        pieces.sort_by_key(|(start, _)| *start);
        Ok((Chunks::Fetched { pieces, _memory }, skips_pages))
    }
}

fn chunk_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start.checked_add(u64::try_from(chunk.compressed_size()).ok()?)?)
}

/// A writer gives up on a dictionary that grows too large. The decoder would then build one for each batch, slowly.
fn is_all_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let is_dictionary = |encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
    match chunk.page_encoding_stats_mask() {
        Some(data_pages) => data_pages.encodings().all(is_dictionary),
        // A plain string takes four bytes for its length alone.
        None => chunk.encodings().any(is_dictionary) && chunk.uncompressed_size() / 4 <= chunk.num_values(),
    }
}

/// The selected rows of some columns, a batch at a time.
struct Decoder {
    file: Arc<ParquetFile>,
    layout: Arc<Layout>,
    /// Absent when all the columns are constants.
    reader: Option<ParquetRecordBatchReader>,
    columns: Vec<usize>,
    /// The field that each of the reader's arrays is.
    fields: Vec<usize>,
    /// By column, the last dictionary as it was decoded and as views.
    dictionaries: BTreeMap<usize, (ArrayRef, ArrayRef)>,
    rows_left: usize,
    batch_rows: usize,
}

impl Decoder {
    fn next_frame(&mut self) -> Result<Frame> {
        let location = &self.file.object.location;
        let (rows, stored) = match &mut self.reader {
            None => (self.rows_left.min(self.batch_rows), Vec::new()),
            // The decoder indexes without checks in places, so a damaged page can make it panic.
            Some(reader) => match catch_unwind(AssertUnwindSafe(|| reader.next())) {
                Ok(Some(Ok(batch))) => (batch.num_rows(), batch.columns().to_vec()),
                Ok(Some(Err(cause))) => return Err(damaged(location, cause)),
                Ok(None) => return Err(damaged(location, "a row group has fewer rows than it claims")),
                Err(_) => return Err(damaged(location, "a page cannot be decoded")),
            },
        };
        self.rows_left =
            self.rows_left.checked_sub(rows).ok_or_else(|| damaged(location, "a row group has extra rows"))?;

        let mut columns = BTreeMap::new();
        for &column in &self.columns {
            let array = match &self.layout.sources[&column] {
                Source::Constant(value) => Source::repeat(value, rows)?,
                Source::Stored { field, conversion } => {
                    let array = &stored[self.fields.partition_point(|other| other < field)];
                    match array.as_dictionary_opt::<Int32Type>() {
                        Some(array) => {
                            Arc::new(array.with_values(as_views(&mut self.dictionaries, column, array.values())?))
                        }
                        None => conversion
                            .apply(array)
                            .map_err(|error| self.file.in_column(self.file.schema.field(*field).name(), error))?,
                    }
                }
            };
            columns.insert(column, array);
        }
        Ok(Frame { rows, columns })
    }
}

fn as_views(known: &mut BTreeMap<usize, (ArrayRef, ArrayRef)>, column: usize, decoded: &ArrayRef) -> Result<ArrayRef> {
    if let Some((last, views)) = known.get(&column)
        && last.to_data().ptr_eq(&decoded.to_data())
    {
        return Ok(Arc::clone(views));
    }
    let views = cast(decoded, &DataType::Utf8View)?;
    known.insert(column, (Arc::clone(decoded), Arc::clone(&views)));
    Ok(views)
}

impl Iterator for Decoder {
    type Item = Result<Frame>;

    fn next(&mut self) -> Option<Result<Frame>> {
        (self.rows_left > 0).then(|| self.next_frame())
    }
}
