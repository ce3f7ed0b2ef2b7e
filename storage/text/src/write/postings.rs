//! Builds the text index of a draft. It tokenizes each distinct entry once, and no row.

use std::ops::Range;

use super::arrange::{EntryList, Member};
use super::interner::Interner;
use crate::column::KINDS;
use crate::column::codec::BlockWriter;
use crate::column::index::{IndexLayout, Posting, Zones, token_order};
use crate::tokenizer::{for_each_alphanumeric_run, is_token_byte};
use crate::{Error, Result, Tokenizer};

/// How many tokens are looked up together.
const BATCH_TOKENS: usize = 1024;

pub(super) fn write_index(
    out: &mut BlockWriter,
    lists: [EntryList; KINDS],
    tokenizer: Tokenizer,
) -> Result<IndexLayout> {
    let (mut uses, mut batch) = (TokenUses::default(), Batch::default());
    for EntryList { interner, members } in lists {
        let text = interner.text();
        for Member { code, zones, .. } in members {
            let (start, entry) = (interner.span(code).start, interner.get(code));
            if tokenizer == Tokenizer::SplitByNonAlpha {
                for_each_alphanumeric_run(entry, |token| batch.tokens.push(start + token.start..start + token.end));
            } else {
                // Other tokenizers get the plain form, whose entries are whole values.
                let value = simdutf8::basic::from_utf8(entry).map_err(|_| Error::Corrupt("a value is not UTF-8"))?;
                tokenizer.for_each_token(value, |token| {
                    let start = token.as_ptr().addr() - text.as_ptr().addr();
                    batch.tokens.push(start..start + token.len());
                });
            }
            batch.entries.push((batch.tokens.len(), zones));
            if batch.tokens.len() >= BATCH_TOKENS {
                uses.add(text, &mut batch);
                (out.check)()?;
            }
        }
        uses.add(text, &mut batch);
    }
    uses.tokens.close();
    let (entries, ends) = uses.invert()?;
    let postings: Vec<_> = in_token_order(0..uses.tokens.len() as u32, |code| uses.tokens.get(code))
        .map(|code| {
            let (token, end) = (&uses.summaries[code as usize], ends[code as usize] as usize);
            Posting {
                token: uses.tokens.get(code),
                zones: token.zones,
                entries: &entries[end - token.entries as usize..end],
            }
        })
        .collect();
    IndexLayout::write(out, tokenizer, &postings)
}

/// The index of prose, whose entries are each one token or none.
pub(super) fn write_symbol_index(out: &mut BlockWriter, lists: [EntryList; KINDS]) -> Result<IndexLayout> {
    let (interner, members) = (lists[0].interner, lists.map(|list| list.members).concat());
    let symbol = |entry: u32| interner.get(members[entry as usize].code);
    let is_token = |&entry: &u32| symbol(entry).first().is_some_and(|&byte| is_token_byte(byte));
    let entries: Vec<u32> = in_token_order((0..members.len() as u32).filter(is_token), symbol).collect();
    let postings: Vec<_> = (entries.chunks(1))
        .map(|entries| Posting { token: symbol(entries[0]), zones: members[entries[0] as usize].zones, entries })
        .collect();
    IndexLayout::write(out, Tokenizer::SplitByNonAlpha, &postings)
}

/// The tokens of some entries, and for each entry where its tokens end and its zones.
#[derive(Default)]
struct Batch {
    tokens: Vec<Range<usize>>,
    entries: Vec<(usize, Zones)>,
}

#[derive(Default)]
struct TokenUses {
    tokens: Interner,
    summaries: Vec<TokenSummary>,
    /// The distinct tokens of each entry in turn, and where each entry's end.
    sequence: Vec<u32>,
    entry_ends: Vec<usize>,
}

#[derive(Clone)]
struct TokenSummary {
    zones: Zones,
    entries: u32,
    last_entry: u32,
}

impl TokenUses {
    /// Empties `batch`.
    fn add(&mut self, text: &[u8], batch: &mut Batch) {
        let (mut codes, mut start) = (Vec::new(), 0);
        self.tokens.intern_all(text, &batch.tokens, &mut codes);
        self.summaries.resize(self.tokens.len(), TokenSummary { zones: 0, entries: 0, last_entry: u32::MAX });
        for (end, zones) in batch.entries.drain(..) {
            let entry = self.entry_ends.len() as u32;
            for &code in &codes[std::mem::replace(&mut start, end)..end] {
                let summary = &mut self.summaries[code as usize];
                // Nearly always true, so the cache misses of several tokens overlap.
                if std::mem::replace(&mut summary.last_entry, entry) != entry {
                    summary.zones |= zones;
                    summary.entries += 1;
                    self.sequence.push(code);
                }
            }
            self.entry_ends.push(self.sequence.len());
        }
        batch.tokens.clear();
    }

    /// The entries of each token in turn, and where each token's end: a counting sort.
    fn invert(&mut self) -> Result<(Vec<u32>, Vec<u32>)> {
        let (mut places, mut total) = (std::mem::take(&mut self.sequence), 0);
        u32::try_from(places.len()).map_err(|_| Error::TooLarge("an index"))?;
        let starts = self.summaries.iter().map(|summary| {
            total += summary.entries;
            total - summary.entries
        });
        let mut next: Vec<u32> = starts.collect();
        // Finding all places before filling any lets the cache misses of both loops overlap.
        for place in &mut places {
            let next = &mut next[*place as usize];
            (*place, *next) = (*next, *next + 1);
        }
        let (mut entries, mut start) = (vec![0; places.len()], 0);
        for (entry, &end) in self.entry_ends.iter().enumerate() {
            places[start..end].iter().for_each(|&place| entries[place as usize] = entry as u32);
            start = end;
        }
        Ok((entries, next))
    }
}

/// Sorts the `codes` of some tokens.
fn in_token_order<'a>(codes: impl Iterator<Item = u32>, token: impl Fn(u32) -> &'a [u8]) -> impl Iterator<Item = u32> {
    // Eleven leading bytes above the code decide nearly every comparison within one integer.
    let key = |code: u32| {
        let ((has_digit, token), mut bytes) = (token_order(token(code)), [0; 16]);
        let length = token.len().min(11);
        bytes[0] = has_digit.into();
        bytes[1..=length].copy_from_slice(&token[..length]);
        u128::from_be_bytes(bytes) | u128::from(code)
    };
    let mut keys: Vec<u128> = codes.map(key).collect();
    keys.sort_unstable();
    for tie in keys.chunk_by_mut(|left, right| left >> 32 == right >> 32).filter(|tie| tie.len() > 1) {
        tie.sort_unstable_by_key(|&key| token(key as u32));
    }
    keys.into_iter().map(|key| key as u32)
}
