//! Finds what survives code review because it still parses. Each check has a file, named for its code.
//!
//! An error is a rule that cannot do what it says. Whatever its author may have meant is a warning.

mod bypassable_exclusion;
mod catalog;
mod duplicate_logic;
mod impossible_selection;
mod missing_operator;
mod misspelling;
mod placeholder;
mod sarif;
mod swallowed_rule;
mod unknown_field;
mod unknown_source;
mod unused_selection;

use std::sync::Arc;

use rayon::prelude::*;
use squelch_events::Mapping;
use squelch_rules::{Body, Clause, Condition, Diagnostic, Fault, Level, Rule, RuleSet, Span, nearest};

use crate::Knowledge;
use catalog::Catalog;
pub use catalog::LintSettings;
pub use sarif::sarif;

/// A detection, with what the checks know.
struct Subject<'a> {
    rule: &'a Rule,
    /// Its own condition at face value. Every span in it is of the rule's file.
    written: Condition,
    catalog: &'a Catalog,
    knowledge: &'a Knowledge,
}

const CHECKS: [fn(&Subject) -> Vec<Diagnostic>; 9] = [
    missing_operator::check,
    placeholder::check,
    unknown_source::check,
    unknown_field::check,
    misspelling::check,
    unused_selection::check,
    impossible_selection::check,
    swallowed_rule::check,
    bypassable_exclusion::check,
];

/// What loading found and what the checks find, in order of file and line.
pub fn lint(set: &RuleSet, settings: &LintSettings, knowledge: &Knowledge, mapping: &Mapping) -> Vec<Diagnostic> {
    let catalog = &Catalog::new(settings, mapping);
    let subjects = set.rules.par_iter().filter_map(|rule| {
        let Body::Detection(own) = &rule.body else { return None };
        let written = rule.query.as_ref().map_or_else(|| own.clone(), |query| query.written());
        Some(Subject { rule, written, catalog, knowledge })
    });
    let mut findings = set.diagnostics.clone();
    // Such a rule is sound, and only waits for the team's values.
    let unfilled = findings.iter_mut().filter(|finding| finding.fault.code == "unknown-placeholder");
    unfilled.for_each(|finding| finding.level = Level::Warning);
    findings.par_extend(subjects.flat_map_iter(|subject| CHECKS.map(|check| check(&subject)).into_iter().flatten()));
    findings.extend(duplicate_logic::check(set));
    findings.retain(|finding| !settings.ignore.iter().any(|code| code == finding.fault.code));
    // A selection may be used twice, and a filter by many rules.
    let identity = |Diagnostic { file, fault, .. }: &Diagnostic| {
        (file.path.clone(), fault.span.start, fault.code, fault.message.clone())
    };
    findings.sort_by_cached_key(identity);
    findings.dedup_by_key(|finding| identity(finding));
    findings
}

impl Subject<'_> {
    fn finding(&self, is_error: bool, fault: Fault) -> Diagnostic {
        Diagnostic { level: if is_error { Level::Error } else { Level::Warning }, file: self.rule.file.clone(), fault }
    }

    /// Where `text` first stands in `span`, or else all of `span`.
    fn locate(&self, text: &str, span: &Span) -> Span {
        let written = self.rule.file.text.get(span.clone()).unwrap_or_default().to_ascii_lowercase();
        let start = written.find(&text.to_ascii_lowercase()).map(|at| span.start + at);
        start.map_or(span.clone(), |start| start..start + text.len())
    }
}

/// The parts that must all hold, through any names and brackets.
fn conjuncts(condition: &Condition) -> Vec<&Condition> {
    match condition {
        Condition::All(_) | Condition::Named(_) => condition.children().iter().flat_map(conjuncts).collect(),
        other => vec![other],
    }
}

fn as_clause(condition: &Condition) -> Option<&Arc<Clause>> {
    if let Condition::Clause(clause) = condition { Some(clause) } else { None }
}

/// What the rule looks for, before anything is excluded.
fn selections(condition: &Condition) -> Condition {
    let parts = conjuncts(condition).into_iter().filter(|part| !matches!(part, Condition::Not(_)));
    Condition::All(parts.cloned().collect())
}

/// How to speak of an exclusion or a selection.
fn name_of(condition: &Condition) -> String {
    if let Condition::Named(named) = condition { format!("`{}`", named.name) } else { "this exclusion".into() }
}

/// The nearest of `known`, if `word` is at most `slips` keystrokes from it and is not just numbered differently.
fn slip_for<'a>(word: &str, known: impl IntoIterator<Item = &'a str>, slips: usize) -> Option<&'a str> {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| c.is_ascii_digit(), "");
    let close = known.into_iter().filter(|known| known.len().abs_diff(word.len()) <= slips);
    nearest(word, close).filter(|known| {
        let distance = strsim::osa_distance(&word.to_lowercase(), &known.to_lowercase());
        distance == 0 || (distance <= slips && letters(word) != letters(known))
    })
}
