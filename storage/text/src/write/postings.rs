//! Builds the text index of a draft. It tokenizes each distinct entry once, and no row.

use super::draft::Draft;
use super::interner::Interner;
use crate::column::codec::BlockWriter;
use crate::column::index::{IndexLayout, Posting, Zones, granules_per_zone};
use crate::column::{KINDS, Kind, TEMPLATES};
use crate::tokenizer::for_each_alphanumeric_run;
use crate::{Error, Result, Tokenizer};

pub(super) fn write_index(
    out: &mut BlockWriter,
    draft: &Draft,
    tokenizer: Tokenizer,
    granule_rows: usize,
) -> Result<IndexLayout> {
    let zone_rows = granule_rows * granules_per_zone(draft.codes[TEMPLATES].len(), granule_rows);
    let mut uses = TokenUses::default();
    for kind in 0..KINDS {
        for (entry, zones) in draft.entries[kind].iter().zip(zones_of_entries(draft, kind, zone_rows)) {
            if tokenizer == Tokenizer::SplitByNonAlpha {
                for_each_alphanumeric_run(entry, |token| uses.add(&entry[token], zones));
            } else {
                // Other tokenizers get the plain form, whose entries are whole values.
                let value = simdutf8::basic::from_utf8(entry).map_err(|_| Error::Corrupt("a value is not UTF-8"))?;
                tokenizer.for_each_token(value, |token| uses.add(token.as_bytes(), zones));
            }
            uses.entry_ends.push(uses.sequence.len());
        }
    }
    let (entries, ends) = uses.invert();
    let postings: Vec<_> = sorted_codes(&uses.tokens)
        .map(|code| {
            let (token, end) = (&uses.summaries[code as usize], ends[code as usize]);
            Posting {
                token: uses.tokens.get(code),
                zones: token.zones,
                entries: &entries[end - token.entries as usize..end],
            }
        })
        .collect();
    IndexLayout::write(out, tokenizer, &postings)
}

fn zones_of_entries(draft: &Draft, kind: Kind, zone_rows: usize) -> Vec<Zones> {
    let mut zones = vec![0; draft.entries[kind].len()];
    let mut codes = &draft.codes[kind][..];
    for (zone, templates) in draft.codes[TEMPLATES].chunks(zone_rows).enumerate() {
        let (in_zone, rest) = codes.split_at(templates.iter().map(|&code| draft.shape(code)[kind] as usize).sum());
        in_zone.iter().for_each(|&code| zones[code as usize] |= 1 << zone);
        codes = rest;
    }
    zones
}

#[derive(Default)]
struct TokenUses {
    tokens: Interner,
    summaries: Vec<TokenSummary>,
    /// The distinct tokens of each entry in turn, and where each entry's end.
    sequence: Vec<u32>,
    entry_ends: Vec<usize>,
}

struct TokenSummary {
    zones: Zones,
    entries: u32,
    last_entry: u32,
}

impl TokenUses {
    #[inline]
    fn add(&mut self, token: &[u8], zones: Zones) {
        let (code, entry) = (self.tokens.intern(token), self.entry_ends.len() as u32);
        match self.summaries.get_mut(code as usize) {
            None => self.summaries.push(TokenSummary { zones, entries: 1, last_entry: entry }),
            Some(summary) if summary.last_entry == entry => return,
            Some(summary) => {
                *summary =
                    TokenSummary { zones: summary.zones | zones, entries: summary.entries + 1, last_entry: entry }
            }
        }
        self.sequence.push(code);
    }

    /// The entries of each token in turn, and where each token's end: a counting sort.
    fn invert(&self) -> (Vec<u32>, Vec<usize>) {
        let mut total = 0;
        let starts = self.summaries.iter().map(|summary| {
            total += summary.entries as usize;
            total - summary.entries as usize
        });
        let mut next: Vec<usize> = starts.collect();
        let (mut entries, mut start) = (vec![0; self.sequence.len()], 0);
        for (entry, &end) in self.entry_ends.iter().enumerate() {
            for &token in &self.sequence[start..end] {
                entries[next[token as usize]] = entry as u32;
                next[token as usize] += 1;
            }
            start = end;
        }
        (entries, next)
    }
}

/// The codes of `tokens` in the order of their text.
fn sorted_codes(tokens: &Interner) -> impl Iterator<Item = u32> {
    // Twelve leading bytes above the code decide nearly every comparison within one integer.
    let key = |(code, token): (usize, &[u8])| {
        let mut bytes = [0; 16];
        let length = token.len().min(12);
        bytes[..length].copy_from_slice(&token[..length]);
        u128::from_be_bytes(bytes) | code as u128
    };
    let mut keys: Vec<u128> = tokens.iter().enumerate().map(key).collect();
    keys.sort_unstable();
    for tie in keys.chunk_by_mut(|left, right| left >> 32 == right >> 32).filter(|tie| tie.len() > 1) {
        tie.sort_unstable_by_key(|&key| tokens.get(key as u32));
    }
    keys.into_iter().map(|key| key as u32)
}
