//! UUIDs.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray};
use drumlin_types::Result;
use drumlin_types::datetime::DAY;
use uuid::{Uuid, Variant};

use crate::{Call, Registry};

/// Version 1 counts tenths of a microsecond from 15 October 1582.
const GREGORIAN_EPOCH: i64 = -141_427 * DAY;

pub(crate) fn register(r: &mut Registry) {
    r.function("gen_random_uuid uuidv4 uuid_generate_v4 generateUUIDv4() -> uuid", |c| uuids(c, Uuid::new_v4))
        .volatile();
    r.function("uuidv7 generateUUIDv7() -> uuid", |c| uuids(c, Uuid::now_v7)).volatile();
    r.function("uuid_extract_version(uuid) -> int2", |c| {
        c.map1(|bytes: &[u8]| Some(standard(bytes)?.get_version_num() as i16))
    });
    r.function("uuid_extract_timestamp(uuid) -> timestamptz", |c| c.map1(|bytes: &[u8]| timestamp(standard(bytes)?)));
}

/// The `uuid` crate's own timestamps cannot lie before 1970.
fn timestamp(uuid: Uuid) -> Option<i64> {
    let (first, second, third, _) = uuid.as_fields();
    let [first, second, third] = [first.into(), second.into(), i64::from(third & 0xfff)];
    match uuid.get_version_num() {
        1 => Some((third << 48 | second << 32 | first) / 10 + GREGORIAN_EPOCH),
        7 => Some((first << 16 | second) * 1000),
        _ => None,
    }
}

fn uuids(c: &Call, generate: fn() -> Uuid) -> Result<ArrayRef> {
    Ok(Arc::new(FixedSizeBinaryArray::try_from_iter((0..c.rows()).map(|_| generate().into_bytes()))?))
}

fn standard(bytes: &[u8]) -> Option<Uuid> {
    Uuid::from_slice(bytes).ok().filter(|uuid| uuid.get_variant() == Variant::RFC4122)
}
