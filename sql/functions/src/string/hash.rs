//! Digests, checksums and ClickHouse's hashes.

use std::hash::Hasher;

use drumlin_types::{Result, Type, bail};
use md5::{Digest, Md5};
use ring::digest;
use xxhash_rust::{xxh3, xxh64};

use super::city;
use crate::arithmetic::{Wide, widen};
use crate::{Function, Registry, Typed};

/// The polynomial of CRC-32C, lowest bit first.
const CASTAGNOLI: u32 = 0x82F6_3B78;

pub(super) fn register(r: &mut Registry) {
    let algorithms = [
        ("sha1", &digest::SHA1_FOR_LEGACY_USE_ONLY),
        ("sha256", &digest::SHA256),
        ("sha384", &digest::SHA384),
        ("sha512", &digest::SHA512),
    ];
    for ty in ["text", "bytea"] {
        r.function(&format!("md5({ty}) -> text"), |c| c.map1(|bytes: &[u8]| hex::encode(Md5::digest(bytes))))
            .stays_a_call();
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

    declare_on_bytes(r, "crc32c", "int8", |c| {
        let step = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * CASTAGNOLI);
        c.map1(|bytes: &[u8]| i64::from(!bytes.iter().fold(!0, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), step))))
    });
    r.function("hashtext(text) -> int4", |c| c.map1(|bytes: &[u8]| jenkins(bytes) as i32));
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
    let value = match value.ty {
        Type::Date => crate::scalar("toUInt16", [value])?,
        Type::DateTime { precision: None, .. } | Type::Ipv4 => crate::scalar("toUInt32", [value])?,
        Type::Bool => crate::scalar("toUInt8", [value])?,
        Type::Double => Function::new("bits", |c| c.map1(f64::to_bits)).call([value], Type::UInt64),
        _ => value,
    };
    let Some((low, high)) = value.ty.integer_range() else {
        bail!(FEATURE_NOT_SUPPORTED, "{} is not supported for type {}", family.name, value.ty.name());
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

/// Bob Jenkins's lookup3, as PostgreSQL seeds it.
fn jenkins(bytes: &[u8]) -> u32 {
    fn add(state: &mut [u32; 3], block: &[u8; 12]) {
        state
            .iter_mut()
            .zip(block.as_chunks().0)
            .for_each(|(sum, word)| *sum = sum.wrapping_add(u32::from_le_bytes(*word)));
    }
    let mut state = [(0x9E37_79B9u32 + 3_923_095).wrapping_add(bytes.len() as u32); 3];
    let (blocks, rest) = bytes.as_chunks();
    for block in blocks {
        add(&mut state, block);
        for (round, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let [a, b, c] = [round % 3, (round + 1) % 3, (round + 2) % 3];
            state[a] = state[a].wrapping_sub(state[c]) ^ state[c].rotate_left(bits);
            state[c] = state[c].wrapping_add(state[b]);
        }
    }
    // The lowest byte of the last word is left empty.
    let mut last = [0; 12];
    rest.iter().enumerate().for_each(|(at, byte)| last[at + at / 8] = *byte);
    add(&mut state, &last);
    for (round, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (target, source) = ((round + 2) % 3, state[(round + 1) % 3]);
        state[target] = (state[target] ^ source).wrapping_sub(source.rotate_left(bits));
    }
    state[2]
}
