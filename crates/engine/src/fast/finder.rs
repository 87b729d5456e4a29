//! Finds every occurrence of many literals.
//!
//! Running an automaton over each byte is slow, because each step waits for the one before. Most positions of a
//! value start no literal at all, and a table of the literals' first bytes rules those out independently of one
//! another. The automaton's trie is walked only from the positions that remain.

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous::NFA;

const TABLE_BITS: u32 = 16;
const LONG: u8 = 1;
const SHORT: u8 = 2;

pub(super) struct Finder {
    trie: NFA,
    /// [`LONG`] under the hash of each literal's first four bytes, and [`SHORT`] under the first two of a shorter one.
    starts: Box<[u8; 1 << TABLE_BITS]>,
}

fn long_slot(bytes: [u8; 4]) -> usize {
    (u32::from_le_bytes(bytes).wrapping_mul(0x9e37_79b1) >> (32 - TABLE_BITS)) as usize
}

fn short_slot(first: u8, second: u8) -> usize {
    u16::from_le_bytes([first, second]).into()
}

impl Finder {
    /// No literal is empty.
    pub fn new(literals: &[&str]) -> Finder {
        let mut starts = Box::new([0; 1 << TABLE_BITS]);
        for literal in literals {
            match *literal.as_bytes() {
                [a, b, c, d, ..] => starts[long_slot([a, b, c, d])] |= LONG,
                [a, b, ..] => starts[short_slot(a, b)] |= SHORT,
                [a] => (0..=u8::MAX).for_each(|b| starts[short_slot(a, b)] |= SHORT),
                [] => {}
            }
        }
        let trie = NFA::builder().prefilter(false).build(literals).expect("limits on rules keep the trie addressable");
        Finder { trie, starts }
    }

    /// Gives `found` each literal's number with the offsets where it starts and ends.
    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize, usize, usize)) {
        for (start, &bytes) in text.array_windows::<4>().enumerate() {
            if self.starts[long_slot(bytes)] & LONG | self.starts[short_slot(bytes[0], bytes[1])] & SHORT != 0 {
                self.walk(text, start, &mut found);
            }
        }
        (text.len().saturating_sub(3)..text.len()).for_each(|start| self.walk(text, start, &mut found));
    }

    #[inline(never)]
    fn walk(&self, text: &[u8], start: usize, found: &mut impl FnMut(usize, usize, usize)) {
        let Ok(mut state) = self.trie.start_state(Anchored::Yes) else { return };
        for (length, &byte) in (1..).zip(&text[start..]) {
            state = self.trie.next_state(Anchored::Yes, state, byte);
            if self.trie.is_dead(state) {
                return;
            }
            if self.trie.is_match(state) {
                // A state also lists the shorter literals that end there; those are found from their own starts.
                let mut literals = (0..self.trie.match_len(state)).map(|nth| self.trie.match_pattern(state, nth));
                if let Some(literal) = literals.find(|&literal| self.trie.pattern_len(literal) == length) {
                    found(literal.as_usize(), start, start + length);
                }
            }
        }
    }
}
