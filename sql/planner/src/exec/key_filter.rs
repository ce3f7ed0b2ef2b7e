//! Conditions that a join makes of the keys of one side, for the scans under the other.
//!
//! They are hints: a condition may pass a row that matches nothing, and a scan may ignore it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{cast, max, min, take};
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::{Result as PlanResult, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, DynamicFilterPhysicalExpr, InListExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, conjunction};
use datafusion::physical_plan::filter_pushdown::{ChildFilterPushdownResult, ChildPushdownResult, FilterPushdownPhase};
use drumlin_types::Result;
use parking_lot::Mutex;

use crate::planning::Plan;

/// Up to so many keys are listed, which lets indexes skip granules.
const LISTED_KEYS_MAX: usize = 512;
/// Integers get a bit each if they span no more than this.
const SPAN_BITS_MAX: u64 = 1 << 26;
/// Other keys are hashed to a bitmap that is mostly empty, unless there are too many for it to stay in the cache.
const BITS_PER_HASHED_KEY: usize = 16;
const HASHED_KEYS_MAX: usize = 1 << 20;

/// The conditions that joins have given one scan. It reads them when it starts.
pub(crate) struct ScanFilter {
    pub schema: SchemaRef,
    shared: Arc<DynamicFilterPhysicalExpr>,
    conditions: Mutex<Vec<PhysicalExprRef>>,
}

impl ScanFilter {
    /// Also gives the scan that obeys it. Nothing if the scan takes no such filter.
    pub fn attach(scan: &Plan, options: &ConfigOptions) -> Result<Option<(Plan, Arc<Self>)>> {
        let schema = scan.schema();
        let column = |(position, field): (usize, &Arc<arrow::datatypes::Field>)| {
            Arc::new(Column::new(field.name(), position)) as PhysicalExprRef
        };
        let columns = schema.fields().iter().enumerate().map(column).collect();
        let shared = Arc::new(DynamicFilterPhysicalExpr::new(columns, lit(true)));
        let offer = ChildFilterPushdownResult { filter: shared.clone(), child_results: Vec::new() };
        let offer = ChildPushdownResult { parent_filters: vec![offer], self_filters: Vec::new() };
        let taken = scan.handle_child_pushdown_result(FilterPushdownPhase::Post, offer, options)?.updated_node;
        Ok(taken.map(|scan| (scan, Arc::new(Self { schema, shared, conditions: Mutex::default() }))))
    }

    /// Wants only rows whose `key`, an expression over the scan's result, is among `keys`.
    pub fn restrict(&self, key: &PhysicalExprRef, keys: &KeySummary) -> Result<()> {
        let mut conditions = self.conditions.lock();
        if let Some((least, greatest)) = &keys.bounds {
            for (operator, bound) in [(Operator::GtEq, least), (Operator::LtEq, greatest)] {
                conditions.push(Arc::new(BinaryExpr::new(Arc::clone(key), operator, lit(bound.clone()))));
            }
        }
        match &keys.members {
            Members::Unknown => {}
            Members::Listed(values) if values.is_empty() => conditions.push(lit(false)),
            Members::Listed(values) => {
                let list = InListExpr::try_new_from_array(Arc::clone(key), Arc::clone(values), false, &self.schema)?;
                conditions.push(Arc::new(list));
            }
            Members::Marked(bitmap) => {
                conditions.push(Arc::new(IsMarked { key: Arc::clone(key), bitmap: Arc::clone(bitmap) }));
            }
        }
        Ok(self.shared.update(conjunction(conditions.iter().cloned()))?)
    }
}

/// What is worth telling of a set of keys.
pub(crate) struct KeySummary {
    bounds: Option<(ScalarValue, ScalarValue)>,
    members: Members,
}

enum Members {
    Unknown,
    Listed(ArrayRef),
    Marked(Arc<Bitmap>),
}

impl KeySummary {
    /// `keys` may repeat, and their NULLs match nothing.
    pub fn of(keys: &ArrayRef) -> Result<Self> {
        if keys.len() <= LISTED_KEYS_MAX || keys.null_count() == keys.len() {
            let known =
                UInt32Array::from_iter_values((0..keys.len() as u32).filter(|row| keys.is_valid(*row as usize)));
            return Ok(Self { bounds: None, members: Members::Listed(take(keys, &known, None)?) });
        }
        let integers = as_integers(keys)?;
        let ends = integers.as_ref().map(|all| all.as_primitive::<Int64Type>()).and_then(|all| min(all).zip(max(all)));
        let bound = |value: i64| ScalarValue::from(value).cast_to(keys.data_type());
        let bounds = ends
            .map(|(least, greatest)| Ok::<_, drumlin_types::Error>((bound(least)?, bound(greatest)?)))
            .transpose()?;
        let (least, bits) = match ends {
            Some((least, greatest)) if greatest.abs_diff(least) < SPAN_BITS_MAX => {
                (Some(least), greatest.abs_diff(least) as usize + 1)
            }
            _ if keys.len() <= HASHED_KEYS_MAX => (None, (keys.len() * BITS_PER_HASHED_KEY).next_power_of_two()),
            _ => return Ok(Self { bounds, members: Members::Unknown }),
        };
        let bitmap = Bitmap::of(keys, least, bits)?;
        let is_selective = bitmap.bits.count_set_bits() * 3 < bits * 2;
        Ok(Self { bounds, members: if is_selective { Members::Marked(Arc::new(bitmap)) } else { Members::Unknown } })
    }
}

fn as_integers(keys: &ArrayRef) -> Result<Option<ArrayRef>> {
    let fits = keys.data_type().is_signed_integer() || matches!(keys.data_type(), DataType::Timestamp(..));
    Ok(fits.then(|| cast(keys, &DataType::Int64)).transpose()?)
}

#[derive(Debug)]
struct Bitmap {
    /// The integer that the first bit stands for. Without one, bits stand for hashes.
    least: Option<i64>,
    bits: BooleanBuffer,
}

impl Bitmap {
    fn of(keys: &ArrayRef, least: Option<i64>, length: usize) -> Result<Self> {
        let mut bits = BooleanBufferBuilder::new(length);
        bits.append_n(length, false);
        for (row, position) in positions(keys, least, length)?.iter().enumerate() {
            if keys.is_valid(row) {
                bits.set_bit(*position as usize, true);
            }
        }
        Ok(Self { least, bits: bits.finish() })
    }

    fn test(&self, keys: &ArrayRef) -> Result<BooleanArray> {
        let (positions, bytes) = (positions(keys, self.least, self.bits.len())?, self.bits.values());
        let is_set =
            |position: u64| bytes.get((position / 8) as usize).is_some_and(|byte| byte >> (position % 8) & 1 == 1);
        let found = BooleanBuffer::collect_bool(positions.len(), |row| is_set(positions[row]));
        Ok(BooleanArray::new(found, keys.nulls().cloned()))
    }
}

/// The bit of each key in a bitmap of this `length`. An integer outside its span lies past the end.
fn positions(keys: &ArrayRef, least: Option<i64>, length: usize) -> Result<ScalarBuffer<u64>> {
    if let Some(least) = least {
        let integers = cast(keys, &DataType::Int64)?;
        return Ok(integers
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .map(|key| key.wrapping_sub(least) as u64)
            .collect());
    }
    let mut hashes = vec![0; keys.len()];
    create_hashes([keys], &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes.into_iter().map(|hash| hash & (length as u64 - 1)).collect())
}

#[derive(Debug)]
struct IsMarked {
    key: PhysicalExprRef,
    bitmap: Arc<Bitmap>,
}

impl PartialEq for IsMarked {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.bitmap, &other.bitmap) && self.key.eq(&other.key)
    }
}

impl Eq for IsMarked {}

impl Hash for IsMarked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl fmt::Display for IsMarked {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} IN join keys", self.key)
    }
}

impl PhysicalExpr for IsMarked {
    fn data_type(&self, _schema: &Schema) -> PlanResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _schema: &Schema) -> PlanResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> PlanResult<ColumnarValue> {
        let keys = self.key.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(Arc::new(self.bitmap.test(&keys)?)))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.key]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<PhysicalExprRef>) -> PlanResult<PhysicalExprRef> {
        Ok(Arc::new(Self { key: Arc::clone(&children[0]), bitmap: Arc::clone(&self.bitmap) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
