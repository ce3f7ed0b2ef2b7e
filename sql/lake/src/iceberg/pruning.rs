//! Rules out manifests and files. A partition value is turned back into bounds on the column that it was made from.

use chrono::{DateTime, Months};
use datafusion::common::ScalarValue;

use super::manifest::{Entry, Manifest, PartitionSummary};
use super::metadata::PartitionSpec;
use super::schema::{Field, MICROSECONDS_PER_DAY, Primitive, integer};
use crate::scan::{Bounds, Predicate, Test};

const MICROSECONDS_PER_HOUR: i64 = 3_600_000_000;

/// A query's predicate over the top-level fields of a schema.
pub(super) struct Pruner<'a> {
    pub predicate: &'a Predicate,
    pub fields: &'a [Field],
}

impl Pruner<'_> {
    pub fn keeps_manifest(&self, manifest: &Manifest, spec: &PartitionSpec) -> bool {
        self.predicate
            .may_match(&|column, test| partitions_may_pass(&self.fields[column], spec, &manifest.partitions, test))
    }

    pub fn keeps_file(&self, file: &Entry, spec: &PartitionSpec) -> bool {
        let summary = |value: &Option<Vec<u8>>| PartitionSummary {
            has_null: value.is_none(),
            lower: value.clone(),
            upper: value.clone(),
        };
        let summaries: Vec<_> = file.partition.values.iter().map(summary).collect();
        self.predicate.may_match(&|column, test| {
            let field = &self.fields[column];
            let is_null_partition = (spec.fields.iter().zip(&file.partition.values)).any(|(partition, value)| {
                partition.source_id == Some(field.id)
                    && value.is_none()
                    && Transform::parse(&partition.transform).is_some()
            });
            (!is_null_partition || matches!(test, Test::IsNull))
                && partitions_may_pass(field, spec, &summaries, test)
                && column_bounds(field, file).is_none_or(|bounds| bounds.may_pass(test))
        })
    }
}

fn column_bounds(field: &Field, file: &Entry) -> Option<Bounds> {
    let (primitive, statistics) = (field.primitive()?, file.statistics.get(&field.id)?);
    Some(Bounds {
        min: statistics.lower.as_ref().and_then(|bytes| primitive.decode(bytes)),
        max: statistics.upper.as_ref().and_then(|bytes| primitive.decode(bytes)),
        may_have_nulls: statistics.nulls != Some(0),
        may_have_values: statistics.nulls != Some(file.rows),
    })
}

fn partitions_may_pass(field: &Field, spec: &PartitionSpec, summaries: &[PartitionSummary], test: &Test) -> bool {
    let Some(primitive) = field.primitive() else { return true };
    let mut partitions =
        spec.fields.iter().zip(summaries).filter(|(partition, _)| partition.source_id == Some(field.id));
    partitions.all(|(partition, summary)| {
        Transform::parse(&partition.transform).is_none_or(|transform| transform.may_pass(primitive, summary, test))
    })
}

/// Those that prune. Each gives NULL for NULL and for nothing else.
#[derive(Clone, Copy)]
enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Months(i64),
    Microseconds(i64),
}

impl Transform {
    fn parse(name: &str) -> Option<Self> {
        let argument =
            |prefix| name.strip_prefix(prefix)?.strip_suffix(']')?.trim().parse().ok().filter(|number| *number > 0);
        match name {
            "identity" => Some(Self::Identity),
            "year" => Some(Self::Months(12)),
            "month" => Some(Self::Months(1)),
            "day" => Some(Self::Microseconds(MICROSECONDS_PER_DAY)),
            "hour" => Some(Self::Microseconds(MICROSECONDS_PER_HOUR)),
            _ => argument("bucket[").map(Self::Bucket).or(argument("truncate[").map(Self::Truncate)),
        }
    }

    fn may_pass(self, source: &Primitive, summary: &PartitionSummary, test: &Test) -> bool {
        let (lower, upper) = (summary.lower.as_deref(), summary.upper.as_deref());
        if let (Self::Bucket(count), Test::In(values)) = (self, test) {
            let buckets = lower.and_then(integer).unwrap_or(0)..=upper.and_then(integer).unwrap_or(i64::MAX);
            let in_range = |hash: u32| buckets.contains(&((hash & i32::MAX as u32) % count).into());
            return values.iter().any(|value| hash(source, value).is_none_or(in_range));
        }
        let (min, max) =
            (lower.and_then(|value| self.least(source, value)), upper.and_then(|value| self.greatest(source, value)));
        Bounds { min, max, may_have_nulls: summary.has_null, ..Bounds::UNKNOWN }.may_pass(test)
    }

    /// No value of the source column that gives `value` is less than this.
    fn least(self, source: &Primitive, value: &[u8]) -> Option<ScalarValue> {
        match self {
            Self::Identity | Self::Truncate(_) => source.decode(value),
            Self::Bucket(_) => None,
            Self::Months(_) | Self::Microseconds(_) => {
                // Iceberg's Java library once rounded times before 1970 up, into the next partition.
                let period = integer(value)?;
                source.instant(self.start(if period <= 0 { period.checked_sub(1)? } else { period })?)
            }
        }
    }

    /// No value of the source column that gives `value` is greater than this.
    fn greatest(self, source: &Primitive, value: &[u8]) -> Option<ScalarValue> {
        match (self, source.decode(value)) {
            (Self::Identity, value) => value,
            (Self::Bucket(_), _) => None,
            (Self::Months(_) | Self::Microseconds(_), _) => {
                source.instant(self.start(integer(value)?.checked_add(1)?)?.checked_sub(1)?)
            }
            (Self::Truncate(width), value) => match value? {
                ScalarValue::Int32(Some(start)) => Some(start.checked_add_unsigned(width - 1)?.into()),
                ScalarValue::Int64(Some(start)) => Some(start.checked_add((width - 1).into())?.into()),
                ScalarValue::Decimal128(Some(start), precision, scale) => {
                    Some(ScalarValue::Decimal128(Some(start.checked_add((width - 1).into())?), precision, scale))
                }
                ScalarValue::Utf8View(Some(mut prefix)) => {
                    let after_last = char::from_u32(u32::from(prefix.pop()?) + 1)?;
                    prefix.push(after_last);
                    Some(ScalarValue::Utf8View(Some(prefix)))
                }
                _ => None,
            },
        }
    }

    /// The first microsecond of a period, which counts from 1970.
    fn start(self, period: i64) -> Option<i64> {
        match self {
            Self::Microseconds(length) => period.checked_mul(length),
            Self::Months(length) => {
                let months = Months::new(period.checked_mul(length)?.unsigned_abs().try_into().ok()?);
                let shift = if period < 0 { DateTime::checked_sub_months } else { DateTime::checked_add_months };
                Some(shift(DateTime::UNIX_EPOCH, months)?.timestamp_micros())
            }
            _ => None,
        }
    }
}

/// The hash that `bucket` is defined on.
fn hash(source: &Primitive, value: &ScalarValue) -> Option<u32> {
    if value.data_type() != source.sql().ok()?.arrow() {
        return None;
    }
    let bytes = match value {
        ScalarValue::Int32(Some(number)) | ScalarValue::Date32(Some(number)) => {
            i64::from(*number).to_le_bytes().to_vec()
        }
        ScalarValue::Int64(Some(number))
        | ScalarValue::Time64Microsecond(Some(number))
        | ScalarValue::TimestampMicrosecond(Some(number), _) => number.to_le_bytes().to_vec(),
        ScalarValue::Decimal128(Some(number), ..) => num_bigint::BigInt::from(*number).to_signed_bytes_be(),
        ScalarValue::Utf8View(Some(text)) => text.clone().into_bytes(),
        ScalarValue::BinaryView(Some(bytes)) | ScalarValue::FixedSizeBinary(_, Some(bytes)) => bytes.clone(),
        _ => return None,
    };
    murmur3::murmur3_32(&mut bytes.as_slice(), 0).ok()
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::Operator;

    use super::*;

    fn may_pass(transform: &str, source: &Primitive, value: &[u8], test: Test) -> bool {
        let summary = PartitionSummary { has_null: false, lower: Some(value.to_vec()), upper: Some(value.to_vec()) };
        Transform::parse(transform).unwrap().may_pass(source, &summary, &test)
    }

    #[test]
    fn hashes_are_those_of_the_specification() {
        let decimal = Primitive::Decimal { precision: 4, scale: 2 };
        assert_eq!(hash(&Primitive::Int, &34.into()), Some(2_017_239_379));
        assert_eq!(hash(&decimal, &ScalarValue::Decimal128(Some(1420), 4, 2)), Some(-500_754_589_i32 as u32));
        assert_eq!(hash(&Primitive::String, &ScalarValue::Utf8View(Some("iceberg".into()))), Some(1_210_000_089));
    }

    #[test]
    fn a_month_holds_its_first_and_last_day() {
        let day = |days| Test::In(vec![ScalarValue::Date32(Some(days))]);
        let passes = [30, 31, 58, 59].map(|days| may_pass("month", &Primitive::Date, &1_i32.to_le_bytes(), day(days)));
        assert_eq!(passes, [false, true, true, false]);
    }

    #[test]
    fn a_truncated_value_stands_for_all_that_start_with_it() {
        let above = |text: &str| Test::Compare(Operator::Gt, ScalarValue::Utf8View(Some(text.into())));
        assert!(may_pass("truncate[2]", &Primitive::String, "яб".as_bytes(), above("яблоко")));
        assert!(!may_pass("truncate[2]", &Primitive::String, "яб".as_bytes(), above("яг")));
        let passes = [-11, -10, -1, 0].map(|id: i64| {
            may_pass("truncate[10]", &Primitive::Long, &(-10_i64).to_le_bytes(), Test::In(vec![id.into()]))
        });
        assert_eq!(passes, [false, true, true, false]);
    }
}
