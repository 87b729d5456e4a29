//! One search of a value that finds every clause of its field that holds.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use squelch_rules::{Clause, Position, fold};

use super::finder::Finder;
use super::literals::Required;
use crate::test_holds;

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
}

impl Index {
    /// `required` has an entry for each of the clause's tests.
    pub fn add(&mut self, leaf: u32, clause: &Arc<Clause>, required: Vec<Required>) {
        for (test, required) in required.into_iter().enumerate() {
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
        let finder = self.finder.get_or_init(|| Finder::new(&Vec::from_iter(self.literals())));
        let folded = fold(text);
        let mut seen = foldhash::HashSet::default();
        finder.find(folded.as_bytes(), |literal, start, end| {
            let uses = &self.literals[literal];
            let (at_start, at_end) = (start == 0, end == folded.len());
            if at_start || at_end {
                let fits = |position| match position {
                    Position::Start => at_start,
                    Position::End => at_end,
                    _ => at_start && at_end,
                };
                leaves.extend(uses.anchored.iter().filter(|(_, position)| fits(*position)).map(|(leaf, _)| leaf));
            }
            if !(uses.anywhere.is_empty() && uses.to_verify.is_empty()) && seen.insert(literal) {
                leaves.extend(&uses.anywhere);
                let verified =
                    uses.to_verify.iter().filter(|(_, clause, test)| test_holds(&clause.tests[*test], text, &folded));
                leaves.extend(verified.map(|(leaf, ..)| leaf));
            }
        });
    }
}
