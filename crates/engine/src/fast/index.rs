//! One search of a value that finds every clause of its field that holds.

use std::borrow::Cow;
use std::cell::{Cell, LazyCell};
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use squelch_events::Value;
use squelch_rules::{Clause, Position, Test, fold};

use super::finder::Finder;
use super::literals::Required;
use super::memo::Memo;
use crate::test_holds;

const LONG_MESSAGE: usize = 256;
const AT_START: u32 = 1;
const AT_END: u32 = 2;
const EDGES: u32 = AT_START | AT_END;

/// What finding a literal means. Leaves are the plan's numbers for its clauses.
#[derive(Default)]
struct Uses {
    anywhere: Vec<u32>,
    anchored: Vec<(u32, Position)>,
    /// A leaf, and the test of its clause that may now hold.
    to_verify: Vec<(u32, Arc<Clause>, usize)>,
}

#[derive(Default)]
pub(super) struct Index {
    literals: IndexMap<String, Uses, foldhash::fast::RandomState>,
    /// Built on first use, since many logs lack some of the fields that rules read.
    finder: OnceLock<Finder>,
    /// Whether a literal has a line break.
    spans_lines: bool,
}

impl Index {
    /// `required` has an entry for each of the clause's tests.
    pub fn add(&mut self, leaf: u32, clause: &Arc<Clause>, required: Vec<Required>) {
        for (test, required) in required.into_iter().enumerate() {
            self.spans_lines |= required.literals().iter().any(|literal| literal.contains('\n'));
            match required {
                Required::Exactly(literal, Position::Anywhere) => {
                    self.literals.entry(literal).or_default().anywhere.push(leaf)
                }
                Required::Exactly(literal, position) => {
                    self.literals.entry(literal).or_default().anchored.push((leaf, position))
                }
                Required::OneOf(literals) => {
                    for literal in literals {
                        self.literals.entry(literal).or_default().to_verify.push((leaf, clause.clone(), test));
                    }
                }
            }
        }
    }

    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.literals.keys().map(String::as_str)
    }

    /// Adds the leaves that hold for `text`, some of them more than once.
    pub fn search(&self, text: &str, leaves: &mut Vec<u32>) {
        let mut hits = Vec::new();
        self.find(text, &mut hits);
        self.settle(hits, || text.into(), leaves);
    }

    /// The same for a long message, which often differs from an earlier one in a line or two. `lines` remembers what
    /// each line has. Returns false, having added nothing, if `value` is not such a message.
    pub fn search_by_line(&self, value: &Value, lines: &mut Memo, bytes: &Cell<usize>, leaves: &mut Vec<u32>) -> bool {
        if value.bytes().len() < LONG_MESSAGE || self.spans_lines {
            return false;
        }
        let mut hits = Vec::new();
        let mut rest = value.lines().enumerate().peekable();
        while let Some((number, line)) = rest.next() {
            let touched = edges(number == 0, rest.peek().is_none());
            if touched == EDGES {
                return false;
            }
            let found = lines.get(line.bytes(), bytes, |hits| self.find(&line.text(), hits));
            found.iter().for_each(|hit| add_hit(&mut hits, hit & (!EDGES | touched)));
        }
        self.settle(hits, || value.clone().into_text().unwrap_or_default(), leaves);
        true
    }

    fn settle<'t>(&self, mut hits: Vec<u32>, text: impl FnOnce() -> Cow<'t, str>, leaves: &mut Vec<u32>) {
        hits.sort_unstable();
        hits.dedup();

        let text = LazyCell::new(text);
        let folded = LazyCell::new(|| fold(&text));
        let holds = |test: &Test| test_holds(test, &text, if matches!(test, Test::Text(_)) { &folded } else { "" });
        for hits in hits.chunk_by(|a, b| a >> 2 == b >> 2) {
            let uses = &self.literals[hits[0] as usize >> 2];
            let fits = |position| {
                let wanted = edges(position != Position::End, position != Position::Start);
                hits.iter().any(|hit| hit & wanted == wanted)
            };
            leaves.extend(&uses.anywhere);
            leaves.extend(uses.anchored.iter().filter(|(_, position)| fits(*position)).map(|(leaf, _)| leaf));
            let verified = uses.to_verify.iter().filter(|(_, clause, test)| holds(&clause.tests[*test]));
            leaves.extend(verified.map(|(leaf, ..)| leaf));
        }
    }

    /// Adds a hit for each literal in `text`: its number, above two bits for the edges that it touches.
    fn find(&self, text: &str, hits: &mut Vec<u32>) {
        let finder = self.finder.get_or_init(|| Finder::new(&Vec::from_iter(self.literals())));
        let folded = fold(text);
        finder.find(folded.as_bytes(), |literal, start, end| {
            add_hit(hits, (literal as u32) << 2 | edges(start == 0, end == folded.len()));
        });
    }
}

fn add_hit(hits: &mut Vec<u32>, hit: u32) {
    // A hostile value can hit at every byte.
    if hits.len() == hits.capacity() && hits.len() >= 1024 {
        hits.sort_unstable();
        hits.dedup();
        hits.reserve(hits.len());
    }
    hits.push(hit);
}

fn edges(at_start: bool, at_end: bool) -> u32 {
    (if at_start { AT_START } else { 0 }) | (if at_end { AT_END } else { 0 })
}
