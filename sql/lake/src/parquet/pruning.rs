//! Rules out row groups by their statistics, and pages by the page index.

use std::slice;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use drumlin_types::{Type, import};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use super::row_group::RowGroup;
use super::{Conversion, Source};
use crate::scan::{Bounds, Predicate, Test};

/// A stored column whose statistics mean something for the table's column.
struct Statistics<'a> {
    converter: StatisticsConverter<'a>,
    leaf: usize,
    ty: &'a Type,
    has_usable_bounds: bool,
}

impl Statistics<'_> {
    /// The bounds of each of several sets of rows, which hold `rows` rows each.
    fn bounds(&self, mins: &ArrayRef, maxes: &ArrayRef, null_counts: &UInt64Array, rows: &[usize]) -> Vec<Bounds> {
        let [mins, maxes] = [mins, maxes].map(|array| import(array, self.ty).ok().filter(|_| self.has_usable_bounds));
        let bound = |array: &Option<ArrayRef>, index| {
            ScalarValue::try_from_array(array.as_ref().filter(|array| array.len() == rows.len())?, index).ok()
        };
        let null_counts = null_counts.iter().chain(std::iter::repeat(None));
        let bounds = rows.iter().zip(null_counts).enumerate().map(|(index, (&rows, nulls))| Bounds {
            min: bound(&mins, index),
            max: bound(&maxes, index),
            may_have_nulls: nulls != Some(0),
            may_have_values: nulls != Some(rows as u64),
        });
        bounds.collect()
    }
}

impl RowGroup {
    pub(super) fn may_match(&self) -> bool {
        self.request.predicate.may_match(&|column, test| self.bounds(column).is_none_or(|bounds| bounds.may_pass(test)))
    }

    fn bounds(&self, column: usize) -> Option<Bounds> {
        if let Source::Constant(value) = self.layout.sources.get(&column)? {
            return Some(Bounds::exactly(ScalarValue::try_from_array(value, 0).ok()?));
        }
        let statistics = self.statistics(column)?;
        let (converter, group) = (&statistics.converter, [self.metadata()]);
        let (mins, maxes) = (converter.row_group_mins(group).ok()?, converter.row_group_maxes(group).ok()?);
        statistics.bounds(&mins, &maxes, &converter.row_group_null_counts(group).ok()?, &[self.rows]).pop()
    }

    /// The rows of the pages that may hold a match. `None` stands for all of them.
    #[recursive::recursive]
    pub(super) fn matching_pages(&self, predicate: &Predicate) -> Option<RowSelection> {
        match predicate {
            Predicate::Unknown => None,
            Predicate::And(parts) => {
                parts.iter().filter_map(|part| self.matching_pages(part)).reduce(|all, next| all.intersection(&next))
            }
            Predicate::Or(parts) => {
                let parts: Option<Vec<_>> = parts.iter().map(|part| self.matching_pages(part)).collect();
                parts?.into_iter().reduce(|any, next| any.union(&next))
            }
            Predicate::Test { column, test } => self.passing_pages(*column, test),
        }
    }

    fn passing_pages(&self, column: usize, test: &Test) -> Option<RowSelection> {
        let statistics = self.statistics(column)?;
        let (values, offsets) = (self.file.metadata.column_index()?, self.file.metadata.offset_index()?);
        let pages = offsets.get(self.index)?.get(statistics.leaf)?.page_locations();
        if matches!(values.get(self.index)?.get(statistics.leaf)?, ColumnIndexMetaData::NONE) {
            return None;
        }
        let starts: Vec<usize> = pages.iter().map(|page| page.first_row_index as usize).chain([self.rows]).collect();
        let rows: Vec<usize> = starts.windows(2).map(|pair| pair[1].checked_sub(pair[0])).collect::<Option<_>>()?;
        if starts[0] != 0 {
            return None;
        }
        let (converter, group) = (&statistics.converter, slice::from_ref(&self.index));
        let mins = converter.data_page_mins(values, offsets, group).ok()?;
        let maxes = converter.data_page_maxes(values, offsets, group).ok()?;
        let null_counts = converter.data_page_null_counts(values, offsets, group).ok()?;
        let bounds = statistics.bounds(&mins, &maxes, &null_counts, &rows);
        let passing = bounds.iter().zip(starts.windows(2)).filter(|(bounds, _)| bounds.may_pass(test));
        Some(RowSelection::from_consecutive_ranges(passing.map(|(_, pair)| pair[0]..pair[1]), self.rows))
    }

    fn statistics(&self, column: usize) -> Option<Statistics<'_>> {
        let Source::Stored { field, conversion: Conversion::To(ty) } = self.layout.sources.get(&column)? else {
            return None;
        };
        let (stored, file) = (self.file.schema.field(*field), self.file.metadata.file_metadata());
        let converter = StatisticsConverter::try_new(stored.name(), &self.file.schema, file.schema_descr()).ok()?;
        let leaf = converter.parquet_column_index().filter(|leaf| *leaf == self.file.leaves[*field].start)?;

        // Writers that name no order compared everything as signed, bytes and unsigned integers too.
        let leaf_type = file.schema_descr().column(leaf);
        let is_signed_number = leaf_type.sort_order() == SortOrder::SIGNED
            && matches!(leaf_type.physical_type(), PhysicalType::INT32 | PhysicalType::INT64);
        let order = file.column_orders().and_then(|orders| orders.get(leaf));
        let is_ordered =
            matches!(order, Some(ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::SIGNED | SortOrder::UNSIGNED)))
                && !self
                    .metadata()
                    .column(leaf)
                    .statistics()
                    .is_some_and(|statistics| statistics.is_min_max_deprecated());
        let has_usable_bounds = (is_signed_number || is_ordered) && keeps_order(stored.data_type(), ty);
        Some(Statistics { converter: converter.with_missing_null_counts_as_zero(false), leaf, ty, has_usable_bounds })
    }
}

/// Whether converting stored values to `ty` leaves them in order.
fn keeps_order(stored: &DataType, ty: &Type) -> bool {
    match stored {
        DataType::Utf8View => *ty == Type::Text,
        DataType::BinaryView | DataType::FixedSizeBinary(_) => matches!(ty, Type::Bytea | Type::Uuid | Type::Text),
        DataType::Boolean => *ty == Type::Bool,
        DataType::Date32 | DataType::Timestamp(..) => matches!(ty.arrow(), DataType::Date32 | DataType::Timestamp(..)),
        DataType::Time32(_) | DataType::Time64(_) => matches!(ty, Type::Time(_)),
        _ => stored.is_numeric() && !stored.is_floating() && ty.is_number(),
    }
}
