//! Digests and checksums.

use md5::{Digest, Md5};
use ring::digest;
use xxhash_rust::{xxh3, xxh64};

use crate::Registry;
use crate::arithmetic::Wide;

pub(super) fn register(r: &mut Registry) {
    for ty in ["text", "bytea"] {
        r.function(&format!("md5({ty}) -> text"), |c| c.map1(|bytes: &[u8]| hex::encode(Md5::digest(bytes))));
        r.function(&format!("halfMD5({ty}) -> UInt64"), |c| {
            c.map1(|bytes: &[u8]| (u128::from_be_bytes(Md5::digest(bytes).into()) >> 64) as u64)
        });
        r.function(&format!("xxHash64({ty}) -> UInt64"), |c| c.map1(|bytes: &[u8]| xxh64::xxh64(bytes, 0)));
        r.function(&format!("xxh3({ty}) -> UInt64"), |c| c.map1(xxh3::xxh3_64));
    }
    let algorithms = [
        ("sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY),
        ("sha256", &digest::SHA256),
        ("sha384", &digest::SHA384),
        ("sha512", &digest::SHA512),
    ];
    for ty in ["text", "bytea"] {
        for (name, algorithm) in algorithms {
            r.function(&format!("{name}({ty}) -> bytea"), move |c| {
                c.map1(|bytes: &[u8]| digest::digest(algorithm, bytes).as_ref().to_vec())
            });
        }
        r.function(&format!("crc32({ty}) -> int8"), |c| {
            c.map1(|bytes: &[u8]| {
                let mut checksum = flate2::Crc::new();
                checksum.update(bytes);
                i64::from(checksum.sum())
            })
        });
    }
    for ty in ["int8", "UInt64"] {
        r.function(&format!("intHash64({ty}) -> UInt64"), |c| c.map1(|Wide(value)| mix(value as u64)));
    }
}

/// MurmurHash3's finalizer, behind ClickHouse's salt.
fn mix(value: u64) -> u64 {
    let fold = |value: u64| value ^ (value >> 33);
    fold(
        fold(fold(value ^ 0x4CF2_D2BA_AE6D_A887).wrapping_mul(0xFF51_AFD7_ED55_8CCD))
            .wrapping_mul(0xC4CE_B9FE_1A85_EC53),
    )
}
