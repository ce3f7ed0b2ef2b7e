//! Byte strings, and their encodings as text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use drumlin_types::{Error, Result, Type, bail, error, into_utf8};
use itertools::Itertools;
use memchr::memmem;

use super::edit::{overlay_ranges, substring_range};
use crate::arithmetic::Wide;
use crate::{Registry, Typed, scalar};

/// PostgreSQL breaks base64 into lines of so many characters.
const BASE64_LINE_LENGTH: usize = 76;

pub(super) fn register(r: &mut Registry) {
    r.function("length octet_length(bytea) -> int4", |c| c.map1(|bytes: &[u8]| bytes.len() as i32));
    r.function("bit_length(bytea) -> int4", |c| c.map1(|bytes: &[u8]| (bytes.len() as i32).saturating_mul(8)));
    r.function("bit_count(bytea) -> int8", |c| {
        c.map1(|bytes: &[u8]| bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())
    });
    r.function("|| byteacat(bytea, bytea) -> bytea", |c| c.map2(|left: &[u8], right: &[u8]| [left, right].concat()));
    r.function("reverse(bytea) -> bytea", |c| c.map1(|bytes: &[u8]| bytes.iter().rev().copied().collect_vec()));
    r.function("substr substring(bytea, int4) -> bytea", |c| {
        c.map2(|bytes: &[u8], start: i32| substring(bytes, start, None))
    });
    r.function("substr substring(bytea, int4, int4) -> bytea", |c| {
        c.map3(|bytes: &[u8], start: i32, count: i32| substring(bytes, start, Some(count)))
    });
    r.rewrite("overlay(bytea, bytea, int4) -> bytea", |mut args| {
        args.push(scalar("length", [args[1].clone()])?);
        scalar("overlay", args)
    });
    r.function("overlay(bytea, bytea, int4, int4) -> bytea", |c| {
        c.map4(|bytes: &[u8], patch: &[u8], start: i32, count: i32| {
            let (before, after) = overlay_ranges(start, count)?;
            Ok([clamped(bytes, before), patch, clamped(bytes, after)].concat())
        })
    });
    for symbol in ["~~", "!~~"] {
        // In Latin-1 each byte is one character.
        r.rewrite(&format!("{symbol}(bytea, bytea) -> bool"), move |args| {
            let latin1 = crate::Function::new("latin1", |c| c.map1(from_latin1));
            scalar(symbol, args.into_iter().map(|arg| latin1.call([arg], Type::Text)).collect_vec())
        });
    }
    r.rewrite("convert(bytea, name, name) -> bytea", |mut args| {
        let target = args.remove(2);
        scalar("convert_to", [scalar("convert_from", args)?, target])
    });
    r.rewrite("length(bytea, name) -> int4", |args| scalar("length", [scalar("convert_from", args)?]));
    r.function("position(bytea, bytea) -> int4", |c| {
        c.map2(|bytes: &[u8], needle: &[u8]| memmem::find(bytes, needle).map_or(0, |offset| offset as i32 + 1))
    });
    for (name, on_left, on_right) in [("btrim", true, true), ("ltrim", true, false), ("rtrim", false, true)] {
        r.function(&format!("{name}(bytea, bytea) -> bytea"), move |c| {
            c.map2(|bytes: &[u8], set: &[u8]| {
                let bytes = &bytes[bytes.iter().take_while(|byte| on_left && set.contains(byte)).count()..];
                &bytes[..bytes.len() - bytes.iter().rev().take_while(|byte| on_right && set.contains(byte)).count()]
            })
        });
    }
    r.function("get_byte(bytea, int4) -> int4", |c| {
        c.map2(|bytes: &[u8], at: i32| Ok(i32::from(bytes[checked_index(at.into(), bytes.len())?])))
    });
    r.function("get_bit(bytea, int8) -> int4", |c| {
        c.map2(|bytes: &[u8], at: i64| Ok(i32::from(bytes[checked_index(at, bytes.len() * 8)? / 8] >> (at % 8) & 1)))
    });
    r.function("set_byte(bytea, int4, int4) -> bytea", |c| {
        c.map3(|bytes: &[u8], at: i32, value: i32| {
            let mut changed = bytes.to_vec();
            changed[checked_index(at.into(), bytes.len())?] = value as u8;
            Ok(changed)
        })
    });
    r.function("set_bit(bytea, int8, int4) -> bytea", |c| {
        c.map3(|bytes: &[u8], at: i64, bit: i32| {
            let (mut changed, at) = (bytes.to_vec(), checked_index(at, bytes.len() * 8)?);
            if !(0..=1).contains(&bit) {
                return Err(error!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"));
            }
            changed[at / 8] = changed[at / 8] & !(1 << (at % 8)) | (bit as u8) << (at % 8);
            Ok(changed)
        })
    });

    r.function("encode(bytea, text) -> text", |c| c.map2(encode));
    r.function("decode(text, text) -> bytea", |c| c.map2(decode));
    r.function("convert_from(bytea, name) -> text", |c| {
        c.map2(|bytes: &[u8], encoding: &str| match is_latin1(encoding)? {
            true => into_utf8(from_latin1(bytes).into_bytes()),
            false => into_utf8(bytes.to_vec()),
        })
    });
    r.function("convert_to(text, name) -> bytea", |c| {
        c.map2(|text: &str, encoding: &str| -> Result<Vec<u8>> {
            let untranslatable =
                |_| error!(UNTRANSLATABLE_CHARACTER, "a character has no equivalent in encoding \"LATIN1\"");
            match is_latin1(encoding)? {
                true => text.chars().map(|letter| u8::try_from(letter).map_err(untranslatable)).collect(),
                false => Ok(text.as_bytes().to_vec()),
            }
        })
    });

    for ty in ["text", "bytea", "uuid"] {
        r.rewrite(&format!("hex({ty}) -> text"), |args| match args[0].arguments_of::<1>("md5") {
            // ClickHouse's `MD5` gives bytes, where PostgreSQL's has spelled them already.
            Some(_) => scalar("upper", args),
            None => {
                Ok(crate::Function::new("hex", |c| c.map1(|bytes: &[u8]| hex::encode_upper(bytes)))
                    .call(args, Type::Text))
            }
        });
        r.function(&format!("base64Encode to_base64({ty}) -> text"), |c| c.map1(|bytes: &[u8]| BASE64.encode(bytes)));
    }
    for (ty, mask) in [("int2", 0xffff), ("int4", u32::MAX.into()), ("int8", u64::MAX), ("UInt64", u64::MAX)] {
        for (name, byte_digits) in [("hex", 2), ("bin", 8)] {
            let function = crate::Function::new(&format!("{name}_{ty}"), move |c| {
                c.map1(|Wide(value)| {
                    let bits = value as u64 & mask;
                    let width = (bits.max(1).ilog2() as usize / 8 + 1) * byte_digits;
                    if name == "hex" { format!("{bits:0width$X}") } else { format!("{bits:0width$b}") }
                })
            });
            r.rewrite(&format!("{name}({ty}) -> text"), move |mut args| {
                Ok(function.call([crate::arithmetic::widen(args.remove(0))?], Type::Text))
            });
        }
    }
    for (names, encoding) in [("unhex", "hex"), ("base64Decode from_base64", "base64")] {
        r.rewrite(&format!("{names}(text) -> text"), move |mut args| {
            scalar("convert_from", [scalar("decode", [args.remove(0), Typed::text(encoding)])?, Typed::unknown("UTF8")])
        });
    }
    r.function("tryBase64Decode(text) -> text", |c| {
        c.map1(|text: &str| decode(text, "base64").and_then(into_utf8).unwrap_or_default())
    });
}

fn from_latin1(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| char::from(*byte)).collect()
}

fn substring(bytes: &[u8], start: i32, count: Option<i32>) -> Result<&[u8]> {
    Ok(clamped(bytes, substring_range(start, count)?))
}

fn clamped(bytes: &[u8], range: std::ops::Range<usize>) -> &[u8] {
    &bytes[range.start.min(bytes.len())..range.end.min(bytes.len())]
}

fn checked_index(index: i64, length: usize) -> Result<usize> {
    let valid = usize::try_from(index).ok().filter(|index| *index < length);
    valid.ok_or_else(|| error!(ARRAY_SUBSCRIPT_ERROR, "index {index} out of valid range, 0..{}", length as i64 - 1))
}

fn is_latin1(encoding: &str) -> Result<bool> {
    match encoding.to_ascii_lowercase().replace(['-', '_'], "").as_str() {
        "utf8" | "unicode" | "sqlascii" => Ok(false),
        "latin1" | "iso88591" => Ok(true),
        _ => bail!(FEATURE_NOT_SUPPORTED, "encoding \"{encoding}\" is not supported"),
    }
}

fn unrecognized(encoding: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{encoding}\"")
}

fn encode(bytes: &[u8], encoding: &str) -> Result<String> {
    let escaped = |byte: &u8| match byte {
        b'\\' => "\\\\".to_owned(),
        0 | 0x80.. => format!("\\{byte:03o}"),
        _ => char::from(*byte).to_string(),
    };
    let line = |bytes: &[u8]| BASE64.encode(bytes) + if bytes.len() * 4 / 3 == BASE64_LINE_LENGTH { "\n" } else { "" };
    match encoding.to_ascii_lowercase().as_str() {
        "hex" => Ok(hex::encode(bytes)),
        "base64" => Ok(bytes.chunks(BASE64_LINE_LENGTH / 4 * 3).map(line).collect()),
        "escape" => Ok(bytes.iter().map(escaped).collect()),
        _ => Err(unrecognized(encoding)),
    }
}

fn decode(text: &str, encoding: &str) -> Result<Vec<u8>> {
    let digits = || text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect_vec();
    let invalid = |cause: &dyn std::fmt::Display| error!(INVALID_PARAMETER_VALUE, "invalid {encoding} data: {cause}");
    match encoding.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(digits()).map_err(|cause| invalid(&cause)),
        "base64" => BASE64.decode(digits()).map_err(|cause| invalid(&cause)),
        "escape" if text.starts_with("\\x") => {
            bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea")
        }
        "escape" => {
            let parsed = drumlin_types::parse_value(text, &Type::Bytea, &crate::udf::NO_SESSION.format)?;
            Ok(arrow::array::AsArray::as_binary_view(&parsed).value(0).to_vec())
        }
        _ => Err(unrecognized(encoding)),
    }
}
