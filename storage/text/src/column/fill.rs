//! Fills the slots of many templates at once. Finding all entries first lets their cache misses overlap.

use super::dictionary::{Entries, Excerpt};
use super::{KINDS, NUMBER_SLOT, NUMBERS, TEMPLATES, WORDS};
use crate::{Error, Result};

/// Most pieces are shorter. Copying this much, for the next piece to overwrite, is faster than an exact copy.
const COPIED_BYTES: usize = 48;

/// Appends the rows that have the codes `streams` to `out`, and where each ends to `ends`. Without a
/// stream of numbers, their slots stay.
pub(super) fn fill_templates(
    entries: &mut [Entries; KINDS],
    streams: &[Vec<u32>],
    out: &mut Vec<u8>,
    ends: &mut Vec<usize>,
) -> Result<()> {
    let [templates, words, numbers] = entries;
    let templates =
        templates.find_all(&streams[TEMPLATES], |page, place| Ok((page.excerpt(place)?, page.slots(place))))?;
    let words = words.find_all(&streams[WORDS], |page, place| page.excerpt(place))?;
    let numbers =
        numbers.find_all(streams.get(NUMBERS).map_or(&[], Vec::as_slice), |page, place| page.excerpt(place))?;
    let keeps_number_slots = streams.len() == NUMBERS;
    let excerpts = templates.iter().map(|(template, _)| template).chain(&words).chain(&numbers);
    let mut length = out.len();
    out.resize(length + excerpts.map(|excerpt| excerpt.length).sum::<usize>() + COPIED_BYTES, 0);
    let (text, mut variables) = (&mut out[..], [words.iter(), numbers.iter()]);
    for (template, slots) in templates {
        let mut start = 0;
        for slot in slots.iter().map(|&slot| slot as usize) {
            let is_number = template.onward[slot] == NUMBER_SLOT;
            if keeps_number_slots && is_number {
                continue;
            }
            put(text, &mut length, Excerpt { onward: &template.onward[start..], length: slot - start });
            let variable = variables[usize::from(is_number)].next();
            put(text, &mut length, *variable.ok_or(Error::Corrupt("a template has more slots than variables"))?);
            start = slot + 1;
        }
        put(text, &mut length, Excerpt { onward: &template.onward[start..], length: template.length - start });
        ends.push(length);
    }
    out.truncate(length);
    Ok(())
}

#[inline(always)]
fn put(text: &mut [u8], length: &mut usize, piece: Excerpt) {
    match piece.onward.first_chunk::<COPIED_BYTES>() {
        Some(bytes) if piece.length <= COPIED_BYTES => text[*length..*length + COPIED_BYTES].copy_from_slice(bytes),
        _ => text[*length..*length + piece.length].copy_from_slice(&piece.onward[..piece.length]),
    }
    *length += piece.length;
}
