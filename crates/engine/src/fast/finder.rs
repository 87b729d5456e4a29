//! Finds every occurrence of many literals.
//!
//! Running an automaton over each byte is slow, because each step waits for the one before. Most positions of a
//! value start no literal at all, and a table of the literals' first bytes rules those out independently of one
//! another. A trie is walked only from the positions that remain.

use std::ops::Range;

use super::trie::Trie;

/// Enough that few positions pass by chance, and few enough that the table stays in the processor's cache.
const BITS_PER_LITERAL: usize = 128;

pub(super) struct Finder {
    trie: Trie,
    /// Holds each literal's first eight bytes, or all of a shorter one, and the first four of any that has more.
    starts: Starts,
    /// The first two bytes of the literals that have under four.
    pairs: Option<Box<[u64; 1024]>>,
}

/// A set that may wrongly claim a member.
struct Starts(Box<[u64]>);

impl Starts {
    fn bit(&self, bytes: u64) -> (usize, u64) {
        let hash = bytes.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((hash >> 40) as usize & (self.0.len() - 1), 1 << (hash >> 58))
    }

    fn insert(&mut self, bytes: u64) {
        let (word, bit) = self.bit(bytes);
        self.0[word] |= bit;
    }

    fn has(&self, bytes: u64) -> bool {
        let (word, bit) = self.bit(bytes);
        self.0[word] & bit != 0
    }
}

/// The first eight bytes, filled up with zeros.
fn head(text: &[u8]) -> u64 {
    text.iter().take(8).rev().fold(0, |head, &byte| head << 8 | u64::from(byte))
}

fn first(count: usize, head: u64) -> u64 {
    head & u64::MAX >> (64 - 8 * count)
}

/// Differs from the same four bytes as a whole literal, and is as quick to make.
fn opening(head: u64) -> u64 {
    first(4, head) | 1 << 32
}

impl Finder {
    /// No literal is empty, and no two are the same.
    pub fn new(literals: &[&str]) -> Finder {
        let mut starts = Starts(vec![0; (literals.len() * BITS_PER_LITERAL / 64).next_power_of_two()].into());
        let mut pairs: Option<Box<[u64; 1024]>> = None;
        let mut add_pair =
            |pair: u64| pairs.get_or_insert_with(|| Box::new([0; _]))[pair as usize / 64] |= 1 << (pair % 64);
        for literal in literals {
            let head = head(literal.as_bytes());
            starts.insert(head);
            match literal.len() {
                1 => (0..=0xff).for_each(|second| add_pair(head | second << 8)),
                2 | 3 => add_pair(first(2, head)),
                _ => starts.insert(opening(head)),
            }
        }
        Finder { trie: Trie::new(literals), starts, pairs }
    }

    /// Gives `found` each literal's number with the offsets where it starts and ends.
    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize, usize, usize)) {
        for (start, &bytes) in text.array_windows::<8>().enumerate() {
            if self.may_start(u64::from_le_bytes(bytes)) {
                self.walk(text, start, &mut found);
            }
        }
        let last = text.len().saturating_sub(7);
        let tail = head(&text[last..]);
        for start in (last..text.len()).filter(|start| self.may_start(tail >> (8 * (start - last)))) {
            self.walk(text, start, &mut found);
        }
    }

    #[inline(always)]
    fn may_start(&self, head: u64) -> bool {
        let pair = first(2, head);
        let has_any = |counts: Range<usize>| counts.fold(false, |any, count| any | self.starts.has(first(count, head)));
        self.pairs.as_ref().is_some_and(|pairs| pairs[pair as usize / 64] >> (pair % 64) & 1 != 0) && has_any(1..4)
            || self.starts.has(opening(head)) && has_any(4..9)
    }

    #[inline(never)]
    fn walk(&self, text: &[u8], start: usize, found: &mut impl FnMut(usize, usize, usize)) {
        self.trie.prefixes(&text[start..], |literal, length| found(literal, start, start + length));
    }
}
