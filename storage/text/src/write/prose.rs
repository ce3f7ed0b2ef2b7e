//! Sorts the symbols of prose into kinds by how often they occur.

use std::cmp::Reverse;

use super::draft::{Draft, SYMBOLS};
use super::interner::Interner;
use crate::column::KINDS;
use crate::column::prose::{COMMON, COMMON_MAX, FREQUENT, FREQUENT_MAX, RARE, Symbol};

/// A rare symbol's first use is free, which outweighs its wider code unless it has this many.
const FREQUENT_USES_MIN: u32 = 4;

pub(super) struct Vocabulary {
    /// The symbol for each code of the draft.
    pub symbols: Vec<Symbol>,
    /// For each kind, the draft's codes of its entries.
    pub members: [Vec<u32>; KINDS],
}

impl Vocabulary {
    pub fn of(draft: &Draft) -> Self {
        let mut uses = vec![0u32; draft.entries[SYMBOLS].len()];
        draft.codes[SYMBOLS].iter().for_each(|&code| uses[code as usize] = uses[code as usize].saturating_add(1));
        let codes = 0..uses.len() as u32;
        let mut ranked: Vec<u32> = codes.clone().filter(|&code| uses[code as usize] >= FREQUENT_USES_MIN).collect();
        ranked.sort_unstable_by_key(|&code| (Reverse(uses[code as usize]), code));
        ranked.truncate(COMMON_MAX + FREQUENT_MAX);
        let mut members: [Vec<u32>; KINDS] = Default::default();
        members[FREQUENT] = ranked.split_off(COMMON_MAX.min(ranked.len()));
        members[COMMON] = ranked;
        members[COMMON].iter().chain(&members[FREQUENT]).for_each(|&code| uses[code as usize] = 0);
        members[RARE] = codes.filter(|&code| uses[code as usize] > 0).collect();
        let mut symbols = vec![Symbol::default(); uses.len()];
        for (kind, members) in members.iter().enumerate() {
            members.iter().zip(0..).for_each(|(&old, new)| symbols[old as usize] = Symbol::new(kind, new));
        }
        Self { symbols, members }
    }

    pub fn entries(&self, draft: &Draft) -> [Interner; KINDS] {
        self.members.each_ref().map(|members| {
            let mut entries = Interner::default();
            members.iter().for_each(|&code| _ = entries.append(draft.entries[SYMBOLS].get(code)));
            entries
        })
    }
}
