//! UUIDs.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray};
use drumlin_types::Result;
use uuid::{Uuid, Variant};

use crate::{Call, Registry};

pub(crate) fn register(r: &mut Registry) {
    r.function("gen_random_uuid uuidv4 uuid_generate_v4 generateUUIDv4() -> uuid", |c| uuids(c, Uuid::new_v4))
        .volatile();
    r.function("uuidv7 generateUUIDv7() -> uuid", |c| uuids(c, Uuid::now_v7)).volatile();
    r.function("uuid_extract_version(uuid) -> int2", |c| {
        c.map1(|bytes: &[u8]| Some(standard(bytes)?.get_version_num() as i16))
    });
    r.function("uuid_extract_timestamp(uuid) -> timestamptz", |c| {
        c.map1(|bytes: &[u8]| {
            let uuid = standard(bytes).filter(|uuid| matches!(uuid.get_version_num(), 1 | 7))?;
            let (seconds, nanos) = uuid.get_timestamp()?.to_unix();
            i64::try_from(seconds).ok()?.checked_mul(1_000_000)?.checked_add(i64::from(nanos / 1000))
        })
    });
}

fn uuids(c: &Call, generate: fn() -> Uuid) -> Result<ArrayRef> {
    Ok(Arc::new(FixedSizeBinaryArray::try_from_iter((0..c.rows()).map(|_| generate().into_bytes()))?))
}

fn standard(bytes: &[u8]) -> Option<Uuid> {
    Uuid::from_slice(bytes).ok().filter(|uuid| uuid.get_variant() == Variant::RFC4122)
}
