//! The text and binary forms of values. The first byte picks the type, and the second its form.

use drumlin_types::{ColumnReader, ColumnWriter, Format, Result, TYPES, Type};

use crate::accepted;

pub fn read(bytes: &[u8]) {
    let [ty, form, value @ ..] = bytes else { return };
    let info = &TYPES[*ty as usize % TYPES.len()];
    let Some(ty) = Type::from_oid(if form & 1 == 0 { info.oid } else { info.array_oid }) else { return };
    let is_binary = form & 2 != 0;
    let Some([text, binary]) = accepted(rewrite(&ty, value, is_binary)) else { return };
    let from_binary = rewrite(&ty, &binary, true).unwrap_or_else(|error| panic!("{ty:?} {binary:?}: {error}"));
    assert_eq!(String::from_utf8_lossy(&from_binary[0]), String::from_utf8_lossy(&text), "{ty:?}");
    accepted(rewrite(&ty, &text, false));
}

/// Reads a value, and gives its text and its binary form.
fn rewrite(ty: &Type, value: &[u8], is_binary: bool) -> Result<[Vec<u8>; 2]> {
    let format = Format { now: Some(0), ..Format::default() };
    let mut reader = ColumnReader::new(ty, &format);
    match is_binary {
        true => reader.push_binary(value)?,
        false => reader.push_text(&String::from_utf8_lossy(value).replace('\0', ""))?,
    }
    let array = reader.finish()?;
    let (mut text, mut binary) = (Vec::new(), Vec::new());
    ColumnWriter::text(&array, ty, &format)?.write(0, &mut text);
    ColumnWriter::binary(&array, ty, &format)?.write(0, &mut binary);
    Ok([text, binary])
}
