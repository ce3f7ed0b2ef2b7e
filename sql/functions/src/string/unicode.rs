//! Unicode's normal forms and escapes.

use drumlin_types::{Result, bail, error};
use unicode_normalization::UnicodeNormalization;

use crate::{Registry, Typed, scalar};

pub(super) fn register(r: &mut Registry) {
    r.function("normalize(text, text = NFC) -> text", |c| c.map2(normalize));
    r.function("is_normalized(text, text = NFC) -> bool", |c| {
        c.map2(|text: &str, form: &str| normalize(text, form).map(|normal| normal == text))
    });
    for form in ["NFC", "NFD", "NFKC", "NFKD"] {
        r.rewrite(&format!("normalizeUTF8{form}(text) -> text"), move |mut args| {
            scalar("normalize", [args.remove(0), Typed::text(form)])
        });
    }
    r.function("unistr(text) -> text", |c| c.map1(unescape));
}

fn normalize(text: &str, form: &str) -> Result<String> {
    Ok(match form.to_ascii_uppercase().as_str() {
        "NFC" => text.nfc().collect(),
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid normalization form: {form}"),
    })
}

/// Works in UTF-16, since two escapes may be the halves of one character.
fn unescape(mut text: &str) -> Result<String> {
    let mut units = Vec::new();
    while let Some((plain, escape)) = text.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (skipped, length) = match escape.as_bytes().first() {
            Some(b'\\') => {
                units.push(b'\\'.into());
                text = &escape[1..];
                continue;
            }
            Some(b'+') => (1, 6),
            Some(b'u') => (1, 4),
            Some(b'U') => (1, 8),
            _ => (0, 4),
        };
        let digits = escape.get(skipped..skipped + length).filter(|digits| !digits.starts_with('+'));
        let code = digits.and_then(|digits| u32::from_str_radix(digits, 16).ok());
        match code.ok_or_else(|| error!(SYNTAX_ERROR, "invalid Unicode escape"))? {
            code @ 1..=0xffff => units.push(code as u16),
            code => match char::from_u32(code).filter(|_| code != 0) {
                Some(letter) => units.extend_from_slice(letter.encode_utf16(&mut [0; 2])),
                None => bail!(INVALID_PARAMETER_VALUE, "invalid Unicode code point: {code:04X}"),
            },
        }
        text = &escape[skipped + length..];
    }
    units.extend(text.encode_utf16());
    String::from_utf16(&units).map_err(|_| error!(SYNTAX_ERROR, "invalid Unicode surrogate pair"))
}
