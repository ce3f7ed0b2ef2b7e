//! Digests, checksums and ClickHouse's hashes.

use std::hash::Hasher;

use drumlin_types::{Result, Type, bail};
use md5::{Digest, Md5};
use ring::digest;
use xxhash_rust::{xxh3, xxh64};

use super::city;
use crate::arithmetic::{Wide, widen};
use crate::{Function, Registry, Typed};

pub(super) fn register(r: &mut Registry) {
    let algorithms = [
        ("sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY),
        ("sha256", &digest::SHA256),
        ("sha384", &digest::SHA384),
        ("sha512", &digest::SHA512),
    ];
    for ty in ["text", "bytea"] {
        r.function(&format!("md5({ty}) -> text"), |c| c.map1(|bytes: &[u8]| hex::encode(Md5::digest(bytes))));
        r.function(&format!("halfMD5({ty}) -> UInt64"), |c| {
            c.map1(|bytes: &[u8]| (u128::from_be_bytes(Md5::digest(bytes).into()) >> 64) as u64)
        });
        r.function(&format!("xxHash64({ty}) -> UInt64"), |c| c.map1(|bytes: &[u8]| xxh64::xxh64(bytes, 0)));
        r.function(&format!("xxh3({ty}) -> UInt64"), |c| c.map1(xxh3::xxh3_64));
    }
    for (name, algorithm) in algorithms {
        declare_on_bytes(r, name, "bytea", move |c| {
            c.map1(|bytes: &[u8]| digest::digest(algorithm, bytes).as_ref().to_vec())
        });
    }
    declare_on_bytes(r, "crc32", "int8", |c| {
        c.map1(|bytes: &[u8]| {
            let mut checksum = flate2::Crc::new();
            checksum.update(bytes);
            i64::from(checksum.sum())
        })
    });

    r.rewrite("intHash64(any) -> UInt64", |mut args| hash_value(&CITY, args.remove(0)));
    for family in [&CITY, &SIP] {
        r.rewrite(&format!("{}(variadic any) -> UInt64", family.name), |args| hash_all(family, args));
    }
}

/// Declares a function of `bytea` that, as in ClickHouse, also takes text. An untyped literal is read as `bytea`.
fn declare_on_bytes(
    r: &mut Registry,
    name: &'static str,
    result: &str,
    kernel: impl Fn(&crate::Call) -> Result<arrow::array::ArrayRef> + Send + Sync + 'static,
) {
    r.function(&format!("{name}(bytea) -> {result}"), kernel);
    r.rewrite(&format!("{name}(any) -> {result}"), move |args| match &args[0].ty {
        ty if ty.is_string() => {
            crate::scalar(name, [crate::scalar("convert_to", [args[0].clone(), Typed::unknown("UTF8")])?])
        }
        other => Err(crate::resolve::undefined(name, std::slice::from_ref(other))),
    });
}

/// One of ClickHouse's hashes of any number of values.
struct Family {
    name: &'static str,
    of_bytes: fn(&[u8]) -> u64,
    /// Of an integer's bits, given how many bytes its type has.
    of_integer: fn(u64, usize) -> u64,
    combine: fn(u64, u64) -> u64,
}

static CITY: Family =
    Family { name: "cityHash64", of_bytes: city::hash, of_integer: |bits, _| mix(bits), combine: city::combine };

static SIP: Family = Family {
    name: "sipHash64",
    of_bytes: sip,
    of_integer: |bits, width| sip(&bits.to_le_bytes()[..width]),
    combine: |first, second| sip([first.to_le_bytes(), second.to_le_bytes()].as_flattened()),
};

fn hash_all(family: &'static Family, args: Vec<Typed>) -> Result<Typed> {
    let combine = Function::new(&format!("{}_combine", family.name), |c| c.map2(family.combine));
    let mut hashes = args.into_iter().map(|arg| hash_value(family, arg.or_text()?)).collect::<Result<Vec<_>>>()?;
    Ok(hashes
        .split_off(1)
        .into_iter()
        .fold(hashes.remove(0), |first, second| combine.call([first, second], Type::UInt64)))
}

fn hash_value(family: &'static Family, value: Typed) -> Result<Typed> {
    if value.ty.is_string() || value.ty == Type::Bytea {
        return Ok(Function::new(family.name, |c| c.map1(family.of_bytes)).call([value], Type::UInt64));
    }
    let Some((low, high)) = value.ty.integer_range() else {
        bail!(FEATURE_NOT_SUPPORTED, "{} takes integers and strings, not type {}", family.name, value.ty.name());
    };
    let width = (high - low).count_ones() as usize / 8;
    let function = Function::new(&format!("{}_of{width}", family.name), move |c| {
        c.map1(|Wide(value)| (family.of_integer)((value & (high - low)) as u64, width))
    });
    Ok(function.call([widen(value)?], Type::UInt64))
}

/// MurmurHash3's finalizer, behind ClickHouse's salt.
fn mix(value: u64) -> u64 {
    let fold = |value: u64| value ^ (value >> 33);
    fold(
        fold(fold(value ^ 0x4CF2_D2BA_AE6D_A887).wrapping_mul(0xFF51_AFD7_ED55_8CCD))
            .wrapping_mul(0xC4CE_B9FE_1A85_EC53),
    )
}

#[expect(deprecated, reason = "its successor is not bound to SipHash-2-4")]
fn sip(bytes: &[u8]) -> u64 {
    let mut hasher = std::hash::SipHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
