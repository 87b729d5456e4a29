//! Events built from a condition's own clauses, for trying a rule that no known attack exercises.

use std::hash::BuildHasher;

use indexmap::{IndexMap, IndexSet};
use regex_syntax::hir::{Class, Hir, HirKind};
use squelch_engine::{Sample, evaluate};
use squelch_rules::{Clause, Comparison, Condition, Part, Pattern, Position, Test, TimePart};

use crate::bypass::{DROP_FOLDER, UNIX_DROP_FOLDER};
use crate::roles::{Role, Roles};

const ATTEMPTS: u64 = 96;

/// Up to `wanted` different events that `condition` does not reject.
///
/// Each attempt takes one alternative of every `or` and joins what the chosen clauses ask of each field. It pays
/// no heed to negations; an attempt that runs into one simply fails the final check.
pub(crate) fn witnesses(condition: &Condition, roles: &Roles, wanted: usize) -> Vec<Sample> {
    let mut found = IndexSet::new();
    for attempt in 0..ATTEMPTS {
        let mut builder = Builder { attempt, choices: 0, fields: IndexMap::new(), copies: Vec::new() };
        builder.satisfy(condition, true);
        let sample = builder.finish(roles);
        if evaluate(condition, &sample) != Some(false) && found.insert(sample) && found.len() == wanted {
            break;
        }
        // Attempts differ only where there is a choice.
        if attempt > 8 && !found.is_empty() && attempt > 4 * found.len() as u64 {
            break;
        }
    }
    found.into_iter().collect()
}

#[derive(Default)]
struct Wishes {
    whole: Option<String>,
    start: String,
    middle: Vec<String>,
    end: String,
}

struct Builder {
    attempt: u64,
    choices: u64,
    fields: IndexMap<String, Wishes>,
    /// Fields that must equal another.
    copies: Vec<(String, String)>,
}

impl Builder {
    /// The first alternative on the first attempt, and afterwards any, the same from run to run.
    fn choose<'a, T>(&mut self, alternatives: &'a [T]) -> Option<&'a T> {
        self.choices += 1;
        let roll =
            foldhash::quality::FixedState::with_seed(0).hash_one((self.attempt, self.choices)) * self.attempt.min(1);
        alternatives.get(roll as usize % alternatives.len().max(1))
    }

    fn satisfy(&mut self, condition: &Condition, wanted: bool) {
        match condition {
            Condition::Not(inner) => self.satisfy(inner, !wanted),
            Condition::Clause(clause) if wanted => self.pass(clause),
            Condition::Clause(clause) => {
                // An absent field fails every test but this one.
                if let Some(field) =
                    clause.field.clone().filter(|_| clause.tests.iter().any(|test| matches!(test, Test::Null)))
                {
                    self.fields.entry(field).or_default();
                }
            }
            _ if matches!(condition, Condition::Any(_)) == wanted => {
                if let Some(child) = self.choose(condition.children()) {
                    self.satisfy(child, wanted);
                }
            }
            _ => condition.children().iter().for_each(|child| self.satisfy(child, wanted)),
        }
    }

    fn pass(&mut self, clause: &Clause) {
        let field = clause.field.clone().unwrap_or_else(|| Sample::OTHER_TEXT.to_owned());
        let (text, position) = match self.choose(&clause.tests) {
            None | Some(Test::Null) => return,
            Some(Test::Exists) => (String::new(), Position::Anywhere),
            Some(Test::Text(pattern)) => {
                let (parts, position) = Pattern::trimmed(pattern.parts());
                (parts.iter().map(|part| if let Part::Text(text) = part { text } else { "x" }).collect(), position)
            }
            Some(Test::Regex(regex)) => {
                let anchors = regex.tree().properties();
                let position =
                    match (anchors.look_set_prefix().contains_anchor(), anchors.look_set_suffix().contains_anchor()) {
                        (true, true) => Position::Whole,
                        (true, false) => Position::Start,
                        (false, true) => Position::End,
                        (false, false) => Position::Anywhere,
                    };
                (self.example(regex.tree()), position)
            }
            Some(Test::Cidr(range)) => (range.hosts().next().unwrap_or(range.addr()).to_string(), Position::Whole),
            Some(Test::Number(comparison, bound)) => (just_within(*comparison, *bound).to_string(), Position::Whole),
            Some(Test::Time(part, comparison, bound)) => {
                (time_with(*part, just_within(*comparison, *bound) as i64), Position::Whole)
            }
            Some(Test::Field { other, .. }) => {
                self.fields.entry(other.clone()).or_default();
                return self.copies.push((field, other.clone()));
            }
        };
        let wishes = self.fields.entry(field).or_default();
        match position {
            Position::Whole => wishes.whole = Some(text),
            Position::Start if text.len() > wishes.start.len() => wishes.start = text,
            Position::End if text.len() > wishes.end.len() => wishes.end = text,
            Position::Anywhere => wishes.middle.push(text),
            _ => {}
        }
    }

    fn example(&mut self, tree: &Hir) -> String {
        match tree.kind() {
            HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
            HirKind::Class(Class::Unicode(class)) => {
                let has = |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
                ['x', '1', ' ']
                    .into_iter()
                    .chain('a'..='z')
                    .find(has)
                    .or(class.iter().next().map(|range| range.start()))
                    .into_iter()
                    .collect()
            }
            HirKind::Repetition(repetition) => self.example(&repetition.sub).repeat(repetition.min as usize),
            HirKind::Capture(capture) => self.example(&capture.sub),
            HirKind::Concat(parts) => parts.iter().map(|part| self.example(part)).collect(),
            HirKind::Alternation(parts) => self.choose(parts).map(|part| self.example(part)).unwrap_or_default(),
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
        }
    }

    fn finish(self, roles: &Roles) -> Sample {
        let mut sample = Sample::default();
        for (field, wishes) in self.fields {
            let role = roles.role_of(&field);
            let is_path = matches!(role, Some(Role::Program | Role::Parent | Role::File));
            let value = wishes.whole.unwrap_or_else(|| {
                let mut rest = wishes.middle.join(if is_path { "" } else { " " });
                if is_path && wishes.end.is_empty() && (rest.is_empty() || rest.ends_with(['\\', '/'])) {
                    rest += "tool.exe";
                }
                rest += &wishes.end;
                // An attacker's file is where anyone can write, unless the rule says where it is.
                let start = match &*wishes.start {
                    "" if is_path && rest.starts_with(":\\") => "C",
                    "" if is_path && rest.contains('/') => UNIX_DROP_FOLDER,
                    "" if is_path && !rest.contains(":\\") => DROP_FOLDER,
                    "" if rest.is_empty() => "x",
                    start => start,
                };
                format!("{start}{rest}").replace(r"Public\\", r"Public\").replace("/tmp//", "/tmp/")
            });
            sample.set(&field, value);
        }
        for (field, other) in self.copies {
            sample.set(&field, sample.get(&other).unwrap_or_default().to_owned());
        }
        sample
    }
}

fn just_within(comparison: Comparison, bound: f64) -> f64 {
    [bound, bound + 1.0, bound - 1.0].into_iter().find(|value| comparison.holds(*value, bound)).unwrap_or(bound)
}

fn time_with(part: TimePart, value: i64) -> String {
    match part {
        TimePart::Minute => format!("2026-01-01T12:{value:02}:00Z"),
        TimePart::Hour => format!("2026-01-01T{value:02}:00:00Z"),
        TimePart::Day => format!("2026-01-{value:02}T12:00:00Z"),
        TimePart::Month => format!("2026-{value:02}-01T12:00:00Z"),
        TimePart::Year => format!("{value:04}-01-01T12:00:00Z"),
        TimePart::Week => {
            jiff::civil::date(2026, 1, 1).saturating_add(jiff::Span::new().weeks((value - 1).clamp(0, 52))).to_string()
        }
    }
}
