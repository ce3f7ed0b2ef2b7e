//! Finding and fetching single rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use hashbrown::HashMap;

use super::StoredColumn;
use super::pages::PageReader;
use crate::encoding::ordinal::Number;
use crate::format::{Extremes, Form};
use crate::index::unique;
use crate::rows::{concat_arrays, conform, take_rows};
use crate::{
    ColumnId, Error, Filter, IndexKind, Part, Result, Rows, SegmentFilter, SegmentReader, Selection, TableLayout, Test,
    Verdict, comparable_keys,
};

impl Part {
    /// The given rows, in the given order.
    pub fn fetch(&self, layout: &Arc<TableLayout>, columns: &[ColumnId], rows: &[u32]) -> Result<Rows> {
        let mut sorted = rows.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        if sorted.last().is_some_and(|&last| last >= self.rows()) {
            return Err(Error::Invalid(format!("{self:?} has no such row")));
        }
        let mut pieces = vec![vec![]; columns.len()];
        let mut current: Option<SegmentReader> = None;
        let mut rest = sorted.as_slice();
        while let Some(&row) = rest.first() {
            let (segment, granule, _) = self.locate(row);
            let first = segment.first_row(granule);
            let inside = rest.partition_point(|&row| ((row - first) as usize) < segment.granule_rows(granule));
            let selection = Selection::Rows(rest[..inside].iter().map(|row| row - first).collect());
            rest = &rest[inside..];
            current.take_if(|reader| !Arc::ptr_eq(reader.segment(), segment));
            let reader = current.get_or_insert_with(|| SegmentReader::new(segment.clone(), layout.clone()));
            for (&column, pieces) in columns.iter().zip(&mut pieces) {
                pieces.push(reader.read_array(column, granule, &selection)?);
            }
        }
        let order = || rows.iter().map(|row| sorted.partition_point(|other| other < row) as u32).collect();
        let columns = columns.iter().zip(pieces).map(|(&column, pieces)| {
            let values = concat_arrays(&pieces, layout.data_type(column)?)?;
            Ok((column, if rows == sorted { values } else { take_rows(&values, order())? }))
        });
        Rows::new(rows.len(), columns.collect::<Result<_>>()?)
    }

    /// The rows, deleted ones too, whose `columns` equal one of `keys`: pairs of the key's position and the row.
    /// `keys` has one array for each column. A key that holds a NULL matches nothing.
    pub fn lookup(
        &self,
        layout: &Arc<TableLayout>,
        columns: &[ColumnId],
        keys: &[ArrayRef],
    ) -> Result<Vec<(usize, u32)>> {
        let typed = columns.iter().zip(keys).map(|(&id, key)| conform(key.clone(), layout.data_type(id)?));
        let keys = typed.collect::<Result<Vec<_>>>()?;
        let candidates = self.candidates(layout, columns, &keys)?;
        if candidates.is_empty() {
            return Ok(vec![]);
        }
        let stored = self.fetch(layout, columns, &candidates)?;
        let stored = comparable_keys(&stored.columns().iter().map(|(_, array)| array.clone()).collect::<Vec<_>>())?;
        let mut rows_by_key: HashMap<&[u8], Vec<u32>> = HashMap::new();
        stored.iter().zip(candidates).for_each(|(key, row)| rows_by_key.entry(key.data()).or_default().push(row));
        let mut found = vec![];
        for (position, key) in comparable_keys(&keys)?.iter().enumerate() {
            if let Some(rows) = rows_by_key.get(key.data())
                && keys.iter().all(|column| column.is_valid(position))
            {
                found.extend(rows.iter().map(|&row| (position, row)));
            }
        }
        Ok(found)
    }

    /// Ascending rows, among which are all that hold one of the keys.
    fn candidates(&self, layout: &Arc<TableLayout>, columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Vec<u32>> {
        let index = layout.indexes.iter().find(|index| index.kind == IndexKind::Unique && index.columns == columns);
        let (mut hashes, mut filter, mut rows) = (None, None, vec![]);
        let ordinals = keys.first().and_then(sorted_ordinals);
        let is_sort_key = self.is_sorted_by(layout) && layout.plain_key_prefix().take(1).eq(columns.iter().copied());
        for segment in self.segments() {
            if let Some(ordinals) = &ordinals
                && let Some(column) = segment.column(layout, columns[0])?
                && let Some(granules) = granules_around(&column, ordinals)
                && (is_sort_key || granules.is_empty())
            {
                let mut pages = PageReader::new(column);
                for (granule, wanted) in granules {
                    let (stored, nulls) = pages.ordinals(granule, None)?;
                    // NULLs come last.
                    let stored = &stored[..stored.len() - nulls.map_or(0, |nulls| nulls.null_count())];
                    let first = segment.first_row(granule);
                    for ordinal in wanted {
                        let equal = stored.partition_point(|other| other < ordinal)
                            ..stored.partition_point(|other| other <= ordinal);
                        rows.extend(equal.map(|row| first + row as u32));
                    }
                }
                continue;
            }
            if let Some(entry) = index.and_then(|index| segment.index_entry(index)) {
                let hashes = match &mut hashes {
                    Some(hashes) => hashes,
                    none => none.insert(unique::sorted_hashes(keys)?),
                };
                rows.extend(unique::find(segment, &entry.extent, hashes)?);
                continue;
            }
            let filter = match &mut filter {
                Some(filter) => filter,
                none => none.insert(each_column_matches(columns, keys)?),
            };
            let filter = SegmentFilter::new(segment, layout, filter, true)?;
            let mut reader = SegmentReader::new(segment.clone(), layout.clone());
            for granule in (0..segment.granules()).filter(|&granule| filter.verdicts()[granule] != Verdict::None) {
                let first = segment.first_row(granule);
                match reader.select(&filter, granule, Selection::All)? {
                    Selection::All => rows.extend(first..first + segment.granule_rows(granule) as u32),
                    Selection::Rows(selected) => rows.extend(selected.iter().map(|row| first + row)),
                }
            }
        }
        Ok(rows)
    }
}

/// `None` unless equal values have equal ordinals. A NULL adds an arbitrary one.
fn sorted_ordinals(keys: &ArrayRef) -> Option<Vec<i64>> {
    let (number, mut ordinals) = (Number::of(keys.data_type())?, vec![]);
    if keys.data_type().is_floating() || !number.append_ordinals(keys, &mut ordinals) {
        return None;
    }
    ordinals.sort_unstable();
    ordinals.dedup();
    Some(ordinals)
}

/// The granules whose bounds enclose some of the ordinals, each with those. It costs far less than binding a filter.
fn granules_around<'a>(column: &StoredColumn, sorted: &'a [i64]) -> Option<Vec<(usize, &'a [i64])>> {
    let (Form::Numbers, Extremes::Integers(bounds)) = (column.head().form, &column.head().granules.extremes) else {
        return None;
    };
    let enclosed = |(granule, (min, max)): (usize, &(i64, i64))| {
        let inside = sorted.get(sorted.partition_point(|key| key < min)..sorted.partition_point(|key| key <= max))?;
        (!inside.is_empty()).then_some((granule, inside))
    };
    Some(bounds.iter().enumerate().filter_map(enclosed).collect())
}

fn each_column_matches(columns: &[ColumnId], keys: &[ArrayRef]) -> Result<Filter> {
    let test = |(&column, values)| Ok(Filter::Column { column, test: Test::one_of(values)?, negated: false });
    columns.iter().zip(keys).map(test).collect::<Result<_>>().map(Filter::And)
}
